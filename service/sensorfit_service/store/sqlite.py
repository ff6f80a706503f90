"""The store of a single server: one SQLite file, written by one thread that commits whatever waits as a group."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.engine.records import FORMAT_VERSION
from sensorfit_service.store import StoreError

FILE_NAME = "sensorfit.db"
PART_BYTES = 16 * 2**20
"""A snapshot is stored in parts, since SQLite takes no value over a gigabyte."""

_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;  -- keeps a second server out, and ends with the process however that ends
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;  -- in WAL mode, anything less may lose a commit to a power cut
PRAGMA fullfsync = ON;  -- on macOS a plain fsync stops at the drive's cache
PRAGMA secure_delete = OFF;  -- some builds would overwrite every truncated entry
PRAGMA cache_size = -32768;  -- KiB: holds a log, whose pages are all visited again when it is truncated
PRAGMA wal_autocheckpoint = 1024;  -- 64 MiB: logs reuse their pages in that time, and only the last use is copied
PRAGMA journal_size_limit = 83886080;
"""
_SCHEMA = f"""
PRAGMA page_size = 65536;
BEGIN;
CREATE TABLE snapshots (network TEXT NOT NULL, part INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (network, part));
CREATE TABLE entries (position INTEGER PRIMARY KEY, network TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX entries_by_network ON entries (network);
CREATE TABLE notes (network TEXT PRIMARY KEY, text TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

_WAY_OUT = "move the folder aside, start afresh and run `sensorfit restore` on a backup"

Statement = tuple[str, tuple[Any, ...]]

logger = logging.getLogger("sensorfit")


def _create(path: Path) -> None:
    """Make an empty store, wholly or not at all, so that a file without tables can only be a damaged one."""
    if path.with_name(f"{path.name}-wal").exists():
        raise StoreError(f"{path} is missing, though its write-ahead log is there; {_WAY_OUT}")
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with TemporaryDirectory(dir=path.parent) as folder:
        with closing(sqlite3.connect(Path(folder, path.name))) as draft:
            draft.executescript(_SCHEMA)
        if not path.exists():  # another server may have been quicker
            Path(folder, path.name).rename(path)
    logger.info("created a new, empty store: %s", path)


def _open(path: Path) -> sqlite3.Connection:
    if not path.exists():
        _create(path)
    if not path.stat().st_size:  # SQLite would take it for a new database
        raise StoreError(f"{path} is damaged: it is empty; {_WAY_OUT}")
    with ExitStack() as on_error:
        db = sqlite3.connect(path, timeout=0.5, isolation_level=None, check_same_thread=False)
        on_error.callback(db.close)
        db.executescript(_SETTINGS)
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StoreError(f"{path} has format {version}, and this sensorfit reads {FORMAT_VERSION}; upgrade it")
        verdict = db.execute("PRAGMA integrity_check(1)").fetchone()[0] if version else "it has no format version"
        if verdict != "ok":
            raise StoreError(f"{path} is damaged: {' '.join(verdict.split())}; {_WAY_OUT}")
        on_error.pop_all()
    return db


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        try:
            self._db = _open(self.path)
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_BUSY:
                raise StoreError(f"another server is using {folder}; stop it, or give another --data") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise StoreError(f"{self.path} is damaged: {error}; {_WAY_OUT}") from None
            raise StoreError(f"cannot open {self.path}: {error}") from None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._waiting: list[tuple[list[Statement], asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None

    async def names(self) -> list[str]:
        return [name for (name,) in await self.query("SELECT network FROM snapshots UNION SELECT network FROM entries")]

    async def create(self, name: str, snapshot: bytes) -> "SqliteLog":
        log = SqliteLog(self, name)
        await log.compact(snapshot)
        return log

    async def open(self, name: str) -> "SqliteLog":
        return SqliteLog(self, name)

    async def close(self) -> None:
        if self._committer:
            await self._committer
        await self._in_thread(self._db.close)
        self._thread.shutdown()

    async def query(self, sql: str, *parameters: Any) -> Any:
        try:
            return await self._in_thread(lambda: self._db.execute(sql, parameters).fetchall())
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self.path}: {error}") from None

    async def write(self, statements: list[Statement]) -> None:
        """Run statements in one transaction, which they share with every write that waits beside them."""
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((statements, committed))
        self._committer = self._committer or asyncio.create_task(self._commit_groups())
        await asyncio.shield(committed)

    async def _commit_groups(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                await self._in_thread(self._commit, [statement for statements, _ in group for statement in statements])
            except (sqlite3.Error, MemoryError) as error:
                for _, committed in group:
                    committed.set_exception(Unavailable(f"the store cannot write ({error}), so nothing was stored"))
            else:
                for _, committed in group:
                    committed.set_result(None)
        self._committer = None

    def _commit(self, statements: list[Statement]) -> None:
        if len(statements) == 1:  # its own transaction, and one wait for the GIL instead of three
            self._db.execute(*statements[0])
            return
        with self._db:
            self._db.execute("BEGIN")
            for statement in statements:
                self._db.execute(*statement)

    async def _in_thread(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


class SqliteLog:
    def __init__(self, store: SqliteStore, name: str) -> None:
        self._store, self._name = store, name

    async def snapshot(self) -> bytes:
        parts = await self._store.query("SELECT data FROM snapshots WHERE network = ? ORDER BY part", self._name)
        return b"".join(data for (data,) in parts)

    async def entries(self) -> AsyncIterator[bytes]:
        position = 0
        sql = "SELECT position, data FROM entries WHERE network = ? AND position > ? ORDER BY position LIMIT 16"
        while rows := await self._store.query(sql, self._name, position):
            position = rows[-1][0]
            for _, data in rows:
                yield data

    async def append(self, entry: bytes) -> None:
        await self._store.write([("INSERT INTO entries (network, data) VALUES (?, ?)", (self._name, entry))])

    async def compact(self, snapshot: bytes) -> None:
        parts = (memoryview(snapshot)[at : at + PART_BYTES] for at in range(0, len(snapshot), PART_BYTES))
        inserts = [("INSERT INTO snapshots VALUES (?, ?, ?)", (self._name, *part)) for part in enumerate(parts)]
        await self._store.write([*self._deletes("entries", "snapshots"), *inserts])

    async def note(self) -> str:
        return "".join(
            text for (text,) in await self._store.query("SELECT text FROM notes WHERE network = ?", self._name)
        )

    async def set_note(self, text: str) -> None:
        await self._store.write([("REPLACE INTO notes VALUES (?, ?)", (self._name, text))])

    async def delete(self) -> None:
        await self._store.write(self._deletes("entries", "snapshots", "notes"))

    def _deletes(self, *tables: str) -> list[Statement]:
        return [(f"DELETE FROM {table} WHERE network = ?", (self._name,)) for table in tables]
