"""What outlives the bridge's process, in SQLite.

All users share one transaction, and none awaits in the middle of a change, so any of them may commit.
"""

import sqlite3
from pathlib import Path
from typing import Any

import msgspec

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS parts (node TEXT, field TEXT, tick INTEGER, value REAL, UNIQUE (node, field));
"""


class State:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.db = sqlite3.connect(path, timeout=0)
        self.db.executescript(_SCHEMA)

    def get(self, name: str, default: Any = None) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return msgspec.msgpack.decode(row[0]) if row else default

    def put(self, name: str, value: Any) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", [name, msgspec.msgpack.encode(value)])

    def commit(self) -> None:
        self.db.commit()

    def close(self) -> None:
        self.db.close()
