import numpy as np
import pytest

from sensorfit.simulators.mixtures import mix, recording
from sensorfit_kernels import Iva
from sensorfit_kernels.iva.quality import joint_isi
from tests.kernels.iva.scores import gains, learnt, published

KINDS = ["gaussian", "laplace", "uncorrelated", "sine", "uniform", "shared", "hybrid", "bursty", "mixed"]


@pytest.mark.parametrize(
    ("kind", "nodes"), [(kind, nodes) for kind in KINDS for nodes in (1, 5) if (kind, nodes) != ("gaussian", 1)]
)
def test_one_model_separates_every_kind_of_source(kind, nodes):
    data = recording(kind, nodes, 5, 16_000, seed=nodes)
    model = learnt(data.x)
    assert joint_isi(model.demixing, data.mixing) < (0.03 if kind in ("gaussian", "hybrid") else 0.012)
    assert published(model)["restarts"] == 0


def test_pre_emphasis_separates_smooth_sources_and_leaves_the_outputs_unfiltered():
    data = recording("autoregressive", 1, 8, 16_000, references=1)
    model = Iva(1, 8, 1, pre_emphasis=0.9)
    live = model.update(data.d, data.x + 50, outputs=True)["sources"]
    assert joint_isi(model.demixing, data.mixing) < 0.01 < 0.05 < joint_isi(learnt(data.x).demixing, data.mixing)
    np.testing.assert_allclose(model.mean, 50 + data.x.mean(axis=0), atol=0.01)
    assert np.std(live[8000:, 0, 0] - data.sources[8000:, 0, 0]) < 0.1


@pytest.mark.parametrize("shape", [(2, 2), (1, 8), (4, 4)])
@pytest.mark.parametrize("change_at", [1400, 3600, 3800, 9000])
def test_an_abrupt_change_is_followed(shape, change_at):
    data = recording("laplace", *shape, change_at + 2048, seed=change_at, references=1, change_at=change_at)
    model = learnt(data.x, data.d)
    assert joint_isi(model.demixing, data.mixing) < 0.05
    assert (gains(model, data.mixing)[:, 0, 0] > 0.95).all()
    assert published(model)["status"] == ["restarted"] * shape[0]


def test_most_changes_are_noticed_with_only_two_channels():
    runs = [recording("laplace", 1, 2, 7048, seed, change_at=5000) for seed in range(40)]
    assert np.mean([joint_isi(learnt(data.x).demixing, data.mixing) < 0.05 for data in runs]) >= 0.85


def test_the_start_goes_on_for_sources_that_are_hard_to_tell_apart():
    data = recording("hybrid", 1, 16, 30_000)
    model = learnt(data.x[:6000])
    assert len(model.state()["model.blocks.x"]) > 16
    model.update(None, data.x[6000:])
    assert model.state()["model.nodes.settled"].all()
    assert joint_isi(model.demixing, data.mixing) < 0.02


def test_the_start_ends_early_once_the_rows_have_settled():
    data = recording("laplace", 1, 40, 11_000)
    model = learnt(data.x)
    assert published(model)["status"] == ["ok"]  # its 8 × 40² rounds are not over
    assert joint_isi(model.demixing, data.mixing) < 0.01


def test_many_sines_do_not_stick_in_even_mixtures_of_four():
    runs = [recording("sine", 1, 16, 5000, seed) for seed in range(25)]
    assert max(joint_isi(learnt(data.x).demixing, data.mixing) for data in runs) < 0.015


def test_a_change_that_leaves_two_outputs_uncorrelated_is_noticed():
    sources = recording("laplace", 1, 2, 10_000).sources
    turned = np.sqrt(0.5) * np.array([[[1.0, 1], [-1, 1]]])
    assert joint_isi(learnt(np.concatenate([sources[:8000], mix(turned, sources[8000:])])).demixing, turned) < 0.05


def test_a_disturbance_that_passes_costs_nothing_that_was_learnt():
    data = recording("laplace", 2, 4, 14_000)
    model = learnt(data.x[:12_000])
    before = model.demixing
    data.x[12_000:13_100, 1] += 5 * np.sin(np.arange(1100))[:, None]
    model.update(None, data.x[12_000:])
    assert (published(model)["restarts"] > 0, published(model)["status"]) == (True, ["ok", "ok"])
    np.testing.assert_allclose(gains(model, np.linalg.inv(before)), [np.eye(4)] * 2, atol=0.15)


