"""A long table's series as columns.

A node has a row for each value of its first feature. Series are stamped apart, so another feature gives the value
that is nearest, or else its last: Home Assistant records a state only when it changes. A target labels the nearest row.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sensorfit.protocol.samples import listed
from sensorfit.tables.account import Account
from sensorfit.tables.columns import NODE, find_column, node_columns
from sensorfit.tables.placeholders import Extremes
from sensorfit.tables.selection import FileError, Selection
from sensorfit.tables.spool import Part, Rows, Spool, empty_rows
from sensorfit_kernels.estimator import Floats, Indices

SERIES_MARK = "\0"
"""Between the node and the series, in the names under which a long table is read."""

_HELD_MS, _HELD_STEPS = 3_600_000, 6
"""A value stands for the longer of these. After that the series is taken to have a gap."""


class _Series(NamedTuple):
    ticks: Indices
    values: Floats

    @property
    def step(self) -> float:
        steps = np.diff(self.ticks)
        return float(np.median(steps[steps > 0])) if steps.any() else 0.0

    def nearest(self, ticks: Indices) -> tuple[Indices, Indices]:
        """For each tick, the nearest value's place, and how far away it is."""
        place = ((self.ticks[:-1] + self.ticks[1:]) // 2).searchsorted(ticks)
        return place, np.abs(self.ticks[place] - ticks)


def as_columns(values: Spool, names: list[str], selection: Selection, account: Account) -> Iterator[Part]:
    """`values` has each series as a node, which `names` names. Those that are used are held in memory."""
    chosen = _chosen(names, selection, account)
    used = sorted({number for numbers in chosen.values() for number in numbers if number >= 0})
    rows = np.concatenate([rows[np.isin(rows["node"], used)] for rows in values.windows()])
    rows = rows[np.argsort(rows["node"], kind="stable")]
    pieces = np.split(rows, rows["node"].searchsorted(used[1:]))
    series = {number: _Series(own["tick"], own["x"][:, 0]) for number, own in zip(used, pieces, strict=True)}
    for number, each in series.items():
        Extremes.of(each.values).refuse_placeholders(names[number].partition(SERIES_MARK)[2], selection)
    for node, numbers in chosen.items():
        rows = _aligned([series.get(number) for number in numbers], len(selection.x), len(selection.d))
        missing = np.isnan(rows["x"])
        empty = missing.all(axis=1) if selection.x else np.zeros(len(rows), bool)
        account.rows += len(rows)
        account.skip("every feature is missing", int(empty.sum()))
        account.incomplete += int(missing[~empty].any(axis=1).sum())
        account.unlabelled += int(np.isnan(rows["d"][~empty]).any(axis=1).sum())
        yield Part(rows[~empty], [node], 0, unfinished=int(not empty[-1]))


def _chosen(names: list[str], selection: Selection, account: Account) -> dict[str, list[int]]:
    """For each node, the number of its series for each of `x` and `d`, or -1 where it has none."""
    by_node: dict[str, dict[str, int]] = defaultdict(dict)
    for number, name in enumerate(names):
        node, _, series = name.partition(SERIES_MARK)
        by_node[node][series] = number
    header = list(dict.fromkeys(series for own in by_node.values() for series in own))
    try:
        if any(NODE in name for name in selection.values):
            columns, account.notes = node_columns(selection.values, header, 0)
            return {node: [by_node[""][header[i]] for i in own] for node, own in columns.items()}
        wanted = [header[find_column(name, header, 0)] for name in selection.values]
    except FileError as error:
        raise FileError(
            str(error).replace("no column", "no series").replace("the columns are", "the series are")
        ) from None
    chosen = {node: [own.get(series, -1) for series in wanted] for node, own in by_node.items() if wanted[0] in own}
    if apart := [series for i, series in enumerate(wanted) if all(own[i] < 0 for own in chosen.values())]:
        raise FileError(
            f"no node has both {wanted[0]!r} and {apart[0]!r}: the nodes are {listed(list(by_node))}; "
            f"put the series in one file, name the nodes with {NODE}, or take the target with --reference"
        )
    return chosen


def _aligned(columns: list[_Series | None], features: int, targets: int) -> Rows:
    first = columns[0]
    assert first is not None
    table = np.full((len(first.ticks), len(columns)), np.nan)
    table[:, 0] = first.values
    for i, series in enumerate(columns[1:], 1):
        if series and i < features:
            place, distance = series.nearest(first.ticks)
            place = np.where(2 * distance <= series.step, place, series.ticks.searchsorted(first.ticks, "right") - 1)
            held = (place >= 0) & (first.ticks - series.ticks[place] <= max(_HELD_MS, _HELD_STEPS * series.step))
            table[held, i] = series.values[place[held]]
        elif series:
            row, distance = first.nearest(series.ticks)
            near = (2 * distance <= (first.step or series.step)) & ~np.isnan(series.values)
            sums, counts = (np.bincount(row[near], each, len(table)) for each in (series.values[near], None))
            table[counts > 0, i] = sums[counts > 0] / counts[counts > 0]
    rows = empty_rows(len(table), features, targets)
    rows["tick"], rows["node"] = first.ticks, 0
    rows["x"], rows["d"] = np.hsplit(table, [features])
    return rows
