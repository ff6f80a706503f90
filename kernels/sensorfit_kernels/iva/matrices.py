"""Products and factorisations of small matrices. The products serve both single and double precision."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import REORDER, kernel

Singles = NDArray[np.float32]
Matrix = NDArray[Any]

LEAF: dict[str, Any] = {"_nrt": False}
"""For a kernel that allocates nothing. Without reference counts on its views, it compiles and runs faster."""


@kernel(**LEAF, fastmath=REORDER)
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


@kernel(**LEAF, fastmath=REORDER)
def add_product(a: Matrix, b: Matrix, out: Matrix) -> None:
    """out += a b, four rows of b into two rows of out at a time."""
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


@kernel(**LEAF)
def multiply(a: Matrix, b: Matrix, out: Matrix) -> None:
    """out = a b"""
    for i in range(out.shape[0]):
        for t in range(out.shape[1]):
            out[i, t] = 0
    add_product(a, b, out)


@kernel(**LEAF, fastmath=REORDER)
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel(**LEAF, fastmath=REORDER)
def quadratic(a: Floats, v: Floats) -> float:
    """vᵀ a v"""
    total = 0.0
    for i in range(len(v)):
        total += v[i] * dot(a[i], v)
    return total


@kernel(**LEAF)
def normalise(v: Floats) -> None:
    """Scale to unit length, however large or small the entries are. Zero stays zero."""
    largest = 0.0
    for i in range(len(v)):
        largest = max(largest, abs(v[i]))
    if largest > 0:
        for i in range(len(v)):
            v[i] /= largest
        length = math.sqrt(dot(v, v))
        for i in range(len(v)):
            v[i] /= length


@kernel(**LEAF, fastmath=REORDER)
def solve_positive(a: Floats, b: Floats, least_pivot: float) -> None:
    """b ← a⁻¹ b by Gaussian elimination on the upper triangle, which is destroyed.

    Raising small pivots makes an indefinite matrix positive definite, so the solution is a descent direction.
    """
    size = len(b)
    for i in range(size):
        a[i, i] = 1 / max(a[i, i], least_pivot)
        for j in range(i + 1, size):
            factor = a[i, j] * a[i, i]
            b[j] -= factor * b[i]
            for column in range(np.uint64(j), np.uint64(size)):  # unsigned indices need no check for wrapping
                a[j, column] -= factor * a[i, column]
    for i in range(size - 1, -1, -1):
        b[i] = (b[i] - dot(a[i, i + 1 :], b[i + 1 :])) * a[i, i]


@kernel(**LEAF, fastmath=REORDER)
def invert_positive(a: Floats) -> None:
    """a ← a⁻¹ by Gauss–Jordan elimination, which a positive definite matrix allows without pivoting."""
    for p in range(len(a)):
        inverse, a[p, p] = 1 / a[p, p], 1.0
        for j in range(len(a)):
            a[p, j] *= inverse
        for i in range(len(a)):
            if i != p:
                factor, a[i, p] = a[i, p], 0.0
                for j in range(len(a)):
                    a[i, j] -= factor * a[p, j]


@kernel(**LEAF)
def _rotate(a: Floats, p: int, q: int, cosine: float, sine: float) -> None:
    for i in range(a.shape[1]):
        a[p, i], a[q, i] = cosine * a[p, i] - sine * a[q, i], sine * a[p, i] + cosine * a[q, i]


@kernel
def diagonalise(a: Floats) -> Floats:
    """Jacobi's method on a symmetric matrix of norm about 1: eigenvectors as rows, eigenvalues on a's diagonal."""
    size = len(a)
    vectors = np.zeros((size, size))
    for i in range(size):
        vectors[i, i] = 1
    for _ in range(30):
        settled = True
        for p in range(size):
            for q in range(p + 1, size):
                app, aqq, apq = a[p, p], a[q, q], a[p, q]
                if apq * apq <= 1e-14 * abs(app * aqq) + 1e-34:
                    continue
                settled = False
                ratio = (aqq - app) / (2 * apq)
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(ratio * ratio + 1))
                cosine = 1 / math.sqrt(tangent * tangent + 1)
                _rotate(vectors, p, q, cosine, tangent * cosine)
                _rotate(a, p, q, cosine, tangent * cosine)
                a[p, p], a[q, q], a[p, q], a[q, p] = app - tangent * apq, aqq + tangent * apq, 0.0, 0.0
                for i in range(size):
                    a[i, p], a[i, q] = a[p, i], a[q, i]
        if settled:
            break
    return vectors
