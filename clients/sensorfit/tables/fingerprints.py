"""A hash of each row that is the same in any file that holds that row."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from sensorfit.tables.recording import Recording, running_totals
from sensorfit.tables.spool import Rows

Prints = NDArray[np.uint64]


def node_prints(nodes: Sequence[str], resets: Mapping[str, int]) -> Prints:
    """A node that was reset has forgotten its rows, so it counts as another."""
    return np.array([xxhash.xxh3_64_intdigest(node.encode(), resets.get(node, 0)) for node in nodes], np.uint64)


def mixed(prints: Prints, columns: Iterable[NDArray[Any]]) -> Prints:
    for column in columns:
        prints = prints ^ column.view(np.uint64)
        for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
            prints = (prints ^ (prints >> np.uint64(32))) * np.uint64(multiplier)
        prints ^= prints >> np.uint64(32)
    return prints


class Fingerprints:
    """A row with a time is known by its node, time and values. One without, by its node's whole rows up to it."""

    def __init__(self, recording: Recording, nodes: Prints) -> None:
        self._recording, self._nodes = recording, nodes
        self._totals, self._partial_rows = np.zeros(len(nodes), np.uint64), np.zeros(len(nodes), np.int64)

    def of(self, rows: Rows) -> Prints:
        """For each of the recording's windows in turn."""
        node, tick, x = rows["node"], rows["tick"], self._recording.features(rows)
        if self._recording.timed:
            prints = mixed(self._nodes[node], (tick, *rows["d"].T, *x.T))
            if not np.diff(np.sort(prints)).all():  # equal rows are told apart by their count
                distinct, which = np.unique(prints, return_inverse=True)
                prints = prints + running_totals(which, np.ones_like(prints), np.zeros_like(distinct)) - np.uint64(1)
            return prints
        partial = np.asarray(np.isnan(x).any(axis=1))
        if partial.any() or self._partial_rows.any():
            tick = np.where(partial, tick, tick - running_totals(node, partial.astype(np.int64), self._partial_rows))
        own = mixed(self._nodes[node], (tick, *rows["d"].T, *x.T))
        chained: Prints = running_totals(node, own * ~partial, self._totals) + own * partial
        return chained
