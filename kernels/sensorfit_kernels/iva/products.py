"""Products of a few rows with a block of samples, in either precision. At these sizes a call to BLAS costs more."""

from typing import Any

from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.linear import INNER

Matrix = NDArray[Any]


@kernel(**INNER, fastmath=REORDER)
def inner(a: Matrix, b: Matrix, out: Floats) -> None:
    """out = a bᵀ, in tiles of 4 × 2 sums that stay in registers. A tile at the edge repeats the last row."""
    last_a, last_b = a.shape[0] - 1, b.shape[0] - 1
    for i0 in range(0, last_a + 1, 4):
        i1, i2, i3 = min(i0 + 1, last_a), min(i0 + 2, last_a), min(i0 + 3, last_a)
        for j0 in range(0, last_b + 1, 2):
            j1 = min(j0 + 1, last_b)
            s00 = s10 = s20 = s30 = s01 = s11 = s21 = s31 = a.dtype.type(0)
            for t in range(a.shape[1]):
                s00 += a[i0, t] * b[j0, t]
                s10 += a[i1, t] * b[j0, t]
                s20 += a[i2, t] * b[j0, t]
                s30 += a[i3, t] * b[j0, t]
                s01 += a[i0, t] * b[j1, t]
                s11 += a[i1, t] * b[j1, t]
                s21 += a[i2, t] * b[j1, t]
                s31 += a[i3, t] * b[j1, t]
            out[i0, j0], out[i1, j0], out[i2, j0], out[i3, j0] = s00, s10, s20, s30
            out[i0, j1], out[i1, j1], out[i2, j1], out[i3, j1] = s01, s11, s21, s31


@kernel(**INNER, fastmath=REORDER)
def multiply(a: Matrix, b: Matrix, out: Matrix) -> None:
    """out = a b, four rows of b into two rows of out at a time."""
    for i in range(a.shape[0]):
        for t in range(b.shape[1]):
            out[i, t] = 0
    pairs, fours = a.shape[0] // 2 * 2, b.shape[0] // 4 * 4
    for i in range(0, pairs, 2):
        upper, lower = out[i], out[i + 1]
        for j in range(0, fours, 4):
            u0, u1, u2, u3 = a[i, j], a[i, j + 1], a[i, j + 2], a[i, j + 3]
            l0, l1, l2, l3 = a[i + 1, j], a[i + 1, j + 1], a[i + 1, j + 2], a[i + 1, j + 3]
            for t in range(b.shape[1]):
                b0, b1, b2, b3 = b[j, t], b[j + 1, t], b[j + 2, t], b[j + 3, t]
                upper[t] += u0 * b0 + u1 * b1 + u2 * b2 + u3 * b3
                lower[t] += l0 * b0 + l1 * b1 + l2 * b2 + l3 * b3
    for i in range(a.shape[0]):
        for j in range(fours if i < pairs else 0, b.shape[0]):
            a0, row = a[i, j], b[j]
            for t in range(b.shape[1]):
                out[i, t] += a0 * row[t]


@kernel(**INNER, fastmath=REORDER)
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
