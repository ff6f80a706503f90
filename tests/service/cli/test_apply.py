"""Models as files: saved, applied, continued, seeded and moved to a server."""

import io

import numpy as np
import pandas as pd
import pytest

from sensorfit import SensorfitError
from sensorfit.tables import spool
from tests.files import COLUMNS, OFFSETS, SLOPES, estimates, fleet_lines, run, write

KINDS = pytest.mark.parametrize("kind", ["diffusion", "pooled"])
ROWS = COLUMNS[:4]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "fleet.csv", fleet_lines())


def applied(model, path, *arguments):
    run("apply", model, path, *arguments, "--predictions", "out.csv")
    return pd.read_csv("out.csv")


def lines_of(found):
    return {name: [*node["w"], node["intercept"]] for name, node in found["nodes"].items()}


@KINDS
def test_a_saved_model_gives_what_fit_gave_however_the_file_is_cut(fleet, monkeypatch, kind):
    run("fit", fleet, *COLUMNS, "--kind", kind, "--model", "model", "--predictions", "fitted.csv")
    monkeypatch.setattr(spool, "WINDOW_BYTES", 1)
    for columns in ([], ["--x", "rh", "--x", "PM"]):
        assert applied("model", fleet, *ROWS, *columns).equals(pd.read_csv("fitted.csv").drop(columns="d"))


@KINDS
def test_each_row_says_what_it_is_worth(fleet, tmp_path, kind):
    run("fit", fleet, *COLUMNS, "--kind", kind, "--model", "model")
    later = pd.read_csv(fleet).drop(columns="ref").query("node == 'a'").reset_index(drop=True)
    later["time"] = pd.to_datetime(later.time) + pd.Timedelta(days=17)
    later.loc[10, "rh"], later.loc[20, "pm"], later.loc[100:199, "pm"] = np.nan, 400, 14.0
    later.to_csv("later.csv", index=False)
    found = applied("model", "later.csv", *ROWS)
    assert found.quality[[0, 10, 20, 190, 300]].tolist() == ["ok", "imputed", "extrapolated", "suspect", "ok"]
    assert found["std"][10] > 2 * found["std"][0]


def test_one_sensor_is_the_same_sensor_in_next_months_file(fleet, tmp_path):
    march, april = (
        write(tmp_path / name, [line for line in fleet_lines() if ",a," in line]) for name in ("3.csv", "4.csv")
    )
    run("fit", march, *COLUMNS[2:], "--model", "model")
    assert applied("model", april, *ROWS[2:]).equals(applied("model", march, *ROWS[2:]))
    run("fit", fleet, *COLUMNS, "--model", "model")
    with pytest.raises(SensorfitError, match="the model's nodes are a, b, c"):
        applied("model", april, *ROWS[2:])


@KINDS
def test_going_on_from_a_model_equals_one_run(fleet, tmp_path, kind):
    early = [line for line in fleet_lines() if line < "2024-01-10"]
    run("fit", write(tmp_path / "early.csv", early), *COLUMNS, "--kind", kind, "--model", "model")
    later = write(tmp_path / "later.csv", fleet_lines()[len(early) :])
    found = estimates("fit", later, *COLUMNS[:6], "--from", "model", "--model", "model")
    assert lines_of(found) == lines_of(estimates("fit", fleet, *COLUMNS, "--kind", kind))
    with pytest.raises(SensorfitError, match="'kind' cannot change"):
        run("fit", later, *COLUMNS, "--from", "model", "--kind", "iva")


def test_a_model_goes_to_a_server_and_back(fleet, server, client, name):
    fitted = estimates("fit", fleet, *COLUMNS, "--model", "model")
    run("import", name, "model", "--url", server.url)
    network = client.network(name)
    assert lines_of(network.estimates()) == lines_of(fitted)
    assert (network.spec.nodes, network.spec.keep_days) == (None, None)
    run("export", name, "export", "--url", server.url)
    assert applied("export", fleet, *ROWS).equals(applied("model", fleet, *ROWS))


@KINDS
def test_existing_coefficients_seed_a_network_that_has_no_labels(fleet, tmp_path, kind):
    table = pd.read_csv(fleet)
    table.assign(ref=np.nan).to_csv("field.csv", index=False)
    (tmp_path / "ours.csv").write_text(
        "node;rh;pm;intercept\n" + "".join(f"{k};-0,08;0,5;{b}\n" for k, b in OFFSETS.items())
    )
    (tmp_path / "all.csv").write_text("pm,rh,intercept\n0.5,-0.08,4\n")
    (tmp_path / "printed.csv").write_text(run("fit", fleet, *COLUMNS, "--csv").stdout)
    for seed, offsets in (
        ("ours.csv", table.node.map(OFFSETS)),
        ("all.csv", 4),
        ("printed.csv", table.node.map(OFFSETS)),
    ):
        run("fit", "field.csv", *COLUMNS, "--kind", kind, "--seed", seed, "--predictions", "out.csv")
        expected = table[["pm", "rh"]] @ SLOPES + offsets
        np.testing.assert_allclose(pd.read_csv("out.csv").value, expected, atol=0.2 if seed == "printed.csv" else 1e-6)


