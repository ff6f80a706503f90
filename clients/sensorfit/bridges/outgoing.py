"""Messages for the broker, published in order with QoS 1 and kept until it has acked them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from paho.mqtt.packettypes import PacketTypes

from sensorfit.bridges.connection import Connection
from sensorfit.bridges.packets import FIRST_FAILURE, reason
from sensorfit.bridges.tally import Tally

MAX_WAITING = 2000
USUAL_WINDOW = 20
"""How many may be unacked, where the broker does not say. It is Mosquitto's default."""


class _Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    then: Callable[[], None] | None = None


class Outgoing:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._waiting: deque[_Message] = deque()
        self._in_flight: dict[int, _Message] = {}
        self._connection: Connection | None = None
        self._moved = asyncio.Event()
        self._count = 0
        self.retains = True

    def put(self, messages: Iterable[tuple[str, bytes]], retain: bool, then: Callable[[], None] | None = None) -> None:
        """`then` is called once the broker has the last of them."""
        if batch := [_Message(topic, payload, retain) for topic, payload in messages]:
            batch[-1] = batch[-1]._replace(then=then)
            self._waiting += batch
            self._count += len(batch)
            self._pump()

    async def room(self) -> None:
        await self._until(self._count - MAX_WAITING)

    async def taken(self) -> None:
        """Wait until the broker has all so far."""
        await self._until(self._count)

    async def _until(self, acked: int) -> None:
        while self._count - len(self._waiting) - len(self._in_flight) < acked:
            self._moved.clear()
            await self._moved.wait()

    def connected(self, connection: Connection, granted: Any) -> None:
        self._connection = connection
        self._window = min(getattr(granted, "ReceiveMaximum", USUAL_WINDOW), MAX_WAITING)
        self._qos = min(getattr(granted, "MaximumQoS", 1), 1)
        self.retains &= bool(getattr(granted, "RetainAvailable", True))
        self._pump()

    def disconnected(self) -> None:
        self._connection = None
        self._waiting.extendleft(reversed(self._in_flight.values()))
        self._in_flight.clear()

    def _pump(self) -> None:
        while self._connection and self._waiting and len(self._in_flight) < self._window:
            topic, payload, retain, _ = message = self._waiting.popleft()
            self._in_flight[self._connection.publish(topic, payload, self._qos, retain and self.retains)] = message

    def acked(self, packet: int, code: int) -> None:
        if not (message := self._in_flight.pop(packet, None)):
            return
        if code >= FIRST_FAILURE:
            cause = reason(PacketTypes.PUBACK, code)
            self._tally.trouble("the broker refused what the bridge published", (message.topic, cause))
        if message.then:
            message.then()
        self._moved.set()
        self._pump()
