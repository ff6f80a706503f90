"""A network's running figures by round, in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays, Rounds
from sensorfit_kernels.theory import decibels

MAX_POINTS = 1024


class History:
    """Points are dense at first, where a learning curve bends, and then evenly spaced; when full, it thins by half.

    They fall by counts of samples, never by messages or the clock, so a replay gives the same ones.
    """

    def __init__(self) -> None:
        self._names: list[str] = []
        self._points: list[list[float]] = []
        self._seen = 0  # samples so far
        self._due = 1  # the next point follows the round that brings `_seen` to this
        self._widest_gap = 8192

    def split(self, rounds: Rounds, nodes: int) -> Iterator[tuple[Rounds, bool]]:
        """Cut rounds where points are due, and say of each part whether one follows it."""
        first, count, before = 0, len(rounds.tick), self._seen
        while first < count:
            stop = min(max(int(rounds.starts.searchsorted(self._due - before)), first + 1), count)
            self._seen = before + int(rounds.starts[stop])
            if due := self._seen >= self._due:
                # A point costs a pass over the nodes, so there is at most one for a round's worth of samples.
                # The gap is half of what came before at the very start, and soon a tenth.
                self._widest_gap = max(self._widest_gap, 64 * nodes)
                gap = min(self._seen // 2, 128 + self._seen // 10, self._widest_gap)
                self._due = self._seen + max(nodes, gap)
            yield rounds if stop - first == count else rounds.part(first, stop), due
            first = stop

    def add(self, point: dict[str, float]) -> None:
        if self._points and self._points[-1][0] == point["round"]:  # frozen
            return
        self._name(list(point))
        self._points.append(list(point.values()))
        if len(self._points) > MAX_POINTS:
            del self._points[1::2]
            self._widest_gap *= 2

    def _name(self, names: list[str]) -> None:
        """Line the points up with these figures, of which they may lack some."""
        if names != self._names:
            known = [dict(zip(self._names, point, strict=True)) for point in self._points]
            self._names, self._points = names, [[point.get(name, np.nan) for name in names] for point in known]

    def columns(self, present: dict[str, float]) -> dict[str, Any]:
        """The points, and after them the present one."""
        self._name(list(present))
        later = present["round"] > (self._points[-1][0] if self._points else 0)
        points = np.array([*self._points, list(present.values())] if later else self._points)
        columns: dict[str, Any] = dict(zip(present, points.reshape(-1, len(present)).T, strict=True))
        return columns | {
            "time": np.array([int(time) if time > 0 else None for time in columns["time"].tolist()], object),
            "round": columns["round"].astype(np.int64),
            "samples": columns["samples"].astype(np.int64),
            "exact": columns["exact"].astype(bool),
            "msd_db": decibels(columns["msd"]),
        }

    def state(self) -> tuple[list[Any], Arrays]:
        return self._names, {
            "points": np.array(self._points),
            "counts": np.array([self._seen, self._due, self._widest_gap]),
        }

    def load(self, names: list[Any], arrays: Arrays) -> None:
        self._names, self._points = names, arrays["points"].reshape(-1, len(names) or 1).astype(float).tolist()
        self._seen, self._due, self._widest_gap = map(int, arrays["counts"])
