"""A network's log and pages as its writer sees them: appending, saving, and when a snapshot should replace the log."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import Check, Unpacker, chunks
from sensorfit_service.runtime.instruments import COMMIT_SECONDS, STORE_FAILURES
from sensorfit_service.store import Fenced, Log

LOG_BYTES = 16 * 2**20
REPLAY_SECONDS = 1.0
"""A snapshot replaces the log when that is this large, or would take this long to replay."""
LOG_PER_SNAPSHOT = 8
"""A large network waits until its log is this many times its snapshot, so that those stay a small part of its work."""
READ_SECONDS = 2e-4
"""About what it takes to read an entry back."""
UNSAVED_BYTES = 32 * 2**20
"""With more than this in pages that wait for the store, samples wait too, or are refused if it takes none."""
COPY_BYTES = 64 * 2**20
"""A snapshot up to this size is copied, so that ingest can go on while it is stored."""
RETRY_SECONDS = 1.0

logger = logging.getLogger("sensorfit")


class Journal:
    def __init__(self, name: str, log: Log) -> None:
        self.log = log
        self.fenced: Fenced | None = None
        """Set once this writer may write no more."""
        self.replay_seconds = 0.0
        """The writer adds what each entry took to apply."""
        self.stored: set[str] = set()
        """The pages in the store."""
        self._name = name
        self._bytes = 0
        self._most_bytes, self._most_seconds = LOG_BYTES, REPLAY_SECONDS
        self._saving: asyncio.Task[None] | None = None
        self._compacting: asyncio.Task[bool] | None = None
        self._trouble: Unavailable | None = None
        self._retry_at = 0.0
        self._readers = 0

    @property
    def long(self) -> bool:
        return self._bytes > self._most_bytes or self.replay_seconds > self._most_seconds

    async def last_snapshot(self, check: Check | None = None) -> Engine:
        unpacker = Unpacker(check)
        async for chunk in self.log.snapshot():
            unpacker.feed(chunk)
        return self.attach(await asyncio.to_thread(Engine.from_state, self._name, *unpacker.result()))

    def attach(self, engine: Engine) -> Engine:
        engine.record.shelf.fetch = self.log.pages.fetch
        return engine

    async def append(self, record: bytes) -> None:
        started = time.perf_counter()
        with self._noting_failure():
            await self.log.append(record)
        COMMIT_SECONDS.observe(time.perf_counter() - started)
        self.count(record)

    def count(self, record: bytes) -> None:
        self._bytes += len(record)
        self.replay_seconds += READ_SECONDS

    def hasten(self) -> None:
        """Have a snapshot taken now, so that the pages which the record has let go are removed."""
        self._most_bytes = 0

    def save_pages(self, engine: Engine) -> None:
        """Begin to store the engine's new pages, beside whatever else goes on."""
        unsaved = engine.record.shelf.unsaved
        if unsaved and not self._saving and time.monotonic() >= self._retry_at:
            self._saving = asyncio.create_task(self._save(unsaved))

    async def keep_up(self, engine: Engine) -> None:
        """Wait while too many pages are unsaved. Raises `Unavailable` if the store takes none."""
        unsaved = engine.record.shelf.unsaved
        if unsaved and sum(map(len, list(unsaved.values()))) > UNSAVED_BYTES:
            await self._saved(engine)

    @contextmanager
    def reading_pages(self) -> Iterator[None]:
        """Keep every page meanwhile, for a reader of the record as it is now, unless the disk needs the room."""
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1

    async def compact(self, engine: Engine, urgent: bool = False, wait: bool = True) -> bool:
        """Replace the log with a snapshot. If the store cannot, the log stays, and grows as long again first.

        Unless it is to `wait`, it may return once the snapshot is taken, and store that beside later entries.
        """
        await self.close()
        if self.fenced:
            return False
        unused = self.stored - engine.record.keys() if urgent or not self._readers else set()
        if not self._bytes:
            await self.drop_pages(unused)
            return True
        self._most_bytes, self._most_seconds = 2 * self._bytes + LOG_BYTES, 2 * self.replay_seconds + REPLAY_SECONDS
        try:
            self._retry_at = 0
            await self._saved(engine)
        except Unavailable:
            return False
        started, (fields, arrays) = time.monotonic(), await asyncio.to_thread(engine.state)
        size, covered = sum(array.nbytes for array in arrays.values()), (self._bytes, self.replay_seconds)
        mark = None if wait or size > COPY_BYTES else self.log.mark()
        snapshot = chunks(fields, arrays) if mark is None else await asyncio.to_thread(list, chunks(fields, arrays))

        async def replace() -> bool:
            try:
                with self._noting_failure():
                    await self.log.compact(snapshot, mark)
            except Unavailable:
                return False
            self._bytes, self.replay_seconds = self._bytes - covered[0], self.replay_seconds - covered[1]
            self._most_bytes = max(LOG_BYTES, LOG_PER_SNAPSHOT * size)
            self._most_seconds = max(REPLAY_SECONDS, LOG_PER_SNAPSHOT * (time.monotonic() - started))
            await self.drop_pages(unused)
            return True

        if mark is None:
            return await replace()
        self._compacting = asyncio.create_task(replace())
        return True

    async def drop_pages(self, keys: set[str]) -> None:
        with suppress(Unavailable):  # they go with the next snapshot
            await self.log.pages.drop(keys)
            self.stored -= keys

    async def close(self) -> None:
        """Wait for what is being stored beside the log."""
        if tasks := [task for task in (self._saving, self._compacting) if task]:
            await asyncio.gather(*tasks)
        self._compacting = None

    async def _saved(self, engine: Engine) -> None:
        self.save_pages(engine)
        if self._saving:
            await self._saving
        if self._trouble and engine.record.shelf.unsaved:
            raise self._trouble.with_traceback(None)

    async def _save(self, unsaved: dict[str, bytes]) -> None:
        try:
            while pages := unsaved.copy():
                for key, page in pages.items():
                    self.stored.add(key)
                    with self._noting_failure():
                        await self.log.pages.put(key, page)
                    unsaved.pop(key, None)
            self._trouble = None
        except Unavailable as error:
            self._trouble, self._retry_at = error, time.monotonic() + RETRY_SECONDS
        finally:
            self._saving = None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            STORE_FAILURES.inc()
            logger.warning("network %r: %s", self._name, error)
            if isinstance(error, Fenced):
                self.fenced = error
            raise
