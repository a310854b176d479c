"""Where each of NumPy's calls goes in a trace.

It is recorded by its rule. Without one, a call on data runs in NumPy, and a call on Values goes
entry by entry, as it does outside a trace.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import getitem, setitem
from typing import Any

import numpy as np

from ...._support import hooks
from ....arrays import ValueArray, refusals, value_array
from ....arrays.ufuncs import LOGICAL
from ....pytree import TreeDef, leaves
from ....transforms.loops import Body
from ....user_lines import user_line
from .. import derivatives, loops, solver_calls
from ..context import NoRule
from ..numbers import NumberTracer
from ..proxies import CapturedArray, is_traced
from . import indexing, masks, ordering, reductions, ufuncs  # noqa: F401 (it adds its rules)
from .calls import call_or_decline, in_numpy
from .functions import COMPOSITE, composed
from .lifting import Lifting, has_values
from .linalg import PRODUCTS
from .rules import RULES, Rule
from .tracer import VALUES, ArrayTracer
from .ufuncs import FLOAT
from .views import VIEWS, Function, viewed

Options = dict[str, Any]

_METHODS: dict[str, Rule] = {
    "__call__": ufuncs.call,
    "outer": ufuncs.outer,
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
}
_signature = cache(inspect.signature)


class Arrays(Lifting):
    has_loops = False

    is_traced, call = staticmethod(is_traced), call_or_decline
    variable, slopes = derivatives.variable, derivatives.slopes
    solve = solver_calls.solve

    def progress(self) -> tuple[int, int]:
        """It changes whenever the program computes with a Value or a tracer."""
        return len(self.recorder.computed) + self.recorder.forgotten, self.recorder.calls

    def as_values(self, xs: Any) -> Any:
        """`bp.array`; None for what is Values already, or is written out number by number."""
        if any(map(_is_data_or_tracer, leaves(xs))):
            with suppress(NoRule, ValueError):
                return self.lift(xs).astype(VALUES)
        return None

    def loop(
        self, body: Body, roots: list[Any], firsts: list[Any], xs: Sequence[Any], length: int
    ) -> tuple[list[Any], list[Any], TreeDef] | None:
        """A `vmap` or a `scan`; None if it is to be unrolled."""
        site, given_up = user_line(), self.recorder.given_up
        self.has_loops = True
        if site in given_up or "loops" in given_up or not self.is_lifting:
            self.recorder.count(0, nodes=4 * length)
            return None
        return loops.loop(self, site, body, roots, firsts, xs, length)

    def entrywise(self, function: Function, args: Sequence[Any], options: Options) -> Any:
        args, options = self.real(tuple(args)), self.real(options)
        before, self.is_lifting = self.is_lifting, False
        try:
            return function(*args, **options)
        finally:
            self.is_lifting = before

    def _dispatch(
        self,
        rule: Callable[[], Any],
        function: Function,
        args: Sequence[Any],
        options: Options,
        is_regular: bool | None = None,
    ) -> Any:
        """`is_regular` is as for `in_numpy`. With None, the call never becomes such a node."""
        if self.is_over or not self.is_lifting or hooks.recorder() is not self.recorder:
            return self.entrywise(function, args, options)
        self.recorder.count_call()
        try:
            return rule()
        except NoRule:
            if self.in_rule:
                raise
        if is_regular is not None and not has_values(leaves((tuple(args), options))):
            with suppress(NoRule):
                return in_numpy(self, function, args, options, is_regular)
        return self.entrywise(function, args, options)

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Options) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if ufunc.__name__ in LOGICAL and has_values(inputs):
            hooks.note_solver(sys._getframe())
        if _is_pandas_asking() or (np.geterr() != self.errors and self._may_raise(inputs)):
            return self.entrywise(function, inputs, options)
        options = {key: x for key, x in options.items() if key != "subok"}
        if (out := options.pop("out", None)) is not None:
            out = out[0] if type(out) is tuple and len(out) == 1 else out
            return self._with_out(out, function, inputs, options)
        rule = partial(self._ufunc, ufunc, method, inputs, options)
        return self._dispatch(rule, function, inputs, options, None if method == "at" else True)

    def _may_raise(self, inputs: Sequence[Any]) -> bool:
        """Under the program's own `np.errstate`, only NumPy knows."""
        return "raise" in np.geterr().values() and not has_values(inputs)

    def _ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Options) -> Any:
        is_masked = any(map(masks.is_lazy, inputs))
        if is_masked and (found := masks.of_ufunc(ufunc, method, inputs, options)) is not None:
            return found
        if method == "at" and ufunc in (np.add, np.subtract) and len(inputs) == 3:
            a, key, item = inputs
            item = item if ufunc is np.add else -self.lift(item)
            return self._change(a, lambda x: indexing.add_at(self, x, key, item))
        if method == "__call__" and ufunc.__name__ in PRODUCTS:
            return _called(PRODUCTS[ufunc.__name__], self, *inputs, **options)
        if method == "__call__" and not options:
            return ufuncs.call(self, ufunc, *inputs)
        if method not in _METHODS or ufunc.signature:
            raise NoRule
        return _called(_METHODS[method], self, ufunc, *inputs, **options)

    def _with_out(self, out: Any, function: Function, args: Sequence[Any], options: Options) -> Any:
        rule = partial(self._into, out, function, args, dict(options))
        return self._dispatch(rule, function, args, options | {"out": out})

    def _into(self, out: Any, function: Function, args: Sequence[Any], options: Options) -> Any:
        is_ours = isinstance(out, ArrayTracer) or type(out) is ValueArray
        if not is_ours and (type(out) is not np.ndarray or out.dtype != VALUES):
            if isinstance(out, np.ndarray) and has_values(args):
                raise refusals.float_buffer(function.__name__, out)
            if type(out) is CapturedArray:
                self.claim(out)
            raise NoRule
        is_elementwise = isinstance(function, np.ufunc)
        mask = options.pop("where", True) if is_elementwise else True
        casting = options.pop("casting", "same_kind")
        result = function(*args, **options)
        if mask is True and masks.overwritten(out, result):
            return out
        lifted = self.lift(result)
        if lifted.dtype == VALUES != out.dtype:
            raise refusals.float_buffer(function.__name__)
        shape = np.broadcast_shapes(lifted.shape, out.shape) if is_elementwise else lifted.shape
        if shape != out.shape or not np.can_cast(lifted.dtype, out.dtype, casting):
            raise NoRule
        out[...] = result if mask is True else np.where(mask, lifted.astype(out.dtype), out)
        return out if is_ours else out.view(ValueArray)

    def function(self, function: Function, args: Sequence[Any], options: Options) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if has_values(args):
            hooks.note_solver(sys._getframe())
        if _is_pandas_asking():
            return self.entrywise(function, args, options)
        if name in VIEWS and args and type(args[0]) is NumberTracer:
            if name in ("squeeze", "transpose") and isinstance(args[0], np.generic):
                return args[0]
            args = self.lift(args[0]).copy(), *args[1:]
        if name in VIEWS and not (args and isinstance(args[0], ArrayTracer)):
            return self.entrywise(function, args, options)  # a view of a real array is a real one
        options = {k: x for k, x in options.items() if k not in ("out", "dtype") or x is not None}
        if "out" in options:
            return self._with_out(options.pop("out"), function, args, options)
        is_regular = None if name in VIEWS else name in COMPOSITE or name in RULES
        rule = partial(self._function, name, function, args, options)
        return self._dispatch(rule, function, args, options, is_regular)

    def _function(
        self, name: str, function: Function, args: Sequence[Any], options: Options
    ) -> Any:
        is_masked = any(map(masks.is_lazy, args))
        if is_masked and (found := masks.of_function(function, args, options)) is not None:
            return found
        if name in VIEWS:
            return viewed(self, function, *args, **options)
        if name in RULES:
            return _called(RULES[name], self, *args, **options)
        return composed(self, name, function, args, options)

    def each(self, rule: Callable[..., Any], operands: Sequence[Any], gives_values: bool) -> Any:
        """`rule` on the entries. Unless it `gives_values`, it gives numbers for numbers."""

        def whole() -> Any:
            xs = list(map(self.lift, operands))
            is_values = gives_values or any(x.dtype == VALUES for x in xs)
            return ufuncs.each(self, rule, xs, VALUES if is_values else FLOAT)

        return self._dispatch(whole, partial(value_array.each, rule), operands, {})

    def converted(self, a: Any, dtype: np.dtype[Any], order: str, copy: bool) -> Any:
        """`astype`."""

        def whole() -> Any:
            x = self.lift(a)
            to = VALUES if (x.dtype, dtype.kind) == (VALUES, "f") else dtype
            way = {"C": range(x.ndim), "F": range(x.ndim)[::-1]}.get(order)
            if not copy and to == x.dtype and (way is None or x.layout.lies_in(way)):
                return x
            return self.result(ufuncs.cast(self, x, to), to, way or x.layout.order())

        return self._dispatch(whole, _astype, (a, dtype.str, order), {}, True)

    def get(self, a: Any, key: Any) -> Any:
        def whole() -> Any:
            x = self.lift(a)
            if type(key) is not int and (found := masks.leading(x, key)):
                return masks.selected(x, *found)
            return indexing.get(self, x, key)

        if type(key) is int and self.is_lifting and not self.is_over:  # a row is no call
            return whole()
        return self._dispatch(whole, getitem, (a, key), {})

    def set(self, a: Any, key: Any, item: Any) -> None:
        def put(x: ArrayTracer) -> None:
            if not ((found := masks.leading(x, key)) and masks.stored(x, *found, item)):
                indexing.put(self, x, key, item)

        self._dispatch(partial(self._change, a, put), setitem, (a, key, item), {})

    def _change(self, a: Any, change: Callable[[ArrayTracer], None]) -> None:
        if type(a) is ValueArray:
            change(copy := self.lift(a).copy())
            np.ndarray.__setitem__(a, ..., self.entries(copy, shared=False))
            return
        if type(a) is CapturedArray:
            self.claim(a)
        if not isinstance(a, ArrayTracer) or a.storage.memory is not None:
            raise NoRule
        self.prepare_write(a)
        change(a)

    def prepare_write(self, a: ArrayTracer) -> None:
        if not a.writeable:
            raise ValueError("assignment destination is read-only")
        if (owner := a.storage.owner) is not (self.forks[-1] if self.forks else None):
            if owner == "argument":
                self.recorder.refuse("changed")
            if self.forks:
                self.unroll(self.level, "a body that changes something outside it")
            self.recorder.fall_back("arrays", str(owner))


def _called(rule: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        _signature(rule).bind(*args, **options)
    except TypeError:
        raise NoRule from None
    return rule(*args, **options)


def _is_data_or_tracer(x: Any) -> bool:
    is_data = issubclass(type(x), np.ndarray) and x.dtype != VALUES
    return is_data or isinstance(x, hooks.TracedArray)


def _is_pandas_asking() -> bool:
    """It hands what it gets to C, so that must be a real array."""
    frame: Any = sys._getframe(3)
    while (name := str(frame.f_globals.get("__name__"))).startswith("micrograd_bp."):
        if ".compiler." in name or not frame.f_back:
            return False
        frame = frame.f_back
    return name.startswith("pandas.")


def _astype(x: Any, dtype: str, order: str) -> Any:
    return x.astype(dtype, order)
