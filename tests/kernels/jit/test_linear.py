"""The small dense kernels, against NumPy, at sizes on both sides of a vector's width."""

import numba
import numpy as np
import pytest

from sensorfit_kernels.jit.linear import add_outer_lower, apply_lower, inverted, mirror_into, sweep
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
    mirror_into(gram, gram, 1.0)


@numba.njit
def regress(swept):
    for pivot in range(len(swept) - 1):
        sweep(swept, pivot)


def test_the_lower_triangle_stands_for_the_whole(size):
    z, gram, product = samples(size), aligned_zeros(size, size), aligned_zeros(1, size)[0]
    accumulate(gram, padded(z), product)
    np.testing.assert_allclose(gram, padded(2 * z.T @ z), atol=1e-12)
    np.testing.assert_allclose(product[:size], 2 * z.T @ z @ z[0], atol=1e-11)


def test_sweeping_is_least_squares(size):
    z = samples(size)
    swept = padded(z.T @ z)
    regress(swept)
    w, (residual,), *_ = np.linalg.lstsq(z[:, :-1], z[:, -1])
    expected = np.block([[-np.linalg.inv(z[:, :-1].T @ z[:, :-1]), w[:, None]], [w, residual]])
    np.testing.assert_allclose(swept, padded(expected), atol=1e-11)


def test_a_stack_is_inverted(size):
    stack = np.array([z.T @ z for z in (samples(size), samples(size)[1:])])
    np.testing.assert_allclose(inverted(stack), np.linalg.inv(stack), atol=1e-12)
