"""The store of a single server: one SQLite file, and beside it a folder of files for each network that needs one."""

import asyncio
import json
import secrets
import shutil
from collections.abc import AsyncIterator, Iterable
from itertools import chain, islice
from pathlib import Path

import xxhash

from sensorfit_service.store import Fill
from sensorfit_service.store.sqlite.database import Database, Statement
from sensorfit_service.store.sqlite.files import SNAPSHOT, Files

FILE_NAME = "sensorfit.db"
RESERVE_BYTES = 2**30
RESERVE_SHARE = 0.1
"""The lesser of these is kept free on the disk, for logs and snapshots."""
READ_AHEAD = 8


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self.scratch: str | None = str(folder)
        self._folder, self._db = folder, Database(folder / FILE_NAME)
        self._positions: dict[str, list[int]] | None = None

    async def names(self) -> list[str]:
        """Also removes the files of a network whose creation or deletion was cut short, so it comes first."""
        names = {name for (name,) in await self._db.query("SELECT network FROM snapshots")}
        names.update(name for name, positions in (await self._logs()).items() if positions)
        for folder in set(self._folder.glob("networks/*")) - {self._files(name).folder for name in names}:
            await asyncio.to_thread(Files(folder).remove)
        return sorted(names)

    async def create(self, name: str, fill: Fill) -> "SqliteLog":
        log = SqliteLog(self._db, name, (await self._logs()).setdefault(name, []), self._files(name))
        try:
            await fill(log)
        except Exception:
            await asyncio.to_thread(log.pages.remove)
            raise
        return log

    async def open(self, name: str) -> "SqliteLog":
        files = self._files(name)
        rows = await self._db.query("SELECT file FROM snapshots WHERE network = ? LIMIT 1", name)
        file = rows[0][0] if rows else None
        await files.drop([other for other in files.names() if other.startswith(SNAPSHOT) and other != file])
        return SqliteLog(self._db, name, (await self._logs()).setdefault(name, []), files, file)

    async def room(self) -> float:
        disk = shutil.disk_usage(self._folder)
        return disk.free - min(RESERVE_BYTES, RESERVE_SHARE * disk.total)

    async def close(self) -> None:
        await self._db.close()

    async def _logs(self) -> dict[str, list[int]]:
        """The positions of each network's entries, which its log keeps up to date."""
        if self._positions is None:
            rows = await self._db.query("SELECT network, json_group_array(position) FROM entries GROUP BY network")
            if self._positions is None:  # another caller may have been quicker
                self._positions = {name: sorted(json.loads(positions)) for name, positions in rows}
        return self._positions

    def _files(self, name: str) -> Files:
        # The hash keeps names apart where the file system ignores case.
        return Files(self._folder / "networks" / f"{name}-{xxhash.xxh3_64_hexdigest(name.encode())}")


class SqliteLog:
    def __init__(self, db: Database, name: str, positions: list[int], files: Files, file: str | None = None) -> None:
        self.pages = files
        self._db, self._name, self._positions, self._file = db, name, positions, file
        self._next_file = SNAPSHOT + secrets.token_hex(4)

    async def snapshot(self) -> AsyncIterator[bytes]:
        if self._file:
            async for chunk in self.pages.read(self._file):
                yield chunk
            return
        part = 0
        while rows := await self._db.query(
            "SELECT data FROM snapshots WHERE (network, part) = (?, ?)", self._name, part
        ):
            yield rows[0][0]
            part += 1

    async def entries(self) -> AsyncIterator[bytes]:
        sql = "SELECT data FROM entries WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position"
        for first in range(0, len(self._positions), READ_AHEAD):
            for (data,) in await self._db.query(sql, json.dumps(self._positions[first : first + READ_AHEAD])):
                yield data

    async def append(self, entry: bytes) -> None:
        self._positions.append(await self._db.write(entry=(self._name, entry)))

    def mark(self) -> int:
        return len(self._positions)

    async def compact(self, snapshot: Iterable[bytes], mark: int | None = None) -> None:
        chunks = iter(snapshot)
        start = list(islice(chunks, 2))
        data, file = (start[0], None) if len(start) == 1 else (b"", self._next_file)
        if file:
            await self.pages.write(file, chain(start, chunks))
        await self.pages.sync()
        # If this fails, the file stays: a commit whose sync failed may yet be found after a restart.
        await self._clear(("INSERT INTO snapshots VALUES (?, 0, ?, ?)", (self._name, data, file)), mark)
        replaced, self._file, self._next_file = self._file, file, SNAPSHOT + secrets.token_hex(4)
        await self.pages.drop([replaced] if replaced else [])

    async def note(self) -> str:
        return "".join(text for (text,) in await self._db.query("SELECT text FROM notes WHERE network = ?", self._name))

    async def set_note(self, text: str) -> None:
        await self._db.write(("REPLACE INTO notes VALUES (?, ?)", (self._name, text)))

    async def delete(self) -> None:
        await self._clear(("DELETE FROM notes WHERE network = ?", [self._name]))
        await asyncio.to_thread(self.pages.remove)

    async def _clear(self, then: Statement, mark: int | None = None) -> None:
        """Remove the snapshot and the entries, in one transaction with another statement."""
        await self._db.write(
            (
                "DELETE FROM entries WHERE position IN (SELECT value FROM json_each(?))",
                [json.dumps(self._positions[:mark])],
            ),
            ("DELETE FROM snapshots WHERE network = ?", [self._name]),
            then,
        )
        del self._positions[:mark]
