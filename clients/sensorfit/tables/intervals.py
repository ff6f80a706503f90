"""The spans of time for which another instrument gives a value."""

from collections import defaultdict

import numpy as np

from sensorfit.protocol.messages import Reference
from sensorfit.tables.selection import FileError, Stamp
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Indices


class Intervals:
    """A reference's values, by its node and time. Value i holds for the ticks `starts[i]:stops[i]`, and may be NaN."""

    def __init__(self, rows: Rows, own: Indices | None, stamp: Stamp, seconds: float | None) -> None:
        """`own` is the reference's node for each sensor, or -1. Without it, every value serves them all."""
        step = usual_step(rows)
        if not seconds and not step:
            raise FileError("the reference has a single time, so give its length with --reference-interval")
        self.length = max(1, round(seconds * 1000)) if seconds else step
        self.stamp, self._own = stamp, own
        if step and self.length > 1.5 * step:  # the reference is averaged too, over intervals counted from midnight
            rows["tick"] = (rows["tick"] - _lead(stamp, step)) // self.length * self.length
            self.stamp = "start"
        self._lead = _lead(self.stamp, self.length)
        self._times, time = np.unique(rows["tick"], return_inverse=True)
        self._keys, reading = np.unique(rows["node"] * len(self._times) + time, return_inverse=True)
        known = ~np.isnan(rows["d"][:, 0])
        with np.errstate(invalid="ignore"):  # readings of one time are averaged, and NaN if all are missing
            self.values = np.bincount(reading, np.where(known, rows["d"][:, 0], 0)) / np.bincount(reading, known)
        self._node, time = np.divmod(self._keys, len(self._times))
        self.ticks = self._times[time]
        """As they are stamped."""
        self.starts = self.ticks - self._lead
        self.stops = self.starts + self.length
        np.minimum(self.stops[:-1], self.starts[1:], out=self.stops[:-1], where=np.diff(self._node) == 0)

    def find(self, node: Indices, tick: Indices, even_missing: bool = False) -> Indices:
        """The value whose interval holds each of the sensors' rows, or -1 if there is none or it is missing."""
        own = np.zeros_like(node) if self._own is None else self._own[node]
        time = self._times.searchsorted(tick + self._lead, side="right") - 1
        found = self._keys.searchsorted(own * len(self._times) + time, side="right") - 1
        inside = (found >= 0) & (self._node[found] == own) & (tick < self.stops[found])
        return np.where(inside & (even_missing | ~np.isnan(self.values[found])), found, -1)

    def references(self, chosen: Indices, sensors: list[str]) -> list[Reference]:
        """In time order. One that is missing withdraws what was sent for its span before."""
        chosen = chosen[np.argsort(self.starts[chosen], kind="stable")]
        served: dict[int, list[str]] = defaultdict(list)
        for name, own in zip(sensors, [] if self._own is None else self._own.tolist(), strict=False):
            served[own].append(name)
        columns = (column[chosen].tolist() for column in (self.starts, self.stops, self.values, self._node))
        return [
            Reference(start, stop, d if d == d else None, served.get(own))
            for start, stop, d, own in zip(*columns, strict=True)
        ]


def usual_step(rows: Rows) -> int:
    """The median time from one of a node's rows to its next, or 0 if none has two times."""
    order = np.argsort(rows["node"], kind="stable")
    steps = np.diff(rows["tick"][order])
    steps = np.sort(steps[(np.diff(rows["node"][order]) == 0) & (steps > 0)])
    return int(steps[(len(steps) - 1) // 2]) if len(steps) else 0


def _lead(stamp: Stamp, length: int) -> int:
    """How long before its time an interval begins: 10:00 marks [10:00, 11:00) as a start, (09:00, 10:00] as an end."""
    return {"start": 0, "middle": length // 2, "end": length - 1}[stamp]
