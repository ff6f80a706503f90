"""CPU time of `iva`: beside the batch separators on the same samples, by message size, and through the server.

python -m benchmarks.iva [peers] [messages] [refits] [server]
"""

import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import psutil

from benchmarks.iva_peers import JOINT, PEERS, run_peer
from benchmarks.measure import best_seconds, rate, table
from sensorfit import Client
from sensorfit.simulators.mixtures import recording
from sensorfit_kernels import Iva
from sensorfit_kernels.estimator import NO_TICK, Floats, Rounds
from tests.recordings import read_outputs
from tests.servers import Server

ROUNDS = 50_000
SHAPES = [(1, 2), (1, 8), (1, 32), (1, 64), (3, 7), (4, 4), (8, 8), (16, 16), (100, 4)]
LONGEST_PEER_SECONDS = 10
LIVE_SECONDS = 3


def separate(x: Floats) -> Floats:
    model = Iva(*x.shape[1:])
    model.update(None, x)
    return model.demixing


def beside_peers() -> Iterator[list[object]]:
    for nodes, channels in SHAPES:
        data = recording("laplace", nodes, channels, ROUNDS)
        ours = best_seconds(lambda x=data.x: separate(x), 5 if nodes * channels < 64 else 2)
        row: list[object] = [f"{nodes} × {channels}", 1e3 * ours, rate(nodes * ROUNDS / ours)]
        for name in PEERS:
            times = 60 if name == "iva_l_sos" else 30 if ours < 0.1 else 12
            times = min(times, int(LONGEST_PEER_SECONDS / ours))
            result = run_peer(name, data.x, data.mixing, times * ours)
            row.append("–" if name in JOINT and nodes == 1 else result[1] / ours if result else f"over {times}")
        yield row


def by_message_size() -> Iterator[list[object]]:
    data = recording("laplace", 2, 32, 12_000, references=1)
    x, d = data.x.reshape(-1, 32), data.d.repeat(2, axis=0)
    rounds = Rounds(np.arange(0, len(x) + 1, 2), np.arange(len(x)) % 2, x, d, np.full(len(x) // 2, NO_TICK))
    for size in (1, 10, 1000):
        parts = [rounds.part(first, first + size) for first in range(0, len(rounds.tick), size)]

        def learn(outputs: bool, parts: list[Rounds] = parts) -> None:
            model = Iva(2, 32, 1, high_pass=1, sample_rate=1000)
            for part in parts:
                model.advance(part, outputs)

        yield [size, *(rate(len(x) / best_seconds(lambda o=outputs: learn(o), 2)) for outputs in (False, True))]


def longest_call() -> Iterator[list[object]]:
    for channels, size in (32, 5), (64, 5), (64, 32):
        x = recording("hybrid", 1, channels, 40_000).x  # sources so hard that the start runs to its limit
        model, times = Iva(1, channels, blinks=True, high_pass=1, notch=50, sample_rate=500), []
        for part in np.split(x, len(x) // size):
            start = time.thread_time()
            model.update(None, part, outputs=True)
            times.append(1e3 * (time.thread_time() - start))
        yield [channels, size, np.median(times), max(times)]


def share_of_a_core(server: Server, client: Client, milliseconds: int, subscribed: bool) -> float:
    """The server's CPU time while two gateways send 32 channels at 1 kHz, in real time and from the start."""
    data, nodes = recording("laplace", 2, 32, 1000 * LIVE_SECONDS, references=1), ["a", "b"]
    spec = {"kind": "iva", "nodes": nodes, "channels": 32, "references": 1, "high_pass": 1, "sample_rate": 1000}
    network, process = client.create("live", spec), psutil.Process(server.process.pid)
    with ExitStack() as stack:
        if subscribed:
            outputs = stack.enter_context(network.outputs())
            reader = threading.Thread(target=read_outputs, args=(outputs, 2 * len(data.x)))
            reader.start()
            stack.callback(reader.join)
        streams = [stack.enter_context(network.stream()) for _ in nodes]
        start, before = time.monotonic(), sum(process.cpu_times()[:2])
        for ticks in np.arange(len(data.x)).reshape(-1, milliseconds):
            time.sleep(max(0, start + ticks[-1] / 1000 - time.monotonic()))
            for k, stream in enumerate(streams):
                stream.send_rounds(data.d[ticks], data.x[ticks, k : k + 1], ticks=ticks, nodes=[nodes[k]])
    assert network.flush()["round"] == len(data.x)
    share = (sum(process.cpu_times()[:2]) - before) / LIVE_SECONDS
    network.delete()
    return share


def through_the_server() -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        server.wait_until_ready()
        for milliseconds in (100, 40, 10):
            shares = [share_of_a_core(server, client, milliseconds, subscribed) for subscribed in (False, True)]
            yield [f"{milliseconds} ms", *(f"{share:.1%}" for share in shares)]


def main(parts: list[str] | None = None) -> None:
    Iva.warm_up()
    tables = {
        "peers": (
            f"iva on {ROUNDS:,} rounds of Laplace sources, and how many times as long each peer takes",
            ["Nodes × channels", "CPU ms", "Samples/s", *PEERS],
            beside_peers,
        ),
        "messages": (
            "iva in process, 2 × 32 with a reference and a high-pass, start included: samples/s",
            ["Rounds a call", "Learning", "With outputs"],
            by_message_size,
        ),
        "refits": (
            "iva in process, with filters and blinks at 500 Hz, through its start: CPU ms of a call",
            ["Channels", "Samples a call", "Median", "Longest"],
            longest_call,
        ),
        "server": (
            "iva through the server, 2 × 32 at 1 kHz: share of one core",
            ["Each node sends every", "Learning", "With a subscriber to outputs"],
            through_the_server,
        ),
    }
    for title, header, rows in (tables[part] for part in parts or tables):
        table(title, header, rows())


if __name__ == "__main__":
    main(sys.argv[1:])
