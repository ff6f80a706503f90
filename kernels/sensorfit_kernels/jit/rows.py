"""Arithmetic on rows, each given as an array and the index of a row. The first array's rows are padded."""

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.vectors import (
    LANES,
    Vector,
    keep_loops_rolled,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    total,
)

inner = kernel(_nrt=False, no_cpython_wrapper=True)
inline = kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True, fastmath={"contract"})
entry = kernel(_nrt=False, fastmath={"contract"})

AHEAD = 512  # values


@inline
def natural(index: int) -> int:
    """An index that the compiler knows not to be negative, so that it need not wrap it."""
    return index & 0x7FFF_FFFF_FFFF_FFFF


@inline
def magnitude(values: Vector) -> Vector:
    return maximum(-1.0 * values, values)


@inline
def part(a: Floats, i: int, j: int) -> Vector:
    """The values of a[i] from column j on, and zeros past its end."""
    return load_first(a, (i, j), a.shape[1] - j)


@inline
def fetch_ahead(a: Floats, i: int) -> None:
    """Start to fetch what lies 4 KiB after a[i]. Some CPUs do not do that by themselves for the loads of `part`."""
    keep_loops_rolled()
    for j in range(0, a.shape[1], LANES):
        prefetch(a, (i, j + AHEAD))


@inline
def dot(a: Floats, i: int, b: Floats, k: int) -> float:
    """a[i]ᵀ b[k]"""
    keep_loops_rolled()
    summed = splat(0.0)
    for j in range(0, a.shape[1], LANES):
        summed += load(a, (i, j)) * part(b, k, j)
    return float(total(summed))


@inline
def add(a: Floats, i: int, factor: float, b: Floats, k: int) -> None:
    """a[i] += factor b[k]"""
    keep_loops_rolled()
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), load(a, (i, j)) + factor * part(b, k, j))


@inline
def clear(a: Floats, i: int) -> None:
    keep_loops_rolled()
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), splat(0.0))


@inline
def assign(a: Floats, i: int, factor: float, b: Floats, k: int) -> None:
    """a[i] = factor b[k]"""
    keep_loops_rolled()
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), factor * part(b, k, j))
