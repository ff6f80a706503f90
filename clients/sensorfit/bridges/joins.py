"""Samples that take several messages: values published apart, and readings that await a reference.

What waits is in SQLite, and is committed before the broker is acked, so it outlives the bridge.
"""

import math
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sensorfit.bridges.readings import EVERY_NODE, Reading
from sensorfit.bridges.tally import Tally
from sensorfit.tables.selection import Stamp

MAX_WAITING = 1_000_000
"""In each table, a row goes when this many newer ones have come."""

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS parts (node TEXT, place INTEGER, tick INTEGER, value REAL, UNIQUE (node, place));
CREATE TABLE IF NOT EXISTS readings (node TEXT, tick INTEGER, x BLOB);
CREATE INDEX IF NOT EXISTS readings_by_time ON readings (node, tick);
CREATE TABLE IF NOT EXISTS clocks (node TEXT UNIQUE, tick INTEGER);
CREATE TABLE IF NOT EXISTS labels (node TEXT, first INTEGER, last INTEGER, tick INTEGER, d REAL, UNIQUE (node, last));
"""


class Waiting:
    """The file that holds it all."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.db = sqlite3.connect(path, timeout=0)
        self.db.executescript(_SCHEMA)

    def commit(self) -> None:
        for table in ("parts", "readings", "clocks", "labels"):
            self.db.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", [MAX_WAITING])
        self.db.commit()

    def close(self) -> None:
        self.db.close()


class Merger:
    """Collects a node's values until it has one of each. `d` is among them only if it is `needed`."""

    def __init__(self, waiting: Waiting, seconds: float, d_needed: bool, tally: Tally) -> None:
        self._db, self._span, self._d_needed, self._tally = waiting.db, round(seconds * 1000), d_needed, tally

    def add(self, part: Reading) -> Reading | None:
        values = part.x + part.d
        stale = self._db.execute(
            "DELETE FROM parts WHERE node = ? AND abs(tick - ?) > ?", [part.node, part.tick, self._span]
        )
        if stale.rowcount:
            self._tally.trouble("dropped values whose node did not publish the others within --merge", part.node)
        given = [(part.node, place, part.tick, value) for place, value in enumerate(values) if not math.isnan(value)]
        self._db.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?)", given)
        for place, value in self._db.execute("SELECT place, value FROM parts WHERE node = ?", [part.node]):
            values[place] = value
        x, d = values[: len(part.x)], values[len(part.x) :]
        if any(map(math.isnan, values if self._d_needed else x)):
            return None
        self._db.execute("DELETE FROM parts WHERE node = ?", [part.node])
        return Reading(part.node, part.tick, x, d)


class Averager:
    """Labels the mean of a node's readings over each of the reference's intervals, once the node has got past it."""

    def __init__(self, waiting: Waiting, seconds: float, stamp: Stamp, timed: bool) -> None:
        self._db, self._length, self._timed = waiting.db, max(1, round(seconds * 1000)), timed
        self._lead = {"start": 0, "middle": self._length // 2, "end": self._length - 1}[stamp]

    def add_reading(self, reading: Reading) -> Iterator[Reading]:
        node, tick, x, _ = reading
        self._db.execute("INSERT INTO readings VALUES (?, ?, ?)", [node, tick, np.array(x, float).tobytes()])
        # A node's clock is its latest reading and not its greatest, so that one wrong time does not stop it.
        (before,) = self._db.execute("SELECT tick FROM clocks WHERE node = ?", [node]).fetchone() or [tick]
        self._db.execute("REPLACE INTO clocks VALUES (?, ?)", [node, tick])
        passed = self._db.execute(
            "SELECT first, last, tick, d FROM labels WHERE node IN (?, ?) AND last > ? AND last <= ? ORDER BY last",
            [node, EVERY_NODE, min(before, tick - 1), tick],
        )
        for label in passed.fetchall():
            yield from self._mean(node, *label)

    def add_reference(self, reference: Reading) -> Iterator[Reading]:
        node, tick, _, (d,) = reference
        first = tick - self._lead
        label = first, first + self._length - 1, tick, d
        if self._timed:
            self._db.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", [node, *label])
        # Without the devices' times, an interval ends with the reference's arrival, so every node has got past it.
        least = label[1] if self._timed else first
        if node == EVERY_NODE:
            ready = self._db.execute("SELECT node FROM clocks WHERE tick >= ?", [least])
        else:
            ready = self._db.execute("SELECT node FROM clocks WHERE tick >= ? AND node = ?", [least, node])
        for (name,) in ready.fetchall():
            yield from self._mean(name, *label)

    def _mean(self, node: str, first: int, last: int, tick: int, d: float) -> Iterator[Reading]:
        inside = "FROM readings WHERE node = ? AND tick BETWEEN ? AND ?"
        if rows := [x for (x,) in self._db.execute(f"SELECT x {inside}", [node, first, last])]:
            self._db.execute(f"DELETE {inside}", [node, first, last])
            yield Reading(node, tick, np.frombuffer(b"".join(rows)).reshape(len(rows), -1).mean(axis=0).tolist(), [d])
