import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from sensorfit import SensorfitError
from tests.files import COLUMNS, fleet_lines, run, write

FLEETS = ["airsenseur_no2_ec.csv.gz", "birmingham_pm25.csv.gz", "captor_o3_mox.csv.gz", "purpleair_aqs.csv"]
FLEETS += ["purpleair_deq.csv", "senseurcity_pm25.csv.gz", "ulb_motes.csv"]


@pytest.fixture
def fleet(tmp_path):
    return write(tmp_path / "fleet.csv", fleet_lines())


def evaluate(*arguments):
    return json.loads(run("evaluate", *arguments, "--json").stdout)


def figures(values, reference):
    values, reference = values.dropna(), reference[values.notna()]
    rmse, (slope, intercept) = np.sqrt(((values - reference) ** 2).mean()), np.polyfit(reference, values, 1)
    errors = {"rmse": rmse, "mae": (values - reference).abs().mean(), "nrmse": rmse / reference.mean()}
    return errors | {"r2": values.corr(reference) ** 2, "slope": slope, "intercept": intercept}


def assert_equal_to_pandas(path, target, folder, *more):
    table = pd.read_csv(path, dtype=object)  # pandas 2 would round the last digit of a number otherwise than Python
    features = list(table.columns[3:])
    table = table.astype(dict.fromkeys([target, *features], float)).dropna(subset=features, how="all")
    columns = ["--node", "node", "--time", "time", *(word for name in features for word in ("--x", name))]
    found = evaluate(path, *columns, "--d", target, *more)

    time = pd.to_datetime(table.time, utc=True, format="ISO8601")
    labelled = time[table[target].notna()].sort_values()
    early = time < labelled.iloc[int(0.7 * len(labelled))]
    later = table.loc[time[~early].sort_values(kind="stable").index].reset_index()
    table[early].to_csv(folder / "early.csv", index=False)
    later.drop(columns=target).to_csv(folder / "later.csv", index=False)
    run("fit", folder / "early.csv", *columns, "--d", target, "--model", folder / "model", *more)
    run("apply", folder / "model", folder / "later.csv", *columns, "--predictions", folder / "out.csv", *more[2:])
    later = later.join(pd.read_csv(folder / "out.csv")[["value", "std"]]).dropna(subset=target)

    groups = {name: rows for name, rows in later.groupby("node") if rows.value.count() > 2}
    for summary, rows in [(found["fleet"], later), *((found["nodes"][name], rows) for name, rows in groups.items())]:
        for side, column in (("calibrated", "value"), ("raw", features[0])):
            expected = figures(rows[column], rows[target])
            assert {name: summary[side][name] or 0 for name in expected} == pytest.approx(
                {name: np.nan_to_num(value) for name, value in expected.items()}, rel=1e-6, abs=1e-9
            )
        covered = (rows.value - rows[target]).abs() <= 2 * rows["std"]
        assert summary["coverage"] == pytest.approx(covered.sum() / rows.value.count())
        assert summary["withheld"] == pytest.approx(rows.value.isna().mean())


@pytest.mark.parametrize("kind", ["pooled", "diffusion"])
def test_the_figures_are_those_of_fit_apply_and_pandas(tmp_path, kind):
    newcomer = [line.replace(",a,", ",d,") for line in fleet_lines()[-60:] if ",a," in line]
    assert_equal_to_pandas(write(tmp_path / "fleet.csv", fleet_lines() + newcomer), "ref", tmp_path, "--kind", kind)


@pytest.mark.parametrize("name", FLEETS)
def test_so_they_are_on_the_public_fleets(public_data, tmp_path, name):
    assert_equal_to_pandas(public_data / "fleets" / name, "target", tmp_path, "--kind", "pooled", "--missing", "none")


def test_no_held_out_label_reaches_the_model(fleet, tmp_path):
    """If every later reference is 1,000 higher, the values stay as they were, and so lie 1,000 lower."""
    before = evaluate(fleet, *COLUMNS, "--compare")
    table = pd.read_csv(fleet)
    table.loc[pd.to_datetime(table.time) >= before["split"], "ref"] += 1000
    table.to_csv(tmp_path / "moved.csv", index=False)
    after = evaluate(tmp_path / "moved.csv", *COLUMNS, "--compare")
    for kind in ("pooled", "diffusion"):
        for name, node in before["kinds"][kind]["nodes"].items():
            ours, theirs = node["calibrated"], after["kinds"][kind]["nodes"][name]["calibrated"]
            assert ours["rmse"] < 0.5
            assert (theirs["bias"] + 1000, theirs["r2"]) == pytest.approx((ours["bias"], ours["r2"]), abs=1e-9)


