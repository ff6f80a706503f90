"""Dense algebra on small symmetric matrices, in place and without allocation."""

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats


@kernel(fastmath=REORDER)
def sweep(a: Floats, pivot: int) -> None:
    """Goodnight's sweep operator on one pivot of a symmetric matrix, which must not be zero.

    Sweeping the leading block of [[A, B], [Bᵀ, C]] leaves [[−A⁻¹, A⁻¹B], [BᵀA⁻¹, C − BᵀA⁻¹B]]. For a Gram matrix,
    those are the inverse, the least-squares coefficients and the residual sums of squares.
    """
    size = a.shape[0]
    inverse = 1.0 / a[pivot, pivot]
    row = a[pivot]
    for i in range(size):
        if i != pivot:
            other = a[i]
            factor = other[pivot] * inverse
            for j in range(size):
                other[j] -= factor * row[j]
            other[pivot] = factor
    for j in range(size):
        row[j] *= inverse
    row[pivot] = -inverse
