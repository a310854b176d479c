"""draw_network: the textbook diagram of an MLP. It places everything itself, in points."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from ... import losses
from ...activations import title
from ...data import arguments
from ...engine import Value
from ...nn import MLP
from ..graph.facts import gradient
from ..render.drawing import Drawing, FilePath
from ..render.style import Scale, Theme, canvas, theme_named
from ..render.text import (
    cell,
    choice,
    counted,
    digits,
    font,
    lowered,
    number,
    raised,
    table,
    visible,
)
from .placement import Point, Segment, caption_spots
from .sample import OFF, NeuronReading, Sample, run
from .worksheet import BOX_HEIGHT, BOX_WIDTH, gradient_blanks, name_line, task

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

CAPTIONED = 12  # more edges than this between two layers leave no room for their numbers
_BLANK = "_______"
_INPUT_RADIUS = 24.0


def draw_network(
    model: MLP,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    path: FilePath | None = None,
    *,
    loss: losses.Loss = "half_squared_error",
    edges: str = "weights",
    worksheet: bool | str = False,
    max_neurons: int = 6,
    precision: int = 4,
    theme: str = "light",
) -> Drawing:
    """Draw an MLP layer by layer. Given a sample `x`, neurons show z and a; given `y` too, δ.

    path: where to write it, as .svg, .png, .pdf or .dot.
    loss: as in `train`.
    edges: "weights", or "gradients": the sample's if `y` is given, else what `.grad` holds.
    worksheet: give the weights and the sample, and leave z, a, δ, the loss and the gradients
        blank. Text is written on the line for the name.
    max_neurons: the most to draw of one layer. The middle of a wider one is left out.
    precision: significant digits, and the decimal places that a worksheet asks for.
    theme: "light" or "dark".
    """
    if not isinstance(model, MLP):
        raise TypeError(
            f"draw_network draws an MLP, got {type(model).__name__}. "
            "For any other model, use draw_graph(output, model=model)"
        )
    for name, given in (("x", x), ("y", y)):
        if isinstance(given, (str, os.PathLike)):
            raise TypeError(f"{name} must hold numbers; to name a file, write path={given!r}")
    if x is None and y is not None:
        raise ValueError("y was given without x: δ needs both the sample and its target")
    if choice("edges", edges, ("weights", "gradients")) == "gradients" and worksheet:
        raise ValueError("a worksheet has to show the weights, so it cannot take edges='gradients'")
    student = worksheet if isinstance(worksheet, str) else ""
    gradients, function = edges == "gradients", losses.resolve(loss)
    look = Look(
        theme_named(theme), digits(precision), gradients, bool(worksheet), student, function
    )
    most = arguments.count("max_neurons", max_neurons, least=2)
    widest = max(max(W.shape) for W in model.weights)
    if worksheet and widest > most:
        raise ValueError(
            f"a worksheet cannot be solved with neurons left out: pass max_neurons={widest}, "
            "or use a narrower network"
        )
    sample = None if x is None else run(model, x, y, loss)
    drawing = Drawing(Diagram(model, sample, most, look).source())
    if path is not None:
        drawing.write(path)
    return drawing


class Look(NamedTuple):
    theme: Theme
    precision: int
    gradients: bool
    worksheet: bool
    student: str
    loss: losses.Loss


@dataclass
class Column:
    """The inputs, or a layer."""

    size: int
    heights: dict[int, float]  # of the units that are drawn, by index
    gap: float | None  # the height of the mark for those that are not
    radius: float
    x: float = 0.0

    def centre(self, i: int) -> Point:
        return self.x, self.heights[i]


def _column(size: int, most: int, radius: float, pitch: float) -> Column:
    slots: list[int | None] = [*range(min(size, most))]
    if size > most:
        slots[most - most // 2 :] = [None, *range(size - most // 2, size)]
    heights = {i: pitch * ((len(slots) - 1) / 2 - slot) for slot, i in enumerate(slots)}
    drawn = {i: height for i, height in heights.items() if i is not None}
    return Column(size, drawn, heights.get(None), radius)


class Diagram:
    """Unit i of column k has the id nk_i, and the edge into it from unit j has the id ek_i_j."""

    def __init__(self, model: MLP, sample: Sample | None, most: int, look: Look) -> None:
        self.model, self.sample, self.look, self.theme = model, sample, look, look.theme
        self.roomy = sample is not None or look.worksheet  # neurons hold numbers
        index = len(str(max(len(each.neurons) for each in model.layers)))
        radius = 34 + 3.5 * max(4, look.precision) + 3 * index if self.roomy else _INPUT_RADIUS
        pitch = 2 * radius + 32
        first = max(_INPUT_RADIUS, 0.7 * radius)
        self.columns = [_column(len(model.layers[0].neurons[0].w), most, first, pitch)]
        self.columns += [_column(len(each.neurons), most, radius, pitch) for each in model.layers]
        self.top = max(max(column.heights.values()) for column in self.columns) + radius
        # Wide enough for the captions, for edges that are not too steep, and for a table.
        drawn = max(len(column.heights) for column in self.columns)
        matrix = (drawn + 2) * max(28 + 6.5 * look.precision, BOX_WIDTH + 4) * look.worksheet
        bundles = [len(a.heights) * len(b.heights) for a, b in pairwise(self.columns)]
        captions = max((n for n in bundles if n <= CAPTIONED), default=0)
        gap = max(100 + 12 * look.precision + 16 * max(3, captions), 0.8 * self.top)
        spacing = max(2 * radius + gap, matrix)
        for k, column in enumerate(self.columns):
            column.x = k * spacing

        self.edges = {
            (k, i, j): self._shown(model.layers[k - 1].neurons[i].w[j])
            for k, (before, column) in enumerate(pairwise(self.columns), 1)
            for i in column.heights
            for j in before.heights
        }
        self.edge_scale = Scale(self.edges.values(), decades=None if look.gradients else 1.5)
        readings = [self._reading(k, i) for k, i, _ in self.edges]
        self.delta_scale = Scale(r.delta for r in readings if r and r.delta is not None)
        self.dot = canvas(
            self.theme, self._legend(), layout="nop", splines="line", outputorder="edgesfirst"
        )

    def source(self) -> str:
        for i in self.columns[0].heights:
            self._input(i)
        for k, column in enumerate(self.columns):
            self._heading(k)
            if column.gap is not None:
                more = f"⋮\n{column.size - len(column.heights):,} more"
                self._text(f"gap{k}", (column.x, column.gap), font(more, self.theme.muted, 14))
            if k:
                for i in column.heights:
                    self._neuron(k, i)
                self._edges(k)
        if self.look.worksheet or (self.sample and self.sample.target):
            x = self.columns[-1].x + self.columns[-1].radius + 50 + 6 * max(4, self.look.precision)
            self._targets(x)
            self._loss(x + 90 + 9 * max(4, self.look.precision))
        if self.look.worksheet:
            self._blanks()
        return str(self.dot.source)

    def _shown(self, parameter: Value) -> float | None:
        if not self.look.gradients:
            return parameter.data
        if self.sample and self.sample.target:
            return self.sample.grads.get(parameter, 0.0)
        return gradient(parameter)

    def _reading(self, k: int, i: int) -> NeuronReading | None:
        return self.sample.readings[k - 1][i] if self.sample and not self.look.worksheet else None

    def _number(self, x: float | None) -> str:
        return "?" if x is None else number(x, self.look.precision)

    def _text(self, name: str, at: Point, markup: str, **attributes: str) -> None:
        position = f"{at[0]:.1f},{at[1]:.1f}"
        settings = {"shape": "plain", **attributes}
        self.dot.node(name, f"<{markup}>", id=name, pos=position, **settings)

    def _circle(self, k: int, i: int, rows: Sequence[str], **attributes: str) -> None:
        column = self.columns[k]
        size = f"{column.radius / 36:.3f}"  # a diameter in inches
        frame = {"shape": "circle", "fixedsize": "shape", "width": size, "height": size}
        settings = {**frame, "style": "filled", "penwidth": "1.3", **attributes}
        self._text(f"n{k}_{i}", column.centre(i), table(rows), **settings)

    def _input(self, i: int) -> None:
        rows = [cell(font(f"x{lowered(i + 1)}", self.theme.ink, 14, bold=True))]
        if self.roomy:
            given = self._number(self.sample.x[i]) if self.sample else _BLANK
            rows.append(cell(font(given, self.theme.ink)))
        self._circle(0, i, rows, fillcolor=self.theme.input)

    def _neuron(self, k: int, i: int) -> None:
        theme, column, reading = self.theme, self.columns[k], self._reading(k, i)
        index = raised(k) + lowered(i + 1)

        def row(letter: str, content: str) -> str:
            return cell(font(letter + index, theme.muted, 11)) + cell(width=4) + content

        frame = {"fillcolor": theme.result}
        rows = [cell(font(f"a{index}", theme.ink, 14))]
        if self.look.worksheet:
            rows = [row(letter, cell(font(_BLANK, theme.line), height=21)) for letter in "zaδ"]
        elif reading:
            shown = {"z": reading.z, "a": reading.a}
            rows = [row(c, cell(font(self._number(x), theme.ink))) for c, x in shown.items()]
            if (delta := reading.delta) is not None:
                pill = self.delta_scale.pill(delta, self._number(delta), theme, 11, width=40)
                rows.append(row("δ", pill))
            if reading.state:
                # To be off for one sample is a ReLU's ordinary work, and no cause for alarm.
                color = theme.muted if reading.state == OFF else theme.alarm
                rows.append(cell(font(reading.state.split()[0], color, 10, bold=True), colspan=3))
                frame.update(color=color, style="filled,dashed", penwidth="2")
        self._circle(k, i, rows, **frame)

        bias = self._number(self._shown(self.model.layers[k - 1].neurons[i].b))
        text = f"{'∂L/∂' if self.look.gradients else ''}b{index} = {bias}"
        below = column.x, column.heights[i] - column.radius - 10
        self._caption(f"b{k}_{i}", below, text, theme.muted)

    def _caption(self, name: str, at: Point, text: str, color: str) -> None:
        margin = cell(width=4)  # or a minus sign would look like part of its edge
        row = margin + cell(font(text, color, 11)) + margin
        self._text(name, at, table([row], bgcolor=self.theme.paper))

    def _edges(self, k: int) -> None:
        before, column = self.columns[k - 1 : k + 1]
        pairs = [(i, j) for i in column.heights for j in before.heights]
        for i, j in pairs:
            x = self.edges[k, i, j]
            if not x:
                line = {"style": "dashed" if x is None else "dotted"}
            else:
                depth = self.edge_scale.depth(x) if math.isfinite(x) else 1.0
                color = self.edge_scale.colors(x)[0] if math.isfinite(x) else self.theme.alarm
                line = {"color": color, "penwidth": f"{1 + 3 * depth**2:.2f}"}
            self.dot.edge(f"n{k - 1}_{j}", f"n{k}_{i}", id=f"e{k}_{i}_{j}", dir="none", **line)
        if len(pairs) <= CAPTIONED:
            lines = [Segment(before.centre(j), column.centre(i)) for i, j in pairs]
            texts = [self._number(self.edges[k, i, j]) for i, j in pairs]
            width = 10 + 6.2 * max(map(len, texts))
            spots = caption_spots(lines, width, before.radius, column.radius)
            for (i, j), text, spot in zip(pairs, texts, spots, strict=True):
                self._caption(f"w{k}_{i}_{j}", spot, text, self.theme.ink)
        elif self.look.worksheet:
            self._matrix(k)

    def _matrix(self, k: int) -> None:
        """The weights as a table beneath their edges, since a student needs every one."""
        before, column = self.columns[k - 1 : k + 1]
        ink, muted = self.theme.ink, self.theme.muted
        heads = [cell(font(f"from {j + 1}", muted, 10)) for j in before.heights]
        rows = ["".join([cell(font(f"W{raised(k)}", ink, bold=True)), *heads])]
        for i in column.heights:
            cells = [cell(font(self._number(self.edges[k, i, j]), ink, 10)) for j in before.heights]
            rows.append("".join([cell(font(f"to {i + 1}", muted, 10)), *cells]))
        at = (before.x + column.x) / 2, -self.top - 30 - 11 * len(rows)
        self._text(f"W{k}", at, table(rows, cellpadding=4, border=1, color=self.theme.line))

    def _blanks(self) -> None:
        """The line for the name at the top, and under any tables of weights, those to fill in."""
        self._text("name", (130, self.top + 90), name_line(self.look.student, self.theme))
        pairs = list(pairwise(self.columns))
        tabled = [b.size + 1 for a, b in pairs if a.size * b.size > CAPTIONED]
        top = -self.top - 44 - 22 * max(tabled, default=0)
        for k, (before, column) in enumerate(pairs, 1):
            at = (before.x + column.x) / 2, top - BOX_HEIGHT * (column.size + 1) / 2
            self._text(f"dW{k}", at, gradient_blanks(k, before.size, column.size, self.theme))

    def _heading(self, k: int) -> None:
        column = self.columns[k]
        name, details = "input", [counted(column.size, "value")]
        if k:
            kinds = dict.fromkeys(title(n.activation) for n in self.model.layers[k - 1].neurons)
            name = f"layer {k}"
            details = [f"{column.size:,} × {visible(', '.join(kinds))}"]
            states = Counter(r.state for i in range(column.size) if (r := self._reading(k, i)))
            details += [f"{n:,} {state}" for state, n in states.items() if state]
        self._title(f"head{k}", column.x, name, ", ".join(details))

    def _title(self, name: str, x: float, title: str, detail: str) -> None:
        rows = [font(title, self.theme.ink, 15, bold=True), font(detail, self.theme.muted)]
        self._text(name, (x, self.top + 32), table(map(cell, rows)))

    def _targets(self, x: float) -> None:
        last, target = self.columns[-1], self.sample.target if self.sample else None
        self._title("target", x, "target", counted(len(target) if target else last.size, "value"))
        if target and len(target) != last.size:  # a custom loss may take any number of them
            shown = [*map(self._number, target[:6]), *["⋮"] * (len(target) > 6)]
            self._text("t", (x, 0), font("\n".join(shown), self.theme.ink, 13))
            return
        for i, height in last.heights.items():
            text = f"t{lowered(i + 1)} = {self._number(target[i]) if target else _BLANK}"
            if self.look.worksheet and "entropy" in (losses.name_of(self.look.loss) or ""):
                text += f"\n\np{lowered(i + 1)} = {_BLANK}"
            self._text(f"t{i}", (x, height), font(text, self.theme.ink, 13))

    def _loss(self, x: float) -> None:
        theme, sample = self.theme, self.sample
        self._title("loss_head", x, "loss", "of this sample")
        loss = self._number(sample.loss) if sample and not self.look.worksheet else _BLANK
        frame = {"shape": "box", "style": "filled,rounded", "margin": "0.12,0.16"}
        text = font(f"L = {loss}", theme.ink, 13)
        self._text("loss", (x, 0), text, fillcolor=theme.result, penwidth="1.3", **frame)

    def _legend(self) -> list[str]:
        name = "edge: ∂L/∂W" if self.look.gradients else "edge: weight"
        rows = [self.edge_scale.key(name, self.theme)]
        if self.delta_scale.numbers:
            rows.append(self.delta_scale.key("δ = ∂L/∂z", self.theme))
        if self.look.worksheet:
            rows[:0] = task(self.model, self.look.loss, self.look.precision, self.theme)
        return rows
