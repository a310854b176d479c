"""What makes a Value pass for a NumPy float. The work is done in `arrays`, at first use."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from .hooks import stands_for_float
from .operators import binary, reflected, unary
from .shims import Node, is_formatting

MASKED = (
    "np.ma would take a Value's bare number, and cut its gradient. Drop the masked entries first, "
    "as in y.compressed() and x[~y.mask], or write y.filled(np.nan) and use np.nansum"
)

# In a plain object array, such as np.array([v, w]), np.cbrt looks for a method of its own name.
_UFUNC_METHODS = "arccosh arcsinh arctanh cbrt deg2rad degrees exp2 fabs fmod hypot rad2deg radians"
# A NumPy float has an array's methods, so code that serves both calls them.
_ARRAY_METHODS = "astype clip copy flatten max mean min prod ravel reshape round squeeze sum"


@cache
def _arrays() -> Any:
    """The package's one upward import. It waits for first use, since `arrays` needs NumPy."""
    from .. import arrays

    return arrays


def _as_a_float(get: Callable[[Any], Any]) -> Any:
    """An attribute that only a Value within a derivative has. Others would pass for tensors."""

    def getter(self: Node) -> Any:
        if not stands_for_float(self):
            raise AttributeError(
                "a Value has this only within grad and its kin; its number is .data"
            )
        return get(self)

    return property(getter)


class NumPyScalar(Node):
    __slots__ = ()

    shape, ndim, size = (), 0, 1

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _arrays().call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _arrays().call_function(function, types, args, options)

    @property
    def _mask(self) -> NoReturn:
        """np.ma computes with the `_data` of anything, past both hooks, and then asks for this."""
        raise TypeError(MASKED)

    T = real = _as_a_float(lambda self: self)
    item = tolist = _as_a_float(lambda self: lambda: self)

    __mod__, __rmod__ = binary("remainder"), reflected("remainder")
    __floordiv__, __rfloordiv__ = binary("floor_divide"), reflected("floor_divide")
    __floor__, rint = unary("floor"), unary("rint")

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __int__(self) -> int:
        if is_formatting(sys._getframe(1)):
            return 0 if self._text("").startswith("~") else int(self._data)
        raise TypeError(
            "a Value is not an int. To look up by one, write bp.take(table, v); for the whole "
            "part as a Value, np.trunc(v); and for a plain int, v.astype(int)"
        )

    def __ceil__(self) -> Any:
        return _arrays().RULES["ceil"](self)

    def __trunc__(self) -> Any:
        return _arrays().RULES["trunc"](self)

    def __round__(self, digits: int | None = None) -> Any:
        return _arrays().as_array(self).round(digits or 0)


def _ufunc_method(name: str) -> Callable[..., Any]:
    return lambda *operands: _arrays().RULES[name](*operands)


def _array_method(name: str) -> Callable[..., Any]:
    def method(self: Node, *args: Any, **options: Any) -> Any:
        result = getattr(_arrays().as_array(self), name)(*args, **options)
        return result[()] if hasattr(result, "dtype") else result

    return method


for _names, _make in (_UFUNC_METHODS, _ufunc_method), (_ARRAY_METHODS, _array_method):
    for _name in _names.split():
        setattr(NumPyScalar, _name, _make(_name))
