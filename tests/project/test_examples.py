"""Every example runs as a user would run it, and gets the result that it is there to show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rounds import rounds

EXAMPLES = Path(__file__).parents[2] / "examples"

# For each script: patterns that its output must have, with the range of the number that they catch.
EXPECTED = {
    "digits.py": [
        (r"held-out digits: ([\d.]+)%", 96, 100),
        (r"ok. .* error is (\S+) of", 0, 1e-12),
    ],
    "xor.py": [(r"0 xor 1 = (\S+)", 0.9, 1), (r"1 xor 1 = (\S+)", 0, 0.1)],
    "xor_by_hand.py": [(r"step 80: loss (\S+)", 0, 10)],
    "moons.py": [(r"accuracy: (\d+)%", 97, 100)],
    "curve_fit.py": [(r"frequency +3.000 +(\S+)", 2.95, 3.05)],
    "find_the_bug.py": [
        (r"(?s)find_the_bug.py:(\d+):.*\+ +delta1 = back \* sigmoid_prime\(self.z1", 30, 30)
    ],
    "autograder.py": [(r"(?s)\+ +db1 = d1.sum.*1 failed, (\d) passed", 3, 3)],
    "mazur.py": [
        (r"loss: (\S+)", 0.298371108, 0.29837111),
        (r"stale_weights in layers\[(\d)", 0, 0),
    ],
    "grnn_diabetes.py": [(r"one sigma, \S+ +(\S+)", 0.3, 1)],
    "epidemic.py": [(r"recovery +0.200 +(\S+)", 0.14, 0.26), (r"recovery.* (\S+)\n", 0.02, 0.04)],
    "lotka_volterra.py": [(r"fitted rates: \[(\S+)", 1.45, 1.55), (r"(\d+) trace", 2, 2)],
    "negative_binomial.py": [(r"dispersion +0.500 +(\S+)", 0.35, 0.65), (r"(\d+) trace", 2, 2)],
    "sweep.py": [(r"accuracy: ([\d.]+)%", 93, 100)],
    "worksheets.py": [(r"(?s)A: right.*B: (\d) slip.*missing_transpose", 1, 1)],
    "transformer.py": [(r"([\d.]+) in the last", 0, 2.6)],
}
NAMES = sorted(path.name for path in EXAMPLES.glob("*.py"))
QUICK = set(NAMES) - {"epidemic.py", "transformer.py", "sweep.py", "worksheets.py"}


@pytest.mark.parametrize("name", rounds(NAMES, quick=QUICK))
def test_example(name, tmp_path):
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", EXAMPLES / name],
        cwd=tmp_path,
        env={**os.environ, "PYTHONIOENCODING": "ascii"},  # so any Windows code page will do
        capture_output=True,
        encoding="ascii",
    )
    assert done.returncode == 0, done.stderr
    for pattern, low, high in EXPECTED[name]:
        assert low <= float(re.search(pattern, done.stdout)[1]) <= high
    announced = re.findall(r"\w+\.\w+", " ".join(re.findall(r"[wW]rote .*", done.stdout)))
    assert set(announced) == {path.name for path in tmp_path.glob("*.*") if path.stat().st_size}
