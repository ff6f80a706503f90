"""Targets from another instrument's file: each sensor's rows are averaged over each of that instrument's intervals."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from sensorfit.protocol.times import DAY_MS, written_times
from sensorfit.tables.account import Account, counted
from sensorfit.tables.recording import Recording, new_spool, refuse_mixed_zones
from sensorfit.tables.selection import FileError, Stamp
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Floats, Indices


class Intervals:
    """A reference's readings, sorted by node and time. One that names no nodes serves them all."""

    def __init__(self, reference: Recording, nodes: list[str] | None, stamp: Stamp, seconds: float | None) -> None:
        rows = np.concatenate(list(reference.windows()))
        step = _usual_step(rows)
        if not seconds and not step:
            raise FileError("the reference has a single time, so give its length with --reference-interval")
        self.length = max(1, round(seconds * 1000)) if seconds else step
        self.stamp, self.chosen = stamp, seconds is not None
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
        self.last_ticks = self.ticks - self._lead + self.length - 1
        place = {spelt: i for spell in (str.casefold, str) for i, spelt in enumerate(map(spell, reference.nodes))}
        self._own = None
        if nodes is not None:  # another instrument may write the names in another letter case
            self._own = np.array([place.get(name, place.get(name.casefold(), -1)) for name in nodes])

    def find(self, node: Indices, tick: Indices) -> Indices:
        """The reading whose interval holds each row, or -1 if there is none with a value."""
        own = np.zeros_like(node) if self._own is None else self._own[node]
        time = self._times.searchsorted(tick + self._lead, side="right") - 1
        found = self._keys.searchsorted(own * len(self._times) + time, side="right") - 1
        inside = (found >= 0) & (self._node[found] == own) & (tick <= self.last_ticks[found])
        return np.where(inside & ~np.isnan(self.values[found]), found, -1)


def _usual_step(rows: Rows) -> int:
    """The median time from one of a node's rows to its next, or 0 if none has two times."""
    order = np.argsort(rows["node"], kind="stable")
    steps = np.diff(rows["tick"][order])
    steps = np.sort(steps[(np.diff(rows["node"][order]) == 0) & (steps > 0)])
    return int(steps[(len(steps) - 1) // 2]) if len(steps) else 0


def _lead(stamp: Stamp, length: int) -> int:
    """How long before its time an interval begins: 10:00 marks [10:00, 11:00) as a start, (09:00, 10:00] as an end."""
    return {"start": 0, "middle": length // 2, "end": length - 1}[stamp]


def join_reference(sensors: Recording, reference: Recording, intervals: Intervals, resources: ExitStack) -> Recording:
    """A row for each node and interval, at the reference's time."""
    option = "--timezone" if False in sensors.zoned else "--reference-timezone"
    refuse_mixed_zones(sensors.zoned | reference.zoned, option)
    if not intervals.chosen and intervals.length < DAY_MS / 2 and _usual_step(next(sensors.windows())) >= DAY_MS:
        raise FileError(
            f"the sensors have a row a day or fewer, and the reference one every {_duration(intervals.length)}; add "
            f"--reference-interval 86400 for daily means, or {intervals.length / 1000:g} for single readings"
        )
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
            f"and the reference from {spans[1]}; check the times"
            + (", and the node names, or add --reference-node none" if reference.node_column else "")
        )
    form = f"means of {counted(averaged, 'sensor row')} over intervals of {_duration(intervals.length)}"
    form += f", timed by their {intervals.stamp}"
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
    for unit, length in (("d", DAY_MS), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds % length == 0:
            return f"{milliseconds // length} {unit}"
    return f"{milliseconds / 1000:g} s"
