"""With a numeric step and a static combination, `Diffusion` is the paper's algorithm."""

import numpy as np
import pytest

from sensorfit.experiments.learners import Bare
from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Diffusion
from tests.kernels.diffusion.naive import (
    algorithm_1,
    as_rounds,
    combination_matrix,
    fields,
    gaussian,
    general_form,
    ring,
)

SKEWED = np.array([[1.0, 0.5], [0.2, -1.0], [0.0, 0.7], [0.9, 0.0]])


def assert_same(model, expected):
    np.testing.assert_allclose(np.c_[model.weights, model.intercepts], expected, rtol=0, atol=1e-9)


def test_one_step_by_hand():
    model = Diffusion(1, 2, "all", step_size=0.1, combination="uniform", intercept=False)
    assert model.advance(as_rounds(np.ones((1, 1)), np.array([[[1.0, 2.0]]])), outputs=True)["value"] == [0]
    assert model.mse == 1
    assert_same(model, [[0.1, 0.2, 0]])


@pytest.mark.parametrize("rule", ["uniform", "metropolis", "relative-degree", "none"])
@pytest.mark.parametrize("links", [ring(7), None], ids=["ring", "everyone"])
@pytest.mark.parametrize("basis", [np.eye(4)[:, [0, 2]], SKEWED], ids=["features", "skewed"])
@pytest.mark.parametrize(("missing", "intercept"), [(0, False), (0.6, True)])
def test_rules_bases_and_missing_nodes(rule, links, basis, missing, intercept):
    d, x, _ = gaussian(150, 7, 4, missing=missing)
    model = Diffusion(7, 4, basis, links=links, step_size=0.03, combination=rule, intercept=intercept)
    model.update(d[:50], x[:50])
    model.advance(as_rounds(d[50:], x[50:]))
    assert_same(model, algorithm_1(d, x, basis, combination_matrix(rule, 7, links), 0.03, intercept=intercept)[0])


