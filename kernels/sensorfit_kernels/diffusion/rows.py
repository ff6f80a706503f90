"""Arithmetic on padded rows, each given as an array and the index of a row."""

from functools import partial

from sensorfit_kernels.compiled import kernel
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.vectors import LANES, load, splat, store, total

# These kernels allocate nothing, and counting references to their arrays would cost more than their arithmetic.
routine = partial(kernel, _nrt=False, no_cpython_wrapper=True)
inline = partial(routine, forceinline=True)
entry = partial(kernel, _nrt=False)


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


@inline
def multiply(out: Floats, row: int, a: Floats, i: int, matrix: Floats) -> None:
    """out[row] = a[i] matrix, where the two rows are not the same."""
    first, width = 0, out.shape[1]
    while first + LANES < width:  # two vectors at a time hide the latency of each sum
        left = right = splat(0.0)
        for m in range(len(matrix)):
            left += a[i, m] * load(matrix, (m, first))
            right += a[i, m] * load(matrix, (m, first + LANES))
        store(out, (row, first), left)
        store(out, (row, first + LANES), right)
        first += 2 * LANES
    if first < width:
        left = splat(0.0)
        for m in range(len(matrix)):
            left += a[i, m] * load(matrix, (m, first))
        store(out, (row, first), left)
