"""`jit`: keeps a function's compiled paths, and finds the one whose guards hold for a call."""

from __future__ import annotations

import functools
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from .._support import hooks
from ..data.ndarrays import Array
from ..errors import Declined
from ..transforms.derivatives import Derivative
from ..transforms.floats import Doubt
from ..user_lines import describe, user_depth
from . import repeats
from .attempts import Attempts
from .call_path import Bound, Path
from .derivative_calls import KIN, Direct, OnFloats, blocks_of, job_for
from .guards.selection import named
from .ledger import Ledger
from .native import available
from .runners import InLoops
from .tracing.arguments import Parts
from .tracing.call import Call

MAX_PATHS = 64  # that are kept
_MANY_MISSES = 64
_MOST_STALE = 3
_NO_PARTS = Parts()
_ALONE = (None,)
_NOTHING_ELSE = _NO_PARTS.form((_ALONE, {}))


def jit(fn: Callable[..., Any]) -> Jitted:
    """`fn`, compiled. It takes and returns what `fn` does, and `backward()` flows through it.

    The data of captured Values is read at every call, and a change to a variable or an attribute
    that `fn` uses takes a new trace. `.traces` tells why each was taken. `.tape` is the latest.
    """
    if not callable(fn):
        raise TypeError(f"jit needs a function or a model, got {type(fn).__name__}")
    return Jitted(fn)


