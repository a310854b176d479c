"""One turn of a script's loop as a program: running it is `backward`, and taps read the loss."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from ...captured.fingerprints import position_of, rewind
from ...data.ndarrays import Array
from ..check_backprop import nests
from ..check_backprop.deep_copy import DeepCopy
from ..check_backprop.failures import ProgramError, call
from ..check_backprop.listing import Listing, find_listings
from ..check_backprop.program import Point, Program, Values, Weight
from ..check_backprop.scopes import digest
from ..check_backprop.source import Draft, Source
from .bodies import Variables
from .taps import BETWEEN, NOW_AND_THEN, Tap, with_taps

Heard = dict[Tap, list[Array]]  # the values of each tap, turn by turn
UNREPEATABLE = (
    "Two runs of one step differ, from the same weights and the same random state. Draw from "
    "np.random, or from a generator that is made before the loop. Take each batch in the loop's "
    "own first line, not with next()."
)


class Objective(Protocol):
    @property
    def needs(self) -> Mapping[Tap, int]:
        """How many values of each tap."""

    @property
    def is_own(self) -> bool: ...

    def __call__(self, heard: Heard, weights: Values) -> float: ...


class _Enough(BaseException):
    pass


class Turn(Program):
    """A deep copy of all that the body reaches. Each run draws the same random numbers."""

    one_function = loss_first = False
    runs_backward = is_tamed = True
    root = ""

    def __init__(
        self, listings: Iterable[Listing], randomness: Any = None, skips: bool = False
    ) -> None:
        """The first listing is the body's. Any function without one is looked up in its file."""
        known = {id(each.unit.functions[0].__code__): each for each in listings}
        self.deep_copy = DeepCopy()
        self.body = self.deep_copy.copy(next(iter(known.values())).unit.functions[0])
        groups: dict[int, list[FunctionType]] = {}
        for function in self.deep_copy.functions:
            groups.setdefault(id(function.__code__), []).append(function)
        ours = [
            replace(each, unit=replace(each.unit, functions=groups.pop(key)))
            for key, each in known.items()
            if key in groups
        ]
        others = [function for group in groups.values() for function in group]
        self.source = Source(self.deep_copy, ours + find_listings(others))
        self.held = [Variables(self.body, self.deep_copy), ()]
        self._randomness = randomness or (random.getstate(), np.random.get_state())
        self._generators = [(each, position_of(each)) for each in self.deep_copy.generators]
        self.stepped: list[Weight] = []
        self.objective: Objective | None = None
        self.last: tuple[Tap, int] | None = None  # where a turn would start a second step
        self.forces = True  # whether a loss that is computed now and then can be asked for
        self.skips = skips  # whether a step can do without what runs now and then
        self._after_step: int | None = None
        self._taps: Collection[Tap] | None = None
        self.find_weights()

    @property
    def entries(self) -> list[Any]:
        return []

    def fork(self, draft: Draft | None = None) -> Turn:
        """A new copy of the start, with this text."""
        self.start.restore()
        self._rewind()
        return Turn((draft or self.source.original).values(), self._randomness, self.skips)

    def tap(self, taps: Iterable[Tap]) -> None:
        taps = {*taps, *(self.last or ())[:1]}
        if taps != self._taps:
            self._taps, self.source.taps = taps, partial(with_taps, taps)
            self.source.reload()

    def aim_at(self, objective: Objective) -> None:
        self.objective = objective
        self.tap(objective.needs)

    def loss(self, point: Point, changes: Values | None = None) -> float:
        assert self.objective
        needs, own = self.objective.needs, self.objective.is_own
        heard = self.record(point, changes, needs, own)
        if any(len(heard.get(tap, ())) < count for tap, count in needs.items()):
            raise ProgramError(LookupError("the loss was not computed"))
        return self.objective(heard, {**point.values, **(changes or {})})

    def backward(self, point: Point) -> None:
        self.run(point, {}, lambda _, value: value)

    def record(
        self,
        point: Point,
        changes: Values | None = None,
        needs: Mapping[Tap, int] | None = None,
        still: bool = False,
    ) -> Heard:
        """The numbers at the taps, until all that is needed has been heard."""
        heard: Heard = {}
        left = dict(needs or {})

        def note(tap: Any, value: Any) -> Any:
            is_numeric = isinstance(value, Real) or hasattr(value, "__array__")
            if is_numeric and (not needs or tap in left):
                if (numbers := nests.numbers(value)) is None:
                    return value
                heard.setdefault(tap, []).append(numbers.copy())
                if needs and len(heard[tap]) == left[tap] and left.pop(tap) and not left:
                    raise _Enough
            return value

        self.run(point, changes or {}, note, still)
        return {Tap(*tap): values for tap, values in heard.items()}

    def run(
        self, point: Point, changes: Values, listen: Callable[[Any, Any], Any], still: bool = False
    ) -> None:
        """With `still`, each of the loop's statements meets the weights as they were at first.

        So a loss that is computed after the step, or only now and then, is heard too.
        """
        weights = {w: changes.get(w, point.values[w]) for w in self.stepped} if still else {}
        statements, (last, left) = itertools.count(), self.last or (None, 0)

        def tap(key: Any, value: Any) -> Any:
            nonlocal left
            if key == BETWEEN:
                return self._hold(next(statements), weights) if still else None
            if key == NOW_AND_THEN:
                return (still and self.forces) or (not self.skips and value)
            if key == last and (left := left - 1) < 0 and not still:
                raise _Enough
            return listen(key, value)

        self._go(point, changes)
        self._rewind()
        self.deep_copy.tap = tap
        try:
            with suppress(_Enough):
                call(self.body)
        finally:  # an edit is also tried outside a run
            self.deep_copy.tap = lambda _, value: value

    def _hold(self, statement: int, weights: Values) -> None:
        """Puts the weights back, from the first statement that was seen to come after a step."""
        if self._after_step is None:
            point = Point(dict(weights), self.start.restore)
            if any(not np.array_equal(self.current(w, point), x) for w, x in weights.items()):  # type: ignore[arg-type]
                self._after_step = statement
        if self._after_step is not None and statement >= self._after_step:
            self.put_back(weights)

    def begin_after(self, weights: Sequence[Weight], point: Point) -> None:
        """Turns the body round, so that what follows the step of these weights comes first."""

        def note(key: Any, value: Any) -> Any:
            if key == BETWEEN:
                states.append(digest([self.current(weight, point) for weight in weights]))
            return value

        states: list[Any] = []
        point.restore()
        self.deep_copy.tap = note
        call(self.body)
        last = digest([self.current(weight, point) for weight in weights])
        listing = next(iter(self.source.original.values()))
        if last in states[1:]:
            first = listing.function.body[states.index(last, 1)]  # type: ignore[index]
            self.backward(self.start)  # which sets the variables that those statements read
            self.find_weights()
            finish: Any = listing.unit.finish
            listing.unit.finish = partial(finish, first=first.lineno)
            self.source.reload()

    def drop_chance_names(self) -> None:
        """A name such as `layer` may lead to one weight before a turn, and to another after it."""
        self.start.restore()
        nodes = nests.walk(self.params)
        before = {path: x for path, x in nodes if x is not None and not np.isscalar(x)}
        known = set(map(id, before.values()))
        # A view, such as the last batch, is only another name for a part of its base.
        views = {p for p, x in before.items() if isinstance(x, np.ndarray) and id(x.base) in known}
        self.weights = [weight for weight in self.weights if weight.path not in views]
        self.backward(self.start)
        after = dict(nests.walk(self.params))
        lost = {p for p, x in before.items() if after.get(p) is not x and id(after.get(p)) in known}
        for weight in self.weights:
            kept = [p for p in weight.paths if not any(p[: k + 1] in lost for k in range(len(p)))]
            weight.paths = kept or weight.paths
            weight.name = nests.spell(weight.path, "")

    def _rewind(self) -> None:
        random.setstate(self._randomness[0])
        np.random.set_state(self._randomness[1])
        for generator, state in self._generators:
            rewind(generator, state)
