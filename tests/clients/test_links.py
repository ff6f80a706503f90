"""The client over slow links, and through proxies."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sensorfit import Client, SensorfitError, transport
from sensorfit.batches import frames_of_samples
from sensorfit.outbox import LEAST_BYTES, Outbox
from sensorfit.protocol.frames import parse_frame
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs import parse_spec
from tests.links import Link, Nginx, needs_nginx
from tests.servers import Server, wait_for

SPEC = {"kind": "pooled", "nodes": ["a", "b", "c"], "features": 2, "max_wait": 1e6}
TOKEN = "a-token-that-is-long-enough"


def rounds(count):
    x = np.random.default_rng(0).standard_normal((count, 3, 2))
    return x @ [1, -2], x


def columns(count):
    d, x = rounds(count)
    return Samples(
        SPEC["nodes"], np.tile([0, 1, 2], count), x.reshape(-1, 2), d.reshape(-1, 1), np.arange(3 * count) // 3
    )


@pytest.fixture
def link(server):
    with Link(server.port) as running:
        yield running


def test_a_batch_that_outlasts_every_connection_gets_through(link, client, name):
    direct = client.create(f"{name}-direct", SPEC)
    with direct.stream() as stream:
        stream.send_rounds(*rounds(3000))
    with Client(link.url) as far:
        network = far.create(name, SPEC)
        link.rate, link.delay, link.cut_after = 100_000, 0.05, 1.0
        with network.stream() as stream:
            stream.send_rounds(*rounds(3000))  # 250 kB
    assert link.connections >= 4 and stream.accepted == 9000
    assert client.network(name).flush(fields="w")["nodes"] == direct.flush(fields="w")["nodes"]


def test_messages_follow_the_rate_of_the_link_and_hold_whole_ticks(monkeypatch):
    outbox, now, ticks = Outbox(parse_spec(SPEC).layout()), 0.0, []
    monkeypatch.setattr("sensorfit.outbox.time", type("Clock", (), {"monotonic": lambda: now}))
    for _ in range(40):
        outbox.add(*frames_of_samples(columns(10_000)))
    for rate, acks, suited in [(16_000, 10, LEAST_BYTES), (400_000, 60, 200_000), (64_000, 60, 32_000)]:
        for _ in range(acks):
            ticks += [np.frombuffer(parse_frame(frame).tick, "<i8") for frame in iter(outbox.next_message, None)]
            assert len(ticks[0]) % 3 == 0
            now += 36 * len(ticks.pop(0)) / rate
            outbox.take_reply('{"accepted": 1}')
        assert outbox.message_bytes == pytest.approx(suited, rel=0.1)


def test_a_link_that_falls_silent_is_given_up(link, name, monkeypatch):
    for constant, seconds in [("PING_SECONDS", 0.1), ("CHECK_SECONDS", 0.1), ("SILENT_SECONDS", 0.5)]:
        monkeypatch.setattr(transport, constant, seconds)
    with Client(link.url) as far, far.create(name, SPEC).stream() as stream:
        stream.send("a", 1, [1, 2])
        stream.wait()
        link.silent, connections = True, link.connections
        stream.send("a", 1, [1, 2])
        wait_for(lambda: link.connections > connections)
        link.silent = False
    assert stream.accepted == 2


@pytest.mark.parametrize("status", [404, 429, 502])
def test_what_a_proxy_answers_while_the_server_restarts_is_retried(link, name, status):
    with Client(link.url) as far, ThreadPoolExecutor() as pool:
        network = far.create(name, SPEC)
        with network.stream() as stream, network.watch() as updates:
            link.status = status
            link.cut()
            stream.send_rounds(*rounds(1))
            asked = pool.submit(network.history)
            watched = pool.submit(lambda: any(update["samples"] for update in updates))
            wait_for(lambda: link.refusals >= 9)
            link.status = None
            assert "round" in asked.result() and watched.result()
        assert network.flush()["samples"] == 3


def test_a_wrong_address_and_a_proxy_without_websockets_are_named(link, name):
    link.status, started = 404, time.monotonic()
    with Client(link.url) as far:
        with pytest.raises(SensorfitError, match="other than sensorfit, answered with HTTP status 404"):
            far.networks()
        assert time.monotonic() - started < transport.REPEAT_SECONDS
        link.status, link.websockets = None, False
        with pytest.raises(SensorfitError, match="pass `Upgrade` on"), far.create(name, SPEC).stream() as stream:
            stream.send("a", 1, [1, 2])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_never_goes_through_a_proxy(link, server, name, monkeypatch, host):
    link.status = 403
    for variable in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy"):
        monkeypatch.setenv(variable, link.url)
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    with Client(f"http://{host}:{server.port}", TOKEN) as near, near.create(name, SPEC).stream() as stream:
        stream.send("a", 1, [1, 2])
    assert (stream.accepted, link.connections) == (1, 0)


def test_an_error_of_the_writer_is_raised(client, name, monkeypatch):
    monkeypatch.setattr(Outbox, "next_message", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError), client.create(name, SPEC).stream() as stream:
        stream.send("a", 1, [1, 2])


@needs_nginx
def test_everything_works_behind_the_shipped_nginx_under_its_prefix(tmp_path):
    with (
        Server(tmp_path, environment={"SENSORFIT_ADMIN_TOKEN": TOKEN}) as server,
        Nginx(tmp_path, server.port) as nginx,
        Client(nginx.url, TOKEN) as client,
    ):
        network = client.create("air", SPEC)
        with network.watch() as updates, network.stream() as stream:
            stream.send_rounds(*rounds(20_000))
            stream.wait()
            server.stop()
            stream.send_rounds(*rounds(1))
            nginx.says("Connection refused")
            server.start()
            assert any(update["samples"] == 60_003 for update in updates)
        assert client.restore("copy", network.export()).estimates()["samples"] == 60_003
