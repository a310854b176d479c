"""`grad` and its kin. Their arguments and results are nests of numbers and arrays.

Floats and arrays come back, unless the result depends on Values: x or the function holds some, or
the call is inside another derivative or a trace. Then Values come back, so these nest to any order.
No `.grad` is changed.
"""

from __future__ import annotations

import copy
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextvars import copy_context
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from .._support.hooks import (
    ARGUMENT,
    Leaves,
    Traced,
    building_graph,
    leaf_rule,
    order,
    recorder,
    traced_arrays,
)
from .._support.operators import operand
from ..arrays.refusals import explained
from ..engine import Value, apply
from ..functions import array
from ..ops import OPS
from ..pytree import LEAF, TreeDef, flatten, flatten_up_to, map_node_types, node_types, unflatten
from . import floats, retries
from .blocks import (
    as_block,
    as_outputs,
    bare,
    entries,
    flat,
    numbers_of,
    spans,
    stacked,
    without_values,
)
from .deferred import as_values
from .leaves import is_row
from .sweeps import Sweeps

Function = Callable[..., Any]
Argnums = int | Sequence[int]

_MANY_STEPS = 200_000  # of the sweeps, which with the forward pass take about a second
_advised: set[object] = set()


def evaluate(fn: Function) -> Function:
    """`fn` as a function from numbers to numbers, even if it holds Values, as a model does."""
    derivative = copy.copy(fn) if type(fn) is Derivative else Derivative(fn, "evaluate")
    derivative.gives_floats = True
    return derivative


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `fn`, which returns one number, in the nest of the argument `argnums`.

    With `has_aux`, `fn` returns (number, anything), and this returns (gradient, anything).
    """
    return Derivative(fn, "grad", argnums, has_aux)


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The result and the gradient together, as SciPy's `minimize(jac=True)` wants them."""
    return Derivative(fn, "value_and_grad", argnums, has_aux)


def jacobian(fn: Function, argnums: Argnums = 0) -> Function:
    """Every derivative of `fn`: the result's shape, followed by that of x."""
    return Derivative(fn, "jacobian", argnums)


