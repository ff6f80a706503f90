"""The kernels against slow and obvious twins."""

import numpy as np
import pytest
from scipy.linalg import block_diag, sqrtm

from sensorfit_kernels import Pooled
from sensorfit_kernels.pooled import prior, tables
from sensorfit_kernels.pooled.tables import CENTRE, DOUBT, ESTIMATE, LIVE, MEAN, PRECISION, SCALE, matrices


def fleet_samples(nodes, features, rounds, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(random.normal(0, 5, features), random.uniform(0.5, 3, features), (rounds, nodes, features))
    w = random.normal(size=features) + random.normal(0, 0.1, (nodes, features))
    return np.sum(x * w, axis=2) + random.normal(3, 1, nodes) + random.normal(0, 0.5, (rounds, nodes)), x


@pytest.mark.parametrize("features", [1, 6, 7, 15])
def test_a_node_holds_the_posterior_of_its_samples_under_the_fleets_prior(features):
    d, x = fleet_samples(60, features, 75)
    model = Pooled(60, features, memory=1e15)
    model.update(d[:70], x[:70])
    model._refresh()
    model._fleet.records["due"] = 10**9  # so that the last samples go in by the recursion alone
    model.update(d[70:], x[70:])
    _, vectors, fleet = model._fleet
    assert model._fleet.records["informed"] > tables.MANY

    centre, size, k = vectors[CENTRE, : features + 2], features + 1, 7
    z, labels = np.c_[np.ones(75), x[:, k] - centre[1:-1]], d[:, k] - centre[-1]
    precision, node = fleet[PRECISION, :size, :size] / vectors[SCALE, size] ** 2, model._nodes.records[k]
    covariance = np.linalg.inv(z.T @ z / node["spread"] + precision)
    w = covariance @ (z.T @ labels / node["spread"] + precision @ fleet[MEAN, 0, :size])
    predicted = model.predict(np.full(75, k), x[:, k])
    np.testing.assert_allclose(model.weights[k], w[1:], atol=1e-8)
    np.testing.assert_allclose(predicted["value"], z @ w + centre[-1], atol=1e-7)
    np.testing.assert_allclose(predicted["std"] ** 2, node["noise"] + np.diag(z @ covariance @ z.T), rtol=1e-7)
    assert model.estimated_msd(np.array([k]))[0] == pytest.approx(np.trace(covariance[1:, 1:]))


@pytest.mark.parametrize("nodes", [1, 2, 9])
def test_coordinates_are_medians_over_nodes(nodes):
    d, x = fleet_samples(nodes, 3, 100)
    x[:, :, 1] = 4
    model = Pooled(nodes, 3, memory=1e15)
    model.update(d, x)
    model._refresh()
    values, vectors = np.dstack([x, d]), model._fleet.vectors[:, 1:5]
    centre = np.quantile(values.mean(axis=0), 0.5, axis=0, method="lower")
    scale = np.quantile(np.sqrt(np.mean((values - centre) ** 2, axis=0)), 0.5, axis=0, method="lower")
    np.testing.assert_allclose(vectors[[CENTRE, SCALE, LIVE]], [centre, scale, [1, 0, 1, 1]], atol=1e-9)


def restricted_likelihood(covariance, own, errors):
    """The mean, its covariance, and the two sides of the likelihood's gradient, from one matrix over all nodes."""
    count, size = own.shape
    weight = np.linalg.inv(block_diag(*(covariance + errors)))
    design = np.tile(np.eye(size), (count, 1))
    doubt = np.linalg.inv(design.T @ weight @ design)
    projection = weight - weight @ design @ doubt @ design.T @ weight
    residuals = (projection @ own.ravel()).reshape(count, size)
    expected = np.einsum("kikj->ij", projection.reshape(count, size, count, size))
    return doubt @ design.T @ weight @ own.ravel(), doubt, residuals.T @ residuals, expected


@pytest.mark.parametrize("size", [1, 3, 7, 8])
def test_the_prior_follows_the_penalised_fixed_point(size):
    count, random = 15, np.random.default_rng(size)
    z = random.normal(size=(count, 4 * size + 10, size))
    grams, own = z.swapaxes(1, 2) @ z, random.normal(1, np.linspace(1, 0.2, size), (count, size))
    information, fitted = matrices(count, size, size - 1), matrices(5, size, size - 1)
    information[:, :, : size + 1] = np.dstack([grams, grams @ own[:, :, None]])
    prior.fit_prior(information, 3, False, float(count), 1.0, 1e12, matrices(count + 2, size, size - 1), fitted)

    errors, estimate = np.linalg.inv(grams), np.linalg.inv(grams.mean(axis=0))
    floor, penalty = 0.02 * estimate, 0.6 * (2 * np.sqrt(size / (count - 1)) + size / (count - 1))
    for _ in range(3):
        covariance = estimate + floor
        *_, seen, expected = restricted_likelihood(covariance, own, errors)
        precisions = np.linalg.inv(covariance + errors)
        root = sqrtm(expected + penalty * np.sum(precisions - precisions @ covariance @ precisions, axis=0))
        step = np.linalg.inv(root) @ sqrtm(np.linalg.inv(root) @ seen @ np.linalg.inv(root)) @ root
        estimate = step @ covariance @ step.T
    np.testing.assert_allclose(fitted[ESTIMATE, :, :size], estimate, atol=1e-4)

    precision = fitted[PRECISION, :, :size]
    mean, doubt, *_ = restricted_likelihood(np.linalg.inv(precision), own, errors)
    assert np.linalg.eigvalsh(np.linalg.inv(precision) - estimate).min() > 0
    np.testing.assert_allclose(fitted[MEAN, 0, :size], mean, atol=1e-8)
    np.testing.assert_allclose(fitted[DOUBT, :, :size], precision @ doubt @ precision, atol=1e-8)
