import csv

from matplotlib.image import imread
from typer.testing import CliRunner

from sensorfit_service.cli.app import app


def test_a_shown_scenario_can_be_edited_and_run_into_a_plot_and_a_csv(tmp_path):
    shown = CliRunner().invoke(app, ["experiment", "figure1", "--show"], catch_exceptions=False).stdout
    scenario = tmp_path / "mine.toml"
    scenario.write_text(
        shown.replace("Case 2", "A [b] $x^$").replace("0.01, 0.02, 0.05", "0.05, 5.0").replace("# links", "links")
    )
    arguments = ["experiment", str(scenario), "--runs", "3", "--rounds", "30", "--out", str(tmp_path / "out")]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "A [b] $x^$" in output
    assert "unstable" in output
    assert "diverged in round" in output
    with (tmp_path / "out" / "mine.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * 2 * 2 * 30
    assert list(rows[29].values())[:4] == ["Case 1", "uniform", "0.05", "30"]
    assert abs(float(rows[29]["simulated_db"]) - float(rows[29]["theory_db"])) < 2
    assert [(row["simulated_db"] == "", row["diverged"]) for row in (rows[29], rows[59])] == [(False, "0"), (True, "1")]
    assert imread(tmp_path / "out" / "mine.png").std() > 0.05


def test_a_strategy_from_a_file_is_drawn_beside_the_baselines(tmp_path):
    (tmp_path / "mine.py").write_text("def halve(w, x, d, run):\n    return w / 2\n")
    arguments = ["experiment", "--runs", "2", "--rounds", "9", "--out", str(tmp_path), "--baselines"]
    CliRunner().invoke(app, [*arguments, "--strategy", f"{tmp_path}/mine.py:halve"], catch_exceptions=False)
    with (tmp_path / "figure1.csv").open() as file:
        assert {"halve", "centralised"} < {row["combination"] for row in csv.DictReader(file)}
