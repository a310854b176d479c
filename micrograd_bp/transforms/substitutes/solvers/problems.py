"""What SciPy is asked to solve, from floats to floats. Eager and compiled calls share these.

The user's function comes as a `Field`, f(t, y; θ), where θ is all that it captures or is passed.
The derivative of an integral or of an ODE's solution solves the same problem for a larger y.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ....data.ndarrays import Array

# For each order of derivative, the positions in [*θ, *y₀] that it is taken by.
Ways = tuple[tuple[int, ...], ...]
# It also gives a mode, which changes where f, or one of its lower derivatives, takes a branch.
System = Callable[[float, Array], tuple[Array, object]]

NEAR = 2.0**-49  # of the larger limit: a few roundings
_JUMP = (
    "the function jumps at a point that moves with the parameters, or has a corner there and is "
    "differentiated twice. Integrate each piece apart, with that point as a limit, or smooth it"
)


# Ops that branch without a comparison, each with an op on its operands that tells the branch.
BRANCHES = {"absolute": "sign_bit", "arctan2": "sign_bit"}
BRANCHES |= dict.fromkeys(["remainder", "fmod"], "floor_divide")


class Field(Protocol):
    @property
    def size(self) -> int:
        """Of θ."""

    def system(self, ways: Ways) -> System:
        """With one more way, y is followed by its tangent for each position, and so is f."""


@dataclass(frozen=True)
class Problem:
    """Two that are made alike are equal, as the graphs that hold them must be."""

    name: str
    roles: tuple[str, ...]  # SciPy's names for the fields
    pickled: bytes  # its other options

    has_derivative = False  # of the first result, which then has a row for each time

    def solve(self, fields: Sequence[Field], start: Array, *data: Array) -> tuple[Any, ...]:
        raise NotImplementedError

    def solve_tangents(self, f: Any, start: Array, scales: Array, *data: Array) -> Array:
        """`scales` are the factors for the absolute tolerance."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        return pickle.loads(self.pickled)  # type: ignore[no-any-return]

    def failure(self, why: object) -> RuntimeError:
        return RuntimeError(f"{self.name} gives no derivative here: {' '.join(str(why).split())}")

    def tangents(self, field: Field, ways: Ways, inputs: Array, *data: Array) -> Array:
        """For each time, the y of `field.system(ways)`. `inputs` are θ and y₀."""
        start = inputs[field.size :]
        n, scales = len(start), np.ones(len(start))
        for way in ways:
            lower, seeds = len(start), np.zeros((len(way), len(start)))
            seeds[:, :n] = np.subtract(way, field.size)[:, None] == np.arange(n)
            start = np.append(start, seeds)
            scales = np.outer([1, *1 / np.maximum(1, abs(inputs[list(way)]))], scales).ravel()
        found = self.solve_tangents(
            self._smooth(field.system(ways), lower, data[0]), start, scales, *data
        )
        if not np.isfinite(found).all():
            raise self.failure("the function's own derivative is not finite on the way")
        return found

    def _smooth(self, system: System, count: int, ends: Array) -> Callable[[float, Array], Array]:
        """It raises if the first `count` results jump where the mode changes, within the `ends`."""
        near = NEAR * np.abs(ends[np.isfinite(ends)]).max(initial=0.0)
        low, high = float(ends.min() + near), float(ends.max() - near)
        last: Any = None
        crossed = set[tuple[object, object]]()

        def f(t: float, y: Array) -> Array:
            nonlocal last
            found, mode = system(t, y)
            if not low <= t <= high:
                mode = system(t := min(max(t, low), high), y)[1]
            if last and mode != last[2] and (last[2], mode) not in crossed:
                crossed.update([(last[2], mode), (mode, last[2])])
                if _jumps(system, np.append(last[0], last[1]), np.append(t, y), count):
                    raise self.failure(_JUMP)
            last = t, y.copy(), mode
            return found

        return f


def _jumps(system: System, a: Array, b: Array, count: int) -> bool:
    """Each change of mode between two points is found by bisection, and its sides compared."""

    def at(share: float) -> tuple[Array, object]:
        point = a + share * (b - a)
        found, mode = system(point[0], point[1:])
        return found[:count], mode

    low, before, end = 0.0, at(0.0), at(1.0)
    scale = abs(before[0]) + abs(end[0])
    while before[1] != end[1] and low < 1:
        high, after = 1.0, end
        while high - low > 2.0**-44:
            if (found := at(middle := (low + high) / 2))[1] == before[1]:
                low, before = middle, found
            else:
                high, after = middle, found
        if (abs(after[0] - before[0]) > 1e-5 * (scale + abs(before[0]))).any():
            return True
        low, before = high, after
    return False


