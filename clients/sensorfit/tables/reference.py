"""Targets from another instrument's file: each sensor's rows are averaged over each of that instrument's intervals."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from sensorfit.tables.account import Account, counted, written_times
from sensorfit.tables.recording import Recording, new_spool, refuse_mixed_zones
from sensorfit.tables.selection import FileError, Stamp
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Floats, Indices


class Intervals:
    """A reference's readings, sorted by node and time. One that names no nodes serves them all."""

    def __init__(self, reference: Recording, nodes: list[str] | None, stamp: Stamp, seconds: float | None) -> None:
        rows = np.concatenate(list(reference.windows()))
        self._times, time = np.unique(rows["tick"], return_inverse=True)
        self._keys, reading = np.unique(rows["node"] * len(self._times) + time, return_inverse=True)
        known = ~np.isnan(rows["d"][:, 0])
        with np.errstate(invalid="ignore"):  # readings of one time are averaged, and NaN if all are missing
            self.values = np.bincount(reading, np.where(known, rows["d"][:, 0], 0)) / np.bincount(reading, known)
        self._node, time = np.divmod(self._keys, len(self._times))
        self.ticks = self._times[time]
        place = {name: i for i, name in enumerate(reference.nodes)}
        self._own = None if nodes is None else np.array([place.get(name, -1) for name in nodes])
        self.length = max(1, round(seconds * 1000)) if seconds else self._usual_step()
        # A reading stamped 10:00 covers [10:00, 11:00) by its start, but (09:00, 10:00] by its end.
        self._lead = {"start": 0, "middle": self.length // 2, "end": self.length - 1}[stamp]
        self.last_ticks = self.ticks - self._lead + self.length - 1

    def _usual_step(self) -> int:
        steps = np.sort(np.diff(self.ticks)[np.diff(self._node) == 0])
        if not len(steps):
            raise FileError("the reference has a single time, so give its length with --reference-interval")
        return int(steps[(len(steps) - 1) // 2])

    def find(self, node: Indices, tick: Indices) -> Indices:
        """The reading whose interval holds each row, or -1 if there is none with a value."""
        own = np.zeros_like(node) if self._own is None else self._own[node]
        time = self._times.searchsorted(tick + self._lead, side="right") - 1
        found = self._keys.searchsorted(own * len(self._times) + time, side="right") - 1
        inside = (found >= 0) & (self._node[found] == own) & (tick <= self.last_ticks[found])
        return np.where(inside & ~np.isnan(self.values[found]), found, -1)


def join_reference(sensors: Recording, reference: Recording, intervals: Intervals, resources: ExitStack) -> Recording:
    """A row for each node and interval, at the reference's time."""
    option = "--timezone" if False in sensors.zoned else "--reference-timezone"
    refuse_mixed_zones(sensors.zoned | reference.zoned, option)
    spool = new_spool(resources, sensors.spool.width, 1)
    averaged = 0
    for keys, sums in _totals(sensors, intervals):
        rows: Rows = spool.empty(len(keys))
        reading, rows["node"] = np.divmod(keys, len(sensors.nodes))
        rows["tick"], rows["d"][:, 0] = intervals.ticks[reading], intervals.values[reading]
        rows["x"] = sums[:, 1:] / sums[:, :1]
        spool.append(rows)
        averaged += int(sums[:, 0].sum())
    if not spool.rows:
        spans = [" to ".join(written_times(np.array(each.spool.span()))) for each in (sensors, reference)]
        raise FileError(
            f"no sensor row falls in an interval for which the reference has a value: the sensors run from {spans[0]} "
            f"and the reference from {spans[1]}; check the times, and the node names if the reference has any"
        )
    form = f"means of {counted(averaged, 'sensor row')} over intervals of {_duration(intervals.length)}"
    account = Account("joined by time", form, rows=spool.rows)
    account.skip("sensor rows at times without a reference value", sensors.spool.rows - averaged)
    accounts = [*sensors.accounts, *(replace(each, unlabelled=0) for each in reference.accounts), account]
    rank = np.arange(len(sensors.nodes))
    return replace(sensors, d=reference.d, accounts=accounts, spool=spool, rank=rank, averaged=True)


def _totals(sensors: Recording, intervals: Intervals) -> Iterator[tuple[Indices, Floats]]:
    """For each finished pair of reading and node, as one key: the count of rows, then the sum of each feature."""
    keys, sums = np.empty(0, np.int64), np.empty((0, 1 + sensors.spool.width))
    for rows in sensors.windows():
        now = rows["tick"][-1]
        reading = intervals.find(rows["node"], rows["tick"])
        rows, reading = rows[reading >= 0], reading[reading >= 0]
        terms = np.concatenate([sums, np.column_stack([np.ones(len(rows)), rows["x"]])])
        keys, pair = np.unique(np.concatenate([keys, reading * len(sensors.nodes) + rows["node"]]), return_inverse=True)
        sums = np.column_stack([np.bincount(pair, column) for column in terms.T])
        finished = intervals.last_ticks[keys // len(sensors.nodes)] <= now
        yield keys[finished], sums[finished]
        keys, sums = keys[~finished], sums[~finished]
    yield keys, sums


def _duration(milliseconds: int) -> str:
    for unit, length in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds % length == 0:
            return f"{milliseconds // length} {unit}"
    return f"{milliseconds / 1000:g} s"
