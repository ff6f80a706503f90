"""Arithmetic on padded rows, each given as an array and the index of a row.

A matrix is a square of such rows and two more: its diagonal, and a row that starts with 1 if that is all there is.
"""

import numpy as np

from sensorfit_kernels.diffusion.compact import inline, routine
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.vectors import LANES, Vector, aligned_zeros, load, padded, splat, store, total

BAND = LANES
"""The diagonals on each side of a banded matrix's main one."""


def new_matrix(features: int) -> Floats:
    matrix = aligned_zeros(padded(features) + 2, features)
    matrix[-1, 0] = 1
    return matrix


def set_matrix(matrix: Floats, square: Floats) -> None:
    size, diagonal = len(square), square.diagonal()
    matrix[:size, :size], matrix[-2, :size] = square, diagonal
    matrix[-1, 0] = np.count_nonzero(square) == np.count_nonzero(diagonal)


@inline
def natural(index: int) -> int:
    """An index that the compiler knows not to be negative, so that it need not wrap it."""
    return index & 0x7FFF_FFFF_FFFF_FFFF


@inline
def is_diagonal(matrix: Floats) -> bool:
    return bool(matrix[natural(matrix.shape[1] + 1), 0] > 0)


@inline
def product(a: Floats, i: int, matrix: Floats, diagonal: bool, j: int) -> Vector:
    """The values of a[i] matrix from column j on. `diagonal` is read before a loop, where the compiler can use it."""
    if diagonal:
        return load(a, (i, j)) * load(matrix, (a.shape[1], j))
    first = second = third = fourth = splat(0.0)  # so that no sum waits for itself
    for m in range(0, a.shape[1], 4):
        first += a[natural(i), m] * load(matrix, (m, j))
        second += a[natural(i), m + 1] * load(matrix, (m + 1, j))
        third += a[natural(i), m + 2] * load(matrix, (m + 2, j))
        fourth += a[natural(i), m + 3] * load(matrix, (m + 3, j))
    return (first + second) + (third + fourth)


@routine
def multiply(out: Floats, row: int, a: Floats, i: int, matrix: Floats) -> None:
    """out[row] = a[i] matrix, where the two rows are not the same."""
    diagonal = is_diagonal(matrix)
    for j in range(0, out.shape[1], LANES):
        store(out, (row, j), product(a, i, matrix, diagonal, j))


@routine
def multiply_symmetric(vectors: Floats, row: int, i: int, matrix: Floats, scratch: int) -> None:
    """`multiply` within one array, from the lower triangle alone. Fetching a wide matrix is most of the work."""
    clear(vectors, row)
    for m in range(0, vectors.shape[1], 4):
        block, factors = m - m % LANES, vectors[natural(i), m:]
        a, b, c, d = factors[0], factors[1], factors[2], factors[3]
        part = load(vectors, (i, block))
        first, second = part * load(matrix, (m, block)), part * load(matrix, (m + 1, block))
        third, fourth = part * load(matrix, (m + 2, block)), part * load(matrix, (m + 3, block))
        for j in range(0, block, LANES):
            part, one, two = load(vectors, (i, j)), load(matrix, (m, j)), load(matrix, (m + 1, j))
            three, four = load(matrix, (m + 2, j)), load(matrix, (m + 3, j))
            store(vectors, (row, j), load(vectors, (row, j)) + (a * one + b * two + c * three + d * four))
            first, second = first + part * one, second + part * two
            third, fourth = third + part * three, fourth + part * four
        sums = vectors[natural(scratch), m:]
        sums[0], sums[1], sums[2], sums[3] = total(first), total(second), total(third), total(fourth)
    add(vectors, row, 1.0, vectors, scratch)


@routine
def multiply_factored(vectors: Floats, row: int, i: int, factors: Floats, count: int) -> None:
    """`multiply` within one array, by diag(factors[0]) − Σ uuᵀ over the other rows u below `count`."""
    for j in range(0, vectors.shape[1], LANES):
        store(vectors, (row, j), load(vectors, (i, j)) * load(factors, (0, j)))
    for m in range(1, count):
        add(vectors, row, -dot(vectors, i, factors, m), factors, m)


@routine
def multiply_banded(vectors: Floats, row: int, i: int, band: Floats) -> None:
    """`multiply` within one array, by a symmetric matrix whose entry [j, j + m − BAND] is band[m, j].

    A vector before row i and one after it are scratch.
    """
    width = vectors.shape[1]
    store(vectors, (i - 1, width - LANES), splat(0.0))
    store(vectors, (i + 1, 0), splat(0.0))
    for j in range(width - LANES, -1, -LANES):  # backwards, since `row` may be the next one
        left, right = load(vectors, (i, j)) * load(band, (BAND, j)), splat(0.0)
        for m in range(1, BAND + 1):
            left += load(vectors, (i, j - m)) * load(band, (BAND - m, j))
            right += load(vectors, (i, j + m)) * load(band, (BAND + m, j))
        store(vectors, (row, j), left + right)


@inline
def dot(a: Floats, i: int, b: Floats, k: int) -> float:
    """a[i]ᵀ b[k]"""
    summed = splat(0.0)
    for j in range(0, a.shape[1], LANES):
        summed += load(a, (i, j)) * load(b, (k, j))
    return float(total(summed))


@inline
def squared_distance(a: Floats, i: int, b: Floats, k: int) -> float:
    """‖a[i] − b[k]‖²"""
    summed = splat(0.0)
    for j in range(0, a.shape[1], LANES):
        difference = load(a, (i, j)) - load(b, (k, j))
        summed += difference * difference
    return float(total(summed))


@inline
def clear(a: Floats, i: int) -> None:
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), splat(0.0))


@inline
def assign(a: Floats, i: int, factor: float, b: Floats, k: int) -> None:
    """a[i] = factor b[k]"""
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), factor * load(b, (k, j)))


@inline
def add(a: Floats, i: int, factor: float, b: Floats, k: int) -> None:
    """a[i] += factor b[k]"""
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), load(a, (i, j)) + factor * load(b, (k, j)))


@inline
def subtract(out: Floats, row: int, a: Floats, i: int, b: Floats, k: int) -> None:
    """out[row] = a[i] − b[k]"""
    for j in range(0, out.shape[1], LANES):
        store(out, (row, j), load(a, (i, j)) - load(b, (k, j)))
