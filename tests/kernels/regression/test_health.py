"""Health by itself, with a fixed line in place of a calibration."""

import numpy as np
import pytest

from sensorfit_kernels.estimator import NO_TICK, QUALITIES, Links, Rounds
from sensorfit_kernels.regression.health import Health

NAMES, LINE, HOUR, NODES = ("pm", "rh", "temp"), np.array([0.52, -0.09, 0.02, 5.7]), 3_600_000, 12
PM, RH, TEMP = range(3)


def air(hours, nodes=NODES, seed=0):
    """(hours, nodes, 3): one town's weather, as each node reads it."""
    rng = np.random.default_rng(seed)
    weather = np.zeros((hours, 3))
    for hour in range(1, hours):
        weather[hour] = 0.95 * weather[hour - 1] + 0.3 * rng.normal(size=3)
    z = weather[:, None] + 0.15 * rng.normal(size=(hours, nodes, 3)) + 0.1 * rng.normal(size=(nodes, 3))
    return np.stack([12 * np.exp(0.5 * z[..., 0]), 60 + 10 * z[..., 1], 20 + 3 * z[..., 2] - 2 * z[..., 1]], axis=2)


class Town:
    def __init__(self, nodes=NODES, names=NAMES, low=-np.inf, high=np.inf):
        self.health, self.hour = Health(nodes, names, np.broadcast_to(low, 3), np.broadcast_to(high, 3)), 0

    def _columns(self, x):
        hours, nodes, _ = x.shape
        ticks, self.hour = (self.hour + np.arange(hours)) * HOUR, self.hour + hours
        return np.tile(np.arange(nodes), hours), x.reshape(hours * nodes, -1).copy(), ticks

    def label(self, x, d=None, strict=True):
        node, rows, ticks = self._columns(x)
        d = rows @ LINE[:-1] + LINE[-1] if d is None else d.ravel()
        rounds = Rounds(np.arange(len(x) + 1) * x.shape[1], node, rows, d[:, None].copy(), ticks)
        return np.array(QUALITIES)[self.health.screen(rounds, strict)].reshape(x.shape[:2])

    def read(self, x, absent=()):
        node, rows, ticks = self._columns(x)
        sent = ~np.isin(node, absent)
        quality = self.answer(node[sent], rows[sent], ticks.repeat(x.shape[1])[sent])["quality"]
        return np.array(QUALITIES)[quality].reshape(len(x), -1)

    def answer(self, node, x, tick=None):
        def evaluate(_, x):
            assert np.isfinite(x).all()
            value = (x * LINE[:-1]).sum(axis=1) + LINE[-1]
            return {"value": value, "std": np.ones(len(x)), "quality": np.zeros(len(x), np.uint8)}

        return self.health.answer(
            np.array(node), np.array(x, float), tick, evaluate, lambda k: np.tile(LINE, (len(k), 1))
        )

    def trouble(self):
        report = self.health.report(np.arange(len(self.health.troubled())))
        pairs = enumerate(zip(report["status"], report["detail"], strict=True))
        return {k: f"{status}: {detail}" for k, (status, detail) in pairs if status != "ok"}


@pytest.fixture
def town():
    calibrated = Town()
    assert (calibrated.label(air(1000)[:500]) == "ok").all()
    return calibrated


def later(hours=300):
    return air(1000)[500 : 500 + hours]


def assert_same(one, other):
    for (name, array), twin in zip(one.state().items(), other.state().values(), strict=True):
        np.testing.assert_array_equal(array, twin, name)


def test_sound_nodes_are_left_alone(town):
    assert (town.read(later(500)) == "ok").all()
    assert town.trouble() == {}
    assert town.health.report(np.array([3]))["readings"].tolist() == [500]


@pytest.mark.parametrize(
    ("columns", "value", "said", "quality", "within"),
    [
        (PM, 0, "faulty: pm is stuck", "suspect", 24),
        (PM, 14, "faulty: pm is stuck", "suspect", 24),
        (PM, 3333, "faulty: pm has an impossible value", "invalid", 0),
        (PM, -1, "faulty: pm has an impossible value", "invalid", 0),
        (RH, 55, "faulty: rh is stuck", "suspect", 24),
        (RH, -999, "faulty: rh has an impossible value", "imputed", 0),
        (TEMP, -1000.99, "faulty: temp has an impossible value", "imputed", 0),
        (RH, np.nan, "faulty: rh is missing", "imputed", 0),
        (slice(None), [12, 60, 20], "faulty: every feature is stuck", "suspect", 24),
        (slice(None), np.nan, "is missing", "invalid", 0),
    ],
)
def test_a_broken_node_is_named_and_marked_until_it_is_mended(town, columns, value, said, quality, within):
    x = later()
    x[:100, 4, columns] = value
    marks = town.read(x[:100])
    assert (marks[within:, 4] == quality).all()
    assert (np.delete(marks, 4, axis=1) == "ok").all()
    assert list(town.trouble()) == [4]
    assert said in town.trouble()[4]
    assert (town.read(x[100:])[48:] == "ok").all()
    assert town.trouble() == {}


