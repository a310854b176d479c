"""Where the arrays of generated loops lie in memory, and how they are filled and copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .emit import Memory, loop
from .registers import Reg, agree

LINE = 8  # numbers in a cache line


class Cells(NamedTuple):
    """Numbers in memory. Within a map's lanes, each has `width` of them, side by side."""

    memory: Memory
    start: Any
    width: int = 1

    def entry(self, index: Any) -> Cells:
        return Cells(self.memory, self.start + index * self.width, self.width)

    def load(self) -> Reg:
        return self.memory.load(self.start, self.width)

    def store(self, x: Any) -> None:
        self.memory[self.start] = agree(x)[0].spread(self.width)


class States(NamedTuple):
    """A scan's array before each step, so that a step writes the next one without a copy."""

    cells: Cells
    size: int
    steps: int  # that are kept; with 1, two states take turns
    backward: bool

    def before(self, step: Any) -> Cells:
        slot = step & 1 if self.steps == 1 else step
        return self.cells.entry((self.steps - slot if self.backward else slot) * self.size)

    @property
    def by_row(self) -> Cells:
        return self.cells.entry(self.size * self.backward)


def padded(size: int) -> int:
    """To whole cache lines, unless that wastes much."""
    return size + -size % LINE if size > 8 * LINE else size


def each_lane(cells: Cells, places: list[Any]) -> Iterator[Cells]:
    for lane, place in enumerate(places):
        yield Cells(cells.memory, cells.entry(place).start + lane * (cells.width > 1))


def _registers(cells: Cells, size: int) -> Iterator[Callable[[Cells], Cells]]:
    """Covers `size` entries. Each function gives the piece of an array like `cells`."""
    group = 4 if cells.width == 1 else 1
    for step, start, stop in ((group, 0, size - size % group), (1, size - size % group, size)):
        for k in loop(start, stop, step) if start < stop else ():
            yield lambda x, k=k, step=step: x.entry(k)._replace(width=x.width * step)  # type: ignore[misc]


def fill(cells: Cells, size: int, number: float) -> None:
    for piece in _registers(cells, size):
        piece(cells).store(number)


def copy(target: Cells, source: Cells, size: int) -> None:
    for piece in _registers(target, size):
        piece(target).store(piece(source).load())