def _plain(field: Field, shape: Any = (-1,)) -> Callable[[float, Array], Array]:
    system = field.system(())
    return lambda t, y: system(t, y)[0].reshape(shape)


class Integral(Problem):
    """Its y is one number, which f does not read. The data are the limits, and any breakpoints."""

    has_derivative = True

    def solve(self, fields: Sequence[Field], start: Array, *data: Array) -> tuple[Any, ...]:
        f = _plain(fields[0])
        value, error, info = self._quad(lambda x: f(x, start).item(), self.options, *data)
        return np.array([[value]]), np.array([error, info["neval"]])

    def solve_tangents(self, f: Any, start: Array, scales: Array, *data: Array) -> Array:
        """A slope may be one narrow peak, so its pieces are those that the value has needed."""
        rows, options, (a, b) = dict[float, Array](), self.options, data[0]
        absolute, relative = (options.get(name, 1.49e-8) for name in ("epsabs", "epsrel"))

        def entry(k: int, x: float) -> float:
            return rows[x][k] if x in rows else rows.setdefault(x, f(x, start))[k]  # type: ignore[no-any-return]

        found = [self._quad(partial(entry, 0), options, *data)[0]]
        cuts = [] if "weight" in options else [*sorted(rows)[42:-21:42], *np.ravel(data[1:])]
        cuts = sorted((x for x in cuts if min(a, b) < x < max(a, b)), reverse=bool(a > b))
        pieces = list(map(np.array, pairwise([a, *cuts, b])))
        for k, scale in enumerate(scales[1:], 1):  # 0 could never meet a relative tolerance
            options["epsabs"] = scale * max(absolute, relative * abs(found[0])) / len(pieces)
            found.append(sum(self._quad(partial(entry, k), options, x)[0] for x in pieces))
        return np.array([found])

    def _quad(self, f: Any, options: dict[str, Any], limits: Array, *points: Array) -> Any:
        quad, named = sys.modules["scipy.integrate"].quad, {"points": points[0]} if points else {}
        found = quad(f, *limits, full_output=1, **named, **options)
        if len(found) > 3 or not np.isfinite(found[0]):
            raise self.failure(found[3] if found[3:] else f"the integral is {found[0]}")
        return found


@dataclass(frozen=True)
class Flow(Problem):
    """The data are the span, and the times to report at."""

    reads: str = "t_eval"  # or "dense", or the solver's own "steps"

    has_derivative = True

    def solve(self, fields: Sequence[Field], start: Array, *data: Array) -> tuple[Any, ...]:
        options = self.options
        options |= {
            role: _plain(x, (-1, len(start)))
            for role, x in zip(self.roles[1:], fields[1:], strict=True)
        }
        return self.run(_plain(fields[0]), start, options, self.reads, *data)[:2]

    def solve_tangents(self, f: Any, start: Array, scales: Array, *data: Array) -> Array:
        of_jacobian = ("jac", "jac_sparsity", "lband", "uband", "ml", "mu")
        options = {key: x for key, x in self.options.items() if key not in of_jacobian}
        is_odeint = self.name == "odeint"
        for key, usual in (("rtol", 1e-3), ("atol", 1e-6)):
            given = options.get(key, 1.49012e-8 if is_odeint else usual)
            options[key] = np.resize(given, len(start)) if np.ndim(given) else given
        # The error is a mean over all entries, in which the small ones would hide the others'.
        options["rtol"] = np.maximum(options["rtol"] / 2, 3e-14)
        options["atol"] = options["atol"] / 2 * scales
        if is_odeint:
            options["mxstep"] = 10 * (options.get("mxstep") or 500)
        return self.run(f, start, options, self.reads.replace("steps", "t_eval"), *data)[0]  # type: ignore[no-any-return]

    def run(
        self, f: Any, start: Array, options: Any, reads: str, span: Array, times: Array
    ) -> tuple[Any, ...]:
        """The rows, the counts of evaluations, and the times."""
        scipy = sys.modules["scipy.integrate"]
        if self.name == "odeint":
            rows, info = scipy.odeint(f, start, times, tfirst=True, full_output=True, **options)
            if not info["message"].startswith(("Integration successful", "Nothing was done")):
                raise self.failure(info["message"])
            return rows, np.zeros(3), times
        options |= {"t_eval": {"t_eval": times}, "dense": {"dense_output": True}}.get(reads, {})
        found = scipy.solve_ivp(f, span, start, **options)
        if not found.success:
            raise self.failure(found.message)
        rows = (found.sol(times) if reads == "dense" else found.y).T
        return rows, np.array([found.nfev, found.njev, found.nlu], float), found.t