def hessian(fn: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives of `fn`, which returns one number."""
    return Derivative(grad(fn, argnums), "jacobian", argnums)


def jvp(fn: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and how it moves when they move along `tangents`."""
    if not all(isinstance(x, (list, tuple)) for x in (primals, tangents)):
        raise TypeError(
            "jvp takes a tuple of fn's arguments and one of tangents: jvp(fn, (x,), (v,))"
        )
    if len(primals) != len(tangents):
        raise ValueError(f"jvp got {len(primals)} primals and {len(tangents)} tangents")
    derivative = Derivative(fn, "jvp", range(2 * len(primals)))
    return derivative(*primals, *tangents)  # type: ignore[no-any-return]


class Point(NamedTuple):
    """A call's arguments. Those to differentiate by are taken out, as arrays."""

    blocks: list[Any]
    trees: tuple[TreeDef, ...]
    rest: tuple[Any, ...]  # with None in their places
    kwargs: dict[str, Any]

    def on(self, copy: Callable[[Any], Any]) -> Point:
        trees, rest = map_node_types(self.trees, copy), tuple(map(copy, self.rest))
        return Point(self.blocks, trees, rest, {name: copy(x) for name, x in self.kwargs.items()})


class Outcome(NamedTuple):
    """One run of the function. `wrt` and `outputs` are arrays of Values."""

    wrt: list[Any]
    tangents: list[Any]
    outputs: list[Any]
    tree: TreeDef
    aux: Any
    leaves: Leaves  # the rule of those that the function made
    held: list[Value]  # the other leaves that its derivatives came across
    is_substituted: bool = False  # its solvers have then found only the derivatives under way


class Derivative:
    gives_floats = False

    def __init__(self, fn: Function, job: str, argnums: Argnums = 0, has_aux: bool = False) -> None:
        self.__wrapped__, self.job, self.has_aux = fn, job, bool(has_aux)
        self.single = not isinstance(argnums, Sequence)
        self.argnums: tuple[int, ...] = (argnums,) if self.single else tuple(argnums)  # type: ignore[assignment, arg-type]
        if not callable(fn):
            raise TypeError(f"{job} needs a function, got {type(fn).__name__}")
        if not self.argnums or not all(isinstance(k, (int, np.integer)) for k in self.argnums):
            raise TypeError(f"argnums must be a position or several, got {argnums!r}")
        inner = fn if type(fn) is Derivative else None
        self.key: tuple[Any, ...] = (
            job,
            self.argnums,
            self.single,
            self.has_aux,
            inner and inner.key,
        )
        self.is_hessian = bool(
            inner and (job, inner.job, inner.argnums) == ("jacobian", "grad", self.argnums)
        )
        # A jitted function at the bottom compiles the whole nest of derivatives.
        self.jitted: Any = inner.jitted if inner else fn if hasattr(type(fn), "on_floats") else None
        self.is_usual = bool(self.jitted) and self.key[1:4] == ((0,), True, False)

    def __repr__(self) -> str:
        return f"<{self.job} of {self.__wrapped__!r}>"

    @property
    def innermost(self) -> Derivative:
        return self.__wrapped__.innermost if type(self.__wrapped__) is Derivative else self

    @property
    def function(self) -> Function:
        """The user's own, at the bottom of the nest."""
        return (self.jitted or self.innermost).__wrapped__

    def of(self, fn: Function) -> Derivative:
        """The same nest of derivatives, with `fn` at the bottom."""
        inner = self.__wrapped__
        argnums = self.argnums[0] if self.single else self.argnums
        return Derivative(
            inner.of(fn) if type(inner) is Derivative else fn, self.job, argnums, self.has_aux
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        nested = building_graph.get() is not None or recorder() is not None
        if self.is_usual and not nested and args and not kwargs:
            answer = self.jitted.as_before(self, args[0], args[1:])
            if answer is not None:
                return answer
        point = self._point(args, kwargs)
        for block in point.blocks:
            nested = nested or (
                type(block) is np.ndarray
                and block.dtype == object
                and any(map(_is_varying, block.flat))
            )
        outcome, found = None, not nested and self.jitted and self.jitted.on_floats(self, point)
        if found:
            tree, values, slopes, aux, held = found
        else:
            began, outcome = time.perf_counter(), self.run_as_written(point, nested)
            tree, values, aux, held = outcome.tree, outcome.outputs, outcome.aux, outcome.held
            slopes = self.slopes(outcome, nested)
            if nested:
                return self.assemble(point.trees, tree, values, slopes, aux)
            values, aux = list(map(numbers_of, values)), without_values(aux)
            if self.jitted:
                self.jitted.ledger.ran_eagerly(time.perf_counter() - began)
        if held and not self.wants_floats():
            kept = outcome if outcome and not outcome.is_substituted else None
            values, slopes, aux = as_values(self, point, kept, held, (values, slopes, aux))
        return self.assemble(point.trees, tree, values, slopes, aux)

    def wants_floats(self) -> bool:
        """SciPy's optimizers can take nothing else."""
        if self.gives_floats:
            return True
        caller: Any = sys._getframe(1)
        while (module := str(caller.f_globals.get("__name__"))).startswith("micrograd_bp."):
            caller = caller.f_back
        return module.startswith("scipy.optimize")

    def _point(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Point:
        if not -len(args) <= min(self.argnums) <= max(self.argnums) < len(args):
            raise TypeError(f"argnums is {self.argnums}, but {len(args)} were given by position")
        if not self.single and len({k % len(args) for k in self.argnums}) < len(self.argnums):
            raise ValueError(f"argnums names an argument twice: {self.argnums}")
        rest, given, trees, half = list(args), list[Any](), list[TreeDef](), len(args) // 2
        for k in self.argnums:
            if self.job == "jvp" and k >= half:  # a tangent has its primal's nest
                leaves, tree = flatten_up_to(trees[k - half], args[k]), trees[k - half]
            else:
                leaves, tree = flatten(args[k], is_row)
                if not leaves and not isinstance(args[k], dict):
                    raise TypeError(f"x must hold one real number or more, got {args[k]!r}")
            given += leaves
            trees.append(tree)
            rest[k] = None
        point = Point(list(map(as_block, given)), tuple(trees), tuple(rest), kwargs)
        for x in given:
            if type(x) is not np.ndarray and hasattr(x, "iloc"):
                floats.check_labels(*self.on_copies(point), self.primals(point), given)
                break
        return point

    def run_as_written(self, point: Point, nested: bool) -> Outcome:
        if building_graph.get() is not None or recorder():  # the outermost one tries again
            return self.run(point, nested)
        plain = self.of(self.function) if self.jitted and not nested else self
        return retries.run(plain, point, nested)  # type: ignore[no-any-return]

    def roots(self, point: Point) -> list[Any]:
        """All that the user gave."""
        return [self.function, *point.rest, *point.kwargs.values(), *node_types(point.trees)]

    def on_floats(self, point: Point) -> Any:
        """The results of the real function, in one row."""
        numbers = [numbers_of(x).copy() for x in self.primals(point)]
        return self.on_copies(point)[1](lambda x: x, numbers, "floats")

    def run(self, point: Point, nested: bool) -> Outcome:
        outcome, trace = self.run_unchecked(point, nested), recorder()
        if solver := outcome.leaves.solver:
            raise TypeError(f"{solver} does not take Values where a library, or a cache, calls it")
        has_numbers = not trace or not trace.arrays
        if has_numbers and type(self.__wrapped__) is not Derivative:
            self.check_on_floats(point, outcome.outputs, outcome.leaves)
        return outcome

    @explained
    def run_unchecked(self, point: Point, nested: bool) -> Outcome:
        blocks, tangents = self.primals(point), list[Any]()
        if self.job == "jvp":
            tangents = point.blocks[len(blocks) :]
            for x, v in zip(blocks, tangents, strict=True):
                if x.shape != v.shape:
                    raise ValueError(f"a primal has shape {x.shape}, but its tangent has {v.shape}")
        arrays = traced_arrays()
        wrt = [arrays.variable(x) if arrays and x.size else _fresh(x, nested) for x in blocks]
        # The function gets copies, which it may change.
        given = map(arrays.handed, wrt) if arrays else wrt
        args = self._arguments(point, [x.copy() if x.ndim else x[()] for x in given])
        rule = leaf_rule.get()
        leaves = rule if type(rule) is Leaves else Leaves()
        context = copy_context()
        context.run(building_graph.set, nested)
        context.run(leaf_rule.set, leaves)
        context.run(order.set, order.get() + (self.job != "evaluate"))
        result = context.run(self.__wrapped__, *args, **point.kwargs)
        outputs, tree, aux = context.run(self._results, result)  # a constant becomes its own leaf
        return Outcome(wrt, tangents, outputs, tree, aux, leaves, [])

    def primals(self, point: Point) -> list[Any]:
        return point.blocks[: len(point.blocks) // 2] if self.job == "jvp" else point.blocks

    def _arguments(self, point: Point, blocks: list[Any]) -> list[Any]:
        leaves, args = iter(blocks), list(point.rest)
        args = args[: len(args) // 2] if self.job == "jvp" else args
        for k, tree in zip(self.argnums[: len(args)], point.trees, strict=False):
            args[k] = unflatten(tree, leaves)
        return args

    def _results(self, result: Any) -> tuple[list[Any], TreeDef, Any]:
        aux = None
        if self.has_aux:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError(f"has_aux needs a pair (result, aux), got {type(result).__name__}")
            result, aux = result
        outputs, tree = as_outputs(result, exact=type(self.__wrapped__) is Derivative)
        if "grad" in self.job:
            size = sum(y.size for y in outputs)
            if size != 1 or tree != LEAF:
                raise ValueError(
                    f"a gradient needs one number, but the function returned {size}; "
                    "use jacobian for several, or has_aux=True for a number and something else"
                )
            outputs = [outputs[0].reshape(())]
        return outputs, tree, aux

    def check_on_floats(
        self, point: Point, found: Any, notes: Leaves, native: Any = (), reach: Any = None
    ) -> None:
        """A function that is too large for Values is `native`: `jit`, and its results at hand."""
        floats.check(*self.on_copies(point, *native), self.primals(point), found, notes, reach)

    def on_copies(
        self, point: Point, jit: Any = None, at_hand: Any = None
    ) -> tuple[list[Any], floats.Run]:
        """All that the user gave, and a way to run the function on a copy of that."""
        inner, fn = self.innermost, self.function

        def run(copied: Any, blocks: list[Any], way: str) -> Any:
            if way == "at hand":
                return flat(at_hand(blocks)) if at_hand and inner is self else None
            named = (own := point.on(copied)).kwargs
            args = self._arguments(own, list(map(bare, blocks)))
            if way == "floats":
                result = copied(fn)(*args, **named)
                parts = flatten(result[0] if inner.has_aux else result)[0]
                if any(map(np.iscomplexobj, parts)):  # as (-1.0) ** 0.5 is, and NaN in NumPy
                    raise TypeError
                return flat(parts)
            function = jit(copied(fn)) if jit else copied(fn)
            plain = Derivative(function, "evaluate", self.argnums[: len(args)], inner.has_aux)
            at = plain._point(tuple(args), named)
            if way == "slopes":
                outcome = plain.run_unchecked(at, False)
                inputs, outputs = entries(outcome.wrt), entries(outcome.outputs)
                along = [(k, 1 + k * 0.618 % 1) for k in range(len(inputs))]
                return flat([*outcome.outputs, *Sweeps(outputs, inputs, False).forward([along])])
            answer = jit and function.on_floats(plain, at, check=False)
            return flat(answer[1] if answer else plain.run_unchecked(at, False).outputs)

        return self.roots(point), run

    def slopes(self, outcome: Outcome, nested: bool) -> list[Any]:
        """An array for each output and each input, or for a jvp one for each output."""
        if self.job == "evaluate":
            return []
        wrt, outputs = outcome.wrt, outcome.outputs
        if arrays := traced_arrays():
            found = arrays.slopes(outputs, wrt, outcome.tangents, self.is_hessian)
            return list(map(arrays.handed, found))
        ins, outs = entries(wrt), entries(outputs)
        sweeps = Sweeps(outs, ins, nested)
        if self.job == "jvp":
            along = list(map(operand, entries(outcome.tangents)))
            found = [
                y[0, ...] for y in stacked(sweeps.forward([[*enumerate(along)]]), outputs, nested)
            ]
        elif len(ins) < len(outs):  # one sweep serves one input, or one output
            columns = sweeps.forward([[(k, 1.0)] for k in range(len(ins))])
            found = [
                np.moveaxis(stack[part], 0, -1).reshape(y.shape + x.shape)
                for y, stack in zip(outputs, stacked(columns, outputs, nested), strict=True)
                for x, part in spans(wrt)
            ]
        else:
            stacks = list(zip(wrt, stacked(sweeps.backward(), wrt, nested), strict=True))
            found = [
                stack[part].reshape(y.shape + x.shape)
                for y, part in spans(outputs)
                for x, stack in stacks
            ]
        if not nested:
            if sweeps.steps > _MANY_STEPS and not self.jitted:
                self._advise_jit()
            others = sweeps.leaves.difference(ins)
            outcome.held.extend(leaf for leaf in others if leaf._rule is not outcome.leaves)
        return found

    def _advise_jit(self) -> None:
        """Once for each function, if the user called it, and code can be compiled here."""
        function, caller = self.function, sys._getframe(3).f_globals.get("__name__")
        key = getattr(function, "__code__", type(function))
        if (
            key not in _advised
            and not str(caller).startswith("micrograd_bp.")
            and find_spec("llvmlite")
        ):
            _advised.add(key)
            name, job = getattr(function, "__name__", "f").replace("<lambda>", "f"), self.job
            warnings.warn(
                f"this derivative is slow, since it makes a Value for each step. Write "
                f"bp.{'hessian' if self.is_hessian else job}(bp.jit({name})), and keep that for "
                "later calls: compiled, they are often a thousand times as fast",
                RuntimeWarning,
                stacklevel=4,
            )

    def assemble(
        self,
        trees: tuple[TreeDef, ...],
        tree: TreeDef,
        values: list[Any],
        slopes: list[Any],
        aux: Any,
    ) -> Any:
        job, parts = self.job, map(bare, slopes)
        if job in ("evaluate", "jvp"):
            value = unflatten(tree, map(bare, values))
            return value if job == "evaluate" else (value, unflatten(tree, parts))
        if self.single:
            each = [unflatten(trees[0], parts) for _ in values]
        else:
            each = [tuple(unflatten(x, parts) for x in trees) for _ in values]
        if job == "jacobian":
            return unflatten(tree, each)
        if job == "grad":
            return (each[0], aux) if self.has_aux else each[0]
        return (bare(values[0]), aux) if self.has_aux else bare(values[0]), each[0]


def _is_varying(x: Any) -> bool:
    return isinstance(x, (Value, Traced))


def _fresh(block: Any, nested: bool) -> Any:
    """New nodes even for Values, or a function that captures x would have that use counted too."""
    nodes = [apply(OPS["identity"], x) if nested else Value(x) for x in block.flat]
    for node in () if nested else nodes:
        node._rule = ARGUMENT
    return array(nodes).reshape(block.shape)
