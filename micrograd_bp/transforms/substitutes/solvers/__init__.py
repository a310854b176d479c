"""SciPy's solvers, on functions that hold Values. SciPy does all the solving, on floats."""

from .calls import INTEGRALS, ROOTS, substitute

__all__ = ["INTEGRALS", "ROOTS", "substitute"]
