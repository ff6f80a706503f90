"""Our packets, against a real Mosquitto and paho's client."""

import asyncio

import pytest
from paho.mqtt import publish
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from sensorfit.bridges import connection as connections
from sensorfit.bridges.address import Address
from sensorfit.bridges.connection import Connection, Listeners
from sensorfit.bridges.packets import Codec, Message
from tests.links import Link
from tests.mosquitto import needs_mosquitto

SIZES = [0, 1, *range(115, 130), *range(16_370, 16_386), 2**21]
"""Around those at which a packet's length takes another byte."""


def listening(version_5):
    heard = asyncio.Queue()
    listeners = Listeners(*[lambda *event: heard.put_nowait(event)] * 5)
    return Connection(version_5, listeners), heard


async def subscribed(port, version_5):
    connection, heard = listening(version_5)
    await connection.dial(Address("127.0.0.1", port), "ours", Message("will", b"gone", False))
    assert (await heard.get())[1:3] == (False, None)
    assert (connection.subscribe("in/#", SubscriptionIdentifier=300), 1) == await heard.get()
    return connection, heard


@needs_mosquitto
@pytest.mark.parametrize("version_5", [True, False])
def test_messages_of_every_size_pass_both_ways(broker, device, version_5):
    payloads = [bytes([size % 251]) * size for size in SIZES]
    device.listen("out/é")
    device.listen("will")

    async def converse():
        connection, heard = await subscribed(broker.port, version_5)
        for payload in payloads:
            await asyncio.to_thread(device.publish, [("in/é", payload)])
            _, message = await heard.get()
            assert message[:3] == ("in/é", payload, False) and message.subscriptions == ([300] if version_5 else None)
            connection.ack(message.packet)
            assert (connection.publish("out/é", payload, 1, False), 0) == await heard.get()
        described = {"topic": "in/a", "payload": b"7", "properties": Properties(PacketTypes.PUBLISH)}
        described["properties"].UserProperty = "site", "x" * 200
        publish.multiple([described], "127.0.0.1", broker.port, protocol=MQTTv5)
        assert (await heard.get())[1][:4] == ("in/a", b"7", False, None)
        connection.close()
        while len(device.heard) <= len(payloads):
            await asyncio.sleep(0.01)

    asyncio.run(converse())
    assert [message.payload for message in device.heard] == [*payloads, b"gone"]


def test_packets_may_be_cut_anywhere():
    messages = [Message("a", b"x" * size, False, size + 1) for size in (0, 200, 3)]
    stream = b"\x20\x03\0\0\0" + b"".join(Codec(True).publish(each.packet, *each[:3]) for each in messages)
    connection, heard = listening(True)
    for byte in stream:
        connection.data_received(bytes([byte]))
    assert [heard.get_nowait()[1] for _ in range(heard.qsize())] == [False, *messages]


@needs_mosquitto
def test_an_idle_connection_lasts_and_a_silent_broker_is_left(broker, monkeypatch):
    monkeypatch.setattr(connections, "KEEPALIVE_SECONDS", 1)

    async def converse(link):
        connection, _ = await subscribed(link.port, True)
        for beat in range(300):
            link.silent = beat >= 30
            await asyncio.sleep(0.1)
            connection.keep_alive()
            if connection.lost.is_set():
                return link.silent

    with Link(broker.port) as link:
        assert asyncio.run(converse(link))
