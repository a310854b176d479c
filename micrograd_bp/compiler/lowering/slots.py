"""Gives nodes their slots, collects instructions, and seals them into a tape.

Instructions name nodes until the end. So a source gets its slot only when some instruction wants
it within a block, which is how a layer's weights come to lie as one matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..ir.graph import SOURCE, Graph, number_of
from ..ir.passes import drop_dead
from .gradient_zeroing import plan_clearing
from .tape import SLOT_FIELDS, WIDTH, Instruction, Kind, Region, Tape, padded

_SHIFT = 40  # a place is its region, shifted by this, plus its offset there
_UNPLACED = -1
_UNIFORM = int(Region.UNIFORM)  # an enum's lookup shows in a million scalar instructions


class Layout:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, list(graph.nodes)  # as they are scheduled
        self.ends = [*graph.outputs, *(node for node, _ in graph.guards)]
        self.active = [False] * len(graph.nodes)  # whether a node needs a gradient
        self.varying = [False] * len(graph.nodes)
        self.place = [_UNPLACED] * len(graph.nodes)
        self.filled = [0] * len(Region)
        self.code: list[Instruction] = []
        self.scalars: list[int] = []
        self.index: list[int] = []
        self.spans: list[int] = []
        self.constants = {i: number_of(n) for i, n in enumerate(graph.nodes) if n[0] == "const"}
        self.slopes: dict[int, int] = {}  # where each op in KEEP_SLOPE has left it
        self._scalar_run: list[int] = []
        self._copies: dict[tuple[tuple[int, ...], bool], int] = {}
        self._tables: dict[int, int] = {}

    @cached_property
    def uses(self) -> list[int]:
        return drop_dead(list(self.graph.nodes), self.ends)

    def any_active(self, nodes: Sequence[int]) -> bool:
        return any(map(self.active.__getitem__, nodes))

    def any_varying(self, nodes: Sequence[int]) -> bool:
        return any(map(self.varying.__getitem__, nodes))

    def bits(self, args: Sequence[int]) -> int:
        """A bit for each operand that needs a gradient."""
        active = self.active
        if len(args) == 1:
            return int(active[args[0]])
        return active[args[0]] + 2 * active[args[1]] + 4 * (len(args) > 2 and active[args[2]])

    def in_a_row(self, nodes: Sequence[int]) -> bool:
        """Whether `nodes` lie in consecutive slots already."""
        start = self.place[nodes[0]]
        places = map(self.place.__getitem__, nodes)
        return start != _UNPLACED and list(places) == list(range(start, start + len(nodes)))

    def fresh(self, count: int, varying: bool = False, active: bool = False) -> range:
        """New nodes, for scratch space and copies."""
        first = len(self.place)
        self.place += [_UNPLACED] * count
        self.varying += [varying] * count
        self.active += [active] * count
        return range(first, first + count)

    def allot(self, nodes: Sequence[int], region: Region | None = None) -> int:
        """Put `nodes` in consecutive slots, and return the first."""
        if region is None:
            self._end_scalars()
            region = Region.VARYING if self.varying[nodes[0]] else Region.UNIFORM
        start = self.filled[region]
        for place, node in enumerate(nodes, (region << _SHIFT) + start):
            self.place[node] = place
        # A uniform block is padded to a whole SIMD register, so a loop may write past its end.
        self.filled[region] += len(nodes) if region >= Region.VARYING else padded(len(nodes))
        return nodes[0]

    def emit(self, step: Instruction) -> None:
        self._end_scalars()
        self.code.append(step)

    def scalar(self, out: int, code: int, args: Sequence[int]) -> None:
        self.place[out] = (_UNIFORM << _SHIFT) + self.filled[_UNIFORM]
        self.filled[_UNIFORM] += 1
        self._scalar_run.append(out)
        self.scalars += (code, *args, 0, 0)[:4]

    def listed(self, nodes: Sequence[int]) -> int:
        """Append `nodes` to the index, and return where they start."""
        self.index += nodes
        return len(self.index) - len(nodes)

    def table(self, node: int) -> int:
        """As `listed`, but once for each table."""
        if node not in self._tables:
            self._tables[node] = self.listed(self.graph.nodes[node][1:])
        return self._tables[node]

    def spanned(self, lists: Sequence[Sequence[int]]) -> int:
        """Append several lists to the index, and return where their bounds start in the spans."""
        self.spans += [*map(self.listed, lists), len(self.index)]
        return len(self.spans) - len(lists) - 1

    def gather(self, out: Sequence[int], nodes: Sequence[int]) -> int:
        """Place `out` as a block, filled from `nodes`."""
        first, at = self.allot(out), self.listed([*nodes, *[nodes[-1]] * (-len(nodes) % WIDTH)])
        active = self.any_active(nodes)
        self.emit(Instruction(Kind.GATHER, self.varying[first], active, first, n=len(out), at=at))
        return first

    def broadcast(self, lists: Sequence[Sequence[int]]) -> list[Sequence[int]]:
        """The lists, with each uniform node replaced by a varying copy."""
        uniform = list(dict.fromkeys(n for nodes in lists for n in nodes if not self.varying[n]))
        first = self.block(uniform, varying=True) if uniform else 0
        copy = {node: k for k, node in enumerate(uniform, first)}
        return [[copy.get(node, node) for node in nodes] for nodes in lists]

    def needs_copy(self, nodes: Sequence[int], varying: bool) -> bool:
        """Whether `block` would have to gather these nodes at every run."""
        if not varying and all(map(self.constants.__contains__, nodes)):
            return False
        if (not varying) in map(self.varying.__getitem__, nodes):
            return True
        if self.place[nodes[0]] != _UNPLACED:
            return not self.in_a_row(nodes)
        distinct = set(nodes)
        if len(distinct) < len(nodes) or not self.constants.keys().isdisjoint(distinct):
            return True
        is_free = set(map(self.place.__getitem__, nodes)) == {_UNPLACED}
        return not is_free or len(set(map(self.active.__getitem__, nodes))) > 1

    def block(self, nodes: Sequence[int], varying: bool, exclusive: bool = False) -> int:
        """The first node of consecutive slots that hold `nodes`. `exclusive`: used nowhere else."""
        first, key = nodes[0], (tuple(nodes), varying)
        if key in self._copies:
            return self._copies[key]
        if self.needs_copy(nodes, varying):
            active = self.any_active(nodes)
            self._copies[key] = self.gather(self.fresh(len(nodes), varying, active), nodes)
        elif first in self.constants:
            copies = self.fresh(len(nodes))
            self.constants |= {c: self.constants[n] for c, n in zip(copies, nodes, strict=True)}
            self._copies[key] = self.allot(copies, Region.FIXED)
        elif self.place[first] == _UNPLACED:
            direct = exclusive and self.active[first]
            self.allot(nodes, Region.DIRECT if direct else self._home(first))
        return self._copies.get(key, first)

    def repeated(self, node: int) -> int:
        """Enough of a constant to fill the largest register of any processor."""
        return self.block([node] * 2 * WIDTH, varying=False)

    def is_direct(self, node: int) -> bool:
        return self.place[node] >> _SHIFT == Region.DIRECT

    def is_leaf(self, node: int) -> bool:
        return node in self.constants or self.graph.nodes[node] is SOURCE

    def seal(self, varying: bool) -> Tape:
        graph, ends = self.graph, self.ends
        results = self.gather(self.fresh(len(ends), varying), ends) if ends else 0
        homeless: dict[Region, list[int]] = {}
        for node in (*graph.sources, *self.constants):
            if self.place[node] == _UNPLACED:
                homeless.setdefault(self._home(node), []).append(node)
        for region, nodes in homeless.items():
            self.allot(nodes, region)
        self._end_scalars()

        bounds = np.cumsum([0, *self.filled])
        places = np.maximum(np.array([*self.place, 0], dtype=np.int64), 0)
        slot = bounds[places >> _SHIFT] + (places & ((1 << _SHIFT) - 1))
        code = np.array(self.code, dtype=np.int64).reshape(-1, len(Instruction._fields))
        code[:, SLOT_FIELDS] = slot[code[:, SLOT_FIELDS]]
        scalars = np.array(self.scalars, dtype=np.int64).reshape(-1, 4)
        scalars[:, 1:] = slot[scalars[:, 1:]]
        tape = Tape(
            code=code,
            scalars=scalars,
            index=slot[self.index],
            spans=np.array(self.spans, dtype=np.int64),
            bounds=bounds,
            clear=bounds[:0],
            sources=slot[list(graph.sources)],
            constant_slots=slot[list(self.constants)],
            constants=np.array(list(self.constants.values()), dtype=float),
            results=int(slot[results]),
            outputs=len(graph.outputs),
            guards=tuple(truth for _, truth in graph.guards),
        )
        return plan_clearing(tape)

    def _home(self, leaf: int) -> Region:
        if self.varying[leaf]:
            return Region.INPUT
        return Region.ACTIVE if self.active[leaf] else Region.FIXED

    def _end_scalars(self) -> None:
        if run := self._scalar_run:
            at = len(self.scalars) // 4 - len(run)
            self.code.append(Instruction(Kind.SCALARS, False, 0, run[0], n=len(run), at=at))
            self.filled[Region.UNIFORM] = padded(self.filled[Region.UNIFORM])
            self._scalar_run = []
