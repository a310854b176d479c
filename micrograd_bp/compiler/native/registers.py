"""Arithmetic as Python that, when run, writes LLVM instructions.

`a + b` on a `Reg` emits an addition, of one number or of a SIMD register.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from ..lowering.tape import WIDTH
from .assembly import BOOL, F64, I32, I64, call, now, value

LIBM = "micrograd_bp_c_"  # LLVM has one table of symbols for the process, so ours are prefixed


def _arithmetic(on_floats: str, on_ints: str, reflected: bool = False) -> Callable[..., Reg]:
    def method(self: Reg, other: Any) -> Reg:
        a, b = agree(other, self) if reflected else agree(self, other)
        return a.like(f"{on_floats if a.element == F64 else on_ints} {a.type} {a.name}, {b.name}")

    return method


def _comparison(on_floats: str, on_ints: str) -> Callable[..., Any]:
    def method(self: Reg, other: Any) -> Reg:
        a, b = agree(self, other)
        test = f"fcmp {on_floats}" if a.element == F64 else f"icmp {on_ints}"
        return Reg(value(f"{test} {a}, {b.name}"), BOOL, a.width)

    return method


class Reg:
    """A float, an integer or a truth value, or a vector of them. `name` may be a literal."""

    def __init__(self, name: str, element: str, width: int = 1) -> None:
        self.name, self.element, self.width = name, element, width
        self.type = typed(element, width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __xor__ = _arithmetic("", "udiv"), _arithmetic("", "xor")
    __and__, __or__ = _arithmetic("", "and"), _arithmetic("", "or")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Reg:
        return self.like(f"fneg {self}") if self.element == F64 else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __pow__(self, other: Any) -> Reg:
        return llvm("sqrt", self) if is_constant(other, 0.5) else libm("pow", self, other)

    def __bool__(self) -> bool:
        if not now.decisions:
            raise _Undecided(self)
        return bool(now.decisions.pop(0))

    def like(self, instruction: str) -> Reg:
        """The result of an instruction that gives this register's type."""
        return Reg(value(instruction), self.element, self.width)

    def convert(self, how: str, element: str) -> Reg:
        """By LLVM's instruction `how`, such as bitcast or fptosi."""
        return Reg(value(f"{how} {self} to {typed(element, self.width)}"), element, self.width)

    def any(self) -> Reg:
        """Whether any lane is true."""
        whole = f"i{self.width}"
        return Reg(value(f"bitcast {self} to {whole}"), whole) != 0  # type: ignore[no-any-return]

    def lane(self, k: int) -> Reg:
        if self.width == 1:
            return self
        return Reg(value(f"extractelement {self}, i32 {k}"), self.element)

    def shuffle(self, other: Reg, lanes: list[int]) -> Reg:
        mask = f"{typed(I32, len(lanes))} <{', '.join(f'i32 {k}' for k in lanes)}>"
        return Reg(value(f"shufflevector {self}, {other}, {mask}"), self.element, len(lanes))

    def spread(self, width: int) -> Reg:
        if self.width == width:
            return self
        if self.name[0] != "%":
            return Reg(f"<{', '.join([str(self)] * width)}>", self.element, width)
        kind = typed(self.element, width)
        first = value(f"insertelement {kind} undef, {self}, i32 0")
        mask = f"{typed(I32, width)} zeroinitializer"
        return Reg(
            value(f"shufflevector {kind} {first}, {kind} undef, {mask}"), self.element, width
        )

    def total(self) -> Reg:
        """The sum of the lanes."""
        if self.width <= 2:
            return self.lane(0) + self.lane(1) if self.width == 2 else self
        return self.halved().total()

    def halved(self) -> Reg:
        """The sum of the two halves."""
        lanes, half = list(range(self.width)), self.width // 2
        return self.shuffle(self, lanes[:half]) + self.shuffle(self, lanes[half:])


def is_constant(x: Any, number: float) -> bool:
    return not isinstance(x, Reg) and x == number


def typed(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def _literal(number: Any, element: str) -> Reg:
    text = "0x" + struct.pack(">d", number).hex() if element == F64 else str(int(number))
    return Reg(text, element)


def agree(*items: Any) -> list[Reg]:
    """Registers and Python numbers, as registers of one type and width."""
    element, width = None, 1
    for x in items:
        if isinstance(x, Reg):
            element, width = element or x.element, x.width if x.width > width else width
    element = element or (I64 if type(items[0]) is int else F64)
    return [(x if isinstance(x, Reg) else _literal(x, element)).spread(width) for x in items]


def register(number: float, width: int = WIDTH) -> Reg:
    return agree(number)[0].spread(width)


def pack(lanes: list[Reg]) -> Reg:
    if len(lanes) == 1:
        return lanes[0]
    vector = Reg("undef", lanes[0].element, len(lanes))
    for k, lane in enumerate(lanes):
        vector = vector.like(f"insertelement {vector}, {lane}, i32 {k}")
    return vector


def select(condition: Reg, a: Any, b: Any) -> Reg:
    a, b = agree(a, b)
    width = max(condition.width, a.width)
    condition, a, b = condition.spread(width), a.spread(width), b.spread(width)
    return a.like(f"select {condition}, {a}, {b}")  # type: ignore[no-any-return]


def _pure(name: str, *args: Reg) -> Reg:
    """A function without effects, so that an unused call is dropped and a repeated one shared."""
    return args[0].like(call(args[0].type, name, args, "readnone nounwind willreturn"))


def libm(name: str, *args: Any) -> Reg:
    """A function of the C library, lane by lane."""
    regs = agree(*args)
    if name in ("sqrt", "fabs"):
        return llvm(name, *regs)
    name = "tgamma" if name == "gamma" else name  # C's own `gamma` is the logarithm
    return pack([_pure(LIBM + name, *(x.lane(k) for x in regs)) for k in range(regs[0].width)])


def llvm(name: str, *args: Any) -> Reg:
    """One of LLVM's floating-point intrinsics."""
    regs = agree(*args)
    suffix = "f64" if regs[0].width == 1 else f"v{regs[0].width}f64"
    return _pure(f"llvm.{name}.{suffix}", *regs)


def fma(a: Any, b: Any, c: Any) -> Reg:
    """a × b + c, in one instruction where the processor has it."""
    return llvm("fmuladd", a, b, c)


class _Undecided(Exception):
    pass


def branchless(rule: Callable[..., Any], *args: Any, decisions: tuple[bool, ...] = ()) -> Any:
    """Emit `rule`, whose `if`s may test registers: every way through it, joined by selects."""
    outer, now.decisions = now.decisions, list(decisions)
    try:
        return rule(*args)
    except _Undecided as fork:
        ways = (branchless(rule, *args, decisions=(*decisions, way)) for way in (True, False))
        return select(fork.args[0], *ways)
    finally:
        now.decisions = outer
