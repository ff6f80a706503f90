"""A cluster on three brokers: its rate beside bare JetStream, what a sample costs, and how long a fault stops writes.

python -m benchmarks.cluster [throughput] [scaling] [failover] [--samples N]
"""

import argparse
import asyncio
import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import nats
import psutil

from benchmarks.load import pipelined
from benchmarks.measure import rate, table
from benchmarks.service import Workload
from sensorfit import Client
from tests.brokers import NATS_SERVER, Brokers, Cluster, Member, syncs_every_write
from tests.checker import message
from tests.servers import wait_for
from tests.service.cluster.patience import SPEC, ask

REPEATS = 3
BARE_MESSAGE_BYTES = 2**19
BARE_IN_FLIGHT = 8
_numbers = itertools.count()


def cpu_seconds(owners: list[Any]) -> float:
    return sum(sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in owners)


def new_networks(cluster: Cluster, spec: dict[str, Any]) -> dict[Member, str]:
    """One for each server."""
    networks: dict[Member, str] = {}
    by_name = {server.name: server for server in cluster.servers}
    while len(networks) < len(cluster.servers):
        ask(cluster.servers[0], "PUT", name := f"n{next(_numbers)}", json=spec).raise_for_status()
        networks[by_name[wait_for(lambda: cluster.servers[0].owners().get(name))]] = name
    return networks


def send(server: Member, name: str, frames: list[bytes]) -> float:
    """Seconds until all is acked and applied."""
    seconds, start = pipelined(server.port, {f"/v1/networks/{name}/samples": frames}), time.perf_counter()
    ask(server, "POST", f"{name}/flush?nodes=").raise_for_status()
    return seconds + time.perf_counter() - start


def clear(cluster: Cluster) -> None:
    for name in cluster.servers[0].owners():
        ask(cluster.servers[0], "DELETE", name)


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


def throughput(folder: str, work: Workload) -> Iterator[list[Any]]:
    frames = work.frames()
    with Brokers(folder) as brokers, Cluster(folder, brokers.urls) as cluster:

        def ours(carried: bool) -> float:
            ask(cluster.servers[0], "PUT", name := f"n{next(_numbers)}", json=work.full_spec()).raise_for_status()
            seconds = send(cluster.owner_and_other(name)[carried], name, frames)
            clear(cluster)
            return seconds

        data = b"".join(frames)
        peer = min(asyncio.run(bare(brokers.urls, data, count)) for count in (1, BARE_IN_FLIGHT) * 2)
        for title, carried in (("to the owner", False), ("through the other server", True)):
            seconds = min(ours(carried) for _ in range(REPEATS))
            yield [title, rate(work.samples / seconds), rate(work.samples / peer), peer / seconds]


def scaling(folder: str, work: Workload) -> Iterator[list[Any]]:
    """Each server runs a network, and the same samples in all are divided among them."""
    for count in (1, 2, 4):
        frames = work.frames()[: len(work.frames()) // count]
        place = f"{folder}/{count}"
        with Brokers(place) as brokers, Cluster(place, brokers.urls, count) as cluster:
            for carried in (False, True)[:count]:
                networks, servers = new_networks(cluster, work.full_spec()), cluster.servers
                before = cpu_seconds(servers), cpu_seconds(brokers.all)
                for index, server in enumerate(servers):
                    send(servers[index - carried], networks[server], frames)
                spent = cpu_seconds(servers) - before[0], cpu_seconds(brokers.all) - before[1]
                samples = sum(line["accepted"] for line in ask(servers[0], "GET", "").json()["networks"])
                clear(cluster)
                way = "through another server" if carried else "to the owner"
                size = count * sum(map(len, frames)) / samples
                yield [count, way, *(1e6 * seconds / samples for seconds in spent), size]


def failover(folder: str, _: Workload) -> Iterator[list[Any]]:
    with Brokers(folder) as brokers, Cluster(folder, brokers.urls) as cluster:
        ask(cluster.servers[0], "PUT", "air", json=SPEC).raise_for_status()
        seqs = itertools.count(1)

        def stall(servers: list[Member], fault: Callable[[], object]) -> float:
            """Seconds from the fault until our client, which starts on the first server, has a new message acked."""
            with Client([server.url for server in servers]) as client, client.network("air").stream() as stream:
                for step in (lambda: None, fault):
                    start = time.perf_counter()
                    step()
                    stream.send_samples(message(0, next(seqs)))
                    stream.wait()
                return time.perf_counter() - start

        for title, fault, mend in (
            ("the owner is killed", Member.kill, Member.start),
            ("the owner is paused", Member.pause, Member.resume),
            ("the owner is stopped with SIGTERM", Member.stop, Member.start),
        ):
            row: list[Any] = [title]
            for order in (1, -1):
                owner, other = cluster.owner_and_other("air")
                row.append(stall([owner, other][::order], lambda: fault(owner)))  # noqa: B023
                mend(owner)
                owner.wait_until_ready()
                wait_for(lambda: owner.http.get("/readyz").is_success)  # noqa: B023
            yield row
        row = ["the leading broker is killed"]
        for order in (1, -1):
            leader = brokers.leader_of("air")
            row.append(stall(list(cluster.owner_and_other("air"))[::order], leader.kill))
            leader.start()
            brokers.wait_until_whole()
        yield row


TABLES = {
    "throughput": (throughput, "Samples a second of 16 features", ["Sent", "sensorfit", "Bare JetStream", "Ratio"]),
    "scaling": (
        scaling,
        "The cost of a sample",
        ["Servers", "Sent", "CPU µs of all servers", "CPU µs of all brokers", "Bytes"],
    ),
    "failover": (failover, "Seconds until writes resume", ["Fault", "Client on the owner", "On the other server"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--samples", type=int, default=1_000_000)
    options = parser.parse_args()
    version = subprocess.run([NATS_SERVER, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(f"{version}, three replicas, {'with' if syncs_every_write() else 'without'} a sync on every write")
    work = Workload("", 100, 16, options.samples)
    for name in options.tables or TABLES:
        rows, title, header = TABLES[name]
        with tempfile.TemporaryDirectory() as folder:
            table(title, header, rows(folder, work))


if __name__ == "__main__":
    main()
