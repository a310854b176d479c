"""Turns an optimized graph into a tape.

Nodes at the same depth do not depend on one another. So like nodes of one depth become one
vector instruction, and dots of one depth that share their vectors become a matrix product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from .graph import Graph
from .layout import Layout
from .passes import ONE, drop_dead
from .tape import IN_PLACE, KEEP_SLOPE, OP_NUMBER, REDUCTIONS, Instruction, Kind, Tape

_NO_GRADIENT = ("lt", "le", "eq", "detach")
_FEWEST_FOR_A_VECTOR = 8  # below this many narrow nodes, scalar instructions are faster
_MATMUL_OVERHEAD = 24  # in multiply-adds

Vector = tuple[int, ...]


class Dot(NamedTuple):
    node: int
    left: Vector
    right: Vector
    bias: int


def build(graph: Graph, active: Container[int], inputs: int = 0, careful: bool = False) -> Tape:
    """`active`: the sources whose gradient is wanted. The first `inputs` sources vary by row.

    A careful tape has no matrix products, whose kernels reorder sums and make NaN of 0 × inf.
    """
    return _Scheduler(graph, active, inputs, careful).run()


class _Scheduler:
    def __init__(self, graph: Graph, active: Container[int], inputs: int, careful: bool) -> None:
        self.graph, self.nodes, self.careful, self.has_rows = (
            graph,
            graph.nodes,
            careful,
            inputs > 0,
        )
        self.active, self.wide = [False] * len(self.nodes), [False] * len(self.nodes)
        for k, source in enumerate(graph.sources):
            self.active[source], self.wide[source] = k in active, k < inputs
        self.uses = drop_dead(list(self.nodes), [*graph.outputs, *(g for g, _ in graph.guards)])
        self.layout = Layout(graph, self.active, self.wide)
        self.tables: dict[Vector, int] = {}

    def run(self) -> Tape:
        nodes, wide = self.nodes, self.wide
        for level in self._levels():
            groups: dict[tuple[str, bool, int], list[int]] = {}
            for i in level:
                name = nodes[i][0]
                fixed = name in OP_NUMBER and name not in REDUCTIONS
                groups.setdefault((name, wide[i], self._code(i) if fixed else -1), []).append(i)
            for (name, is_wide, code), group in groups.items():
                if code >= 0:
                    self._elementwise(name, code, group, is_wide)
                elif name == "dot":
                    self._dots(group, is_wide)
                elif name == "take":
                    self._takes(group, is_wide)
                else:
                    self._reductions(name, group, is_wide)
        return self.layout.seal(self.has_rows)

    def _levels(self) -> list[list[int]]:
        """The ops by depth. On the way, finds which need a gradient and which vary by row."""
        depth = [0] * len(self.nodes)
        levels: list[list[int]] = []
        for i, node in enumerate(self.nodes):
            if len(node) > 1 and node[0] != "const":
                args = node[1:]
                below = max(map(depth.__getitem__, args))
                depth[i] = below + 1
                self.wide[i] = self.has_rows and any(map(self.wide.__getitem__, args))
                self.active[i] = node[0] not in _NO_GRADIENT and self._any_active(args)
                if below == len(levels):
                    levels.append([])
                levels[below].append(i)
        return levels

    def _any_active(self, nodes: Sequence[int]) -> bool:
        return any(map(self.active.__getitem__, nodes))

    def _code(self, i: int) -> int:
        name, *args = self.nodes[i]
        return 8 * OP_NUMBER[name] + (self._bits(args) if self.active[i] else 0)

    def _bits(self, args: Sequence[int]) -> int:
        return sum([self.active[arg] << k for k, arg in enumerate(args)])

    def _elementwise(self, name: str, code: int, group: list[int], wide: bool) -> None:
        layout, nodes = self.layout, self.nodes
        if not wide and len(group) < _FEWEST_FOR_A_VECTOR:
            for i in group:
                layout.scalar(i, code, nodes[i][1:])
            return
        # In the order of the operand that has the most distinct slots, so that it needs no copy.
        columns = range(1, len(nodes[group[0]]))
        lead = max(columns, key=lambda k: len({layout.place[nodes[i][k]] for i in group}))
        group.sort(key=lambda i: layout.place[nodes[i][lead]])
        blocks, repeats = [], 0
        for k in columns:
            column = [nodes[i][k] for i in group]
            if column[0] in layout.constants and len(set(column)) == 1:
                blocks.append(layout.repeated(column[0]))
                repeats |= 1 << k - 1
            else:
                blocks.append(layout.block(column, wide))
        if name in KEEP_SLOPE:
            blocks.append(layout.allot(layout.fresh(len(group), wide)))
        out = layout.allot(group)
        layout.emit(Instruction(Kind.MAP, wide, code, out, *blocks, n=len(group), k=repeats))  # type: ignore[misc]

    def _dots(self, group: list[int], wide: bool) -> None:
        dots = [self._oriented(i) for i in group]
        if not self.careful:
            done = self._matrix_products(dots, wide)
            dots = [dot for dot in dots if dot.node not in done]
        if not wide and sum(len(dot.left) for dot in dots) <= 2 * _FEWEST_FOR_A_VECTOR:
            for dot in dots:
                self._unrolled(dot)
            return
        alike = defaultdict(list)
        for dot in dots:
            bits = self._any_active(dot.left) + 2 * self._any_active(dot.right)
            alike[bits, wide and self._is_narrow(dot.left)].append(dot)
        for (bits, narrow_left), members in alike.items():
            left = [w for dot in members for w in dot.left]
            left = left if narrow_left else self._widened(left, wide)
            right = self._widened([x for dot in members for x in dot.right], wide)
            pairs = [node for pair in zip(left, right, strict=True) for node in pair]
            at = self._spans(pairs, [2 * len(dot.left) for dot in members])
            out = self.layout.gather([dot.node for dot in members], [dot.bias for dot in members])
            self.layout.emit(
                Instruction(Kind.DOTS, wide, bits, out, n=len(members), at=at, k=narrow_left)
            )

    def _oriented(self, i: int) -> Dot:
        """The dot with its weights on the left, whichever way round the program multiplied."""
        _, *args, bias = self.nodes[i]
        left, right = args[: len(args) // 2], args[len(args) // 2 :]
        for k, (w, x) in enumerate(zip(left, right, strict=True)):
            if self.wide[w] > self.wide[x] or (
                self.wide[w] == self.wide[x]
                and self.nodes[w] != ONE
                and self.layout.is_leaf(x) > self.layout.is_leaf(w)
            ):
                left[k], right[k] = x, w
        return Dot(i, tuple(left), tuple(right), bias)

    def _unrolled(self, dot: Dot) -> None:
        layout, total = self.layout, dot.bias
        if not dot.left:
            layout.scalar(dot.node, 8 * OP_NUMBER["identity"] + self.active[total], [total])
        for k, (w, x) in enumerate(zip(dot.left, dot.right, strict=True), 1):
            name, args = ("add", [total, x]) if self.nodes[w] == ONE else ("mul_add", [w, x, total])
            total = (
                dot.node
                if k == len(dot.left)
                else layout.fresh(1, False, self._any_active(args))[0]
            )
            layout.scalar(total, 8 * OP_NUMBER[name] + self._bits(args), args)

    def _matrix_products(self, dots: list[Dot], wide: bool) -> set[int]:
        """Emit the blocks in which every left vector meets every right one. Returns their nodes."""
        by_right: dict[Vector, dict[Vector, Dot]] = defaultdict(dict)
        for dot in dots:
            from_zero = len(dot.left) > 1 and self.layout.constants.get(dot.bias) == 0
            if from_zero and self.nodes[dot.left[-1]] == ONE != self.nodes[dot.left[0]]:
                dot = Dot(dot.node, dot.left[:-1], dot.right[:-1], dot.right[-1])  # Σ w x + 1 × b
            if dot.left and (not wide or self._is_narrow(dot.left)):
                by_right[dot.right].setdefault(dot.left, dot)
        blocks: dict[tuple[Vector, ...], list[list[Dot]]] = defaultdict(list)
        for column in by_right.values():
            blocks[tuple(column)].append(list(column.values()))
        done: set[int] = set()
        for block in blocks.values():
            if not wide and len(block[0]) == 1:  # one vector against many: those are the matrix
                block = [[Dot(d.node, d.right, d.left, d.bias) for (d,) in block]]
            if self._matmul(block, wide):
                done.update(dot.node for column in block for dot in column)
        return done

    def _matmul(self, block: list[list[Dot]], wide: bool) -> bool:
        """Emit one matrix product, unless gathering its operands would cost more than it saves."""
        layout = self.layout
        W = [w for dot in block[0] for w in dot.left]
        X = [x for column in block for x in column[0].right]
        copies = len(X) * layout.needs_copy(X, wide)
        overhead = 4 if wide else _MATMUL_OVERHEAD + 2 * len(W) * layout.needs_copy(W, False)
        if len(W) * len(block) < copies + overhead + (copies if wide else 0):
            return False
        a = layout.block(W, False, exclusive=all(self.uses[w] == len(block) for w in W))
        b = layout.block(X, wide)
        dots = [dot for column in block for dot in column]
        out = layout.gather([dot.node for dot in dots], [dot.bias for dot in dots])
        bits = self._any_active(W) + 2 * self._any_active(X) + IN_PLACE * layout.is_direct(a)
        rows = len(block[0])
        layout.emit(
            Instruction(Kind.MATMUL, wide, bits, out, a, b, n=len(block), at=rows, k=len(W) // rows)
        )
        return True

    def _reductions(self, name: str, group: list[int], wide: bool) -> None:
        layout = self.layout
        args = self._widened([x for i in group for x in self.nodes[i][1:]], wide)
        at = self._spans(args, [len(self.nodes[i]) - 1 for i in group])
        partials = layout.allot(layout.fresh(len(args), wide))
        code = 8 * OP_NUMBER[name] + self._any_active(group)
        out = layout.allot(group)
        layout.emit(Instruction(Kind.REDUCE, wide, code, out, partials, n=len(group), at=at))

    def _takes(self, group: list[int], wide: bool) -> None:
        layout, at = self.layout, len(self.layout.spans)
        for i in group:
            index, table = self.nodes[i][1], self.nodes[i][2:]
            if table not in self.tables:
                self.tables[table] = layout.listed(table)
            layout.spans += (layout.listed([index]), self.tables[table], len(table))
        out = layout.allot(group)
        layout.emit(Instruction(Kind.TAKE, wide, self._any_active(group), out, n=len(group), at=at))

    def _is_narrow(self, nodes: Sequence[int]) -> bool:
        return not any(map(self.wide.__getitem__, nodes))

    def _widened(self, nodes: list[int], wide: bool) -> list[int]:
        """`nodes`, with the narrow ones replaced by wide copies if the instruction is wide."""
        narrow = list(dict.fromkeys(n for n in nodes if not self.wide[n])) if wide else []
        if not narrow:
            return nodes
        copy = {node: k for k, node in enumerate(narrow, self.layout.block(narrow, wide=True))}
        return [copy.get(node, node) for node in nodes]

    def _spans(self, nodes: list[int], lengths: list[int]) -> int:
        spans = self.layout.spans
        spans.append(self.layout.listed(nodes))
        for length in lengths:
            spans.append(spans[-1] + length)
        return len(spans) - len(lengths) - 1
