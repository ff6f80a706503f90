"""The broker's messages from their arrival until it has surely read their acks."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage
from xxhash import xxh3_64_intdigest

from sensorfit.bridges.connection import Connection
from sensorfit.bridges.state import State

MAX_BYTES = 64 * 2**20
"""Past this the socket is not read. The window does not bound sizes, nor messages of QoS 0."""
MESSAGE_OVERHEAD_BYTES = 400


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    arrived: int
    """In milliseconds since 1970."""
    wanted: bool
    """False for a retained message, which is of unknown age, and for a second subscription's copy."""
    packet: int | None
    """What an ack names. A message of QoS 0 has none."""
    resent: bool
    connection: Connection


class Inbox:
    """A broker sends a message again, under its packet id, until it has read the ack. A receipt tells such a repeat."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._receipts: dict[int, int] = state.get("receipts", {})  # by packet id, a hash of topic and payload
        self._acked: dict[int, int] = {}  # by packet id, the number of the next echo, which confirms the ack
        self._queue: deque[Delivery] = deque()
        self._bytes = 0
        self._latest: list[MQTTMessage] = []  # one message, as each subscription brought it
        self._filled = asyncio.Event()
        self.room = asyncio.Event()
        self.room.set()
        self.closed = False
        self.unacked = self.echoes = self.packets = 0

    def put(self, message: MQTTMessage, connection: Connection) -> None:
        if self.closed:
            return
        wanted, packet = not (self._is_copy(message) or message.retain), message.mid if message.qos else None
        topic, payload = message.topic, bytes(message.payload)
        self._queue.append(Delivery(topic, payload, time.time_ns() // 10**6, wanted, packet, message.dup, connection))
        self.unacked += 1
        self.packets += packet is not None
        self._bytes += len(topic) + len(payload) + MESSAGE_OVERHEAD_BYTES
        self._filled.set()
        if self._bytes >= MAX_BYTES:
            self.room.clear()
            connection.pause()

    def close(self) -> None:
        """Leave whatever comes from now on to the broker."""
        self.closed = True
        self._filled.set()

    async def take(self, most: int) -> list[Delivery]:
        """The oldest deliveries. There are none only after `close`."""
        while not self._queue and not self.closed:
            self._filled.clear()
            await self._filled.wait()
        newest = self._queue[-1].connection if self._queue else None
        taken = [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
        self._bytes -= sum([len(each.topic) + len(each.payload) + MESSAGE_OVERHEAD_BYTES for each in taken])
        if newest and self._bytes < MAX_BYTES:
            self.room.set()
            newest.resume()
        return taken

    def sign_for(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Those that are new. Their receipts are to be committed together with all that follows from them."""
        receipts, new = self._receipts, []
        for delivery in deliveries:
            topic, payload, _, wanted, packet, resent, _ = delivery
            if packet is not None:
                digest = xxh3_64_intdigest(payload, xxh3_64_intdigest(topic.encode()))
                wanted &= not (resent and receipts.get(packet) == digest)
                receipts[packet] = digest
                self._acked.pop(packet, None)
            if wanted:
                new.append(delivery)
        self._state.put("receipts", receipts)
        return new

    def ack(self, deliveries: Sequence[Delivery]) -> None:
        """What came over a lost connection is acked when the broker repeats it."""
        self.unacked -= len(deliveries)
        for delivery in deliveries:
            if delivery.packet is not None and not delivery.connection.lost.is_set():
                delivery.connection.client.ack(delivery.packet, 1)
                self._acked[delivery.packet] = self.echoes

    @property
    def unconfirmed(self) -> int:
        return len(self._acked)

    def confirm(self, echo: int) -> None:
        """The broker has read the acks before this echo, and may give their ids to other messages."""
        if read := [packet for packet, first in self._acked.items() if first <= echo]:
            for packet in read:
                del self._acked[packet], self._receipts[packet]
            self._state.put("receipts", self._receipts)

    def subscribed(self) -> None:
        """What came before has no copy from the new subscription."""
        self._latest = []

    def disconnected(self) -> None:
        self._acked.clear()

    def _is_copy(self, message: MQTTMessage) -> bool:
        """While an older subscription overlaps a new one, a message comes once for each, under its identifier."""
        latest = self._latest
        if latest and message.payload == latest[0].payload and message.topic == latest[0].topic:
            *earlier, own = [getattr(each.properties, "SubscriptionIdentifier", None) for each in (*latest, message)]
            if own not in earlier:
                latest.append(message)
                return True
        self._latest = [message]
        return False
