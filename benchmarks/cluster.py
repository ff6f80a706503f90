"""A cluster on three brokers: what a sample costs, its rate beside bare JetStream, and how long a fault stops writes.

python -m benchmarks.cluster [costs] [throughput] [failover] [--samples N]
"""

import argparse
import asyncio
import itertools
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import nats
import numpy as np
import psutil

from benchmarks.load import pipelined
from benchmarks.measure import rate, table
from benchmarks.service import Workload
from sensorfit import Client
from sensorfit.protocol.frames import encode_frame
from tests.brokers import NATS_SERVER, Brokers, Cluster, Member, syncs_every_write
from tests.checker import message
from tests.servers import wait_for
from tests.service.cluster.patience import SPEC, ask

REPEATS = 2
BARE_MESSAGE_BYTES = 2**19
BARE_IN_FLIGHT = 8
NETWORKS = 4
GOAL = 100e6
WAYS = {"to the owner": False, "through another server": True}

_numbers = itertools.count()


@dataclass(frozen=True)
class Cost:
    """Of one sample."""

    server_seconds: float
    broker_seconds: float
    logged_bytes: float


def cpu_seconds(owners: list[Any]) -> float:
    return sum(sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in owners)


def new_network(cluster: Cluster, spec: dict[str, Any]) -> tuple[str, Member, Member]:
    """Its name, its owner, which is a server with the fewest, and the server before that one."""
    ask(cluster.servers[0], "PUT", name := f"n{next(_numbers)}", json=spec).raise_for_status()
    index = [server.name for server in cluster.servers].index(wait_for(lambda: cluster.servers[0].owners().get(name)))
    return name, cluster.servers[index], cluster.servers[index - 1]


def send(server: Member, name: str, frames: list[bytes]) -> float:
    """Seconds until all is acked and applied."""
    seconds, start = pipelined(server.port, {f"/v1/networks/{name}/samples": frames}), time.perf_counter()
    ask(server, "POST", f"{name}/flush?nodes=").raise_for_status()
    return seconds + time.perf_counter() - start


def clear(cluster: Cluster) -> None:
    for name in cluster.servers[0].owners():
        ask(cluster.servers[0], "DELETE", name)


def frames_of(work: Workload, values: Callable[[np.ndarray], np.ndarray] = np.asarray) -> list[bytes]:
    data, size = replace(work.data, x=values(work.data.x), d=values(work.data.d)), 2000
    return [encode_frame(data[at : at + size], "g", at // size + 1) for at in range(0, len(data), size)]


def cost(brokers: Brokers, cluster: Cluster, work: Workload, frames: list[bytes], carried: bool) -> Cost:
    """The same networks are sent these frames at once, however many servers share them."""

    def meters() -> np.ndarray:
        return np.array([cpu_seconds(cluster.servers), cpu_seconds(brokers.all), brokers.bytes_from("logs")])

    networks = [new_network(cluster, work.full_spec()) for _ in range(NETWORKS)]
    before = meters()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda network: send(network[1 + carried], network[0], frames), networks))
    spent = meters() - before
    samples = sum(line["accepted"] for line in ask(cluster.servers[0], "GET", "").json()["networks"])
    clear(cluster)
    return Cost(*(spent / samples).tolist())


