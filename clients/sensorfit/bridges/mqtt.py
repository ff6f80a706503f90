"""The MQTT bridge: take messages, store their samples on the server, and only then ack the broker."""

import asyncio
import hashlib
import logging
import math
import sqlite3
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensorfit.bridges.address import Address
from sensorfit.bridges.broker import Broker, Delivery
from sensorfit.bridges.joins import Averager, Merger, Waiting
from sensorfit.bridges.publishing import READING_ID, own_topics, publish_estimates, publish_predictions
from sensorfit.bridges.readings import Mapping, Reader, Reading
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import filters
from sensorfit.client import AsyncClient, AsyncNetwork
from sensorfit.protocol.errors import Conflict, NotFound, SensorfitError, Unavailable
from sensorfit.stream import AsyncStream
from sensorfit.tables.selection import Stamp

BATCH = 1000
"""Messages that are stored and acked together, and so the most that a kill leaves stored but not acked."""
REPORT_SECONDS = 60
STALLED_SECONDS = 5
STOP_SECONDS = 5

logger = logging.getLogger("sensorfit")


@dataclass(frozen=True)
class Plan:
    network: str
    kind: str | None
    mapping: Mapping
    merge: float | None
    reference_interval: float | None
    reference_stamp: Stamp
    state: Path
    address: Address
    client_id: str | None
    version_5: bool
    prefix: str
    interval: float
    estimates: bool
    predictions: bool


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Bridge:
    def __init__(self, plan: Plan, network: AsyncNetwork, resources: AsyncExitStack) -> None:
        self._plan, self._network, self._resources, self._tally = plan, network, resources, Tally()
        mapping, layout = plan.mapping, network.spec.layout()
        self._reader = Reader(mapping, layout, self._tally)
        topics = filters([*mapping.sensors.topics, *mapping.reference.topics])
        # The same command finds its session again, and one for other topics does not take it over.
        client_id = plan.client_id or f"sensorfit{_digest(plan.network, sorted(topics))}"
        self._broker = Broker(plan.address, client_id, topics, plan.version_5)
        self._own_topics = own_topics(plan.prefix)
        self._waiting: Waiting | None = None
        self._merger: Merger | None = None
        self._averager: Averager | None = None
        if plan.merge or plan.reference_interval:
            name = _digest(client_id, plan.network, layout.x, layout.d, layout.node_x, mapping.x, mapping.d)
            self._waiting = resources.enter_context(closing(Waiting(plan.state / f"{name}.db")))
            if plan.merge:
                self._merger = Merger(self._waiting, plan.merge, bool(mapping.d) or not layout.labelled, self._tally)
            if plan.reference_interval:
                timed = mapping.reference.time is not None
                self._averager = Averager(self._waiting, plan.reference_interval, plan.reference_stamp, timed)

    async def run(self, stop: asyncio.Event) -> None:
        plan, broker, enter = self._plan, self._broker, self._resources.enter_async_context
        updates = await enter(self._network.watch(interval=plan.interval)) if plan.estimates else None
        outputs = await enter(self._network.outputs()) if plan.predictions else None
        work: list[Coroutine[Any, Any, object]] = [self._relay(), broker.run(), self._report()]
        if updates:
            work.append(publish_estimates(updates, broker, self._own_topics[0]))
        if outputs:
            work.append(publish_predictions(outputs, broker, self._own_topics[1], bool(self._averager), self._tally))
        tasks = list(map(asyncio.create_task, [*work, stop.wait()]))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
            broker.finish()
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await tasks[0]
                    await broker.leave()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._tally.report()

    async def _relay(self) -> None:
        loop = asyncio.get_running_loop()
        stall = "the server has not stored the last samples yet; their messages stay with the broker until it has"
        async with self._network.stream() as stream:
            while deliveries := await self._broker.take(BATCH):
                warning = loop.call_later(STALLED_SECONDS, logger.warning, stall)
                await self._store(deliveries, stream)
                warning.cancel()
                if self._waiting:
                    self._waiting.commit()
                self._broker.ack(deliveries)

    async def _store(self, deliveries: Sequence[Delivery], stream: AsyncStream) -> None:
        tally, timed, accepted = self._tally, self._plan.mapping.sensors.time is not None, stream.accepted
        for node, tick, x, d in self._samples(deliveries):
            labelled = bool(d) and not all(map(math.isnan, d))
            tally.labelled += labelled
            mark = READING_ID if self._averager and not labelled else None
            label = (d[0] if len(d) == 1 else d) if labelled else None
            # The time of arrival differs from node to node, so as a tick it would keep their samples apart.
            await stream.send(node, label, x, tick=tick if timed else None, id=mark)
        await stream.wait()
        tally.stored += stream.accepted - accepted
        for rejection in stream.rejected:
            tally.trouble("the server rejected a sample", rejection.reason)
        stream.rejected.clear()

    def _samples(self, deliveries: Sequence[Delivery]) -> Iterator[Reading]:
        for topic, payload, arrived, wanted, packet, _ in deliveries:
            if not wanted or topic.startswith(self._own_topics):
                continue
            self._tally.messages += 1
            if packet is None:
                self._tally.once("a device publishes with QoS 0, so its messages can be lost", repr(topic[:200]))
            for reading in self._reader.read(topic, payload, arrived, partial=bool(self._merger)):
                if self._averager and not reading.x:
                    yield from self._averager.add_reference(reading)
                elif whole := self._merger.add(reading) if self._merger else reading:
                    if self._averager:
                        yield from self._averager.add_reading(whole)
                    yield whole

    async def _report(self) -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            self._tally.report()


async def _open_network(client: AsyncClient, plan: Plan, stop: asyncio.Event) -> AsyncNetwork | None:
    told = False
    while not stop.is_set():
        try:
            try:
                network = await client.network(plan.network)
            except NotFound:
                if not plan.mapping.x:
                    raise NotFound(
                        f"there is no network {plan.network!r}; name features with --x to create it"
                    ) from None
                network = await client.create(plan.network, plan.mapping.new_spec(plan.kind or "diffusion"))
        except Unavailable as error:
            if not told:
                logger.warning("%s; trying again", error)
            told = True
            await asyncio.sleep(0.5)
            continue
        if plan.kind not in (None, network.spec.kind):
            raise Conflict(f"network {plan.network!r} is {network.spec.kind}; leave --kind out, or choose another")
        return network
    return None


async def run_bridge(plan: Plan, url: str, token: str | None, stop: asyncio.Event) -> None:
    """Bridge until `stop` is set. Waits for the server and the broker however long they are away."""
    async with AsyncClient(url, token, retry_for=math.inf) as client, AsyncExitStack() as resources:
        if not (network := await _open_network(client, plan, stop)):
            return
        try:
            await Bridge(plan, network, resources).run(stop)
        except (sqlite3.Error, OSError) as error:
            raise SensorfitError(
                f"cannot keep waiting readings in {plan.state}: {error}; "
                "give another --state, or stop the other bridge that uses it"
            ) from None
