"""SciPy's signatures, and what each call's result owes to its limits and its parameters."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ...._support import hooks
from ....arrays import entries
from ....arrays.value_array import as_array, each, fixed, holds_values
from ....pytree import flatten, unflatten
from ...loops import vmap
from ..buffers import has_values
from ..operands import bare, is_varying, operand
from . import eager
from .eager import Callback
from .problems import NEAR, Flow, Integral, Problem, Root, Steps

Function = Callable[..., Any]
Given = dict[str, Any]  # the arguments by name, but for those that are None

_signature = cache(inspect.signature)


class _Varies(Exception):
    """A solver's function has used a Value, or data that a trace follows."""


def substitute(original: Function, rule: Function) -> Function:
    def call(*args: Any, **options: Any) -> Any:
        if hooks.building_graph.get() is None:
            return original(*args, **options)
        bound = _signature(original).bind(*args, **options)
        given = dict(bound.arguments)
        if original.__name__ == "solve_ivp":
            given |= given.pop("options", {})
        role, function = next(iter(given.items()))
        if not is_varying(list(given.values())):
            bound.arguments[role] = partial(_watched, function)
            with suppress(_Varies):
                return original(*bound.args, **bound.kwargs)
        if not callable(function):
            raise TypeError(f"{original.__name__} needs a Python function to take Values")
        return rule(original.__name__, {key: x for key, x in given.items() if x is not None})

    return call


def _watched(function: Function, *args: Any) -> Any:
    if arrays := hooks.traced_arrays():
        before = arrays.progress()
        result = function(*args)
        varies = arrays.progress() != before
    else:
        observer = eager.Observer({})
        result, varies = observer.run(0, function, *args), bool(observer.met)
    if varies or is_varying(result):
        raise _Varies
    return result


def _solve(
    problem: Problem, callbacks: Sequence[Callback], start: Any, data: Sequence[Any], shapes: Any
) -> list[Any]:
    if arrays := hooks.traced_arrays():
        return arrays.solve(problem, callbacks, start, data, shapes)
    return eager.solve(problem, callbacks, start, data)


def _pickled(name: str, given: Given, *no_rule: str) -> bytes:
    for option in no_rule:
        if (x := given.pop(option, None)) is not None and x is not False and x != []:
            raise TypeError(f"{name} does not take Values with {option}=, which has no rule here")
    leaves, tree = flatten(given)
    numbers = (fixed(x) if is_varying(x) else x for x in leaves)
    return pickle.dumps(unflatten(tree, numbers))


def _extra(given: Given) -> tuple[Any, ...]:
    args = given.pop("args", ())
    return args if isinstance(args, tuple) else (args,)


