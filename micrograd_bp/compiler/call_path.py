"""One way through a jitted function: a trace of one call, compiled, and run for later ones."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from .. import op_table
from .._support.marks import Marks
from ..arrays import ValueArray
from ..borrowing import no_collection
from ..captured.readings import Place
from ..data.ndarrays import Array, span
from ..engine import Value, make_node
from ..extra_ops.singularities import STEEP
from ..transforms.floats import doubt_of
from . import runners
from .ir.graph import Graph
from .ir.loops import Builder
from .lowering.rerolling import rerolled
from .runners import InLoops, OnTape
from .tracing.arguments import Form, Parts, rebuild
from .tracing.arrays.lifting import as_input
from .tracing.arrays.tracer import VALUES
from .tracing.call import Call
from .tracing.recorder import Trace
from .tracing.runs import Backend
from .tracing.validation import Attempt, validated_trace

Bound = tuple[Array, Sequence[Array]]  # every source's number, and the arrays


class Path:
    """Its sources are the call's scalar blocks, its Values, its numbers, and captured Values.

    Its inputs are the other blocks, the arrays that are passed, and those that are captured. A tape
    takes the blocks' entries before the sources, and the others' after. If there are blocks, only
    those have a gradient.
    """

    @no_collection
    def __init__(
        self, call: Call, suspects: Collection[Place], checks_now: bool, attempt: Attempt
    ) -> None:
        self._first, rolled = call.blocks_in, list[Graph | None]()

        def flatten(trace: Trace, has_branches: bool) -> Graph | None:
            most = math.inf if call.shape.note.rows > 1 else 0  # only a tape sweeps several times
            rolled[:] = [None if most or has_branches else rerolled(trace.graph)]
            if rolled[0]:  # the trace is then checked on Values only if that costs nothing
                return runners.as_it_is(trace, self._first)
            return runners.flatten(trace, has_branches, self._first, most)

        backend = Backend(runners.evaluate, runners.compiled, flatten)
        trace, flat, self.truncated, self.shape, self.guards, reach, self.steps = validated_trace(
            call, backend, suspects, checks_now, attempt
        )
        self.doubt = doubt_of(reach)  # that it does as on floats
        self.is_substituted = bool(attempt.substitution)
        self.has_objects = trace.has_objects and checks_now  # perhaps with a NaN among them
        self._held = call.held(reach)
        self._aliases = self._held.among(call.parts.values)
        self.captured, self.assumed = trace.captured, trace.assumed
        self.guard_lines = trace.guard_lines
        # Of a derivative by x alone: its kind, x's layout and the others' forms; and its jobs.
        self.usual: Any = None
        self.places: list[tuple[Any, tuple[int, ...]]] = []  # of its blocks' slopes in an answer
        self.tasks: dict[str, runners.Job] = {}
        self.declined: set[int] = set()  # the guards beyond which calls run eagerly
        self.traced_at = b""  # the sources' numbers, if native rounding fails a guard even there
        self._data = {k: trace.inputs[k].copy() for k in trace.held}
        self._inputs = trace.inputs[self._first + len(call.parts.arrays) :]

        flat = None if rolled[0] else flat
        graph, self.size = rolled[0] or flat or trace.graph, sum(x.size for x in call.blocks)
        count = len(trace.graph.sources)
        values = [*range(len(call.parts.values)), *range(count - len(self.captured), count)]
        entries = self.size if flat else sum(not x.ndim for x in call.blocks)
        self._active = range(entries) if call.blocks else values
        # A result that is an argument or a captured Value must come back as that very object.
        size_of = (lambda _: 1) if flat else Builder(list(graph.nodes)).size
        places = {graph.sources[k]: j for j, k in enumerate(values)}
        starts = accumulate((size_of(y) or 1 for y in graph.outputs), initial=0)
        self._passed_on = {
            k: places[y] for k, y in zip(starts, graph.outputs, strict=False) if y in places
        }
        self.runner = (
            OnTape(flat, self._active if call.blocks else set(values))
            if flat
            else InLoops(graph, self._active, self._first, len(trace.inputs))
        )
        self._is_flat = bool(flat)
        self.is_simple = bool(flat) and len(call.blocks) == 1 and len(graph.sources) == self.size
        self.is_simple &= not self._data

    def suits(self, values: Collection[Value]) -> bool:
        """Whether the arguments that the function also holds are those that it was traced with."""
        return self._held.among(values) == self._aliases

    def bind(self, blocks: list[Any], parts: Parts) -> Bound | None:
        """None if the trace holds for other data only."""
        if self.is_simple:
            return np.asarray(blocks[0], float).ravel(), ()
        inputs = [np.ascontiguousarray(x, float) for x in blocks if x.ndim and x.size]
        pieces: list[Any] = [x.ravel() for x in blocks if not x.ndim]
        if parts.values or parts.numbers:
            pieces.append([value._data for value in parts.values] + parts.numbers)
        if self.captured:  # packing takes half the time of np.array on a list
            packed = struct.pack(f"{len(self.captured)}d", *[v._data for v in self.captured])
            pieces.append(np.frombuffer(packed))
        inputs += map(as_input, parts.arrays)
        inputs += self._inputs
        for k, then in self._data.items():
            if not np.array_equal(inputs[k].view(np.int64), then.view(np.int64)):
                return None
        if self._is_flat:
            spans = list(map(span, inputs))
            pieces, inputs = [*spans[: self._first], *pieces, *spans[self._first :]], []
        numbers = pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [()], dtype=float)
        return np.asarray(numbers, dtype=float), inputs

    def result(self, name: str, values: Sequence[Value], bound: Bound, answer: Array) -> Any:
        """What the function returns, as Values through which backward reaches the sources."""
        start, labels = self.shape.scalars, self.shape.labels
        inputs, seeds = (*values, *self.captured), np.zeros(len(answer))
        kept = bound[0], [span(x).copy() for x in bound[1] if inputs]  # as this call saw them

        def laid_out(marks: list[tuple[op_table.Output, float]] | None) -> Array:
            found = np.full(len(seeds), STEEP if marks is None else 0.0)
            for output, mark in marks or ():
                found[output.place[1]] = mark
            return found

        def push_call(node: Value, marks: Marks) -> None:
            # The forward pass is run again, so that a result holds no machine's memory.
            grads = self.runner.pull(*kept, seeds, lambda: laid_out(marks.of_outputs(node)))
            seeds[:] = 0
            for value, grad in zip(inputs, grads.tolist(), strict=True):
                value.grad += grad

        def output(k: int, number: float, label: str = "") -> Value:
            if k in self._passed_on:
                return inputs[self._passed_on[k]]

            def push_output(node: Value) -> None:
                seeds[k] = node.grad

            op = op_table.Output(f"[{k}]", push_output)
            op.place = seeds, k
            node = make_node(op, (call,), (call._data, number))
            if label:
                node.label = label
            return node

        def array(form: Form) -> Any:
            nonlocal start
            x = answer[start : (start := start + math.prod(form[1]))]
            if form[2] != VALUES:
                return x.astype(form[2], copy=False).reshape(form[1])
            entries = (output(*pair) for pair in enumerate(x.tolist(), start - len(x)))
            found = np.fromiter(entries, object, len(x)).reshape(form[1])
            return found if form[3] else found.view(ValueArray)

        rule = op_table.Call(f"jit {name}", push_call)
        rule.marks_below = lambda marks: self.runner.marks_below(*kept, laid_out(marks)).tolist()
        call = make_node(rule, inputs, (*bound[0][list(self._active)].tolist(), 0.0))
        plain = iter(answer[:start].tolist())
        results = [output(k, next(plain), label) for k, label in enumerate(labels)]
        return rebuild(self.shape.form, results, lambda kind: kind(next(plain)), array)

    def floats(self, answer: Array) -> tuple[list[Any], Any, int]:
        """A derivative's blocks; its other result, with floats for Values; the numbers so used."""
        blocks: list[Any] = []
        shape, start = self.shape, 0
        for size, order in shape.blocks:
            x = answer[start : (start := start + math.prod(size))]
            if len(size) > 1:
                x = x.reshape([size[k] for k in order])
                x = x.transpose(sorted(order, key=order.__getitem__))
            blocks.append(x if size else x.item())
        if shape.form[0] == "atom":
            return blocks, shape.form[1], start
        plain = iter(answer[start : (start := start + shape.scalars)].tolist())
        values = list(islice(plain, len(shape.labels)))

        def array(form: Form) -> Any:
            nonlocal start
            x = answer[start : (start := start + math.prod(form[1]))]
            return x.astype(float if form[2] == VALUES else form[2]).reshape(form[1])

        other = rebuild(shape.form, values, lambda kind: kind(next(plain)), array, floats=True)
        return blocks, other, start
