"""How threads share work in native code: the parts of a map, or the rows of a matrix product.

For products they meet at a *board*. Each has its own part of every product, so a layer's weights
stay in one core's cache, and the caller takes any part that nobody has. An entry's arithmetic is
the same whoever does it, so the bits do not depend on the threads.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import threads
from .assembly import F64, I64, call, line
from .emit import Memory, Variable, loop, repeat_while, when
from .loader import FEATURES
from .registers import Reg, select

SHARED_FROM = 600_000  # multiply-adds; below this, passing numbers between cores costs more
_MOST, _SPINS = 8, 20_000

# What different threads write lies in different cache lines. A part's claim is 1 until it is taken.
_LINE = 16
_SERIAL, _STOP, _PARTS, _YIELD, _DONE, _KERNEL, _CLAIMS = 0, 1, 2, 3, _LINE, 2 * _LINE, 3 * _LINE
_REQUEST = _KERNEL + 1
PRODUCT = "ppiipiiidip"  # the arguments of a kernel in `matrix`

_yield: Any = (
    ctypes.CDLL("kernel32").SwitchToThread
    if sys.platform == "win32"
    else ctypes.CDLL(None).sched_yield
)


def serving(run: Callable[..., int], member: Any, frame: Any, work: int, *args: int) -> int:
    """`run(*args)`, while helpers run the kernel `member`. `work` is the largest product's."""
    board = np.zeros(_CLAIMS + _MOST * _LINE, np.int64)
    board[_PARTS] = parts = min(threads.most_threads(), 2 * work // SHARED_FROM, _MOST)
    board[_YIELD] = ctypes.cast(_yield, ctypes.c_void_p).value or 0
    frame["board"] = address = board.ctypes.data
    try:
        threads.lend([(member.call, address, part, board) for part in range(1, parts)])
        return run(*args)
    finally:
        board[_STOP] = 1


def taken(ticket: Memory, parts: Any) -> Iterator[Reg]:
    """Each part of a `threads.Stage` that this thread gets."""
    part = Variable(ticket.count(threads.NEXT))
    for _ in repeat_while(lambda: part.value < parts):
        yield part.value
        ticket.count(threads.DONE)
        part.value = ticket.count(threads.NEXT)
    spins = Variable(0)  # the last part is usually about to end, and a sleep would be longer
    for _ in repeat_while(lambda: (ticket.watch(threads.DONE) < parts) & (spins.value < _SPINS)):
        spins.value += 1
        _pause()


def lead(board: Memory, kernel: Reg, *request: Any) -> None:
    """Post a product, and return when it is whole."""
    board = board.of(I64)
    for place, field in enumerate((kernel, *request), _KERNEL):
        item = field.address if isinstance(field, Memory) else field
        board.of(item.element)[place] = item
    board[_DONE], parts = 0, board[_PARTS]
    for part in loop(0, parts):
        board.swap(_CLAIMS + part * _LINE, 1)
    board.count(_SERIAL)
    for part in loop(0, parts):
        _take(board, part)
    _wait(board, lambda: board.watch(_DONE) < parts)


def member(board: Memory, part: Reg) -> None:
    """A helper that comes late finds its part taken, or the job over, and touches nothing else."""
    board = board.of(I64)
    for _ in repeat_while(lambda: board.watch(_STOP) == 0):
        serial = board.watch(_SERIAL)
        _take(board, part)
        _wait(board, lambda: (board.watch(_SERIAL) == serial) & (board.watch(_STOP) == 0))  # noqa: B023


def _take(board: Memory, part: Reg) -> None:
    with when(board.swap(_CLAIMS + part * _LINE, 0)):
        read: Any = {"p": board.array, "i": board.__getitem__}
        read["d"] = board.of(F64).__getitem__
        C, A, a_row, a_column, B, m, *rest, bias = (
            read[letter](place) for place, letter in enumerate(PRODUCT, _REQUEST)
        )
        size = ((m + board[_PARTS] - 1) // board[_PARTS] + 3) & -4  # whole tiles
        first = part * size
        rows = select(m - first < size, m - first, size)
        with when(rows > 0):
            C, A = C + first * rest[0], A + first * a_row
            board.call(_KERNEL, C, A, a_row, a_column, B, rows, *rest, bias + first)
        board.count(_DONE)


def _pause() -> None:
    """Two threads may be one core, and then a busy wait slows the awaited one."""
    if "+sse2" in FEATURES:
        line(call("void", "llvm.x86.sse2.pause", []))


def _wait(board: Memory, waiting: Callable[[], Reg]) -> None:
    spins = Variable(1)
    for _ in repeat_while(waiting):
        spins.value += 1
        with when((spins.value & 4095) == 0):  # the awaited thread may need this very core
            board.call(_YIELD)
