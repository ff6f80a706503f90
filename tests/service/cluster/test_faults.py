"""Three brokers and two servers lose one process after another while gateways stream."""

import json
import signal
from contextlib import suppress
from functools import partial

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sensorfit import Client
from sensorfit.protocol.frames import encode_frame
from tests.brokers import Brokers, Cluster, Member, needs_nats
from tests.checker import RESTLESS, Checker, message
from tests.servers import patched, wait_for
from tests.service.cluster.patience import SPEC, ask, patiently
from tests.service.engine.driving import timeless

pytestmark = needs_nats


class Rig:
    def __init__(self, brokers, cluster, checker, stream):
        self.brokers, self.cluster, self.checker, self.stream = brokers, cluster, checker, stream
        self.sent = 0

    def goes_on(self):
        """The checker's gateways and our own client all get new messages acked, and nothing acked is missing."""
        self.sent += 1
        send(self.stream, self.sent)
        self.stream.wait()
        self.checker.wait_for_progress()

    def spreads(self):
        names = {server.name for server in self.cluster.servers}
        wait_for(lambda: set(self.cluster.servers[0].owners().values()) == names, what="the networks to spread")
        self.goes_on()
        self.checker.check_stored()


def send(stream, seq):
    for node in range(3):
        stream.send_samples(message(node, seq))


def runs(server, network):
    return server.owners().get(network) == server.name


def kill_the_owner(rig):
    owner, _ = rig.cluster.owner_and_other("client")
    owner.kill()
    owner.start()  # under a new name, so the networks still wait for the old lease to run out
    rig.goes_on()


def pause_the_owner(rig):
    def knock():
        owner, other = rig.cluster.owner_and_other("idle")
        return owner, other, connect(f"{owner.ws}/v1/networks/idle/samples", ping_interval=None).__enter__()

    owner, other, socket = patiently(knock)
    with socket:
        owner.pause()
        with suppress(ConnectionClosed):
            socket.send(encode_frame(message(0, 1), "late", 1))
        wait_for(lambda: runs(other, "idle"), what="the lease to run out")
        ask(other, "POST", "idle/samples", content=encode_frame(message(1, 1), "new", 1))
        owner.resume()
        assert ask(owner, "GET", "idle/producers/new").json()["seq"] == 1, "the old owner served a stale read"
        with suppress(ConnectionClosed):
            assert json.loads(socket.recv())["error"]["retryable"], "the old owner acked"
    assert ask(other, "GET", "idle/producers/late").json()["seq"] == 0


def kill_the_leading_broker(rig):
    leader = rig.brokers.leader_of("diffusion")
    leader.kill()
    rig.goes_on()
    assert ask(rig.cluster.servers[0], "PUT", "latecomer", json=SPEC).is_success
    leader.start()


def drain_the_owner(rig):
    owner, _ = rig.cluster.owner_and_other("client")
    assert owner.stop() == 0
    assert "Traceback" not in owner.log, owner.log
    rig.goes_on()


def test_nothing_is_lost_or_applied_twice(tmp_path, client, name):
    with (
        Brokers(tmp_path) as brokers,
        Cluster(tmp_path, brokers.urls, command=RESTLESS) as cluster,
        Checker(cluster.urls, pause=0.2) as checker,
        Client(cluster.urls) as ours,
    ):
        network = patiently(lambda: ours.create("client", SPEC))
        ask(cluster.servers[0], "PUT", "idle", json=SPEC)
        with network.stream() as stream:
            rig = Rig(brokers, cluster, checker, stream)
            for fault in (kill_the_owner, pause_the_owner, kill_the_leading_broker):
                rig.spreads()
                fault(rig)
            rig.spreads()
            drain_the_owner(rig)
        checker.finish()
        wait_for(lambda: set(brokers.copies().values()) == {3}, what="three copies of every stream")
        with (single := client.create(name, SPEC)).stream() as stream:
            for seq in range(1, rig.sent + 1):
                send(stream, seq)
        assert timeless(patiently(network.flush), "status", "detail") == timeless(single.flush(), "status", "detail")
        for server in cluster.servers:
            assert "Traceback" not in server.log, server.log


def test_a_server_takes_over_only_what_its_memory_budget_has_room_for(tmp_path):
    spec = {"kind": "pooled", "features": 16, "nodes": [f"n{node}" for node in range(2000)]}
    with Brokers(tmp_path, 1) as brokers, Member(tmp_path / "first", "--nats", brokers.urls) as first:
        ask(first, "PUT", "large", json=spec).raise_for_status()
        ask(first, "PUT", "small", json=SPEC).raise_for_status()
        with Member(tmp_path / "tight", "--nats", brokers.urls, "--memory-mib", 2) as tight:
            assert first.stop() == 0
            wait_for(lambda: runs(tight, "small"))
            wait_for(lambda: "raise --memory-mib" in tight.http.get("/v1/networks").text)
            first.start()
            wait_for(lambda: runs(first, "large"))


def test_a_server_that_finds_too_few_brokers_says_so(tmp_path):
    impatient = patched("from sensorfit_service.store.jetstream import broker\nbroker.ELECTION_SECONDS = 0")
    with Brokers(tmp_path) as brokers:
        for broker in brokers.all[1:]:
            broker.kill()
        with pytest.raises(AssertionError, match="start a majority of the brokers"):
            Member(tmp_path, "--nats", brokers.urls, command=impatient).start()


def test_the_client_leaves_a_server_that_hangs(own_server, server, name, monkeypatch):
    monkeypatch.setattr("sensorfit.transport.CHECK_SECONDS", 0.05)
    monkeypatch.setattr("sensorfit.transport.HUNG_SECONDS", 0.3)
    urls = [own_server.url, server.url]
    for each in (own_server, server):
        ask(each, "PUT", name, json=SPEC)
    with Client(urls) as watching, Client(urls) as asking, Client(urls) as sending:
        watched, asked, fed = (patiently(partial(each.network, name)) for each in (watching, asking, sending))
        with watched.watch() as updates:
            next(updates)
            own_server.process.send_signal(signal.SIGSTOP)
            with fed.stream() as stream:
                send(stream, 1)
            assert patiently(asked.flush)["samples"] == 60
            assert any(update["samples"] == 60 for update in updates)
