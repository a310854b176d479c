"""The MATMUL instruction: tiles that stay in registers, in blocks that stay in the cache.

Matrices are row-major and dense.
"""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..ir.routines import Routine
from ..lowering.tape import OWN_BIAS, WIDTH
from .assembly import I64
from .emit import Memory, Variable, local, loop, pieces, switch, when
from .frame import Frame
from .loader import WIDEST
from .registers import Reg, agree, fma, pack, register, select

# What a product is added to: its destination, nothing, or one bias for each row.
_ITSELF, _NOTHING, _BIAS = range(3)
_BLOCK = 2048  # numbers of B that are gone over at a time: half of a small first-level cache
_DEPTH = 48
_SOLVED_AT_ONCE = 12


def _zeros(keys: Any, width: int) -> dict[tuple[int, int], Variable]:
    return {key: Variable(register(0.0, width)) for key in keys}


def rows_times_matrix(*args: Any) -> None:
    """C (m × n) = start + scale · A (m × k, any strides) · B (k × n). SIMD runs along n."""
    C, A, a_row, a_column, B, m, n, k, scale, start, bias = args
    depth = select(n * k <= 2 * _BLOCK, k, agree(_DEPTH)[0])
    for t in loop(0, k, depth):
        block = A + t * a_column, a_row, a_column, B + t * n, m, n, _least(k - t, depth)
        _tiles_along_n(C, *block, scale, select(t == 0, start, _ITSELF), bias)


def _least(a: Reg, b: Reg) -> Reg:
    return select(a < b, a, b)


def _tiles_along_n(*args: Any) -> None:
    C, A, a_row, a_column, B, m, n, k, scale, start, bias = args

    def tile(i: Reg, rows: int, j: Reg, columns: int) -> None:
        width = min(columns, WIDEST)
        sums = _zeros(product(range(rows), range(0, columns, width)), width)
        for t in loop(0, k):
            right = {v: B.load(t * n + j + v, width) for v in range(0, columns, width)}
            for (r, v), total in sums.items():
                total.value = fma(A[(i + r) * a_row + t * a_column], right[v], total.value)
        for case in switch(start, (_ITSELF, _NOTHING, _BIAS)):
            biases = [bias[i + r] for r in range(rows) if case == _BIAS]
            for (r, v), total in sums.items():
                at = (i + r) * n + j + v
                if case == _ITSELF:
                    C[at] = fma(scale, total.value, C.load(at, width))
                else:
                    C[at] = total.value + biases[r] if case == _BIAS else total.value

    # Twelve accumulators and four operands fill the sixteen registers of AVX2.
    for i, rows in pieces(m, (4, 2, 1)):
        registers = {4: (3, 2, 1), 2: (4, 1), 1: (8, 4, 1)}[rows]
        sizes = [*(WIDEST * count for count in registers), WIDTH, *[2] * (rows == 4), 1]
        for j, columns in pieces(n, dict.fromkeys(sizes)):
            tile(i, rows, j, columns)


