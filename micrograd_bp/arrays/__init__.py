"""NumPy's protocols, as scalar code on Values. Each table of functions registers itself."""

from . import algebra, building, decompositions, linalg, ordering, reductions  # noqa: F401
from .dispatch import FUNCTIONS, RULES, call_function, call_ufunc
from .value_array import ValueArray, as_array

__all__ = ["FUNCTIONS", "RULES", "ValueArray", "as_array", "call_function", "call_ufunc"]
