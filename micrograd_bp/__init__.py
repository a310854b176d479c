"""Scalar reverse-mode autodiff that you can read, draw, prove and run at native speed."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from . import losses
from .activations import Gaussian
from .engine import Value
from .errors import DivergenceError, TraceError
from .functions import array, dot, logsumexp, maximum, minimum, softmax, take, where
from .nn import MLP, Layer, Module, Neuron

if TYPE_CHECKING:
    from . import analytic, viz
    from .checks.crosscheck import cross_check
    from .checks.finite_differences import gradcheck
    from .checks.worked import explain
    from .compiler.jitted import jit
    from .derivatives import evaluate, grad, hessian, jacobian, value_and_grad
    from .grnn import GRNN
    from .optim import SGD, Adam
    from .storage import load, save
    from .training.history import History
    from .training.inference import objective, predict
    from .training.loop import train

__all__ = [
    "GRNN",
    "MLP",
    "SGD",
    "Adam",
    "DivergenceError",
    "Gaussian",
    "History",
    "Layer",
    "Module",
    "Neuron",
    "TraceError",
    "Value",
    "analytic",
    "array",
    "cross_check",
    "dot",
    "evaluate",
    "explain",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jit",
    "load",
    "logsumexp",
    "losses",
    "maximum",
    "minimum",
    "objective",
    "predict",
    "save",
    "softmax",
    "take",
    "train",
    "value_and_grad",
    "viz",
    "where",
]

# Loaded at first use, so that the core needs neither NumPy, Numba nor Graphviz.
_LAZY = {
    "analytic": ["analytic"],
    "viz": ["viz"],
    "checks.crosscheck": ["cross_check"],
    "checks.finite_differences": ["gradcheck"],
    "checks.worked": ["explain"],
    "compiler.jitted": ["jit"],
    "derivatives": ["evaluate", "grad", "hessian", "jacobian", "value_and_grad"],
    "grnn": ["GRNN"],
    "optim": ["SGD", "Adam"],
    "storage": ["load", "save"],
    "training.history": ["History"],
    "training.inference": ["objective", "predict"],
    "training.loop": ["train"],
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        for path, names in _LAZY.items():
            if name in names:
                module = _import_module(f".{path}", __name__)
                globals()[name] = module if path == name else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