@pytest.mark.parametrize(("gain", "hours", "way"), [(1 / 3, 400, "lower"), (3, 400, "higher"), (0.5, 1, "lower")])
def test_a_gain_that_drifts_or_jumps_is_flagged(town, gain, hours, way):
    x = later(500)
    x[:, 7, PM] *= gain ** np.minimum(np.arange(500) / hours, 1)
    assert (town.read(x)[max(hours, 120) :, 7] == "suspect").all()
    assert town.trouble() == {7: f"drifting: pm reads {way} than it used to, compared with its peers"}
    assert town.answer([7, 6, -1], x[0, :3])["quality"].tolist() == [3, 0, 0]


def test_swapped_features_are_flagged(town):
    x = later(72)
    x[:, 2, [RH, TEMP]] = x[:, 2, [TEMP, RH]]
    assert town.read(x)[-1, 2] == "suspect"
    assert list(town.trouble()) == [2]


def test_a_change_that_labels_follow_is_no_drift(town):
    x = later(400)
    x[:, 7, PM] /= 2
    town.label(x[:200])
    assert (town.read(x[200:]) == "ok").all()


def test_links_say_who_the_peers_are():
    x, linked, unlinked = air(800), Town(), Town()
    x[500:, :3, PM] *= 4  # a fire in one valley
    target, source = np.nonzero(np.equal.outer(np.arange(NODES) // 3, np.arange(NODES) // 3))
    linked.health.set_peers(Links(target, source, np.ones(len(target))))
    linked.read(x), unlinked.read(x)
    assert (list(linked.trouble()), list(unlinked.trouble())) == ([], [0, 1, 2])


@pytest.mark.parametrize("factor", [0, 30, 1000])
def test_what_all_nodes_see_is_weather(town, factor):
    x = later()
    x[..., PM] *= factor
    assert (town.read(x)[1:] == "ok").all()
    assert town.trouble() == {}


def test_a_plume_over_a_third_of_the_nodes_is_weather(town):
    x = later(72)
    x[:, :4, PM] *= 10
    assert (town.read(x) == "ok").all()


def test_a_first_negative_reading_is_only_doubted(town):
    x = [[-1, 60, 20], [-1, 60, 20], [12, -999, 20], [12, np.nan, 20], [12, 60, 20]]
    assert town.answer([0] * 5, x, np.arange(5))["impossible"].tolist() == [False, True, True, True, False]


def test_two_error_codes_do_not_bear_each_other_out(town):
    x = later(500)
    x[:, :3, PM], x[::10, 3, PM] = -1, -99
    assert (town.read(x)[::10, :4] == "invalid").all()


def test_a_lone_node_sticks_from_its_first_reading():
    x, town = air(340, 1), Town(1)
    x[300:, 0, PM] = 14
    town.label(x[:300]), town.read(x[300:])
    assert town.trouble() == {0: "faulty: pm is stuck at one value"}


def test_frost_is_believed_once_it_varies(town):
    x = later()
    x[..., TEMP] -= np.linspace(0, 30, 300)[:, None]
    assert (town.read(x) != "ok").sum() == 1


@pytest.mark.parametrize("nodes", [1, NODES])
def test_a_label_at_rest_bears_out_a_feature_at_rest(nodes):
    x, town = air(800, nodes), Town(nodes)
    x[400:, 0, PM] = 0
    assert (town.label(x, x[..., PM] / 2) == "ok").all()
    assert town.trouble() == {}


def test_a_stuck_label_is_set_aside_even_if_all_nodes_share_it(town):
    assert (town.label(later(100), np.full((100, NODES), 500.0))[24:] == "suspect").all()
    assert town.trouble()[0] == "faulty: the label d is stuck at one value"


def test_rare_events_are_not_stuck():
    x = air(3000, 2)
    x[..., TEMP] = np.random.default_rng(0).random((3000, 2)) < 0.05
    assert (Town(2).label(x) == "ok").all()


def test_a_slow_column_earns_longer_runs():
    x, town = air(3000), Town()
    x[..., TEMP] = np.round(x[..., TEMP] / 8)
    assert (town.read(x)[500:] != "ok").mean() < 0.01


def test_a_labelled_negative_value_is_refused_only_when_it_comes_again(town):
    x = later(3)
    x[:, 0, PM] = -1
    assert town.label(x[:2])[:, 0].tolist() == ["ok", "invalid"]
    assert town.label(x[2:], strict=False)[0, 0] == "ok"


def test_a_declared_range_takes_the_place_of_the_fences():
    town = Town(low=[-5, 0, -np.inf], high=[1e5, 100, np.inf])
    town.read(air(200))
    quality = town.answer([0] * 4, [[-1, 60, 20], [5e4, 60, 20], [12, 101, 20], [12, 60, 1e5]])["quality"]
    assert [QUALITIES[code] for code in quality] == ["ok", "ok", "imputed", "imputed"]


def test_imputation_agrees_with_a_regression_on_the_other_features():
    hours, town = np.random.default_rng(0).permutation(air(1000)), Town()
    town.label(hours[:500])
    x = hours[500:].reshape(-1, 3)
    holed = np.where([False, True, False], np.nan, x)
    given, truth = town.answer(np.zeros(len(x), int), holed), x @ LINE[:-1] + LINE[-1]
    others = np.c_[x[:, [PM, TEMP]], np.ones(len(x))]
    best = np.std(truth - others @ np.linalg.lstsq(others, truth)[0])
    assert np.sqrt(np.mean((given["value"] - truth) ** 2)) < 1.05 * best
    assert given["std"] == pytest.approx(np.hypot(1, best), rel=0.1)


def test_a_node_falls_silent_by_ticks_and_one_wrong_clock_silences_nobody(town):
    town.read(later(10), absent=[5])
    assert town.trouble() == {}
    town.read(later(24)[10:], absent=[5])
    town.answer([0], later(1)[0, :1] + 0.1, np.array([2**62]))
    assert town.trouble() == {5: "silent: its ticks have fallen behind the other nodes'"}
    town.read(later(25)[24:])
    assert town.trouble() == {}


def test_nodes_fall_silent_by_the_clock():
    town, x = Town(2), air(20, 2)
    for minute in range(1, 21):
        town.health.set_clock(minute * 60_000)
        town.answer([0], x[minute - 1, :1], np.array([NO_TICK]))
    assert town.health.report(np.arange(2))["last_seen"] == [20 * 60_000, None]
    assert town.health.next_silence() == 32 * 60_000
    town.health.set_clock(32 * 60_000 - 1)
    assert town.trouble() == {}
    town.health.set_clock(32 * 60_000)
    assert (list(town.trouble()), town.health.next_silence()) == ([0], None)


def test_rejections_are_counted_and_flag_a_node_while_they_go_on(town):
    town.health.count_rejected(np.array([1, 2, 2, 2]), np.array([3, RH, RH, RH]))
    assert town.trouble() == {2: "faulty: rh is rejected as outside its range"}
    town.read(later(10))
    report = town.health.report(np.arange(3))
    assert (report["status"], report["rejected"].tolist()) == (["ok"] * 3, [0, 1, 3])
    assert report["detail"][:2] == [None, "a sample was set aside: d is rejected as outside its range"]


def faulty_air():
    x = air(400)
    x[100:200, 1, PM], x[150:, 2, RH], x[200:, 3, PM], x[::7, 4, TEMP] = 14, -999, x[200:, 3, PM] * 3, np.nan
    return x


def test_nothing_depends_on_cuts_predictions_or_restarts():
    whole, cut, x = Town(), Town(), faulty_air()
    node, rows, ticks = np.tile(np.arange(NODES), 400), x.reshape(-1, 3), np.arange(400).repeat(NODES)
    expected, parts = whole.answer(node, rows, ticks), []
    for part in np.array_split(np.arange(len(node)), 97):
        cut.answer(node[part], rows[part] * 3)
        state, cut = cut.health.state(), Town()
        cut.health.load(state)
        parts.append(cut.answer(node[part], rows[part], ticks[part]))
    for name, column in expected.items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), column)
    assert_same(whole.health, cut.health)
    assert all(np.isfinite(array).all() for array in whole.health.state().values())


