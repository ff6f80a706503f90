"""A network's log as its writer sees it: appending, and knowing when a snapshot should take its place."""

import asyncio
import logging
import time
from collections.abc import Callable

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.runtime.instruments import COMMIT_SECONDS, STORE_FAILURES
from sensorfit_service.store import Fenced, Log

LOG_BYTES = 16 * 2**20
REPLAY_SECONDS = 1.0
"""A snapshot replaces the log when that is this large, or would take this long to replay."""
LOG_PER_SNAPSHOT = 8
"""A large network waits until its log is this many times its snapshot, so that those stay a small part of its work."""
READ_SECONDS = 2e-4
"""About what it takes to read an entry back."""

logger = logging.getLogger("sensorfit")


class Journal:
    def __init__(self, name: str, log: Log) -> None:
        self.log = log
        self.fenced: Fenced | None = None
        """Set once this writer may write no more."""
        self.replay_seconds = 0.0
        """The writer adds what each entry took to apply."""
        self._name = name
        self._bytes = 0
        self._most_bytes, self._most_seconds = LOG_BYTES, REPLAY_SECONDS

    @property
    def long(self) -> bool:
        return self._bytes > self._most_bytes or self.replay_seconds > self._most_seconds

    async def append(self, record: bytes) -> None:
        try:
            with COMMIT_SECONDS.time():
                await self.log.append(record)
        except Unavailable as error:
            self._note(error)
            raise
        self._bytes += len(record)
        self.replay_seconds += READ_SECONDS

    async def compact(self, take_snapshot: Callable[[], bytes]) -> None:
        """Replace the log with a snapshot. If the store cannot, the log stays, and grows as long again first."""
        if not self._bytes or self.fenced:
            return
        started = time.monotonic()
        snapshot = await asyncio.to_thread(take_snapshot)
        try:
            await self.log.compact(snapshot)
        except Unavailable as error:
            self._note(error)
        self._most_bytes = max(LOG_BYTES, LOG_PER_SNAPSHOT * len(snapshot))
        self._most_seconds = max(REPLAY_SECONDS, LOG_PER_SNAPSHOT * (time.monotonic() - started))
        self._bytes, self.replay_seconds = 0, 0.0

    def _note(self, error: Unavailable) -> None:
        STORE_FAILURES.inc()
        logger.warning("network %r: %s", self._name, error)
        if isinstance(error, Fenced):
            self.fenced = error
