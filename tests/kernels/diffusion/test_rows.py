"""The kernels' own algebra against NumPy's."""

import numpy as np
import pytest

from sensorfit_kernels.diffusion.compact import entry
from sensorfit_kernels.diffusion.rows import multiply, multiply_symmetric, new_matrix, set_matrix
from sensorfit_kernels.diffusion.whitening import inverse_root, without_slight_correlations
from sensorfit_kernels.vectors import aligned_zeros


@entry
def both_products(vectors, matrix, rows):
    multiply(vectors, rows[1], vectors, rows[0], matrix)
    multiply_symmetric(vectors, rows[2], rows[0], matrix, rows[3])


def scatter_of(samples, features, correlation=0.0):
    x = np.random.default_rng(0).normal(size=(samples, features))
    x[:, 1] += correlation / (1 - correlation**2) ** 0.5 * x[:, 0]
    x *= np.geomspace(1e-6, 1e6, features)
    return x.T @ x


@pytest.mark.parametrize("features", [1, 8, 13, 41])
@pytest.mark.parametrize("diagonal", [False, True])
def test_products(features, diagonal):
    random, vectors, matrix = np.random.default_rng(0), aligned_zeros(4, features), new_matrix(features)
    half = random.normal(size=(features, features))
    square = np.diag(half[0]) if diagonal else half + half.T
    vectors[0, :features] = half[-1]
    set_matrix(matrix, square)
    both_products(vectors, matrix, np.arange(4))
    np.testing.assert_allclose(vectors[1:3, :features], [half[-1] @ square] * 2)
    assert not vectors[:, features:].any()


def test_the_inverse_root_whitens_and_leaves_out_constants():
    covariance = scatter_of(100, 6, 0.999)
    covariance[3] = covariance[:, 3] = 0
    root = inverse_root(covariance, 1e-13)
    np.testing.assert_allclose(root @ covariance @ root.T, np.diag([1, 1, 1, 0, 1, 1]), atol=1e-8)


@pytest.mark.parametrize(("correlation", "kept"), [(0.0, 40), (0.4, 1600)])
def test_only_slight_correlations_are_dropped(correlation, kept):
    assert np.count_nonzero(without_slight_correlations(scatter_of(1000, 40, correlation), 1000)) == kept
