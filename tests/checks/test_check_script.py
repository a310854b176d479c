"""check_script and the command, on the scripts in scripts/ and on what people do besides."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rounds import rounds

import micrograd_bp as bp
from micrograd_bp.__main__ import main

sys.path.insert(0, str(Path(__file__).parent))
import scoring

CASES = {case.name: case for case in scoring.cases(Path(__file__).parent / "scripts")}
FAULTY = [name for name, case in CASES.items() if case.faults]
DATA = """\
import numpy as np
X = np.random.randn(9, 2)
y = (X[:, :1] > 0) * 1.0
W1, W2 = np.random.randn(2, 3), np.random.randn(3, 1)
"""
LOOP = """\
for step in range(10**9):
    h = np.tanh(X @ W1)
    out = 1 / (1 + np.exp(-h @ W2))
    d2 = (out - y) * out * (1 - out)
    d1 = (d2 @ W2.T) * (1 - h**2)
    W2 -= 0.1 * h.T @ d2
    W1 -= 0.1 * X.T @ d1
"""
RIGHT = DATA + LOOP
WRONG = RIGHT.replace("h**2", "h")
FIX = "d1 = (d2 @ W2.T) * (1 - h ** 2)"


@pytest.fixture
def check(tmp_path):
    def run(text, name="net.py", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return bp.check_script(path, **options)

    return run


def found(report):
    return [(m.code, m.line, m.fix) for m in report.mistakes]


@pytest.mark.parametrize("name", [name for name in CASES if name not in FAULTY])
def test_a_right_script(name, check):
    report = check(CASES[name].source)
    assert report.status == 0 and report and len(report.right) >= 2, str(report)
    assert "The training loop is at net.py:" in report.notes[0]


@pytest.mark.parametrize("name", rounds(FAULTY, quick=["top_level-raises", "adam-no_mask"]))
def test_a_faulty_script_gets_its_line_and_a_fix(name, check):
    report = check(source := CASES[name].source)
    assert report.status == 1 and not report, str(report)
    assert {m.line for m in report.mistakes} == CASES[name].faults, str(report)
    assert report.mistakes[0].message.startswith(f"net.py:{report.mistakes[0].line}:")
    assert check(scoring.apply_fixes(source, report.mistakes)).status == 0


def test_it_says_which_loss_it_took(check):
    assert "The loss is taken to be the squared error of out and y at net.py:8" in str(
        check(RIGHT).notes
    )
    notes = " ".join(check(CASES["matrices"].source).notes)
    assert "binary cross-entropy" in notes and "not what it descends" in notes
    assert "different rates" in notes


def test_a_step_for_squared_error_is_wrong_where_the_loss_is_an_entropy(check):
    loss = "    loss = -np.mean(y * np.log(out) + (1 - y) * np.log(1 - out))\n"
    report = check(RIGHT + loss)
    assert report.status == 1 and report.mistakes[0].line == 8, str(report)


def test_a_fault_in_a_module_beside_it(check, tmp_path):
    (tmp_path / "model.py").write_text(
        DATA + "def train():\n global W1, W2\n" + "".join(f" {x}\n" for x in WRONG.split("\n")[4:])
    )
    (mistake,) = check(
        "import model, sys\nassert sys.argv[1:] == ['-n', '3']\nmodel.train()", args=["-n", 3]
    ).mistakes
    assert (Path(mistake.file).name, mistake.line, mistake.fix) == ("model.py", 11, FIX)
    assert sorted(os.listdir(tmp_path)) == ["model.py", "net.py"]


def test_several_steps_in_one_turn(check):
    step = "def step(X, y):\n    global W1, W2\n" + LOOP.partition("\n")[2]
    text = DATA + step + "while True:\n    step(X[:4], y[:4])\n    step(X[4:], y[4:])\n"
    assert check(text).status == 0
    assert check(text.replace("h**2", "h")).mistakes[0].fix == FIX


def test_data_that_is_shuffled_is_no_weight(check):
    shuffle = "    rows = np.random.permutation(9); X, y = X[rows], y[rows]\n"
    report = check(RIGHT.replace("    h =", shuffle + "    h ="))
    assert report.ok and report.right == ["W1", "W2"], str(report)


def test_a_loop_that_makes_the_data_is_passed_over(check):
    series = "s = 0.3\nfor t in range(9):\n    s += 0.1 * (X[t, 0] - s)**3\n    X[t, 1] = s\n"
    assert check(DATA + series + LOOP).right == ["W1", "W2"]


def test_a_broadcast(check):
    text = (
        "import numpy as np\nX, y = np.random.randn(8, 2), np.random.randn(8)\n"
        "w = np.zeros((2, 1))\nfor i in range(99):\n"
        "    w -= 0.1 * (X.T @ (X @ w - y)).sum(axis=1, keepdims=True)\n"
    )
    (mistake,) = check(text).mistakes
    assert (mistake.code, mistake.line) == ("broadcast", 5) and "y.reshape(-1, 1)" in mistake.fix


def test_a_weight_that_never_moves(check):
    report = check(RIGHT.replace("    W1 -= 0.1 * X.T @ d1\n", "    W = W1 - 0.1 * X.T @ d1\n"))
    assert report.wrong == ["W1"] and found(report)[0][1:] == (11, "W1 = W1 - 0.1 * X.T @ d1")


def test_a_gradient_that_is_never_set_to_zero(check):
    text = DATA + "g = np.zeros((2, 3))\n" + LOOP.replace("W1 -= 0.1 * X.T @ d1", "g += X.T @ d1")
    assert found(check(text + "    W1 -= 0.1 * g\n")) == [("accumulate", 12, None)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("W1, W2 = np.ones((2, 3)), np.ones((3, 1))", "copies of each other"),
        ("X = X * 1000", "flat ends"),
        ("y = y * 7", "runs from 0 to 7"),
    ],
)
def test_why_it_does_not_learn_is_a_note(change, words, check):
    report = check(f"{DATA}{change}\n{LOOP}")
    assert report.ok and words in " ".join(report.notes), str(report)
    assert words not in " ".join(check(RIGHT).notes)


def test_a_rate_that_makes_the_loss_climb(check):
    source = CASES["functions"].source
    report = check(source.replace("1e-6", "0.1"))
    assert report.ok and "The loss climbs" in " ".join(report.notes), str(report)
    assert "climbs" not in str(check(source))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "No loop in it trains"),
        (DATA + "for i in range(3):\n    print(X @ W1)", "No loop in it trains"),
        ("x = (1,\n", "SyntaxError at net.py:1"),
        ("import numpy\nnumpy.loadtxt('gone.csv')", "FileNotFoundError at net.py:2"),
        ("n = input('How many?')", "waits for input"),
        ("import os\nos._exit(3)", "status 3"),
        ("x = 1\nwhile x:\n    x += 1", "ran out in the loop at net.py:2"),
        ("x = 1\nsum(iter(int, x))", "stopped after 2 s, at net.py:2"),
        (RIGHT.replace("X @ W1)", "X @ W1 + np.random.default_rng().random())"), "random"),
    ],
)
def test_what_cannot_be_checked_is_no_pass(text, words, check):
    report = check(text, timeout=2 if "x = 1" in text else 20)
    assert report.status == 2 and not report and words in report.mistakes[0].message, str(report)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + ("# δ\n" + WRONG).replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n" + WRONG.replace("    ", "\t") + "# é").encode("latin-1"),
    ],
    ids=["BOM and CRLF", "coding line and tabs"],
)
def test_a_file_as_people_save_it(saved, check):
    assert [(m.line, m.fix) for m in check(saved).mistakes] == [(10, FIX)]


def test_a_notebook(check):
    cells = [
        ("markdown", "# A network"),
        ("code", "%matplotlib inline\n!pip install numpy\nfiles = !ls\nodd = (7\n% 2)\n" + DATA),
        ("code", "%%bash\nexit 1"),
        ("code", "%%time\n" + LOOP.replace("h**2", "h")),
    ]
    notebook = {"cells": [{"cell_type": k, "source": text.splitlines(True)} for k, text in cells]}
    (mistake,) = check(json.dumps(notebook), "a net.ipynb").mistakes
    assert (Path(mistake.file).name, mistake.cell, mistake.line) == ("a net.ipynb", 4, 6)
    assert mistake.fix == FIX and mistake.message.startswith("a net.ipynb:cell 4:6:")


def test_no_harm(check, tmp_path):
    before = (
        "import os, time, matplotlib\nmatplotlib.use('TkAgg')\nimport matplotlib.pyplot as plt\n"
    )
    before += "log = open('log.txt', 'w')\nos.makedirs('runs/1')\nos.remove('old.txt')\n"
    within = "    np.save('W1.npy', W1); log.write('x'); open('runs/1/a', 'a').write('x')\n"
    within += "    figure, (a, b) = plt.subplots(2); a.plot(y); plt.show(); time.sleep(9)\n"
    for name in ("log.txt", "old.txt", "W1.npy"):
        (tmp_path / name).write_text("mine")
    assert check(before + WRONG + within).mistakes[0].fix == FIX
    kept = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != "net.py"}
    assert kept == dict.fromkeys(("log.txt", "old.txt", "W1.npy"), "mine")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups")
def test_the_scripts_own_children_end_with_it(check, tmp_path):
    late = f"import time; time.sleep(1); open({str(tmp_path / 'late')!r}, 'w')"
    check(f"import subprocess, sys\nsubprocess.Popen([sys.executable, '-c', {late!r}])")
    time.sleep(1.5)
    assert not (tmp_path / "late").exists()


@pytest.fixture
def a_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"ann": RIGHT, "bo": WRONG, "cy": "import os; os._exit(1)"}.items():
        Path(f"{name}.py").write_text(text)
    return ["cy.py", "ann.py", "gone.py", "bo.py"]


def test_several_files_give_one_table(a_class, capsys):
    assert main(["check", *a_class]) == 2
    table = capsys.readouterr().out.split("\n\n")[-2:]
    assert table[0] == "1 right, 1 with a mistake, 2 not checked."
    assert table[1].splitlines()[2].split() == ["ann.py", "right"]
    assert table[1].splitlines()[4].split()[:3] == ["bo.py", "mistake", "bo.py:9:"]


def test_json_and_hints(a_class, capsys):
    assert main(["check", "ann.py", "bo.py", "--json"]) == 1
    ann, bo = json.loads(capsys.readouterr().out)
    assert (ann["status"], ann["right"], bo["status"]) == (0, ["W1", "W2"], 1)
    assert (bo["mistakes"][0]["line"], bo["mistakes"][0]["fix"]) == (9, FIX)
    for form in ([], ["--json"]):
        assert main(["check", "--hints", "bo.py", *form]) == 1
        text = capsys.readouterr().out
        assert "bo.py:9: Look at the slope" in text and "** 2" not in text and "should" not in text


def test_the_command(a_class):
    def run(*words):
        command = [sys.executable, "-m", "micrograd_bp", *words]
        return subprocess.run(command, capture_output=True, text=True)

    Path("ann.py").write_text("import sys\nassert sys.argv[1:] == ['--json']\n" + RIGHT)
    done = run("check", "ann.py", "--", "--json")
    assert done.returncode == 0 and done.stdout.startswith("W1, W2: right.")
    assert run("check").returncode == run("check", "ann.py", "--timeout", "0").returncode == 2


def test_bad_calls(tmp_path):
    with pytest.raises(FileNotFoundError):
        bp.check_script(tmp_path / "gone.py")
    with pytest.raises(TypeError, match="list of strings"):
        bp.check_script(__file__, args="-n 3")
    with pytest.raises(ValueError, match="timeout"):
        bp.check_script(__file__, timeout=0)


def test_a_weight_that_grows_from_a_number_into_an_array(check):
    text = (
        "import numpy as np\nx, y = np.arange(4.0), np.ones(4)\nw, b, total = 0.5, 0.5, 0\n"
        "for i in range(99):\n    error = w * x + b - y\n    total += np.sum(error**2)\n"
        "    w = w - 0.01 * error * x\n    b = b - 0.01 * error.sum()\n"
    )
    report = check(text)
    assert report.wrong == ["w"] and report.mistakes[0].line == 7, str(report)
    assert check(scoring.apply_fixes(text, report.mistakes)).ok


def test_a_loop_that_works_out_the_next_gradient_last(check):
    text = (
        "xs, ys = [1.0, 2.0, 4.0], [0.0, 1.0, 1.5]\ndef slopes(w, b):\n"
        "    errors = [w * x + b - y for x, y in zip(xs, ys)]\n"
        "    return sum(e * x for e, x in zip(errors, xs)), sum(errors)\n"
        "w = b = 0.0\ndw, db = slopes(w, b)\nwhile True:\n"
        "    w, b = w - 0.001 * dw, b - 0.001 * db\n    dw, db = slopes(w, b)\n"
    )
    assert check(text).right == ["w", "b"]
    assert check(text.replace("e * x", "e * e")).wrong == ["w"]


def test_a_bias_gets_its_missing_step_where_an_output_starts_dead(check):
    text = (
        DATA + "b = np.zeros((1, 3))\nW2 = -abs(W2)\nwhile True:\n"
        "    h = np.maximum(X @ W1 + b, 0)\n    out = np.maximum(h @ W2, 0)\n"
        "    d2 = (out - y) * (out > 0)\n    d1 = d2 @ W2.T * (h > 0)\n"
        "    W2 -= 0.1 * h.T @ d2\n    W1 -= 0.1 * np.dot(X.T, d1)\n"
    )
    (mistake,) = check(text).mistakes
    assert mistake.fix.endswith("b -= 0.1 * np.sum(d1, axis=0, keepdims=True)"), mistake.message


def test_a_fix_must_suit_an_input_other_than_one(check):
    text = (
        "import math\nx, y, w, b = 1, 0, 0.6, 0.9\nfor i in range(400):\n"
        "    a = math.tanh(w * x + b)\n    d = (a - y) * (1 - a * a)\n"
        "    dw = d * a\n    w, b = w - 0.1 * dw, b - 0.1 * d\n"
    )
    assert check(text).mistakes[0].fix == "dw = d * x"


@pytest.mark.slow
def test_a_step_that_stands_outside_the_loop(check):
    report = check(RIGHT.replace("10**9", "50").replace("    W", "W"))
    assert report.wrong == ["W1", "W2"] and report.mistakes[0].code == "no_gradient", str(report)
    assert (
        check(RIGHT.replace("10**9", "50").partition("    d2")[0] + "    print(out - y)").status
        == 2
    )


def test_a_weight_that_is_updated_too_early_at_a_tiny_rate(check):
    late, early = "    W2 -= rate * h.T @ d2\n", "    d1 ="
    text = "rate = 1e-7\n" + RIGHT.replace("0.1", "rate")
    assert check(text).ok
    report = check(text.replace(late, "").replace(early, late + early))
    assert {mistake.code for mistake in report.mistakes} == {"stale"}, str(report)


LINEAR = "import numpy as np\nX, y = np.random.randn(40, 3), np.sign(np.random.randn(40))\n"
LINEAR += "w, v, b = np.zeros(3), np.zeros(3), 0.0\nfor i in range(10**9):\n"


@pytest.mark.parametrize(
    "body",
    [
        "r = X @ w + b - y; w -= 0.1 * X.T @ np.sign(r); b -= 0.1 * np.sign(r).sum()",
        "m = 1 - y * (X @ w + b); loss = np.maximum(0, m).sum() + 0.01 * w @ w\n"
        "g = -y * (m > 0); w -= 0.1 * (X.T @ g + 0.02 * w); b -= 0.1 * g.sum()",
        "r = np.tanh(X @ (w + 0.9 * v) + b) - y; d = r * (1 - (r + y) ** 2)\n"
        "v = 0.9 * v - 0.1 * X.T @ d; w = w + v; b -= 0.1 * d.sum()",
        "r = X @ w + b - y; loss = np.mean(r**2); dw = 2 * X.T @ r / 40; db = 2 * r.mean()\n"
        "w -= 0.1 * dw; b -= 0.1 * db",
        "r = X @ w + b - y; w -= 0.01 * (X.T @ r + 0.3 * np.sign(w)); b -= 0.01 * r.sum()",
        "r = X[i % 40] @ w + b - y[i % 40]; v += r * X[i % 40]\n"
        "if (i + 1) % 4 == 0: w -= 0.1 * v; b -= 0.1 * r; v = np.zeros(3)",
    ],
    ids=["absolute", "hinge", "Nesterov", "a count written out", "L1", "every fourth sample"],
)
def test_other_losses_and_steps(body, check):
    text = LINEAR + "".join(f"    {line}\n" for line in body.split("\n"))
    assert sorted(check(text, timeout=20).right) == ["b", "w"]
    assert check(text.replace("b -= ", "b += "), timeout=20).wrong == ["b"]


def test_what_is_left_out_is_said(check):
    frozen = RIGHT.replace("    W1 -=", "    if step > 50: W1 -=")
    report = check(frozen + "for i in range(9):\n    W2 -= 1\n")
    assert report.ok and report.right == ["W2"], str(report)
    assert "only some turns move it: W1" in str(report.notes) and "at net.py:12" in report.notes[-1]


def test_a_script_sees_the_files_that_it_wrote(check, tmp_path):
    text = "import os, shutil, sqlite3\nopen('a', 'w').write('abc')\nshutil.copy('a', 'b')\n"
    text += "os.replace('b', 'c')\nassert os.path.getsize('c') == 3\n"
    text += "db = sqlite3.connect('runs.db')\ndb.execute('create table t (x)')\n"
    assert check(text + RIGHT + "    db.execute('insert into t values (1)'); db.commit()\n").ok
    assert os.listdir(tmp_path) == ["net.py"]


def test_a_gradient_that_forgets_the_weights_of_the_loss(check):
    text = RIGHT.replace("    d2 =", "    loss = np.sum(share * (out - y) ** 2)\n    d2 =")
    (mistake,) = check("import numpy\nshare = numpy.random.rand(9, 1)\n" + text).mistakes
    assert (mistake.code, mistake.line) == ("factor", 11) and "share" in mistake.fix


@pytest.mark.slow
def test_a_long_loop_after_a_short_training_is_not_awaited(check):
    assert check(RIGHT.replace("10**9", "2") + "while True:\n    pass\n", timeout=20).ok


def test_weights_that_an_unseen_step_moves_are_not_called_still(check):
    inner = "".join(f"    {line}\n" for line in LOOP.replace("10**9", "9").splitlines()[:5])
    text = DATA + "rates = (0.1 for _ in range(50))\nfor epoch in range(40):\n" + inner
    assert check(text + "    W1 -= next(rates) * epoch * X.T @ d1\n").status != 1
