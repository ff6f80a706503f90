"""Rows that were sent while their line had no end. A file may end so, or its writer may be in mid-line.

Such a row is sent like any other. If the next run finds it changed, what it taught is retracted.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from sensorfit.blocking import Network
from sensorfit.protocol.errors import Forbidden, Gone
from sensorfit.tables.account import Account
from sensorfit.tables.fingerprints import Prints
from sensorfit.tables.ledger import Ledger
from sensorfit.tables.recording import Recording
from sensorfit.tables.spool import Rows


class Unfinished:
    def __init__(self, recording: Recording, network: Network, ledger: Ledger, account: Account) -> None:
        self._recording, self._network, self._ledger, self._account = recording, network, ledger, account
        self._numbers = {node: number for number, node in enumerate(recording.nodes)}

    def settle(self, rows: Rows, prints: Prints, sent: NDArray[np.bool_], earlier: Mapping[str, int]) -> None:
        """Correct `sent` for the rows of a window that have grown, and note those that may yet."""
        db, network, span = self._ledger.db, self._ledger.network, (int(rows["tick"][0]), int(rows["tick"][-1]))
        query = "SELECT node, tick, print FROM unfinished WHERE network = ? AND tick BETWEEN ? AND ?"
        for node, tick, blob in db.execute(query, (network, *span)).fetchall():
            own, old = self._rows_of(rows, node, tick), np.frombuffer(blob, np.uint64)
            # Without times, only the rows before it show that this is the same file.
            if not len(own) or not (self._recording.timed or sent[self._rows_of(rows, node, tick - 1)].any()):
                continue
            if old[0] not in prints[own] and not sent[own].all() and self._ledger.sent((tick, tick), old, earlier)[0]:
                sent[own] = not self._retract(node, tick)
                if sent[own].all():
                    self._account.notes.append(f"a row of {node!r} stays as it was sent, before its line was whole")
                    continue
            if (node, tick) not in self._recording.unfinished:
                db.execute("DELETE FROM unfinished WHERE network = ? AND node = ? AND tick = ?", (network, node, tick))
        for node, tick in self._recording.unfinished:
            for row in self._rows_of(rows, node, tick)[-1:]:
                if not sent[row] and not np.isnan([*rows["x"][row], *rows["d"][row]]).any():  # or it teaches nothing
                    db.execute(
                        "REPLACE INTO unfinished VALUES (?, ?, ?, ?)", (network, node, tick, prints[row].tobytes())
                    )

    def _rows_of(self, rows: Rows, node: str, tick: int) -> NDArray[np.intp]:
        first, stop = rows["tick"].searchsorted([tick, tick + 1])
        return int(first) + np.flatnonzero(rows["node"][first:stop] == self._numbers.get(node, -1))

    def _retract(self, node: str, tick: int) -> bool:
        """Only a label can be, and only a time names it alone."""
        if self._recording.timed and self._recording.labelled and self._recording.d:
            with suppress(Forbidden, Gone):
                self._network.retract(tick, tick + 1, [node])
                return True
        return False
