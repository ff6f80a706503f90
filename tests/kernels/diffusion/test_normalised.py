"""The coordinates of "auto", and its step against a twin."""

import numba
import numpy as np
import pytest

from sensorfit_kernels.diffusion.bank import Bank
from sensorfit_kernels.diffusion.normalised import adapt, gains, predict
from sensorfit_kernels.diffusion.options import Options
from sensorfit_kernels.diffusion.preconditioner import transform, whitening
from sensorfit_kernels.diffusion.refits import _ridge_by_node
from tests.kernels.diffusion.naive import mixing


@numba.njit
def replay(filters, coordinates, x, d, weights):
    for row in range(len(d)):
        transform(coordinates, x, row)
        rise, solo_rise, power = predict(filters, 0, coordinates.block, 0)
        moves = gains(filters.settings[0], filters.nodes[0], rise, solo_rise, power, d[row], weights[row])
        adapt(filters, 0, coordinates.block, 0, moves[0], moves[1], moves[2])


def bases(features):
    return [
        np.eye(features)[:, 1::2],
        np.random.default_rng(0).normal(size=(features, features // 2)),
        np.eye(features),
    ]


@pytest.mark.parametrize("basis", bases(7), ids=["features", "skewed", "all"])
def test_the_coordinates_are_white_and_the_shared_ones_ignore_own_weights(basis):
    mix = mixing("dense", 7)
    found = whitening(basis, np.zeros(7), mix.T @ mix, 1e9)
    np.testing.assert_allclose(found.matrix @ mix.T @ mix @ found.matrix.T, np.eye(7), atol=1e-6)
    np.testing.assert_allclose(found.matrix @ found.inverse, np.eye(7), atol=1e-9)
    own = np.eye(7) - basis @ np.linalg.pinv(basis)
    np.testing.assert_allclose(own @ found.inverse * found.shared, 0, atol=1e-9)


@pytest.mark.parametrize("features", [2, 8, 9, 21])
@pytest.mark.parametrize("kind", range(3))
def test_the_step_is_normalised_lms_with_the_inverse_covariance_as_gain(features, kind):
    random, mix = np.random.default_rng(0), mixing("dense", features)
    x, d, weights = (3 + random.normal(size=(99, len(mix)))) @ mix, random.normal(size=99), random.uniform(0.1, 1, 99)
    bank = Bank(Options(features, bases(features)[kind], memory=40).plan(1), 1, x.mean(axis=0), mix.T @ mix, 1e9)
    replay(bank.filters, bank.coordinates.transform, x, d, weights)

    gain, w, centre, level, age = np.linalg.inv(mix.T @ mix), np.zeros(features), x.mean(axis=0), 0, 0
    for inputs, label, weight in zip(x, d, weights, strict=True):
        c, rate = inputs - centre, weight / (min(age, 20) + weight)
        error, news = label - level - w @ c, (1 - rate) * weight
        w = w + news * gain @ c * error / (features + min(age, 40) / 2 + news * c @ gain @ c)
        centre, level, age = centre + rate * c, level + rate * (label - level), age + weight
    np.testing.assert_allclose(bank.lines(np.arange(1), borrowing=False)[0], np.r_[w, level - w @ centre], rtol=1e-5)


def test_the_warm_start_is_ridge_regression_at_each_node():
    z, d = np.split(np.random.default_rng(0).normal(size=(5, 60)), [4])
    firsts, counts = np.array([0, 1, 4, 30]), np.array([1, 3, 26, 30])
    w, _ = _ridge_by_node(z, d[0], firsts, counts, 2.0)
    for own, labels, found in zip(np.split(z, firsts[1:], 1), np.split(d[0], firsts[1:]), w.T, strict=True):
        np.testing.assert_allclose(found, np.linalg.solve(own @ own.T + 2 * np.eye(4), own @ labels), atol=1e-9)
