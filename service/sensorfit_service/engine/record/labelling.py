"""Labels that are made or changed in the record: references over spans, corrections and retractions.

A reference has a round of its own from when it first comes, with a row for each node that it names, or for every
node and for each one that has readings in its span. So the order of readings and references does not matter.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import NO_TICK, Floats, Indices
from sensorfit_service.engine.entries import Span
from sensorfit_service.engine.record import Record
from sensorfit_service.engine.record.lessons import EVERY_NODE, SAMPLE, cell, cells, is_label, latest
from sensorfit_service.engine.record.pages import Columns, Rows
from sensorfit_service.engine.roster import Nodes

Mask = NDArray[np.bool_]

PAIRS_AT_ONCE = 2**20
"""Of a span and a reading in it, or a span and a node."""


def add_references(record: Record, spans: Sequence[Span], nodes: Nodes, time: int) -> Iterator[Rows]:
    """Amend the rounds of spans that are known, and give those of the others, to be taught."""
    step = max(1, PAIRS_AT_ONCE // max(1, len(nodes)))
    for first in range(0, len(spans), step):
        if len(rows := _add_references(record, [Span(*span) for span in spans[first : first + step]], nodes, time)):
            yield rows


def _add_references(record: Record, spans: Sequence[Span], nodes: Nodes, time: int) -> Rows:
    lessons, starts = record.lessons, np.array([span.start for span in spans])
    known = lessons.with_ticks(
        int(starts.min()), int(starts.max()), lambda rows: (rows["count"] != SAMPLE) & np.isin(rows["tick"], starts)
    )
    rounds = {(tick, key): number for tick, key, number in _one_of_each(known)[["tick", "key", "number"]].tolist()}
    first_new = next_round = lessons.next_round
    labels: dict[tuple[int, int], dict[int, float | None]] = {}
    names = {nodes.names[row] for span in spans for row in span.nodes or ()}
    former = record.former_serials(names, min(rounds.values())) if names and rounds else {}
    for start, stop, d, named in spans:
        if (start, stop) not in rounds:
            if d is None:
                continue
            rounds[start, stop], next_round = next_round, next_round + 1
        if named is None:
            labels[start, stop] = {EVERY_NODE: d}
        else:
            serials = nodes.serials[named].tolist()
            if former and rounds[start, stop] < first_new:
                serials += [serial for row in named for serial in former.get(nodes.names[row], ())]
            labels.setdefault((start, stop), {}).update(dict.fromkeys(serials, d))
    if not labels:
        return known[:0]
    given = np.zeros(sum(map(len, labels.values())), lessons.dtype)
    places = [(rounds[span], node, *span) for span, by_node in labels.items() for node in by_node]
    given["number"], given["node"], given["tick"], given["key"] = np.array(places).T
    given["d"][:, 0] = np.array([d for by_node in labels.values() for d in by_node.values()], float)
    given = latest([given], lessons.dtype)

    # Only a node that the span did not cover before needs its readings looked up.
    uncovered = _covering(known, given) < 0
    new = _one_of_each(given[uncovered])
    found = (
        _totals(record, new, record.readings.between(int(new["tick"].min()), int(new["key"].max())))
        if len(new)
        else new
    )
    rows = latest([given, found[_covering(given, found) >= 0], known], lessons.dtype)
    order, before = _covering(given, rows), rows["d"][:, 0].copy()
    rows["d"][order >= 0] = given["d"][order[order >= 0]]
    same = (before == rows["d"][:, 0]) | (np.isnan(before) & np.isnan(rows["d"][:, 0]))
    lessons.amend(rows[(rows["number"] < first_new) & ~(same & (_find(known, cells(rows)) >= 0))], time)
    rows = rows[rows["number"].searchsorted(first_new) :]
    if len(rows):
        rows["time"] = time
        record.add_lessons(rows, next_round - first_new)
        lessons.spans_end = max(lessons.spans_end, int(rows["key"].max()))
    return rows


def join_late(record: Record, readings: Columns, time: int) -> None:
    """Add readings to the references whose spans they fall in."""
    lessons, ticks = record.lessons, readings["tick"]
    if ticks.min() >= lessons.spans_end:
        return
    if not len(ticks := np.unique(ticks[(ticks < lessons.spans_end) & (ticks != NO_TICK)])):
        return

    def holds_one(rows: Rows) -> Mask:
        chosen: Mask = (rows["key"] > ticks[0]) & (rows["tick"] <= ticks[-1]) & (rows["count"] != SAMPLE)
        at = np.flatnonzero(chosen)
        chosen[at] = ticks.searchsorted(rows["tick"][at]) < ticks.searchsorted(rows["key"][at])
        return chosen

    if not len(known := lessons.with_ticks(int(ticks[0]), int(ticks[-1]), holds_one)):
        return
    found = _totals(record, _one_of_each(known), [readings])
    covering = _covering(known, found)
    found, rows = found[covering >= 0], known.take(covering[covering >= 0])
    # A reading that lacks a feature which has since been removed cannot join those that have it.
    fits = ~(np.isnan(found["x"]) & ~np.isnan(rows["x"])).any(axis=1) | (rows["count"] == 0)
    rows["node"] = found["node"]
    rows["count"] += found["count"]
    rows["x"] += found["x"]
    lessons.amend(rows[fits], time)


def relabel(record: Record, labels: dict[int, float], time: int) -> None:
    """Give samples other labels, by their arrival."""
    lessons, least, missing, arrivals = record.lessons, min(labels), len(labels), list(labels)
    for _, page in lessons.rounds.scan(lambda page: page.arrivals > least, backwards=True):
        rows = page[(page["count"] == SAMPLE) & (page["node"] >= 0) & np.isin(page["key"], arrivals)]
        if len(rows):
            first, stop = int(rows["number"][0]), int(rows["number"][-1]) + 1
            now = latest(list(lessons.in_force(first, stop, lessons.amendments.count)), lessons.dtype)
            rows = now.take(_find(now, cells(rows)))
            before = rows["d"][:, 0].copy()
            rows["d"][:, 0] = [labels[arrival] for arrival in rows["key"].tolist()]
            lessons.amend(rows[rows["d"][:, 0] != before], time)
        if not (missing := missing - len(rows)):
            return


def retract(record: Record, start: int, stop: int, serials: list[int] | None, time: int) -> int:
    """Withdraw the labels in a span of ticks and the references that overlap it, and count them."""

    def overlaps(rows: Rows) -> Mask:
        sample = (rows["count"] == SAMPLE) & (rows["tick"] >= start) & (rows["tick"] != NO_TICK)
        chosen: Mask = (rows["tick"] < stop) & (sample | ((rows["count"] != SAMPLE) & (rows["key"] > start)))
        return chosen if serials is None else chosen & np.isin(rows["node"], [EVERY_NODE, *serials])

    rows = record.lessons.with_ticks(start, stop - 1, overlaps)
    if serials is not None:  # readings that come late must not bring the reference back
        for_all = rows[rows["node"] == EVERY_NODE]
        for_each = for_all.repeat(len(serials))
        for_each["node"] = np.tile(serials, len(for_all))
        rows = latest([for_each, rows[rows["node"] != EVERY_NODE]], rows.dtype)
    count, rows = int(is_label(rows).sum()), rows[~np.isnan(rows["d"][:, 0])]
    rows["d"] = np.nan
    record.lessons.amend(rows, time)
    return count


def _one_of_each(rows: Rows) -> Rows:
    """A row of each round."""
    return rows.take(np.unique(rows["number"], return_index=True)[1])


def _find(rows: Rows, wanted: Indices) -> Indices:
    """The place among sorted rows of each wanted cell, or -1."""
    present = np.append(cells(rows), np.iinfo(np.int64).max)
    at = present.searchsorted(wanted)
    return np.where(present[at] == wanted, at, -1)


def _covering(references: Rows, rows: Rows) -> Indices:
    """For each row, the place among sorted references of its node's, or else of that for every node, or -1."""
    own = _find(references, cells(rows))
    return np.where(own >= 0, own, _find(references, cell(rows["number"], EVERY_NODE)))


