"""Shares the rows of each large matrix product among threads, which wait for it in native code.

They meet at a *board*. Each has its own part of every product, so a layer's weights stay in one
core's cache, and the caller takes any part that nobody has. An entry's arithmetic is the same
whoever does it, so the bits do not depend on the threads.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import threads
from .assembly import F64, I64
from .emit import Memory, Variable, loop, repeat_while, when
from .registers import Reg, select

SHARED_FROM = 600_000  # multiply-adds; below this, passing numbers between cores costs more
_MOST = 8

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


def _wait(board: Memory, waiting: Callable[[], Reg]) -> None:
    spins = Variable(1)
    for _ in repeat_while(waiting):
        spins.value += 1
        with when((spins.value & 4095) == 0):  # the awaited thread may need this very core
            board.call(_YIELD)
