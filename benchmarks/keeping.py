"""What the record costs a server: ingest with and without it, its size at the budget, and reading old answers.

python -m benchmarks.keeping [rates] [budget] [pages] [--years N]
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

from benchmarks.load import framed, pipelined
from benchmarks.measure import rate, table
from benchmarks.soak import create, disk_bytes, flood
from benchmarks.workload import Workload
from tests.servers import Server

YEAR = 100 * 365 * 720
"""The readings of 100 sensors that report every two minutes."""
BUDGET_MIB = 512


def taught(server: Server, name: str, work: Workload) -> str:
    path = create(server, name, work)
    labels = Workload("", work.nodes, work.features, 200 * work.nodes)
    pipelined(server.port, {f"{path}/samples": labels.frames(producer=None)})
    return path


def rates(server: Server) -> Iterator[list[Any]]:
    for title, work in [
        ("readings, 100 nodes, 3 features", Workload("", 100, 3, 2_000_000, {"kind": "pooled"}, unlabelled=1)),
        ("readings, 1,000 nodes, 16 features", Workload("", 1000, 16, 1_000_000, {"kind": "pooled"}, unlabelled=1)),
        ("labelled, `diffusion`, 1,000 nodes, 16 features", Workload("", 1000, 16, 2_000_000)),
    ]:
        frames, speeds = work.frames(), []
        for keep_days in (None, 0):
            work.spec["keep_days"] = keep_days
            path = taught(server, "timed", work)
            start = pipelined(server.port, {f"{path}/samples": frames}) - time.perf_counter()
            server.http.post(f"{path}/flush?nodes=").raise_for_status()
            speeds.append(work.samples / (start + time.perf_counter()))
            server.http.delete(path).raise_for_status()
        yield [title, *map(rate, speeds), speeds[0] / speeds[1]]


def budget(server: Server) -> Iterator[list[Any]]:
    work = Workload("", 100, 3, 500_000, {"kind": "pooled"}, unlabelled=0.9)
    path, frames = taught(server, "endless", work), [framed(frame) for frame in work.frames(producer=None)]
    for _ in range(8):
        asyncio.run(flood(server, path, frames, 4))
        readings = server.http.get(f"{path}/outputs?last=1").json()["last"]
        yield [
            rate(readings),
            psutil.Process(server.process.pid).memory_info().rss // 2**20,
            disk_bytes(server) // 2**20,
        ]


def pages(server: Server, years: float) -> Iterator[list[Any]]:
    work = Workload("", 100, 3, 1_000_000, {"kind": "pooled", "keep_mib": 2**15}, unlabelled=1)
    path, frames = taught(server, "old", work), work.frames(producer=None)
    for _ in range(millions := round(years * YEAR / work.samples)):
        pipelined(server.port, {f"{path}/samples": frames})
    server.http.post(f"{path}/flush?nodes=").raise_for_status()
    for title, query in [
        ("10,000 rows", {}),
        ("100 rows", {"limit": 100}),
        ("a node's next 1,000", {"nodes": "n7", "limit": 1000}),
    ]:
        waits = []
        for after in np.random.default_rng(len(title)).integers(millions * work.samples - 10**5, size=50).tolist():
            reply = server.http.get(f"{path}/outputs", params=query | {"after": after})
            assert after < reply.json()["cursor"][0] <= after + work.nodes
            waits.append(reply.elapsed.total_seconds() * 1e3)
        yield [f"{millions}M", disk_bytes(server) // 2**20, title, *np.percentile(waits, [50, 100])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rates", "budget", "pages"])
    parser.add_argument("--years", type=float, default=10, help="the size of the record whose pages are read")
    options = parser.parse_args()
    for part in options.parts:
        limit = ["--disk-mib", BUDGET_MIB] if part == "budget" else []
        with tempfile.TemporaryDirectory() as folder, Server(folder, *limit) as server:
            server.wait_until_ready()
            if part == "rates":
                table("Samples a second, by binary frames", ["samples", "kept", "not kept", "ratio"], rates(server))
            elif part == "budget":
                table(
                    f"At full rate under a budget of {BUDGET_MIB} MiB",
                    ["readings", "memory, MiB", "disk, MiB"],
                    budget(server),
                )
            else:
                header = ["readings kept", "MiB", "page", "median", "slowest"]
                table("A page of old answers, in ms", header, pages(server, options.years))


if __name__ == "__main__":
    main()