def _root(name: str, given: Given) -> Any:
    """By the implicit function theorem. Each of Newton's steps gains one order of derivatives."""
    args, wants_more, first = _extra(given), given.pop("full_output", False), next(iter(given))
    shape = np.shape(given["x0"]) if name in ("newton", "fsolve", "root") else ()
    n, is_system = int(np.prod(shape)), name in ("fsolve", "root")
    if name == "fsolve" or (
        name == "root" and given.get("method", "hybr").lower() in ("hybr", "lm")
    ):
        shape = (n,)
    functions = {
        key: given.pop(key) for key in list(given) if callable(given[key]) and key != "callback"
    }
    if joined := [key for key in ("jac", "fprime", "fprime2") if given.pop(key, False)]:
        whole, roles = (
            functions[first],
            [first, *(["fprime", "fprime2"] if "fprime2" in joined else joined)],
        )
        functions = {key: lambda *xs, k=k: whole(*xs)[k] for k, key in enumerate(roles)}
    callbacks = [lambda _, x, f=f: f(x.reshape(shape)[()], *args) for f in functions.values()]
    places: Given = {
        key: operand(given.pop(key)) for key in ("a", "b", "bracket", "x0", "x1") if key in given
    }
    for key in {"x0", "x1"}.intersection(places):
        places[key] = places[key].reshape(n if is_system or n > 1 else ())
    problem = Root(name, tuple(functions), _pickled(name, given, "callback"), tuple(places))
    shapes = [(n,), (n, n) if is_system else (n,), (n,), (3,)]
    x, inverse, residual, counts = _solve(
        problem, callbacks, np.zeros(n), [*places.values()], shapes
    )
    for _ in range(max(1, hooks.order.get() + bool(hooks.traced_arrays()))):
        found = as_array(operand(callbacks[0](0.0, x.copy()))).ravel()
        change = found - each(entries.detach, found)
        x = x - (inverse @ change if is_system else inverse * change)
    x, (iterations, calls, status) = x.reshape(shape)[()], counts.astype(int)
    scipy, message = sys.modules["scipy.optimize"], "The solution converged."
    if name == "root":
        facts = {"nfev": calls, "nit": iterations, "status": status, "message": message}
        return scipy.OptimizeResult(x=x, fun=residual, success=True, **facts)
    if name == "fsolve":
        return (x, {"nfev": calls, "fvec": residual}, 1, message) if wants_more else x
    if n > 1 and wants_more:
        return x, np.ones(shape, bool), np.zeros(shape, bool)
    results = scipy.RootResults(x, iterations, calls, 0, given.get("method", name))
    return results if name == "root_scalar" else (x, results) if wants_more else x


def _moved(name: str, f: Callback, ends: Any, t: Any, y: Any, sign: int) -> Any:
    """`y` after one step along f, from the number of `t` to the Value `t`, or with −1 back again.

    The step's length is 0, so its derivatives are exact up to the order of the method. f is read
    just within the `ends`, since it may jump there.
    """
    h, order = sign * (t - entries.detach(t)), hooks.order.get()
    a, b = (np.where(np.isfinite(x), x, np.sign(x) * (1 + 2 * abs(t))) for x in ends)
    t = t + entries.detach(bare(np.sign(a + b - 2 * t) * NEAR * np.maximum(abs(a), abs(b))))
    if order > 4:
        raise TypeError(f"{name} gives up to four derivatives by a time or a limit")

    def step(share: float, slope: Any) -> Any:
        return y + each(entries.chain, share * h, slope)

    def slope(t: Any, y: Any) -> Any:
        return operand(f(t, y.copy())).ravel()

    if order < 2 and not hooks.traced_arrays():
        return step(1, slope(np.float64(t._data), y))
    t = entries.detach(t) if sign > 0 else t
    k2 = slope(t + h / 2, step(0.5, k1 := slope(t, y)))
    k4 = slope(t + h, step(1, k3 := slope(t + h / 2, step(0.5, k2))))
    return step(1, (k1 + 2 * k2 + 2 * k3 + k4) / 6)


def _quad(name: str, given: Given) -> Any:
    func, args, wants_more = given.pop("func"), _extra(given), given.pop("full_output", False)
    a, b = bare(given.pop("a")), bare(given.pop("b"))
    if "weight" in given and has_values([a, b, given.get("wvar")]):
        raise TypeError("quad does not take Values as wvar, or as limits with weight=")
    data = [
        operand([a, b]),
        *([operand(given.pop("points"))] if len(given.get("points", ())) else []),
    ]

    def f(t: Any, _: Any) -> Any:
        return func(t, *args)

    problem = Integral(name, ("func",), _pickled(name, given, "complex_func"))
    (y,), (error, calls) = _solve(problem, [f], np.zeros(1), data, [(1, 1), (2,)])
    for limit, sign in ((a, -1), (b, 1)):
        y = _moved(name, f, (a, b), limit, y, sign) if has_values(limit) else y
    return (y[0], error, {"neval": calls.astype(int)}) if wants_more else (y[0], error)


