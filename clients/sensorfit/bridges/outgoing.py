"""Messages for the broker, published in order with QoS 1 and kept until it has acked them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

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
        self._client: Client | None = None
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

    def connected(self, client: Client, granted: Any) -> None:
        self._client, client.on_publish = client, self._acked
        self._window = min(getattr(granted, "ReceiveMaximum", USUAL_WINDOW), MAX_WAITING)
        self._qos = min(getattr(granted, "MaximumQoS", 1), 1)
        self.retains &= bool(getattr(granted, "RetainAvailable", True))
        self._pump()

    def disconnected(self) -> None:
        self._client = None
        self._waiting.extendleft(reversed(self._in_flight.values()))
        self._in_flight.clear()

    def _pump(self) -> None:
        while self._client and self._waiting and len(self._in_flight) < self._window:
            message = self._waiting.popleft()
            sent = self._client.publish(message.topic, message.payload, self._qos, message.retain and self.retains)
            self._in_flight[sent.mid] = message

    def _acked(self, _client: Client, _data: Any, packet: int, reason: ReasonCode, _: Any) -> None:
        message = self._in_flight.pop(packet)
        if reason.is_failure:
            self._tally.trouble("the broker refused what the bridge published", (message.topic, str(reason)))
        if message.then:
            message.then()
        self._moved.set()
        self._pump()
