"""The first stage: runs the user's Python, and records a graph that is true to it.

A Value is its own tracer. A `NumberTracer` stands for an int, a float or a bool, and an
`ArrayTracer` for an array, whose shapes, strides and dtypes NumPy works out on arrays with no
memory. What a tracer cannot follow raises a `Fallback`, which names what the next trace omits.

A check that should hold, such as an index being in range, is assumed. If its guard fails, the next
trace evaluates it, and raises what NumPy would. If a plain run on the real variables differs from
one on their copy, the real ones are traced, with every variable of the function's modules guarded.
"""
