"""Each notebook runs from top to bottom in a real kernel, and shows what its text says."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def outputs_of(name, folder):
    nbclient = pytest.importorskip("nbclient", reason="running the notebook needs nbclient")
    pytest.importorskip("ipykernel", reason="running the notebook needs ipykernel")
    import nbformat

    notebook = nbformat.read(EXAMPLES / name, as_version=4)
    nbformat.validate(notebook)
    nbclient.execute(notebook, cwd=folder, timeout=300)
    assert list(folder.iterdir()) == []
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_tutorial(tmp_path):
    outputs = outputs_of("tutorial.ipynb", tmp_path)
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    before, after, page, worksheet, answers, check, trained = shown
    assert "not computed" in before["image/svg+xml"]
    assert ">1.573<" in after["image/svg+xml"]
    assert page["text/html"].startswith("<iframe")
    assert ">0.1385<" in answers["image/svg+xml"]
    assert ">0.1385<" not in worksheet["image/svg+xml"]
    assert "<table" in check["text/html"]
    assert "4 × Tanh" in trained["image/svg+xml"]
    assert "[0. 1. 1. 0.]" in "".join(output.get("text", "") for output in outputs)


@pytest.mark.slow
def test_why_a_network_does_not_learn(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # so that the kernel shows its figures
    outputs = outputs_of("not_learning.ipynb", tmp_path)
    shown = [output.data for output in outputs if "data" in output]
    titles = [data["text/plain"].partition("\n")[0] for data in shown if "text/html" in data]
    codes = ["vanishing", "ok", "symmetric", "saturated", "exploding", "dead"]
    assert [re.match(r"diagnose: (\w+)", title)[1] for title in titles] == codes
    assert sum("image/png" in data for data in shown) == 8
    assert not [output for output in outputs if output.get("name") == "stderr"]
    printed = "".join(output.get("text", "") for output in outputs)
    right = {name: int(n) for name, n in re.findall(r"(.+): (\d+)% right", printed)}
    assert max(right[name] for name in ("sigmoid", "equal weights", "after the burst")) < 90
    assert min(right[name] for name in ("tanh", "he", "no burst")) > 95
