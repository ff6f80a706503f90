"""The curve's filter and the lines' recursion, against the same things solved at once."""

import numpy as np
import pytest

from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.pooled import rls
from sensorfit_kernels.regression import curve, seasons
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
    assert model._posteriors.tables.nodes["pending"].min() > 50
    rls.solve(model._posteriors.tables, np.arange(NODES))
    np.testing.assert_allclose(model.weights, followed, atol=3e-4)


def test_sweeps_are_averaged_by_weight():
    random, sweep = np.random.default_rng(0), np.array([3.0, 3, 3, 4, 9, 9])
    terms, (residual, noise, weight) = random.normal(size=(6, TERMS)), random.uniform(0.1, 1, (3, 6))
    means = seasons.sweep_means(terms, residual, noise, weight, sweep, 2.0)
    share = (sweep == np.unique(sweep)[:, None]) * weight
    share /= share.sum(axis=1, keepdims=True)
    expected = share @ terms, share @ residual, share @ noise, [3, 4, 9], 2 * ((share**2).sum(axis=1) + seasons.SHARED)
    for found, each in zip(means, (*expected, [3, 1, 2]), strict=True):
        np.testing.assert_allclose(found, each)


def test_the_curve_is_the_sum_of_its_states():
    random, state, shape = np.random.default_rng(0), seasons.Filter.empty(24), curve.new_curves()[0]
    term, rate, mean = random.integers(TERMS, size=24), random.random(24), random.normal(size=24)
    state.states[[seasons.TERM, seasons.RATE, seasons.MEAN]], shape[curve.INVERSE, 1] = (term, rate, mean), 0.5
    state.projection[:], shape[curve.NOW :] = random.normal(size=state.projection.shape), 7
    state.publish(shape)
    ahead = np.bincount(term, 2 * mean / (1 + seasons.HORIZON * rate), TERMS)
    np.testing.assert_allclose(shape[curve.NOW : curve.AHEAD + 1], [np.bincount(term, 2 * mean, TERMS), ahead])
    np.testing.assert_allclose(shape[curve.STRAIGHT, : curve.LINEAR], state.projection @ ahead)


def test_published_lines_are_those_that_predict():
    random = np.random.default_rng(0)
    x, node = random.normal(5, 2, (50, 4, 11)), np.array([3, -1, 0, 1])
    d, basis = x.sum(axis=2) + random.normal(size=(50, 4)), random.normal(size=(11, 3))
    for model in Pooled(4, 11), Diffusion(4, 11, basis), Diffusion(4, 11, basis / 3, step_size=1e-4):
        model.update(d, x)
        lines = model.coefficients(node)
        np.testing.assert_allclose(
            (lines[:, :-1] * x[0]).sum(axis=1) + lines[:, -1], model.predict(node, x[0])["value"]
        )
        errors = model.estimates(np.arange(4)).nodes["mse"]
        assert model.mse == pytest.approx(errors.mean())
