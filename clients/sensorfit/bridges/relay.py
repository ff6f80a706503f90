"""From the broker to the server: write a batch to the journal, have the server store it, and only then ack it."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sensorfit.bridges.broker import OFFLINE, ONLINE, Broker
from sensorfit.bridges.inbox import Delivery
from sensorfit.bridges.joins import Merger, Spans
from sensorfit.bridges.journal import Journal, messages_of
from sensorfit.bridges.plan import Plan, digest
from sensorfit.bridges.readings import Reader, Reading
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.client import AsyncNetwork
from sensorfit.protocol.errors import Conflict, SensorfitError, SeqReused, Unavailable
from sensorfit.protocol.messages import Sample
from sensorfit.stream import AsyncStream

BATCH = 1000
"""Messages that are stored and acked together."""
STALLED_SECONDS = 5
SPEC_SECONDS = 1
"""How old the bridge's copy of the spec may be, since features can be added and removed."""
LEAST_BACKLOG = 5
"""Fewer unreadable messages than this may well be a device's "offline" and "online"."""
BACKLOG_PAUSE_SECONDS, BACKLOG_SECONDS = 1, 10
"""A backlog ends with a pause this long, or at the latest after this time."""

logger = logging.getLogger("sensorfit")


class Relay:
    def __init__(self, plan: Plan, network: AsyncNetwork, broker: Broker, state: State, tally: Tally) -> None:
        self._plan, self._network, self._broker, self._state, self._tally = plan, network, broker, state, tally
        mapping, self._layout = plan.mapping, network.spec.layout()
        self._reader, self._spec_read = Reader(mapping, self._layout, tally), time.monotonic()
        self._journal, self._own_topics = Journal(state), plan.own_topics
        d_needed = bool(mapping.d) or not self._layout.labelled
        self._merger = Merger(state, plan.merge, d_needed, tally) if plan.merge else None
        interval, timed = plan.reference_interval, mapping.reference.time is not None
        self._spans = Spans(state, interval, plan.reference_stamp, timed) if interval else None
        self._paths, self._proven = digest(mapping.x, self._layout.x), False
        self._unacked: list[Delivery] = []
        self.caught_up = asyncio.Event()
        """Set once the server has what an earlier run left in the journal."""

    async def run(self) -> None:
        """Until the inbox is closed and empty."""
        while True:
            try:
                async with self._network.stream(self._journal.producer, self._journal.seq) as stream:
                    return await self._relay(stream)
            except (Conflict, SeqReused):
                logger.warning("network %r was made again or restored; the bridge goes on with it", self._plan.network)
                self._journal.start_over()

    async def _relay(self, stream: AsyncStream) -> None:
        await self._store(stream)
        vetting = not self.caught_up.is_set() and not self._plan.drop_unreadable
        self.caught_up.set()
        deliveries = await self._vetted_backlog() if vetting else []
        while deliveries := deliveries or await self._broker.inbox.take(BATCH):
            with self._stall_told():
                await self._follow_spec()
                self._write(deliveries)
                await self._store(stream)
            deliveries = []

    async def _vetted_backlog(self) -> list[Delivery]:
        """The first messages, which are not acked unless one of them shows that the mapping is right."""
        held: list[Delivery] = []
        if not await self._broker.resumed:
            return held
        unfit, cause, deadline = 0, "", time.monotonic() + BACKLOG_SECONDS
        # A feature that every message lacks is a misspelt path, unless these paths have worked before.
        whole, nodes = not self._merger and self._state.get("proven") != self._paths, self._network.spec.nodes
        with suppress(TimeoutError):
            while time.monotonic() < deadline:
                async with asyncio.timeout(BACKLOG_PAUSE_SECONDS):
                    if not (taken := await self._broker.inbox.take(BATCH)):
                        break
                held += taken
                for topic, payload, _, wanted, *_ in taken:
                    if wanted and not topic.startswith(self._own_topics):
                        misfit = self._reader.misfit(topic, payload, bool(self._merger), whole, nodes)
                        if misfit is None:
                            return held
                        if misfit:
                            unfit, cause = unfit + 1, f"{topic[:200]!r} with {payload[:200]!r}: {misfit}"
        if unfit >= LEAST_BACKLOG:
            raise SensorfitError(
                f"the mapping fits none of the {unfit:,} messages that waited, so they stay with the broker. "
                f"The last is {cause}. Mend the options, or add --drop-unreadable"
            )
        return held

    async def _follow_spec(self) -> None:
        if time.monotonic() - self._spec_read > SPEC_SECONDS:
            with suppress(Unavailable):
                await self._network.refresh()
            self._layout, self._spec_read = self._network.spec.layout(), time.monotonic()
            self._reader = Reader(self._plan.mapping, self._layout, self._tally)

    def _write(self, deliveries: Sequence[Delivery]) -> None:
        samples: list[Sample] = []
        references: list[dict[str, Any]] = []
        try:
            for topic, payload, arrived, _, packet, _, _ in self._broker.inbox.sign_for(deliveries):
                if topic.startswith(self._own_topics):
                    continue
                self._tally.messages += 1
                if packet is None:
                    self._warn_of_qos_0(topic)
                tick = self._spans.after_references(arrived) if self._spans else arrived
                for reading in self._reader.read(topic, payload, tick, partial=bool(self._merger)):
                    if self._spans and not reading.x:
                        references.append(self._spans.reference(reading))
                    elif whole := self._merger.add(reading, self._layout) if self._merger else reading:
                        samples.append(self._sample(whole))
            if self._merger:
                self._merger.trim()
            self._journal.add(messages_of(samples, references))
        except BaseException:
            self._state.close()  # or another task could commit receipts without their samples
            raise
        self._tally.labelled += len(references)
        self._unacked += deliveries

    def _sample(self, reading: Reading) -> Sample:
        node, tick, x, d = reading
        label: Any = None if all(map(math.isnan, d)) else d[0] if len(d) == 1 else d
        values: Any = x
        if self._layout.labelled:
            values = dict(zip(self._layout.x, x, strict=True))  # by name, in case the features have just changed
            if math.isnan(sum(x)):
                label = None
            elif not self._proven:
                self._proven = True
                self._state.put("proven", self._paths)
        self._tally.labelled += label is not None
        # The time of arrival differs from node to node, so as a tick it would keep labelled samples' rounds apart.
        return Sample(node, values, label, tick if self._plan.mapping.sensors.time or self._spans else None)

    async def _store(self, stream: AsyncStream) -> None:
        before = stream.accepted - stream.duplicates
        await stream.send_messages(self._journal.pending)
        await stream.wait()
        self._journal.stored()
        self._broker.ack(self._unacked)
        self._unacked = []
        self._tally.stored += stream.accepted - stream.duplicates - before
        for rejection in stream.rejected:
            self._tally.trouble("the server rejected a sample", rejection.reason)
        stream.rejected.clear()

    @contextmanager
    def _stall_told(self) -> Iterator[None]:
        def tell() -> None:
            logger.warning(
                "the server has not stored the last samples yet; their messages stay with the broker until it has"
            )
            self._broker.announce(OFFLINE)

        warning = asyncio.get_running_loop().call_later(STALLED_SECONDS, tell)
        try:
            yield
        finally:
            warning.cancel()
            if self._broker.status == OFFLINE:
                self._broker.announce(ONLINE)

    def _warn_of_qos_0(self, topic: str) -> None:
        self._tally.once(
            "a device publishes with QoS 0, so the broker drops its messages while the bridge is away",
            f"{topic[:200]!r}; publish with QoS 1, or give Mosquitto `upgrade_outgoing_qos true`",
        )
