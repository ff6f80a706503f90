"""One connection to an MQTT broker. Packets are read, and written, as many at once as there are."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from paho.mqtt.packettypes import PacketTypes

from sensorfit.bridges import packets
from sensorfit.bridges.address import Address
from sensorfit.bridges.packets import Codec, Message

WINDOW = 60_000
"""How many unacked messages the broker may send. With Mosquitto's own 20, a short outage would overflow its queue."""
SESSION_SECONDS = 30 * 86400
KEEPALIVE_SECONDS = 30
DIAL_SECONDS = 10


class Listeners(NamedTuple):
    """Who hears what the broker sends. An answer comes with the id of its request, and a reason code."""

    greeted: Callable[["Connection", bool, str | None, Any], None]
    delivered: Callable[["Connection", Message], None]
    published: Callable[[int, int], None]
    subscribed: Callable[[int, int], None]
    unsubscribed: Callable[[int], None]


class Connection(asyncio.Protocol):
    def __init__(self, version_5: bool, listeners: Listeners) -> None:
        self._codec, self._listeners = Codec(version_5), listeners
        self._unread, self._unwritten = bytearray(), bytearray()
        self._last_id = 0
        self._pings = deque[int | None]()  # for each, the message of QoS 0 that went just before it
        self._keepalive_seconds = KEEPALIVE_SECONDS
        self._greeted = self.paused = False
        self.lost = asyncio.Event()

    async def dial(self, address: Address, client_id: str, will: Message) -> None:
        asked = {"SessionExpiryInterval": SESSION_SECONDS, "ReceiveMaximum": WINDOW}
        async with asyncio.timeout(DIAL_SECONDS):
            await asyncio.get_running_loop().create_connection(
                lambda: self, address.host, address.port, ssl=address.tls
            )
        self._write(self._codec.connect(address, client_id, will, KEEPALIVE_SECONDS, **asked))

    def subscribe(self, topic: str, **marks: int) -> int:
        self._write(self._codec.subscribe(packet := self._new_id(), topic, **marks))
        return packet

    def unsubscribe(self, topics: Sequence[str]) -> int:
        self._write(self._codec.unsubscribe(packet := self._new_id(), topics))
        return packet

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> int:
        """QoS 0 has no ack, so the answer to a ping stands for one."""
        packet = self._new_id()
        self._write(self._codec.publish(packet if qos else None, topic, payload, retain))
        if not qos:
            self._ping(packet)
        return packet

    def ack(self, packet: int) -> None:
        self._write(packets.ack(packet))

    def keep_alive(self) -> None:
        """To be called every second or so. Any byte from the broker is a sign of life."""
        now = time.monotonic()
        if now - self._heard > 2 * self._keepalive_seconds and not self.paused:
            self.close()
        elif now - self._pinged > self._keepalive_seconds / 2 and self._greeted:
            self._ping(None)

    def pause(self) -> None:
        self.paused = True
        self._transport.pause_reading()

    def resume(self) -> None:
        if self.paused and not self.lost.is_set():
            self.paused, self._heard = False, time.monotonic()
            self._transport.resume_reading()

    def hang_up(self) -> None:
        self._write(packets.DISCONNECT)
        self._flush()
        self.close()

    def close(self) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._heard = self._pinged = time.monotonic()

    def connection_lost(self, _: Exception | None) -> None:
        self.lost.set()

    def data_received(self, data: bytes) -> None:
        unread, done, self._heard = self._unread, 0, time.monotonic()
        unread += data
        if not self._greeted and unread[0] >> 4 != PacketTypes.CONNACK:  # something else listens on that port
            self.close()
        while not self.lost.is_set():
            try:
                length, start = packets.length_at(unread, done + 1)
            except IndexError:
                break
            if start + length > len(unread):
                break
            self._received(unread[done] >> 4, unread[done] & 0x0F, bytes(unread[start : start + length]))
            done = start + length
        del unread[:done]

    def _received(self, kind: int, flags: int, body: bytes) -> None:
        listeners = self._listeners
        match kind:
            case PacketTypes.PUBLISH:
                listeners.delivered(self, self._codec.message(flags, body))
            case PacketTypes.PUBACK:
                listeners.published(int.from_bytes(body[:2]), int.from_bytes(body[2:3]))
            case PacketTypes.PINGRESP:
                if self._pings and (packet := self._pings.popleft()):
                    listeners.published(packet, 0)
            case PacketTypes.SUBACK:
                listeners.subscribed(int.from_bytes(body[:2]), body[-1])
            case PacketTypes.UNSUBACK:
                listeners.unsubscribed(int.from_bytes(body[:2]))
            case PacketTypes.CONNACK:
                resumed, refusal, granted = self._codec.greeting(body)
                self._greeted = True
                self._keepalive_seconds = getattr(granted, "ServerKeepAlive", None) or KEEPALIVE_SECONDS
                listeners.greeted(self, resumed, refusal, granted)
                if refusal:
                    self.close()
            case _:
                self.close()

    def _new_id(self) -> int:
        self._last_id = self._last_id % 65_535 + 1  # far more than are ever in flight
        return self._last_id

    def _ping(self, after: int | None) -> None:
        self._pings.append(after)
        self._pinged = time.monotonic()
        self._write(packets.PING)

    def _write(self, packet: bytes) -> None:
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unwritten += packet

    def _flush(self) -> None:
        if not self.lost.is_set():
            self._transport.write(bytes(self._unwritten))
        self._unwritten.clear()