def costs(brokers: Brokers, cluster: Cluster, work: Workload) -> None:
    frames, measured = frames_of(replace(work, samples=work.samples // NETWORKS)), {}
    for count in (1, 2, NETWORKS):
        cluster.resize(count)
        cost(brokers, cluster, work, frames, False)  # a new process pays once for its memory and threads
        for way, carried in list(WAYS.items())[:count]:
            measured[count, way] = cost(brokers, cluster, work, frames, carried)
    rows = [[*key, 1e6 * c.server_seconds, 1e6 * c.broker_seconds, c.logged_bytes] for key, c in measured.items()]
    table("The cost of a sample", ["Servers", "Sent", "Servers' CPU µs", "Brokers' CPU µs", "Bytes logged"], rows)
    header = ["Sent", "Servers' cores", "Brokers' cores", "GB/s logged", "GB/s on three replicas"]
    table(f"{rate(GOAL)} samples a second", header, ([way, *needs(measured[NETWORKS, way])] for way in WAYS))


def needs(cost: Cost) -> list[Any]:
    cores = [math.ceil(GOAL * seconds) for seconds in (cost.server_seconds, cost.broker_seconds)]
    return [*cores, *(copies * GOAL * cost.logged_bytes / 1e9 for copies in (1, 3))]


async def bare(urls: str, data: bytes, in_flight: int) -> float:
    """Seconds to publish the bytes to three replicas, without a fence."""
    async with await nats.connect(urls.split(",")) as client:
        js, starts = client.jetstream(timeout=60), iter(range(0, len(data), BARE_MESSAGE_BYTES))
        await js.add_stream(name="bare", subjects=["bare"], num_replicas=3)

        async def publish() -> None:
            for at in starts:
                await js.publish("bare", data[at : at + BARE_MESSAGE_BYTES])

        start = time.perf_counter()
        await asyncio.gather(*(publish() for _ in range(in_flight)))
        seconds = time.perf_counter() - start
        await js.delete_stream("bare")
        return seconds


def throughput(brokers: Brokers, cluster: Cluster, work: Workload) -> None:
    def ours(frames: list[bytes], carried: bool) -> float:
        name, *servers = new_network(cluster, work.full_spec())
        seconds = send(servers[carried], name, frames)
        clear(cluster)
        return seconds

    def rates() -> Iterator[list[Any]]:
        noise = frames_of(work)
        peer = min(asyncio.run(bare(brokers.urls, b"".join(noise), count)) for count in (1, BARE_IN_FLIGHT))
        readings = frames_of(work, lambda values: (20 + 10 * values).round(1))
        for title, frames, ways in (("random float64", noise, WAYS), ("one decimal", readings, list(WAYS)[:1])):
            for way in ways:
                seconds = min(ours(frames, WAYS[way]) for _ in range(REPEATS))
                yield [title, way, rate(work.samples / seconds), rate(work.samples / peer), peer / seconds]

    def latencies() -> Iterator[list[Any]]:
        name, *servers = new_network(cluster, work.full_spec())
        for way, server in zip(WAYS, servers, strict=True):
            frame, path = encode_frame(work.data[:1]), f"/v1/networks/{name}/samples"
            times = [server.http.post(path, content=frame).raise_for_status().elapsed for _ in range(100)]
            yield [way, 1e3 * statistics.median(times).total_seconds()]
        clear(cluster)

    cluster.resize(2)
    table("Samples a second into one network", ["Values", "Sent", "sensorfit", "Bare JetStream", "Ratio"], rates())
    table("One sample by POST", ["Sent", "Median ms to the ack"], latencies())


def failover(brokers: Brokers, cluster: Cluster, _: Workload) -> None:
    seqs = itertools.count(1)

    def stalls(fault: Callable[[], object]) -> list[float]:
        """Seconds from the fault until a new message is acked, for a client of ours that starts on each server."""

        def acked(stream: Any) -> float:
            stream.send_samples(message(0, next(seqs)))
            stream.wait()
            return time.perf_counter()

        urls = [server.url for server in cluster.owner_and_other("air")]
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            clients = [stack.enter_context(Client(order)) for order in (urls, urls[::-1])]
            streams = [stack.enter_context(client.network("air").stream()) for client in clients]
            list(pool.map(acked, streams))
            start = time.perf_counter()
            fault()
            return [end - start for end in pool.map(acked, streams)]

    def rows() -> Iterator[list[Any]]:
        for title, fault in (("killed", Member.kill), ("paused", Member.pause), ("stopped by SIGTERM", Member.stop)):
            cluster.resize(2)
            owner = cluster.owner_and_other("air")[0]
            yield [f"The owner is {title}", *stalls(lambda: fault(owner))]  # noqa: B023
            owner.kill()
            cluster.servers.remove(owner)
        cluster.resize(2)
        for title, fault in (("killed", "kill"), ("paused", "pause")):
            brokers.wait_until_whole()
            leader = brokers.leader_of("air")
            yield [f"The leading broker is {title}", *stalls(getattr(leader, fault))]
            leader.kill()
            leader.start()

    cluster.resize(2)
    ask(cluster.servers[0], "PUT", "air", json=SPEC).raise_for_status()
    table("Seconds until writes resume", ["Fault", "Client on the owner", "On the other server"], rows())


PARTS = {part.__name__: part for part in (costs, throughput, failover)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--samples", type=int, default=800_000)
    options = parser.parse_args()
    version = subprocess.run([NATS_SERVER, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(f"{version}, three replicas, {'with' if syncs_every_write() else 'without'} a sync on every write")
    work = Workload("", 100, 16, options.samples)
    with tempfile.TemporaryDirectory() as folder, Brokers(folder) as brokers, Cluster(folder, brokers.urls, 0) as ours:
        for name in options.parts or PARTS:
            PARTS[name](brokers, ours, work)


if __name__ == "__main__":
    main()
