"""Dense algebra on small symmetric matrices, in place and without allocation."""

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.vectors import LANES, load, splat, store


@kernel(fastmath=REORDER, _nrt=False)
def sweep(a: Floats, pivot: int) -> None:
    """Goodnight's sweep operator on one pivot of a symmetric matrix, which must not be zero. Rows may be padded.

    Sweeping the leading block of [[A, B], [Bᵀ, C]] leaves [[−A⁻¹, A⁻¹B], [BᵀA⁻¹, C − BᵀA⁻¹B]]. For a Gram matrix,
    those are the inverse, the least-squares coefficients and the residual sums of squares.
    """
    rows, columns = a.shape
    whole = columns - columns % LANES
    inverse = 1.0 / a[pivot, pivot]
    for i in range(rows):
        if i != pivot:
            factor = a[i, pivot] * inverse
            for j in range(0, whole, LANES):
                store(a, (i, j), load(a, (i, j)) - factor * load(a, (pivot, j)))
            for j in range(whole, columns):
                a[i, j] -= factor * a[pivot, j]
            a[i, pivot] = factor
    for j in range(columns):
        a[pivot, j] *= inverse
    a[pivot, pivot] = -inverse


@kernel(_nrt=False)
def scale_into(out: Floats, a: Floats, factor: float) -> None:
    """out = factor · a, over the padded rows of `out`."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], LANES):
            store(out, (i, j), factor * load(a, (i, j)))


@kernel(_nrt=False)
def drop(a: Floats, index: int) -> None:
    """Zero one row and column."""
    for j in range(len(a)):
        a[index, j] = a[j, index] = 0.0


@kernel(_nrt=False)
def multiply_into(out: Floats, a: Floats, b: Floats, factor: float) -> None:
    """out = factor · a b, for square matrices with padded rows."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            sums = splat(0.0)
            for k in range(len(out)):
                sums += a[i, k] * load(b, (k, j))
            store(out, (i, j), factor * sums)


@kernel(_nrt=False, forceinline=True)
def add_outer_lower(gram: Floats, z: Floats) -> None:
    """Add z zᵀ to the lower triangle, and to whatever of the upper shares its vectors. z and the rows are padded."""
    for j in range(0, len(gram), LANES):
        part = load(z, j)
        for i in range(j, len(gram)):
            store(gram, (i, j), load(gram, (i, j)) + z[i] * part)


@kernel(_nrt=False)
def mirror(a: Floats) -> None:
    """Copy the lower triangle to the upper."""
    for i in range(len(a)):
        for j in range(i):
            a[j, i] = a[i, j]


@kernel(_nrt=False)
def regress(a: Floats, gram: Floats) -> int:
    """Fill `a` with the Gram matrix, swept on all but its last column. Returns the rank of those columns.

    A column that the ones before it explain is dropped.
    """
    scale_into(a, gram, 1.0)
    rank = 0
    for i in range(len(a) - 1):
        if a[i, i] > 1e-11 * gram[i, i] + 1e-250:
            sweep(a, i)
            rank += 1
        else:
            drop(a, i)
    return rank