def test_correlations_that_come_and_go_are_no_change():
    data = recording("laplace", 1, 3, 10_240)
    sign = np.where(np.arange(8192, 10_240) // 256 % 2, 0.5, -0.5)
    data.sources[8192:, 0, 0] += sign * data.sources[8192:, 0, 1]
    assert published(learnt(mix(data.mixing, data.sources)))["restarts"] == 0


def test_a_short_memory_follows_a_slow_drift():
    sources = recording("laplace", 1, 2, 40_000).sources[:, 0]
    turn = np.exp(1j * np.linspace(0, 0.6, 40_000))
    x = ((sources @ [1, 1j]) * turn).view(float).reshape(-1, 1, 2)
    last = np.array([[[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]]])
    assert joint_isi(learnt(x, memory=2000).demixing, last) < 0.06


def test_the_units_of_channels_and_references_do_not_matter():
    data = recording("mixed", 2, 4, 6000, references=1)
    units = np.array([1e-9, 1, 1e3, 1e12])
    plain, scaled = learnt(data.x, data.d), learnt((data.x + 5) * units, data.d * 1e-6 + 1)
    np.testing.assert_allclose(scaled.demixing * units, plain.demixing, atol=1e-3)


def test_fewer_sources_than_channels_and_nodes_with_fewer_channels():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(2, 7, 3))
    mixing[1, 4:] = 0
    x = mix(mixing, recording("laplace", 2, 3, 8000).sources)
    x += rng.normal(0, 0.01, x.shape) * mixing.any(axis=2)
    model = learnt(x, sources=3, node_channels=[7, 4])
    assert joint_isi(model.demixing, mixing) < 0.02
    assert [rows.shape for rows in published(model)["demixing"]] == [(3, 7), (3, 4)]


def test_the_estimated_measures_are_near_the_true_ones():
    data = recording("laplace", 4, 6, 30_000)
    model = learnt(data.x)
    estimated, exact = model.measures(None), model.measures(data.mixing.reshape(4, -1))
    leak = np.sort(np.abs(gains(model, data.mixing)), axis=2)[:, :, :-1]
    assert 0.5 < estimated["msd"] / exact["msd"] < 2
    assert 0.7 < estimated["crosstalk"] / np.sqrt(np.mean(leak**2)) < 1.4


def test_a_frozen_model_separates_and_does_not_learn():
    data = recording("laplace", 1, 3, 7000, change_at=5000)
    model = learnt(data.x[:5000])
    demixing, mean = model.demixing, model.mean
    model.reconfigure(np.arange(1), {"channels": 3, "frozen": True})
    live = model.update(None, data.x[5000:], outputs=True)["sources"]
    np.testing.assert_allclose(live[:, 0], (data.x[5000:, 0] - mean[0]) @ demixing[0].T, atol=1e-12)
    assert model.rounds == 5000


def test_a_model_frozen_during_its_start_says_so():
    model = learnt(recording("laplace", 1, 3, 300).x)
    model.reconfigure(np.arange(1), {"channels": 3, "frozen": True})
    assert published(model)["status"] == ["warming"]
    assert "frozen after 256" in published(model)["detail"][0]


@pytest.mark.parametrize(("value", "cause"), [(1j, "real"), (np.inf, "finite"), (1e101, "within")])
def test_values_that_cannot_be_learnt_from_are_refused(value, cause):
    with pytest.raises(ValueError, match=cause):
        Iva(1, 2).update(None, [[[1, value]]])


def test_one_reference_may_be_a_vector():
    data, model = recording("laplace", 2, 3, 1000, references=1), Iva(2, 3, 1)
    model.update(data.d[:, 0], data.x)
    np.testing.assert_array_equal(model.demixing, learnt(data.x, data.d).demixing)


def test_a_node_that_joins_takes_the_order_of_the_others():
    data = recording("laplace", 3, 4, 12_000)
    model = learnt(data.x[:6000, :2])
    before = gains(model, data.mixing[:2])
    model.add_nodes(1)
    model.update(None, data.x[6000:])
    np.testing.assert_allclose(gains(model, data.mixing)[:2], before, atol=0.1)
    assert joint_isi(model.demixing, data.mixing) < 0.02


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"references": 4}, "needs a row"),
        ({"references": 1, "similarity": [0.5, 0.5]}, "one for each"),
        ({"references": 1, "similarity": 1.5}, "from 0 to 1"),
        ({"templates": [{"mixing": [1, 2]}]}, "3 finite numbers"),
        ({"high_pass": 1}, "sample_rate"),
        ({"pre_emphasis": 1}, "less than 1"),
        ({"remove": [3]}, "rows from 0 to 2"),
        ({"notch": 55, "sample_rate": 250}, "50 or 60"),
        ({"low_pass": 1, "high_pass": 2, "sample_rate": 250}, "above high_pass"),
        ({"blinks": True}, "needs a sample_rate"),
        ({"references": 1, "reference_channels": [3]}, "must give a channel"),
        ({"memory": 10}, "at least 512"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        Iva(1, 3, **options)
