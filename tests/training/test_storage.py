"""save and load: round trips, the files of format 1, faults, and PyTorch."""

import json
import math
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import micrograd_bp as bp
from micrograd_bp import GRNN, MLP, Value
from micrograd_bp.activations import NAMES

# Written by release 0.1.0. Never write them again: they stand for the files that users hold.
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def bits(model):
    return {name: (a.shape, a.tobytes()) for name, a in model.state_dict().items()}


def round_trip(model, path):
    bp.save(model, path)
    return bp.load(path)


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def without_checksum(path):
    return {key: text for key, text in metadata_of(path).items() if key != "sha256"}


class Scaled(MLP):
    def __init__(self):
        super().__init__(2, [2, 1], activation="tanh")
        self.gain = Value(random.random())

    def __call__(self, x):
        return self.gain * super().__call__(x)


def altered(change):
    def build():
        model = MLP(2, [2, 2, 1], activation="tanh")
        change(model)
        return model

    return build


@pytest.mark.parametrize("f", [*NAMES, bp.Gaussian(0.1), bp.Gaussian(1.0)], ids=str)
def test_an_mlp_comes_back_bit_for_bit(f, path):
    model = MLP(3, [4, 1, 2], activation=[f, "relu"], output=f)
    state = random.getstate()
    back = round_trip(model, str(path))
    assert type(back) is MLP and bits(back) == bits(model)
    assert back.activations == model.activations and repr(back) == repr(model)
    assert random.getstate() == state


def test_every_float_survives(path):
    model = MLP(5, [1])
    model.set_vector([math.nan, math.inf, -0.0, 5e-324, 1 + 2**-52, -math.inf])
    assert bits(round_trip(model, path)) == bits(model)


@pytest.mark.parametrize("sigma, features", [(0.3, 2), ([0.3, 2.0], 2), ([0.3], 1)])
def test_a_grnn_comes_back_bit_for_bit(sigma, features, path):
    rng = np.random.default_rng(0)
    model = GRNN(rng.normal(size=(features, 5)).T, rng.normal(size=5), sigma)
    model.set_vector(-model.get_vector())
    back = round_trip(model, path)
    assert type(back) is GRNN and bits(back) == bits(model)
    assert (back.X == model.X).all() and (back.Y == model.Y).all()
    assert back([0.1] * features).data == model([0.1] * features).data


@pytest.mark.parametrize(
    "build",
    [
        Scaled,
        lambda: bp.Neuron(2),
        lambda: bp.Layer(2, 1),
        lambda: MLP(2, [2, 1], activation=lambda z: z.sin()),
        lambda: MLP(2, [2, 1], activation=type("Wide", (bp.Gaussian,), {})(2.0)),
        altered(lambda m: setattr(m.layers[0].neurons[1], "nonlin", False)),
        altered(lambda m: setattr(m.layers[1].neurons[0], "w", m.layers[0].neurons[0].w)),
        altered(lambda m: setattr(m, "extra", Value(random.random()))),
        altered(lambda m: setattr(m.layers[0].neurons[0], "b", 0.5)),
        altered(lambda m: m.layers.insert(1, lambda x: x[::-1])),
    ],
)
def test_any_other_module_restores_through_its_state_dict(build, path):
    model, fresh = build(), build()
    fresh.load_state_dict(round_trip(model, path))
    assert bits(fresh) == bits(model) and fresh([1, 2]).data == model([1, 2]).data


def test_a_module_with_no_parameters(path):
    assert round_trip(bp.Module(), path) == {}


class Holder(bp.Module):
    def __init__(self, **members):
        vars(self).update(members)


class Tuned(GRNN):
    pass


@pytest.mark.parametrize(
    "hold",
    [
        lambda g: g,
        lambda g: Holder(g=g),
        lambda g: Holder(a=[{"k": (Holder(g=g),)}], other=GRNN([1, 2], [3, 4])),
        lambda g: Holder(g=g, again=g),
        lambda g: MLP(1, [2, 1], activation=g),
    ],
    ids=["subclass", "held", "deep", "shared", "activation"],
)
def test_a_grnn_anywhere_gets_its_rows_back(hold, path):
    grnn, blank = Tuned([0.1, 2, 4], [10, 20, 40], 0.7), Tuned([0], [0])
    hold(blank).load_state_dict(round_trip(hold(grnn), path))
    assert blank.X.tolist() == [[0.1], [2], [4]] and blank.Y.tolist() == [[10], [20], [40]]
    assert blank(1.5).data == grnn(1.5).data


