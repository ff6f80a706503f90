import csv
import gzip
import io
import random
import subprocess
import sys

import numpy as np
import pytest

from sensorfit import SensorfitError
from sensorfit.tables import source, spool
from tests.files import COLUMNS, HEADER, OFFSETS, SLOPES, estimates, fleet_lines, run, write
from tests.servers import SENSORFIT

KINDS = pytest.mark.parametrize("kind", ["diffusion", "pooled"])


@pytest.fixture
def fleet(tmp_path):
    return write(tmp_path / "fleet.csv", fleet_lines())


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@KINDS
def test_the_true_weights_are_found(fleet, kind):
    found = estimates("fit", fleet, *COLUMNS, "--kind", kind)
    assert found["samples"] == len(fleet_lines())
    for name, offset in OFFSETS.items():
        assert found["nodes"][name]["w"] == pytest.approx(SLOPES, abs=0.02)
        assert found["nodes"][name]["intercept"] == pytest.approx(offset, abs=0.4)


@KINDS
def test_the_result_does_not_depend_on_blocks_row_order_or_files(fleet, tmp_path, monkeypatch, kind):
    expected = estimates("fit", fleet, *COLUMNS, "--kind", kind)
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 3000)
    monkeypatch.setattr(spool, "WINDOW_BYTES", 1)
    lines = fleet_lines()
    random.Random(0).shuffle(lines)
    piped = gzip.compress((HEADER + "".join(lines)).encode())
    assert estimates("fit", "-", *COLUMNS, "--kind", kind, input=piped) == expected
    files = [write(tmp_path / f"{node}.csv", [line for line in lines if f",{node}," in line]) for node in "cab"]
    assert estimates("fit", *files, *COLUMNS[2:], "--kind", kind) == expected


@KINDS
def test_a_node_without_a_target_is_predicted_from_the_fleet(tmp_path, kind):
    unlabelled = ["2024-02-01T00:00,=new,,20,50\n", "2024-02-01T00:00,a,,20,50\n"]
    path = write(tmp_path / "fleet.csv", [*fleet_lines(), *unlabelled])
    run("fit", path, *COLUMNS, "--kind", kind, "--predictions", tmp_path / "out.csv")
    *labelled, new, known = read_csv((tmp_path / "out.csv").read_text())
    assert (new["time"], new["node"], new["d"]) == ("2024-02-01 00:00:00", "'=new", "")
    assert float(known["value"]) == pytest.approx(11, abs=0.3)
    assert float(new["value"]) == pytest.approx(10, abs=1.1)
    assert float(new["std"]) > float(known["std"])
    errors = [(float(row["value"]) - float(row["d"])) / float(row["std"]) for row in labelled]
    assert len(errors) == len(fleet_lines())
    assert 0.6 < np.std(errors) < 1.3


def test_with_a_reference_each_of_the_sensors_own_rows_is_predicted(tmp_path):
    pm = np.random.default_rng(0).gamma(3, 5, (200, 6))
    sensor, station = tmp_path / "roof.csv", tmp_path / "station.csv"
    sensor.write_text("t,pm\n" + "".join(f"{1700002800 + 600 * i},{value}\n" for i, value in enumerate(pm.flat)))
    station.write_text("t;ref\n" + "".join(f"{1700002800 + 3600 * i};{2 * pm[i].mean() + 1}\n" for i in range(150)))
    arguments = ["--time", "t", "--x", "pm", "--d", "ref", "--kind", "pooled", "--predictions", tmp_path / "out.csv"]
    assert estimates("fit", sensor, "--reference", station, *arguments)["samples"] == 150
    predicted = [float(row["value"]) for row in read_csv((tmp_path / "out.csv").read_text())]
    assert predicted == pytest.approx(2 * pm.ravel() + 1, rel=0.01)


def test_the_table_and_the_account_keep_a_files_text_from_the_terminal(tmp_path):
    lines = [line.replace(",b,", ",\x1b[31mb,") for line in fleet_lines(40)] + ["2024-03-01,a,1,\x1b]0;x,3\n"]
    result = run("fit", write(tmp_path / "fleet.csv", lines), *COLUMNS, color=True)
    assert "\x1b" not in result.output
    assert result.stdout.split()[:7] == ["node", "pm", "rh", "intercept", "samples", "holdout_rmse", "status"]
    assert r"\x1b[31mb" in result.stdout
    assert f"{len(lines)} rows" in result.stderr
    assert "1 skipped: 'pm' is not a number" in result.stderr


def test_the_table_of_a_large_fleet_is_cut_short(tmp_path):
    lines = [f"2024-01-01,s{node},1,2,3\n" for node in range(100)]
    *_, last, more, _, summary = run("fit", write(tmp_path / "fleet.csv", lines), *COLUMNS).stdout.splitlines()
    assert (last.split()[0], more.split(";")[0]) == ("s59", "and 40 more nodes")
    assert "100 samples" in summary


def test_estimates_and_history_as_csv(fleet, tmp_path):
    rows = read_csv(run("fit", fleet, *COLUMNS, "--csv", "--history", tmp_path / "history.csv").stdout)
    nodes = estimates("fit", fleet, *COLUMNS)["nodes"]
    assert {row["node"]: [float(row["w_pm"]), float(row["w_rh"])] for row in rows} == {
        name: node["w"] for name, node in nodes.items()
    }
    assert 350 < int(read_csv((tmp_path / "history.csv").read_text())[-1]["round"]) <= 400


def test_a_spec_adds_fields_and_its_features_are_matched_by_name(fleet, tmp_path):
    (tmp_path / "spec.json").write_text('{"features": ["rh", "pm"], "ranges": {"rh": [0, 80]}}')
    arguments = ["fit", fleet, *COLUMNS, "--spec", tmp_path / "spec.json", "--set", "combination=uniform"]
    assert estimates(*arguments, "--shared", "pm")["nodes"]["a"]["w"] == pytest.approx(SLOPES[::-1], abs=0.02)
    too_humid = sum(float(line.split(",")[-1]) > 80 for line in fleet_lines())
    assert f"{too_humid} skipped: rejected by the network" in run(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (COLUMNS[:6], "--x"),
        ([*COLUMNS, "--x", "ref"], "twice"),
        ([*COLUMNS, "--shared", "wind"], "wind"),
        ([*COLUMNS, "--set", "memroy=5"], "memroy"),
        ([*COLUMNS, "--spec", "fleet.csv"], "JSON object"),
        ([*COLUMNS, "--predictions", "fleet.csv"], "already an input"),
        ([*COLUMNS, "--predictions", "no/folder.csv"], "cannot be written"),
        ([*COLUMNS, "--signals", "out.csv"], "--kind iva"),
        ([*COLUMNS[4:], "--reference", "fleet.csv"], "--time"),
    ],
)
def test_mistakes_are_named_and_nothing_is_overwritten(fleet, monkeypatch, arguments, cause):
    monkeypatch.chdir(fleet.parent)
    with pytest.raises(SensorfitError, match=cause):
        run("fit", fleet, *arguments)
    assert fleet.read_text() == HEADER + "".join(fleet_lines())


def test_a_mistake_ends_the_process_with_one_line(fleet):
    result = subprocess.run([*SENSORFIT, "fit", fleet, "--d", "ref", "--x", "wind"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "no column 'wind'" in result.stderr


def test_help_loads_no_heavy_library():
    loaded = (
        "import sys, sensorfit_service.cli.app; print(*{'numpy', 'pyarrow', 'pydantic', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True).strip() == ""
