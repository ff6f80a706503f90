"""The one connection, which commits whatever all networks have waiting as a group.

SQLite takes a write-ahead log that is damaged or absent for a shorter one. So writes are numbered, and a small file
beside the database has the number of the last that was acked. It is not synced: it may lag, but is never ahead.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.store import StoreError
from sensorfit_service.store.sqlite.opening import WAY_OUT, open_database

BRIEF_BYTES = 2**16
BRIEF_SECONDS = 0.001
"""While commits take less than this, a small one is made on the event loop, which is quicker than handing it over."""
ROWS_AT_ONCE = 256
"""Each statement is a wait for the GIL, so entries are inserted many to one."""

Statement = tuple[str, Sequence[Any]]


class _Write(NamedTuple):
    number: int
    entry: tuple[str, bytes] | None
    statements: Sequence[Statement]
    committed: asyncio.Future[int]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = open_database(path)
        counts = "SELECT max(count, coalesce((SELECT max(position) FROM entries), 0)) FROM writes"
        self._writes: int = self._db.execute(counts).fetchone()[0]
        try:
            self._acked = self._open_count(path.with_suffix(".acked"))
        except StoreError:
            self._db.close()
            raise
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._jobs = 0
        self._waiting: list[_Write] = []
        self._committing = False
        self._usual_seconds = 0.0

    def _open_count(self, path: Path) -> Any:
        try:
            path.touch()
            text = path.read_bytes()
            if (lost := (int(text) if text.isdigit() else 0) - self._writes) > 0:
                raise StoreError(
                    f"{self.path} lacks its last {lost:,} acked writes, since {self.path.name}-wal is damaged or "
                    f"missing, or the database was replaced. Put back the whole folder as it was; or {WAY_OUT}; "
                    f"or remove {path} to go on without them"
                )
            return path.open("r+b", buffering=0)
        except OSError as error:
            raise StoreError(f"cannot open {path}: {error}") from None

    async def query(self, sql: str, *parameters: Any) -> Any:
        try:
            return await self._in_thread(lambda: self._db.execute(sql, parameters).fetchall())
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self.path}: {error}") from None

    def write(self, *statements: Statement, entry: tuple[str, bytes] | None = None) -> asyncio.Future[int]:
        """Run statements or add a network's entry, wholly or not at all. Gives the number, which is its position."""
        loop = asyncio.get_running_loop()
        self._writes += 1
        self._waiting.append(write := _Write(self._writes, entry, statements, loop.create_future()))
        if not self._committing:
            self._committing = True
            loop.call_soon(self._commit_waiting)  # other networks may join it in this turn of the loop
        return write.committed

    async def close(self) -> None:
        while self._committing:
            await self._in_thread(lambda: None)
        await self._in_thread(self._db.close)
        self._thread.shutdown()
        self._acked.close()

    def _commit_waiting(self) -> None:
        group, self._waiting = self._waiting, []
        size = sum([len(write.entry[1]) if write.entry else BRIEF_BYTES for write in group])
        if not self._jobs and size < BRIEF_BYTES and self._usual_seconds < BRIEF_SECONDS:
            self._finish(group, self._commit(group))
        else:
            self._in_thread(self._commit, group).add_done_callback(lambda job: self._finish(group, job.result()))

    def _finish(self, group: list[_Write], error: Exception | None) -> None:
        for write in group:
            if write.committed.cancelled():
                continue
            if error:
                write.committed.set_exception(Unavailable(f"the store cannot write ({error}), so nothing was stored"))
            else:
                write.committed.set_result(write.number)
        self._committing = bool(self._waiting)
        if self._committing:
            asyncio.get_running_loop().call_soon(self._commit_waiting)

    def _commit(self, group: list[_Write]) -> Exception | None:
        started, statements = time.perf_counter(), _statements(group)
        try:
            if len(statements) == 1:  # its own transaction
                self._db.execute(*statements[0])
            else:
                with self._db:
                    self._db.execute("BEGIN")
                    for statement in statements:
                        self._db.execute(*statement)
        except (sqlite3.Error, MemoryError) as error:
            return error
        with suppress(OSError):
            self._acked.seek(0)
            self._acked.write(b"%020d" % group[-1].number)
        self._usual_seconds += (time.perf_counter() - started - self._usual_seconds) / 16
        return None

    def _in_thread(self, work: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()

        def ended() -> None:
            self._jobs -= 1

        self._jobs += 1
        job = self._thread.submit(work, *arguments)
        job.add_done_callback(lambda _: loop.call_soon_threadsafe(ended))  # a waiter may be cancelled sooner
        return asyncio.wrap_future(job)


def _statements(group: list[_Write]) -> list[Statement]:
    statements = [statement for write in group for statement in write.statements]
    if statements:  # otherwise the last entry's position is the count
        statements.append(("UPDATE writes SET count = ?", [group[-1].number]))
    rows = [(write.number, *write.entry) for write in group if write.entry]
    for first in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[first : first + ROWS_AT_ONCE]
        sql = "INSERT INTO entries VALUES " + ",".join(["(?,?,?)"] * len(some))
        statements.append((sql, [value for row in some for value in row]))
    return statements
