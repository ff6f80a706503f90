import json
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
from websockets.sync.client import connect

from sensorfit import SensorfitError
from sensorfit.tables import spool
from tests.files import COLUMNS, SLOPES, estimates, fleet_lines, run, write
from tests.links import Link
from tests.servers import SENSORFIT, Process, wait_for

LINES = fleet_lines()
UNTIMED = [*COLUMNS[:2], *COLUMNS[4:]]


@pytest.fixture(autouse=True)
def own_ledger(tmp_path, monkeypatch):
    for variable in ("XDG_STATE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "state"))


@pytest.fixture
def fleet(tmp_path):
    return write(tmp_path / "fleet.csv", LINES)


@pytest.fixture
def send(server, name):
    return ["send", "--url", server.url, "--network", name]


@pytest.mark.parametrize("kind", ["diffusion", "pooled"])
@pytest.mark.parametrize("columns", [COLUMNS, UNTIMED])
def test_send_gives_what_fit_gives(send, fleet, monkeypatch, kind, columns):
    expected = estimates("fit", fleet, *columns, "--kind", kind)
    monkeypatch.setattr(spool, "WINDOW_BYTES", 1)
    assert estimates(*send, fleet, *columns, "--kind", kind, "--set", "max_wait=0") == expected


@pytest.mark.parametrize("columns", [COLUMNS, UNTIMED])
def test_a_file_that_has_grown_teaches_only_its_new_rows(send, fleet, columns):
    for count, taught in ((100, 100), (100, 100), (301, 301), (len(LINES), len(LINES)), (200, len(LINES))):
        assert estimates(*send, write(fleet, LINES[:count]), *columns)["samples"] == taught


def test_a_file_with_no_reference_in_it_is_answered(send, fleet, tmp_path, client, name):
    with pytest.raises(SensorfitError, match="--kind iva"):  # nothing says yet what the columns are
        run(*send, fleet, *COLUMNS[:4], *COLUMNS[6:])
    learnt = estimates(*send, write(fleet, LINES[:600]), *COLUMNS)["samples"]
    found = estimates(*send, write(fleet, LINES[600:700]), *COLUMNS[:4])
    assert (found["samples"], found["readings"]) == (learnt, 100)
    assert set(client.network(name).read_outputs()["quality"]) <= {"ok", "extrapolated"}

    station = tmp_path / "station.csv"
    station.write_text("time,station\n2001-01-01 00:00,5\n2001-01-01 01:00,6\n")
    late = run(*send, write(fleet, LINES[600:750]), *COLUMNS[:4], "--reference", station, "--d", "station")
    assert "no sensor row falls in an interval" in late.stderr and "sent: 50 rows" in late.stderr


def test_overlapping_and_backdated_exports_teach_each_row_once(send, fleet):
    assert estimates(*send, write(fleet, LINES[300:600:2]), *COLUMNS)["samples"] == 150
    assert estimates(*send, write(fleet, LINES[500:]), *COLUMNS)["samples"] == len(LINES) - 400
    result = run(*send, write(fleet, LINES), *COLUMNS)
    assert "sent: 400 rows" in result.stderr
    assert f"{len(LINES) - 400} skipped: the network has them already" in result.stderr


def test_a_real_fleet_is_sent_with_default_settings_and_read_back(send, server, name, public_data):
    arguments = [public_data / "fleets" / "purpleair_aqs.csv", "--node", "node", "--time", "time", "--d", "target"]
    arguments += ["--x", "A_B_Avg", "--x", "humidity_a", "--x", "temp_Celsius"]
    assert estimates(*send, *arguments) == estimates("fit", *arguments)
    by_rest = server.http.get(f"/v1/networks/{name}/estimates").json()
    with connect(f"{server.ws}/v1/networks/{name}/estimates") as socket:
        assert json.loads(socket.recv()) == by_rest
    assert (by_rest["samples"], len(by_rest["nodes"])) == (5666, 18)
    assert all(0.2 < node["w"][0] < 0.8 for node in by_rest["nodes"].values())  # these sensors read about double


def test_a_large_fleet_is_shown_whatever_its_names(send, fleet):
    write(fleet, [f'2024-01-01,"a,b&c={node}",1,2,3\n' for node in range(100)])
    assert run(*send, fleet, *COLUMNS).stdout == run("fit", fleet, *COLUMNS).stdout


def test_equal_rows_each_count(send, fleet):
    assert estimates(*send, write(fleet, LINES[:1] * 2), *COLUMNS)["samples"] == 2
    assert estimates(*send, write(fleet, LINES[:1] * 3), *COLUMNS)["samples"] == 3


def test_without_times_another_file_is_new_even_where_a_row_coincides(send, fleet):
    run(*send, write(fleet, [",a,1,2,3\n", ",a,4,5,6\n"]), *UNTIMED)
    assert estimates(*send, write(fleet, [",a,7,8,9\n", ",a,4,5,6\n"]), *UNTIMED)["samples"] == 4


def test_an_unchanged_file_needs_no_ledger(send, fleet, monkeypatch):
    first = estimates(*send, fleet, *COLUMNS)
    for variable in ("XDG_STATE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(fleet))  # no folder can be made there
    assert estimates(*send, fleet, *COLUMNS) == first


def test_rows_are_sent_again_on_request_and_to_a_network_made_anew(send, fleet, client, name):
    first = estimates(*send, fleet, *COLUMNS)
    assert estimates(*send, fleet, *COLUMNS, "--again")["samples"] == 2 * len(LINES)
    client.network(name).delete()
    assert estimates(*send, fleet, *COLUMNS) == first


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_send_that_is_killed_goes_on_where_it_stopped(send, fleet, server, name, ending):
    write(fleet, [*LINES, "2100-01-01T00:00,a,11,20,50\n"])  # the replay waits for this row until it is killed
    with subprocess.Popen([*SENSORFIT, *send, fleet, *COLUMNS, "--speed", "1e6"]) as sender:
        try:
            wait_for(lambda: server.http.get(f"/v1/networks/{name}/estimates").json().get("samples", 0) >= len(LINES))
        finally:
            sender.send_signal(ending)
    assert estimates(*send, fleet, *COLUMNS) == estimates("fit", fleet, *COLUMNS)


def test_speed_never_runs_ahead_of_the_recorded_pace(send, fleet):
    start = time.monotonic()
    paced = estimates(*send, fleet, *COLUMNS, "--speed", 400 * 3600 / 0.5)
    assert time.monotonic() - start > 0.45
    assert paced == estimates("fit", fleet, *COLUMNS)
    with pytest.raises(SensorfitError, match="--time"):
        run(*send, fleet, *UNTIMED, "--speed", 1)


def test_an_existing_network_keeps_its_spec_and_gains_the_new_nodes(send, fleet, client, name):
    client.create(name, {"kind": "pooled", "nodes": ["b"], "features": ["rh", "pm"]})
    found = estimates(*send, fleet, *COLUMNS)
    assert list(found["nodes"]) == ["b", "a", "c"]
    assert found["nodes"]["a"]["w"] == pytest.approx(SLOPES[::-1], abs=0.02)
    with pytest.raises(SensorfitError, match="another kind"):
        run(*send, fleet, *COLUMNS, "--kind", "diffusion")
    with pytest.raises(SensorfitError, match="takes rh, pm, but --x gives pm"):
        run(*send, fleet, *COLUMNS[:-2])


def test_a_network_that_send_made_takes_other_nodes_too(send, fleet, client, name):
    run(*send, fleet, *COLUMNS)
    with client.network(name).stream() as stream:
        stream.send("d", d=11, x=[20, 50])
    assert stream.accepted == 1


def test_a_file_that_is_refused_sends_nothing(send, fleet, client, name):
    with pytest.raises(SensorfitError, match="--missing -999"):
        run(*send, write(fleet, [*LINES, "2025-01-01T00:00,a,-999,20,50\n"]), *COLUMNS)
    with pytest.raises(SensorfitError, match=name):
        client.network(name)


def test_signals_must_have_the_rate_and_the_order_of_references_of_their_network(send, tmp_path):
    x = np.random.default_rng(0).laplace(size=(50, 3))
    for rate in (250, 256):
        np.savez(tmp_path / f"{rate}.npz", x=x, eog=x[:, 0], ecg=x[:, 1], fs=rate)
    run(*send, tmp_path / "250.npz", "--kind", "iva", "--d", "eog", "--d", "ecg")
    with pytest.raises(SensorfitError, match="runs at 250 Hz, but the files at 256 Hz"):
        run(*send, tmp_path / "256.npz", "--d", "eog", "--d", "ecg")
    with pytest.raises(SensorfitError, match="give --d in that order"):
        run(*send, tmp_path / "250.npz", "--d", "ecg", "--d", "eog")


def weights(found):
    return np.array([[*node["w"], node["intercept"]] for node in found["nodes"].values()])


def noted(tmp_path):
    with closing(sqlite3.connect(next(tmp_path.rglob("sent.db")))) as db:
        return db.execute(
            "SELECT count(DISTINCT producer), coalesce(sum(length(prints)), 0) / 8 FROM messages"
        ).fetchone()


def test_a_file_that_outlasts_every_connection_gets_through(fleet, server, name):
    write(fleet, lines := fleet_lines(2500))
    with Link(server.port, rate=100_000, delay=0.02, cut_after=1) as link:
        found = estimates("send", "--url", link.url, "--network", name, fleet, *COLUMNS)
    assert link.bytes_up > 200_000 and found["samples"] == len(lines)


def test_runs_on_overlapping_files_take_turns(send, tmp_path, client, name):
    files = [write(tmp_path / f"{first}.csv", LINES[first : first + 600]) for first in (0, 200)]
    with ExitStack() as stack:
        commands = [[*SENSORFIT, *send, file, *COLUMNS, "--speed", 300 * 3600] for file in files]
        for each in [stack.enter_context(Process(f"{file}.log", c)) for file, c in zip(files, commands, strict=True)]:
            assert each.process.wait(300) == 0, each.log
    assert client.network(name).flush()["samples"] == 800


def test_a_run_for_other_nodes_does_not_wait(send, fleet, tmp_path, server, name):
    write(fleet, [*LINES[:5], "2100-01-01T00:00,a,11,20,50\n"])
    with Process(tmp_path / "log", [*SENSORFIT, *send, fleet, *COLUMNS, "--speed", 1e6]) as endless:
        endless.until(lambda: server.http.get(f"/v1/networks/{name}/estimates").json().get("samples"))
        other = write(tmp_path / "other.csv", ["2024-01-01T01:00,z,11,20,50\n"])
        assert estimates(*send, other, *COLUMNS)["nodes"]["z"]["samples"] == 1


@pytest.mark.parametrize("missing_characters", [1, 6, 8, 30])
def test_a_last_line_that_was_half_written_teaches_what_it_became(send, fleet, missing_characters):
    expected = estimates("fit", fleet, *COLUMNS)
    run(*send, write(fleet, [*LINES[:499], LINES[499][:-missing_characters]]), *COLUMNS)
    for _ in range(2):
        found = estimates(*send, write(fleet, LINES), *COLUMNS)
        assert found["samples"] == len(LINES)
    assert weights(found) == pytest.approx(weights(expected), abs=2e-3)


def test_without_times_a_half_written_line_is_taught_once_and_named(send, fleet):
    assert estimates(*send, write(fleet, [*LINES[:499], LINES[499][:-3]]), *UNTIMED)["samples"] == 500
    assert "before its line was whole" in run(*send, write(fleet, LINES), *UNTIMED).stderr
    assert estimates(*send, fleet, *UNTIMED)["samples"] == len(LINES)


def test_a_node_that_was_reset_or_removed_is_taught_again(send, fleet, client, name):
    def samples():
        return {node: each["samples"] for node, each in estimates(*send, fleet, *COLUMNS)["nodes"].items()}

    first = samples()
    for change in [{"reset": ["a"]}, {}, {"reset": ["a"], "remove_nodes": ["b"]}]:
        client.network(name).update(**change)
        assert samples() == first


def test_the_record_does_not_grow_with_runs_nor_keep_deleted_networks(send, fleet, tmp_path, client, server, name):
    for count in range(100, 600, 100):
        run(*send, write(fleet, LINES[:count]), *COLUMNS)
    assert noted(tmp_path) == (2, 500)
    client.network(name).delete()
    run(*send, write(fleet, LINES[50:150]), *COLUMNS)
    assert noted(tmp_path) == (1, 100)
    client.network(name).delete()
    run("send", "--url", server.url, "--network", f"{name}-next", write(fleet, LINES[:10]), *COLUMNS)
    assert noted(tmp_path) == (1, 10)


def test_two_servers_with_one_name_keep_their_records(fleet, server, own_server, name):
    for count in (100, 200, 300):
        for each in (server, own_server):
            found = estimates("send", "--url", each.url, "--network", name, write(fleet, LINES[:count]), *COLUMNS)
            assert found["samples"] == count


def test_a_corrected_reference_replaces_the_earlier_one_and_late_readings_join(send, fleet, tmp_path, client, name):
    start, station = np.datetime64("2024-01-01T00:00"), tmp_path / "station.csv"
    x = np.random.default_rng(0).gamma(3, 5, (60, 3, 2, 2))
    lines = [
        f"{start + 60 * h + 20 * m},{'ab'[n]},,{x[h, m, n, 0]},{x[h, m, n, 1]}\n" for h, m, n in np.ndindex(60, 3, 2)
    ]
    arguments = [fleet, *COLUMNS, "--reference", station]

    def measure(gain):
        station.write_text(
            "time,ref\n" + "".join(f"{start + 60 * h},{gain * x[h, :, :, 0].mean()}\n" for h in range(60))
        )

    elsewhere = client.create(name, {"kind": "pooled", "features": ["pm", "rh"]})
    with elsewhere.stream() as stream:
        stream.send("far", x=[1, 2], tick=int(start.astype("datetime64[ms]").astype(int)))
    for gain, count in [(2, 200), (0.5, len(lines)), (2, len(lines)), (0.5, len(lines))]:
        measure(gain)
        write(fleet, lines[:count])
        found = estimates(*send, *arguments)
    assert {node: each["samples"] for node, each in found["nodes"].items()} == {"far": 0, "a": 60, "b": 60}
    labels = elsewhere.labels(nodes=["a"])
    order = np.argsort(labels["tick"])
    assert np.array(labels["d"])[order] == pytest.approx(0.5 * x[..., 0].mean(axis=(1, 2)))
    assert np.array(labels["x"])[order] == pytest.approx(x[:, :, 0].mean(axis=1))
