"""A server's lease: a message that it keeps renewing, in a stream that forgets old messages."""

import asyncio
import logging
import math
import re
import secrets
import socket
import time
from collections.abc import Callable

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.store.jetstream.broker import Broker
from sensorfit_service.store.jetstream.stream import Stream

LEASE_SECONDS = 4.0
RENEW_SECONDS = 0.5
STEADY_SECONDS = 1.5

_READY = "=ready"

logger = logging.getLogger("sensorfit")


class Lease:
    def __init__(self, broker: Broker, is_ready: Callable[[], bool]) -> None:
        host = re.sub(r"[^A-Za-z0-9-]", "-", socket.gethostname().partition(".")[0])[-20:]
        self.server = f"{host}-{secrets.token_hex(4)}"
        """The name of this run of this server."""
        self.stream = Stream(broker, "servers")
        self.since = self._until = -math.inf
        """When the lease was last taken after it had run out."""
        self.full_until = -math.inf
        self._is_ready = is_ready

    @property
    def overdue_seconds(self) -> float:
        return time.monotonic() - self._until

    @property
    def held(self) -> bool:
        return self.overdue_seconds < 0

    @property
    def steady(self) -> bool:
        """Whether this server may judge the others. After an outage of the brokers they all need time to renew."""
        return self._until - LEASE_SECONDS - self.since >= STEADY_SECONDS and self.held

    async def take(self) -> None:
        await self.stream.create(max_age=LEASE_SECONDS, max_msgs_per_subject=1)
        await self.stream.broker.insist(self._renew)

    async def keep(self) -> None:
        warned = False
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            try:
                await self._renew()
            except Unavailable as error:
                if not self.held and not warned:
                    logger.warning("the lease has run out, and this server's networks take no new requests: %s", error)
                    warned = True
            else:
                if warned:
                    logger.info("the lease is held again")
                    warned = False

    async def release(self) -> None:
        self._until = -math.inf
        await asyncio.gather(self.stream.forget(self.server), self.stream.forget(self.server + _READY))

    async def holders(self) -> dict[str, bool]:
        """Every server with a lease, and whether its kernels are compiled and it has memory to spare."""
        topics = await self.stream.topics()
        return {server: server + _READY in topics for server in (topic.removesuffix(_READY) for topic in topics)}

    async def _renew(self) -> None:
        sent = time.monotonic()  # the broker counts from later, so the lease runs out here first
        await self.stream.append(self.server + _READY * (self._is_ready() and sent > self.full_until), b"")
        if not self.held:
            self.since = sent
        self._until = sent + LEASE_SECONDS