def test_a_state_without_rows_leaves_a_grnn_its_own():
    model = Holder(gain=Value(0.0), parts=[GRNN([[7, 8]], [9], [1, 1])])
    state = bp.load(FIXTURES / "held-grnn-v1.safetensors")
    model.load_state_dict(state)
    assert model.get_vector().tolist() == [2, 1.5, 0.9] and model.parts[0].X.tolist() == [[7, 8]]
    np.testing.assert_equal(model.state_dict(), state)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"b.Y": None}, r"missing \['b.Y'\]"),
        ({"b.X": np.ones((2, 3))}, r"b.X and b.Y do not fit.*\(3, 1\).*\(1, 1\)"),
        ({"b.Y": np.ones((3, 1))}, "b.X and b.Y do not fit.*2 rows"),
        ({"b.X": [[0], [math.nan]]}, "b.X and b.Y do not fit.*not finite"),
        ({"b.sigma": [1, 2]}, "b.sigma must have shape"),
    ],
)
def test_rows_that_do_not_fit_change_nothing(change, message, path):
    state = round_trip(Holder(a=GRNN([1, 2], [3, 4], 5), b=GRNN([1, 2], [3, 4], 5)), path) | change
    model = Holder(a=GRNN([0], [0]), b=GRNN([0], [0]))
    with pytest.raises(ValueError, match=message):
        model.load_state_dict({name: item for name, item in state.items() if item is not None})
    assert model.get_vector().tolist() == [1, 1] and model.a.X.tolist() == [[0]]


def test_the_mlp_fixture():
    model = bp.load(FIXTURES / "mlp-v1.safetensors")
    names = ["sigmoid", "tanh", "gaussian", "relu", "identity", "leaky_relu", "softplus"]
    assert model.activations == [*names, bp.Gaussian(0.7)]
    assert model.get_vector().tolist() == [((7 * k + 3) % 11 - 5) / 4 for k in range(47)]
    assert model([0.5, -1.0, 2.0]).data == pytest.approx(0.8856857749349653, rel=1e-13)


def test_the_grnn_fixture():
    model = bp.load(FIXTURES / "grnn-v1.safetensors")
    assert model.X.tolist() == [[0, 1], [2, 3], [4, 5]] and model.Y.tolist() == [[10], [20], [40]]
    assert model.sigma.tolist() == [1.5, 0.9]
    shares = np.exp(-(((model.X - [1, 2.5]) / [1.5, 0.9]) ** 2).sum(axis=1) / 2)
    assert model([1, 2.5]).data == pytest.approx(shares @ [10, 20, 40] / shares.sum())


def test_the_module_fixture():
    model = Scaled()
    model.load_state_dict(bp.load(FIXTURES / "module-v1.safetensors"))
    assert model.get_vector().tolist() == [k / 8 for k in range(10)]


@pytest.mark.parametrize("kind", ["mlp", "grnn"])
def test_todays_files_are_still_format_1(kind, path):
    old = FIXTURES / f"{kind}-v1.safetensors"
    bp.save(bp.load(old), path)
    assert without_checksum(path) == metadata_of(old)
    np.testing.assert_equal(load_file(path), load_file(old))


def test_a_file_cut_anywhere_is_refused_by_name(path):
    bp.save(MLP(1, [1]), path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.safetensors: it is truncated"):
            bp.load(path)


def test_a_pickle_is_refused_and_never_run(path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(path.parent / "ran"),)

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match=r"model\.safetensors.*not a safetensors file"):
        bp.load(path)
    assert os.listdir(path.parent) == [path.name]


def described(**changes):
    plain = {"kind": "MLP", "sizes": [2, 1], "activations": [{"name": "relu"}]}
    return {"architecture": json.dumps(plain | changes)}