def test_firmware_gets_the_date_the_range_and_a_curve_that_gives_the_same_values(fleet):
    table = pd.read_csv(fleet)
    table.assign(ref=table.ref + 0.02 * table.pm**2).to_csv("bent.csv", index=False)
    printed = run("fit", "bent.csv", *COLUMNS, "--csv", "--predictions", "out.csv").stdout
    nodes, found = pd.read_csv(io.StringIO(printed), index_col="node"), pd.read_csv("out.csv")
    assert nodes.date["a"] == table.query("node == 'a'").time.max() + ":00Z"
    assert 15 < nodes.min_rh["b"] < 35 < 85 < nodes.max_rh["b"] < 105
    own = nodes.loc[table.node].reset_index()
    v = own.line_pm * table.pm + own.line_rh * table.rh + own.line_intercept
    value = eval(nodes.curve.iloc[0], {"v": v, "x": [table.pm, table.rh], "fmin": np.fmin, "fmax": np.fmax})
    np.testing.assert_allclose(value[found.quality == "ok"], found.value[found.quality == "ok"], atol=1e-5)


def test_signals_are_cleaned_by_a_saved_model_without_their_reference(fleet):
    random = np.random.default_rng(0)
    sources = random.laplace(size=(6000, 3))
    x = sources @ (np.eye(3) + random.uniform(-0.5, 0.5, (3, 3)))
    np.savez("monday.npz", x=x, d=sources[:, 1], fs=250)
    np.savez("tuesday.npz", x=x, fs=250)
    run("fit", "monday.npz", "--d", "d", "--high-pass", 1, "--model", "model", "--cleaned", "fitted.npz")
    run("apply", "model", "tuesday.npz", "--cleaned", "applied.npz")
    with np.load("fitted.npz") as fitted, np.load("applied.npz") as found:
        np.testing.assert_array_equal(found["cleaned"], fitted["cleaned"])
        assert abs(np.corrcoef(found["cleaned"][:, 1], sources[:, 1])[0, 1]) < 0.1


def test_mistakes_are_named_and_the_model_is_kept(fleet, tmp_path):
    run("fit", fleet, *COLUMNS, "--model", "model")
    saved = (tmp_path / "model").read_bytes()
    for arguments, cause in [
        ([fleet, "model", "--predictions", "out.csv"], "is no model"),
        (["absent", fleet, "--predictions", "out.csv"], "cannot be read"),
        (["model", fleet], "--predictions"),
        (["model", fleet, "--predictions", "model"], "already an input"),
        (["model", fleet, *ROWS, "--x", "pm", "--predictions", "out.csv"], "takes pm, rh"),
    ]:
        with pytest.raises(SensorfitError, match=cause):
            run("apply", *arguments)
    assert (tmp_path / "model").read_bytes() == saved


def test_a_wide_tables_features_are_matched_by_name_in_either_direction(fleet):
    wide = pd.read_csv(fleet).pivot(index="time", columns="node")
    wide.set_axis(list(map("_".join, wide.columns)), axis=1).to_csv("wide.csv")
    run("fit", fleet, *COLUMNS, "--model", "tidy")
    swapped = ["--time", "time", "--x", "rh_{node}", "--x", "pm_{node}"]
    expected = applied("tidy", fleet, *ROWS)
    assert applied("tidy", "wide.csv", *swapped).equals(expected)
    run("fit", "wide.csv", *swapped, "--d", "ref_{node}", "--model", "wide")
    np.testing.assert_allclose(applied("wide", fleet, *ROWS, "--x", "pm", "--x", "rh").value, expected.value, atol=0.05)


def test_a_seed_names_its_nodes_as_the_files_do_and_needs_no_target(fleet, tmp_path):
    pd.read_csv(fleet).rename(columns={"node": "sensor"}).to_csv(fleet, index=False)
    (tmp_path / "ours.csv").write_text("sensor,pm,rh,intercept\na,0.5,-0.08,5\nb,0.4,-0.07,3\n")
    found = lines_of(estimates("fit", fleet, "--node", "sensor", "--x", "pm", "--x", "rh", "--seed", "ours.csv"))
    np.testing.assert_allclose([found["a"], found["b"]], [[0.5, -0.08, 5], [0.4, -0.07, 3]])


def test_going_on_with_rows_that_the_model_may_have_seen_is_told(fleet, tmp_path):
    run("fit", write(tmp_path / "early.csv", fleet_lines()[:50]), *COLUMNS, "--model", "model")
    assert "counts twice" in run("fit", fleet, *COLUMNS, "--from", "model").stderr
    later = write(tmp_path / "later.csv", fleet_lines()[60:])
    assert "counts twice" not in run("fit", later, *COLUMNS, "--from", "model").stderr


def test_csv_is_not_written_under_another_formats_name(fleet):
    with pytest.raises(SensorfitError, match=r"\.xlsx files are read, but not written"):
        run("fit", fleet, *COLUMNS, "--predictions", "out.xlsx")


def test_columns_that_can_only_be_matched_by_order_are_told(fleet):
    run("fit", fleet, *COLUMNS, "--model", "model")
    pd.read_csv(fleet).rename(columns={"pm": "dust", "rh": "damp"}).to_csv(fleet, index=False)
    told = run("apply", "model", fleet, *ROWS, "--x", "damp", "--x", "dust", "--predictions", "out.csv").stderr
    assert "damp, dust are taken as pm, rh" in told
