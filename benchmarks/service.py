"""Samples a second from the sender to a durable ack and applied, beside padasip behind FastAPI storing nothing.

python -m benchmarks.service [singles] [interfaces] [shapes] [subscribers] [latency] [headset] [--scale N]
"""

import argparse
import asyncio
import itertools
import json
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

from benchmarks.load import framed, open_socket, peer_server, pipelined, posted, posted_at_once, receive
from benchmarks.measure import rate, table
from benchmarks.peers import vowpal_wabbit
from benchmarks.workload import Workload
from sensorfit import Client
from sensorfit.protocol.frames import encode_frame
from tests.servers import Server

REPEATS = 3
_numbers = itertools.count()


class Bench:
    def __init__(self, server: Server, client: Client, peer_port: int, repeats: int) -> None:
        self.server, self.client, self.peer_port, self.repeats = server, client, peer_port, repeats

    def ours(self, work: Workload, send: Any, count: int) -> float:
        """The best rate of `send(networks)` and a flush, each time on new networks."""
        times = []
        for _ in range(self.repeats if work.networks == 1 else 1):
            networks = [self.client.create(f"n{next(_numbers)}", work.full_spec()) for _ in range(work.networks)]
            if work.settled:
                earlier = 5 * work.frames(producer=None)
                pipelined(self.server.port, {f"/v1/networks/{each.name}/samples": earlier for each in networks})
                self.client.networks()
            seconds = send(networks)
            start = time.perf_counter()
            # Reads queue behind all that was acked. Of many networks, the listing waits for each.
            networks[0].flush(nodes=[]) if len(networks) == 1 else self.client.networks()
            times.append(seconds + time.perf_counter() - start)
            for network in networks:
                network.delete()
        return count / min(times)

    def socket(self, work: Workload, messages: list[Any], count: int) -> float:
        def send(networks: list[Any]) -> float:
            return pipelined(self.server.port, {f"/v1/networks/{each.name}/samples": messages for each in networks})

        return self.ours(work, send, count)

    def rest(self, work: Workload, messages: list[Any], count: int) -> float:
        return self.ours(
            work, lambda nets: posted(self.server.port, f"/v1/networks/{nets[0].name}/samples", messages), count
        )

    def through_client(self, work: Workload, feed: Any, count: int) -> float:
        def send(networks: list[Any]) -> float:
            start = time.perf_counter()
            with networks[0].stream() as stream:
                feed(stream)
            assert stream.accepted == count
            return time.perf_counter() - start

        return self.ours(work, send, count)

    def peer_path(self, work: Workload) -> str:
        method = {"diffusion": "lms", "pooled": "rls", "iva": "ica"}[work.kind]
        return f"/{method}/{work.features}/n{next(_numbers)}"

    def peer(self, work: Workload, messages: list[str], count: int, rest: bool = False) -> float:
        """Its filters are kept from one repeat to the next, so it is not charged for making them."""
        messages = [*messages, '{"samples": []}']
        paths = [self.peer_path(work) for _ in range(work.networks)]
        if rest:
            return count / min(posted(self.peer_port, paths[0], messages) for _ in range(self.repeats))
        return count / min(pipelined(self.peer_port, dict.fromkeys(paths, messages)) for _ in range(self.repeats))


def interfaces(bench: Bench, work: Workload) -> Iterator[list[Any]]:
    data, frames = work.data, work.frames()
    batches = work.json(200_000, 1000)
    rows, x = work.rows(100_000), data.x.reshape(-1, work.nodes, work.features)
    d = data.d.reshape(-1, work.nodes) if data.d.size else None

    def one_by_one(stream: Any) -> None:
        for row in rows:
            stream.send(row["node"], d=row.get("d"), x=row["x"])

    def line(interface: str, ours: float, peer: float) -> list[Any]:
        return [work.title, interface, rate(ours), rate(peer), ours / peer]

    peer = bench.peer(work, *batches)
    yield line("client, `send_rounds`", bench.through_client(work, lambda s: s.send_rounds(d, x), len(data)), peer)
    yield line("client, `send`", bench.through_client(work, one_by_one, len(rows)), peer)
    yield line("socket, binary frames", binary := bench.socket(work, frames, len(data)), peer)
    if work.title == "diffusion":
        yield line("the same, against Vowpal Wabbit in process", binary, vowpal_wabbit(d, x))
    yield line("socket, JSON batches", bench.socket(work, *batches), peer)
    peer = bench.peer(work, *batches, rest=True)
    yield line("REST, binary frames", bench.rest(work, frames, len(data)), peer)
    yield line("REST, JSON batches", bench.rest(work, *batches), peer)


