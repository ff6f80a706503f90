"""One connection to an MQTT broker. paho-mqtt does the protocol, driven by the event loop."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from sensorfit.bridges.address import Address

WINDOW = 60_000
"""How many unacked messages the broker may send. With Mosquitto's own 20, a short outage would overflow its queue."""
SESSION_SECONDS = 30 * 86400
KEEPALIVE_SECONDS = 30
PACKETS_AT_ONCE = 500


def properties(packet_type: int, **values: int) -> Properties:
    made = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


def dial(address: Address, client_id: str, version_5: bool, will: tuple[str, bytes, int, bool]) -> Client:
    """Blocks until the socket is open, and asks for a lasting session."""
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if version_5 else False,
        protocol=MQTTv5 if version_5 else MQTTv311,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    client.max_inflight_messages = 0  # paho's bound is fixed before the broker has named its own
    client.username_pw_set(address.username, address.password)
    client.will_set(*will)
    if address.tls:
        client.tls_set_context(address.tls)
    if version_5:
        asked = properties(PacketTypes.CONNECT, SessionExpiryInterval=SESSION_SECONDS, ReceiveMaximum=WINDOW)
        client.connect(address.host, address.port, KEEPALIVE_SECONDS, clean_start=False, properties=asked)
    else:
        client.connect(address.host, address.port, KEEPALIVE_SECONDS)
    return client


class Connection:
    """Reads and writes a dialled client's socket until it is `lost`."""

    def __init__(self, client: Client, deliver: Callable[[MQTTMessage], None]) -> None:
        if not isinstance(connected := client.socket(), socket.socket):
            raise ConnectionResetError("it hung up")
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client, self._socket, self._deliver = client, connected, deliver
        self._loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self.paused = False
        self._messages = 0
        client.on_message = self._delivered
        client.on_socket_close = lambda *_: self._let_go()
        client.on_socket_register_write = self._unwritten
        client.on_socket_unregister_write = self._written
        self._loop.add_reader(connected, self._read)
        self._unwritten()

    def pause(self) -> None:
        self.paused = True
        self._loop.remove_reader(self._socket)

    def resume(self) -> None:
        if self.paused and not self.lost.is_set():
            self.paused = False
            self._loop.add_reader(self._socket, self._read)
            self._loop.call_soon(self._read)

    def hang_up(self) -> None:
        if not self.lost.is_set():
            self.client.disconnect()
            self.client.loop_write()
        self._let_go()

    def close(self) -> None:
        self._let_go()
        self.client.on_socket_close = self.client.on_socket_unregister_write = None  # paho calls them when collected
        self._socket.close()

    def _let_go(self) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)

    def _read(self) -> None:
        for _ in range(PACKETS_AT_ONCE):  # paho reads one packet a call
            if self.paused or self.lost.is_set():
                return
            before = self._messages
            self.client.loop_read()
            if self._messages == before:
                break
        if not self.lost.is_set() and isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            self._loop.call_soon(self._read)  # what TLS has decrypted already would not wake the loop

    def _delivered(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._messages += 1
        self._deliver(message)

    def _unwritten(self, *_: object) -> None:
        if not self.lost.is_set():
            self._loop.add_writer(self._socket, self.client.loop_write)

    def _written(self, *_: object) -> None:
        if not self.lost.is_set():
            self._loop.remove_writer(self._socket)
