"""A lasting session with an MQTT broker, over as many connections as it takes."""

import asyncio
import logging
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zlib import crc32

from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from sensorfit.bridges.connection import SESSION_SECONDS, WINDOW, Connection, dial, properties
from sensorfit.bridges.inbox import Delivery, Inbox
from sensorfit.bridges.outgoing import Outgoing
from sensorfit.bridges.plan import Plan
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.protocol.errors import SensorfitError

BEAT_SECONDS = 0.5
BURST, CALM = 1000, 25
"""Mosquitto writes nothing to a socket that is 1,000 packets behind, and keeps the rest for the next connection.

So the bridge connects again after a burst of that many, which ends with the first beat that has only a few, or
a tenth of its peak.
"""
ONLINE, OFFLINE = b"online", b"offline"

_PASSING = ("Server unavailable", "Server busy", "Connection rate exceeded", "Quota exceeded")
_LARGEST_IDENTIFIER = 268_435_455

logger = logging.getLogger("sensorfit")


class Broker:
    def __init__(self, plan: Plan, state: State, tally: Tally) -> None:
        self._address, self._client_id, self._version_5 = plan.address, plan.session, plan.version_5
        self._filters, self._status_topic = plan.filters, f"{plan.prefix}/availability"
        self._state, self._tally = state, tally
        self._unrecorded = [None] if plan.client_id else []  # None is any filter; a default id follows from its own
        self.inbox, self.outgoing = Inbox(state), Outgoing(tally)
        self._connection: Connection | None = None
        self._refusal: Exception | None = None
        self._echoes: dict[int, int] = {}  # by packet id, the echo's number
        self._subscriptions: dict[int, str] = {}  # by packet id, the filters that await an answer
        self._answered = asyncio.Event()
        self.status = ONLINE
        self._leaving = self._fetching = self._told_subscribed = False
        self.connections = 0
        """How many have been made."""
        self.resumed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """Whether the first found a session, in which a backlog may wait."""

    async def run(self) -> None:
        """Stay connected until `leave`. Raises when the broker refuses for good."""
        delay, told = 0.1, ""
        while True:
            started, connections = time.monotonic(), self.connections
            try:
                await self._converse()
                trouble = self._why_lost(greeted=connections < self.connections)
            except ssl.SSLCertVerificationError as error:
                raise SensorfitError(f"cannot trust {self._address}: {error.verify_message}; see --ca") from None
            except OSError as error:
                trouble = f"cannot reach {self._address}: {error}; trying again"
            if self._refusal:
                raise self._refusal
            if self._leaving:
                return
            if not self._fetching:
                if trouble != told or connections < self.connections:
                    logger.warning(told := trouble)
                delay = 0.1 if time.monotonic() - started > 10 else min(2 * delay, 5)
                await asyncio.sleep(delay)
            await self.inbox.room.wait()

    def announce(self, status: bytes) -> None:
        self.status = status
        self.outgoing.put([(self._status_topic, status)], retain=True)

    def ack(self, deliveries: Sequence[Delivery]) -> None:
        self.inbox.ack(deliveries)
        if self._connection and self.inbox.unconfirmed >= BURST:  # every commit writes all receipts
            self._echo(self._connection)

    async def leave(self) -> None:
        self._leaving = True
        if connection := self._connection:
            self.announce(OFFLINE)
            await self.outgoing.taken()
            await self._part(connection)

    async def _converse(self) -> None:
        self._told_subscribed &= self._fetching
        self._fetching = False
        will = self._status_topic, OFFLINE, 0, self.outgoing.retains
        client = await asyncio.to_thread(dial, self._address, self._client_id, self._version_5, will)
        connection = Connection(client, lambda message: self.inbox.put(message, connection))
        client.on_connect, client.on_subscribe, client.on_unsubscribe = self._greeted, self._subscribed, self._echoed
        self._connection = connection
        try:
            await self._keep(connection)
        finally:
            self._connection = None
            connection.close()
            self.inbox.disconnected()
            self.outgoing.disconnected()
            self._echoes.clear()
            self._subscriptions.clear()

    async def _keep(self, connection: Connection) -> None:
        burst, peak, counted = 0, 0, self.inbox.packets
        while not connection.lost.is_set() and not self._refusal:
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS):
                    await connection.lost.wait()
            connection.client.loop_misc()
            self._state.commit()
            if self.inbox.unconfirmed:
                self._echo(connection)
            if connection.paused or self.inbox.unacked >= WINDOW:
                self._tally.once("the bridge holds all it can", "the broker drops what its own queue cannot take")
            count, counted = self.inbox.packets - counted, self.inbox.packets
            if count > max(CALM, peak / 10) or self.inbox.unacked:
                burst, peak = burst + count, max(peak, count)
            elif burst < BURST:
                burst = peak = 0
            elif not self._leaving:
                self._fetching = True
                with suppress(TimeoutError):
                    async with asyncio.timeout(10 * BEAT_SECONDS):
                        await self._part(connection)
                return

    def _echo(self, connection: Connection) -> None:
        """The broker answers after it has read all that came before."""
        _, packet = connection.client.unsubscribe(self._client_id)  # no such subscription exists
        if packet is not None:
            self._echoes[packet] = self.inbox.echoes
            self.inbox.echoes += 1

    async def _part(self, connection: Connection) -> None:
        """Hang up once the broker has read every ack: closing a socket with unread input may discard its output."""
        self._answered.clear()
        self._echo(connection)
        await self._answered.wait()
        connection.hang_up()

    def _why_lost(self, greeted: bool) -> str:
        if greeted:
            return "lost the connection to the broker; is it down, or has another bridge this --client-id?"
        guesses = ["if it has no MQTT 5, give --protocol 3.1.1"] * self._version_5
        guesses += [] if self._address.tls else ["if that port takes TLS, write mqtts://"]
        return "; ".join([f"{self._address} hung up before it accepted the bridge", *guesses, "trying again"])

    def _refuse(self, cause: str) -> None:
        self._refusal = SensorfitError(f"{self._address} {cause}")

    def _greeted(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, granted: Any) -> None:
        if str(reason) == "Retain not supported" and self.outgoing.retains:
            self.outgoing.retains, self._fetching = False, True
        elif str(reason) == "Unsupported protocol version":
            self._refuse(f"refused the connection ({reason}); try --protocol 3.1.1")
        elif reason.is_failure and str(reason) not in _PASSING:
            self._refuse(f"refused the connection ({reason}); check the user in --broker and SENSORFIT_MQTT_PASSWORD")
        if reason.is_failure:
            return
        if not flags.session_present and (self.connections or self._state.get("filters")):
            logger.warning("the broker has lost the bridge's session, and any messages that it held")
        if (seconds := getattr(granted, "SessionExpiryInterval", SESSION_SECONDS)) < SESSION_SECONDS:
            self._tally.once(
                f"the broker keeps the bridge's session for only {seconds:,} s",
                "messages are lost when the bridge is away for longer; raise the broker's session expiry",
            )
        self.connections += 1
        if not self.resumed.done():
            self.resumed.set_result(flags.session_present)
        identifiers = self._version_5 and getattr(granted, "SubscriptionIdentifierAvailable", True)
        self._subscribe(client, flags.session_present, identifiers)
        self.outgoing.connected(client, granted)
        self.announce(self.status)

    def _subscribe(self, client: Client, resumed: bool, identifiers: bool) -> None:
        """A session keeps the subscriptions of earlier commands, and each would bring a copy of a message.

        Those on record are ended. Until they are, or where the record is lost, identifiers tell the copies apart.
        """
        earlier = self._state.get("filters", self._unrecorded) if resumed else []
        stale = [each for each in earlier if each not in self._filters]
        self._state.put("filters", [*stale, *self._filters])
        self._state.commit()
        options = SubscribeOptions(qos=1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        for each in self._filters:
            identifier = {"SubscriptionIdentifier": crc32(each.encode()) % _LARGEST_IDENTIFIER + 1}
            marks = properties(PacketTypes.SUBSCRIBE, **identifier) if stale and identifiers else None
            _, packet = client.subscribe([(each, options if self._version_5 else 1)], properties=marks)  # type: ignore[arg-type]
            self._subscriptions[packet or 0] = each
        if known := list(filter(None, stale)):
            client.unsubscribe(known)

    def _subscribed(self, _client: Client, _data: Any, packet: int, reasons: list[ReasonCode], _: Any) -> None:
        topic = self._subscriptions.pop(packet)
        self.inbox.subscribed()
        if reasons[0].is_failure:
            self._refuse(f"refused the subscription to {topic!r} ({reasons[0]})")
        elif reasons[0].value == 0:
            self._tally.once("the broker grants only QoS 0, so messages can be lost", repr(topic))
        if not self._subscriptions and not self._refusal and not self._told_subscribed:
            self._told_subscribed = True
            logger.info("subscribed to %s at %s as %s", ", ".join(self._filters), self._address, self._client_id)

    def _echoed(self, _client: Client, _data: Any, packet: int, *_: Any) -> None:
        if (echo := self._echoes.pop(packet, None)) is None:  # the answer about the stale subscriptions
            self._state.put("filters", [each for each in self._state.get("filters") if each in (None, *self._filters)])
            return
        self.inbox.confirm(echo)
        if echo == self.inbox.echoes - 1:
            self._answered.set()
