"""A network's nodes, by name and by row."""

from collections.abc import Sequence
from itertools import repeat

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