def _totals(record: Record, spans: Rows, lots: Iterable[Columns]) -> Rows:
    """A row for each span and node, with the count and the sum of the readings in it that have every feature."""
    width, parts = len(record.columns), [spans[:0]]
    for lot in lots:
        order = lot["tick"].argsort(kind="stable")
        ticks = lot["tick"][order]
        firsts = ticks.searchsorted(spans["tick"])
        counts = ticks.searchsorted(spans["key"]) - firsts
        if not len(met := np.flatnonzero(counts)):
            continue
        for some in np.array_split(met, min(len(met), 1 + counts.sum() // PAIRS_AT_ONCE)):
            span, ends = some.repeat(counts[some]), counts[some].cumsum()
            row = order[np.arange(ends[-1]) + (firsts[some] - ends + counts[some]).repeat(counts[some])]
            x = np.full((width, len(row)), np.nan)
            for column, values in enumerate(lot["x"].T):
                x[column] = values[row]
            if not (whole := ~np.isnan(x[record.features].sum(axis=0))).all():
                span, row, x = span[whole], row[whole], x[:, whole]
            parts.append(_summed(spans, span, lot["node"][row], None, x))
    rows = np.concatenate(parts)
    return _summed(rows, np.arange(len(rows)), rows["node"], rows["count"], rows["x"].T)


def _summed(spans: Rows, span: Indices, node: Indices, count: Indices | None, columns: Floats) -> Rows:
    _, first, group = np.unique(cell(spans["number"][span], node), return_index=True, return_inverse=True)
    rows = spans.take(span[first])
    rows["node"], rows["count"] = node[first], np.bincount(group, count)
    for column, values in enumerate(columns):
        rows["x"][:, column] = np.bincount(group, values)
    return rows
