"""The kept answers on a running server: reading them from any cursor, their room on disk, and carrying them along."""

import csv
import json
import resource

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.samples import Samples
from sensorfit_service.runtime.retention import fair_share
from tests.checker import answers
from tests.servers import Server, patched, wait_for
from tests.service.engine.driving import timeless

SPEC = {"kind": "pooled", "features": 2, "nodes": ["a", "=b"], "max_wait": 1e6}
SMALL = """
import os, shutil
from sensorfit_service.engine.record import pages
from sensorfit_service.runtime import fanout, journal, retention
pages.PAGE_BYTES, journal.LOG_BYTES, retention.CHECK_SECONDS, fanout.OUTPUTS_BUFFER_BYTES = 2**16, 2**18, 0.02, 0
disk_usage = shutil.disk_usage
shutil.disk_usage = lambda path: disk_usage(path)._replace(**{"free": 0} if os.path.exists(f"{path}/full") else {})
"""


class Network:
    def __init__(self, server, name, spec=SPEC):
        self.server, self.path, self.ticks = server, f"/v1/networks/{name}", 0
        if spec:
            assert server.http.put(self.path, json=spec).status_code == 201

    def send(self, rounds, labelled=False):
        tick = self.ticks + np.arange(rounds).repeat(2)
        x = np.random.default_rng(self.ticks).standard_normal((len(tick), 2))
        d = x @ [[1], [2]] + 0.1 * np.sin(tick)[:, None] if labelled else np.full((len(x), 1), np.nan)
        frame = encode_frame(Samples(SPEC["nodes"], np.arange(len(x)) % 2, x, d, tick))
        assert self.server.http.post(f"{self.path}/samples", content=frame).json()["accepted"] == len(x)
        self.ticks += rounds

    def get(self, route, **parameters):
        return self.server.http.get(f"{self.path}/{route}", params=parameters)

    def socket(self, query):
        return connect(f"{self.server.ws}{self.path}/outputs{query}")

    def follow(self, socket, last):
        """The cursors, with a gap as the range that it stands for."""
        cursors = [int(socket.response.headers["sensorfit-cursor"])]
        while cursors[-1] < last:
            message = json.loads(socket.recv(timeout=120))
            cursors += message.get("cursor") or range(cursors[-1] + 1, cursors[-1] + 1 + message["gap"])
        return cursors[1:]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small"), "--disk-mib", 4, command=patched(SMALL)) as running:
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture
def network(small, name):
    yield Network(small, name)
    for line in small.http.get("/v1/networks").json()["networks"]:
        small.http.delete(f"/v1/networks/{line['network']}")
    assert not list(small.data.glob("networks/*"))


def on_disk(server):
    return sum(entry.stat().st_size for entry in list(server.data.glob("networks/*/*-*")) if entry.exists())


def test_pages_csv_and_sockets_give_the_answers_as_they_were_given(network):
    assert network.get("outputs").json()["cursor"] == []
    assert network.get("outputs.csv").text == "cursor,node,tick,time,value,std,quality,id\r\n"
    network.send(100, labelled=True)
    with network.socket("") as socket:
        given = []
        for count in range(1, 7):
            network.send(1000)
            while len(given) < 2000 * count:
                given += answers(json.loads(socket.recv(timeout=120)))
    assert [row[0] for row in given] == list(range(1, 12_001))
    page = network.get("outputs").json()
    assert answers(page) + answers(network.get("outputs", after=page["next"]).json()) == given
    assert answers(network.get("outputs", nodes="a", last=3).json()) == given[-6::2]
    assert answers(network.get("outputs", **{"from": 101, "to": 103}).json()) == given[2:6]
    rows = list(csv.DictReader(network.get("outputs.csv", after=5).text.splitlines()))
    assert [(int(row["cursor"]), float(row["value"])) for row in rows] == [(row[0], row[3]) for row in given[5:]]
    assert rows[0]["node"] == "'=b"
    with network.socket("?after=11990") as kept, network.socket("?after=11990&live=true") as live:
        network.send(1, labelled=True)
        assert ["cursor" in json.loads(live.recv(timeout=120)) for _ in range(2)] == [True, False]
        network.send(1)
        assert network.follow(kept, 12_002) == list(range(11_991, 12_003))
    assert network.get("outputs", after=12_003).status_code == 422
    with pytest.raises(InvalidStatus, match="422"):
        network.socket("?after=12003")