class Jitted:
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_attempts",
        "_declined",
        "_is_off",
        "_lock",
        "_paths",
        "ledger",
        "traces",
    )

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.traces: list[str] = []
        self._fn = fn
        self._name = getattr(fn, "__name__", type(fn).__name__)
        # The latest first. It is replaced, never changed, so that threads read it without a lock.
        self._paths: tuple[tuple[int, Any, Path], ...] = ()
        self.ledger = Ledger()
        self._declined: set[int] = set()  # the hashes of the keys whose calls run eagerly
        self._attempts, self._is_off = Attempts(), False
        self._lock = threading.RLock()

    @property
    def tape(self) -> Any:
        """The tape of the latest call, to print; None before the first."""
        return self._paths[0][2].runner.code if self._paths else None

    def trace_no_more(self) -> None:
        self._is_off = True

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is not self:
            return jit, (self._fn,)
        return (jit, (self._original,)) if self.__module__ == "__main__" else name

    @functools.cached_property
    def _original(self) -> FunctionType:
        """A decorator has taken the function's name, so this copy has one that leads to it.

        pickle stores that name. joblib's workers cannot import a script, and are sent the code.
        """
        fn: Any = self._fn
        copy = FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, f"{fn.__qualname__}._original"
        return copy

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hooks.recorder() and not hooks.building_graph.get():
            parts = Parts()
            form = parts.form((args, kwargs))
            key: Any = form
            if hooks.building_graph.get() is not None:  # where `==` may go by the numbers
                key = form, *map(hooks.stands_for_float, parts.values)
            if found := self._run(key, "", (), [], form, parts, Direct(self._fn, args, kwargs)):
                path, bound, answer = found
                # An inf or a NaN is left to the eager graph, in which backward can name its cause.
                is_large = isinstance(path.runner, InLoops) and not path.is_substituted
                if is_large or np.isfinite(answer).all():
                    return path.result(self._name, list(parts.values), bound, answer)
            if self._is_inside_out():
                return self._inside_out(*args, **kwargs)
            began, result = time.perf_counter(), self._fn(*args, **kwargs)
            self.ledger.ran_eagerly(time.perf_counter() - began)
            return result
        return self._fn(*args, **kwargs)

    def _is_inside_out(self) -> bool:
        return bool(self._attempts.substitution) and type(self._fn) is Derivative

    @functools.cached_property
    def _inside_out(self) -> Derivative:
        """`grad(jit(f))` for `jit(grad(f))`, since that can run f alone on floats."""
        derivative: Any = self._fn
        inner = Jitted(derivative.function)
        inner.traces, inner._attempts = self.traces, self._attempts
        return derivative.of(inner)  # type: ignore[no-any-return]

    def as_before(self, derivative: Any, x: Any, rest: tuple[Any, ...]) -> Any:
        """An optimizer's call, at arrays like the last: `on_floats` with nothing to work out.

        It gives what the derivative returns, or None for any other call.
        """
        paths = self._paths
        answer = repeats.answer(paths[0][2], derivative, x, rest) if paths else None
        self.ledger.hits += answer is not None
        return answer

    def on_floats(self, derivative: Any, point: Any, check: bool = True) -> Any:
        """The hook of `derivatives`: its blocks, with no Value made; None to run eagerly."""
        blocks, trees, rest, kwargs = point
        parts, form, job = _NO_PARTS, _NOTHING_ELSE, derivative.job
        if kwargs or len(rest) > 1:
            parts = Parts()
            form = parts.form((rest, kwargs))

        caller = OnFloats(derivative, point, parts, check and jit)
        key = KIN.get(job, job), derivative.key[1:], trees, form, *[x.shape for x in blocks]
        found = self._run(key, job, trees, blocks, form, parts, caller)
        if not found:
            return None
        path, _, answer = found
        may_stray = path.doubt is Doubt.ALWAYS or path.is_substituted
        if may_stray and not np.isfinite(answer).all():
            if path.is_substituted or not isinstance(path.runner, InLoops):
                return None  # floats might skip this NaN, or raise an error that is caught
            try:
                caller.compare(path)
            except TypeError:  # eagerly, substitutes may give the floats' answer
                return None
        plain = derivative.is_usual and not kwargs and not parts.values
        if plain and path.doubt is not Doubt.ALWAYS:
            repeats.expect(path, derivative, point)
        return blocks_of(path, answer, job, blocks, parts)

    def _run(
        self, key: Any, job: str, trees: Any, blocks: Any, form: Any, parts: Parts, caller: Any
    ) -> tuple[Path, Bound, Array] | None:
        """The path for this call, its sources and its answer; None to run eagerly."""
        code, paths = hash(key), self._paths
        furthest, nearest, stale, checks_now = -1, None, None, False
        reason = "arguments of a new form" if paths else "the first call"
        for entry in paths:
            path = entry[2]
            if entry[0] != code or entry[1] != key or job not in path.shape.note.jobs:
                continue
            if parts.values and not path.suits(parts.values):
                continue
            if not path.guards.holds():
                stale = stale or path.guards
                continue
            if (bound := path.bind(blocks, parts)) is None:
                reason = "new data, which goes through a step that needs its real numbers"
                continue
            answer = path.runner.run(*bound, job_for(path, job))
            if not isinstance(answer, int):
                self.ledger.hits += 1
                if entry is not paths[0]:
                    self._paths = (entry, *(other for other in self._paths if other is not entry))
                return path, bound, answer
            if answer in path.declined or (
                path.traced_at and path.traced_at == _fingerprint(bound)
            ):
                return None
            if answer > furthest:
                furthest, nearest = answer, path
                reason = describe(path.guard_lines[answer], "a new outcome")
            checks_now |= answer in path.assumed
        is_off = self._is_off or code in self._declined or (not job and self._is_inside_out())
        if is_off or not available():
            return None
        changes = stale.changes() if stale else []
        if stale and furthest < 0:
            reason = f"{named(changes) or 'something that it captures'} has changed"
        size = len(parts.values) + sum(x.size for x in (*blocks, *parts.arrays))
        if not self._is_worth_a_trace(kind := key[:2] if job else None, size, reason):
            return None
        began = time.perf_counter()
        call = Call(self._fn, caller.start, trees, blocks, form, parts)
        try:
            found = self._attempts.path(
                call, changes + stale.unread if stale else [], checks_now, caller
            )
        except Declined as why:
            if nearest and (why.lasting or furthest in nearest.assumed):
                nearest.declined.add(furthest)
            elif why.lasting:
                self._declined.add(code)
            self.ledger.traced(time.perf_counter() - began, 0, size, kind)
            if why.lasting:
                message = f"jit({self._name}) runs this call eagerly. {why}"
                warnings.warn(message, RuntimeWarning, stacklevel=user_depth())
            return None
        if not found:
            return None
        path = found
        with self._lock:
            self._keep(code, key, path, reason)
        bound = path.bind(blocks, parts)
        assert bound
        answer = path.runner.run(*bound, job_for(path, job))
        self.ledger.traced(time.perf_counter() - began, path.steps, size, kind)
        if not isinstance(answer, int):
            return path, bound, answer
        if answer in path.assumed and not checks_now:  # the next trace checks what this assumed
            return self._run(key, job, trees, blocks, form, parts, caller)
        # Native rounding flipped a decision on its boundary, or a row took a branch that raises.
        path.traced_at = _fingerprint(bound)
        if path.truncated:
            problem = "rows take more than 64 ways through a loop's body, so this call runs eagerly"
            message = describe(path.guard_lines[answer], f"{problem}. Use bp.where for branches")
            warnings.warn(message, RuntimeWarning, stacklevel=user_depth())
        return None

    def _keep(self, code: int, key: Any, path: Path, reason: str) -> None:
        self.traces.append(reason)
        others = list(self._paths)
        # A few stale paths serve a flag that goes to and fro. More would keep old data alive.
        stale = [id(entry) for entry in others if not entry[2].guards.holds()][_MOST_STALE:]
        others = [entry for entry in others if id(entry) not in stale]
        self._paths = ((code, key, path), *others[: MAX_PATHS - 1])

    def _is_worth_a_trace(self, kind: object, size: int, reason: str) -> bool:
        ledger = self.ledger
        is_worth = ledger.affords_a_trace(size, kind)
        if ledger.misses == _MANY_MISSES + 1 > ledger.hits / 10:
            warnings.warn(
                f"jit({self._name}) keeps finding new paths, so many of its calls run eagerly. "
                f"The latest cause: {reason}. Pass numbers that change as arguments, and use "
                "bp.where, bp.maximum or bp.take in place of branches and indexing",
                RuntimeWarning,
                stacklevel=user_depth(),
            )
        return is_worth


def _fingerprint(bound: Bound) -> bytes:
    return b"." + bound[0].tobytes() + np.array([x.sum() for x in bound[1]]).tobytes()
