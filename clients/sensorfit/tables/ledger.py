"""Which rows went into which message, so that a later `send` can leave out those that a network already has.

A message is noted before it is sent, and only the server says how far a producer got. So the notes are right
whenever either side is killed, and when the network is deleted and made again.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from sensorfit.tables.fingerprints import Prints
from sensorfit.tables.spool import Rows

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages (
    network TEXT, producer TEXT, seq INTEGER, first_tick INTEGER, last_tick INTEGER, prints BLOB,
    UNIQUE (network, producer, seq)
);
CREATE INDEX IF NOT EXISTS by_tick ON messages (network, last_tick, first_tick);
CREATE TABLE IF NOT EXISTS producers (network TEXT, producer TEXT, server TEXT, UNIQUE (network, producer, server));
CREATE TABLE IF NOT EXISTS runs (
    network TEXT, lock TEXT, first_tick INTEGER, last_tick INTEGER, nodes BLOB, producer TEXT
);
CREATE TABLE IF NOT EXISTS unfinished (network TEXT, node TEXT, tick INTEGER, print BLOB, UNIQUE (network, node, tick));
"""
_OVERLAPPING = "FROM messages WHERE network = ? AND last_tick >= ? AND first_tick <= ?"
_IDLE = "producer NOT IN (SELECT producer FROM runs WHERE producer NOT NULL)"


class Ledger:
    def __init__(self, path: Path | None, server: str, network: str) -> None:
        """Without a path, nothing outlasts the run."""
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(path or "", timeout=60, isolation_level=None)
        self.db.executescript(_SCHEMA)
        self.path, self.network = path, network
        self._server = xxhash.xxh3_64_hexdigest(server.encode())  # an address may hold a password

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield

    def producers(self, first_tick: int, last_tick: int) -> list[str]:
        """Those that may have sent rows between these ticks."""
        query = f"SELECT DISTINCT producer {_OVERLAPPING}"
        return [name for (name,) in self.db.execute(query, (self.network, first_tick, last_tick))]

    def idle_producers(self, prefix: str) -> dict[str, int]:
        """Those of this server that no run is using, each with its last note's seq."""
        last = "SELECT max(seq) FROM messages WHERE network = producers.network AND producer = producers.producer"
        query = (
            f"SELECT producer, ({last}) FROM producers WHERE network = ? AND server = ? AND producer GLOB ? AND {_IDLE}"
        )
        return dict(self.db.execute(query, (self.network, self._server, f"{prefix}*")))

    def sent(self, span: tuple[int, int], prints: Prints, last_seqs: Mapping[str, int]) -> NDArray[np.bool_]:
        """Which rows, all within these ticks, were in a message that its producer got as far as."""
        notes = (
            self.db.execute(f"SELECT producer, seq, prints {_OVERLAPPING}", (self.network, *span)) if last_seqs else ()
        )
        stored = b"".join(blob for producer, seq, blob in notes if seq <= last_seqs.get(producer, 0))
        return np.isin(prints, np.frombuffer(stored, np.uint64))

    def note(self, producer: str, first_seq: int, messages: Iterable[tuple[Rows, Prints]]) -> None:
        notes = [
            (self.network, producer, seq, int(rows["tick"][0]), int(rows["tick"][-1]), prints.tobytes())
            for seq, (rows, prints) in enumerate(messages, first_seq)
        ]
        with self.transaction():
            self.db.executemany("REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)", notes)
            if notes:
                self.adopt([producer])

    def adopt(self, producers: Iterable[str]) -> None:
        """Record that these send to this server, which may then say that their notes are void."""
        rows = [(self.network, producer, self._server) for producer in producers]
        self.db.executemany("INSERT OR IGNORE INTO producers VALUES (?, ?, ?)", rows)

    def networks(self) -> list[str]:
        query = "SELECT DISTINCT network FROM producers WHERE server = ?"
        return [name for (name,) in self.db.execute(query, [self._server])]

    def prune(self, network: str, producer: str = "*") -> None:
        """Forget producers that this server no longer knows, unless another server of the same network does."""
        chosen = f"network = :network AND server = :server AND producer GLOB :producer AND {_IDLE}"
        others = "SELECT producer FROM producers WHERE network = :network AND server != :server"
        with self.transaction():
            for statement in (
                f"DELETE FROM messages WHERE network = :network AND producer IN "
                f"(SELECT producer FROM producers WHERE {chosen} EXCEPT {others})",
                f"DELETE FROM producers WHERE {chosen}",
                "DELETE FROM unfinished WHERE network = :network AND NOT EXISTS "
                "(SELECT 1 FROM messages WHERE network = :network)",
            ):
                self.db.execute(statement, {"network": network, "server": self._server, "producer": producer})
