"""Watches a script's loops until one proves to train, and stops the script there.

A turn is copied as it begins, and examined when its loop comes round again. So inner loops are
examined first, and the first that trains is the one that takes a step in each turn.
"""

from __future__ import annotations

import ast
import math
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from types import FrameType

import numpy as np

from ...pytree import Path
from ..check_backprop.failures import ProgramError
from ..check_backprop.wording import BackpropReport
from .bodies import body_of
from .examine import report_on, report_on_shapes
from .report import Unchecked
from .sources import Loop, Script
from .training import Training, find_training
from .turns import Turn
from .weights import differ, is_named_as_weight, moved_entries

_TURNS = 4  # of a loop are looked at, since one sample may be all zeros
_PATIENCE = 2.0  # seconds for which a better loop, or another turn, is awaited
_Sample = tuple[Turn, set[tuple[Path, int]]]  # with the entries that it moves


class _Stop(BaseException):
    pass


class Watcher:
    def __init__(self, path: str, deadline: float) -> None:
        self.script, self.deadline = Script(path, self._on_turn), deadline
        self._arrivals = Counter[int]()
        self._pending: dict[int, Turn] = {}
        self._found: tuple[int, Training] | None = None
        self._samples: list[_Sample] = []  # turns of the loop that was found
        self._doubtful: tuple[int, Training] | None = None
        self._since = math.inf  # when either was found
        self._error: Exception | None = None
        self._closed: set[int] = set()
        self._busy = False

    def check(self, args: list[str]) -> BackpropReport:
        failure = None
        try:
            self.script.run(args)
        except (_Stop, SystemExit):
            pass
        except Exception as error:
            failure = ProgramError(error)
        if self._error:
            raise self._error
        self._busy = True
        for number, turn in reversed(self._pending.items()):
            report = report_on_shapes(turn, self._left) if failure and not self._found else None
            if report is not None:
                return report
            if not self._found:
                self._examine(number, turn)
        if self._found:
            number, training = self._found
            loop, loops = self.script.loops[number], enumerate(self.script.loops)
            report = report_on(self._most_telling(training), loop, self._left)
            end = loop.node.end_lineno or 0
            later = (x for k, x in loops if not self._arrivals[k] and x.file == loop.file)
            if other := next((x for x in later if x.node.lineno > end and _steps(x)), None):
                report.notes.append(
                    f"Only the first training loop is checked, and not that at {other}."
                )
            return report
        if self._doubtful and not failure:
            return report_on(self._doubtful[1], self.script.loops[self._doubtful[0]], self._left)
        raise _raised(failure) if failure else Unchecked(_NO_TRAINING)

    @property
    def _left(self) -> float:
        return (self.deadline - time.monotonic()) / 2

    def _on_turn(self, number: int) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            self._watch(number, sys._getframe(1))
        except Exception as error:  # the script's own `except` must not hide it
            self._error = error
            raise _Stop from None
        self._busy = False

    def _watch(self, number: int, frame: FrameType) -> None:
        self._arrivals[number] += 1
        waited = time.monotonic() > self._since + _PATIENCE
        if self._found and waited:
            raise _Stop
        if not self._found and time.monotonic() > self.deadline - 0.5:
            loop = self.script.loops[number]
            raise Unchecked(f"{_LATE.format(loop)} {_NO_TRAINING}", loop.file, loop.node.lineno)
        if number not in self._closed:
            randomness = random.getstate(), np.random.get_state()
            self._arrive(number, frame, randomness)
            random.setstate(randomness[0])
            np.random.set_state(randomness[1])
        elif self._doubtful and self._doubtful[0] == number and not self._found:
            # Each look costs a copy, so they grow ever rarer.
            is_due = waited or self._arrivals[number].bit_count() == 1
            if is_due and self._has_moved(*self._doubtful, frame):
                self._doubtful = None
            elif waited:
                raise _Stop

    def _arrive(self, number: int, frame: FrameType, randomness: object) -> None:
        if not self._found and number in self._pending:
            self._examine(number, self._pending.pop(number))
        if self._found and self._found[0] != number:
            return
        if self._found and (len(self._samples) > _TURNS or self._found[1].is_large):
            raise _Stop
        try:
            turn = None if number in self._closed else self._copy(number, frame, randomness)
        except SyntaxError:  # the body is no function, as where it yields
            turn = None
        if not turn:
            self._closed.add(number)
        elif self._found:
            self._sample(turn)
        else:
            self._pending[number] = turn

    def _copy(self, number: int, frame: FrameType, randomness: object = None) -> Turn:
        return Turn([body_of(self.script.loops[number], frame)], randomness)

    def _examine(self, number: int, turn: Turn) -> None:
        training, is_still = None, False
        with suppress(ProgramError):  # it does not run on a copy
            training = find_training(turn)
            turn.backward(turn.start)
            moved = turn.moved(turn.start)  # a rate may warm up from 0
            is_still = not moved or any(is_named_as_weight(w) for w in {*turn.weights} - {*moved})
        self._since = time.monotonic() if training else self._since
        if training and training.is_evident:
            self._found, self._samples = (number, training), []
            self._samples += [] if training.is_large else [(turn, moved_entries(turn))]
            return
        if training and (training.has_target or training.is_typical):
            self._doubtful = number, training
        if not is_still or self._arrivals[number] > _TURNS:
            self._closed.add(number)

    def _sample(self, turn: Turn) -> None:
        """Notes which entries a turn moves. An input of 0 leaves its weights as they are."""
        assert self._found
        number, training = self._found
        self._samples.append((turn, moved_entries(turn)))
        paths = {path for weight in training.turn.stepped for path in weight.paths}
        first, last = (
            {entry for entry in self._samples[k][1] if entry[0] in paths} for k in (0, -1)
        )
        if len(self._samples) == 2 and first and last and not first & last:
            self._closed.add(number)  # it goes through the entries, so the step is all its turns
            self._found = None

    def _most_telling(self, training: Training) -> Training:
        # What the first turn did not find is a cache that it made.
        sizes = {path: w.given.size for w in training.original.weights for path in w.paths}
        counts = [sum(k < sizes.get(path, 0) for path, k in moved) for _, moved in self._samples]
        if counts and max(counts) > 1.1 * counts[0]:
            turn = self._samples[counts.index(max(counts))][0]
            with suppress(ProgramError):
                return find_training(turn) or training
        return training

    def _has_moved(self, number: int, training: Training, frame: FrameType) -> bool:
        """Whether an outer loop, or a later turn, has changed the weights since."""
        now = {w.path: w.given for w in self._copy(number, frame).weights}
        paths = {weight.path for weight in training.unmoved}
        return any(
            differ(now.get(w.path), w.given) for w in training.original.weights if w.path in paths
        )


_LATE = "Its time ran out in the loop at {}. If that only prepares the data, give it longer."
_NO_TRAINING = (
    "No loop in it trains: none runs a forward pass, compares the output with a target, and "
    "changes the weights, all in one turn. If the script only defines a network, add a loop that "
    "trains it, or call bp.check_backprop. If it needs arguments, give them after --."
)


def _steps(loop: Loop) -> bool:
    """Whether it has a statement such as `W -= ...`, which may be worth a word."""
    return any(
        isinstance(getattr(node, "op", None), ast.Sub) and isinstance(node, ast.AugAssign)
        for node in ast.walk(loop.node)
    )


def _raised(failure: ProgramError) -> Unchecked:
    error = failure.cause
    places = [(frame.f_code.co_filename, line) for frame, line in failure.places]
    if isinstance(error, SyntaxError):
        places = [(str(error.filename), error.lineno or 1)]
    where = "".join(f" at {os.path.basename(file)}:{line}" for file, line in places[-1:])
    reason = (
        f"It raises {type(error).__name__}{where}, before it has trained: {error}\n"
        "Mend that first. It runs in its own folder, with no input and no window."
    )
    return Unchecked(reason, *(places[-1] if places else ()))
