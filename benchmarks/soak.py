"""A server left running: memory and disk at full rate, a restart after it, and a thousand sockets at once.

python -m benchmarks.soak [endurance] [crowd] [--minutes N]
"""

import argparse
import asyncio
import json
import resource
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks.load import HANDSHAKE, framed, open_socket, receive
from benchmarks.measure import rate, table
from benchmarks.workload import Workload
from tests.servers import Server, wait_for

GATEWAYS, SUBSCRIBERS, CROWD_SECONDS = 1000, 200, 15
MESSAGES_PER_SECOND = 5
"""Of each gateway in the crowd."""


@contextmanager
def probing(server: Server) -> Iterator[list[float]]:
    """How long each answer of /healthz takes, ten times a second."""
    waits, stop = [], threading.Event()

    def probe() -> None:
        with httpx.Client() as http:
            while not stop.wait(0.1):
                waits.append(http.get(f"{server.url}/healthz").raise_for_status().elapsed.total_seconds())

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield waits
    finally:
        stop.set()
        thread.join()


def create(server: Server, name: str, work: Workload) -> str:
    server.http.put(path := f"/v1/networks/{name}", json=work.full_spec()).raise_for_status()
    return path


def disk_bytes(server: Server) -> int:
    total = 0
    for file in server.data.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


async def flood(server: Server, path: str, frames: list[bytes], seconds: float) -> None:
    """Send the frames again and again."""
    reader, writer = await open_socket(server.port, f"{path}/samples")
    end, unacked = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for frame in frames:
            writer.write(frame)
            await writer.drain()
            if (unacked := unacked + 1) > 32:
                assert b'"rejected":[]' in await receive(reader)
                unacked -= 1
    for _ in range(unacked):
        await receive(reader)


def endurance(server: Server, minutes: float) -> None:
    work = Workload("", 1000, 16, 500_000)
    path, frames = create(server, "endurance", work), [framed(frame) for frame in work.frames(producer=None)]
    process, deaf = psutil.Process(server.process.pid), []

    def learnt() -> int:
        return server.http.get(f"{path}/estimates?nodes=").json()["samples"]

    def rows() -> Iterator[list[Any]]:
        for part in range(1, int(4 * minutes) + 1):
            for feed in ("estimates", "outputs"):  # two more each time, since the server drops them after a while
                deaf.append(socket.create_connection(("127.0.0.1", server.port)))
                deaf[-1].sendall(HANDSHAKE.format(f"{path}/{feed}").encode())
            with probing(server) as waits:
                before, start = learnt(), time.monotonic()
                asyncio.run(flood(server, path, frames, 15))
                speed = (learnt() - before) / (time.monotonic() - start)
            disk = disk_bytes(server)
            yield [part / 4, rate(speed), process.memory_info().rss // 10**6, disk // 10**6, max(waits) * 1e3]

    header = ["minute", "samples a second", "memory, MB", "disk, MB", "slowest /healthz, ms"]
    table("Full rate, beside subscribers that never read", header, rows())
    samples = learnt()
    server.kill()
    start = time.monotonic()
    assert server.start() and wait_for(learnt) == samples
    table(
        "Restart after kill -9",
        ["samples", "seconds to the first estimates"],
        [[rate(samples), time.monotonic() - start]],
    )


async def crowd(server: Server) -> list[float]:
    """Each gateway is a node that sends a sample at a time. Gives the wait for every ack."""
    work = Workload("", GATEWAYS, 16, GATEWAYS)
    path, waits = create(server, "crowd", work), []
    gateways = [await open_socket(server.port, f"{path}/samples") for _ in range(GATEWAYS)]
    views = [f"{path}/estimates?interval=0.25&nodes=n{i}" for i in range(SUBSCRIBERS // 2)]
    views += [f"{path}/estimates?interval=1"] * (SUBSCRIBERS - len(views))
    subscribers = [await open_socket(server.port, view) for view in views]

    async def send(row: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter, at: float) -> None:
        for seq in range(1, CROWD_SECONDS * MESSAGES_PER_SECOND + 1):
            await asyncio.sleep(at + seq / MESSAGES_PER_SECOND - time.monotonic())
            start = time.monotonic()
            writer.write(framed(json.dumps({"producer": row["node"], "seq": seq, "samples": [row]})))
            assert b'"accepted":1' in await receive(reader)
            waits.append(time.monotonic() - start)

    async def watch(reader: asyncio.StreamReader) -> None:
        while True:
            await receive(reader)

    watchers = [asyncio.create_task(watch(reader)) for reader, _ in subscribers]
    starts = time.monotonic() + np.random.default_rng(0).uniform(0, 1 / MESSAGES_PER_SECOND, GATEWAYS)
    senders = zip(work.rows(GATEWAYS), gateways, starts, strict=True)
    await asyncio.gather(*(send(row, *gateway, at) for row, gateway, at in senders))
    assert not any(watcher.done() for watcher in watchers)
    return waits


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["endurance", "crowd"])
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args(arguments)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        if "endurance" in options.parts:
            endurance(server.wait_until_ready(), options.minutes)
        if "crowd" in options.parts:
            with probing(server.wait_until_ready()) as health:
                waits = asyncio.run(crowd(server))
            title = f"{GATEWAYS:,} gateways at {MESSAGES_PER_SECOND} Hz, {SUBSCRIBERS} subscribers, in ms"
            row = [*np.percentile(waits, [50, 99]) * 1e3, max(health) * 1e3]
            table(title, ["ack p50", "ack p99", "slowest /healthz"], [row])


if __name__ == "__main__":
    main()
