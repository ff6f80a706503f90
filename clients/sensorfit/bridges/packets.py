"""The packets of MQTT 3.1.1 and 5 that a client with QoS 0 and 1 needs, as bytes.

paho-mqtt supplies properties and reason codes. Its client spends 20 µs on a message, several times all our other work.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from paho.mqtt.client import convert_connack_rc_to_reason_code
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from sensorfit.bridges.address import Address

PING, DISCONNECT = b"\xc0\0", b"\xe0\0"
FIRST_FAILURE = 0x80
"""Reason codes from this one on are failures."""

_USER, _PASSWORD, _WILL_RETAINED, _WILL = 0x80, 0x40, 0x20, 0x04
_RESENT, _QOS, _RETAINED = 0x08, 0x06, 0x01
_NOT_OUR_OWN, _NONE_RETAINED = 0x04, 0x20


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    packet: int | None = None
    """What an ack names. A message of QoS 0 has none."""
    resent: bool = False
    subscriptions: list[int] | None = None
    """The identifiers of those that brought it."""


def length_at(data: bytes | bytearray, start: int) -> tuple[int, int]:
    """A length, written seven bits to a byte, and where it ends. Raises IndexError if the data ends first."""
    length = 0
    for place in range(4):
        length |= (data[start + place] & 0x7F) << 7 * place
        if data[start + place] < 0x80:
            return length, start + place + 1
    raise ValueError("a length has more than four bytes")


def _packet(kind: int, flags: int, body: bytes) -> bytes:
    head, length = [kind << 4 | flags], len(body)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + body


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def ack(packet: int) -> bytes:
    return b"\x40\x02" + packet.to_bytes(2)


def reason(kind: int, code: int) -> str:
    try:
        return str(ReasonCode(kind, identifier=code))
    except (KeyError, ValueError):
        return f"code {code}"


class Codec:
    """The packets that differ between the versions, mostly in that 5 has properties."""

    def __init__(self, version_5: bool) -> None:
        self._version_5 = version_5
        self._no_properties = b"\0" * version_5

    def connect(self, address: Address, client_id: str, will: Message, keepalive_seconds: int, **asked: int) -> bytes:
        """Asks for a lasting session."""
        flags = _WILL | _WILL_RETAINED * will.retained
        body = _sized(client_id.encode()) + self._no_properties + _sized(will.topic.encode()) + _sized(will.payload)
        for flag, text in ((_USER, address.username), (_PASSWORD, address.password)):
            if text:
                flags, body = flags | flag, body + _sized(text.encode())
        head = _sized(b"MQTT") + bytes([5 if self._version_5 else 4, flags]) + keepalive_seconds.to_bytes(2)
        return _packet(PacketTypes.CONNECT, 0, head + self._properties(PacketTypes.CONNECT, asked) + body)

    def subscribe(self, packet: int, topic: str, **marks: int) -> bytes:
        """With QoS 1."""
        options = bytes([1 | (_NOT_OUR_OWN | _NONE_RETAINED) * self._version_5])
        body = self._properties(PacketTypes.SUBSCRIBE, marks) + _sized(topic.encode()) + options
        return _packet(PacketTypes.SUBSCRIBE, 2, packet.to_bytes(2) + body)

    def unsubscribe(self, packet: int, topics: Sequence[str]) -> bytes:
        body = self._no_properties + b"".join(_sized(topic.encode()) for topic in topics)
        return _packet(PacketTypes.UNSUBSCRIBE, 2, packet.to_bytes(2) + body)

    def publish(self, packet: int | None, topic: str, payload: bytes, retain: bool) -> bytes:
        """With QoS 1, or without a packet id QoS 0."""
        body = _sized(topic.encode()) + (packet.to_bytes(2) if packet else b"") + self._no_properties + payload
        return _packet(PacketTypes.PUBLISH, (2 if packet else 0) | retain, body)

    def greeting(self, body: bytes) -> tuple[bool, str | None, Any]:
        """Whether a session was there, why the broker refuses if it does, and the properties that it grants."""
        resumed, code = bool(body[0] & 1), body[1]
        if code:  # a broker without version 5 answers in 3.1.1, whose codes are small
            code = code if code >= FIRST_FAILURE else convert_connack_rc_to_reason_code(code).value  # type: ignore[arg-type]
            return resumed, reason(PacketTypes.CONNACK, code), None
        return resumed, None, _read_properties(PacketTypes.CONNACK, body[2:]) if self._version_5 else None

    def message(self, flags: int, body: bytes) -> Message:
        end = 2 + (body[0] << 8 | body[1])
        topic, packet, subscriptions = body[2:end].decode(errors="replace"), None, None
        if flags & _QOS:
            packet, end = body[end] << 8 | body[end + 1], end + 2
        if self._version_5 and body[end]:
            start, end = end, sum(length_at(body, end))
            properties = _read_properties(PacketTypes.PUBLISH, body[start:end])
            subscriptions = getattr(properties, "SubscriptionIdentifier", None)
        else:
            end += self._version_5
        return Message(topic, body[end:], bool(flags & _RETAINED), packet, bool(flags & _RESENT), subscriptions)

    def _properties(self, kind: int, values: dict[str, int]) -> bytes:
        properties: Any = Properties(kind)  # type: ignore[no-untyped-call]
        for name, value in values.items():
            setattr(properties, name, value)
        return bytes(properties.pack()) if self._version_5 else b""


def _read_properties(kind: int, data: bytes) -> Any:
    return Properties(kind).unpack(data)[0]  # type: ignore[no-untyped-call]
