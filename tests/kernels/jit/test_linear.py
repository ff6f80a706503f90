"""The small dense kernels, against NumPy, at sizes on both sides of a vector's width."""

import numba
import numpy as np
import pytest

from sensorfit_kernels.jit.linear import add_outer_lower, apply_lower, drop, eliminate, mirror, multiply_into, sweep
from sensorfit_kernels.jit.vectors import aligned_zeros

pytestmark = pytest.mark.parametrize("size", [2, 3, 7, 8, 9, 18])


def padded(matrix):
    out = aligned_zeros(*matrix.shape)
    out[:, : matrix.shape[1]] = matrix
    return out


def samples(size):
    return np.random.default_rng(size).normal(size=(3 * size, size))


@numba.njit
def accumulate(gram, rows, product):
    for row in range(len(rows)):
        add_outer_lower(gram, rows[row], 2.0)
    apply_lower(product, gram, rows[0])
    mirror(gram)


@numba.njit
def regress(swept, eliminated, gram, product):
    multiply_into(product, swept, gram, -3.0)
    drop(product, len(product) - 1)
    for pivot in range(len(swept) - 1):
        sweep(swept, pivot)
    return eliminate(eliminated, gram, len(gram) * 0)


def test_the_lower_triangle_stands_for_the_whole(size):
    z, gram, product = samples(size), aligned_zeros(size, size), aligned_zeros(1, size)[0]
    accumulate(gram, padded(z), product)
    np.testing.assert_allclose(gram, padded(2 * z.T @ z), atol=1e-12)
    np.testing.assert_allclose(product[:size], 2 * z.T @ z @ z[0], atol=1e-11)


def test_sweeping_is_least_squares(size):
    z, other = samples(size), samples(size + 1)[:size, :size]
    other = other.T @ other
    swept, product = padded(z.T @ z), aligned_zeros(size, size)
    regress(swept, aligned_zeros(size, size), padded(other), product)
    w, (residual,), *_ = np.linalg.lstsq(z[:, :-1], z[:, -1])
    expected = np.block([[-np.linalg.inv(z[:, :-1].T @ z[:, :-1]), w[:, None]], [w, residual]])
    np.testing.assert_allclose(swept, padded(expected), atol=1e-11)
    np.testing.assert_allclose(product[:, :size], np.pad(-3 * (z.T @ z @ other)[:-1, :-1], (0, 1)), atol=1e-10)


def test_elimination_passes_over_a_copied_column(size):
    z = samples(size)
    z = np.c_[3 * z[:, 0], z]
    swept, eliminated, product = (padded(np.eye(size + 1)) for _ in range(3))
    assert regress(swept, eliminated, padded(z.T @ z), product) == size - 1
    assert eliminated[size, size] == pytest.approx(np.linalg.lstsq(z[:, 1:-1], z[:, -1])[1][0])
