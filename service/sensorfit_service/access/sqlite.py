"""The tokens of a single server. They have a file of their own, since a running server locks its store."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from typing import Any

from sensorfit_service.access.tokens import Right, Token
from sensorfit_service.store import StoreError

FILE_NAME = "tokens.db"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS tokens (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE, digest TEXT NOT NULL, "right" TEXT NOT NULL, network TEXT,
    label TEXT NOT NULL, created TEXT NOT NULL, revoked INTEGER NOT NULL
)"""


class SqliteTokens:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    async def revision(self) -> int:
        rows = await asyncio.to_thread(self._run, "SELECT coalesce(max(revision), 0) FROM tokens")
        return int(rows[0][0]) if rows else 0

    async def tokens(self) -> list[Token]:
        rows = await asyncio.to_thread(self._run, "SELECT * FROM tokens ORDER BY created, revision")
        return [
            Token(token_id, digest, Right(right), network, label, created, bool(revoked))
            for _, token_id, digest, right, network, label, created, revoked in rows
        ]

    async def put(self, token: Token) -> None:
        await asyncio.to_thread(self._run, "REPLACE INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", astuple(token))

    def _run(self, sql: str, row: tuple[Any, ...] = ()) -> list[Any]:
        """Only a statement that writes a row makes the file."""
        try:
            if row:
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self.path.touch(mode=0o600)
            elif not self.path.exists():
                return []
            with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
                db.execute(_SCHEMA)
                return db.execute(sql, row).fetchall()
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use the tokens in {self.path}: {error}") from None