@pytest.mark.parametrize("features", [1, 7, 8, 9, 16, 17, 24, 37])
@pytest.mark.parametrize("skewed", [False, True])
def test_every_width(features, skewed):
    d, x, _ = gaussian(100, 5, features, missing=0.05)
    basis = (np.eye(features) + skewed * np.tri(features, k=-1) / features)[:, : 1 + features // 2]
    model = Diffusion(5, features, {"basis": basis}, links=ring(5), step_size=0.005, combination="uniform")
    model.update(d, x)
    assert_same(model, algorithm_1(d, x, basis, combination_matrix("uniform", 5, ring(5)), 0.005, intercept=True)[0])


@pytest.mark.parametrize("step_size", [0.01, 0.2])
def test_the_guard_leaves_gaussian_streams_alone(step_size):
    fleet = paper_fleet()
    stream = FleetStream(fleet, copies=50)
    model = Diffusion(600, 4, fleet.basis, step_size=step_size, combination="none", intercept=False)
    w, gain = np.zeros((600, 4)), fleet.basis @ fleet.basis.T + np.eye(4) - fleet.basis @ np.linalg.pinv(fleet.basis)
    for _ in range(2):
        d, x, _ = stream.take(300)
        model.update(d, x)
        for labels, inputs in zip(d, x, strict=True):
            w += step_size * inputs @ gain * (labels - (w * inputs).sum(axis=1))[:, None]
        np.testing.assert_allclose(model.weights, w, rtol=0, atol=1e-9)
        stream.jump(0.5)
    assert not fields(model)["skipped"].any()


STREAMS = {  # inputs, noise and a stable step
    "heavy inputs": (lambda random, shape: random.standard_t(3, shape), lambda random, n: random.normal(size=n), 0.002),
    "heavy noise": (lambda random, shape: random.normal(size=shape), lambda random, n: random.standard_t(2, n), 0.01),
    "raw units": (lambda random, shape: random.lognormal(3, 1, shape), lambda random, n: random.normal(size=n), 2e-6),
    "rare events": (
        lambda random, shape: 1.0 * (random.random(shape) < 0.05),
        lambda random, n: random.normal(0, 0.01, n),
        0.1,
    ),
}


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("nodes", [1, 2, 12])
def test_the_guard_leaves_heavy_tails_and_rare_events_alone(stream, nodes):
    random, (inputs, noise, step_size) = np.random.default_rng(0), STREAMS[stream]
    x = inputs(random, (4800 // nodes, nodes, 4))
    d = x @ [0.5, -0.1, 0.2, 1] + noise(random, x.shape[:2])
    model = Diffusion(nodes, 4, SKEWED, step_size=step_size, combination="uniform", intercept=False)
    model.update(d, x)
    assert_same(model, algorithm_1(d, x, SKEWED, combination_matrix("uniform", nodes, None), step_size)[0])


def test_a_matrix_a_step_for_each_node_and_leakage():
    d, x, _ = gaussian(200, 5, 4, missing=0.2)
    a = np.random.default_rng(1).dirichlet(np.ones(5), 5).T
    steps = np.linspace(0.01, 0.05, 5)
    model = Diffusion(5, 4, SKEWED, step_size=steps, combination={"matrix": a}, leakage=0.3)
    rounds = as_rounds(d, x)
    values = model.advance(rounds, outputs=True)["value"]
    expected, predictions = algorithm_1(d, x, SKEWED, a, steps, intercept=True, leakage=0.3)
    assert_same(model, expected)
    np.testing.assert_allclose(values, predictions[~np.isnan(d)], rtol=0, atol=1e-9)


@pytest.mark.parametrize("links", [ring(6), None], ids=["ring", "everyone"])
def test_lending_samples(links):
    d, x, _ = gaussian(150, 6, 4, missing=0.1)
    a, c = combination_matrix("uniform", 6, links), combination_matrix("relative-degree", 6, ring(6)).T
    model = Diffusion(6, 4, SKEWED, links=links, step_size=0.02, combination="uniform", data_sharing=c, intercept=False)
    model.update(d, x)
    np.testing.assert_allclose(model.weights, general_form(d, x, SKEWED, a, c, 0.02), rtol=0, atol=1e-9)


@pytest.mark.parametrize("basis", [np.eye(4)[:, [0, 2]], SKEWED], ids=["features", "skewed"])
@pytest.mark.parametrize("step_size", [0.03, 0.9], ids=["stable", "unstable"])
def test_run_bare_it_is_the_paper_at_any_step(basis, step_size):
    d, x, _ = gaussian(60, 7, 4, missing=0.2)
    d[:, 0] = 1  # so that no round is empty
    options = {"features": 4, "shared": basis, "links": ring(7), "step_size": step_size, "combination": "metropolis"}
    expected = algorithm_1(d, x, basis, combination_matrix("metropolis", 7, ring(7)), step_size)[0]
    np.testing.assert_allclose(Bare(7, 1, options, None).learn(d, x)[-1], expected[:, :-1], rtol=1e-9)


def test_published_links_are_the_matrix():
    model = Diffusion(7, 2, "all", links=ring(7), step_size=0.01, combination="relative-degree")
    model.update(*gaussian(20, 7, 2)[:2])
    links, a = model.estimates(np.array([3, 0])).links, combination_matrix("relative-degree", 7, ring(7))
    assert links.target.tolist() == [0] * 4 + [3] * 4
    np.testing.assert_allclose(links.weight, a[links.source, links.target])
    np.testing.assert_allclose(model.operating_point().combination_matrix(), a)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": SKEWED[:, [0, 0]]}, "2 columns but rank 1"),
        ({"shared": SKEWED[:3]}, "needs 4 rows"),
        ({"shared": [4]}, "numbered from 0 to 3"),
        ({"shared": "some"}, "give feature indices"),
        ({"links": [(0, 2)]}, "node 2, but there are 2"),
        ({"links": [(0.5, 1)]}, "pairs of node indices"),
        ({"combination": "mean"}, "give adaptive"),
        ({"combination": np.array([[0.9, 0.1], [0.5, 0.5]])}, "column of node 0 sums to 1.4.*transpose"),
        ({"combination": np.full((2, 2), 0.5), "links": []}, "has no link"),
        ({"combination": np.array([[2, 0], [-1, 1]])}, "from 0 to 1"),
        ({"step_size": -1}, "step_size must be"),
        ({"step_size": np.nan}, "step_size must be"),
        ({"step_size": [0.1] * 3}, "one for each of 2"),
        ({"memory": 0}, "memory is 0"),
        ({"data_sharing": np.eye(2)}, "needs a number"),
    ],
)
def test_options_that_cannot_run(options, message):
    with pytest.raises(ValueError, match=message):
        Diffusion(**{"nodes": 2, "features": 4, "shared": "all", **options})