def test_with_a_reference_the_means_of_its_intervals_are_scored(tmp_path):
    pm = np.random.default_rng(0).gamma(3, 5, (200, 6))
    sensor, station = tmp_path / "roof.csv", tmp_path / "station.csv"
    sensor.write_text("t,pm\n" + "".join(f"{1700002800 + 600 * i},{value}\n" for i, value in enumerate(pm.flat)))
    d = 2 * pm.mean(axis=1) + np.where(np.arange(200) < 70, 1, 4)
    station.write_text("t,ref\n" + "".join(f"{1700002800 + 3600 * i},{d[i]}\n" for i in range(100)))
    fleet = evaluate(sensor, "--reference", station, "--time", "t", "--x", "pm", "--d", "ref")["fleet"]
    assert (fleet["learnt"], fleet["rows"]) == (70, 30)
    assert fleet["calibrated"]["bias"] == pytest.approx(-3, abs=0.05)
    assert fleet["raw"]["mae"] == pytest.approx((d - pm.mean(axis=1))[70:100].mean())


def test_the_split_and_the_raw_column_can_be_named(fleet):
    found = evaluate(fleet, *COLUMNS[:-2], "--raw", "rh", "--split", "2024-01-10")
    table = pd.read_csv(fleet).query("time >= '2024-01-10'")
    assert found["fleet"]["raw"]["mae"] == pytest.approx((table.rh - table.ref).abs().mean())
    assert found["fleet"]["calibrated"]["rmse"] > 1  # rh was not a feature
    assert evaluate(fleet, *COLUMNS, "--raw", "none")["fleet"]["raw"] is None


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_data(self, data):
        self.text += data


def test_the_report_needs_nothing_else_and_names_stay_text(tmp_path):
    name = "<img src=x onerror='alert(1)'>&amp;"
    path = tmp_path / "<b>.csv"
    path.write_text(f"time,node,{name}d,{name}pm,rh\n" + "".join(fleet_lines()).replace(",a,", f",{name},"))
    columns = [*COLUMNS[:4], "--d", f"{name}d", "--x", f"{name}pm", "--x", "rh"]
    result = run("evaluate", path, *columns, "--compare", "--target", "PM2.5", "--report", tmp_path / "report.html")
    assert re.search(r"calibrated \(diffusion\) +\d+ +0\.3", result.stdout)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not {"img", "b", "script", "link", "src", "href", "onerror"} & set(page.tags)
    assert page.tags.count("figure") == 2 + 4 + 2 * 3
    assert all(
        words in page.text for words in (f"raw ({name}pm)", "nodes meet it", "calibrated (diffusion)", "<b>.csv")
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*COLUMNS, "--train-share", "70"], "between 0 and 1"),
        ([*COLUMNS, "--split", "2030-01-01"], "after the split"),
        ([*COLUMNS, "--split", "Monday"], "ISO 8601"),
        ([*COLUMNS[4:], "--target", "o3"], "--time"),
        ([*COLUMNS, "--raw", "wind"], "no column 'wind'"),
        ([*COLUMNS, "--kind", "iva"], "pooled or diffusion"),
    ],
)
def test_mistakes_are_named(fleet, arguments, cause):
    with pytest.raises(SensorfitError, match=cause):
        run("evaluate", fleet, *arguments)


def test_a_node_with_nothing_to_score_is_named_and_incomplete_rows_are_not_called_learnt(fleet, tmp_path):
    table = pd.read_csv(fleet)
    early = table.time < "2024-01-10"
    table.loc[early & (table.node == "c"), "pm"] = np.nan
    table[early | (table.node != "b")].to_csv(fleet, index=False)
    arguments = [fleet, *COLUMNS, "--split", "2024-01-10"]
    found = evaluate(*arguments)
    assert (list(found["nodes"]), found["unscored"]) == (["a", "c"], ["b"])
    assert (found["nodes"]["c"]["learnt"], found["fleet"]["learnt"]) == (0, len(table[early].dropna()))
    printed = run("evaluate", *arguments, "--report", tmp_path / "report.html").stdout
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert "for want of a later reference: b." in text
