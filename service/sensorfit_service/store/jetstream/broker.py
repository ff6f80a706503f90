"""Requests to NATS, with the library's errors turned into ours."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TypeVar

import nats.errors
import nats.js.errors

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.settings import Nats
from sensorfit_service.store.jetstream.connection import Connection

T = TypeVar("T")

ANSWER_SECONDS = 2.0
ELECTION_SECONDS = 11.0
"""How long a call is tried again. The brokers take up to 9 s to replace a leader."""
OFFLINE_SECONDS = 3.0
"""With no broker at all for this long, nothing is tried again."""
RETRY_SECONDS = 0.1
MAX_PART_BYTES = 2**20
HEADER_BYTES = 512
"""Kept free for headers, which count towards the broker's payload limit, and for what a part's framing adds."""
BULK_BYTES = 2**15
BULK_AT_ONCE = 8
"""Calls that move more wait their turn, before their time starts to count. Otherwise many busy networks would time
each other out, and a broker drops a connection for which it holds 64 MiB."""

_LOST_RACE = (10071, 10164)
_NOT_NOW = (None, 10008, 10009, 10118, 10167)  # no responder, no leader, not the leader, stream offline, too busy

logger = logging.getLogger("sensorfit")


class Unreached(Unavailable):
    """Nobody took the request, so it had no effect."""


class Unanswered(Unavailable):
    """The request may have had its effect, or may have it yet."""


class Refused(Unavailable):
    """JetStream said no. Its reason is `details["nats_code"]`."""


class LostRace(Refused):
    """The stream does not end where the writer expected."""


class Missing(Refused):
    """There is no such stream or message."""


class Broker(Connection):
    def __init__(self, settings: Nats, purpose: str) -> None:
        super().__init__(settings, purpose)
        self._bulk = asyncio.Semaphore(BULK_AT_ONCE)

    @property
    def part_bytes(self) -> int:
        """The most to put in one message."""
        return min(self.client.max_payload, MAX_PART_BYTES) - HEADER_BYTES

    @property
    def offline(self) -> bool:
        return self.down_seconds > OFFLINE_SECONDS

    async def jetstream(self, call: Callable[[nats.js.JetStreamContext], Awaitable[T]], size: int = 0) -> T:
        """`size` is the most bytes that the call moves."""
        async with self._calling(size):
            return await call(self.client.jetstream(timeout=ANSWER_SECONDS))

    async def request(self, subject: str, payload: bytes) -> bytes:
        async with self._calling(len(payload)):
            return (await self.client.request(subject, payload, ANSWER_SECONDS)).data

    async def doubt_about_syncs(self) -> str | None:
        """Why the broker may ack a write that is not on its disk, as far as it lets that be known."""
        if self.outdated:
            return "nats-server before 2.10 cannot sync every write"
        try:  # only an account that is given this service of the system account has an answer
            reply = json.loads(await self.request("$SYS.REQ.SERVER.PING.VARZ", b""))
            if not reply["data"]["jetstream"]["config"].get("sync_always"):
                return f"NATS server {reply['server']['name']} lacks `sync_interval: always`"
        except (Unavailable, KeyError):
            logger.info("NATS does not show this account its settings; see that they have `sync_interval: always`")
        return None

    async def tell(self, subject: str, payload: bytes = b"") -> None:
        """Publish something that may be lost."""
        with suppress(nats.errors.Error):
            await self.client.publish(subject, payload)

    async def insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call that is safe to repeat, for as long as an election may take."""
        deadline = time.monotonic() + ELECTION_SECONDS
        while True:
            try:
                return await attempt()
            except (Unreached, Unanswered):
                if self.offline or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    @asynccontextmanager
    async def _calling(self, size: int) -> AsyncIterator[None]:
        task = asyncio.current_task()
        assert task is not None
        cancelling = task.cancelling()
        try:
            async with self._bulk if size > BULK_BYTES else nullcontext():
                if not self.client.is_connected:
                    raise Unreached("no NATS server can be reached")
                yield
        except nats.js.errors.APIError as error:
            if error.err_code in _NOT_NOW:
                raise Unreached(error.description or "JetStream has no leader, or is not enabled") from None
            kind = LostRace if error.err_code in _LOST_RACE else Missing if error.code == 404 else Refused
            raise kind(f"JetStream refuses: {error.description}", nats_code=error.err_code) from None
        except (nats.errors.NoRespondersError, nats.js.errors.NoStreamResponseError):
            raise Unreached("nothing on NATS takes the request, as while the brokers choose a leader") from None
        except (nats.errors.Error, OSError) as error:
            raise Unanswered(f"NATS did not answer ({error})") from None
        finally:
            # nats-py swallows a cancellation that arrives together with the answer.
            if task.cancelling() > cancelling:
                raise asyncio.CancelledError
