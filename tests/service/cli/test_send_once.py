"""`send` teaches each row once, on poor links, beside other runs, and as files and networks change."""

import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pytest

from tests.files import COLUMNS, estimates, fleet_lines, run, write
from tests.links import Link
from tests.servers import SENSORFIT, Process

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
