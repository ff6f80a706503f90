"""The kernels' own algebra against NumPy's."""

import numpy as np
import pytest

from sensorfit_kernels.diffusion.compact import entry
from sensorfit_kernels.diffusion.rows import (
    multiply,
    multiply_banded,
    multiply_factored,
    multiply_symmetric,
    new_matrix,
    set_matrix,
)
from sensorfit_kernels.diffusion.thin import thin_gain
from sensorfit_kernels.diffusion.whitening import inverse_root, without_slight_correlations
from sensorfit_kernels.jit.vectors import aligned_zeros
from tests.kernels.diffusion.naive import mixing


@entry
def both_products(vectors, matrix, rows):
    multiply(vectors, rows[1], vectors, rows[0], matrix)
    multiply_symmetric(vectors, rows[2], rows[0], matrix, rows[3])


@entry
def thin_product(vectors, rows, banded):
    if banded:
        multiply_banded(vectors, 2, 1, rows)
    else:
        multiply_factored(vectors, 2, 1, rows, len(rows))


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


@pytest.mark.parametrize("features", [43, 64])
@pytest.mark.parametrize("kind", ["factors", "band", "dense"])
def test_a_thin_gain_is_used_where_it_whitens_and_equals_its_root(kind, features):
    random, mix = np.random.default_rng(0), mixing(kind, features)
    mix[:, 0] = 0
    x = random.normal(size=(3000, len(mix))) @ mix
    covariance = x.T @ x / len(x)
    thin = thin_gain(covariance, inverse_root(covariance, 1e-10), len(x))
    assert (thin is None) == (kind == "dense")
    if thin:
        root, rows, banded = thin
        assert banded == (kind == "band")
        assert 0.5 < np.linalg.eigvalsh(root @ mix.T @ mix @ root.T)[1] < np.linalg.norm(mix @ root.T, 2) ** 2 < 2
        vectors, kept = aligned_zeros(3, features), aligned_zeros(len(rows), features)
        vectors[::2], vectors[1, :features], kept[:, :features] = np.nan, x[0], rows
        thin_product(vectors, kept, banded)
        np.testing.assert_allclose(vectors[2, :features], root.T @ root @ x[0], rtol=1e-8)
        assert not vectors[2, features:].any()
