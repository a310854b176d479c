"""Proofs of gradients: against the matrix formulas, and against finite differences."""
