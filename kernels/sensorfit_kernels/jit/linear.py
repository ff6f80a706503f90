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


@kernel(**INNER)
def scale_into(out: Floats, a: Floats, factor: float) -> None:
    """out = factor · a, over the padded rows of `out`."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], LANES):
            store(out, (i, j), factor * load(a, (i, j)))


@kernel(**INNER)
def add_into(out: Floats, a: Floats, b: Floats, factor: float) -> None:
    """out = a + factor · b."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], LANES):
            store(out, (i, j), load(a, (i, j)) + factor * load(b, (i, j)))


@kernel(**INNER)
def drop(a: Floats, index: int) -> None:
    """Zero one row and column."""
    for j in range(len(a)):
        a[index, j] = a[j, index] = 0.0


@kernel(**INNER)
def multiply_into(out: Floats, a: Floats, b: Floats, factor: float) -> None:
    """out = factor · a b, for square matrices with padded rows."""
    last = np.uint64(len(out) - 1)
    for row in range(0, len(out), 4):  # four rows at a time, so that no sum waits for itself
        i0, i1, i2, i3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        i1, i2, i3 = min(i1, last), min(i2, last), min(i3, last)
        for j in range(0, out.shape[1], LANES):
            s0 = s1 = s2 = s3 = splat(0.0)
            for k in range(len(out)):
                part = load(b, (k, j))
                s0, s1, s2, s3 = s0 + a[i0, k] * part, s1 + a[i1, k] * part, s2 + a[i2, k] * part, s3 + a[i3, k] * part
            store(out, (i0, j), factor * s0)
            store(out, (i1, j), factor * s1)
            store(out, (i2, j), factor * s2)
            store(out, (i3, j), factor * s3)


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
def mirror(a: Floats) -> None:
    """Copy the lower triangle to the upper."""
    for i in range(len(a)):
        for j in range(i):
            a[j, i] = a[i, j]


@kernel(**INNER, forceinline=True)
def is_independent(left: float, whole: float) -> bool:
    """Whether what earlier columns leave of a column's sum of squares is more than rounding."""
    return left > 1e-11 * whole + 1e-250


@kernel(**INNER)
def eliminate(a: Floats, gram: Floats, first: int) -> int:
    """Regress the last column of a Gram matrix on those from `first`, and return their rank.

    The residual sum of squares is left in the last corner of `a`. It takes a third of the work of sweeping.
    """
    scale_into(a, gram, 1.0)
    rank = 0
    for pivot in range(first, len(a) - 1):
        if is_independent(a[pivot, pivot], gram[pivot, pivot]):
            rank += 1
            inverse = 1.0 / a[pivot, pivot]
            for i in range(pivot + 1, len(a)):
                factor = a[pivot, np.uint64(i)] * inverse
                for j in range(i - i % LANES, a.shape[1], LANES):
                    store(a, (i, j), load(a, (i, j)) - factor * load(a, (pivot, j)))
    return rank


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
