"""Senders that are too fast and readers that are too slow."""

import asyncio
import socket
from types import SimpleNamespace

import numpy as np

from sensorfit import Client
from sensorfit_service.runtime import fanout
from tests.checker import SPECS
from tests.servers import Server, patched, wait_for

HANDSHAKE = (
    "GET /v1/networks/air/{} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: c2Vuc29yZml0IHRlc3QgMQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
STALLED = """
import pathlib, time
from sensorfit_service.runtime import inbox, pipeline
from sensorfit_service.engine.network import Engine
inbox.MAX_BYTES, pipeline.BRIEF_VALUES = 3000, -1
advance = Engine.advance
def stalled(*arguments):
    while not pathlib.Path({!r}).exists():
        time.sleep(0.01)
    return advance(*arguments)
Engine.advance = stalled
"""


def deaf_subscriber(server, route):
    subscriber = socket.create_connection(("127.0.0.1", server.port))
    subscriber.sendall(HANDSHAKE.format(route).encode())
    assert b" 101 " in subscriber.recv(64)
    return subscriber


def test_subscribers_that_never_read_or_vanish_hold_up_nobody(own_server):
    rng = np.random.default_rng(0)
    d, x = rng.standard_normal((10_000, 3)), rng.standard_normal((10_000, 3, 3))
    with Client(own_server.url) as client:
        network = client.create("air", SPECS["pooled"])
        deaf = [deaf_subscriber(own_server, route) for route in ("estimates", "outputs")]
        vanishing = [deaf_subscriber(own_server, route) for route in ("estimates", "outputs") * 50]
        with network.outputs() as outputs, network.stream() as stream:
            for _ in range(10):  # more than the sockets' buffers hold
                stream.send_rounds(d, x)
                received = 0
                while received < d.size:
                    received += len(next(outputs)["value"])
                while vanishing:
                    vanishing.pop().close()
    assert own_server.stop() == 0
    assert "ERROR" not in own_server.log
    for subscriber in deaf:
        subscriber.close()


def test_a_full_inbox_answers_429_and_loses_nothing(tmp_path):
    sample = {"node": "a", "d": 1, "x": [1, 2, 3]}
    with (
        Server(tmp_path, command=patched(STALLED.format(str(tmp_path / "go")))) as server,
        Client(server.url) as client,
    ):
        network = client.create("air", SPECS["pooled"] | {"nodes": ["a"]})
        with network.stream() as stream:
            stream.send(**sample)
            stream.wait()
            for _ in range(20):
                stream.send_rounds([[1]], [[[1, 2, 3]]])
            metrics = lambda: server.http.get("/metrics").text  # noqa: E731
            wait_for(lambda: "sensorfit_inbox_bytes 3" in metrics())
            refused = server.http.post("/v1/networks/air/samples", json=sample)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert server.http.get("/healthz").is_success
            (tmp_path / "go").touch()
        assert stream.accepted == network.flush()["samples"] == 21


def test_a_slow_reader_of_outputs_is_told_how_much_it_missed(monkeypatch):
    monkeypatch.setattr(fanout, "OUTPUTS_BUFFER_BYTES", 10)

    async def read():
        with (hub := fanout.Fanout()).outputs() as backlog:
            for number in range(100, 110):
                hub.publish([SimpleNamespace(samples=5, size=3, text=number, cursors=range(5) if number % 2 else None)])
            return await backlog.next(), backlog.resume(), [(await backlog.next()).text for _ in range(3)]

    assert asyncio.run(read()) == (None, 20, [107, 108, 109])


def test_subscribers_share_one_rendering_and_skip_to_the_latest():
    async def read():
        hub, state, renders = fanout.Fanout(), 0, []

        async def render():
            renders.append(state)
            return str(state), 0

        quick, slow = (hub.estimates("all", render, 0) for _ in range(2))
        seen = [await anext(quick), await anext(slow)]
        for state in (1, 2, 3):  # noqa: B007 (`render` reads it)
            hub.publish([])
            seen.append(await anext(quick))
        return [*seen, await anext(slow)], renders

    assert asyncio.run(read()) == (["0", "0", "1", "2", "3", "3"], [0, 1, 2, 3])
