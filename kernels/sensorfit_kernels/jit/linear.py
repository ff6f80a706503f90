"""Dense algebra on small symmetric matrices, in place. Rows are padded to whole vectors."""

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.vectors import LANES, load, padded, splat, store, total

INNER = {"_nrt": False, "no_cpython_wrapper": True}
"""Options for a kernel that only other kernels call and that allocates nothing. Counting references to array views
would take longer than its arithmetic, and a way in from Python longer to compile than its body."""


@kernel(**INNER)
def sweep(a: Floats, pivot: int) -> None:
    """Goodnight's sweep operator on one pivot of a symmetric matrix, which must not be zero.

    Sweeping the leading block of [[A, B], [Bᵀ, C]] leaves [[−A⁻¹, A⁻¹B], [BᵀA⁻¹, C − BᵀA⁻¹B]]. For a Gram matrix,
    those are the inverse, the least-squares coefficients and the residual sums of squares.
    """
    inverse, column = 1.0 / a[pivot, pivot], np.uint64(pivot)
    for i in range(len(a)):
        if i != pivot:
            factor = a[i, column] * inverse
            for j in range(0, a.shape[1], LANES):
                store(a, (i, j), load(a, (i, j)) - factor * load(a, (pivot, j)))
            a[i, column] = factor
    for j in range(0, a.shape[1], LANES):
        store(a, (pivot, j), inverse * load(a, (pivot, j)))
    a[pivot, pivot] = -inverse


@kernel(**INNER, forceinline=True)
def add_outer_lower(a: Floats, z: Floats, factor: float) -> None:
    """Add factor · z zᵀ to the lower triangle and the whole of the diagonal blocks. z and the rows are padded."""
    for j in range(0, len(a), LANES):
        part = factor * load(z, j)
        for i in range(j, len(a)):
            store(a, (i, j), load(a, (i, j)) + z[np.uint64(i)] * part)


@kernel(**INNER, forceinline=True)
def apply_lower(out: Floats, a: Floats, z: Floats) -> None:
    """out = a z, for a symmetric matrix that `add_outer_lower` keeps. All are padded."""
    for j in range((len(a) - 1) // LANES * LANES, -1, -LANES):
        part, sums, below = load(z, j), splat(0.0), splat(0.0)
        for i in range(j, min(j + LANES, len(a))):
            sums += z[np.uint64(i)] * load(a, (i, j))
        for i in range(j + LANES, len(a)):
            row = load(a, (i, j))
            below += z[np.uint64(i)] * row
            out[np.uint64(i)] += total(row * part)
        store(out, j, sums + below)


@kernel(**INNER)
def mirror_into(out: Floats, a: Floats, factor: float) -> None:
    """out = factor · a, for a symmetric matrix of which only the lower triangle is read."""
    for i in range(len(a)):
        for j in range(i + 1):
            out[i, j] = out[j, i] = factor * a[i, j]


@kernel(_nrt=False)
def _sweep_all(stack: Floats) -> None:
    for a in stack:
        for i in range(len(a)):
            sweep(a, i)


def inverted(stack: Floats) -> Floats:
    """The inverses of many positive definite matrices. For small ones, LAPACK takes ten times as long."""
    room = np.zeros((*stack.shape[:2], padded(stack.shape[2])))
    room[:, :, : stack.shape[2]] = stack
    _sweep_all(room)
    return -room[:, :, : stack.shape[2]]
