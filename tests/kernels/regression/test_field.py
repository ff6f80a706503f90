"""What air sensors meet after some weeks at a station. Hours are rounds."""

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks import field
from sensorfit_kernels.estimator import NO_TICK, Rounds
from tests.kernels.regression.air import fields, predictions, trained

NAMES = ("pm", "rh", "temp")
WEEK = 168


class Town:
    """Sensors of different gains in the same air. They read too high in damp air, and too low in thick smoke."""

    def __init__(self, nodes=12, seed=0):
        self.nodes, self.random = nodes, np.random.default_rng(seed)
        self.gain, self.offset = self.random.normal(2, 0.2, nodes), self.random.normal(0, 1, nodes)

    def wander(self, hours):
        return lfilter([0.44], [1, -0.9], self.random.normal(size=hours))[:, None]

    def air(self, hours, pm=None):
        noise, day = self.random.normal(size=(4, hours, self.nodes)), np.sin(np.arange(hours) * np.pi / 12)[:, None]
        pm = 9 * np.exp(0.4 * self.wander(hours)) if pm is None else np.reshape(pm, (-1, 1))
        pm = pm * (1 + 0.03 * noise[0])
        rh = (60 - 10 * day + 8 * self.wander(hours) + noise[1]).clip(5, 99)
        temp = 18 + 4 * day + 2 * self.wander(hours) + 0.3 * noise[2]
        sensed = np.minimum(pm, 60 + (pm - 60) / 1.8)
        x = np.stack([self.gain * (sensed + 0.03 * rh) + self.offset + 3, rh, temp], axis=2)
        return pm + noise[3] * (0.4 + 0.01 * pm), x

    def smoke(self):
        return self.air(72, 10 + 590 * np.sin(np.linspace(0, np.pi, 72)) ** 2)

    def fog(self):
        d, x = self.air(12)
        x[:, :, 0] *= 4
        x[:, :, 1] = 100
        return d, x

    def calibrated(self, make, weeks=4, **options):
        return trained(make, *self.air(weeks * WEEK), feature_names=NAMES, **options)


def error(model, d, x):
    return np.abs(predictions(model, x) - d).mean()


@pytest.mark.parametrize("nodes", [12, 60])
def test_smoke_is_learnt_spoils_nothing_and_is_nobodys_fault(make, nodes):
    town = Town(nodes)
    model, ordinary = town.calibrated(make), town.air(WEEK)
    before = error(model, *ordinary)
    for d, x in zip(*town.smoke(), strict=True):
        model.update(d, x)
        assert fields(model)["status"] == ["ok"] * nodes
    for later in 0, WEEK, 4 * WEEK:
        model.update(*town.air(later)) if later else None
        d, x = town.smoke()
        assert error(model, *ordinary) < 1.5 * before
        assert np.abs(predictions(model, x) / d - 1)[d > 100].mean() < 0.15


@pytest.mark.parametrize("nodes", [12, 60])
def test_fog_leaves_the_calibration_as_it_was(make, nodes):
    town = Town(nodes)
    model, ordinary = town.calibrated(make), town.air(WEEK)
    before = error(model, *ordinary)
    model.update(*town.fog())
    assert fields(model)["status"] == ["ok"] * nodes
    for _ in range(20):
        assert error(model, *ordinary) < 1.5 * before
        model.update(*town.air(24))


def test_a_reading_far_past_the_labels_says_so(make):
    town = Town()
    model, (d, x) = town.calibrated(make), town.air(1, 600)
    answer = model.predict(np.arange(12), x[0])
    assert set(answer["quality"]) == {"extrapolated"}
    assert (np.abs(answer["value"] - d[0]) < 2 * answer["std"]).all()
    assert np.mean(predictions(model, town.air(WEEK)[1], "quality") == "ok") > 0.97


def test_std_grows_with_the_level_and_with_the_time_since_the_last_label(make):
    town = Town()
    model = town.calibrated(make)
    model.update(*town.smoke())
    model.update(*town.air(WEEK))
    low, high = predictions(model, town.air(2, [10, 300])[1], "std")
    assert (high > 3 * low).all()
    d, x = town.air(8 * WEEK)
    std = model.read(np.zeros(len(x), int), x[:, 0])["std"]
    before = predictions(model, x[:1], "std")[0]
    assert before[0] > 1.05 * std[0]
    d[:, 1] = np.nan
    model.update(d, x)
    after = predictions(model, x[:1], "std")[0] / before
    assert after[1] > 1.03 * np.median(after)


