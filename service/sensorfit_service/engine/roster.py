"""A network's nodes, by name and by row."""

from collections.abc import Sequence
from copy import copy
from itertools import repeat
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Indices


def name_hashes(names: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names))


class Roster:
    def __init__(self, names: Sequence[str]) -> None:
        self.names: list[str] = []
        self.row: dict[str, int] = {}
        self.hashes = np.empty(0, np.uint64)
        self.extend(names)

    def __len__(self) -> int:
        return len(self.names)

    def extend(self, names: Sequence[str]) -> None:
        self.row.update(zip(names, range(len(self), len(self) + len(names)), strict=True))
        self.names += names
        self.hashes = np.concatenate([self.hashes, name_hashes(names)])

    def rows(self, names: Sequence[str]) -> Indices:
        """The row of each name, or -1."""
        return np.fromiter(map(self.row.get, names, repeat(-1)), np.int64, len(names))


class Nodes:
    """The rows of an estimator, each with a serial number that no other node, and no reset one, is ever given."""

    def __init__(self, names: Sequence[str], serials: Indices | None = None, issued: int | None = None) -> None:
        self.names = list(names)
        self.serials = np.arange(len(names)) if serials is None else serials
        self.issued = len(names) if issued is None else issued
        self._order = self.serials[:0]

    def __len__(self) -> int:
        return len(self.serials)

    def frozen(self) -> "Nodes":
        return copy(self)  # `names` only grows

    def extend(self, names: Sequence[str]) -> None:
        self.names += names
        self.serials = np.concatenate([self.serials, np.arange(self.issued, self.issued + len(names))])
        self.issued += len(names)

    def named(self, names: Sequence[str]) -> Indices:
        """The row of each name, or -1."""
        row = dict(zip(self.names, range(len(self)), strict=False)) if names else {}
        return np.fromiter(map(row.get, names, repeat(-1)), np.int64, len(names))

    def rows(self, serials: NDArray[Any]) -> Indices:
        """The row of each serial number, or -1."""
        if not len(self):
            return np.full(len(serials), -1)
        if len(self._order) != len(self):
            self._order = self.serials.argsort(kind="stable")
        rows = self._order.take(self.serials.searchsorted(serials, sorter=self._order), mode="clip")
        return np.where(self.serials[rows] == serials, rows, -1)

    def moved(self, names: Sequence[str], rows: Indices) -> "Nodes":
        """Nodes of these names that continue these rows, or are new where that is -1."""
        serials, new = np.append(self.serials, 0)[rows], int((rows < 0).sum())
        serials[rows < 0] = np.arange(self.issued, self.issued + new)
        return Nodes(names, serials, self.issued + new)
