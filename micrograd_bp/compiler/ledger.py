"""Whether another trace is worth its time.

Each call earns one and a half times what it would have cost eagerly, and pays for what it did cost.
A trace is taken only if the balance covers it. The rest of a factor of two is for looking in vain
for a path, and for a trace that takes longer than the one before.
"""

from __future__ import annotations

_EARNED = 1.5
_SECONDS_PER_STEP = 1e-6  # eagerly. No machine is much faster, and a real call corrects it
# Traces after the first that need no balance. Nobody waits for them, and few programs need more.
_FREE_TRACES, _FREE_SECONDS = 8, 0.5


class Ledger:
    def __init__(self) -> None:
        self.hits = 0  # calls that compiled code has answered
        self.misses = 0
        self._counted = self._traces = 0
        self._kinds: set[object] = set()  # of derivative. The first trace of each is not counted
        self._balance = self._spent = 0.0
        self._trace = self._eager = 0.0  # the seconds of the latest of each
        self._size = 1  # of the arguments that those were for

    def affords_a_trace(self, size: int, kind: object = None) -> bool:
        """For a call that no path serves, whose arguments have `size` entries."""
        self.misses += 1
        self._balance += self._eager * (self.hits - self._counted)
        self._counted = self.hits
        is_free = self._traces < _FREE_TRACES and self._spent + self._trace <= _FREE_SECONDS
        if is_free or kind not in self._kinds:
            return True
        return self._balance + _EARNED * self._eager * max(1, size / self._size) >= self._trace

    def traced(self, seconds: float, steps: int, size: int, kind: object = None) -> None:
        """An eager call would have taken that many `steps`."""
        self._eager = max(steps * _SECONDS_PER_STEP, self._eager * min(1, size / self._size))
        if kind in self._kinds:
            self._traces, self._spent = self._traces + 1, self._spent + seconds
            self._balance += _EARNED * self._eager - seconds
        self._trace, self._size = seconds, max(size, 1)
        self._kinds.add(kind)

    def ran_eagerly(self, seconds: float) -> None:
        self._balance, self._eager = self._balance + (_EARNED - 1) * seconds, seconds
