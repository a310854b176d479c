"""Runs the Graphviz that pygraphviz bundles, or else the system's `dot`; in Pyodide, Viz.js.

The first two run in a child process, since in this one they could not be interrupted, would abort
the interpreter under threads, and would print from C.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from .style import FONT

TIMEOUT = 30.0


def lay_out(
    source: str, format: str, *settings: str, engine: str = "dot", timeout: float = TIMEOUT
) -> bytes:
    """DOT as a picture. Each setting is a graph attribute, `name=value`."""
    if sys.platform == "emscripten":
        return _in_javascript(source, format, engine)
    try:
        code, picture, complaints = _run(_command(engine, format, settings), source, timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"the layout was stopped after {timeout:g} s. Draw less: give draw_graph a lower "
            "max_nodes or a focus, draw_network a lower max_neurons, or animate_backward a "
            "smaller graph"
        ) from None
    # After some errors Graphviz carries on, and leaves out what it could not read.
    if code or "Error:" in complaints:
        raise RuntimeError(f"Graphviz failed with exit code {code}:\n{complaints}")
    return picture


def _in_javascript(source: str, format: str, engine: str) -> bytes:
    if not (viz := sys.modules.get("viz_js") or (find_spec("viz_js") and import_module("viz_js"))):
        raise RuntimeError(
            "under Pyodide, a picture needs the npm package @viz-js/viz. Hand it over with "
            'pyodide.registerJsModule("viz_js", await Viz.instance()). '
            "The drawing's .source, its DOT text, needs nothing"
        )
    if format not in viz.formats:
        raise ValueError(f"under Pyodide, Graphviz cannot write {format}. Use svg")
    options = import_module("js").JSON.parse(json.dumps({"format": format, "engine": engine}))
    # With no fonts at hand it has the widths of a few, and takes a list of names for Times.
    result = viz.render(source.replace(f'fontname="{FONT}"', "fontname=Helvetica"), options).to_py()
    if errors := [each["message"] for each in result["errors"] if each.get("level") == "error"]:
        raise RuntimeError("Graphviz failed:\n" + "\n".join(errors))
    return str(result["output"]).encode()


def _run(command: list[str], source: str, timeout: float) -> tuple[int, bytes, str]:
    """Through files, since on Windows the timeout does not cover a wait on a pipe."""
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(source.encode())
        stdin.seek(0)
        done = subprocess.run(command, stdin=stdin, stdout=stdout, stderr=stderr, timeout=timeout)
        stdout.seek(0)
        stderr.seek(0)
        return done.returncode, stdout.read(), stderr.read().decode(errors="replace")


def _command(engine: str, format: str, settings: tuple[str, ...]) -> list[str]:
    if (bundled := find_spec("pygraphviz")) and bundled.origin:
        worker, folder = Path(__file__).with_name("worker.py"), Path(bundled.origin).parents[1]
        return [sys.executable, str(worker), str(folder), engine, format, *settings]
    if dot := shutil.which("dot"):
        return [dot, f"-K{engine}", f"-T{format}", *(f"-G{setting}" for setting in settings)]
    raise RuntimeError(
        "a picture needs Graphviz. Run `pip install pygraphviz`, or install Graphviz from "
        "https://graphviz.org/download/ so that `dot` is on the PATH. "
        "The drawing's .source, its DOT text, needs neither"
    )
