"""The commands that read files beside pandas, padasip and scikit-learn, each as a whole process.

python -m benchmarks.files [loading] [kinds] [shapes] [evaluating] [applying]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.file_shapes import Fleet, Mixture
from benchmarks.measure import table
from tests.servers import SENSORFIT, Server

PEER = [sys.executable, "-m", "benchmarks.file_peers"]
MILLION = 1_000_000
SHAPES = {
    "100,000 nodes": Fleet(MILLION, nodes=100_000),
    "200 features, 100,000 rows": Fleet(100_000, features=200),
    "500 files": Fleet(MILLION, nodes=500, file_per_node=True),
    "rows in random order": Fleet(MILLION, shuffled=True),
    "2% of rows labelled": Fleet(MILLION, labelled=0.02),
    "times such as 13/01/2024 01:05:09 PM": Fleet(MILLION, in_step=False, time_format="%d/%m/%Y %I:%M:%S %p"),
    "gzip, semicolons, decimal commas": Fleet(MILLION, zipped=True, semicolons=True),
}
COMPARISON = ["Peer s", "`fit` s", "`send` s", "Peer ÷ `fit`", "Peer ÷ `send`", "Peer MB", "`fit` MB", "`send` MB"]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def measure(command: list[str]) -> Run:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as state:
        environment = os.environ | {"XDG_STATE_HOME": state}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - start
        output.seek(0)
        if process.returncode:
            sys.exit(output.read())
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, output.read(1000))


def quickest(command: list[str], repeats: int) -> Run:
    return min(measure(command) for _ in range(repeats))


@contextmanager
def written(shape: Fleet | Mixture) -> Iterator[list[str]]:
    """Another process writes the files, since a child's peak memory starts from its parent's."""
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as writer:
            paths = writer.submit(shape.write, Path(folder)).result()
        yield list(map(str, paths))


def loading() -> None:
    def fit(fleet: Fleet, paths: list[str], kind: str, repeats: int) -> Run:
        return quickest([*SENSORFIT, "fit", *paths, *fleet.columns(), "--kind", kind], repeats)

    large = Fleet(5 * MILLION)
    with written(large) as paths:
        megabytes = os.path.getsize(paths[0]) / 1e6
        pandas = quickest([*PEER, "load", "{}", *paths], 3)
        runs = {"`pandas.read_csv`": pandas}
        runs["the same where pyarrow is not installed"] = quickest([*PEER, "load-without-arrow", "{}", *paths], 2)
        runs |= {f"`fit --kind {kind}`": fit(large, paths, kind, 2) for kind in ("diffusion", "pooled")}
    table(
        f"5,000,000 rows ({megabytes:.0f} MB); pandas's call alone takes {float(pandas.output):.2f} s",
        ["Process", "Seconds", "CPU seconds", "Peak MB", "Time ÷ pandas's"],
        ([name, *run[:3], run.seconds / pandas.seconds] for name, run in runs.items()),
    )
    growth = []
    for fleet in (Fleet(rows, shuffled=True) for rows in (MILLION // 2, 5 * MILLION)):
        with written(fleet) as paths:
            growth.append([f"{fleet.rows:,}", *fit(fleet, paths, "diffusion", 1)[:3]])
    table("`fit` on rows in random order", ["Rows", "Seconds", "CPU seconds", "Peak MB"], growth)
    table("Start", ["Command", "Seconds"], [["`sensorfit --help`", quickest([*SENSORFIT, "--help"], 5).seconds]])


def compare(server: Server, kind: str, shape: Fleet | Mixture) -> list[float]:
    network = uuid.uuid4().hex
    with written(shape) as paths:
        repeats = 2 if shape.rows < 10_000 else 1  # the small files come first, and warm the caches
        peer = quickest([*PEER, kind, json.dumps(shape.reading()), *paths], repeats)
        arguments = [*paths, *shape.columns(), "--kind", kind]
        fit = quickest([*SENSORFIT, "fit", *arguments], repeats)
        send = measure([*SENSORFIT, "send", *arguments, "--url", server.url, "--network", network])
    server.http.delete(f"/v1/networks/{network}")
    ratios = [peer.seconds / run.seconds for run in (fit, send)]
    return [peer.seconds, fit.seconds, send.seconds, *ratios, peer.megabytes, fit.megabytes, send.megabytes]


def kinds(server: Server) -> None:
    cases: list[tuple[str, str, Fleet | Mixture]] = [
        *(("diffusion", "pandas, padasip LMS", Fleet(rows)) for rows in (5000, 2 * MILLION)),
        *(("pooled", "pandas, padasip RLS", Fleet(rows)) for rows in (5000, MILLION)),
        *(("iva", "FastICA, 8 channels", Mixture(rows)) for rows in (5000, 2 * MILLION)),
    ]
    table(
        "Each kind; `send` ends when its rows are on the server's disk and applied",
        ["Kind", "Peer", "Rows", *COMPARISON],
        ([kind, peer, f"{shape.rows:,}", *compare(server, kind, shape)] for kind, peer, shape in cases),
    )


def shapes(server: Server) -> None:
    table(
        "`diffusion` against pandas and padasip's LMS: a million rows, 50 nodes and 3 features, unless stated",
        ["File", *COMPARISON],
        ([name, *compare(server, "diffusion", shape)] for name, shape in SHAPES.items()),
    )


def evaluating() -> None:
    def row(fleet: Fleet) -> list[object]:
        with written(fleet) as paths:
            peer = quickest([*PEER, "evaluate", "{}", *paths], 2)
            ours = quickest([*SENSORFIT, "evaluate", *paths, *fleet.columns(), "--json"], 2)
        times = [peer.seconds, ours.seconds, peer.seconds / ours.seconds, peer.cpu_seconds / ours.cpu_seconds]
        return [f"{fleet.rows:,}", f"{fleet.nodes:,}", *times, peer.megabytes, ours.megabytes]

    table(
        "`evaluate` against pandas with a scikit-learn regression for each node",
        ["Rows", "Nodes", "Peer s", "`evaluate` s", "Peer ÷ ours", "The same in CPU time", "Peer MB", "Our MB"],
        map(row, [Fleet(5000), Fleet(MILLION), Fleet(MILLION, nodes=1000)]),
    )


def applying() -> None:
    def row(shape: Fleet | Mixture) -> list[object]:
        signals = isinstance(shape, Mixture)
        with written(replace(shape, rows=50_000)) as early, written(shape) as paths:
            model, output = f"{early[0]}.model", ["--cleaned" if signals else "--predictions", f"{early[0]}.out"]
            measure(
                [
                    *SENSORFIT,
                    "fit",
                    *early,
                    *shape.columns(),
                    "--kind",
                    "iva" if signals else "pooled",
                    "--model",
                    model,
                ]
            )
            run = measure([*SENSORFIT, "apply", model, *paths, *shape.columns(), *output])
        return ["iva, 8 channels" if signals else "pooled", f"{shape.rows:,}", *run[:3]]

    shapes = [Fleet(MILLION), Fleet(5 * MILLION), Mixture(MILLION), Mixture(3 * MILLION)]
    table("`apply`, into CSV", ["Kind", "Rows", "Seconds", "CPU seconds", "Peak MB"], map(row, shapes))


def main(*parts: str) -> None:
    offline = {"loading": loading, "evaluating": evaluating, "applying": applying}
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        server.wait_until_ready()  # which also compiles the kernels for `fit`
        every = offline | {"kinds": lambda: kinds(server), "shapes": lambda: shapes(server)}
        for part in parts or every:
            every[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
