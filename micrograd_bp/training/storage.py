"""Models in safetensors files. docs/saving.md defines the format, which must open for ever."""

from __future__ import annotations

import hashlib
import json
import os
from itertools import pairwise
from typing import Any

import numpy as np

from ..activations import Activation, Gaussian
from ..borrowing import exclusively
from ..data.ndarrays import Array
from ..grnn import GRNN
from ..module import Module, SavedState, restore, saved_tables
from ..nn import MLP, Layer, Neuron
from . import attributes
from .files import write_atomically

FORMAT, VERSION = "micrograd_bp", 1
_MOST_METADATA = 90_000_000  # bytes; safetensors reads no header of over 100 MB

Tensors = dict[str, Array]
Architecture = dict[str, Any]


def save(model: Module, path: str | os.PathLike[str]) -> None:
    """Write `model` to a safetensors file. If that fails, an older file there stays whole."""
    import safetensors.numpy  # only now, so that `import *` works in a Pyodide that lacks it

    if not isinstance(model, Module):
        raise TypeError(f"save takes a Module and then a path, got {type(model).__name__} first")
    architecture, tensors = _describe(model)
    metadata = {
        "format": FORMAT,
        "format_version": str(VERSION),
        "architecture": json.dumps(architecture),
    }
    if kept := attributes.encoded(model):
        metadata["attributes"] = json.dumps(kept)
    if len(json.dumps(metadata)) > _MOST_METADATA:
        largest = max(kept, key=lambda path: len(json.dumps(kept[path])))
        raise ValueError(
            f"the model's constant arrays are too large for the file's header, {largest} most of "
            "all. Keep data outside the model, or pickle it"
        )
    # safetensors writes an array's memory as it lies, whatever its strides.
    tensors = {name: np.array(tensor, dtype=float, order="C") for name, tensor in tensors.items()}
    metadata["sha256"] = _checksum(metadata, tensors)
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> Any:
    """The MLP or GRNN that was saved. No code from the file is run.

    Any other model needs its own code, so its state dict comes back, for `load_state_dict`.
    """
    from safetensors import SafetensorError, safe_open

    with open(path, "rb"):  # for Python's own errors, which name the file
        pass
    try:
        with safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            dtypes = {name: file.get_slice(name).get_dtype() for name in names}
            _check_format(metadata, set(dtypes.values()))
            if odd := [name for name in names if dtypes[name] != "F64"]:
                raise ValueError(f"it is damaged: the tensors {odd} are not float64")
            tensors = {name: file.get_tensor(name) for name in names}
        try:
            if "sha256" in metadata and metadata["sha256"] != _checksum(metadata, tensors):
                raise ValueError("its checksum shows that it has changed since it was saved")
            model = _rebuild(json.loads(metadata["architecture"]), tensors)
            return _with(model, attributes.decoded(json.loads(metadata.get("attributes", "{}"))))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"it is damaged: {cause}") from error
    except SafetensorError as error:
        problem = f"it is truncated, or not a safetensors file ({error})"
        raise ValueError(f"cannot load {path}: {problem}") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def _checksum(metadata: dict[str, str], tensors: Tensors) -> str:
    """Of all that decides the model, whatever the order in which the file has it."""
    texts, names = [metadata["architecture"], metadata.get("attributes")], sorted(tensors)
    shapes = [[name, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([*texts, shapes]).encode())
    for name in names:
        digest.update(np.ascontiguousarray(tensors[name], dtype="<f8").data)
    return digest.hexdigest()


def _with(model: Module | Tensors, kept: dict[str, Any]) -> Module | Tensors:
    if not isinstance(model, Module):
        return SavedState.of(model, kept)
    restore(model, kept)
    return model


def _check_format(metadata: dict[str, str], dtypes: set[str]) -> None:
    if metadata.get("format") != FORMAT:
        # NumPy has no bfloat16 and no 8-bit floats.
        reader = "torch" if any(dtype.startswith(("BF", "F8")) for dtype in dtypes) else "numpy"
        raise ValueError(
            "it is a safetensors file that micrograd_bp did not write. For its weights, write "
            f"from safetensors.{reader} import load_file; model.load_state_dict(load_file(path))"
        )
    version = metadata.get("format_version", "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError(f"it is damaged: its format version is {version!r}")
    if int(version) > VERSION:
        raise ValueError(
            f"it has the newer format version {version}, and this release reads up to {VERSION}; "
            "upgrade micrograd_bp"
        )


@exclusively
def _describe(model: Module) -> tuple[Architecture, Tensors]:
    state = model.state_dict() | saved_tables(model)
    if type(model) is GRNN and state.keys() == {"X", "Y", "sigma"}:
        return {"kind": "GRNN"}, state
    if type(model) is MLP and (architecture := _describe_mlp(model, state)):
        return architecture, state
    return {"kind": "Module", "class": type(model).__name__}, state


def _describe_mlp(model: MLP, state: Tensors) -> Architecture | None:
    """None if the model was altered so that sizes and activations would rebuild another one."""
    activations = []
    for layer in model.layers:
        if type(layer) is not Layer or {type(neuron) for neuron in layer.neurons} != {Neuron}:
            return None
        first, *others = (_encode(neuron.activation) for neuron in layer.neurons)
        if first is None or any(other != first for other in others):
            return None
        activations.append(first)
    if not activations:
        return None
    sizes = [len(model.layers[0].neurons[0].w), *(len(layer.neurons) for layer in model.layers)]
    untied = len(model.parameters()) == sum(tensor.size for tensor in state.values())
    if untied and _shapes(state) == _mlp_shapes(sizes):
        return {"kind": "MLP", "sizes": sizes, "activations": activations}
    return None


def _encode(activation: Activation) -> dict[str, Any] | None:
    if type(activation) is Gaussian and isinstance(activation.sigma, (int, float)):
        return {"name": "gaussian", "sigma": activation.sigma}
    return {"name": activation} if isinstance(activation, str) else None


def _decode(entry: dict[str, Any]) -> Activation:
    if entry["name"] == "gaussian" and entry.keys() == {"name", "sigma"}:
        return Gaussian(entry["sigma"])
    if entry.keys() != {"name"}:
        raise ValueError(f"unknown activation {entry}")
    return str(entry["name"])


def _rebuild(architecture: Architecture, tensors: Tensors) -> Module | Tensors:
    kind = architecture["kind"]
    if kind == "Module":
        return tensors
    if kind == "GRNN":
        sigma = tensors["sigma"]
        grnn = GRNN(tensors["X"], tensors["Y"], np.ones_like(sigma))
        grnn.set_vector(sigma.ravel())  # training may have left it where the constructor refuses
        return grnn
    if kind != "MLP":
        raise ValueError(f"unknown kind of model {kind!r}")
    sizes = architecture["sizes"]
    if _shapes(tensors) != _mlp_shapes(sizes):  # first, so that the file's size bounds the model's
        raise ValueError(f"the sizes {sizes} do not fit the tensors {_shapes(tensors)}")
    *hidden, output = map(_decode, architecture["activations"])
    mlp = MLP(sizes[0], sizes[1:], activation=hidden, output=output, init=lambda: 0.0)
    mlp.load_state_dict(tensors)
    return mlp


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _mlp_shapes(sizes: list[int]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for k, (nin, nout) in enumerate(pairwise(sizes)):
        shapes |= {f"{2 * k}.weight": (nout, nin), f"{2 * k}.bias": (nout,)}
    return shapes
