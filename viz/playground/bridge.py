"""The playground's side of Python. Each view's function calls the library, and answers in JSON."""

from __future__ import annotations

import ast
import base64
import io
import json
import linecache
import math
import re
import shutil
import sys
import textwrap
import tokenize
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import micrograd_bp as bp
from micrograd_bp import activations
from micrograd_bp.checks.check_script.sources import parts_of
from micrograd_bp.checks.report import Mistake, Report
from micrograd_bp.viz.graph.their_nodes import FIELDS, is_node

Json = dict[str, Any]

FOLDER = Path("/tmp/playground")
EXPRESSION, SCRIPT = "<expression>", FOLDER / "script.py"
MOST_PRINTED, MOST_NEURONS, MOST_LAYERS = 20_000, 8, 4


class Refusal(Exception):
    """Its text is for the user as it is."""


def in_both_themes(draw: Callable[..., Any], *args: Any, **options: Any) -> Json:
    return {theme: draw(*args, theme=theme, **options).svg for theme in ("light", "dark")}


def as_json(report: Report) -> Json:
    messages = [mistake.message for mistake in report.mistakes]
    return {"title": report.title, "mistakes": messages, "rows": report.rows, "notes": report.notes}


class Printed(io.StringIO):
    """It keeps only the start, since an endless loop may print."""

    def write(self, text: str) -> int:
        super().write(text[: max(MOST_PRINTED - self.tell(), 0)])
        return len(text)


def expression(result: Json, code: str) -> None:
    linecache.cache[EXPRESSION] = len(code), None, code.splitlines(True), EXPRESSION
    with Printed() as printed, redirect_stdout(printed), redirect_stderr(printed):
        try:
            result["name"], root, names = run_for_root(code)
            draw(result, root, names)
        finally:
            result["printed"] = printed.getvalue() + "…" * (printed.tell() == MOST_PRINTED)


