"""The engine's side of tracing: where it finds a recorder, and what it tells one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NoReturn, Protocol

from ..op_table import Op

_OURS = "micrograd_bp.transforms"
_SOLVERS = {"newton", "odeint", "quad", "solve_ivp", "toms748"}


class Arrays(Protocol):
    """What a trace does with NumPy's calls, loops and derivatives. The compiler's says more."""

    is_lifting: bool
    checks_now: bool

    def ufunc(self, ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any: ...
    def function(self, function: Any, args: Any, options: dict[str, Any]) -> Any: ...
    def each(self, rule: Any, operands: Any, gives_values: bool) -> Any: ...
    def get(self, a: Any, key: Any) -> Any: ...
    def set(self, a: Any, key: Any, item: Any) -> None: ...
    def converted(self, a: Any, dtype: Any, order: str, copy: bool) -> Any: ...
    def is_traced(self, x: Any) -> bool: ...
    def lift(self, x: Any) -> Any: ...
    def as_values(self, xs: Any) -> Any: ...
    def handed(self, x: Any) -> Any: ...
    def node(self, x: Any) -> int: ...
    def assume(self, k: int) -> None: ...
    def iterate(self, step: Any, state: list[Any], count: int, uses: Any) -> list[Any]: ...
    def loop(self, body: Any, roots: Any, firsts: Any, xs: Any, length: int) -> Any: ...
    def call(self, function: Any, xs: Any, shapes: Any) -> list[Any]: ...
    def solve(
        self, problem: Any, callbacks: Any, start: Any, data: Any, shapes: Any
    ) -> list[Any]: ...
    def progress(self) -> object: ...
    def decline(self, why: str) -> NoReturn: ...
    def variable(self, block: Any) -> Any: ...
    def slopes(self, outputs: Any, wrt: Any, along: Any, symmetric: bool) -> list[Any]: ...


class Recorder(Protocol):
    printed: bool  # a Value was turned into text
    is_plain: bool  # the program has its real arguments, and no tracers

    @property
    def arrays(self) -> Arrays | None:
        """None in a plain run."""

    def node(self, node: Any) -> None:
        """An op made `node`."""

    def leaf(self, leaf: Any, data: object) -> None:
        """The program called `Value(data)`."""

    def compare(self, test: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
        """The outcome of a comparison, as a tracer that notices being branched on."""

    def take(self, table: Any, index: Any) -> Any:
        """`table[index]` for an index that may change, or None if today's entry will do."""

    def is_blank(self, value: Any) -> bool:
        """Whether its number is a placeholder, as it came out of an array or a loop."""

    def peek(self, value: Any, if_any: bool = False) -> None:
        """Its number is about to be looked at."""

    def refuse(self, reason: str) -> NoReturn:
        """The program did something that a tape cannot repeat."""


class TracedArray:
    """Stands for an array during a trace."""

    shape: Any
    dtype: Any


class Traced:
    """Stands for a plain number during a trace. `node` follows it through the graph."""

    node: Any
    number: float


class Leaves(Op):
    """The rule of the leaves that a function makes within one derivative. It keeps notes too."""

    def __init__(self) -> None:
        super().__init__("")
        self.met_nan = self.met_tie = False  # in a comparison
        self.solver = ""  # of SciPy's, if one was under way in a comparison
        self.comparisons: set[tuple[CodeType, int]] = set()  # the places of those of two scalars


def note_comparison(a: float, b: Any, frame: FrameType | None = None) -> None:
    """Where a Value and a float could part ways."""
    if type(notes := leaf_rule.get()) is Leaves:
        b = b if isinstance(b, (float, int)) else a + 1
        notes.met_nan |= bool(a != a or b != b)
        notes.met_tie |= bool(a == b)
        if frame:
            notes.comparisons.add((frame.f_code, frame.f_lasti))
            note_solver(frame)


def note_solver(frame: FrameType | None) -> None:
    """What a solver decides by a comparison, such as to stop or to jump, would have no slope."""
    if "scipy.optimize" in sys.modules and type(notes := leaf_rule.get()) is Leaves:
        while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(_OURS):
            if module.startswith("scipy.") and frame.f_code.co_name in _SOLVERS:
                notes.solver = frame.f_code.co_name
            frame = frame.f_back


ARGUMENT = Op("argument")  # the rule of a leaf that stands for a float


def is_argument(node: Any) -> bool:
    """Such as a row's cell, which a model may keep. It is no parameter, even when unpickled."""
    return bool(node._rule.symbol == ARGUMENT.symbol)


def stands_for_float(node: Any) -> bool:
    """Within a derivative, all Values do but the bare leaves, such as a model's weights."""
    return building_graph.get() is not None and bool(node._rule.symbol)


active: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
recorder = active.get
active.set(None)  # Python caches the look-up of a variable that is set, and every op makes it


def traced_arrays() -> Arrays | None:
    return trace.arrays if (trace := recorder()) else None


def array_tracer() -> Arrays | None:
    """The same, unless NumPy's calls are to go entry by entry."""
    arrays = trace.arrays if (trace := recorder()) else None
    return arrays if arrays and arrays.is_lifting else None


# None outside any derivative; within one, whether that derivative is being built as a graph.
building_graph: ContextVar[bool | None] = ContextVar("building_graph", default=None)
order: ContextVar[int] = ContextVar("order", default=0)  # how many derivatives are under way
leaf_rule: ContextVar[Op] = ContextVar("leaf_rule", default=Op(""))  # noqa: B039
