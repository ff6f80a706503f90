"""When each node was last heard, and what it was last answered."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import QUALITIES, Arrays, Indices

_NEVER: dict[str, Any] = {"joined": 0, "last_seen": 0, "value": np.nan, "std": np.nan, "quality": np.int8(-1)}
_WORDS = np.array([*QUALITIES, None], object)


class Activity:
    def __init__(self, nodes: int) -> None:
        self._columns: Arrays = {name: np.full(nodes, never) for name, never in _NEVER.items()}

    @property
    def last_seen(self) -> int | None:
        return int(self._columns["last_seen"].max(initial=0)) or None

    @property
    def silent_since(self) -> Indices:
        return np.maximum(self._columns["joined"], self._columns["last_seen"])

    def hear(self, node: Indices, time: int) -> None:
        self._columns["last_seen"][node] = time

    def answer(self, node: Indices, answers: Arrays) -> None:
        for name, column in answers.items():
            if name in self._columns:
                self._columns[name][node] = column

    def move(self, rows: Indices, time: int) -> None:
        """New row i continues old row `rows[i]`, or is new where that is -1."""
        self._columns = {name: np.append(self._columns[name], never)[rows] for name, never in _NEVER.items()}
        self._columns["joined"][rows < 0] = time

    def columns(self, rows: Indices, answered: bool) -> dict[str, Any]:
        seen = self._columns["last_seen"][rows]
        columns = {"last_seen": np.where(seen > 0, seen, np.array(None))}
        if answered:
            columns |= {name: self._columns[name][rows] for name in ("value", "std")}
            columns["quality"] = _WORDS[self._columns["quality"][rows]]
        return columns

    def state(self) -> Arrays:
        return self._columns

    def load(self, arrays: Arrays) -> None:
        for name, column in self._columns.items():
            column[:] = arrays[name]
        if ((self._columns["quality"] < -1) | (self._columns["quality"] >= len(QUALITIES))).any():
            raise ValueError("a node's last answer has no known quality")