class Roots(ast.NodeTransformer):
    """Has the code tell of each Value that it backpropagates from, and each that a line gives."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[str, Any]] = {}  # for each of those, its text and the Value

    def note(self, kind: str, text: str, value: Any) -> Any:
        if is_node(value):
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

    def visit_Module(self, node: ast.Module) -> ast.AST:
        body: list[ast.stmt] = []
        for line in map(self.visit, node.body):
            body.append(line)
            if isinstance(line, ast.Expr) and not isinstance(line.value, ast.Constant):
                line.value = self.noted("line", line.value, line.value)
            elif isinstance(line, ast.Assign | ast.AugAssign):
                target = line.targets[0] if isinstance(line, ast.Assign) else line.target
                if isinstance(target, ast.Name):
                    read = ast.copy_location(ast.Name(target.id, ast.Load()), line)
                    body.append(ast.copy_location(ast.Expr(self.noted("line", read, read)), line))
        return ast.fix_missing_locations(ast.Module(body, []))


def run_for_root(code: str) -> tuple[str, Any, Json]:
    """The text of the expression to draw, its Value, and all the variables."""
    roots = Roots()
    names = {"__name__": "__main__", "__note__": roots.note}
    exec(compile(roots.visit(ast.parse(code, EXPRESSION)), EXPRESSION, "exec"), names)
    kinds = [kind for kind in ("backward", "line", "leaf") if kind in roots.latest]
    if not kinds:
        raise Refusal(
            "There is no graph to draw. End with a Value, or call backward() on one. "
            f"A class of your own needs {', '.join(FIELDS)}."
        )
    text, root = roots.latest[kinds[0]]
    # Gradients that were set by hand stay as they are.
    if kinds[0] != "backward" and not root.grad and hasattr(root, "backward"):
        root.backward()
    return text, root, names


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
        result["no_steps"] = f"There are no steps, since {error}."


def network(result: Json, net: Any, sizes: Sequence[int] = (), steps: int = 0) -> None:
    result["names"] = {"activations": activations.NAMES, "losses": list(bp.losses.NAMED)}
    try:
        net = resized(net, sizes) if sizes else net
        *hidden, output = net["activations"]
        model = bp.MLP.from_weights(net["weights"], net["biases"], activation=hidden, output=output)
        x, y = ([float(number) for number in net[name]] for name in "xy")
        loss, rate = str(net["loss"]), float(net["rate"])
        widths = [len(x), len(y), *(n for W in model.weights for n in W.shape)]
        if max(widths) > MOST_NEURONS or len(model.layers) > MOST_LAYERS:
            raise ValueError(f"it may have {MOST_LAYERS} layers of {MOST_NEURONS} neurons")
    except (KeyError, TypeError, ValueError) as error:
        raise Refusal(f"The link's network is damaged: {error}. Go back to the example.") from None
    result["net"] = net = net | numbers_of(model) | {"x": x, "y": y, "rate": rate}
    losses = []
    if steps:
        optimizer = bp.SGD(model.parameters(), rate)
        options = {"loss": loss, "epochs": steps, "progress": False, "jit": False}
        losses = bp.train(model, [x], [y], optimizer, **options).loss
    now = float(bp.objective(model, [x], [y], loss=loss, jit=False)(model.get_vector())[0])
    if not math.isfinite(now):
        raise Refusal("The loss is not finite. Try smaller numbers, or a lower learning rate.")
    result["net"], result["losses"] = net | numbers_of(model), [*losses, now]
    picture = {"loss": loss, "max_neurons": MOST_NEURONS}
    result["diagram"] = in_both_themes(bp.viz.draw_network, model, x, y, **picture)
    result["report"] = as_json(bp.cross_check(model, [x], [y], loss=loss))
    result["solution"] = bp.explain(model, x, y, loss=loss, lr=rate)


def numbers_of(model: bp.MLP) -> Json:
    return {name: [x.tolist() for x in getattr(model, name)] for name in ("weights", "biases")}


def resized(net: Json, sizes: Sequence[int]) -> Json:
    """With new weights. The sample and the activations stay, as far as they go."""
    *hidden, output = net["activations"]
    hidden += (hidden[-1:] or ["tanh"]) * len(sizes)
    return {
        **net,
        **numbers_of(bp.MLP(sizes[0], sizes[1:], init="xavier")),
        "activations": [*hidden[: len(sizes) - 2], output],
        "x": [*net["x"], *[1.0] * sizes[0]][: sizes[0]],
        "y": [*net["y"], *[0.0] * sizes[-1]][: sizes[-1]],
    }


def script(result: Json, code: str, files: Sequence[Json]) -> None:
    store(files)
    # A line such as `# coding: gbk` says how Python will read it.
    SCRIPT.write_text(code, tokenize.detect_encoding(io.BytesIO(code.encode()).readline)[0])
    report = bp.check_script(SCRIPT)
    own = [mistake for mistake in report.mistakes if mistake.file == str(SCRIPT)]
    result["report"] = as_json(report)
    result["marks"] = [{"line": x.line, "message": x.message} for x in own]
    fixes = [mistake for mistake in report.mistakes if mistake.fix]
    if fixes and all(mistake in own for mistake in fixes):
        result["fixed"] = with_fixes(code, fixes)
    if report.status == 2 and "ModuleNotFoundError" in report.mistakes[0].message:
        result["report"]["notes"].append(ONLY_NUMPY)


ONLY_NUMPY = (
    "The playground has only NumPy and the standard library, and it draws no plots. Add your own "
    "modules above. For other packages, install micrograd_bp and run `micrograd-bp check`."
)


def with_fixes(code: str, fixes: Sequence[Mistake]) -> str:
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {x.start[0]: f"  {x.string}" for x in tokens if x.type == tokenize.COMMENT}
    lines = code.split("\n")
    for each in sorted(fixes, key=lambda mistake: -mistake.line):
        indent = re.match(r"\s*", lines[each.line - 1])[0]
        new = textwrap.indent(each.fix, indent) + comments.get(each.end_line, "")
        lines[each.line - 1 : each.end_line] = [new]
    return "\n".join(lines)


def opened(result: Json, files: Sequence[Json]) -> None:
    (path,) = store(files)
    try:
        result["code"] = "\n".join(text for _, text in parts_of(str(path)))
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        raise Refusal(f"{path.name} is no Python script or notebook: {error}") from None


def store(files: Sequence[Json]) -> list[Path]:
    """The folder then holds just these."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    paths = [FOLDER / file["name"] for file in files]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(base64.b64decode(file["base64"]))
    return paths


class NoPlots(ModuleType):
    """Stands for the plotting packages and all that they give, since a check shows no plot."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self

    __getitem__ = __setitem__ = __call__

    def __iter__(self) -> Iterator[Any]:
        return iter((self, self))  # as in `figure, axes = plt.subplots()`

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_for_plots = name.partition(".")[0] in ("matplotlib", "mpl_toolkits", "seaborn")
        return ModuleSpec(name, self, is_package=True) if is_for_plots else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return NoPlots(spec.name)

    def find_distributions(self, *_: Any) -> tuple[()]:
        return ()


sys.meta_path.append(NoPlots("plots"))
VIEWS = {view.__name__: view for view in (expression, network, script, opened)}


def answer(request: str) -> str:
    """A view fills in its result as it goes, so an error does not lose what came before it."""
    asked, result = json.loads(request), {}
    try:
        VIEWS[asked["name"]](result, **asked["input"])
    except BaseException as error:  # the user's code may call sys.exit
        result |= described(error)
    return json.dumps(result)


def described(error: BaseException) -> Json:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == EXPRESSION]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == EXPRESSION:
        lines, text = [error.lineno or 1], error.msg
    if isinstance(error, ModuleNotFoundError):
        text += ". The playground has micrograd_bp, NumPy and the standard library"
    if not lines:
        return {"error": text[:1].upper() + text[1:]}
    return {"error": f"Line {lines[-1]}: {type(error).__name__}: {text}", "line": lines[-1]}
