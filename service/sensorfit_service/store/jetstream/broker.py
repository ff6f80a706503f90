"""A connection to NATS, with the library's errors turned into ours."""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.settings import Nats
from sensorfit_service.store import StoreError

T = TypeVar("T")
Listener = Callable[[Msg], Awaitable[None]]

CONNECT_SECONDS = 20
ANSWER_SECONDS = 2.0
ELECTION_SECONDS = 11.0
"""How long a call is tried again. The brokers take up to 9 s to replace a leader."""
OFFLINE_SECONDS = 3.0
"""With no broker at all for this long, nothing is tried again."""
RETRY_SECONDS = 0.1
MAX_PART_BYTES = 2**20
HEADER_BYTES = 512
"""Headers count towards the broker's payload limit."""

_LOST_RACE = (10071, 10164)
_NO_LEADER = 10008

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


class Broker:
    def __init__(self, settings: Nats, purpose: str) -> None:
        self._settings, self._purpose = settings, purpose
        self._client = Client()
        self._listeners: dict[str, Listener] = {}
        self._lost_at, self._trouble = 0.0, "no answer"
        self._wanted = False
        self._first_attempt: asyncio.Timeout | None = None
        self._renewing: asyncio.Task[None] | None = None

    @property
    def part_bytes(self) -> int:
        """The most to put in one message."""
        return min(self._client.max_payload, MAX_PART_BYTES) - HEADER_BYTES

    @property
    def offline(self) -> bool:
        return not self._client.is_connected and time.monotonic() - self._lost_at > OFFLINE_SECONDS

    async def connect(self) -> None:
        """Wait for a broker that is still starting, but not for one that turns these credentials down."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as self._first_attempt:
                await self._connect()
        except (nats.errors.Error, OSError) as error:
            cause = self._trouble if isinstance(error, TimeoutError) else error
            raise StoreError(f"cannot connect to NATS ({cause}); check --nats and its options") from None
        finally:
            self._first_attempt = None
        self._wanted = True

    async def close(self) -> None:
        was_open, self._wanted = self._wanted, False
        if self._renewing:
            self._renewing.cancel()
        with suppress(OSError):  # a timeout too: a broker that hangs takes no last bytes
            async with asyncio.timeout(ANSWER_SECONDS):
                if was_open:
                    await self._client.close()

    async def jetstream(self, call: Callable[[nats.js.JetStreamContext], Awaitable[T]]) -> T:
        with self._translated():
            return await call(self._client.jetstream(timeout=ANSWER_SECONDS))

    async def request(self, subject: str, payload: bytes) -> bytes:
        with self._translated():
            return (await self._client.request(subject, payload, ANSWER_SECONDS)).data

    async def tell(self, subject: str, payload: bytes = b"") -> None:
        """Publish something that may be lost."""
        with suppress(nats.errors.Error):
            await self._client.publish(subject, payload)

    async def subscribe(self, subject: str, listener: Listener) -> Subscription:
        with self._translated():
            return await self._client.subscribe(subject, cb=listener)

    async def listen(self, subject: str, listener: Listener) -> None:
        """Subscribe until `close`."""
        self._listeners[subject] = listener
        await self.subscribe(subject, listener)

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

    @contextmanager
    def _translated(self) -> Iterator[None]:
        if not self._client.is_connected:
            raise Unreached("no NATS server can be reached")
        task = asyncio.current_task()
        assert task is not None
        cancelling = task.cancelling()
        try:
            yield
        except nats.js.errors.APIError as error:
            if error.err_code in (None, _NO_LEADER):
                raise Unreached("JetStream has no leader, or is not enabled") from None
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

    async def _connect(self) -> None:
        for file in (self._settings.credentials, self._settings.ca, self._settings.cert, self._settings.key):
            if file:
                file.stat()  # the libraries would not name it
        await self._client.connect(
            [url.strip() for url in self._settings.urls.split(",")],
            name=f"sensorfit {self._purpose}",
            user_credentials=self._settings.credentials,
            tls=_tls_context(self._settings),
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=1,
            max_outstanding_pings=3,
            pending_size=0,  # nothing is kept to be sent after a reconnect
            error_cb=self._on_error,
            disconnected_cb=self._on_disconnected,
            closed_cb=self._on_closed,
        )

    async def _on_error(self, error: Exception) -> None:
        trouble = str(error) or type(error).__name__
        refused = isinstance(error, ssl.SSLCertVerificationError) or "authorization violation" in trouble.lower()
        if refused and self._first_attempt and not self._first_attempt.expired():
            self._first_attempt.reschedule(0)
        if self._wanted and (refused or self._client.is_connected) and trouble != self._trouble:
            logger.warning("NATS connection for %s: %s", self._purpose, trouble)
        self._trouble = trouble

    async def _on_disconnected(self) -> None:
        self._lost_at = time.monotonic()

    async def _on_closed(self) -> None:
        """The library reconnects by itself, except after a broker has sent it an error."""

        async def renew() -> None:
            self._client = Client()
            await self._connect()
            for subject, listener in self._listeners.items():
                await self._client.subscribe(subject, cb=listener)

        if self._wanted:
            logger.warning("NATS closed the connection for %s: %s", self._purpose, self._client.last_error)
            self._renewing = asyncio.create_task(renew())


def _tls_context(settings: Nats) -> ssl.SSLContext | None:
    """None leaves it to the address and the broker, and trusts the system's authorities."""
    if not (settings.ca or settings.cert):
        return None
    context = ssl.create_default_context(cafile=settings.ca)
    if settings.cert:
        context.load_cert_chain(settings.cert, settings.key, password="")
    return context
