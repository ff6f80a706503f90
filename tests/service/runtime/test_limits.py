"""The memory budget, turns at the threads, and connections that are idle or slow."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer
from websockets.frames import Frame, Opcode

from sensorfit_service.cli.serve import _port
from sensorfit_service.runtime import workers
from tests.servers import Server, patched
from tests.service.runtime.test_backpressure import deaf_subscriber

IMPATIENT = (
    "from sensorfit_service.api import connections\nconnections.CHECK_SECONDS, connections.PING_SECONDS = 0.1, 0.3"
)
SAMPLE = json.dumps({"node": "a", "d": 1, "x": [1, 2, 3]}).encode()


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("impatient"), command=patched(IMPATIENT)) as running:
        running.http.put("/v1/networks/air", json={"kind": "pooled", "features": 3}).raise_for_status()
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture
def tight(tmp_path):
    with Server(tmp_path, "--memory-mib", 16) as running:
        yield running
        assert "Traceback" not in running.log, running.log


def test_networks_that_grow_at_once_stay_within_the_budget(tight):
    def grow(name):
        samples = [{"node": f"n{node}", "d": 1, "x": [1] * 16} for node in range(3000)]
        return tight.http.post(f"/v1/networks/{name}/samples", json={"samples": samples}).json()["accepted"]

    for name in "abcd":
        tight.http.put(f"/v1/networks/{name}", json={"kind": "pooled", "features": 16}).raise_for_status()
    with ThreadPoolExecutor(4) as pool:
        assert 0 < sum(pool.map(grow, "abcd")) < 4 * 3000
    used = float(tight.http.get("/metrics").text.partition("\nsensorfit_budget_used_bytes ")[2].split()[0])
    assert 15 * 2**20 < used <= 16 * 2**20
    refusal = tight.http.put("/v1/networks/e", json={"kind": "pooled", "features": 16}).json()["error"]["message"]
    assert "KiB of the server's 16.0 MiB" in refusal


def until_closed(connection):
    connection.settimeout(60)
    with connection:
        return b"".join(iter(lambda: connection.recv(4096), b""))


def test_connections_that_fall_silent_are_closed(impatient):
    head = b"POST /v1/networks/air/samples HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    connections = [deaf_subscriber(impatient, "samples")]
    for start in (b"", head, head + b"Content-Length: 9\r\n\r\n{"):
        connections.append(socket.create_connection(("127.0.0.1", impatient.port)))
        connections[-1].sendall(start)
    assert b"keepalive" in until_closed(connections[0])
    assert list(map(until_closed, connections[1:])) == [b""] * 3


def test_a_message_that_trickles_in_is_waited_for_though_no_ping_is_answered(impatient):
    with deaf_subscriber(impatient, "samples") as connection:
        for byte in Frame(Opcode.TEXT, SAMPLE).serialize(mask=True):
            connection.sendall(bytes([byte]))
            time.sleep(0.04)
        assert b'"accepted":1' in until_closed(connection)


def test_long_jobs_do_not_keep_a_short_one_from_its_turn():
    async def run():
        threads, done = workers.Threads(), threading.Event()
        await asyncio.gather(*(threads.run(work) for work in [lambda: done.wait(60)] * 4 * workers.CORES + [done.set]))

    started = time.monotonic()
    asyncio.run(run())
    assert time.monotonic() - started < 60


def test_work_that_stalled_the_loop_goes_to_a_thread():
    def stall():
        end = time.thread_time() + 2 * workers.STALL_SECONDS
        while time.thread_time() < end:
            pass
        return threading.current_thread()

    async def run():
        worker = workers.Worker(workers.Threads())
        return [await worker.run(stall, brief=True) is threading.current_thread() for _ in range(2)]

    assert asyncio.run(run()) == [True, False]


def test_short_jobs_go_in_single_file(monkeypatch):
    def count():
        running.append(None)
        time.sleep(0.002)
        return len(running), running.pop()

    async def run():
        monkeypatch.setattr(workers, "STALL_SECONDS", 60)
        threads = workers.Threads()
        return await asyncio.gather(*(workers.Worker(threads).run(count) for _ in range(8)))

    running = []
    assert asyncio.run(run()) == [(1, None)] * 8


def test_the_port_that_kubernetes_sets_for_a_service_is_not_taken_for_ours():
    assert (_port("tcp://10.0.0.11:80"), _port("0")) == (8000, 0)
    with pytest.raises(typer.BadParameter, match="not a port"):
        _port("65536")
