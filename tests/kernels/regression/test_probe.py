"""The MSD without the truth, for both regression kinds."""

from functools import partial

import numpy as np
import pytest

from benchmarks.pooled_accuracy import CASES, MODELS, diffusion, msd_curves, second_half_db, sharing_fleet
from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.regression.dense import dense_parts
from sensorfit_kernels.regression.probe import Probe, Response

each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


class Fixed:
    """Weights that never move, and claim to follow their samples in the given way."""

    def __init__(self, w, shared=None, borrowed=1.0):
        self.w, self.shared, self.borrowed = w, shared, borrowed

    def coefficients(self, node):
        return np.c_[self.w[node], np.zeros(len(node))]

    def response(self, node):
        return Response(self.shared, np.full(len(node), self.borrowed), np.zeros(len(node)))


def watched(model, d, x, intercept):
    probe, first, (rounds,) = Probe(*x.shape[1:], intercept), 0, dense_parts(d, x)
    while first < len(d):
        first = probe.watch(rounds, first)[0]
        probe.review(model)
    return probe


@pytest.mark.parametrize("features", [2, 6, 7, 10])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("width", "borrowed"), [(None, 1.0), (1, 0.75), (0, 0.0)])
def test_a_reading_is_steins_estimate(features, intercept, width, borrowed):
    random = np.random.default_rng(features)
    x, w = random.normal(0.5, np.linspace(1, 2, features), (120, 3, features)), random.normal(size=(3, features))
    d = np.sum(x * w, axis=2) + random.normal(size=(120, 3))
    d[random.random(d.shape) < 0.1 * (np.arange(120) > 0)[:, None]] = np.nan
    shared = None if width is None else random.normal(size=(features, width))
    model, expected = Fixed(w, shared, borrowed), []
    for k in range(3):
        rows = np.flatnonzero(~np.isnan(d[:, k]))[1:]  # the first round fills the panel
        z = np.c_[x[rows, k], np.ones((len(rows), int(intercept)))]
        own, (residual,), *_ = np.linalg.lstsq(z, d[rows, k])
        c = residual / (len(z) - z.shape[1]) * np.linalg.inv(z.T @ z)[:features, :features]
        theta = np.eye(features) if shared is None else shared
        lent = c @ theta @ np.linalg.inv(theta.T @ c @ theta) @ theta.T @ c
        expected.append(np.sum((own[:features] - w[k]) ** 2) - np.trace(c) + 2 * np.trace(c - borrowed * lent))
    assert watched(model, d, x, intercept).network_msd(model).value == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(("nodes", "features"), [(12, 4), (300, 4), (6, 50)])
def test_a_bias_is_measured_without_knowing_the_estimator(nodes, features):
    fleet = sharing_fleet(nodes, features, 1)
    model = Fixed(fleet.weights + 0.1)
    probe = watched(model, *FleetStream(fleet).take(400)[:2], True)
    assert probe.network_msd(model).believable == pytest.approx(0.01 * features, rel=0.25)


@each_model
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_estimate_is_close_to_the_truth(make, case):
    true, estimated = np.mean([second_half_db(make, case(seed=seed), seed, 4000) for seed in range(20, 24)], axis=0)
    assert abs(estimated - true) < 1.5


@each_model
@pytest.mark.parametrize("size", [0.1, 0.5, 20])
def test_the_estimate_rises_after_a_jump_and_falls_again(make, size):
    stream, model = FleetStream(paper_fleet()), make(paper_fleet())
    before = msd_curves(model, stream, 3000, 3000)[0, 1]
    stream.jump(size)
    true, estimated = msd_curves(model, stream, 300, 5).T
    assert estimated.max() > max(2 * before, true[20] / 3)
    assert msd_curves(model, stream, 4000, 4000)[0, 1] < 3 * before


@each_model
def test_the_lag_behind_a_wandering_truth_counts(make):
    stream = FleetStream(paper_fleet(), Conditions(drift=0.002))
    true, estimated = msd_curves(make(paper_fleet()), stream, 8000, 100)[20:].mean(axis=0)
    assert 0.5 < estimated / true < 2


