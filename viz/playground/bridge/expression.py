"""Runs a few lines with Values, and draws their graph."""

from __future__ import annotations

import ast
import io
import linecache
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

import micrograd_bp as bp
from micrograd_bp.viz.graph.their_nodes import FIELDS, is_node

from .results import Json, Refusal, in_both_themes

EXPRESSION, MOST_PRINTED = "<expression>", 20_000
CLASSES = {cls: dict(vars(cls)) for cls in (bp.Value, bp.Module, bp.Neuron, bp.Layer, bp.MLP)}


class Printed(io.StringIO):
    """It keeps only the start, since an endless loop may print."""

    def write(self, text: str) -> int:
        super().write(text[: max(MOST_PRINTED - self.tell(), 0)])
        return len(text)


def expression(result: Json, code: str) -> None:
    linecache.cache[EXPRESSION] = len(code), None, code.splitlines(True), EXPRESSION
    with Printed() as printed, redirect_stdout(printed), redirect_stderr(printed):
        try:
            draw(result, *run_for_root(result, code))
        finally:
            unpatch_classes()
            result["printed"] = printed.getvalue() + "…" * (printed.tell() == MOST_PRINTED)


def unpatch_classes() -> None:
    """Giving Value a method is a usual exercise, but it must not reach the next run."""
    for cls, original in CLASSES.items():
        for name in vars(cls).keys() - original.keys():
            delattr(cls, name)
        for name, item in original.items():
            if vars(cls).get(name) is not item:
                setattr(cls, name, item)


class Roots(ast.NodeTransformer):
    """Has the code tell of each Value that it backpropagates from, and each that a line gives."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[str, Any]] = {}  # for each of those, its text and the Value
        self.passes = 0
        self.is_outside = True  # of any function or class

    def note(self, kind: str, text: str, value: Any) -> Any:
        if is_node(value):
            self.passes += kind == "backward"
            self.latest["leaf" if kind == "line" and not value._prev else kind] = text, value
        return value

    def noted(self, kind: str, name: ast.expr, value: ast.expr) -> ast.expr:
        arguments = [ast.Constant(kind), ast.Constant(ast.unparse(name)), value]
        return ast.copy_location(ast.Call(ast.Name("__note__", ast.Load()), arguments, []), value)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        method: Any = node.func
        if getattr(method, "attr", "") == "backward" and ast.unparse(method.value) != "super()":
            method.value = self.noted("backward", method.value, method.value)
        return node

    def visit(self, node: ast.AST) -> Any:
        was_outside = self.is_outside
        self.is_outside &= not isinstance(
            node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        )
        node = super().visit(node)
        self.is_outside = was_outside
        if was_outside and isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant):
            node.value = self.noted("line", node.value, node.value)
        elif (
            was_outside
            and isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
            and node.value
        ):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = (x for target in targets for x in getattr(target, "elts", [target]))
            reads = [ast.Name(x.id, ast.Load()) for x in parts if isinstance(x, ast.Name)]
            notes = (ast.Expr(self.noted("line", x, ast.copy_location(x, node))) for x in reads)
            return [node, *(ast.copy_location(note, node) for note in notes)]
        return node


def run_for_root(result: Json, code: str) -> tuple[Any, Json]:
    """The Value to draw, and all the variables."""
    roots = Roots()
    names = {"__name__": "__main__", "__note__": roots.note}
    tree = ast.fix_missing_locations(roots.visit(ast.parse(code, EXPRESSION)))
    exec(compile(tree, EXPRESSION, "exec"), names)
    kinds = [kind for kind in ("backward", "line", "leaf") if kind in roots.latest]
    if not kinds:
        raise Refusal(
            "There is no graph to draw. End with a Value, or call backward() on one. "
            f"A class of your own needs {', '.join(FIELDS)}."
        )
    result["name"], root = roots.latest[kinds[0]]
    if roots.passes > 1:
        result["about_steps"] = (
            "These steps start from zero. Above, a leaf has the sum of all the backward passes "
            "since its gradient was last set to zero."
        )
    # Gradients that were set by hand stay as they are.
    if kinds[0] != "backward" and not root.grad and hasattr(root, "backward"):
        root.backward()
    return root, names


def draw(result: Json, root: Any, names: Json) -> None:
    named = {name: x for name, x in names.items() if not isinstance(x, type) and is_node(x)}
    for name, node in named.items():
        with suppress(AttributeError):  # the user's own class may have slots
            node.label = getattr(node, "label", "") or name
    result["graph"] = in_both_themes(bp.viz.draw_graph, root)
    facts = (f"{name} is {x.data}, with gradient {x.grad}" for name, x in named.items())
    result["summary"] = f"The graph. {'; '.join(facts)}"
    try:
        result["steps"] = bp.viz.animate_backward(root).html
    except ValueError as error:
        result["about_steps"] = f"There are no steps, since {error}."
