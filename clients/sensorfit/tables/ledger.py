"""Which rows went into which message, so that a later `send` can leave out those that a network already has.

A message is noted before it is sent, and only the server says how far a producer got. So the notes are right
whenever either side is killed, and when the network is deleted and made again.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from sensorfit.tables.recording import Recording, running_totals
from sensorfit.tables.spool import Rows

Prints = NDArray[np.uint64]

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS messages (
    network TEXT, producer TEXT, seq INTEGER, first_tick INTEGER, last_tick INTEGER, prints BLOB,
    UNIQUE (network, producer, seq)
);
CREATE INDEX IF NOT EXISTS by_tick ON messages (network, last_tick, first_tick);
"""
_OVERLAPPING = "FROM messages WHERE network = ? AND last_tick >= ? AND first_tick <= ?"


class Ledger:
    def __init__(self, path: Path | None, network: str) -> None:
        """Without a path, nothing outlasts the run."""
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(path or "", timeout=60, isolation_level=None)
        self._database.executescript(_SCHEMA)
        self._network = network

    def close(self) -> None:
        self._database.close()

    def producers(self, first_tick: int, last_tick: int) -> list[str]:
        """Those that may have sent rows between these ticks, the latest last."""
        query = f"SELECT producer {_OVERLAPPING} GROUP BY producer ORDER BY max(rowid)"
        return [name for (name,) in self._database.execute(query, (self._network, first_tick, last_tick))]

    def sent(self, rows: Rows, prints: Prints, last_seqs: Mapping[str, int]) -> NDArray[np.bool_]:
        """Which rows were in a message that its producer got as far as."""
        span = self._network, int(rows["tick"][0]), int(rows["tick"][-1])
        notes = self._database.execute(f"SELECT producer, seq, prints {_OVERLAPPING}", span) if last_seqs else ()
        stored = b"".join(blob for producer, seq, blob in notes if seq <= last_seqs.get(producer, 0))
        return np.isin(prints, np.frombuffer(stored, np.uint64))

    def note(self, producer: str, seq: int, rows: Rows, prints: Prints) -> None:
        note = self._network, producer, seq, int(rows["tick"][0]), int(rows["tick"][-1]), prints.tobytes()
        self._database.execute("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)", note)


def fingerprints(recording: Recording) -> Iterator[tuple[Rows, Prints]]:
    """The rows, each with a hash that is the same in any file that holds that row.

    A row with a time is known by its node, its time and its values. One without is known by all of its node's
    rows up to it. A mean over an interval leaves out `x`, which changes when the file grows within the interval.
    """
    names = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in recording.nodes], np.uint64)
    totals = np.zeros(len(names), np.uint64)
    for rows in recording.windows():
        prints = names[rows["node"]]
        for column in (rows["tick"], *rows["d"].T, *(() if recording.averaged else recording.features(rows).T)):
            prints = _scramble(prints ^ column.view(np.uint64))
        if not recording.timed:
            prints = running_totals(rows["node"], prints, totals)
        elif not np.diff(np.sort(prints)).all():  # equal rows are told apart by their count
            distinct, which = np.unique(prints, return_inverse=True)
            prints = prints + running_totals(which, np.ones_like(prints), np.zeros_like(distinct)) - np.uint64(1)
        yield rows, prints


def _scramble(bits: Prints) -> Prints:
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(32))
