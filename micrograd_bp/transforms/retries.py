"""A function that refuses Values is run again, on a private copy with substitutes.

The real function then runs once on floats. So it has the effects that its author meant, and it
shows that the substitutes gave the right number.
"""

from __future__ import annotations

import copy as copying
from collections.abc import Callable
from functools import partial
from typing import Any

from .._support.hooks import order
from ..borrowing import within
from ..captured import nodes
from ..captured.copying import Copy, harmlessly, is_about_writing, is_alone
from ..captured.fingerprints import position_of, rewind, state_of
from ..captured.reach import Reach
from ..captured.readings import Node
from ..errors import TraceError
from ..pytree import flatten, leaves, map_node_types, unflatten
from ..user_lines import defined_at, describe, raised_at
from . import floats
from .blocks import flat
from .substitutes.buffers import Buffer
from .substitutes.namespaces import Muting, Substitution

_MOST_KEPT = 256
_HOLDS_VALUES = (
    "it holds Values, changes something that it captures, and calls math, float or SciPy. Those "
    "take Values only on a copy, where the change would be lost. Return it instead, with has_aux"
)
_SPOILT = (
    "it changed a captured array in place, and then refused a Value. That change cannot be undone. "
    "Change a copy of the array, or make the change outside the function"
)

_substitutions: dict[Any, Substitution | None] = {}  # None for a function that has needed none


def run(derivative: Any, point: Any, nested: bool) -> Any:
    """The outcome of `derivative.run`, with substitutes if it needs them."""
    key = floats.key_of(roots := derivative.roots(point))
    if substitution := _substitutions.get(key):
        return _substituted(derivative, point, nested, substitution)
    if len(_substitutions) > _MOST_KEPT:
        _substitutions.clear()
    before = None if key in _substitutions else _Snapshot(roots)
    try:
        outcome = derivative.run(point, nested)
    except TraceError:
        raise
    except Exception as error:  # SciPy's C code refuses a Value with errors of every kind
        refusal = error
    else:
        _substitutions[key] = None
        return outcome

    def is_refused(copy: Copy) -> bool:
        try:
            derivative.of(copy(roots[0])).run(point.on(copy), nested)
        except Exception as error:
            if is_about_writing(error) and not copy.writable:
                raise  # for a copy that may be written
            return True
        return False

    snapshot = before or _Snapshot(roots)
    if not snapshot.undo(is_refused):  # by what the first run left behind, it goes another way
        raise refusal
    try:
        outcome = _substituted(derivative, point, nested, substitution := Substitution(), snapshot)
    except Exception as error:
        if not is_same(error, refusal):
            raise
    else:
        _substitutions[key] = substitution
        return outcome
    if snapshot.has_undone:  # the error is its own, so what it did before that must stand
        return derivative.run(point, nested)
    raise refusal


def _substituted(
    derivative: Any, point: Any, nested: bool, substitution: Substitution, first: Any = None
) -> Any:
    inner, reach = derivative.innermost, Reach(*derivative.roots(point), substitution=substitution)
    substitution.forget_arrays_outside(reach.nodes)

    def on(copy: Copy) -> Any:
        function, results = copy(derivative.function), []

        def noted(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            results.append(result)
            return result

        run = partial(derivative.of(noted).run_unchecked, point.on(copy), nested)
        outcome = within(order, order.get() + nested, run)  # Values may yet be backpropagated
        extras, nest = flatten(outcome.aux)
        tree, nest = map_node_types([outcome.tree, nest], copy.original)
        extras = [
            x.view(type(x).__base__) if type(x) is Buffer else copy.original(x) for x in extras
        ]
        outcome = outcome._replace(tree=tree, aux=unflatten(nest, extras), is_substituted=True)
        found = flat(leaves(results[0][0] if inner.has_aux else results[0]))
        return outcome, found, bool(reach.values and copy.changes())

    outcome, found, has_changed = harmlessly(reach, on)
    if first and first.has_spoilt_an_array:
        raise TypeError(describe(defined_at(derivative.function), _SPOILT))
    derivative.check_on_floats(point, [found], outcome.leaves, (), reach)
    try:
        expected = derivative.on_floats(point)
    except Exception:
        if not reach.values:
            raise
        if has_changed:
            raise TypeError(describe(defined_at(derivative.function), _HOLDS_VALUES)) from None
    else:
        run = derivative.on_copies(point)[1]
        floats.check_results(reach, run, derivative.primals(point), expected, found)
    return outcome


def is_same(error: BaseException, other: BaseException) -> bool:
    """Whether substitutes have made no difference to it."""
    first, second = (
        (type(x), str(x).split(". ")[0], raised_at(x, ("", 0))) for x in (error, other)
    )
    return first == second


class _Snapshot:
    """All that a function can reach, before a run that may be refused halfway."""

    has_undone = has_spoilt_an_array = False

    def __init__(self, roots: list[Any]) -> None:
        self._reach = Reach(*roots, substitution=Muting())
        self._generators = [
            (x, copying.deepcopy(x.target)) for x in self._reach.of(nodes.Generator)
        ]

    def undo(self, is_refused: Callable[[Copy], bool]) -> bool:
        """Take back what the refused run changed, which a second one on a copy shows.

        What another thread has changed too is left. Returns whether the second was refused too.
        """

        def again(copy: Copy) -> bool:
            if not is_refused(copy):
                return False
            own: dict[Node, set[Any]] = {}
            for node, key in copy.changes():
                own.setdefault(node, set()).add(key)
            for node, keys in own.items():
                self._restore(node, keys, copy)
            return True

        is_refused_again = harmlessly(self._reach, again)
        for node, old in self._generators if is_refused_again and is_alone() else ():
            self.has_undone |= state_of(node.target) != state_of(old)
            rewind(node.target, position_of(old))
        return is_refused_again

    def _restore(self, node: Node, keys: set[Any], copy: Copy) -> None:
        if isinstance(node, nodes.Array) and not node.target.dtype.hasobject:
            self.has_undone |= (is_known := bool(node.changes()))  # a bulky one was not copied
            self.has_spoilt_an_array |= not is_known
            if is_known:
                node.contents[0].restore()
        elif not isinstance(node, nodes.Foreign) and keys == {*node.changes()}:
            ours, real = (node.read(x).entries for x in (copy(node.target), node.target))
            if len(ours) == len(real):
                node.write(node.target, node.reading)
                self.has_undone = True