def _flow(problem: Flow, fs: list[Callback], y0: Any, span: Any, times: Any) -> tuple[Any, Any]:
    """A row for each of `times`, and the counts of evaluations."""
    if has_values(span[0]):
        y0 = _moved(problem.name, fs[0], span, span[0], as_array(y0), -1)
    data = [operand(span), operand(times)]
    rows, counts = _solve(problem, fs, y0, data, [(len(times), len(y0)), (3,)])
    move = partial(_moved, problem.name, fs[0], span, sign=1)
    if hooks.traced_arrays() and holds_values(data[1]) and type(times) is not list:
        return vmap(move)(data[1], rows), counts
    for k, t in enumerate(times) if holds_values(data[1]) else ():
        rows[k] = move(t, rows[k]) if has_values(t) else rows[k]
    return rows, counts


def _state(name: str, y0: Any) -> Any:
    if np.ndim(y0 := np.atleast_1d(operand(y0))) != 1:
        raise ValueError(f"{name} needs an initial state with one axis, got shape {y0.shape}")
    return y0


def _odeint(name: str, given: Given) -> Any:
    args, wants_more, is_t_first = (
        _extra(given),
        given.pop("full_output", 0),
        given.pop("tfirst", 0),
    )
    y0, times = _state(name, given.pop("y0")), given.pop("t")
    times = times if type(times) is list else operand(times)
    functions = {role: given.pop(role) for role in ("func", "Dfun") if role in given}
    fs: list[Function] = [
        lambda t, y, f=f: f(t, y, *args) if is_t_first else f(y, t, *args)
        for f in functions.values()
    ]
    problem = Flow(name, tuple(functions), _pickled(name, given))
    rows = _flow(problem, fs, y0, [times[0], times[-1]], times)[0]
    return (rows, {"message": "Integration successful."}) if wants_more else rows


def _solve_ivp(name: str, given: Given) -> Any:
    """The times that the solver chooses count as constants."""
    args, is_dense = tuple(given.pop("args", ())), given.pop("dense_output", False)
    y0, span = _state(name, given.pop("y0")), list(map(bare, given.pop("t_span")))
    functions = {role: given.pop(role) for role in ("fun", "jac") if callable(given.get(role))}
    fs: list[Function] = [lambda t, y, f=f: f(t, y, *args) for f in functions.values()]
    if given.pop("vectorized", False):
        fs[0] = lambda t, y: functions["fun"](t, y[:, None], *args)
    times = given.pop("t_eval", None)
    problem = Flow(name, tuple(functions), _pickled(name, given, "events"))
    if times is None:
        steps = Steps(name, problem.roles, problem.pickled, "steps")
        (inner,) = _solve(steps, fs, y0, [operand(span), np.zeros(1)], None)
        times = [span[0], *inner[1:-1], span[1]] if has_values(span) else inner
        rows, counts = _flow(replace(problem, reads="steps"), fs, y0, span, times)
    else:
        rows, counts = _flow(
            problem, fs, y0, span, times if type(times) is list else operand(times)
        )

    def dense(t: Any) -> Any:
        found = _flow(replace(problem, reads="dense"), fs, y0, span, np.atleast_1d(operand(t)))[0]
        return found.T if np.ndim(t) else found[0]

    facts = dict(zip(("nfev", "njev", "nlu"), counts.astype(int), strict=True))
    facts |= {"status": 0, "success": True, "message": "The end of the interval was reached."}
    return sys.modules["scipy.optimize"].OptimizeResult(
        t=operand(times).copy(),
        y=rows.T,
        sol=dense if is_dense else None,
        t_events=None,
        y_events=None,
        **facts,
    )


_BRACKETING = ("bisect", "brenth", "brentq", "ridder", "toms748")
ROOTS = dict.fromkeys([*_BRACKETING, "fsolve", "newton", "root", "root_scalar"], _root)
INTEGRALS = {"quad": _quad, "odeint": _odeint, "solve_ivp": _solve_ivp}