def test_what_is_learnt_from_does_not_depend_on_readings():
    alone, mixed, x = Town(), Town(), np.nan_to_num(faulty_air())
    mixed.read(x * -1000)
    np.testing.assert_array_equal(mixed.label(x), alone.label(x))
    alone.health.inherit(mixed.health)
    assert_same(alone.health, mixed.health)


def test_a_second_pass_marks_the_same_stretch(town):
    x = later(200)
    x[100:, 1, PM], x[80:, 2, PM] = 14, x[80:, 2, PM] * 3
    first, town.hour = town.read(x), 500
    town.health.rewind()
    second = town.read(x)
    assert (second[:80] == "ok").all()
    np.testing.assert_array_equal(second[150:], first[150:])


def test_nodes_and_features_keep_their_past_when_others_come_and_go(town):
    town.read(faulty_air()[:190])
    town.health.add_nodes(2)
    town.health.rearrange(np.array([2, -1, 1, 13]), ("wind", "rh", "pm"), np.full(3, -np.inf), np.full(3, np.inf))
    assert town.trouble() == {0: "faulty: rh has an impossible value", 2: "faulty: pm is stuck at one value"}
    assert np.sign(town.answer([1, 1], [[-1e9, 60, 12], [0, -999, 12]])["quality"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "value"), [("nodes.drifting", np.full(NODES, 3)), ("labelled.counts.kept", [9999]), ("sums", np.zeros(3))]
)
def test_a_state_that_does_not_fit_is_refused(town, name, value):
    with pytest.raises(ValueError, match="health"):
        Town().health.load(town.health.state() | {name: np.array(value)})
