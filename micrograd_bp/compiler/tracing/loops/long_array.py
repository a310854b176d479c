"""A long array in a trace. What NumPy does to each row is recorded on one generic row."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...._support.hooks import Long
from ....engine import Value
from ...ir.loops import Write, kind_of
from ...ir.reuse import in_pieces
from .. import spies, standins
from ..standin_arrays import on_entries
from . import views
from .context import LONG, SMALL
from .views import View

_WIDEST = 2_000  # entries in a row
_FEW = 256  # entries that may be read one by one from an array that is better unrolled whole
_MOST_READS = 5_000  # of short parts, which cost far more than those of an ordinary array


def _as_function(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(np, name)(self, *args, **options)


class LongArray(Long, NDArrayOperatorsMixin):
    """Its rows lie along `dim`. It starts as a `view`, or as the `cells` of its generic row."""

    __pandas_priority__ = 5_000
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, loops: Any, dim: int, view: View | None = None, cells: Any = None, rows: int = 0
    ) -> None:
        self.loops, self.dim, self.home = loops, dim, loops.level
        self._view, self._cells = view, cells
        self.shape = view.window.shape if view else _with(cells.shape, dim, rows)
        self.kind = view.kind if view else views.kind_of(loops, cells)
        self.is_argument = self.is_borrowed = False
        self._lent: list[weakref.ref[Any]] = []

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: np.dtype(object if self.kind is Value else self.kind))
    T = property(lambda self: np.transpose(self))
    real = property(lambda self: self)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        self.loops.recorder.printed = True
        return f"<an array of shape {self.shape}, in a trace>"

    @property
    def view(self) -> View:
        """In memory. A row that reads back only what it wrote there needs none in the end."""
        if self._view is None:
            loops, view = self.loops, views.blank(self.shape, self.dim, kind=self.kind)
            axis = loops.graph.axis(self.home, self.shape[self.dim])
            parts = view.along(self.dim, axis).writes(loops, axis, self._cells)
            parts = in_pieces(loops.graph, parts[0]) if len(parts) == 1 else parts
            self._view = view._replace(array=loops.graph.scatter(self.size, self.home, parts))
        return self._view

    def row(self, dim: int) -> Any:
        """The generic row along `dim`, for a loop that starts here."""
        loops = self.loops
        if self._cells is not None and (dim, loops.level) == (self.dim, self.home):
            return self._cells
        if self.size > _WIDEST * self.shape[dim]:
            loops.recorder.unfit(f"rows of more than {_WIDEST:,} entries")
        return self.view.along(dim, loops.axis(self.shape[dim])).load(loops)

    def flat(self, own: bool = False) -> int:
        """An array node with the entries in order. If `own`, it is no input or carry."""
        loops = self.loops
        is_own = kind_of(loops.graph.nodes[self.view.array]) == "scatter"
        if self.view.is_whole(loops) and (is_own or not own):
            return self.view.array
        parts = placed(loops, views.blank(self.shape), self)
        return loops.graph.scatter(self.size, loops.level, parts)  # type: ignore[no-any-return]

    def reshaped(self, change: Callable[[Any], Any]) -> Any:
        """What `change` makes of its shape, as an array that shares its entries."""
        view = self.view.reshaped(change)
        if view is None:
            view = views.blank(self.shape, 0, self.flat(), self.kind).reshaped(change)
            assert view
        rows, shape = self.shape[self.dim], view.window.shape
        if rows not in shape and view.window.size >= 0.8 * LONG:
            most = shape[self.dim] if len(shape) == self.ndim else max(shape)
            # u[1:-1] stays a loop, even if u is only just one.
            rows = most if most >= 0.8 * min(rows, LONG) else rows
        result = from_view(self.loops, view, rows, self.is_argument)
        if isinstance(result, LongArray):
            result.is_borrowed, result._lent = True, self._lent
        if isinstance(result, (LongArray, np.ndarray)):
            self._lent.append(weakref.ref(result))
        if isinstance(result, np.ndarray):
            result.flags.writeable = False  # it could not write through to us
        return result

    def become(self, other: Any) -> LongArray:
        """Take on the entries of `other`, as a change in place."""
        shared = self.is_borrowed or any(ref() is not None for ref in self._lent)
        if shared or self.is_argument or self.home != self.loops.level:
            self.loops.recorder.unfit("a change to a long array that another name shares")
        if other.shape != self.shape or (self.kind is not Value and other.kind is not self.kind):
            self.loops.recorder.unfit("a change in place to another shape or type")
        self.dim, self._view, self._cells = other.dim, other._view, other._cells
        return self

    def unrolled(self) -> Any:
        return _unrolled(self.loops, self.view, self.is_argument)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        self.is_borrowed = True
        cells = np.asarray(self.unrolled(), dtype)
        cells.flags.writeable = bool(copy)
        return cells

    def __iter__(self) -> Iterator[Any]:
        yield from self.unrolled()

    def __bool__(self) -> bool:
        return bool(self.unrolled())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        cells = self.unrolled()
        cells.flags.writeable = False  # as `sort` would change only this copy
        return getattr(cells, name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.loops.ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self.loops.function(function, args, options)

    def each(self, rule: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        return by_row(self.loops, rule, arrays, as_numbers=False)

    def __getitem__(self, key: Any) -> Any:
        key = _real(key)
        if all(x is None or x is ... or isinstance(x, (int, np.integer, slice)) for x in key):
            return self.reshaped(lambda w: w[key if any(x is ... for x in key) else (*key, ...)])
        return self.loops.gather(self, key)

    def __setitem__(self, key: Any, item: Any) -> None:
        loops, key = self.loops, _real(key)
        if len(key) == 1 and getattr(key[0], "dtype", None) == np.bool_ and not np.ndim(item):
            mask = key[0].reshape(key[0].shape + (1,) * (self.ndim - key[0].ndim))
            self.become(np.where(mask, item, self))
            return
        view = views.blank(self.shape, self.dim)
        part = None
        if all(x is None or x is ... or isinstance(x, (int, np.integer, slice)) for x in key):
            part = view.reshaped(lambda w: w[key if any(x is ... for x in key) else (*key, ...)])
        loops.stores += 1
        if not part or loops.stores > 32 or self.kind is not Value:
            loops.recorder.unfit("stores into a long array")
        assert part
        mask = np.zeros(self.shape, bool)
        mask[key] = True
        item = np.broadcast_to(item, part.window.shape)
        new = loops.graph.scatter(self.size, loops.level, placed(loops, part, item))
        self.become(np.where(mask, LongArray(loops, self.dim, view._replace(array=new)), self))

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)  # type: ignore[call-overload]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return np.ravel(self).copy()

    def copy(self, order: str = "C") -> LongArray:
        twin = LongArray(self.loops, self.dim, self.view)
        twin._cells = self._cells if self.home == twin.home else None
        return twin

    def astype(self, dtype: Any, **options: Any) -> Any:
        return by_row(self.loops, lambda cells: cells.astype(dtype), [self])

    sum, mean, max, min, var, std = map(_as_function, ("sum", "mean", "max", "min", "var", "std"))
    any, all, prod, cumsum, dot = map(_as_function, ("any", "all", "prod", "cumsum", "dot"))
    clip, round, ravel, squeeze = map(_as_function, ("clip", "round", "ravel", "squeeze"))
    argmax, argmin, swapaxes = map(_as_function, ("argmax", "argmin", "swapaxes"))


def _with(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def _real(key: Any) -> tuple[Any, ...]:
    return tuple(map(standins.pinned, spies.given(key if isinstance(key, tuple) else (key,))))


def from_view(loops: Any, view: View, rows: int = LONG, is_argument: bool = False) -> Any:
    """A long array if it has that many `rows` or is long anyway, and else its entries."""
    shape = view.window.shape
    if not view.window.size or not (rows in shape or max(shape, default=0) >= LONG):
        cells = _unrolled(loops, view, is_argument)
        return cells if shape else cells[()]
    result = LongArray(loops, shape.index(rows if rows in shape else max(shape)), view)
    result.is_argument = is_argument
    return result


def _unrolled(loops: Any, view: View, is_argument: bool) -> Any:
    if view.kind is not Value or (is_argument and loops.entries <= SMALL):
        loops.read += view.window.size * (not view.outer)
        if loops.read > _FEW:  # real data, or a plain tape, does this far better
            loops.recorder.unfit("a step that takes a long array's entries one by one")
    loops.reads += not loops.forks
    if loops.reads > _MOST_READS and loops.entries <= SMALL:
        loops.recorder.unfit("a Python loop over a long array's rows")
    loops.recorder.make_room(2 * view.window.size)
    return view.load(loops)


def as_long(loops: Any, x: Any, dim: int) -> LongArray:
    if isinstance(x, LongArray):
        return x
    if np.size(x) > 5_000 and np.asarray(x).dtype == object and loops.entries <= SMALL:
        loops.recorder.unfit(
            "a large array of Values beside a long one"
        )  # a tape multiplies faster
    return LongArray(loops, dim, views.of_array(loops, x))


def dense(x: Any) -> Any:
    return x.unrolled() if isinstance(x, LongArray) else x


def placed(loops: Any, target: View, piece: Any) -> list[Write]:
    """The writes that put `piece` in `target`."""
    shape = target.window.shape
    if not isinstance(piece, LongArray) and max(shape, default=0) < LONG:
        return target.writes(loops, loops.level, piece)
    piece = as_long(loops, piece, shape.index(max(shape)))
    axis = loops.axis(shape[piece.dim])
    return target.along(piece.dim, axis).writes(loops, axis, piece.row(piece.dim))


def by_row(loops: Any, rule: Callable[..., Any], xs: Sequence[Any], as_numbers: bool = True) -> Any:
    """`rule` on arrays that are broadcast together, and whose rows it does not mix."""
    xs = [x if isinstance(x, LongArray) or not np.ndim(x) else np.asanyarray(x) for x in xs]
    shape = np.broadcast_shapes(*map(np.shape, xs))
    back, rows = longest(xs)
    if shape[back] != rows:  # one row, broadcast over many
        return rule(*map(dense, xs))
    has_rows = [np.ndim(x) >= -back and np.shape(x)[back] == rows for x in xs]
    if math.prod(shape) > _WIDEST * rows:
        loops.recorder.unfit(f"rows of more than {_WIDEST:,} entries")
    cells = [
        row_of(loops, x, back) if has else dense(x) for x, has in zip(xs, has_rows, strict=True)
    ]
    result = on_entries(rule, cells) if as_numbers else rule(*cells)
    parts = result if isinstance(result, tuple) else (result,)
    found = tuple(from_cells(loops, part, len(shape) + back, rows) for part in parts)
    return found if isinstance(result, tuple) else found[0]


def longest(xs: Sequence[Any]) -> tuple[int, int]:
    """The dimension of the rows, counted from the end, and their number."""
    long = [(x.shape[x.dim], x.dim - x.ndim) for x in xs if isinstance(x, LongArray)]
    arrays = [x.shape for x in xs if isinstance(x, np.ndarray) and max(x.shape, default=0) >= LONG]
    long += [(max(shape), shape.index(max(shape)) - len(shape)) for shape in arrays]
    rows, back = max(long, key=lambda pair: pair[0])
    return back, rows


def row_of(loops: Any, x: Any, dim: int) -> Any:
    dim %= np.ndim(x)
    return as_long(loops, x, dim).row(dim)


def from_cells(loops: Any, cells: Any, dim: int, rows: int) -> LongArray:
    cells = np.asarray(cells)
    entries = list(cells.flat)
    return LongArray(loops, dim, cells=views.packed(entries, cells.shape), rows=rows)
