"""The MSD without the truth, for both regression kinds."""

from functools import partial

import numpy as np
import pytest

from benchmarks.diffusion_accuracy import model_of
from benchmarks.msd_accuracy import CASES, MODELS, errors_db, msd_curves
from benchmarks.pooled_accuracy import sharing_fleet
from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.regression.dense import dense_parts
from sensorfit_kernels.regression.msd import Deviation

each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


class Fixed:
    """Weights that never move, and expect to be right."""

    def __init__(self, w):
        self.w = w

    def coefficients(self, node):
        return np.c_[self.w[node], np.zeros(len(node))]

    def expected_msd(self, node):
        return np.full(len(node), 1e-4)


@pytest.mark.parametrize(("nodes", "features"), [(12, 4), (300, 4), (6, 50)])
@pytest.mark.parametrize("bias", [0, 0.1])
@pytest.mark.parametrize("loss", [0, 0.3])
def test_a_bias_is_measured_without_knowing_the_estimator(nodes, features, bias, loss):
    fleet = sharing_fleet(nodes, features, 1)
    model, deviation = Fixed(fleet.weights + bias), Deviation(nodes, features, True)
    for rounds in dense_parts(*FleetStream(fleet, Conditions(loss=loss)).take(1500)[:2]):
        first = 0
        while first < len(rounds.tick):
            first = deviation.watch(rounds, np.zeros(len(rounds.node), np.uint8), first)
            deviation.review(model)
    assert deviation.network(model) == pytest.approx(bias**2 * features or 1e-4, rel=0.3)


@each_model
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_estimate_is_close_to_the_truth(make, case):
    assert abs(errors_db(make, [FleetStream(case(seed=seed), seed=seed) for seed in range(20, 24)], 4000)[0]) < 1.5


@each_model
@pytest.mark.parametrize("size", [0.2, 0.5, 20])
def test_the_estimate_rises_after_a_jump_and_falls_again(make, size):
    stream, model = FleetStream(paper_fleet()), make(paper_fleet())
    before = msd_curves(model, stream, 3000, 3000)[0, 1]
    stream.jump(size)
    true, estimated = msd_curves(model, stream, 300, 5).T
    assert estimated.max() > max(2 * before, true[20] / 3)
    assert msd_curves(model, stream, 7000, 7000)[0, 1] < 3 * before  # a window opened in the transient must close


@each_model
def test_the_lag_behind_a_wandering_truth_counts(make):
    stream = FleetStream(paper_fleet(), Conditions(drift=0.002))
    true, estimated = msd_curves(make(paper_fleet()), stream, 8000, 100)[20:].mean(axis=0)
    assert 0.5 < estimated / true < 2


@pytest.mark.parametrize("linked", [False, True])
def test_hundreds_of_nodes_that_share_everything(linked):
    curves = []
    for seed in range(8):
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


def test_the_latest_samples_raise_no_false_alarm():
    fleet = paper_fleet(seed=4)
    stream, model = FleetStream(fleet, seed=4), MODELS["diffusion, step 0.01, uniform"](fleet)
    estimated = msd_curves(model, stream, 4000, 8)[125:, 1]
    assert estimated.max() < 5 * np.median(estimated)


def test_the_worst_node_stands_out():
    fleet = paper_fleet()
    fleet.weights[4] += fleet.basis[:, 0]
    model = model_of(fleet, step_size=0.01, combination="uniform")
    model.update(*FleetStream(fleet).take(2000)[:2])
    true = np.sum((model.weights - fleet.weights) ** 2, axis=1)
    estimated = model.estimated_msd(np.arange(12))
    assert estimated[4] == pytest.approx(true[4], rel=0.3)
    assert estimated.mean() == pytest.approx(model.measures(None)["msd"])


@each_model
def test_there_is_no_estimate_before_the_samples_and_one_soon_after(make):
    model = make(paper_fleet())
    assert np.isnan(model.measures(None)["msd"])
    model.update(*FleetStream(paper_fleet()).take(20)[:2])
    assert 0 < model.measures(None)["msd"] < 2
