"""A file that has changed since it was saved is refused."""

import hashlib
import struct

import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import micrograd_bp as bp

X, Y = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 5.0]}), pd.DataFrame({"y": [1.0, 3.0]})


def named(model):
    bp.objective(model, X, Y)
    return model


def content(loaded):
    if isinstance(loaded, dict):
        return [(k, v.shape, v.tobytes()) for k, v in sorted(loaded.items())], repr(
            getattr(loaded, "attributes", None)
        )
    state = loaded.state_dict() | loaded._saved_tables()
    names = loaded.feature_names_in_, loaded.target_names_in_
    return content(state), names, repr(loaded), getattr(loaded, "activations", None)


@pytest.mark.parametrize(
    "build",
    [
        lambda: named(bp.MLP(2, [1], output=bp.Gaussian(0.5), seed=0)),
        lambda: bp.GRNN(X, Y),
        lambda: named(bp.Neuron(2, seed=0)),
    ],
    ids=["MLP", "GRNN", "Module"],
)
def test_each_flipped_bit_is_refused_or_changes_nothing(build, tmp_path):
    path = tmp_path / "model.safetensors"
    bp.save(build(), path)
    whole, expected, loaded = path.read_bytes(), content(bp.load(path)), set()
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        with path.open("r+b") as file:
            file.write(damaged)
        try:
            found = bp.load(path)
        except ValueError as error:
            assert path.name in str(error)
        else:
            assert content(found) == expected
            loaded.add(bit // 8)
    # Only a flip that hides the checksum itself goes unnoticed.
    assert loaded == {whole.index(b"sha256") + k for k in range(6)}


def test_the_checksum_is_as_the_manual_defines_it(tmp_path):
    path = tmp_path / "model.safetensors"
    bp.save(bp.GRNN([1.0], [2.0], 3.0), path)
    header = rb'["{\"kind\": \"GRNN\"}", null, [["X", [1, 1]], ["Y", [1, 1]], ["sigma", []]]]'
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    assert metadata["sha256"] == hashlib.sha256(header + struct.pack("<3d", 1, 2, 3)).hexdigest()
    save_file(load_file(path), path, metadata | {"note": "another program may add its own keys"})
    assert bp.load(path).sigma == 3
