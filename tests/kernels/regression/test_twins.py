"""The curve's filter and the lines' recursion, against the same things solved at once."""

import numpy as np

from sensorfit_kernels import Pooled
from sensorfit_kernels.pooled import rls
from sensorfit_kernels.regression import seasons
from sensorfit_kernels.regression.curve import TERMS
from tests.kernels.regression.air import NODES, air, trained


def test_the_smoother_is_gaussian_process_regression():
    random, count = np.random.default_rng(0), 60
    terms, residual = random.normal(size=(count, TERMS)), random.uniform(-1, 1, count)
    sweep, noise, variances = random.integers(1, 9, count).cumsum() * 1.0, np.ones(count), seasons.expected_variances(1)
    means = seasons.sweep_means(terms, residual, noise, np.ones(count), sweep, 2.0)
    found = seasons.replay(3, variances, means, np.zeros(TERMS))
    term, rate, group = seasons._layout(3)
    fading = np.exp(-np.abs(sweep[:, None, None] - sweep[:, None]) * rate)
    kernel = np.einsum("si,ti,sti,i->st", terms[:, term], terms[:, term], fading, variances[group])
    pull = np.linalg.solve(kernel + np.diag(means.inflation), residual)
    np.testing.assert_allclose(found.left, means.inflation * pull, atol=1e-7)
    steady = term[rate == 0]
    np.testing.assert_allclose(
        found.filter.steady()[steady], variances[group[rate == 0]] * (pull @ terms[:, steady]), atol=1e-7
    )


def test_recursive_least_squares_agrees_with_solving_afresh():
    model = trained(Pooled, *air(700), memory=1e15)
    followed = model.weights
    assert model._tables.nodes["pending"].min() > 50
    rls.solve(model._tables, np.arange(NODES))
    np.testing.assert_allclose(model.weights, followed, atol=3e-4)
