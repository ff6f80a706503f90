from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import linregress

from sensorfit import SensorfitError
from sensorfit.evaluation.scores import HeldOut, scores
from sensorfit.evaluation.targets import judge
from sensorfit_kernels.estimator import INVALID

HOUR = 3_600_000


def held_out(gains, offsets, hours=240, step=HOUR):
    """Sensors at one site, whose values are exact lines of the reference."""
    hour, node = np.divmod(np.arange(hours * len(gains)), len(gains))
    reference = (20 + 10 * np.sin(hour / 30)).round(1)
    value = np.take(gains, node) * reference + np.take(offsets, node)
    names, ones = list("abcd"[: len(gains)]), np.ones(len(node))
    return HeldOut(
        names, node, hour * step, value[:, None], reference, 2 * value, value, ones, np.zeros(len(node), "u1")
    )


def test_each_figure_equals_its_textbook_form_without_the_withheld_values():
    held, random = held_out([1, 0.5, 1.2], [1e6, 1e6 + 3, 1e6 - 2]), np.random.default_rng(0)
    value = np.where(random.random(720) < 0.1, np.nan, held.value + random.normal(size=720))
    held = replace(held, value=value, reference=held.reference + 1e6, quality=np.isnan(value) * np.uint8(INVALID))
    found = scores(held)
    for summary, rows in ((found["fleet"], held.node >= 0), (found["nodes"]["b"], held.node == 1)):
        given = rows & ~np.isnan(value)
        error, line = (value - held.reference)[given], linregress(held.reference[given], value[given])
        rmse = np.sqrt(np.mean(error**2))
        assert summary["calibrated"] == pytest.approx(
            {"rows": given.sum(), "rmse": rmse, "mae": np.abs(error).mean(), "bias": error.mean()}
            | {"nrmse": rmse / held.reference[given].mean(), "r2": line.rvalue**2}
            | {"slope": line.slope, "intercept": line.intercept}
        )
        assert (summary["coverage"], summary["withheld"]) == pytest.approx(
            (np.mean(np.abs(error) <= 2), np.isnan(value[rows]).mean())
        )
        assert summary["raw"]["rows"] == rows.sum()


def test_what_cannot_be_worked_out_is_none():
    held = held_out([1, 1], [0, 0], hours=30)
    found = scores(replace(held, reference=np.full(60, 0.1), value=np.where(held.node, np.nan, held.value), raw=None))
    a, b = found["nodes"].values()
    assert (a["calibrated"]["slope"], a["raw"], b["calibrated"]["rmse"], b["coverage"], b["withheld"]) == (
        *[None] * 4,
        1,
    )


def test_a_fleet_whose_values_are_all_withheld_has_no_figures_and_no_verdict():
    held = replace(held_out([1], [0]), value=np.full(240, np.nan))
    assert (scores(held)["fleet"]["calibrated"]["rmse"], scores(held)["fleet"]["withheld"]) == (None, 1)
    assert judge(held, "o3", 0)["nodes"]["a"]["calibrated"]["met"] is None


def test_the_epa_target_names_what_each_node_misses():
    verdict = judge(held_out([1.1, 0.6, 1, 1.1], [1, 8, 6.5, -1.5]), "pm2.5", 0)
    missed = {name: node["calibrated"]["missed"] for name, node in verdict["nodes"].items()}
    assert missed == {"a": [], "b": ["slope", "intercept"], "c": ["intercept"], "d": []}
    assert verdict["nodes"]["a"]["raw"]["missed"] == ["slope", "rmse"]
    assert judge(held_out([1.3], [0]), "o3", 0)["nodes"]["a"]["calibrated"]["missed"] == ["slope", "rmse"]


def test_only_days_that_are_three_quarters_complete_count():
    held = held_out([1], [0], hours=120)
    hour = held.tick // HOUR
    value = np.where((hour < 6) | ((hour >= 24) & (hour < 31)), np.nan, held.value)
    node = judge(replace(held, value=value), "pm10", 0)["nodes"]["a"]
    assert (node["calibrated"]["rows"], node["calibrated"]["rmse"], node["raw"]["rows"]) == (4, 0, 5)
    assert judge(held, "pm10", 12 * HOUR)["nodes"]["a"]["calibrated"]["rows"] == 4
    with pytest.raises(SensorfitError, match="a row each hour"):
        judge(held_out([1], [0], step=24 * HOUR), "no2", 0)


def test_agreement_is_judged_only_at_one_site():
    held = held_out([1, 1], [-1, 1])
    assert judge(held, "pm2.5", 0)["precision"]["calibrated"]["sd"] == pytest.approx(np.sqrt(20 / 19))
    assert judge(replace(held, reference=held.reference + held.node), "pm2.5", 0)["precision"]["calibrated"] is None