def rows_times_rows(*args: Any) -> None:
    """C (m × n) += scale · A (m × k) · Bᵀ (B is n × k). SIMD runs along k."""
    C, A, _, _, B, m, n, k, scale, _, _ = args
    widths = sorted({WIDEST, WIDTH}, reverse=True)

    def tile(i: Reg, rows: int, j: Reg, columns: int) -> None:
        keys = list(product(range(rows), range(columns)))
        sums, done = _zeros(keys, widths[0]), agree(0)[0]
        for width in widths:
            if width < widths[0]:
                sums = {key: Variable(total.value.halved()) for key, total in sums.items()}
            for t in loop(done, k & -width, width):
                left = [A.load((i + r) * k + t, width) for r in range(rows)]
                for q in range(columns):
                    right = B.load((j + q) * k + t, width)
                    for r in range(rows):
                        sums[r, q].value = fma(left[r], right, sums[r, q].value)
            done = k & -width
        totals = [
            Variable(_totals([sums[r, q].value for q in range(columns)])) for r in range(rows)
        ]
        for t in loop(done, k):
            right = pack([B[(j + q) * k + t] for q in range(columns)])
            for r, total in enumerate(totals):
                total.value = fma(A[(i + r) * k + t], right, total.value)
        for r, total in enumerate(totals):
            at = (i + r) * n + j
            C[at] = fma(scale, total.value, C.load(at, columns))

    block = select(n * k <= 2 * _BLOCK, n, (agree(_BLOCK)[0] // k + 4) & -4)
    for first in loop(0, n, block):
        for i, rows in pieces(m, (3, 2, 1)):
            for j, columns in pieces(_least(n - first, block), (4, 2, 1)):
                tile(i, rows, first + j, columns)


def _totals(vectors: list[Reg]) -> Reg:
    """The sum of each of one, two or four registers, as the lanes of one."""
    if len(vectors) == 1:
        return vectors[0].total()
    pairs = [
        a.shuffle(b, [0, 4, 2, 6]) + a.shuffle(b, [1, 5, 3, 7])
        for a, b in zip(vectors[::2], vectors[1::2], strict=True)
    ]
    low, high = ([0, 1], [2, 3]) if len(pairs) == 1 else ([0, 1, 6, 7], [2, 3, 4, 5])
    return pairs[0].shuffle(pairs[-1], low) + pairs[0].shuffle(pairs[-1], high)


def suits_tiles(call: Routine) -> bool:
    return call.function is np.matmul and call.operands[1].lies_in()


def on_tiles(call: Routine, kernel: int, A: Memory, B: Memory, C: Memory) -> None:
    """An array call of `np.matmul`, by the `rows_times_matrix` at the address `kernel`."""
    (a, b), (*stack, m, n), address = call.operands, call.results[0], local(1, I64)
    address[0], k = kernel, a.shape[-1]
    for j in loop(0, prod(stack)):
        start: Any = a.offset
        rest = j
        for size, step in zip(stack[::-1], a.strides[-3::-1], strict=True):
            start, rest = start + (rest - rest // size * size) * step, rest // size
        left, right = A + start, B + (j * (k * n) + b.offset)
        address.call(0, C + j * (m * n), left, *a.strides[-2:], right, m, n, k, 1.0, _NOTHING, C)


def is_triangular(call: Routine, source: Any) -> bool:
    """Whether it solves by one factor of Cholesky's, which is the `source` of its matrix."""
    if (
        call.function is not np.linalg.solve
        or getattr(source, "function", 0) is not np.linalg.cholesky
    ):
        return False
    a = call.operands[0]
    return a.shape == source.results[0] and not a.offset and sorted(a.strides) == [1, a.shape[0]]


def by_substitution(call: Routine, kernel: int, A: Memory, B: Memory, X: Memory) -> None:
    """Such a solve. Each block of rows takes off the solved ones by `rows_times_matrix`."""
    (a, b), (n, width), address = call.operands, call.results[0], local(1, I64)
    address[0], X[n * width], is_lower = kernel, 1.0, a.strides[1] == 1
    for i in loop(0, n):
        for j in loop(0, width):
            X[i * width + j] = B[i * b.strides[0] + j * b.strides[1] + b.offset]

    def take_off(row: Any, rows: Any, start: Any, count: Any) -> None:
        """Rows count in the order in which they are solved."""
        row, start = (row, start) if is_lower else (n - row - rows, n - start - count)
        left = A + (row * a.strides[0] + start * a.strides[1])
        shape = rows, width, count
        address.call(
            0, X + row * width, left, *a.strides, X + start * width, *shape, -1.0, _ITSELF, X
        )

    for first in loop(0, n, _SOLVED_AT_ONCE):
        rows = _least(n - first, agree(_SOLVED_AT_ONCE)[0])
        take_off(first, rows, 0, first)
        for k in loop(0, rows):
            take_off(first + k, 1, first, k)
            i = first + k if is_lower else n - 1 - first - k
            pivot = A[i * (n + 1)]
            for j in loop(0, width):
                X[i * width + j] = X[i * width + j] / pivot


def _multiply(frame: Frame, flips: str, matrices: Any, shape: Any, **options: Any) -> None:
    """C (m × n) = start + scale · A · B. A T in `flips` marks an operand stored transposed."""
    (C, A, B), (m, n, k) = matrices, shape
    scale, bias = options.get("scale", 1.0), options.get("bias", C)
    start = agree(options.get("start", _ITSELF))[0]
    kernel = "rows_times_rows" if flips == "NT" else "rows_times_matrix"
    args = C, A, *((1, m) if flips == "TN" else (k, 1)), B, m, n, k, scale, start, bias
    large = m * n * k >= frame.shared_from
    with when(large):
        frame.call("lead", frame.board, frame.address(kernel), *args)
    with when(~large):
        frame.call(kernel, *args)


# With W of m × k: uniform vectors are the rows of an n × k matrix, while each varying vector is a
# k × lanes matrix of its own.
def matmul_forward(fields: Memory, number: Reg) -> None:
    frame = Frame(fields)
    step, values, lanes = frame.instruction(number), frame.values, frame.lanes
    m, k, W = step.at, step.k, values + step.a
    with when(step.varying == 0):
        _multiply(frame, "NT", (values + step.out, values + step.b, W), (step.n, m, k))
    with when(step.varying):
        start = select((step.code & OWN_BIAS) != 0, _BIAS, _ITSELF)
        for j in loop(0, step.n):
            Z, X = values + (step.out + j * m * lanes), values + (step.b + j * k * lanes)
            _multiply(frame, "NN", (Z, W, X), (m, lanes, k), start=start, bias=values + step.c)


def matmul_backward(fields: Memory, number: Reg) -> None:
    frame = Frame(fields)
    step, values, grads, lanes = frame.instruction(number), frame.values, frame.grads, frame.lanes
    m, k, W = step.at, step.k, values + step.a
    start = select((step.first & 2) != 0, _NOTHING, _ITSELF)
    # Plain descent can go straight into W, once the inputs' gradient has used the old weights.
    in_place = (step.code & frame.in_place) != 0
    dW = (grads + step.a).unless(in_place, W)
    scale = select(in_place, -frame.settings[0], 1.0)
    with when(step.varying == 0):
        dZ = grads + step.out
        with when(step.code & 2):
            _multiply(frame, "NN", (grads + step.b, dZ, W), (step.n, k, m), start=start)
        with when(step.code & 1):
            _multiply(frame, "TN", (dW, dZ, values + step.b), (m, k, step.n), scale=scale)
    with when(step.varying):
        for bit in (4, 2, 1):
            with when(step.code & bit):
                for j in loop(0, step.n):
                    dZ, x = grads + (step.out + j * m * lanes), step.b + j * k * lanes
                    if bit == 4:
                        _add_row_sums(grads + step.c, dZ, m, lanes)
                    elif bit == 2:
                        _multiply(frame, "TN", (grads + x, W, dZ), (k, lanes, m), start=start)
                    else:
                        _multiply(frame, "NT", (dW, dZ, values + x), (m, k, lanes), scale=scale)


def _add_row_sums(sums: Memory, matrix: Memory, m: Reg, n: Reg) -> None:
    for i, rows in pieces(m, (WIDTH, 1)):
        totals = [Variable(register(0.0)) for _ in range(rows)]
        for j in loop(0, n, WIDTH):
            for r, total in enumerate(totals):
                total.value += matrix.load((i + r) * n + j)
        sums.add(i, _totals([total.value for total in totals]))
