"""Targets from another instrument's file, each for a span of the sensors' rows."""

from dataclasses import replace

import numpy as np

from sensorfit.protocol.samples import listed
from sensorfit.protocol.times import DAY_MS, written_times
from sensorfit.tables.account import Account
from sensorfit.tables.intervals import Intervals, usual_step
from sensorfit.tables.recording import Recording, refuse_mixed_zones
from sensorfit.tables.selection import FileError, Stamp


def with_reference(
    sensors: Recording, reference: Recording, stamp: Stamp, seconds: float | None, must_meet: bool = True
) -> Recording:
    option = "--timezone" if False in sensors.zoned else "--reference-timezone"
    refuse_mixed_zones(sensors.zoned | reference.zoned, option)
    own = None
    if reference.node_column:  # another instrument may write the names in another letter case
        place = {spelt: i for spell in (str.casefold, str) for i, spelt in enumerate(map(spell, reference.nodes))}
        own = np.array([place.get(name, place.get(name.casefold(), -1)) for name in sensors.nodes])
    intervals = Intervals(np.concatenate(list(reference.windows())), own, stamp, seconds)
    if not seconds and intervals.length < DAY_MS / 2 and usual_step(next(sensors.windows())) >= DAY_MS:
        raise FileError(
            f"the sensors have a row a day or fewer, and the reference one every {duration(intervals.length)}; add "
            f"--reference-interval 86400 for daily means, or {intervals.length / 1000:g} for single readings"
        )
    joined = sum(int((intervals.find(rows["node"], rows["tick"]) >= 0).sum()) for rows in sensors.windows())
    form = f"averaged over intervals of {duration(intervals.length)}, timed by their {intervals.stamp}"
    account = Account("joined by time", form, rows=sensors.spool.rows, unlabelled=sensors.spool.rows - joined)
    if own is not None and len(unused := np.setdiff1d(np.arange(len(reference.nodes)), own)):
        names = listed([repr(reference.nodes[i]) for i in unused])
        account.notes.append(f"no sensor takes the reference's rows for {names}")
    if not joined:
        spans = [" to ".join(written_times(np.array(each.spool.span()))) for each in (sensors, reference)]
        cause = (
            f"no sensor row falls in an interval for which the reference has a value: the sensors run from {spans[0]} "
            f"and the reference from {spans[1]}; check the times"
            + (", and the node names, or add --reference-node none" if reference.node_column else "")
        )
        if must_meet:
            raise FileError(cause)
        account.notes.append(cause)
    accounts = [*sensors.accounts, *(replace(each, unlabelled=0) for each in reference.accounts), account]
    return replace(sensors, accounts=accounts, references=intervals)


def duration(milliseconds: int) -> str:
    for unit, length in (("d", DAY_MS), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds % length == 0:
            return f"{milliseconds // length} {unit}"
    return f"{milliseconds / 1000:g} s"
