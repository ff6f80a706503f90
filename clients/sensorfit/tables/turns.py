"""Runs of `send` whose rows may coincide take turns, in the order in which they started."""

import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from sensorfit.tables.fingerprints import Prints, node_prints
from sensorfit.tables.ledger import Ledger


class Turn:
    """A run holds the lock of a file of its own, which the system lets go of however the run ends."""

    def __init__(self, ledger: Ledger, nodes: list[str], span: tuple[int, int]) -> None:
        self._ledger, self._span, self._nodes = ledger, span, node_prints(nodes, {})
        self._name = uuid.uuid4().hex
        self.after_a_break = False
        """Whether an earlier run broke off, so that some of its messages may still be on their way."""

    @contextmanager
    def taken(self, waiting: Callable[[], None]) -> Iterator[None]:
        if self._ledger.path is None:
            yield
            return
        db, folder = self._ledger.db, self._ledger.path.with_suffix(".locks")
        folder.mkdir(exist_ok=True)
        with closing(_locked(folder / self._name, 0)):
            run = self._ledger.network, self._name, *self._span, self._nodes.tobytes()
            own = db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, NULL)", run).lastrowid
            earlier = "SELECT lock, first_tick, last_tick, nodes FROM runs WHERE network = ? AND rowid < ?"
            for lock, first, last, nodes in db.execute(earlier, (self._ledger.network, own)).fetchall():
                overlapping = self._overlaps(first, last, np.frombuffer(nodes, np.uint64))
                while not (over := _is_free(folder / lock, 0.2 * overlapping)) and overlapping:
                    waiting()
                if over:
                    self.after_a_break |= self._strike(folder / lock)
            yield
            db.execute("DELETE FROM runs WHERE lock = ?", [self._name])
        (folder / self._name).unlink(missing_ok=True)

    def claim(self, producer: str) -> bool:
        """False if another run is sending under that name."""
        taken = "SELECT 1 FROM runs WHERE producer = :producer AND network = :network"
        query = f"UPDATE runs SET producer = :producer WHERE lock = :lock AND NOT EXISTS ({taken})"
        return bool(
            self._ledger.db.execute(
                query, {"producer": producer, "lock": self._name, "network": self._ledger.network}
            ).rowcount
        )

    def _overlaps(self, first: int, last: int, nodes: Prints) -> bool:
        return first <= self._span[1] and last >= self._span[0] and bool(np.isin(nodes, self._nodes).any())

    def _strike(self, lock: Path) -> bool:
        lock.unlink(missing_ok=True)
        return bool(self._ledger.db.execute("DELETE FROM runs WHERE lock = ?", [lock.name]).rowcount)


def _locked(path: Path, seconds: float) -> sqlite3.Connection:
    lock = sqlite3.connect(path, timeout=seconds, isolation_level=None)  # SQLite's locks work alike on every system
    lock.execute("PRAGMA journal_mode = OFF")
    lock.execute("BEGIN EXCLUSIVE")
    return lock


def _is_free(path: Path, seconds: float) -> bool:
    try:
        _locked(path, seconds).close()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
