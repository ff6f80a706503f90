"""Bad data harms neither the state nor the other nodes, and real changes are followed."""

import numpy as np
import pytest

from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import FleetStream
from tests.kernels.breakages import garble, stick_label, stick_temperature
from tests.kernels.regression.air import FLEET, NODES, NOISE, air, errors, fields, predictions, trained

GOOD = 1.2 * NOISE
TEST = air(400, seed=1)


@pytest.mark.parametrize("at", [0, 3, 12, 400])
@pytest.mark.parametrize(("column", "value"), [(None, 1e100), (None, 5e4), (2, -1e100), (2, -1000.99)])
def test_one_wild_sample_leaves_no_trace(make, at, column, value):
    d, x = air(at + 100)
    wild_d, wild_x = d.copy(), x.copy()
    if column is None:
        wild_d[at, 2] = value
    else:
        wild_x[at, 2, column] = value
    d[at, 2] = np.nan
    hit = trained(make, wild_d, wild_x)
    np.testing.assert_allclose(errors(hit, *TEST), errors(trained(make, d, x), *TEST), rtol=0.05)
    assert hit.mse < 1
    assert hit.measures(None)["holdout_rmse"] < 1


def stick_label_in_range(d, x):
    d[:, 2] = 9


@pytest.mark.parametrize("start", [0, 20, 500])
@pytest.mark.parametrize("fault", [stick_label, stick_label_in_range, stick_temperature, garble])
def test_a_broken_node_is_flagged_spares_the_others_and_comes_back(make, start, fault):
    d, x = air(2000)
    fault(d[start:1000], x[start:1000])
    model, healthy = make(NODES, 3), trained(make, *air(1000))
    for first in range(0, 1000, 100):
        model.update(d[first : first + 100], x[first : first + 100])
        assert np.delete(errors(model, *TEST), 2).max() < GOOD
    assert fields(model)["status"].pop(2) in ("faulty", "noisy")
    assert fields(model)["status"].count("ok") == NODES - 1
    assert fields(model)["detail"][2]
    assert model.mse < GOOD**2
    newcomer = [each.predict(np.full(400, -1), TEST[1][:, 0])["value"] for each in (model, healthy)]
    np.testing.assert_allclose(*newcomer, atol=1)
    model.update(d[1000:], x[1000:])
    assert errors(model, *TEST).max() < GOOD
    assert fields(model)["status"] == ["ok"] * NODES


@pytest.mark.parametrize(
    ("changed", "gain", "offset"), [(2, 1, 300), (2, 1, 2), (2, 1.1, 0), (slice(None), 50, 0), (slice(None), 1.5, 0)]
)
def test_a_real_change_is_followed(make, changed, gain, offset):
    d, x = air(2800)
    d[2000:, changed] = gain * d[2000:, changed] + offset
    model = trained(make, d[:2400], x[:2400])
    assert errors(model, d[2400:], x[2400:]).max() < GOOD * gain
    assert set(fields(model)["status"]) <= {"ok", "changed"}


@pytest.mark.parametrize("size", [0.05, 0.2])
def test_a_small_step_in_what_all_nodes_share_leaves_no_trace(make, size):
    stream, model = FleetStream(paper_fleet()), make(12, 4)
    model.update(*stream.take(3000)[:2])
    before = model.measures(paper_fleet().weights)["msd"]
    stream.jump(size)
    d, x, truth = stream.take(5000)
    model.update(d, x)
    assert model.measures(truth[-1].copy())["msd"] < 2 * before


def test_a_real_change_is_reported_and_touches_no_other_node(make):
    d, x = air(1200)
    x[1000:, 2, 0] /= 2
    model = trained(make, d[:1100], x[:1100])
    assert fields(model)["status"] == ["changed" if k == 2 else "ok" for k in range(NODES)]
    assert errors(model, d[1100:], x[1100:]).max() < GOOD


@pytest.mark.parametrize("fault", [stick_label, garble])
def test_of_two_nodes_only_the_broken_one_is_flagged(make, fault):
    d, x = air(500)
    fault(d, x)
    assert fields(trained(make, d[:, 1:3], x[:, 1:3]))["status"] in (["ok", "noisy"], ["ok", "faulty"])


def garble_features(d, x):
    x[:, 2] = np.random.default_rng(2).normal(0, 1e4, x[:, 2].shape)


def spike_labels(d, x):
    d[::10, 2] = 9999


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(("start", "stop"), [(0, 3), (0, 30), (0, 1000), (300, 1300)])
@pytest.mark.parametrize("fault", [stick_label, stick_temperature, garble, garble_features, spike_labels])
def test_a_node_with_few_peers_or_none_recovers(make, nodes, start, stop, fault):
    d, x = air(stop + 600)
    fault(d[start:stop], x[start:stop])
    chosen = slice(2, 2 + nodes)
    model = trained(make, d[:, chosen], x[:, chosen])
    assert errors(model, *(array[:, chosen] for array in TEST)).max() < GOOD
    np.testing.assert_allclose(model.weights, FLEET.weights[chosen], atol=0.035)
    assert set(fields(model)["status"]) <= {"ok", "changed"}


