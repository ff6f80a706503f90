"""Any server takes any request for any network. The cluster has tokens, and its broker a password and TLS."""

import json
import os
import subprocess
from collections import Counter
from functools import partial

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync import client

from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from sensorfit.protocol.samples import Samples
from tests.brokers import PASSWORD, Cluster, needs_nats, secured_broker
from tests.checker import message
from tests.servers import SENSORFIT, wait_for
from tests.service.access.guarded import bearer
from tests.service.cluster.patience import SPEC, ask, patiently
from tests.service.engine.driving import timeless

pytestmark = needs_nats

ADMIN_TOKEN = "the-admin-token-of-this-cluster-0123456789"
ADMIN = bearer(ADMIN_TOKEN)

connect = partial(client.connect, additional_headers=ADMIN)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secured_broker(tmp_path_factory.mktemp("broker")) as (broker, nats):
        yield broker, nats.urls, ["--nats-ca", nats.ca, "--nats-cert", nats.cert, "--nats-key", nats.key]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, secured):
    _, url, options = secured
    environment = os.environ | {"SENSORFIT_ADMIN_TOKEN": ADMIN_TOKEN}
    with Cluster(tmp_path_factory.mktemp("cluster"), url, 2, *options, env=environment) as running:
        for server in running.servers:
            server.http.headers.update(ADMIN)
        yield running
        for server in running.servers:
            assert not [text for text in ("Traceback", PASSWORD, ADMIN_TOKEN) if text in server.log], server.log


@pytest.fixture
def servers(cluster, name):
    """The owner of a new network, and the other server."""
    assert ask(cluster.servers[0], "PUT", name, json=SPEC).is_success
    return cluster.owner_and_other(name)


def feed(server, name, seqs):
    for seq in seqs:
        for node in range(3):
            ack = ask(server, "POST", f"{name}/samples", content=encode_frame(message(node, seq), f"g{node}", seq))
            assert ack.json()["accepted"] == 20


def test_networks_spread_and_every_server_lists_them_all(cluster):
    names = [f"spread-{number}" for number in range(12)]
    for name in names:
        assert ask(cluster.servers[0], "PUT", name, json=SPEC).is_success

    def spread():
        first, second = (server.owners() for server in cluster.servers)
        counts = Counter(first.get(name) for name in names)
        return first == second and counts.keys() == {server.name for server in cluster.servers}

    wait_for(spread)
    for name in names:
        ask(cluster.servers[1], "DELETE", name)
    assert not {line["network"] for line in ask(cluster.servers[0], "GET", "").json()["networks"]} & set(names)


@pytest.mark.parametrize(
    ("method", "route", "body", "status"),
    [
        ("GET", "", None, 200),
        ("PUT", "", SPEC, 200),
        ("PUT", "", SPEC | {"features": 9}, 409),
        ("POST", "/flush?nodes=a,c", None, 200),
        ("GET", "/producers/a%2Fb", None, 200),
        ("POST", "/predict", {"samples": [{"node": "a", "x": [1, 2, 3]}]}, 200),
        ("POST", "/samples", {"producer": "new", "seq": 2, "samples": []}, 409),
        ("GET", "/nothing", None, 404),
    ],
)
def test_both_servers_give_the_same_answer(servers, name, method, route, body, status):
    feed(servers[1], name, [1])
    direct, carried = (ask(server, method, name + route, json=body) for server in servers)
    assert (carried.status_code, carried.content) == (status, direct.content)
    assert carried.headers["content-type"] == direct.headers["content-type"]


def test_sockets_are_carried_and_closed_with_the_owners_reason(servers, name):
    owner, other = servers
    address = f"{other.ws}/v1/networks/{name}"

    def exchange():
        with connect(f"{address}/samples") as gateway, connect(f"{address}/outputs") as outputs:
            for text in ('{"node": "a", "x": [1, 2, 3]}', "{"):
                gateway.send(text)
            ack, refusal = (json.loads(gateway.recv()) for _ in range(2))
            if refusal["error"]["code"] == "unavailable" or "error" in ack:
                raise TimeoutError
            assert (ack["accepted"], refusal["error"]["code"]) == (1, "bad_message")
            assert json.loads(outputs.recv())["node"] == ["a"]

    def delete():
        ask(owner, "PUT", name, json=SPEC)
        with connect(f"{address}/estimates", subprotocols=["sensorfit"]) as subscriber:
            assert subscriber.subprotocol == "sensorfit"
            assert json.loads(subscriber.recv())["network"] == name
            ask(owner, "DELETE", name)
            try:
                while True:
                    subscriber.recv()
            except ConnectionClosedError as closed:
                if closed.rcvd.code != 4404:
                    raise

    patiently(exchange)
    patiently(delete)
    assert [ask(server, "GET", name).status_code for server in servers] == [404, 404]
    with pytest.raises(InvalidStatus), connect(f"{address}/samples"):
        pass


