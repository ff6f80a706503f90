"""Samples that carry an id and await their label."""

from collections import OrderedDict
from collections.abc import Container
from typing import Any

import numpy as np

from sensorfit.protocol.samples import SampleId
from sensorfit_kernels.estimator import Arrays, Floats

MAX_AWAITED = 250_000
MAX_AWAITED_BYTES = 64 * 2**20

Key = tuple[str, SampleId]


class AwaitedLabels:
    """The features of each such sample, by node and id. When it is full the oldest goes."""

    def __init__(self, width: int) -> None:
        self.capacity = min(MAX_AWAITED, MAX_AWAITED_BYTES // (8 * width))
        self._width = width
        self._x: OrderedDict[Key, bytes] = OrderedDict()

    def __len__(self) -> int:
        return len(self._x)

    def find(self, key: Key) -> Floats | None:
        return np.frombuffer(self._x[key]) if key in self._x else None

    def hold(self, key: Key, x: Floats) -> None:
        self.release(key)
        self._x[key] = x.tobytes()
        if len(self._x) > self.capacity:
            self._x.popitem(last=False)

    def release(self, key: Key) -> None:
        self._x.pop(key, None)

    def keep_only(self, nodes: Container[str]) -> None:
        self._x = OrderedDict((key, x) for key, x in self._x.items() if key[0] in nodes)

    def state(self) -> tuple[list[Any], Arrays]:
        return list(self._x), {"x": np.frombuffer(b"".join(self._x.values())).reshape(-1, self._width)}

    def load(self, keys: list[Any], arrays: Arrays) -> None:
        self._x.update(zip(map(tuple, keys), map(np.ndarray.tobytes, arrays["x"]), strict=True))