class Steps(Flow):
    """The times that `solve_ivp` chooses."""

    has_derivative = False

    def run(self, *args: Any) -> Any:
        return super().run(*args)[2:]


@dataclass(frozen=True)
class Root(Problem):
    """It gives the root, the inverse of f's Jacobian there, f's value, and some counts."""

    places: tuple[str, ...]  # SciPy's names for the data

    def solve(self, fields: Sequence[Field], start: Array, *data: Array) -> tuple[Any, ...]:
        n, is_system = len(start), self.name in ("fsolve", "root")

        def function(k: int) -> Any:
            f = _plain(
                fields[k], (-1, n) if k and is_system else (-1,) if is_system or n > 1 else ()
            )
            return lambda x: f(0.0, np.ravel(x).astype(float))[()]

        named = {role: function(k) for k, role in enumerate(self.roles)} | self.options
        named |= {name: x[()] for name, x in zip(self.places, data, strict=True)}
        if self.name not in ("root", "root_scalar"):
            named["full_output"] = True
        x, counts = self._read(getattr(sys.modules["scipy.optimize"], self.name)(**named))
        return (x := np.ravel(x)), *self._inverse(fields[0], x, is_system), np.array(counts, float)

    def _read(self, found: Any) -> tuple[Any, list[int]]:
        """The root; and the iterations, evaluations and status."""
        if self.name == "fsolve":
            x, info, status, why = found
            succeeded, counts = status == 1, [0, info["nfev"], 1]
        elif self.name == "root":
            x, succeeded, why = found.x, found.success, found.message
            counts = [found.get(key, 0) for key in ("nit", "nfev", "status")]
        elif hasattr(found, "zero_der"):  # Newton's method on an array
            x, succeeded, why, counts = found.root, found.converged.all(), "no convergence", [0] * 3
        else:
            found = found if self.name == "root_scalar" else found[1]
            x, succeeded, why = found.root, found.converged, found.flag
            counts = [found.iterations, found.function_calls, 0]
        if not succeeded:
            raise self.failure(why)
        return x, counts

    def _inverse(self, field: Field, x: Array, is_system: bool) -> tuple[Array, Array]:
        """Unless it `is_system`, each entry has its own equation, and the inverse is a row."""
        n = len(x)
        seeds = np.eye(n) if is_system else np.array([np.ones(n), 1 + np.arange(n) * 0.618 % 1])
        system = field.system(((field.size,) * len(seeds),))

        def linear(x: Array) -> tuple[Any, Any]:
            rows = system(0.0, np.append(x, seeds))[0].reshape(1 + len(seeds), -1)
            is_apart = is_system or np.allclose(rows[2], rows[1] * seeds[1], 1e-9, 0, True)
            if rows.shape[1] != n or not is_apart:
                raise self.failure("it needs one equation for each unknown")
            return rows[0][:, None], rows[1:].T[None] if is_system else rows[1][:, None, None]

        residual, slopes = linear(x)
        singular = self.failure("the root is singular, as a double root is")
        try:
            inverse = np.linalg.inv(slopes)
            condition = abs(np.linalg.eigvals(abs(inverse) @ abs(slopes))).max()
            step = (inverse @ residual.reshape(len(slopes), -1, 1)).ravel()
            # Near a multiple root, each of Newton's steps changes the Jacobian by a fixed share.
            beside = linear(x - step - np.copysign(1e-8 * x, step))[1]
            drift = abs(np.linalg.eigvals(inverse @ (beside - slopes))).max()
        except np.linalg.LinAlgError:
            raise singular from None
        if condition > 1e12 or drift > 0.2:
            raise singular
        options = self.options | self.options.get("options", {})
        usual = 2e-12 if {"a", "bracket"}.intersection(self.places) else 1e-7
        tolerance = max([usual, *(x for key, x in options.items() if "tol" in key and x)])
        if (abs(step) > 1e-4 * abs(x) + 100 * tolerance * (1 + abs(x))).any():
            raise self.failure("the function is not 0 where the search ended, perhaps at a jump")
        return inverse[0] if is_system else inverse.ravel(), residual.ravel()
