"""What a user of `Pooled` sees."""

import doctest

import numpy as np
import pytest

from benchmarks.pooled_accuracy import pooled, sharing_fleet
from sensorfit.simulators.fleet import projector
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.pooled import model as model_module
from tests.kernels.regression.air import FLEET, NODES, NOISE, air, errors, fields, predictions


def test_the_example():
    assert doctest.testmod(model_module) == (0, 4)


def test_a_node_without_labels_predicts_as_the_fleet_does_and_says_so():
    (d, x), model, (test_d, test_x) = air(300), Pooled(NODES, 3), air(500, seed=1)
    d[:, 3] = np.nan
    model.update(d, x)
    fleet_mean = np.delete(test_x[:, 3] @ FLEET.weights.T + FLEET.intercepts, 3, axis=1).mean(axis=1)
    np.testing.assert_allclose(predictions(model, test_x)[:, 3], fleet_mean, atol=0.15)
    assert fields(model)["status"] == ["unlabelled" if k == 3 else "ok" for k in range(NODES)]
    std = predictions(model, test_x, "std")
    assert std[:, 3].min() > 2 * NOISE > 1.7 * std[:, 2].mean()
    assert np.mean(np.abs(predictions(model, test_x) - test_d)[:, 3] < 2 * std[:, 3]) > 0.9


def test_a_newcomer_needs_few_labels():
    (d, x), model = air(500), Pooled(NODES, 3)
    d[:-4, 3] = np.nan
    model.update(d, x)
    assert errors(model, *air(500, seed=1))[3] < 1.5 * NOISE


def test_a_node_unlike_the_fleet_is_fitted_alone():
    fleet = sharing_fleet(40, 3, 3)
    (d, x, _), model = FleetStream(fleet).take(300), pooled(fleet)
    d[:100, 5] = np.nan
    d[:, 5] += 8 * x[:, 5, 0]
    model.update(d, x)
    np.testing.assert_allclose(model.weights[5], fleet.weights[5] + [8, 0, 0], atol=0.12)
    np.testing.assert_allclose(np.delete(model.weights - fleet.weights, 5, axis=0), 0, atol=0.04)
    assert "fitted alone" in fields(model)["detail"][5]


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("intercept", [True, False])
def test_with_a_long_memory_a_small_fleet_is_least_squares(nodes, intercept):
    random = np.random.default_rng(0)
    x = random.normal(1, 2, (500, nodes, 3))
    d = np.sum(x * random.normal(size=(nodes, 3)), axis=2) + 2 * intercept + random.normal(0, 0.3, (500, nodes))
    model = Pooled(nodes, 3, intercept=intercept, memory=1e15)
    model.update(d, x)
    expected = np.linalg.lstsq(np.c_[x[:, 0], np.full(500, intercept)], d[:, 0])[0]
    np.testing.assert_allclose(model.coefficients(np.array([0]))[0], expected, atol=0.02)


@pytest.mark.parametrize("nodes", [2, 8, 50])
@pytest.mark.parametrize("noise", [0, 1e-6, 1e-3])
def test_precise_data_give_precise_weights_all_along(nodes, noise):
    random, model = np.random.default_rng(nodes), Pooled(nodes, 3)
    x, w = random.normal(size=(300, nodes, 3)), random.normal(size=(nodes, 3)) * [1, 1, 0] + 1
    d = np.sum(x * w, axis=2) + random.normal(0, noise, (300, nodes))
    model.update(d[:15], x[:15])
    for first in range(15, 300, 3):
        model.update(d[first : first + 3], x[first : first + 3])
        np.testing.assert_allclose(model.weights, w, atol=2 * noise + 1e-6)
    assert not fields(model)["skipped"].any()


@pytest.mark.parametrize("seed", range(4))
def test_a_few_nodes_do_not_vouch_for_directions_that_they_cannot_span(seed):
    random, model = np.random.default_rng(seed), Pooled(3, 20)
    x = random.normal(size=(700, 3, 1)) + random.normal(0, 0.01, (700, 3, 20)) + random.normal(0, 3, (3, 20))
    clean = np.sum(x * random.normal(size=(3, 20)), axis=2)
    model.update(clean[:600] + random.normal(0, 0.3, (600, 3)), x[:600])
    assert errors(model, clean[600:], x[600:]).max() < 2 * 0.3 * np.sqrt(21 / 600)


def test_nodes_that_were_alike_may_part():
    fleet, other = sharing_fleet(20, 3, 3), sharing_fleet(20, 3, 0)
    model = pooled(fleet)
    model.update(*FleetStream(fleet).take(2000)[:2])
    model.update(*FleetStream(other, seed=1).take(300)[:2])
    np.testing.assert_allclose(model.weights, other.weights, atol=0.15)


def test_memory_sets_how_fast_old_samples_fade():
    d, x = air(3000)
    d += np.linspace(0, 0.6, len(d))[:, None]
    lags = []
    for memory in 50, 1000:
        model = Pooled(NODES, 3)
        model.reconfigure(np.arange(NODES), {"features": 3, "memory": memory, "curve": "none"})
        model.update(d, x)
        lags.append(
            0.6 + np.nanmean(np.einsum("rki,ki->rk", x, FLEET.weights) + FLEET.intercepts - predictions(model, x))
        )
    assert abs(lags[0]) < 0.06 < lags[1]


@pytest.mark.parametrize(("nodes", "features", "shared"), [(100, 16, 14), (12, 4, 3), (20, 5, 0), (20, 3, 3)])
def test_the_published_basis_spans_what_is_shared(nodes, features, shared):
    fleet = sharing_fleet(nodes, features, shared)
    model = pooled(fleet)
    assert model.shared_basis is None
    model.update(*FleetStream(fleet).take(500)[:2])
    np.testing.assert_allclose(projector(model.shared_basis), projector(fleet.basis), atol=0.05)
    Diffusion(nodes, features, model.estimates(np.arange(0)).network["shared"])


def test_a_large_network_with_few_labelled_nodes():
    d, x = air(100)
    wide_d, wide_x, model = np.full((100, 3000), np.nan), np.zeros((100, 3000, 3)), Pooled(3000, 3)
    wide_d[:, -NODES:], wide_x[:, -NODES:] = d, x
    model.update(wide_d, wide_x)
    np.testing.assert_allclose(model.weights[-NODES:], FLEET.weights, atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"memory": 9}, "memory is 9"), ({"memory": np.nan}, "memory"), ({"features": 0}, "features")],
)
def test_options_that_cannot_run(options, message):
    with pytest.raises(ValueError, match=message):
        Pooled(**{"nodes": 2, "features": 2} | options)
