"""A function that refuses Values is run again, on a private copy with substitutes.

The real function then runs once on floats. So it has the effects that its author meant, and it
shows that the substitutes gave the right number.
"""

from __future__ import annotations

import copy as copying
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._support.hooks import order
from ..borrowing import within
from ..captured import nodes
from ..captured.copying import Copy, harmlessly, is_alone
from ..captured.reach import Reach
from ..captured.readings import WHOLE, Node
from ..errors import TraceError
from ..pytree import flatten, leaves, map_node_types, unflatten
from ..user_lines import defined_at, describe, raised_at
from . import floats
from .blocks import flat
from .substitutes.buffers import Buffer
from .substitutes.namespaces import Muting, Substitution

T = TypeVar("T")

_MOST_KEPT = 256
_HOLDS_VALUES = (
    "it holds Values, changes something that it captures, and calls math, float or SciPy. Those "
    "take Values only on a copy, where the change would be lost. Return it instead, with has_aux"
)

_substitutions: dict[Any, Substitution | None] = {}  # None for a function that has needed none


def run(derivative: Any, point: Any, nested: bool) -> Any:
    """The outcome of `derivative.run`, with substitutes if it needs them."""
    key = floats.key_of(roots := derivative.roots(point))
    if substitution := _substitutions.get(key):
        return _substituted(derivative, point, nested, _Snapshot(roots, substitution), object)
    if len(_substitutions) > _MOST_KEPT:
        _substitutions.clear()
    before = None if key in _substitutions else _Snapshot(roots, Substitution())
    try:
        outcome = derivative.run(point, nested)
    except TraceError:
        raise
    except Exception as error:  # SciPy's C code refuses a Value with errors of every kind
        refusal = error
    else:
        _substitutions[key] = None
        return outcome
    snapshot = before or _Snapshot(roots, Substitution())

    def undo() -> None:
        def is_refused(copy: Copy) -> bool:
            with suppress(Exception):
                derivative.of(copy(roots[0])).run(point.on(copy), nested)
                return False
            return True

        if not snapshot.undo(is_refused):  # by what the first run left behind, it goes another way
            raise refusal
        _substitutions[key] = snapshot.substitution

    try:
        return _substituted(derivative, point, nested, snapshot, undo)
    except Exception as error:
        if not is_same(error, refusal):
            raise
    raise refusal


def _substituted(
    derivative: Any, point: Any, nested: bool, snapshot: _Snapshot, undo: Callable[[], object]
) -> Any:
    inner, reach = derivative.innermost, snapshot.reach

    def on(copy: Copy) -> Any:
        function, results = copy(derivative.function), []

        def noted(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            results.append(result)
            return result

        run = partial(derivative.of(noted).run_unchecked, point.on(copy), nested)
        outcome = within(order, order.get() + nested, run)  # Values may yet be backpropagated
        extras, nest = flatten(outcome.aux)
        tree, nest = map_node_types([outcome.tree, nest], copy.original)
        extras = [
            x.view(type(x).__base__) if type(x) is Buffer else copy.original(x) for x in extras
        ]
        outcome = outcome._replace(tree=tree, aux=unflatten(nest, extras), is_substituted=True)
        found = flat(leaves(results[0][0] if inner.has_aux else results[0]))
        return outcome, found, bool(reach.values and copy.changes())

    outcome, found, has_changed = snapshot.on_a_copy(on, snapshot.substitution)
    undo()
    derivative.check_on_floats(point, [found], outcome.leaves, (), reach)
    try:
        expected = derivative.on_floats(point)
    except Exception:
        if not reach.values:
            raise
        if has_changed:
            raise TypeError(describe(defined_at(derivative.function), _HOLDS_VALUES)) from None
    else:
        run = derivative.on_copies(point)[1]
        floats.check_results(reach, run, derivative.primals(point), expected, found)
    return outcome


def is_same(error: BaseException, other: BaseException) -> bool:
    """Whether substitutes have made no difference to it."""
    first, second = ((type(x), str(x), raised_at(x, ("", 0))) for x in (error, other))
    return first == second


class _Snapshot:
    """All that a function can reach, before a run that may be refused halfway."""

    def __init__(self, roots: list[Any], substitution: Substitution) -> None:
        self.substitution, self.reach = substitution, Reach(*roots, substitution=substitution)
        substitution.forget_arrays_outside(self.reach.nodes)
        self._generators = [(x, copying.deepcopy(x.target)) for x in self.reach.of(nodes.Generator)]

    def on_a_copy(self, run: Callable[[Copy], T], substitution: Muting) -> T:
        def as_then(old: Any, _: object) -> Any:
            return copying.deepcopy(old)

        drawn = {
            (x.address, WHOLE): partial(as_then, old) for x, old in self._generators if x.is_copied
        }
        reach = copying.copy(self.reach)
        reach.substitution = substitution
        return harmlessly(reach, run, drawn)

    def undo(self, is_refused: Callable[[Copy], bool]) -> bool:
        """Take back what the refused run changed, which a second one on a copy shows.

        What another thread has changed too is left, and so are the entries of arrays.
        """

        def again(copy: Copy) -> bool:
            if not is_refused(copy):
                return False
            own: dict[Node, set[Any]] = {}
            for node, key in copy.changes():
                own.setdefault(node, set()).add(key)
            for node, keys in own.items():
                if not isinstance(node, (nodes.Array, nodes.Foreign)) and keys == {*node.changes()}:
                    ours, real = (node.read(x).entries for x in (copy(node.target), node.target))
                    if len(ours) == len(real):
                        node.write(node.target, node.reading)
            return True

        for node, old in self._generators if is_alone() else ():
            _rewind(node.target, old)
        return self.on_a_copy(again, Muting())


def _rewind(generator: Any, old: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(old.getstate())
    elif hasattr(generator, "set_state"):
        generator.set_state(old.get_state(legacy=False))
    else:
        getattr(generator, "bit_generator", generator).state = getattr(
            old, "bit_generator", old
        ).state
