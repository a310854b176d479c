"""Memory, loops and functions around `registers`, so that a kernel can be written as Python.

An auto-vectorizer cannot keep a matrix tile in registers, so the loops are shaped by hand, with
these few pieces.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..lowering.tape import WIDTH
from .assembly import (
    BOOL,
    F64,
    I32,
    I64,
    Module,
    allocate,
    call,
    go_on,
    line,
    new_block,
    now,
    value,
    weights,
)
from .registers import Reg, agree, typed

ENTRY = "entry"


class Memory:
    """An array at an address. Indexing reads and writes one element; integers come as 64 bits."""

    def __init__(self, name: str, element: str = F64) -> None:
        self.name, self.element, self.type = name, element, element + "*"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def of(self, element: str) -> Memory:
        """The same memory, with elements of another type."""
        if element == self.element:
            return self
        return Memory(value(f"bitcast {self} to {element}*"), element)

    def __add__(self, offset: Any) -> Memory:
        place = f"getelementptr inbounds {self.element}, {self}, {agree(offset)[0]}"
        return Memory(value(place), self.element)

    def __getitem__(self, offset: Any) -> Reg:
        item = self.load(offset, 1)
        return item.convert("sext", I64) if self.element == I32 else item

    def __setitem__(self, offset: Any, item: Any) -> None:
        """Writes a whole register, of any width."""
        item = agree(item)[0]
        line(f"store {item}, {self._at(offset, item.width)}")

    def load(self, offset: Any, width: int = WIDTH) -> Reg:
        instruction = f"load {typed(self.element, width)}, {self._at(offset, width)}"
        return Reg(value(instruction), self.element, width)

    def add(self, offset: Any, item: Reg) -> None:
        self[offset] = self.load(offset, item.width) + item

    def prefetch(self, offset: int) -> None:
        """Ask for a cache line early. It need not lie within the array."""
        cell = Memory(value(f"getelementptr {self.element}, {self}, i64 {offset}"), self.element)
        read_into_every_cache = [Reg(str(flag), I32) for flag in (0, 3, 1)]
        line(call("void", "llvm.prefetch.p0", [cell.of("i8"), *read_into_every_cache]))

    def count(self, offset: int) -> Reg:
        """Add 1 to an integer that threads share, and return what it was."""
        return Reg(value(f"atomicrmw add {self + offset}, i64 1 acq_rel"), I64)

    def swap(self, offset: Any, number: int) -> Reg:
        """Set an integer that threads share, and return what it was."""
        return Reg(value(f"atomicrmw xchg {self + offset}, i64 {number} acq_rel"), I64)

    def watch(self, offset: int) -> Reg:
        """An integer that another thread may change."""
        return Reg(value(f"load atomic i64, {self + offset} acquire, align 8"), I64)

    def array(self, offset: Any, element: str = F64) -> Memory:
        """The array whose address is stored at `offset`."""
        # Read as a pointer: LLVM can miscompile one that is made from an integer.
        cell = (self + offset).of(element + "*")
        return Memory(value(f"load {element}*, {cell}"), element)

    def call(self, offset: Any, *args: Any) -> Reg:
        """Call the function whose address is stored at `offset`. It returns an integer."""
        given = [x if isinstance(x, Memory) else agree(x)[0] for x in args]
        function = self.array(offset, f"i64 ({', '.join(x.type for x in given)})")
        return Reg(value(f"call i64 {function.name}({', '.join(map(str, given))})"), I64)

    def unless(self, condition: Reg, other: Memory) -> Memory:
        """This array, or `other` if `condition` holds."""
        return Memory(value(f"select {condition}, {other}, {self}"), self.element)

    @property
    def address(self) -> Reg:
        return Reg(value(f"ptrtoint {self} to i64"), I64)

    def _at(self, offset: Any, width: int) -> str:
        cell = (self + offset).of(typed(self.element, width))
        return f"{cell}, align {4 if self.element == I32 else 8}"


def local(count: int, element: str = F64) -> Memory:
    return Memory(allocate(element, count), element)


class Variable:
    """A register that a loop can change."""

    def __init__(self, start: Any) -> None:
        self._start = start = agree(start)[0]
        self._cell = Memory(allocate(start.type), start.type)
        self.value = start

    @property
    def value(self) -> Reg:
        return self._start.like(f"load {self._start.type}, {self._cell}")

    @value.setter
    def value(self, new: Reg) -> None:
        line(f"store {new}, {self._cell}")


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Reg]:
    """Emits `for i in range(start, stop, step)`. The Python body runs once."""
    first, last, stride = agree(start, stop, step)
    counter = Variable(first)
    for _ in repeat_while(lambda: counter.value < last):
        i = counter.value
        yield i
        counter.value = i + stride


def repeat_while(condition: Callable[[], Reg]) -> Iterator[None]:
    test, body, done = new_block(), new_block(), new_block()
    go_on(f"br label %{test}", test)
    go_on(f"br {condition()}, label %{body}, label %{done}", body)
    yield
    # The loops are shaped by hand; LLVM's own unrolling only adds set-up and compile time.
    hints = '!{!"llvm.loop.unroll.disable"}', '!{!"llvm.loop.isvectorized", i32 1}'
    go_on(f"br label %{test}, !llvm.loop {now.function.module.note(*hints, unique=True)}", done)


def pieces(length: Any, sizes: Iterable[int]) -> Iterator[tuple[Reg, int]]:
    """Cover range(length) with pieces, the largest size first. Yields each start and size."""
    done = Variable(0)
    for size in sizes:
        for start in loop(done.value, length - (size - 1), size):
            yield start, size
            done.value = start + size


@contextmanager
def when(condition: Reg, rarely: bool = False) -> Iterator[None]:
    body, done = new_block(), new_block()
    test = condition if condition.element == BOOL else condition != 0
    go_on(f"br {test}, label %{body}, label %{done}{weights(1, 99) if rarely else ''}", body)
    yield
    go_on(f"br label %{done}", done)


def switch(key: Reg, cases: Iterable[Any], likely: Container[int] = ()) -> Iterator[Any]:
    """Emits one branch for each case. Any other key takes the case None, or does nothing."""
    lines, done = now.function.lines, new_block()
    head, blocks = len(lines), {None: done}
    line("")  # for the table, once the cases are known
    for case in cases:
        blocks[case] = new_block()
        line(f"{blocks[case]}:")
        yield case
        line(f"br label %{done}")
    default, numbered = blocks.pop(None), dict[Any, str](blocks)
    table = " ".join(f"i64 {int(case)}, label %{block}" for case, block in numbered.items())
    odds = weights(1, *(100 if case in likely else 1 for case in numbered)) if likely else ""
    lines[head] = f"switch {key}, label %{default} [{table}]{odds}"
    line(f"{done}:")


def leave(result: Any) -> None:
    """Emits `return result`."""
    go_on(f"ret {agree(result)[0]}", new_block())


def module(write: Callable[..., Any], signature: str) -> str:
    """The LLVM text of `write`, which may return an integer.

    `signature` has a letter for each argument: p for a Memory of floats, i for an integer, and d
    for a float.
    """
    types = [{"p": F64 + "*", "i": I64, "d": F64}[letter] for letter in signature]

    def entry(*names: str) -> Reg:
        args = zip(names, types, strict=True)
        result = write(*(Memory(x) if "*" in kind else Reg(x, kind) for x, kind in args))
        return agree(0 if result is None else result)[0]

    whole = Module()
    # Processors predict a switch's comparisons far more steadily than a jump through its table.
    whole.define(ENTRY, I64, types, entry).attributes.append('"no-jump-tables"="true"')
    return str(whole)
