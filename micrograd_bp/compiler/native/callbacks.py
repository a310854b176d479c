"""How generated code calls NumPy or a user's primitive, and how an error reaches the caller.

ctypes swallows what a callback raises. So it is kept, the lane gets NaN, the code runs to its
end, and whoever started it must then call `reraise`.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from llvmlite import binding

from ...extra_ops.user_ops import CALLBACKS, find
from ...ops import OPS
from ..ir.routines import Routine
from .assembly import I64, call, line
from .emit import Memory, local
from .registers import Reg

_SYMBOL = "micrograd_bp_python"
# The op; the count of operands, of lanes, and the step between operands; and three addresses.
_Request = ctypes.c_int64 * 7
_errors: dict[int | None, BaseException] = {}  # each thread's first, unless Ctrl-C came later


def emit_call(
    name: str, count: Any, width: int, step: Any, cells: Memory, out: Memory, upstream: Any = 0
) -> None:
    """Fill `out` from the operands in `cells`, each of which has `width` lanes.

    Given the address of the results' gradients, overwrite the operands with the partials instead.
    """
    request = local(7, I64)
    fields = (CALLBACKS.index(name), count, width, step, cells.address, out.address, upstream)
    for k, field in enumerate(fields):
        request[k] = field
    line(call("void", _SYMBOL, [request]))


class ArrayCall:
    """It must outlive its code. `sizes` are those of the operands' arrays, and of the result."""

    def __init__(self, routine: Routine, sizes: Sequence[int]) -> None:
        self._routine, self._addresses = routine, ctypes.c_int64 * len(sizes)
        self._types = [ctypes.c_double * size for size in sizes]
        self.name = getattr(routine.function, "function", routine.function).__name__
        self._latest: tuple[Any, ...] = (b"",)  # addresses, and views that own no memory there
        _array_calls[id(self)] = self

    def emit(self, arrays: Sequence[Memory]) -> None:
        request = local(7 + len(arrays), I64)
        for k, field in enumerate((-1, id(self), *(x.address for x in arrays))):
            request[k] = field
        line(call("void", _SYMBOL, [request]))

    def answer(self, request: int) -> None:
        places, views = self._addresses.from_address(request + 16), self._latest
        if views[0] != (key := bytes(places)):
            *arrays, out = (x.from_address(k) for x, k in zip(self._types, places, strict=True))
            views = self._latest = key, self._routine.views(arrays), np.frombuffer(memoryview(out))
        self._routine.run(views[1], views[2])


_array_calls: WeakValueDictionary[int, ArrayCall] = WeakValueDictionary()


def forward(name: str, regs: list[Reg]) -> Reg:
    width = regs[0].width
    cells, out = local(len(regs) * width), local(width)
    for k, reg in enumerate(regs):
        cells[k * width] = reg
    emit_call(name, len(regs), width, width, cells, out)
    return out.load(0, width)


def reraise(held: bool = True, threads: Iterable[int | None] = ()) -> None:
    """Raise what a callback raised on this thread, or on those with these `ident`s, and forget it.

    Unless the guards `held`, the code ran on past a branch that the program would not have taken,
    so only such as Ctrl-C count.
    """
    if not _errors:
        return
    errors = [_errors.pop(thread, None) for thread in (threading.get_ident(), *threads)]
    for error in filter(_is_urgent, errors):
        _thread.send = _server()  # a second Ctrl-C may have ended the old one
        raise error  # type: ignore[misc]
    for error in errors:
        if held and error is not None:
            raise error


def failed() -> bool:
    """Whether a callback raised in this thread's latest run of `serving`."""
    return _thread.failed


def serving(run: Callable[..., int], *args: int) -> int:
    """`run(*args)`, which counts the rows that fail a guard, and then `reraise`."""
    _errors.pop(threading.get_ident(), None)  # a caller that was interrupted may have left one
    failures = run(*args)
    _thread.failed = threading.get_ident() in _errors
    reraise(held=not failures)
    return failures


def _is_urgent(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, Exception)


def _answer(address: int) -> Exception | None:
    op, count, width, step, *places = _Request.from_address(address)[:]
    if op < 0:
        _array_calls[count].answer(address)
        return None
    cells = (ctypes.c_double * ((count - 1) * step + width)).from_address(places[0])
    out, upstream = map((ctypes.c_double * width).from_address, places[1:])
    rule: Any = OPS[CALLBACKS[op]]
    first, before = None, None
    for lane in range(width):
        xs = cells[lane::step]
        try:
            if not places[2]:
                same = xs == before and 0 not in xs  # spare lanes repeat the last; but 0 == −0
                out[lane] = out[lane - 1] if same else rule.forward(*xs)
                before = xs
            elif not upstream[lane] and math.isnan(out[lane]):  # outside its domain
                cells[lane::step] = [0.0] * count
            elif rule.name == "callback":  # one call gives them all
                cells[lane::step] = [0.0, *find(xs[0]).slopes(*xs[1:], out[lane])]
            else:
                cells[lane::step] = rule.partials(*xs, out[lane])
        except Exception as error:  # the other lanes go on, as this one may fail its guards
            if places[2] and not upstream[lane]:  # it may be in an unselected branch
                cells[lane::step] = [math.nan] * count
                continue
            first, before = error if first is None else first, None
            if not places[2]:
                out[lane] = math.nan
    return first


def _serve() -> Generator[None, int, None]:
    """A function would hear a pending Ctrl-C before its `try`. A generator resumes inside."""
    inner = None  # serves the compiled code that a primitive may run in its turn
    while True:
        try:
            while True:
                address = yield
                me, own = threading.get_ident(), _thread.send
                if _is_urgent(_errors.get(me)):
                    continue
                earlier = _errors.pop(me, None)
                try:
                    _thread.send = inner or _server()
                    error = _answer(address)
                finally:
                    inner, _thread.send = _thread.send, own
                if earlier is not None or error is not None:
                    _errors[me] = error if earlier is None else earlier  # type: ignore[assignment]
                earlier = error = None  # their frames may hold much
        except GeneratorExit:
            raise
        except BaseException as interrupt:
            _errors[threading.get_ident()] = interrupt


def _server() -> Callable[[int], None]:
    server = _serve()
    next(server)
    return server.send


class _Thread(threading.local):
    __call__: Any = property(attrgetter("send"))  # so that no Python runs on the way in

    def __init__(self) -> None:
        self.send, self.failed = _server(), False


_thread = _Thread()
_callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_thread)
binding.add_symbol(_SYMBOL, ctypes.cast(_callback, ctypes.c_void_p).value)
