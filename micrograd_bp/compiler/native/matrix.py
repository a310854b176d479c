"""The MATMUL instruction: tiles that stay in registers, and BLAS for large products.

Matrices are row-major and dense. Every product is added to its destination.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from llvmlite import ir

from ..tape import IN_PLACE, WIDTH
from .emit import (
    I32,
    I64,
    Memory,
    Reg,
    Variable,
    agree,
    fma,
    kernel,
    loop,
    now,
    pack,
    select,
    subroutine,
    switch,
    when,
)
from .frame import Frame

BLAS_FROM = 1_500_000  # multiply-adds; below this, packing and waking a thread cost more


def _pieces(length: Reg, sizes: Sequence[int]) -> Iterator[tuple[Reg, int]]:
    """Cover range(length) with pieces, the largest size first. Yields each start and size."""
    done = Variable(0)
    for size in sizes:
        for start in loop(done.value, length - (size - 1), size):
            yield start, size
            done.value = start + size


def _zeros(keys: Any, width: int) -> dict[tuple[int, int], Variable]:
    return {key: Variable(agree(0.0)[0].spread(width)) for key in keys}


@subroutine
def _rows_times_matrix(
    c: Reg, a: Reg, a_row: Reg, a_column: Reg, b: Reg, m: Reg, n: Reg, k: Reg, scale: Reg
) -> None:
    """C (m × n) += scale · A (m × k, with any strides) · B (k × n). SIMD runs along n."""
    C, A, B = Memory(c), Memory(a), Memory(b)

    def tile(i: Reg, rows: int, j: Reg, columns: int) -> None:
        width = min(columns, WIDTH)
        sums = _zeros(product(range(rows), range(0, columns, width)), width)
        for t in loop(0, k):
            right = {v: B.load(t * n + j + v, width) for v in range(0, columns, width)}
            for (r, v), total in sums.items():
                total.value = fma(A[(i + r) * a_row + t * a_column], right[v], total.value)
        for (r, v), total in sums.items():
            at = (i + r) * n + j + v
            C[at] = fma(scale, total.value, C.load(at, width))

    # Twelve accumulators and four operands fill the sixteen registers of AVX2.
    for i, rows in _pieces(m, (4, 2, 1)):
        for j, columns in _pieces(n, {4: (12, 8, 4, 2, 1), 2: (16, 4, 1), 1: (32, 16, 4, 1)}[rows]):
            tile(i, rows, j, columns)


@subroutine
def _rows_times_rows(c: Reg, a: Reg, b: Reg, m: Reg, n: Reg, k: Reg, scale: Reg) -> None:
    """C (m × n) += scale · A (m × k) · Bᵀ (B is n × k). SIMD runs along k."""
    C, A, B = Memory(c), Memory(a), Memory(b)
    whole = k & -WIDTH

    def tile(i: Reg, rows: int, j: Reg, columns: int) -> None:
        keys = list(product(range(rows), range(columns)))
        sums = _zeros(keys, WIDTH)
        for t in loop(0, whole, WIDTH):
            left = [A.load((i + r) * k + t, WIDTH) for r in range(rows)]
            for q in range(columns):
                right = B.load((j + q) * k + t, WIDTH)
                for r in range(rows):
                    sums[r, q].value = fma(left[r], right, sums[r, q].value)
        totals = [
            Variable(_totals([sums[r, q].value for q in range(columns)])) for r in range(rows)
        ]
        for t in loop(whole, k):
            right = pack([B[(j + q) * k + t] for q in range(columns)])
            for r, total in enumerate(totals):
                total.value = fma(A[(i + r) * k + t], right, total.value)
        for r, total in enumerate(totals):
            at = (i + r) * n + j
            C[at] = fma(scale, total.value, C.load(at, columns))

    for i, rows in _pieces(m, (3, 2, 1)):
        for j, columns in _pieces(n, (4, 2, 1)):
            tile(i, rows, j, columns)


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


def _multiply(frame: Frame, flips: str, C: Any, A: Any, B: Any, shape: Any, scale: Any) -> None:
    """C (m × n) += scale · A · B. In `flips`, a T marks an operand that is stored transposed."""
    m, n, k = shape
    c, a, b = (Reg(now.builder.ptrtoint(matrix.pointer, I64)) for matrix in (C, A, B))
    large = (frame.dgemm != 0) & (m * n * k >= BLAS_FROM)
    for use_blas in switch(select(large, 1, 0), (0, 1)):
        if use_blas:
            # BLAS is column-major, so it is asked for Cᵀ = Bᵀ Aᵀ.
            a_step, b_step = m if flips[0] == "T" else k, k if flips[1] == "T" else n
            _dgemm(
                frame.dgemm, *map(ord, flips[::-1]), n, m, k, scale, B, b_step, A, a_step, 1.0, C, n
            )
        elif flips == "NT":
            _rows_times_rows(c, a, b, m, n, k, scale)
        else:
            _rows_times_matrix(c, a, *((1, m) if flips == "TN" else (k, 1)), b, m, n, k, scale)


def _dgemm(address: Reg, *args: Any) -> None:
    """Fortran takes every argument by reference, and its integers have 32 bits."""
    pointers = []
    for position, arg in enumerate(args):
        if isinstance(arg, Memory):
            pointers.append(arg.pointer)
        else:
            number = agree(arg)[0]
            small = ir.IntType(8) if position < 2 else I32
            pointers.append(
                Variable(number if number.is_float else number.convert("trunc", small)).cell
            )
    signature = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
    now.builder.call(now.builder.inttoptr(address.ir, signature.as_pointer()), pointers)


# With W of m × k: narrow vectors are the rows of an n × k matrix, while each wide vector is a
# k × lanes matrix of its own.
@kernel
def matmul_forward(address: Reg, number: Reg) -> None:
    frame = Frame(address)
    step, values, lanes = frame.instruction(number), frame.values, frame.lanes
    m, k, W = step.at, step.k, values + step.a
    for wide in switch(step.wide, (0, 1)):
        if wide:
            for j in loop(0, step.n):
                Z, X = values + (step.out + j * m * lanes), values + (step.b + j * k * lanes)
                _multiply(frame, "NN", Z, W, X, (m, lanes, k), 1.0)
        else:
            _multiply(frame, "NT", values + step.out, values + step.b, W, (step.n, m, k), 1.0)


@kernel
def matmul_backward(address: Reg, number: Reg) -> None:
    frame = Frame(address)
    step, values, grads, lanes = frame.instruction(number), frame.values, frame.grads, frame.lanes
    m, k, W = step.at, step.k, values + step.a
    # Plain descent can go straight into W, once the inputs' gradient has used the old weights.
    in_place = (step.code & IN_PLACE & frame.in_place) != 0
    dW = Memory(now.builder.select(in_place.ir, W.pointer, (grads + step.a).pointer))
    scale = select(in_place, -frame.settings[0], 1.0)
    for wide in switch(step.wide, (0, 1)):
        for bit in (2, 1):
            with when(step.code & bit):
                for j in loop(0, step.n) if wide else [0]:
                    dZ, x = grads + (step.out + j * m * lanes), step.b + j * k * lanes
                    if wide and bit == 2:
                        _multiply(frame, "TN", grads + x, W, dZ, (k, lanes, m), 1.0)
                    elif wide:
                        _multiply(frame, "NT", dW, dZ, values + x, (m, k, lanes), scale)
                    elif bit == 2:
                        _multiply(frame, "NN", grads + x, dZ, W, (step.n, k, m), 1.0)
                    else:
                        _multiply(frame, "TN", dW, dZ, values + x, (m, k, step.n), scale)
