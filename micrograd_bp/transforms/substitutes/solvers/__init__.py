"""SciPy's solvers, on functions that hold Values. SciPy does all the solving, on floats.

Eagerly, the derivatives are joined to the parameters as a Taylor polynomial. In a trace, a call is
one node, whose derivative is another such node. A root needs no rule: it gets Newton steps whose
value is 0, and each makes one more order of derivatives right.
"""

from .calls import INTEGRALS, ROOTS, substitute

__all__ = ["INTEGRALS", "ROOTS", "substitute"]
