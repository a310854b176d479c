"""The package's own exceptions."""


class TraceError(RuntimeError):
    """A function did something that compiled code could not repeat faithfully."""


class Declined(TraceError):
    """`jit` leaves such a call to run eagerly. If it is `lasting`, other numbers would not help."""

    lasting = True


class WantsSubstitutes(TraceError):
    """A first trace has met SciPy's own code, which would take its arrays entry by entry."""


class DivergenceError(ArithmeticError):
    """Training reached an inf or a NaN. The model holds the last finite weights."""