def test_a_fit_is_kept_through_a_lull_in_the_noise(make):
    random = np.random.default_rng(0)
    x = random.normal(size=(700, 1, 2)) * np.where(np.arange(700) < 500, 10, 0.01)[:, None, None]
    d = x @ [2, -1] + x[:, :, 0] * random.normal(0, 0.2, (700, 1)) + random.normal(0, 0.1, (700, 1))
    np.testing.assert_allclose(trained(make, d, x).weights, [[2, -1]], atol=0.05)


def test_a_switch_that_turns_on_late_keeps_what_was_learnt(make):
    d, x = (array[:, :1].copy() for array in air(1000))
    x[:, 0, 2] = np.arange(1000) >= 500
    model = trained(make, x @ [0.5, -0.1, 3] + np.random.default_rng(4).normal(0, NOISE, d.shape), x)
    assert model.weights[0, 2] == pytest.approx(3, abs=0.25)


def test_features_that_move_far_for_good_are_followed(make):
    d, x = air(3000)
    x[1000:, :, 0] += 400
    d[1000:] += 400 * FLEET.weights[:, 0]
    model = trained(make, d[:2600], x[:2600])
    assert errors(model, d[2600:], x[2600:]).max() < GOOD
    assert fields(model)["status"] == ["ok"] * NODES


@pytest.mark.parametrize("before", [0, 500])
@pytest.mark.parametrize("stuck", ["everything", "one feature"])
def test_a_long_dead_stretch_winds_nothing_up(make, before, stuck):
    d, x = (array[:, :2].copy() for array in air(before + 101_000))
    dead = slice(before, before + 100_000)
    if stuck == "everything":
        d[dead] = x[dead] = 0
    else:
        d[dead] += (40 - x[dead, :, 1]) * FLEET.weights[:2, 1]
        x[dead, :, 1] = 40
    model = trained(make, d[: dead.stop], x[: dead.stop])
    assert np.abs(model.weights).max() < 1
    model.update(d[dead.stop :], x[dead.stop :])
    np.testing.assert_allclose(model.weights, FLEET.weights[:2], atol=0.03)
    assert fields(model)["status"] == ["ok"] * 2


def test_features_that_are_nearly_or_wholly_copies(make):
    random = np.random.default_rng(0)
    x = random.normal(size=(250_000, 4, 3))
    x[:, :, 1] = 0.999999 * x[:, :, 0] + (1 - 0.999999**2) ** 0.5 * x[:, :, 1]
    x[:, :, 2] = x[:, :, 0]
    d = x @ [1.0, 2.0, -0.5] + random.normal(0, 0.1, x.shape[:2])
    assert errors(trained(make, d, x), d[:2000], x[:2000]).max() < 0.105


def test_a_rare_feature_is_learnt(make):
    d, x = air(3000)
    x[:, :, 2] = (np.random.default_rng(3).random(d.shape) < 0.02) & (np.arange(3000) > 300)[:, None]
    d = x @ [0.5, -0.1, 20] + np.random.default_rng(4).normal(0, NOISE, d.shape)
    np.testing.assert_allclose(trained(make, d, x).weights[:, 2], 20, atol=0.5)


def test_heavy_tails_are_no_fault(make):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.2, (3000, NODES, 2))
    model = trained(make, x @ [1, -2] + random.standard_t(3, x.shape[:2]), x)
    np.testing.assert_allclose(model.weights, np.tile([1, -2], (NODES, 1)), atol=0.05)
    assert fields(model)["status"] == ["ok"] * NODES


def test_a_reference_that_is_slower_than_its_sensor_is_not_stuck(make):
    d, x = air(3000)
    slow = np.repeat(x[:30], 100, axis=0) + (x - x.mean(axis=(0, 1))) / 100
    model = trained(make, np.repeat(d[:30], 100, axis=0), slow)
    assert "faulty" not in fields(model)["status"]
    assert errors(model, d, x).max() < (2 if model.kind == "pooled" else 3) * NOISE


@pytest.mark.parametrize("rounds", [5, 40_000])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_update_refuses_unusable_values_and_learns_nothing(make, value, rounds):
    d, x = air(rounds)
    x[-2, 1, 2] = value
    model = make(NODES, 3)
    with pytest.raises(ValueError, match=rf"x\[{rounds - 2}, 1, 2\] is"):
        model.update(d, x)
    assert model.samples == 0
    d[-2, 1] = np.nan
    model.update(d, x)
    assert model.samples == d.size - 1


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_magnitudes_stays_finite(make, seed):
    random, sizes = np.random.default_rng(seed), [0, 1e-300, 1e-160, 1e-99, 1e-8, 1, 1, 1e8, 1e50, 1e100]
    for _ in range(20):
        nodes = random.integers(1, 6)
        model = make(nodes, 3, intercept=random.random() < 0.7, memory=random.choice([10, 1000]))
        for rounds in random.integers(1, 60, 5):
            shape = np.where(random.random(3) < 0.5, (rounds, nodes, 4), 1)
            values = random.choice(sizes, shape) * random.uniform(random.choice([-1, 1]), 1, (rounds, nodes, 4))
            model.update(values[:, :, 0], values[:, :, 1:])
            assert np.isfinite(model.coefficients(np.arange(-1, nodes))).all()
            assert not np.isinf([predictions(model, values[:, :, 1:], name) for name in ("value", "std")]).any()
            assert not np.isinf([*fields(model)["msd"], *model.measures(None).values()]).any()
            for name, array in model.state().items():
                assert ".health." in name or np.isfinite(array).all(), name