def singles(bench: Bench, work: Workload) -> Iterator[list[Any]]:
    many, few = work.json(20_000, 1), work.json(1000, 1)
    rows = work.rows(6400)
    gateways = [
        [json.dumps({"producer": f"g{at}", "seq": seq, "samples": [row]}) for seq, row in enumerate(rows[at::64], 1)]
        for at in range(64)
    ]

    def at_once(networks: list[Any]) -> float:
        return posted_at_once(bench.server.port, f"/v1/networks/{networks[0].name}/samples", gateways)

    path = bench.peer_path(work)
    peer_at_once = len(rows) / min(posted_at_once(bench.peer_port, path, gateways) for _ in range(bench.repeats))
    for interface, ours, peer in [
        ("socket", bench.socket(work, *many), bench.peer(work, *many)),
        ("POST, one after another", bench.rest(work, *few), bench.peer(work, *few, rest=True)),
        ("POST, 64 gateways", bench.ours(work, at_once, len(rows)), peer_at_once),
    ]:
        yield [work.title, interface, rate(ours), rate(peer), ours / peer]


def shapes(bench: Bench, scale: int) -> Iterator[list[Any]]:
    million = 1_000_000 * scale
    works = [
        Workload("3 nodes, 2 features", 3, 2, million),
        Workload("37 nodes, 11 features", 37, 11, million),
        Workload(f"{100_000 * scale:,} nodes, 8 features", 100_000 * scale, 8, 2 * million),
        Workload("50 nodes, 200 features", 50, 200, million // 10),
        Workload(f"{500 * scale:,} new networks of 5 nodes, 3 features", 5, 3, 2 * million, networks=500 * scale),
        Workload("the same after 20,000 samples each", 5, 3, 2 * million, networks=500 * scale, settled=True),
        Workload("1,000 nodes at rates from 1 to 1,000", 1000, 8, million, senders="skewed"),
        Workload(f"one node's backlog among {10_000 * scale:,}", 10_000 * scale, 8, million, senders="one"),
        Workload("100 nodes, 8 named features", 100, 8, million, named=True),
        Workload("100 nodes, 95% unlabelled", 100, 8, million, unlabelled=0.95),
    ]
    while works:
        work = works.pop(0)  # so that its samples are freed
        batches = work.json(work.samples // 5, 1000)
        peer, text = bench.peer(work, *batches), bench.socket(work, *batches)
        binary = bench.socket(work, work.frames(), len(work.data) * work.networks)
        yield [work.title, rate(peer), rate(text), text / peer, rate(binary), binary / peer]


def subscribers(bench: Bench, scale: int) -> Iterator[list[Any]]:
    """From one sample to the last of 100 subscribers having every node's weights."""

    async def delay(port: int, samples: str, estimates: str, work: Workload) -> float:
        async def hear(reader: asyncio.StreamReader, stale: bytes) -> None:
            while stale in await receive(reader):  # it says only that the sample waits
                pass

        reader, writer = await open_socket(port, samples)
        for message in work.json(work.nodes, 10_000)[0]:
            writer.write(framed(message))
            await receive(reader)
        sockets, delays = [await open_socket(port, estimates) for _ in range(100)], []
        await asyncio.gather(*(receive(reader) for reader, _ in sockets))
        for _ in range(REPEATS):
            await asyncio.sleep(scale)
            stale, start = b'"round":%d,' % network.estimates(nodes=[])["round"], time.perf_counter()
            writer.write(framed(json.dumps(work.rows(1)[0])))
            await asyncio.gather(*(hear(reader, stale) for reader, _ in sockets))
            delays.append(time.perf_counter() - start)
        for _, writer in sockets:
            writer.close()
        return min(delays) * 1e3

    for nodes in (1000 * scale, 10_000 * scale):
        work, name = Workload("", nodes, 8, nodes, {"max_wait": 0}), f"n{next(_numbers)}"
        network, path = bench.client.create(name, work.full_spec()), f"/v1/networks/{name}"
        ours = asyncio.run(delay(bench.server.port, f"{path}/samples", f"{path}/estimates?fields=w", work))
        peer = asyncio.run(delay(bench.peer_port, f"/lms/8/{name}", f"/estimates/{name}", work))
        yield [f"{nodes:,}", ours, peer, peer / ours]


def latency(bench: Bench) -> Iterator[list[Any]]:
    """From the sample that completes a round of 12 nodes to the estimates at a subscriber."""

    async def play(path: str, rows: list[dict[str, Any]]) -> list[float]:
        acks, gateway = await open_socket(bench.server.port, f"{path}/samples")
        estimates, subscriber = await open_socket(bench.server.port, f"{path}/estimates")
        waits = []
        for round_, at in enumerate(range(0, len(rows), 12), 1):
            gateway.write(framed(json.dumps({"samples": rows[at : at + 11]})))
            await receive(acks)
            await asyncio.sleep(0.008)
            last, start = framed(json.dumps(rows[at + 11])), time.perf_counter()
            gateway.write(last)
            while b'"round":%d,' % round_ not in await receive(estimates):
                pass
            waits.append(time.perf_counter() - start)
            await receive(acks)
        subscriber.close()
        return waits

    async def answer(path: str, rows: list[dict[str, Any]]) -> list[float]:
        acks, gateway = await open_socket(bench.server.port, f"{path}/samples")
        outputs, subscriber = await open_socket(bench.server.port, f"{path}/outputs")
        waits = []
        for row in rows:
            await asyncio.sleep(0.004)
            reading, start = framed(json.dumps({"node": row["node"], "x": row["x"]})), time.perf_counter()
            gateway.write(reading)
            await receive(outputs)
            waits.append(time.perf_counter() - start)
            await receive(acks)
        subscriber.close()
        return waits

    with tempfile.TemporaryFile(dir=bench.server.data) as file:
        syncs = []
        for _ in range(1000):
            time.sleep(0.001)
            start = time.perf_counter()
            os.pwrite(file.fileno(), bytes(2**16), 0)
            os.fsync(file.fileno())
            syncs.append(time.perf_counter() - start)
    yield ["a write and fsync alone", *np.percentile(syncs, [50, 99]) * 1e3]
    for title, spec in (("uniform", {"combination": "uniform"}), ("defaults", {})):
        work = Workload(title, 12, 4, 12_000, spec | {"max_wait": 1e6})
        network = bench.client.create(f"n{next(_numbers)}", work.full_spec())
        waits = asyncio.run(play(f"/v1/networks/{network.name}", work.rows(12_000)))
        yield [f"sample to subscriber, {title}", *np.percentile(waits, [50, 99]) * 1e3]
    waits = asyncio.run(answer(f"/v1/networks/{network.name}", work.rows(1000)))
    yield ["a reading to its answer at a subscriber", *np.percentile(waits, [50, 99]) * 1e3]


def headset(bench: Bench) -> Iterator[list[Any]]:
    """Two nodes of 32 channels at 1 kHz, in a message every 10 ms, once the start is over."""
    work, process = Workload("", 2, 32, 2 * 48_000, {"kind": "iva"}), psutil.Process(bench.server.process.pid)
    network = bench.client.create(f"n{next(_numbers)}", work.full_spec())
    path = f"/v1/networks/{network.name}/samples"
    pipelined(bench.server.port, {path: [encode_frame(work.data[at : at + 8000]) for at in range(0, 80_000, 8000)]})
    network.flush(nodes=[])

    async def play() -> float:
        acks, gateway = await open_socket(bench.server.port, path)
        cpu, start = sum(process.cpu_times()[:2]), time.monotonic()
        for number, at in enumerate(range(80_000, len(work.data), 20), 1):
            gateway.write(framed(encode_frame(work.data[at : at + 20])))
            await receive(acks)
            await asyncio.sleep(start + number / 100 - time.monotonic())
        return 100 * (sum(process.cpu_times()[:2]) - cpu) / (time.monotonic() - start)

    yield ["`iva`, 2 × 32 at 1 kHz, in messages of 10 ms", asyncio.run(play())]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["singles", "interfaces", "shapes", "subscribers", "latency", "headset"]
    )
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of each shape")
    options = parser.parse_args(arguments)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        Client(server.wait_until_ready().url) as client,
        peer_server() as peer_port,
    ):
        bench = Bench(server, client, peer_port, REPEATS if options.scale == 1 else 1)
        if "singles" in options.parts:
            kinds = [Workload(kind, 1000, 16, 20_000, {"kind": kind}) for kind in ("diffusion", "pooled")]
            rows = (row for work in kinds for row in singles(bench, work))
            table("A sample to each message", ["kind", "interface", "sensorfit", "peer", "ratio"], rows)
        if "interfaces" in options.parts:
            kinds = [
                Workload("diffusion", 1000, 16, 4_000_000),
                Workload("diffusion, uniform", 1000, 16, 4_000_000, {"combination": "uniform"}),
                Workload("pooled", 1000, 16, 4_000_000, {"kind": "pooled"}),
                Workload("iva", 4, 8, 1_000_000, {"kind": "iva"}),
            ]
            rows = (row for _ in range(len(kinds)) for row in interfaces(bench, kinds.pop(0)))
            title = "Interfaces: 1,000 nodes and 16 features, or for iva 4 nodes and 8 channels"
            table(title, ["kind", "interface", "sensorfit", "peer", "ratio"], rows)
        if "shapes" in options.parts:
            header = ["shape", "peer, JSON", "JSON", "ratio", "binary", "ratio"]
            table("Shapes, default diffusion over the socket", header, shapes(bench, options.scale))
        if "subscribers" in options.parts:
            header = ["nodes", "sensorfit", "peer", "ratio"]
            table("Weights of 8 features to 100 subscribers, in ms", header, subscribers(bench, options.scale))
        if "latency" in options.parts:
            table("Latency on a quiet server, in ms", ["from and to", "p50", "p99"], latency(bench))
        if "headset" in options.parts:
            table("The server's share of a core", ["stream", "%"], headset(bench))


if __name__ == "__main__":
    main()
