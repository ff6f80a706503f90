"""The last few samples that a small network learnt from, on which the theory measures the stream."""

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices, Rounds
from sensorfit_kernels.theory.operating_point import Analysable
from sensorfit_kernels.theory.setting import MAX_WEIGHTS

_PER_NODE = 256
_LEAST = 4096


class RecentSamples:
    """A ring of at most 8 MB, and 200 kB for 12 nodes of 4 features. It is not state: a restart empties it."""

    def __init__(self, estimator: Analysable) -> None:
        self._estimator = estimator
        self.clear()

    def clear(self) -> None:
        self._rows = np.empty((0, 0))  # round, node, d, x
        self._written = self._rounds = 0

    def add(self, rounds: Rounds, nodes: int) -> None:
        features = rounds.x.shape[1]
        if nodes * features > MAX_WEIGHTS or not self._estimator.has_fixed_combination:  # the theory would decline
            return
        if (size := max(_LEAST, nodes * _PER_NODE)) > len(self._rows):
            self._rows, self._written = np.empty((size, 3 + features)), 0
        total, size = len(rounds.node), len(self._rows)
        first = max(0, total - size)
        while first < total:
            place = self._written % size
            stop = min(total, first + size - place)
            rows = self._rows[place : place + stop - first]
            rows[:, 0] = self._rounds + rounds.starts.searchsorted(np.arange(first, stop), side="right")
            rows[:, 1], rows[:, 2], rows[:, 3:] = rounds.node[first:stop], rounds.d[first:stop, 0], rounds.x[first:stop]
            self._written += stop - first
            first = stop
        self._rounds += len(rounds.tick)

    def columns(self, features: int) -> tuple[Indices, Indices, Floats, Floats]:
        """Copies of the round, node, x and d of each sample, oldest first."""
        if not self._written:
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, features)), np.empty(0)
        rows = self._rows.take(np.arange(max(0, self._written - len(self._rows)), self._written), axis=0, mode="wrap")
        return rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64), rows[:, 3:], rows[:, 2]
