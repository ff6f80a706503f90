"""What real recordings do to a separator."""

import numpy as np
import pytest

from sensorfit.simulators.mixtures import recording
from sensorfit_kernels import Iva
from sensorfit_kernels.iva.quality import joint_isi
from tests.kernels.iva.scores import gains, learnt, published
from tests.recordings import high_passed

WITH_A_FIFTH_CHANNEL = {
    "average reference": (np.eye(5) - 1 / 5) @ np.eye(5, 4),
    "flat channel": np.eye(5, 4),
    "copied channel": np.eye(4)[[0, 1, 2, 3, 1]],
}


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("fault", WITH_A_FIFTH_CHANNEL)
def test_the_rank_is_found_and_shown(fault, precision):
    data, leads = recording("laplace", 2, 4, 8000), WITH_A_FIFTH_CHANNEL[fault]
    x = (data.x @ leads.T + 3).astype(precision)
    model = Iva(2, 5)
    live = model.update(None, x, outputs=True)
    assert published(model)["rank"].tolist() == [4, 4]
    assert "rank 4" in published(model)["detail"][0]
    assert joint_isi(model.demixing, leads @ data.mixing) < 0.02
    assert not live["sources"][:, :, 4].any()
    np.testing.assert_array_equal(live["cleaned"], x)
    centred = (x - model.mean).transpose(1, 2, 0)
    np.testing.assert_allclose(model.mixing @ model.demixing @ centred, centred, atol=1e-5)


def test_a_dead_channel_that_comes_to_life_raises_the_rank():
    data = recording("laplace", 1, 4, 12_000)
    data.x[:6000, 0, 2] = 0
    model = learnt(data.x)
    assert published(model)["rank"] == [4]
    assert joint_isi(model.demixing, data.mixing) < 0.03


@pytest.mark.parametrize("high_pass", [None, 1])
@pytest.mark.parametrize("first", [0, 1000, 7000])
@pytest.mark.parametrize("value", [0, 9])
def test_a_flat_stretch_is_reported_and_passed_over(first, value, high_pass):
    data = recording("laplace", 2, 4, first + 11_000, references=1)
    data.x[first : first + 3000, 0] = value
    model = learnt(data.x[: first + 3000], data.d[: first + 3000], high_pass=high_pass, sample_rate=250)
    assert published(model)["status"][0] == "flat"
    live = model.update(data.d[first + 3000 :], data.x[first + 3000 :], outputs=True)
    assert np.isfinite(live["sources"]).all()
    assert joint_isi(model.demixing, data.mixing) < 0.02
    assert published(model)["status"] == ["ok", "ok"]
    assert published(model)["restarts"] <= (first == 0)  # the node has to start some time


def test_silences_that_make_no_step_do_not_hold_up_learning():
    data = recording("laplace", 1, 3, 8000)
    data.x[np.arange(8000) % 1000 < 100] = 0
    assert joint_isi(learnt(data.x, high_pass=1, sample_rate=16_000).demixing, data.mixing) < 0.03


@pytest.mark.parametrize("at", [0, 100, 300, 2000, 7000])
@pytest.mark.parametrize(("height", "high_pass"), [(1e2, None), (1e6, None), (1e90, None), (1e2, 1), (1e6, 1)])
def test_one_spike_is_reported_and_left_out(at, height, high_pass):
    data = recording("laplace", 2, 4, 14_000, references=1)
    data.x[at, 0, 1] = height
    model = learnt(data.x, data.d, high_pass=high_pass, sample_rate=250)
    assert joint_isi(model.demixing, data.mixing) < 0.02
    assert (gains(model, data.mixing)[:, 0, 0] > 0.99).all()
    assert published(model)["spikes"][0] > 0 or (high_pass and at == 0)  # to the filter, that is a step
    assert published(model)["restarts"] == 0


@pytest.mark.parametrize("at", [5, 2400, 6000])
@pytest.mark.parametrize("height", [1e6, 1e38])
def test_a_spike_does_not_ring_through_a_slow_high_pass_into_learning(at, height):
    data = recording("laplace", 1, 4, 10_000, references=1)
    data.x[at, 0, 1] = data.d[at + 9] = height
    model = learnt(data.x, data.d, high_pass=0.5, sample_rate=1000)
    assert joint_isi(model.demixing, data.mixing) < 0.02
    assert model.similarity[0, 0] == pytest.approx(0.6, abs=0.03)
    assert (published(model)["spikes"][0], published(model)["restarts"]) == (1, 0)