def test_a_message_of_the_largest_size_is_carried_and_stored(servers, name):
    count = (MAX_MESSAGE_BYTES - 1000) // 44
    rng = np.random.default_rng(0)
    x, d = rng.standard_normal((count, 3)), rng.standard_normal((count, 1))
    frame = encode_frame(Samples(["a", "b", "c"], np.arange(count) % 3, x, d, np.arange(count) // 3), "large", 1)
    assert 0.9 * MAX_MESSAGE_BYTES < len(frame) <= MAX_MESSAGE_BYTES
    assert ask(servers[1], "POST", f"{name}/samples", content=frame).json()["accepted"] == count
    assert ask(servers[1], "POST", f"{name}/samples", content=frame + frame).status_code == 413


def test_a_network_moves_from_a_single_server_to_the_cluster_and_back(cluster, server, name):
    def move(source, old, target, new):
        exported = ask(source, "GET", f"{old}/export").content
        assert ask(target, "PUT", f"{new}/import", content=exported).status_code in (204, 409)

    ask(server, "PUT", name, json=SPEC)
    feed(server, name, [1, 2])
    move(server, name, cluster.servers[0], name)
    other = cluster.owner_and_other(name)[1]
    feed(other, name, [2, 3])  # the first is a resend
    move(other, name, server, f"{name}-back")
    feed(server, name, [3])
    moved, stayed = (ask(server, "POST", f"{one}/flush").json() for one in (f"{name}-back", name))
    assert timeless(moved) == timeless(stayed)
    assert stayed["samples"] == 180


def test_the_record_follows_its_network_to_another_server_and_into_an_export(cluster, servers, server, name):
    count = 60_000
    x = np.random.default_rng(0).standard_normal((count, 3))
    d = np.where(np.arange(count)[:, None] < count // 2, x @ [[1], [2], [3]], np.nan)
    frame = encode_frame(Samples(["a", "b", "c"], np.arange(count) % 3, x, d, np.arange(count) // 3), "g", 1)
    ask(servers[1], "POST", f"{name}/samples", content=frame)
    given = ask(servers[1], "GET", f"{name}/outputs?after=5&limit=100").json()
    assert given["cursor"] == list(range(6, 106))
    assert servers[0].stop() == 0
    assert ask(servers[1], "GET", f"{name}/outputs?after=5&limit=100").json() == given
    assert ask(servers[1], "POST", f"{name}/retract", json={"from": 0, "to": 1000}).is_success
    assert ask(servers[1], "POST", f"{name}/flush").json()["samples"] == count // 2 - 3000
    ask(server, "PUT", f"{name}/import", content=ask(servers[1], "GET", f"{name}/export?record=true").content)
    assert ask(server, "GET", f"{name}/outputs?after=5&limit=100").json() == given
    servers[0].start().wait_until_ready().http.headers.update(ADMIN)


def test_tokens_hold_on_every_server(cluster, secured, servers, name):
    def token(*arguments):
        command = [*SENSORFIT, "token", *arguments, "--nats", secured[1], *secured[2]]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def statuses(method, path):
        return {ask(server, method, path, headers=bearer(secret)).status_code for server in servers}

    assert ask(servers[0], "PUT", f"{name}-other", json=SPEC).is_success
    secret = token("create", "--right", "read", "--network", name)
    wait_for(lambda: statuses("GET", name) == {200})
    assert statuses("GET", f"{name}-other") == statuses("DELETE", name) == {403}
    for server in servers:
        listing = ask(server, "GET", "", headers=bearer(secret)).json()["networks"]
        assert [line["network"] for line in listing] == [name]
    token("revoke", secret)
    wait_for(lambda: statuses("GET", name) == {401})
    assert not any(secret in server.log for server in servers)


def test_a_deleted_network_leaves_nothing_to_its_namesake(servers, name):
    feed(servers[0], name, [1])
    for deleting, creating in (servers, servers[::-1]):
        ask(deleting, "DELETE", name)
        assert ask(creating, "PUT", name, json=SPEC).is_success
        assert ask(deleting, "GET", f"{name}/producers/g0").json()["seq"] == 0
        feed(deleting, name, [1])
        assert ask(creating, "POST", f"{name}/flush").json()["samples"] == 60


def test_with_the_broker_down_writes_are_refused_until_it_is_back(secured, servers, name):
    broker, path = secured[0], f"/v1/networks/{name}"
    feed(servers[0], name, [1])
    broker.kill()
    try:
        for server in servers:
            refusal = server.http.post(f"{path}/samples", content=encode_frame(message(0, 2), "g0", 2))
            assert (refusal.status_code, refusal.json()["error"]["retryable"]) == (503, True)
        wait_for(lambda: servers[0].http.get("/readyz").status_code == 503)
        assert servers[0].http.get(f"{path}/estimates").status_code == 503, "a read may be stale"
        assert servers[0].http.get("/healthz").status_code == 200
    finally:
        broker.start()
    assert ask(servers[1], "GET", f"{name}/producers/g0").json()["seq"] == 1
    feed(servers[1], name, [2])