def test_a_reader_that_falls_behind_is_served_from_the_record(network):
    with network.socket("?after=0") as socket:
        for _ in range(200):
            network.send(100)
        assert network.follow(socket, 40_000) == list(range(1, 40_001))


def test_the_largest_record_gives_way_to_the_disk_budget_and_says_so(network, small):
    modest = Network(small, "modest")
    modest.send(2000)
    for _ in range(40):
        network.send(5000)
    wait_for(lambda: network.get("outputs").json().get("gap", 0) > 10 and on_disk(small) <= 4 * 2**20)
    page = network.get("outputs", after=10).json()
    assert page["cursor"][0] == 11 + page["gap"]
    assert int(network.get("outputs.csv").headers["sensorfit-gap"]) >= 10 + page["gap"]
    with network.socket("?after=10") as socket:
        assert network.follow(socket, 400_000) == list(range(11, 400_001))
    assert modest.get("outputs").json()["cursor"][0] == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.parametrize("file_bytes", [resource.RLIM_INFINITY, 2**15])
def test_the_record_gives_way_to_a_full_disk_even_if_nothing_can_be_written(network, small, file_bytes):
    network.send(10_000)
    wait_for(lambda: list(small.data.glob("networks/*/readings-*")))
    resource.prlimit(small.process.pid, resource.RLIMIT_FSIZE, (file_bytes, resource.RLIM_INFINITY))
    (small.data / "full").touch()
    try:
        wait_for(lambda: not list(small.data.glob("networks/*/readings-*")))
    finally:
        (small.data / "full").unlink()
        resource.prlimit(small.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    network.send(1)
    page = network.get("outputs").json()
    assert page["gap"] > 0
    assert page["cursor"] == list(range(page["gap"] + 1, 20_003))


def test_what_is_no_longer_to_be_kept_leaves_the_disk_at_once(network, small):
    network.send(2000)
    wait_for(lambda: on_disk(small))
    assert small.http.patch(network.path, json={"keep_days": 0}).is_success
    wait_for(lambda: not on_disk(small))


def test_an_export_carries_the_record_if_asked_and_is_refused_unless_whole(network, small):
    network.send(2000, labelled=True)
    network.send(2000)
    whole, bare = network.get("export", record=True).content, network.get("export").content
    for damaged in (whole[:-1], whole[: len(whole) // 2], whole + b"x", whole[:-9] + bytes(9), b""):
        assert "not a whole export" in small.http.put("/v1/networks/whole/import", content=damaged).text
    for name, file in (("whole", whole), ("bare", bare)):
        assert small.http.put(f"/v1/networks/{name}/import", content=file).status_code == 204
    copy = Network(small, "whole", None)
    assert copy.get("outputs").json() == network.get("outputs").json()
    assert Network(small, "bare", None).get("outputs").json()["gap"] == 4000
    flushed = []
    for each in (network, copy):
        assert small.http.post(f"{each.path}/retract", json={"from": 100, "to": 600}).is_success
        flushed.append(timeless(small.http.post(f"{each.path}/flush").json()))
    assert flushed[0] == flushed[1]
    assert flushed[0]["samples"] == 3000


def test_a_correction_is_learnt_unasked_and_survives_a_kill(own_server):
    network = Network(own_server, "air")
    network.send(2000, labelled=True)
    for first, left in ((0, 3800), (500, 3600)):
        assert own_server.http.post(f"{network.path}/retract", json={"from": first, "to": first + 100}).is_success
        if first:
            own_server.kill()
            own_server.start()
        wait_for(lambda: network.get("estimates").json()["samples"] == left)  # noqa: B023


@pytest.mark.parametrize(("total", "share"), [(200, 100), (111, 100), (61, 50), (11, 5), (2, 0), (-5, 0)])
def test_a_fair_share_cuts_only_the_largest(total, share):
    assert fair_share([100, 1, 10], total) == share