def test_real_episodes_are_learnt_at_every_node(make, public_data):
    fleet = field.read_fleet(public_data, "birmingham_pm25")
    model, high = make(20, 3), fleet.d > 100
    model.advance(fleet.rounds(np.arange(len(fleet.d))))
    value = model.predict(fleet.node[high], fleet.x[high])["value"]
    assert np.abs(np.bincount(fleet.node[high], value) / np.bincount(fleet.node[high], fleet.d[high]) - 1).max() < 0.2
    assert np.median(np.abs(value / fleet.d[high] - 1)) < 0.2


@pytest.mark.parametrize("nodes", [1, 12, 600])
@pytest.mark.parametrize("code", [65535, 3.4e38])
def test_an_error_code_in_the_first_samples_is_soon_got_over(make, code, nodes):
    town = Town(nodes)
    d, x = town.air(120)
    x[:20, :, 0] = code
    np.testing.assert_allclose(trained(make, d, x).weights[:, 0] * town.gain, 1, atol=0.15)


def test_a_node_that_breaks_is_flagged_left_out_and_back_once_mended(make):
    town = Town()
    model, (d, x), ordinary = town.calibrated(make), town.air(630), town.air(WEEK)
    before, mse = error(model, *ordinary), model.mse
    x[:300, 3, 0], x[300:600, 3, 0] = x[0, 3, 0], town.random.uniform(0, 100, 300)
    for first in range(0, 600, 30):
        model.update(d[first : first + 30], x[first : first + 30])
        assert fields(model)["status"] == ["faulty" if k == 3 else "ok" for k in range(12)]
        assert model.mse < 1.5 * mse
        assert error(model, *ordinary) < 1.5 * before
    model.update(d[600:], x[600:])
    assert fields(model)["status"] == ["ok"] * 12
    assert np.abs(predictions(model, ordinary[1]) - ordinary[0])[:, 3].mean() < 1.5 * before


@pytest.mark.parametrize(
    ("column", "value", "said"), [(0, 0, "pm"), (0, 14, "pm"), (0, 3333, "pm"), (1, 55, "rh"), (1, -999, "rh")]
)
def test_a_stuck_feature_is_named_from_readings_alone(make, column, value, said):
    town = Town()
    model, (_, x) = town.calibrated(make), town.air(48)
    x[:, 3, column] = value
    quality = model.read(np.tile(np.arange(12), 48), x.reshape(-1, 3), np.arange(48).repeat(12))["quality"]
    assert fields(model)["status"] == ["faulty" if k == 3 else "ok" for k in range(12)]
    assert said in fields(model)["detail"][3]
    assert quality[-12 + 3] in ("suspect", "imputed", "invalid")


@pytest.mark.parametrize("rh", [-2147483648, np.nan])
def test_a_missing_or_impossible_feature_is_imputed(make, rh):
    model = Town().calibrated(make)
    answer = model.read([0, 0], [[25, 60, 18], [25, rh, 18]])
    assert answer["quality"].tolist() == ["ok", "imputed"]
    assert answer["value"][1] == pytest.approx(answer["value"][0], abs=0.5)
    assert answer["std"][1] > answer["std"][0]


def test_an_error_code_is_not_taken_for_clean_air(make):
    answer = Town().calibrated(make).read([0], [[-1, 60, 18]])
    assert answer["quality"][0] == "invalid"
    assert np.isnan(answer["value"][0])


def test_weeks_of_clean_air_are_no_fault(make):
    town = Town()
    d, x = town.air(8 * WEEK)
    x[:, :, 0] = np.maximum(town.gain * d + town.random.normal(0, 0.8, d.shape), 0)
    model = trained(make, d[: 4 * WEEK], x[: 4 * WEEK])
    before = error(model, d[-WEEK:], x[-WEEK:])
    clean = x[: 3 * WEEK] * [0, 1, 1]
    model.update(np.zeros(clean.shape[:2]), clean)
    assert fields(model)["status"] == ["ok"] * 12
    assert not fields(model)["skipped"].any()
    assert error(model, d[-WEEK:], x[-WEEK:]) < 1.5 * before


def test_the_labels_range_bounds_values(make):
    free, bounded = (Town().calibrated(make, ranges=ranges) for ranges in ({}, {"d": (0, None)}))
    assert free.predict([0], [[0, 99, 18]])["value"][0] < 0 == bounded.predict([0], [[0, 99, 18]])["value"][0]


def test_a_node_whose_samples_are_all_rejected_is_flagged(make):
    model = Town().calibrated(make)
    model.count_rejected(np.full(30, 3), np.full(30, 1))
    assert (fields(model)["status"][3], fields(model)["detail"][3][:2]) == ("faulty", "rh")


@pytest.mark.parametrize("labels", [1, 2, 3, 5])
def test_a_few_labels_claim_no_precision(make, labels):
    town = Town(1)
    model, (d, x) = trained(make, *town.air(labels)), town.air(WEEK)
    assert not np.mean(np.abs(predictions(model, x) - d) > 2 * predictions(model, x, "std")) > 0.2


