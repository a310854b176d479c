"""Where a decomposition is not unique. What a gradient does there decides whether it is right.

So such results are nodes that look at the gradient when it arrives, and raise unless it is the same
for every choice that LAPACK could have made. Compiled code leaves them to an eager call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .._support.hooks import traced_arrays
from ..engine import Value, make_node, topological
from ..op_table import FirstOrder
from .value_array import as_array, packed

_REPEATED = (
    "an eigenvalue or a singular value is repeated, and the result tells its copies apart, or uses "
    "their vectors. Use a symmetric function of the values, or solve, slogdet or expm"
)
_VANISHING = "a singular value is 0, where it has a corner and its vector is arbitrary"


def _checked(numbers: Any, inputs: Any, why: str, allows: Callable[[Any], bool]) -> Any:
    """Values with these `numbers`, whose gradient goes no further, and must be one it `allows`."""
    if arrays := traced_arrays():
        arrays.decline(why)
    seeds = np.zeros(np.shape(numbers))

    def check(_: Value) -> None:
        found, seeds[...] = seeds.copy(), 0
        if found.any() and not allows(found):
            raise LinAlgError(f"there is no derivative to give here: {why}")

    def note(k: int, node: Value) -> None:
        seeds.flat[k] = node.grad

    values = tuple(x for x in as_array(inputs).flat if isinstance(x, Value))
    call = make_node(FirstOrder(check, why), values, (*(x._data for x in values), 0.0))
    return packed(
        (
            make_node(FirstOrder(partial(note, k), why), (call,), (0.0, number))
            for k, number in enumerate(np.ravel(numbers).tolist())
        ),
        seeds.shape,
    )


def unknown(numbers: Any, inputs: Any, why: str) -> Any:
    """Values that no gradient may reach."""
    return _checked(numbers, inputs, why, lambda _: False)


def is_still(part: Any, whole: Any) -> bool:
    """Whether `part` stays put beside `whole`, when all leaves move in a generic direction."""
    tangents, seen = dict[Value, float](), set[Value]()

    def speed(x: Any) -> float:
        for node in topological(x, seen) if isinstance(x, Value) else ():
            if not node._inputs:
                tangents[node] = (1 + len(tangents) * 0.618 % 1) * (abs(node._data) or 1)
            elif (partials := node._rule.partials) is None:
                tangents[node] = np.nan
            else:
                pairs = zip(node._inputs, partials(*node._numbers), strict=True)
                tangents[node] = sum(d * tangents[y] for y, d in pairs if isinstance(y, Value))
        return abs(tangents[x]) if isinstance(x, Value) else 0.0

    own, others = (np.max(list(map(speed, np.ravel(x)))) for x in (part, whole))
    return bool(own <= 1e-12 * others)


def repeated(e: Any, ties: Any, shifts: Any, turned: Any) -> tuple[Any, Any]:
    """The eigenvalues' `shifts` under `e` and the eigenvectors, checked where they are tied."""
    shifts = as_array(shifts).copy()
    for at in np.ndindex(ties.shape[:-1]):
        labels = np.cumsum(~ties[at])
        for label in np.unique(labels[ties[at]]):
            own = np.flatnonzero(labels == label)
            block = e[at][np.ix_(own, own)]
            rows = 1 + (turned is not None) * len(labels)
            allows = partial(_is_invariant, block, e[at], own)
            zeros = _checked(np.zeros((rows, len(own))), block, _REPEATED, allows)
            shifts[at][own] += zeros[0]
            if turned is not None:
                turned[at][:, own] += zeros[1:]
    return shifts, turned


def _is_invariant(block: Any, e: Any, own: Any, seeds: Any) -> bool:
    values, vectors = seeds[0], seeds[1:]
    if vectors.any():
        within = vectors[own]
        if abs(within - within.T).max() > 1e-9 * abs(vectors).max():  # it prefers some basis
            return False
    elif np.ptp(values) <= 1e-6 * abs(values).max():
        return True
    return is_still(block - block[0, 0] * np.eye(len(own)), e)  # the copies move as one


def vanishing(moved: Any, left: Any, s: Any, zero: Any, values: Any, thin: Any) -> tuple[Any, Any]:
    """The singular `values` and `thin` left vectors, checked where a value is `zero`."""
    for at in np.ndindex(zero.shape[:-1]):
        if (own := zero[at]).any():
            kept, null = left[at][:, ~own], moved[at][:, own]
            stays = partial(is_still, null - kept @ (kept.T @ null), moved[at])
            values[at][own] = _checked(s[at][own], null, _VANISHING, lambda _, f=stays: f())  # type: ignore[misc]
            if thin is not None:
                thin[at][:, own] = unknown(left[at][:, own], null, _VANISHING)
    return values, thin