def test_a_spike_in_a_reference_is_left_out():
    data = recording("laplace", 1, 4, 6000, references=1)
    data.d[[10, 5000]] = 1e9
    assert learnt(data.x, data.d).similarity[0, 0] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("d", [np.full(6000, 4.2), np.full(6000, np.nan), np.random.default_rng(0).normal(size=6000)])
def test_a_reference_that_says_nothing_is_reported_and_removes_nothing(d):
    data, model = recording("laplace", 1, 4, 6000), Iva(1, 4, 1, similarity=0.5)
    live = model.update(d[:, None], data.x, outputs=True)
    assert published(model)["status"] == ["unmatched"]
    assert joint_isi(model.demixing, data.mixing) < 0.02
    np.testing.assert_array_equal(live["cleaned"], data.x)


def test_an_offset_and_a_drift_in_uneven_pieces_meet_one_continuous_filter():
    data = recording("laplace", 2, 4, 6000, references=1)
    drift = 1e4 + 300 * np.sin(np.arange(6000) / 3000)
    x, d = 10 * data.x + drift[:, None, None], 10 * data.d - drift[:, None]
    model, twin = Iva(2, 4, 1, high_pass=1, sample_rate=250), Iva(2, 4, 1)
    pieces = np.split(np.arange(6000), [1, 8, 255, 256, 1300, 1301])
    live = np.concatenate([model.update(d[rows], x[rows], outputs=True)["cleaned"] for rows in pieces])
    filtered = high_passed(d, 1, 250), high_passed(x, 1, 250)
    filtered[1][0] = 1e-30  # a sample of zeros would not be learnt from
    np.testing.assert_allclose(live, twin.update(*filtered, outputs=True)["cleaned"], atol=1e-3)
    assert (gains(model, data.mixing)[:, 0, 0] > 0.99).all()


@pytest.mark.parametrize("stop", [100, 1000, 5000, 7000, 7300])
def test_a_saved_state_goes_on_alike_even_while_a_restart_is_on_probation(stop):
    data = recording("laplace", 2, 3, 9000, references=1)
    data.x[6000:7100, 1] += 5 * np.sin(np.arange(1100))[:, None]
    options = {"high_pass": 1, "sample_rate": 250, "pre_emphasis": 0.2}
    whole = Iva(2, 3, 1, **options).update(data.d, data.x, outputs=True)
    second = Iva(2, 3, 1, **options)
    second.load(learnt(data.x[:stop], data.d[:stop], **options).state())
    rest = second.update(data.d[stop:], data.x[stop:], outputs=True)
    np.testing.assert_array_equal(rest["sources"], whole["sources"][stop:])
    assert published(second)["restarts"] > 0


def test_a_node_that_often_misses_rounds_is_still_separated_and_aligned():
    data = recording("laplace", 3, 4, 12_000)
    data.x[np.random.default_rng(0).random(12_000) < 0.5, 1] = np.nan
    assert joint_isi(learnt(data.x).demixing, data.mixing) < 0.02


def test_nodes_that_never_share_a_round_are_separated_each_on_its_own():
    data = recording("laplace", 2, 4, 20_000)
    data.x[::2, 0] = data.x[1::2, 1] = np.nan
    model = learnt(data.x)
    assert published(model)["status"] == ["unaligned"] * 2
    assert max(joint_isi(model.demixing[[k]], data.mixing[[k]]) for k in range(2)) < 0.02


def test_a_node_goes_on_learning_when_the_others_have_stopped():
    data = recording("laplace", 4, 4, 50_000)
    data.x[3000:, 1:] = np.nan
    model = learnt(data.x)
    assert published(model)["status"] == ["ok", "silent", "silent", "silent"]
    assert joint_isi(model.demixing[:1], data.mixing[:1]) < 0.006
    assert joint_isi(model.demixing, data.mixing) < 0.02


def test_a_truth_may_come_before_any_sample_and_for_some_nodes_only():
    data, model = recording("laplace", 2, 3, 3000), Iva(2, 3)
    truth = data.mixing.reshape(2, -1).copy()
    assert np.isnan(list(model.measures(truth).values())).all()
    truth[0] = np.nan
    model.update(None, data.x)
    assert model.measures(truth)["isi"] == joint_isi(model.demixing[1:], data.mixing[1:])
