"""The last stretch of each node's signals, in memory, so that a visitor who comes late sees it."""

import struct
import time
from collections.abc import Sequence

import numpy as np

from sensorfit_service.engine.outputs import Outputs

MAX_SAMPLES = 16_384
"""Of one node."""
MAX_BYTES = 32 * 2**20
"""Of one network."""

_GROUPS = ("channels", "cleaned", "sources")


class Stretch:
    """A ring for each node. It starts afresh when the nodes or the number of their signals change."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._start([], [0, 0, 0])

    def _start(self, names: Sequence[str], widths: list[int]) -> None:
        self._names, self._widths = list(names), widths
        self._capacity = min(MAX_SAMPLES, MAX_BYTES // max(1, len(names) * (8 + 4 * sum(widths))))
        places = len(names) * self._capacity + 1  # the last takes the samples that are too old to be kept
        self._values = [np.empty((places, width), "<f4") for width in widths]
        self._ticks = np.empty(places, np.int64)
        # Samples are numbered from the clock, so that a reader's place in an earlier ring is never one in this.
        self._first = time.time_ns() // 1000
        self._next = np.full(len(names), self._first)

    def add(self, outputs: Outputs, names: Sequence[str]) -> None:
        columns = [outputs.columns[group] for group in _GROUPS]
        if (widths := [column.shape[1] for column in columns]) != self._widths or names != self._names:
            self._start(names, widths)
        counts = np.bincount(outputs.node, minlength=len(names))
        self._next += counts
        rows = outputs.node.astype(np.uint16).argsort(kind="stable")  # by radix, at this width
        node = outputs.node[rows]
        age = counts.cumsum()[node] - np.arange(len(rows))  # 1 for a node's newest
        places = np.empty_like(rows)
        places[rows] = np.where(
            age <= self._capacity, node * self._capacity + (self._next[node] - age) % self._capacity, -1
        )
        self._ticks[places] = outputs.tick
        with np.errstate(over="ignore"):
            for ring, column in zip(self._values, columns, strict=True):
                whole = f"V{ring[0].nbytes}"  # NumPy scatters opaque rows several times faster than their numbers
                ring.view(whole)[:, 0][places] = column.astype("<f4", order="C").view(whole)[:, 0]

    def read(self, name: str, after: int, last: int) -> bytes:
        """At most the `last` samples of a node, from number `after` on, as `GET /signals` gives them."""
        node = self._names.index(name) if name in self._names else -1
        stop = int(self._next[node]) if node >= 0 else self._first
        # The ring's oldest sample only serves as the one before the first, whose tick the first step needs.
        first = max(self._first, stop - min(last, self._capacity - 1), after if after <= stop else 0)
        head = struct.pack("<4d", first, self._capacity - 1, self._widths[0], self._widths[2])
        if first == stop:
            return head
        places = node * self._capacity + np.arange(first - 1, stop) % self._capacity
        steps = np.diff(self._ticks[places]).astype("<f4")
        if first == self._first:
            steps[0] = 0
        return head + np.column_stack([steps, *(ring[places[1:]] for ring in self._values)]).tobytes()
