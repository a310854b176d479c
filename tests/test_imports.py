"""What importing the package loads, and what it offers."""

import subprocess
import sys

import pytest

import micrograd_bp as bp

PROGRAM = """
import sys
before = set(sys.modules)
from micrograd_bp import MLP, Value, losses, softmax

model = MLP(2, [3, 2])
losses.squared_error(softmax(model([Value(1), 2])), [0, 1]).backward()
model.zero_grad()
print(*sorted(set(sys.modules) - before))
"""


def test_the_core_runs_on_the_standard_library_alone():
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"micrograd_bp"}
    assert not [name for name in loaded if "compiler" in name or "viz" in name]


@pytest.mark.parametrize("name", bp.__all__)
def test_every_public_name_resolves(name):
    assert getattr(bp, name).__name__.split(".")[-1] == name


def test_a_misspelt_name():
    with pytest.raises(AttributeError, match="no attribute 'gradchek'"):
        _ = bp.gradchek
