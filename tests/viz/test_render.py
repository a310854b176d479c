"""Which Graphviz draws, and draw_dot's files."""

import os
import shutil
import subprocess
import sys
import venv
import xml.etree.ElementTree as ET
from pathlib import Path

import graphviz
import pytest

import micrograd_bp as bp
from micrograd_bp.viz import animate_backward, draw_dot, draw_graph, draw_network
from micrograd_bp.viz.render import layout


@pytest.fixture
def y(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return bp.Value(3.0, label="δ") * 41


def test_pygraphviz_found_through_sys_path(tmp_path):
    venv.create(tmp_path / "bare", symlinks=os.name == "posix")
    python = shutil.which(
        "python", path=tmp_path / "bare" / ("Scripts" if os.name == "nt" else "bin")
    )
    program = (
        "import sys; sys.path[:0] = sys.argv[1:]; import micrograd_bp as bp, micrograd_bp.viz; "
        "print('>123<' in bp.viz.draw_graph(bp.Value(3.0) * 41).svg)"
    )
    folders = [str(Path(bp.__file__).parents[1]), *sys.path]
    env = {**os.environ, "PATH": "", "PYTHONPATH": ""}
    assert subprocess.check_output([python, "-c", program, *folders], env=env).strip() == b"True"


@pytest.mark.skipif(not shutil.which("dot"), reason="needs the dot program")
def test_without_pygraphviz_the_systems_dot_draws(y, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    for drawing in (draw_graph(y), animate_backward(y), draw_network(bp.MLP(1, [1]), [123])):
        assert "123" in "".join(ET.fromstring(drawing.svg).itertext())
        drawing.write("y.png")
        assert Path("y.png").read_bytes().startswith(b"\x89PNG")
    assert "δ" in draw_dot(y).pipe(encoding="utf-8")
    assert Path(draw_dot(y).render(format="pdf")).read_bytes().startswith(b"%PDF")


def test_with_no_graphviz_the_source_still_works(y, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    graph, animation, dot = draw_graph(y, "y.dot"), animate_backward(y), draw_dot(y)
    assert all("123" in drawing.source for drawing in (graph, animation, dot))
    for draw in (lambda: graph.svg, lambda: animation.html, dot.pipe, dot.render):
        with pytest.raises(RuntimeError, match=r"pip install pygraphviz.*`dot` is on the PATH"):
            draw()


def test_the_timeout_holds_for_a_child_that_reads_nothing(monkeypatch):
    deaf = [sys.executable, "-c", "import time; time.sleep(60)"]
    monkeypatch.setattr(layout, "_command", lambda *_: deaf)
    with pytest.raises(TimeoutError, match=r"after 0\.1 s"):
        layout.lay_out(" " * 1_000_000, "svg", timeout=0.1)


def test_a_read_only_picture_is_not_replaced(y):
    path = Path("y.svg")
    path.write_text("old")
    path.chmod(0o444)
    for draw in (lambda: draw_graph(y, path), lambda: draw_dot(y).render("y")):
        with pytest.raises(PermissionError, match=r"y\.svg: it is read-only"):
            draw()
    assert path.read_text() == "old"


def test_draw_dot_names_its_files_as_graphviz_does(y, monkeypatch):
    viewed = []
    monkeypatch.setattr(graphviz, "view", lambda path, quiet: viewed.append(Path(path)))
    draw_dot(y).view("a", directory="out", cleanup=True)
    draw_dot(y).render("b", format="png", renderer="cairo")
    draw_dot(y).render(outfile="c.PDF")
    with pytest.warns(graphviz.FormatSuffixMismatchWarning):
        draw_dot(y).render(outfile="d.png", format="svg", cleanup=True)
    draw_dot(y).save("e.gv")
    files = {path.as_posix() for path in Path().rglob("*") if path.is_file()}
    assert files == {"out/a.svg", "b", "b.cairo.png", "c.gv", "c.PDF", "d.png", "e.gv"}
    assert viewed == [Path("out/a.svg")] and b"<svg" in Path("d.png").read_bytes()


def test_draw_dot_checks_its_options(y):
    dot = draw_dot(y)
    for options in ({"format": "bogus"}, {"engine": "bogus"}, {"renderer": "bogus"}):
        with pytest.raises(ValueError, match="bogus"):
            dot.pipe(**options)
    for options in ({"outfile": "y.bogus"}, {"formatter": "core"}):
        with pytest.raises(graphviz.RequiredArgumentError):
            dot.render(**options)
    assert os.listdir() == []