@pytest.mark.parametrize(("nodes", "poor", "junk"), [(3, 1, 1), (6, 2, 0.5), (20, 4, 1)])
def test_poor_sensors_in_the_same_air_do_not_bend_the_others(make, nodes, poor, junk):
    random = np.random.default_rng(0)
    d = np.tile(random.gamma(4, 4, (1600, 1)), nodes)
    x = d * np.linspace(1.5, 2.3, nodes) + random.normal(0, 2, d.shape)
    x[:, :poor] += junk * (random.uniform(30, 90, (1600, poor)) - x[:, :poor])
    model = trained(make, d[:1400], x[:1400, :, None])
    assert np.nanstd((predictions(model, x[1400:, :, None]) - d[1400:])[:, poor:]) < 1.2


def test_one_labelled_node_says_little_of_the_others(make):
    town = Town()
    (d, x), (test_d, test_x) = town.air(2 * WEEK), town.air(WEEK)
    d[:, 1:] = np.nan
    model = trained(make, d, x)
    assert (
        np.mean(np.abs(predictions(model, test_x) - test_d)[:, 1:] < 2 * predictions(model, test_x, "std")[:, 1:]) > 0.9
    )


def test_a_node_that_never_worked_is_flagged_and_learnt_once_mended(make):
    town = Town()
    (d, x), ordinary = town.air(500), town.air(WEEK)
    x[:300, 3, 0] = town.random.uniform(0, 100, 300)
    model = trained(make, d[:300], x[:300])
    assert fields(model)["status"] == ["noisy" if k == 3 else "ok" for k in range(12)]
    model.update(d[300:], x[300:])
    left = np.abs(predictions(model, ordinary[1]) - ordinary[0]).mean(axis=0)
    assert left[3] < 1.5 * np.median(left)


@pytest.mark.parametrize("seed", [0, 3])
def test_timestamps_that_never_coincide_cost_little(make, seed):
    random, nodes = np.random.default_rng(seed), 3000
    x, w = random.normal([16, 60, 20], [6, 12, 4], (12, nodes, 3)), np.tile([0.5, -0.1, 0.05], (nodes, 1))
    d, apart = x @ w[0] + random.normal(0, 1, nodes) + random.normal(0, 1, (12, nodes)), make(nodes, 3)
    rows = np.arange(d.size)
    apart.advance(Rounds(np.arange(d.size + 1), rows % nodes, x.reshape(-1, 3), d.reshape(-1, 1), rows * 0 + NO_TICK))
    aligned, true = trained(make, d, x).measures(w)["msd"], apart.measures(w)["msd"]
    assert true < 4 * aligned
    assert apart.measures(None)["msd"] > true / 4


def test_a_season_reaches_the_nodes_in_the_field(make):
    town = Town()
    model, straight = town.calibrated(make), Town().calibrated(make, curve="none")
    d, x = town.air(12 * WEEK)
    d *= np.linspace(1, 1.4, len(d))[:, None]
    for each in model, straight:
        each.update(np.where(np.arange(12) < 4, d, np.nan), x)
    left = [np.abs(predictions(each, x[-WEEK:]) - d[-WEEK:])[:, 4:].mean() for each in (model, straight)]
    assert left[0] < 0.8 < 3 < left[1]


def test_two_nodes_at_the_station_carry_a_large_fleet_through_half_a_year(make):
    town = Town(60)
    model, (d, x) = town.calibrated(make, weeks=2), town.air(26 * WEEK)
    d *= 1 + 0.25 * np.sin(np.linspace(0, np.pi / 2, len(d)))[:, None]
    model.update(np.where(np.arange(60) < 2, d, np.nan), x)
    left = np.abs(predictions(model, x[-WEEK:]) - d[-WEEK:]).mean(axis=0)
    assert left[2:].mean() < 1.3 * left[:2].mean()


RELEASED = {"pooled": [2.757, 9.057, 1.446, 1.929], "diffusion": [5.371, 9.373, 1.491, 3.421]}
"""The field MAE of version 0.1 on these fleets."""
QUICK = ("airsenseur_no2_ec", "birmingham_pm25", "purpleair_aqs", "purpleair_deq")


def test_real_fleets_are_calibrated_in_the_field_with_honest_intervals(make, public_data):
    scores = np.array([field.in_field(make, field.read_fleet(public_data, name)) for name in QUICK])
    ratios = scores[:, 0] / RELEASED[make(1, 1).kind]
    assert ratios.max() < 1.05
    assert np.log(ratios).mean() < np.log(0.85)
    assert 0.9 < np.median(scores[:, 1]) < 0.99
    assert np.median(scores[:, 2]) > 0.8
