"""The peak memory of a large network, and how long a small one waits beside heavy work. Needs Linux.

python -m benchmarks.bounds [memory] [fairness] [--kind KIND] [--mib N]
"""

import argparse
import asyncio
import re
import tempfile
import threading
import time
from bisect import bisect
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.load import ACK, framed, pipelined
from benchmarks.measure import table
from benchmarks.soak import create, flood
from benchmarks.workload import Workload
from sensorfit.protocol.specs import parse_spec
from tests.servers import Server

FEATURES = 256
PROCESS_BYTES = 300 * 10**6
BUSY_SECONDS = 8


@contextmanager
def small_network(server: Server) -> Iterator[list[float]]:
    """The wait for each ack, in ms, of a gateway that posts a hundred samples a second."""
    work, waits, stop = Workload("", 3, 3, 3000, {"kind": "pooled"}), [], threading.Event()
    server.http.put("/v1/networks/small", json=work.full_spec()).raise_for_status()

    def post() -> None:
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=600)) as http:
            while not stop.wait(0.01):
                start = time.perf_counter()
                http.request("POST", "/v1/networks/small/samples", f'{{"node":"n{len(waits) % 3}","d":1,"x":[1,2,3]}}')
                assert ACK in http.getresponse().read()
                waits.append((time.perf_counter() - start) * 1e3)

    thread = threading.Thread(target=post)
    thread.start()
    try:
        yield waits
    finally:
        stop.set()
        thread.join()


def waits_row(beside: str, waits: list[float]) -> list[Any]:
    return [beside, len(waits), *np.percentile(waits, [50, 99, 100])]


def memory(server: Server, kind: str, mib: int) -> list[Any]:
    """Prints the peaks, and gives a small network's waits during the import."""
    spec = parse_spec(Workload("", 1, FEATURES, 1, {"kind": kind}).full_spec())
    nodes = bisect(range(10**6), mib * 2**20, key=spec.state_bytes)
    work, state, rows = Workload("", nodes, FEATURES, 3 * nodes, {"kind": kind}), spec.state_bytes(nodes), []

    def peak() -> int:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return 1024 * int(found[1]) if (found := re.search(r"VmHWM:\s*(\d+)", status)) else 0

    def note(step: str, most: int) -> None:
        rows.append([step, most // 2**20, (most - PROCESS_BYTES) / state])

    def noted(step: str) -> None:
        server.http.get("/v1/networks").raise_for_status()
        note(step, peak())
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # the peak starts afresh

    path = create(server, "large", work)
    pipelined(server.port, {f"{path}/samples": work.frames()})
    noted("create and ingest")
    server.http.patch(path, json={"frozen": False, "add_nodes": ["new"], "remove_nodes": ["n0"]}).raise_for_status()
    noted("PATCH")
    server.process.terminate()
    peaks = [0]
    while server.process.poll() is None:
        peaks.append(peak())
        time.sleep(0.002)
    note("stop", max(peaks))
    server.start().wait_until_ready()
    noted("restart")
    with tempfile.TemporaryFile(dir=server.folder) as file:
        with server.http.stream("GET", f"{path}/export") as export:
            file.writelines(export.raise_for_status().iter_bytes())
        noted("export")
        server.http.delete(path).raise_for_status()
        file.seek(0)
        with small_network(server) as waits:
            server.http.put(f"{path}/import", content=file).raise_for_status()
        noted("import")
    server.http.delete(path).raise_for_status()
    title = f"Peak memory of {kind} with {nodes:,} nodes and {FEATURES} features, whose state is {state // 2**20} MiB"
    table(title, ["step", "MiB", "less 300 MB, over the state"], rows)
    return waits_row("that import", waits)


def fairness(server: Server) -> list[Any]:
    work = Workload("", 20, FEATURES, 4000, {"kind": "pooled"})
    frames = [framed(frame) for frame in work.frames(producer=None)]
    paths = [create(server, f"busy-{number}", work) for number in range(4)]

    async def floods() -> None:
        with suppress(TimeoutError):  # what is still unacked is not waited for
            async with asyncio.timeout(BUSY_SECONDS):
                await asyncio.gather(*(flood(server, path, frames, BUSY_SECONDS) for path in paths))

    with small_network(server) as waits:
        asyncio.run(floods())
    return waits_row(f"four saturated networks of {FEATURES} features", waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "fairness"])
    parser.add_argument("--kind", default="pooled")
    parser.add_argument("--mib", type=int, default=700)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        server.wait_until_ready()
        rows = [memory(server, options.kind, options.mib)] if "memory" in options.parts else []
        rows += [fairness(server)] if "fairness" in options.parts else []
        table("A small network's wait for an ack, in ms", ["beside", "acks", "p50", "p99", "most"], rows)


if __name__ == "__main__":
    main()