def test_a_jump_is_noticed_while_the_probe_sleeps():
    stream, model = FleetStream(paper_fleet()), diffusion(paper_fleet(), step_size=0.002)
    true, estimated = msd_curves(model, stream, 60_000, 1000)[30:].mean(axis=0)
    assert model._probe._window["asleep"]
    assert 0.6 < estimated / true < 1.6
    stream.jump(0.5)
    true, estimated = msd_curves(model, stream, 60, 60)[0]
    assert 0.5 < estimated / true < 2


@each_model
@pytest.mark.parametrize("drift", [0.001, 0.02])
def test_a_wandering_truth_is_measured_between_sleeps(make, drift):
    streams = [FleetStream(paper_fleet(seed=seed), Conditions(drift=drift), seed=seed) for seed in range(3)]
    true, estimated = np.mean([msd_curves(make(each.fleet), each, 60_000, 2000)[15:] for each in streams], (0, 1))
    assert 0.5 < estimated / true < 2


@pytest.mark.parametrize("linked", [False, True])
def test_hundreds_of_nodes_that_share_everything(linked):
    curves = []
    for seed in range(4):
        fleet = sharing_fleet(200, 8, 8, seed)
        ring = [(k, (k + step) % 200) for k in range(200) for step in (1, 2, 3, 4, 5)]
        model = Diffusion(200, 8, "all", links=ring if linked else None, step_size=0.01, combination="uniform")
        curves.append(msd_curves(model, FleetStream(fleet, seed=seed), 1600)[16:])
    true, estimated = np.mean(curves, axis=(0, 1))
    assert 0.6 < estimated / true < 1.6


@pytest.mark.parametrize("make", [Pooled, partial(Diffusion, shared="all")])
@pytest.mark.parametrize("spread", [0, 1e4])
def test_labels_that_were_nonsense_leave_the_estimate(make, spread):
    d, x, _ = FleetStream(sharing_fleet(3, 3, 3)).take(4000)
    d[300:1300, 0] = np.random.default_rng(0).normal(500, spread, 1000)
    model = make(3, 3)
    model.update(d, x)
    assert model.measures(None)["msd"] < 0.005


def test_a_few_samples_after_a_review_raise_no_false_alarm():
    fleet = paper_fleet(seed=4)
    stream, model = FleetStream(fleet, seed=4), MODELS["diffusion, step 0.01, uniform"](fleet)
    estimated = msd_curves(model, stream, 4000, 2)[500:, 1]
    assert estimated.max() < 5 * np.median(estimated)


def test_the_worst_node_stands_out():
    fleet = paper_fleet()
    fleet.weights[4] += fleet.basis[:, 0]
    model = diffusion(fleet, step_size=0.01, combination="uniform")
    model.update(*FleetStream(fleet).take(2000)[:2])
    true = np.sum((model.weights - fleet.weights) ** 2, axis=1)
    estimated = model.estimated_msd(np.arange(12))
    assert estimated[4] == pytest.approx(true[4], rel=0.3)
    assert estimated.mean() == pytest.approx(model.measures(None)["msd"])


def test_one_sample_gives_no_estimate():
    model = Pooled(2, 1)
    model.update([1, np.nan], [[1], [0]])
    assert np.isnan(model.measures(None)["msd"])


@each_model
def test_there_is_no_estimate_before_the_samples_and_one_soon_after(make):
    model = make(paper_fleet())
    assert np.isnan(model.measures(None)["msd"])
    model.update(*FleetStream(paper_fleet()).take(20)[:2])
    assert 0 < model.measures(None)["msd"] < 2


@pytest.mark.parametrize(
    ("options", "heard"),
    [({"links": [[0, 1], [1, 2], [3, 4]]}, [3, 3, 3, 2, 2, 1]), ({}, [6] * 6), ({"combination": "none"}, [1] * 6)],
)
def test_diffusion_borrows_from_all_that_it_can_hear(options, heard):
    model = partial(Diffusion, 6, 2, [0], step_size=0.01, combination="uniform")(**options)
    model.update(*FleetStream(sharing_fleet(6, 2, 2)).take(5)[:2])
    np.testing.assert_allclose(model.response(np.arange(6)).borrowed, 1 - 1 / np.array(heard))
