"""The record of 100 sensors that report every two minutes, with hourly references, through a real server.

python -m benchmarks.record [--years N] [--kind diffusion]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.load import pipelined
from benchmarks.measure import rate, table
from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs.defaults import regression_spec
from tests.servers import Server

NODES, PER_HOUR, HOUR = 100, 30, 3_600_000
PATH = "/v1/networks/air"
NAMES = [f"n{k}" for k in range(NODES)]


def day(number: int) -> tuple[list[bytes], list[dict[str, Any]]]:
    """Its readings as frames, and its references."""
    rng, ticks = np.random.default_rng(number), (24 * PER_HOUR * number + np.arange(24 * PER_HOUR)) * (HOUR // PER_HOUR)
    pm, hours = rng.gamma(3, 4, 24), ticks / HOUR
    x = rng.standard_normal((len(ticks), NODES, 3), np.float32)
    x[..., 0] += np.outer(pm.repeat(PER_HOUR), np.linspace(1, 2, NODES))
    x[..., 1:] += np.column_stack([60 + 20 * np.sin(hours / 3.8), 15 + 8 * np.cos(hours / 7)])[:, None]
    node = np.tile(np.arange(NODES), len(ticks))
    readings = Samples(NAMES, node, x.reshape(-1, 3), np.empty((len(node), 0), np.float32), ticks.repeat(NODES))
    starts = ticks[::PER_HOUR].tolist()
    references = [{"from": start, "to": start + HOUR, "d": d} for start, d in zip(starts, pm.tolist(), strict=True)]
    return [encode_frame(readings[: len(node) // 2]), encode_frame(readings[len(node) // 2 :])], references


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measures(server: Server, days: int, kind: str) -> Iterator[list[str]]:
    http = server.http

    def send(messages: list[Any]) -> float:
        sending = pipelined(server.port, {f"{PATH}/samples": messages})
        return sending + seconds(lambda: http.post(f"{PATH}/flush?nodes=").raise_for_status())

    def get(route: str) -> float:
        return seconds(lambda: http.get(f"{PATH}/{route}").raise_for_status())

    http.put(PATH, json=regression_spec(["pm", "rh", "temp"], {"kind": kind, "keep_mib": 1e6})).raise_for_status()
    taken, references, times = 0.0, [], []
    for first in range(0, days, 30):
        month = [day(number) for number in range(first, min(first + 30, days))]
        references += [own for _, own in month]
        taken += send([each for frames, own in month for each in (*frames, json.dumps({"references": own}))])
        times.append(round(1000 * time.time()))
    count = days * 24 * PER_HOUR * NODES
    assert http.get(f"{PATH}/estimates?nodes=").json()["samples"] == days * 24 * NODES
    yield [f"{rate(count)} readings stored, answered, kept and labelled", f"{rate(count / taken)} a second"]
    size = sum(file.stat().st_size for file in server.folder.rglob("*") if file.is_file())
    yield ["On disk", f"{size / 2**20:,.0f} MiB"]

    pages = [get(f"outputs?after={after}") for after in np.random.default_rng(0).integers(count - 10**4, size=40)]
    yield [
        "A page of 10,000 old answers, median and worst of 40",
        f"{1e3 * np.median(pages):.0f} and {1e3 * max(pages):.0f} ms",
    ]
    yield ["The estimates at a past time", f"{1e3 * get(f'estimates?at={times[len(times) // 2] - 100}'):.0f} ms"]
    revised = [reference | {"d": reference["d"] + 1} for own in references[-364:] for reference in own]
    yield ["Correcting a day, a year later", f"{send([json.dumps({'references': revised[:24]})]):.2f} s"]
    one_by_one = [json.dumps({"references": [reference]}) for reference in revised[24:524]]
    yield ["500 such corrections, a message each", f"{send(one_by_one):.2f} s"]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--years", type=float, default=1)
    parser.add_argument("--kind", default="pooled")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        table("The record", ["Task", "Measured"], measures(server, round(365 * options.years), options.kind))


if __name__ == "__main__":
    main()
