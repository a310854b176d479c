"""Substitutes for the calls that never ask a Value: `math`, `float`, float buffers and SciPy."""
