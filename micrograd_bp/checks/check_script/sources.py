"""Runs a script or a notebook, with a call at the top of each loop in it and in its own modules."""

from __future__ import annotations

import ast
import builtins
import json
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..check_backprop.deep_copy import is_users_file
from .report import CELL

_TURN = "__check_script_turn__"
_MAGIC = re.compile(r"(\s*)(%time\s+|[%!?].*|[\w, ]+=\s*[%!].*|[\w.]+\?\??\s*$)")
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")


@dataclass(frozen=True)
class Loop:
    file: str
    node: ast.For | ast.While
    owner: str  # the class around it, which decides what a name such as __sigmoid means

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.node.lineno}"


class Script:
    """`on_turn` is called from the script's own frame, as each turn of a loop begins."""

    def __init__(self, path: str, on_turn: Callable[[int], None]) -> None:
        self.path, self.on_turn = path, on_turn
        self.loops: list[Loop] = []

    def run(self, args: list[str]) -> None:
        codes = [self.compile(file, text) for file, text in parts_of(self.path)]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__file__=self.path)
        if self.path.endswith(".ipynb"):
            vars(main).update(display=print)
        setattr(builtins, _TURN, self.on_turn)
        sys.argv = [self.path, *args]
        sys.path.insert(0, os.path.dirname(self.path))
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        for code in codes:
            exec(code, vars(main))

    def compile(self, file: str, text: str) -> CodeType:
        tree = ast.parse(text, file)
        classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
        owners = {node: each.name for each in classes for node in ast.walk(each)}
        for node in ast.walk(tree):
            if isinstance(node, ast.For | ast.While):
                self.loops.append(Loop(file, node, owners.get(node, "_")))
                number = ast.Constant(len(self.loops) - 1)
                turn = ast.Expr(ast.Call(ast.Name(_TURN, ast.Load()), [number], []))
                node.body.insert(0, ast.copy_location(turn, node))
            elif isinstance(node, ast.Expr) and _picks_a_window(node.value):
                node.value = ast.Constant(None)
        return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and type(spec.loader) is SourceFileLoader and is_users_file(str(spec.origin)):
            code = self.compile(*_read(str(spec.origin)))
            spec.loader.get_code = lambda _: code  # type: ignore[method-assign, assignment]
        return spec


def _picks_a_window(node: ast.expr) -> bool:
    pattern = r"(matplotlib|mpl)\.use|\w+\.switch_backend|get_ipython\(\)\.\w+"
    return isinstance(node, ast.Call) and bool(re.fullmatch(pattern, ast.unparse(node.func)))


def parts_of(path: str) -> list[tuple[str, str]]:
    """The name and the code of a script, or of each cell of a notebook."""
    return list(_cells(path)) if path.endswith(".ipynb") else [_read(path)]


def _read(file: str) -> tuple[str, str]:
    return file, decode_source(Path(file).read_bytes())


def _cells(path: str) -> Iterator[tuple[str, str]]:
    for number, cell in enumerate(json.loads(Path(path).read_bytes())["cells"], 1):
        text = "".join(cell["source"]).replace("\r\n", "\n")
        is_foreign = text.lstrip().startswith("%%") and not text.lstrip().startswith(_PYTHON_CELLS)
        if cell["cell_type"] == "code" and not is_foreign:
            file, text = f"{path}{CELL}{number}", _without_magics(text) + "\n"
            linecache.cache[file] = len(text), None, re.findall(".*\n", text), file
            yield file, text


def _without_magics(text: str) -> str:
    """Only a line that Python rejects is IPython's: `% 2` may go on from the line above."""
    lines = text.split("\n")
    for _ in lines:
        try:
            ast.parse("\n".join(lines))
            break
        except SyntaxError as error:
            row = min(error.lineno or 1, len(lines)) - 1
            magic = _MAGIC.match(lines[row])
            if not magic:
                break
            lines[row] = magic[1] + (lines[row][magic.end() :] or "pass")
    return "\n".join(lines)
