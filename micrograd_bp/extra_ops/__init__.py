"""The entries of the op table that the lesson in `ops` does not need.

A traced derivative has the marks of `singularities` as nodes only if its graph has a root or a
pole, and only strict code computes them. A compiled call passes marks from its outputs to its
inputs. A tape's backward pass has none.
"""
