"""A lasting session with an MQTT broker, in which nothing is acked until the caller says so.

paho-mqtt does the protocol, driven by the event loop, so an ack can never slip onto a later connection.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from sensorfit.bridges.address import Address
from sensorfit.protocol.errors import SensorfitError

WINDOW = 60_000
"""How many unacked messages the broker may send. With Mosquitto's own 20, a short outage would overflow its queue."""
SESSION_SECONDS = 30 * 86400
KEEPALIVE_SECONDS = 30
MAX_INBOX_BYTES = 64 * 2**20
"""Past this the socket is not read. The window does not bound sizes, nor messages of QoS 0."""
MESSAGE_OVERHEAD_BYTES = 400
PACKETS_AT_ONCE = 500

_PASSING = ("Server unavailable", "Server busy", "Connection rate exceeded", "Quota exceeded")

logger = logging.getLogger("sensorfit")


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    arrived: int
    """In milliseconds since 1970."""
    wanted: bool
    """False for a retained message, which is of unknown age, and for a repeat of one that is here already."""
    packet: int | None
    """What an ack names. A message of QoS 0 has none."""
    connection: Client

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + MESSAGE_OVERHEAD_BYTES


class Broker:
    def __init__(self, address: Address, client_id: str, filters: Sequence[str], version_5: bool) -> None:
        self._address, self._client_id, self._filters, self._version_5 = address, client_id, filters, version_5
        self._loop = asyncio.get_running_loop()
        self._client: Client | None = None
        self._inbox: deque[Delivery] = deque()
        self._inbox_bytes = self._received = 0
        self._unacked: dict[int, Delivery] = {}
        self._filled, self._room, self._writable, self._lost, self._echoed = (asyncio.Event() for _ in range(5))
        self._refusal: str | None = None
        self._finishing = self._paused = False
        self.connections = 0
        """How many have been made."""
        self.retains = True

    async def run(self) -> None:
        """Stay connected. Raises when the broker refuses for good."""
        delay, told = 0.1, ""
        while True:
            started, connections = time.monotonic(), self.connections
            try:
                await self._converse()
                trouble = "lost the connection to the broker; is it down, or has another bridge this --client-id?"
            except ssl.SSLCertVerificationError as error:
                raise SensorfitError(f"cannot trust {self._address}: {error.verify_message}; see --ca") from None
            except OSError as error:
                trouble = f"cannot reach {self._address}: {error}; trying again"
            if self._refusal:
                raise SensorfitError(f"{self._address} {self._refusal}")
            if trouble != told or connections < self.connections:
                logger.warning(told := trouble)
            delay = 0.1 if time.monotonic() - started > 10 else min(2 * delay, 5)
            await asyncio.sleep(delay)
            while self._inbox_bytes >= MAX_INBOX_BYTES:
                self._room.clear()
                await self._room.wait()

    async def take(self, most: int) -> list[Delivery]:
        """The oldest deliveries. There are none only after `finish`."""
        while not self._inbox and not self._finishing:
            self._filled.clear()
            await self._filled.wait()
        taken = [self._inbox.popleft() for _ in range(min(most, len(self._inbox)))]
        self._inbox_bytes -= sum(delivery.size for delivery in taken)
        self._room.set()
        if self._paused and self._client:
            self._paused = False
            self._loop.add_reader(self._socket, self._read)
            self._loop.call_soon(self._read)
        return taken

    def ack(self, deliveries: Sequence[Delivery]) -> None:
        """What came over a lost connection is acked when the broker repeats it."""
        for delivery in deliveries:
            if delivery.packet is not None and delivery.connection is self._client:
                self._unacked.pop(delivery.packet, None)
                delivery.connection.ack(delivery.packet, 1)

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """With QoS 0. Waits while the broker is away or not reading."""
        while not self._writable.is_set():
            await self._writable.wait()
        assert self._client is not None
        self._client.publish(topic, payload, retain=retain and self.retains)

    def finish(self) -> None:
        """Leave whatever comes from now on to the broker."""
        self._finishing = True
        self._filled.set()

    async def leave(self) -> None:
        """Hang up once the broker has read every ack: closing a socket with unread input may discard its output."""
        if self._client:
            self._client.unsubscribe(self._client_id)  # no such subscription exists, but the broker has to answer
            await self._echoed.wait()
        if self._client:
            self._client.disconnect()
            self._write()

    async def _converse(self) -> None:
        client = await asyncio.to_thread(self._dial)
        if (connected := client.socket()) is None:
            raise ConnectionResetError("it hung up")
        assert isinstance(connected, socket.socket)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client, self._socket, self._paused = client, connected, False
        client.on_connect, client.on_subscribe, client.on_message = self._greeted, self._subscribed, self._delivered
        client.on_unsubscribe = lambda *_: self._echoed.set()
        client.on_socket_close = lambda *_: self._let_go()
        client.on_socket_register_write = self._unwritten
        client.on_socket_unregister_write = self._written
        self._lost.clear()
        self._loop.add_reader(connected, self._read)
        self._write()
        full = False
        try:
            while self._client and not self._refusal:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._lost.wait()
                client.loop_misc()
                was_full, full = full, self._paused or len(self._unacked) >= WINDOW
                if full and not was_full:
                    logger.warning("the bridge holds all it can; the broker drops what its own queue cannot take")
        finally:
            self._let_go()
            client.on_socket_close = client.on_socket_unregister_write = None  # paho calls them when it is collected
            connected.close()

    def _dial(self) -> Client:
        address = self._address
        client = Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=None if self._version_5 else False,
            protocol=MQTTv5 if self._version_5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.username_pw_set(address.username, address.password)
        if address.tls:
            client.tls_set_context(address.tls)
        if not self._version_5:
            client.connect(address.host, address.port, KEEPALIVE_SECONDS)
            return client
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval, properties.ReceiveMaximum = SESSION_SECONDS, WINDOW
        client.connect(address.host, address.port, KEEPALIVE_SECONDS, clean_start=False, properties=properties)
        return client

    def _let_go(self) -> None:
        if self._client:
            self._client = None
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._writable.clear()
            self._lost.set()

    def _read(self) -> None:
        for _ in range(PACKETS_AT_ONCE):  # paho reads one packet a call
            if self._client is None:
                return
            if self._inbox_bytes >= MAX_INBOX_BYTES:
                self._paused = True
                self._loop.remove_reader(self._socket)
                return
            before = self._received
            self._client.loop_read()
            if self._received == before:
                break
        if self._client and isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            self._loop.call_soon(self._read)  # what TLS has decrypted already would not wake the loop

    def _write(self) -> None:
        if self._client:
            self._client.loop_write()
        if self._client and self._client.is_connected() and not self._client.want_write():
            self._writable.set()
        else:
            self._writable.clear()

    def _unwritten(self, *_: object) -> None:
        self._loop.add_writer(self._socket, self._write)

    def _written(self, *_: object) -> None:
        self._loop.remove_writer(self._socket)

    def _greeted(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, granted: Any) -> None:
        if reason.is_failure:
            if str(reason) not in _PASSING:
                old = str(reason) == "Unsupported protocol version"
                way_out = "try --protocol 3.1.1" if old else "check the user in --broker and SENSORFIT_MQTT_PASSWORD"
                self._refusal = f"refused the connection ({reason}); {way_out}"
            return
        if not flags.session_present:
            self._unacked.clear()
            if self.connections:
                logger.warning("the broker has lost the bridge's session, and any messages that it held")
        self.connections += 1
        self.retains = bool(getattr(granted, "RetainAvailable", True))
        options = SubscribeOptions(qos=1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        client.subscribe(
            [(each, options) for each in self._filters] if self._version_5 else [(each, 1) for each in self._filters]
        )

    def _subscribed(self, _client: Client, _data: Any, _packet: int, reasons: list[ReasonCode], _: Any) -> None:
        for topic, reason in zip(self._filters, reasons, strict=False):
            if reason.is_failure:
                self._refusal = f"refused the subscription to {topic!r} ({reason})"
                return
            if reason.value == 0:
                logger.warning("the broker grants only QoS 0 on %r, so messages can be lost", topic)
        logger.info("subscribed to %s at %s as %s", ", ".join(self._filters), self._address, self._client_id)

    def _delivered(self, client: Client, _: Any, message: MQTTMessage) -> None:
        self._received += 1
        if self._finishing:
            return
        topic, payload, packet = message.topic, bytes(message.payload), message.mid if message.qos else None
        earlier = self._unacked.get(message.mid) if message.dup else None
        repeat = earlier is not None and (earlier.topic, earlier.payload) == (topic, payload)
        delivery = Delivery(topic, payload, time.time_ns() // 10**6, not (repeat or message.retain), packet, client)
        if packet is not None:
            self._unacked[packet] = delivery
        self._inbox.append(delivery)
        self._inbox_bytes += delivery.size
        self._filled.set()