@pytest.mark.parametrize(
    "metadata, tensors, message",
    [
        ({"format": "pt"}, {}, "did not write.*load_state_dict"),
        ({"format_version": "2", "architecture": "?"}, {}, "newer format version 2.*upgrade"),
        ({"format_version": "10"}, {}, "newer format version 10"),
        ({"format_version": "one"}, {}, "damaged.*'one'"),
        ({"architecture": "{"}, {}, "damaged"),
        ({"architecture": "[]"}, {}, "damaged"),
        ({"architecture": "{}"}, {}, "'kind' is missing"),
        (described(kind="os.system"), {}, "unknown kind"),
        (described(kind="GRNN"), {}, "'sigma' is missing"),
        (described(sizes=[10**9, 10**9]), {}, "do not fit"),
        (described(activations=[]), {}, "damaged"),
        (described(activations=[{"name": "backward"}]), {}, "unknown activation"),
        (described(activations=[{"name": "leaky_relu", "slope": 2}]), {}, "unknown activation"),
        ({}, {"extra": np.ones(1)}, "do not fit"),
        ({}, {"0.bias": np.ones(1, np.float32)}, "not float64"),
    ],
)
def test_a_foreign_newer_or_damaged_file_is_refused_by_name(metadata, tensors, message, path):
    model = MLP(2, [1])
    bp.save(model, path)
    save_file(model.state_dict() | tensors, path, without_checksum(path) | metadata)
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{message}"):
        bp.load(path)


def test_bad_paths_and_arguments(path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        bp.load(path)
    with pytest.raises(OSError, match=path.parent.name):
        bp.load(path.parent)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        bp.save(MLP(1, [1]), path / "inner")
    with pytest.raises(IsADirectoryError, match="not a regular file"):
        bp.save(MLP(1, [1]), path.parent)
    with pytest.raises(TypeError, match="a Module and then a path"):
        bp.save(path, MLP(1, [1]))
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_save_that_fails_halfway_leaves_the_old_file_whole(fault, path, monkeypatch):
    def fail(descriptor):
        os.ftruncate(descriptor, 10)
        raise fault

    old = MLP(2, [1])
    bp.save(old, path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(fault):
        bp.save(MLP(3, [1]), path)
    assert bits(bp.load(path)) == bits(old) and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("winerror", [5, 32, None])
def test_a_file_that_cannot_be_replaced_is_named(winerror, path, monkeypatch):
    def refuse(draft, target):
        error = PermissionError(13, "Access is denied", str(draft), None, str(target))
        error.winerror = winerror
        raise error

    path.write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError, match=r"model\.safetensors: Access is denied") as caught:
        bp.save(MLP(1, [1]), path)
    assert ("close it" in str(caught.value)) == bool(winerror) and ".tmp" not in str(caught.value)
    assert path.read_text() == "old" and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_again_keeps_a_link_and_the_permissions(path):
    bp.save(MLP(1, [1]), path)
    path.chmod(0o600)
    link, model = path.with_name("latest"), MLP(2, [1])
    link.symlink_to(path)
    bp.save(model, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert bits(bp.load(path)) == bits(model)


def test_a_read_only_file_is_not_replaced(path):
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"model\.safetensors: it is read-only"):
        bp.save(MLP(1, [1]), path)
    assert path.read_text() == "old" and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float16", "float32"])
def test_any_float_tensor_loads_directly_and_by_the_advice(dtype, path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    net = torch.nn.Sequential(torch.nn.Linear(3, 1)).to(getattr(torch, dtype))
    expected = [x for p in net.parameters() for x in p.double().flatten().tolist()]
    for state in (net.state_dict(), dict(net.named_parameters())):
        model = MLP(3, [1])
        model.load_state_dict(state)
        assert model.get_vector().tolist() == expected

    safetensors.torch.save_file(net.state_dict(), path)
    with pytest.raises(ValueError, match="did not write") as refusal:
        bp.load(path)
    model = MLP(3, [1])
    exec(str(refusal.value).partition("For its weights, write ")[2], {"model": model, "path": path})
    assert model.get_vector().tolist() == expected


def test_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    def sequential():
        nn = torch.nn
        layers = [nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)]
        return nn.Sequential(*layers)

    def assert_same_outputs(rtol):
        x = torch.tensor([0.5, -1.0, 2.0], dtype=net[0].weight.dtype)
        assert_allclose([v.data for v in model(x.tolist())], net(x).tolist(), rtol=rtol)

    torch.manual_seed(0)
    model, net = MLP(3, [4, 4, 2], activation=["tanh", "relu"], seed=0), sequential().double()
    model.set_vector(np.random.default_rng(0).normal(size=46))
    bp.save(model, path)
    net.load_state_dict(safetensors.torch.load_file(path))
    assert_same_outputs(1e-13)

    net = sequential()
    model.load_state_dict(net.state_dict())
    assert_same_outputs(1e-5)

    net = sequential().double()
    safetensors.torch.save_file(net.state_dict(), path)
    with pytest.raises(ValueError, match="did not write"):
        bp.load(path)
    model.load_state_dict(load_file(path))
    assert_same_outputs(1e-13)
