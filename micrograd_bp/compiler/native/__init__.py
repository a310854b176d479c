"""The machine code: one interpreter for every tape, compiled once by Numba and cached on disk."""
