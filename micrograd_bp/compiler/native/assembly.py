"""LLVM's assembly text, written a line at a time.

llvmlite's own builder takes several times as long, which is felt in a loop's first call. Pointers
are written with their types, since llvmlite 0.44 reads no others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

F64, I64, I32, BOOL = "double", "i64", "i32", "i1"

# The loader holds a lock, so one function is being written at a time.
now = SimpleNamespace(function=None, decisions=None)


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self._notes: list[str] = []

    def note(self, *items: str, unique: bool = False) -> str:
        """A node of metadata. One that must be `unique`, as a loop's is, names itself."""
        name = f"!{len(self._notes)}"
        self._notes.append(f"{name} = !{{{', '.join([name] * unique + list(items))}}}")
        return name

    def define(
        self, name: str, result: str, types: Sequence[str], write: Callable[..., object]
    ) -> Function:
        """`write` gets the names of the arguments, and returns the result as an operand."""
        function = self.functions[name] = Function(self, name, result, types)
        outer, now.function = now.function, function
        try:
            line(f"ret {write(*function.arguments)}")
        finally:
            now.function = outer
        return function

    def __str__(self) -> str:
        functions = map(str, self.functions.values())
        return "\n".join([*self.declarations.values(), *functions, *self._notes])


class Function:
    def __init__(self, module: Module, name: str, result: str, types: Sequence[str]) -> None:
        self.module, self.linkage, self.attributes = module, "", ["nounwind"]
        self.arguments = [f"%a{k}" for k in range(len(types))]
        self._head = f"{result} @{name}({', '.join(map('{} {}'.format, types, self.arguments))})"
        self.stack: list[str] = []  # in the first block, room is made once and can be a register
        self.lines: list[str] = []
        self.blocks = 0

    def __str__(self) -> str:
        head = f"define {self.linkage} {self._head} {' '.join(self.attributes)} {{"
        return "\n".join([head, "start:", *self.stack, *self.lines, "}"])


def line(text: str) -> None:
    now.function.lines.append(text)


def value(instruction: str) -> str:
    """Writes an instruction, and returns the name of its result."""
    lines = now.function.lines
    name = f"%v{len(lines)}"
    lines.append(f"{name} = {instruction}")
    return name


def allocate(kind: str, count: int = 1) -> str:
    stack = now.function.stack
    stack.append(f"%s{len(stack)} = alloca {kind}, i32 {count}")
    return f"%s{len(stack) - 1}"


def new_block() -> str:
    now.function.blocks += 1
    return f"b{now.function.blocks}"


def go_on(jump: str, block: str) -> None:
    """End the current block with `jump`, and start `block`."""
    line(f"{jump}\n{block}:")


def call(result: str, name: str, args: Sequence[Any], attributes: str = "") -> str:
    """The instruction that calls a function by name. One that is not ours is declared."""
    module = now.function.module
    if name not in module.declarations and name not in module.functions:
        types = ", ".join(arg.type for arg in args)
        module.declarations[name] = f"declare {result} @{name}({types}) {attributes}"
    return f"call {result} @{name}({', '.join(map(str, args))})"


def weights(*counts: int) -> str:
    """Ends a branch, and says how often each of its ways is taken."""
    items = (f"i32 {count}" for count in counts)
    return ", !prof " + str(now.function.module.note('!"branch_weights"', *items))
