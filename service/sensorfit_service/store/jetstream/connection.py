"""A connection to one of the NATS servers, replaced whenever it is lost.

nats-py's own reconnect is not used. It first waits for the old socket to take its unsent bytes, which a hung or
cut-off broker never does, and it gives up for good after most errors that a broker sends.
"""

import asyncio
import logging
import random
import re
import ssl
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from sensorfit_service.settings import Nats
from sensorfit_service.store import StoreError

Listener = Callable[[Msg], Awaitable[None]]

START_SECONDS = 30.0
"""How long the first connection waits for a broker."""
DIAL_SECONDS = 2.0
PING_SECONDS = 0.75
MISSED_PINGS = 3
POLL_SECONDS = 0.1

logger = logging.getLogger("sensorfit")


class Connection:
    def __init__(self, settings: Nats, purpose: str) -> None:
        self.client = Client()
        self._settings, self._purpose = settings, purpose
        urls = [url.strip() for url in settings.urls.split(",")]
        self._urls = deque(random.sample(urls, len(urls)))
        self._listeners: dict[str, Listener] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._seen_at, self._trouble = 0.0, "no answer"
        self._keeping: asyncio.Task[None] | None = None

    @property
    def down_seconds(self) -> float:
        return 0 if self.client.is_connected else time.monotonic() - self._seen_at

    @property
    def outdated(self) -> bool:
        """Whether the broker is older than 2.10."""
        version = self.client.connected_server_version
        return (version.major, version.minor) < (2, 10)

    async def connect(self) -> None:
        """Wait for a broker that is still starting, but not for one that turns these settings down."""
        deadline, waiting = time.monotonic() + START_SECONDS, False
        while error := await self._dial():
            if _is_refusal(error) or time.monotonic() > deadline:
                raise StoreError(f"cannot connect to NATS ({self._trouble}); check --nats and its options")
            if not waiting:
                logger.info("waiting for NATS: %s", self._trouble)
                waiting = True
            await asyncio.sleep(POLL_SECONDS)
        self._keeping = asyncio.create_task(self._keep())

    async def close(self) -> None:
        keeping, self._keeping = self._keeping, None
        if keeping:
            keeping.cancel()
            await _hang_up(self.client)

    async def listen(self, subject: str, listener: Listener) -> None:
        """Subscribe, on this connection and on those that replace it."""
        self._listeners[subject] = listener
        await self._subscribe(subject)

    async def forget(self, subject: str) -> None:
        self._listeners.pop(subject, None)
        if subscription := self._subscriptions.pop(subject, None):
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _subscribe(self, subject: str) -> None:
        if self.client.is_connected and subject in self._listeners:
            self._subscriptions[subject] = await self.client.subscribe(subject, cb=self._listeners[subject])

    async def _keep(self) -> None:
        reported = ""
        while self._keeping:
            await asyncio.sleep(POLL_SECONDS)
            if self.client.is_connected:
                self._seen_at, reported = time.monotonic(), ""
            elif (error := await self._dial()) and _is_refusal(error) and reported != self._trouble:
                logger.warning("NATS refuses the connection for %s: %s", self._purpose, reported := self._trouble)

    async def _dial(self) -> Exception | None:
        """Try the next address, so that a broker which was just lost comes last."""
        self._urls.rotate()
        client, dialling = Client(), True

        async def on_error(error: Exception) -> None:
            if dialling:  # or the library would go on trying this address
                raise error
            if client.is_connected and not isinstance(error, OSError | nats.errors.StaleConnectionError):
                logger.warning("NATS connection for %s: %s", self._purpose, error)

        try:
            await client.connect(
                **_address(self._urls[0]),
                name=f"sensorfit {self._purpose}",
                user_credentials=_credentials(self._settings),
                tls=_tls_context(self._settings),
                allow_reconnect=False,
                connect_timeout=DIAL_SECONDS,  # type: ignore[arg-type]
                ping_interval=PING_SECONDS,  # type: ignore[arg-type]
                max_outstanding_pings=MISSED_PINGS,
                pending_size=0,  # or a publish to a hung broker would wait for its buffer to empty
                error_cb=on_error,
            )
        except Exception as error:
            self._trouble = str(error) or ("no answer" if isinstance(error, TimeoutError) else type(error).__name__)
            await _hang_up(client)
            return error
        self.client, self._seen_at, dialling = client, time.monotonic(), False
        for subject in list(self._listeners):
            await self._subscribe(subject)
        return None


async def _hang_up(client: Client) -> None:
    with suppress(OSError):  # a timeout too: a broker that hangs takes no last bytes
        async with asyncio.timeout(DIAL_SECONDS):
            await client.close()


def _is_refusal(error: Exception) -> bool:
    """Whether trying again is no use until someone changes a setting."""
    if isinstance(error, ssl.SSLError | FileNotFoundError | PermissionError | nats.errors.SecureConnWantedError):
        return True
    if isinstance(error, nats.errors.Error):
        return any(cause in str(error).lower() for cause in ("authorization violation", "connect url"))
    return not isinstance(error, OSError)


def _address(url: str) -> dict[str, Any]:
    """nats-py would send what an address holds before its @ without decoding it."""
    if not (parts := re.fullmatch(r"(\w+://)?(.*)@(.*)", url)):
        return {"servers": url}
    user, colon, password = map(unquote, parts[2].partition(":"))
    return {"servers": (parts[1] or "") + parts[3]} | (
        {"user": user, "password": password} if colon else {"token": user}
    )


def _credentials(settings: Nats) -> Path | None:
    """nats-py reads for ever in a file that lacks the token."""
    if file := settings.credentials:
        text = file.read_bytes()
        if b"BEGIN NATS USER JWT" not in text or b"BEGIN USER NKEY SEED" not in text:
            raise ValueError(f"{file} is not a NATS credentials file, with a user's JWT and seed")
    return file


def _tls_context(settings: Nats) -> ssl.SSLContext | None:
    """None leaves it to the address and the broker, and trusts the system's authorities."""
    for file in (settings.ca, settings.cert, settings.key):
        if file:
            file.stat()  # the libraries would not name it
    if not (settings.ca or settings.cert):
        return None
    context = ssl.create_default_context(cafile=settings.ca)
    if settings.cert:
        context.load_cert_chain(settings.cert, settings.key, password="")
    return context
