"""Samples that carry an id: readings that await their label, and labels that may be corrected."""

import struct
from collections import OrderedDict
from collections.abc import Container, Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from sensorfit.protocol.samples import SampleId
from sensorfit_kernels.estimator import Arrays

MAX_AWAITED = 250_000
MAX_AWAITED_BYTES = 64 * 2**20

Key = tuple[str, SampleId]


class Held(NamedTuple):
    """What is known under one node's id."""

    arrival: int  # its label's number among the labelled samples, or -1 while it has none
    tick: int
    readings: int  # those that had every feature
    sums: Sequence[float]

    @property
    def mean(self) -> list[float]:
        return [value / self.readings for value in self.sums]

    @classmethod
    def with_reading(cls, held: "Held | None", tick: int, x: list[float]) -> "Held":
        """A reading joins those that await the label. After the label, it starts to use the id afresh."""
        if held is None or held.arrival >= 0:
            held = cls(-1, tick, 0, [0.0] * len(x))
        if (total := sum(x)) != total:
            return held
        return cls(-1, held.tick, held.readings + 1, list(map(add, held.sums, x)))


class Identified:
    """Two tables by node and id, of what awaits a label and of what has one. When one is full its oldest goes."""

    def __init__(self, width: int) -> None:
        self.capacity = min(MAX_AWAITED, MAX_AWAITED_BYTES // (8 * width))
        self._row = struct.Struct(f"<3q{width}d")
        self._tables: tuple[OrderedDict[Key, bytes], ...] = OrderedDict(), OrderedDict()

    def find(self, key: Key) -> Held | None:
        if (packed := self._tables[0].get(key) or self._tables[1].get(key)) is None:
            return None
        arrival, tick, readings, *sums = self._row.unpack(packed)
        return Held(arrival, tick, readings, sums)

    def hold(self, key: Key, held: Held) -> None:
        for table in self._tables:
            table.pop(key, None)
        table = self._tables[held.arrival >= 0]
        table[key] = self._row.pack(*held[:3], *held.sums)
        if len(table) > self.capacity:
            table.popitem(last=False)

    def of(self, nodes: Container[str], columns: Sequence[int]) -> "Identified":
        """Those of these nodes, with these of the features. -1 is a new one, which no earlier reading has."""
        kept = Identified(len(columns))
        for key in (key for table in self._tables for key in table if key[0] in nodes):
            if (held := self.find(key)) and (held.arrival >= 0 or min(columns) >= 0):
                kept.hold(key, held._replace(sums=[held.sums[column] for column in columns]))
        return kept

    def state(self) -> tuple[Any, Arrays]:
        rows = b"".join(packed for table in self._tables for packed in table.values())
        keys = [key for table in self._tables for key in table]
        return keys, {"rows": np.frombuffer(rows, np.int64).reshape(-1, self._row.size // 8)}

    def load(self, keys: Any, arrays: Arrays) -> None:
        rows = self._row.iter_unpack(arrays["rows"].tobytes())
        for (node, sample_id), (arrival, tick, readings, *sums) in zip(keys, rows, strict=True):
            self.hold((node, sample_id), Held(arrival, tick, readings, sums))
