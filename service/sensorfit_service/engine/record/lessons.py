"""All that an estimator was taught, in order, with checkpoints from which it can be taught again.

A row's number is its round. Nothing is rewritten: a correction is an amendment, a later row that takes the place of
the one with its round and node, or joins that round. So every earlier version can still be read.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import NO_TICK, Arrays, Indices
from sensorfit_service.engine.learner import nested, within
from sensorfit_service.engine.record.pages import Columns, Page, Rows, Series, Shelf

EVERY_NODE, JOINING = -1, -2
"""Rows of no node: a reference for all of them, and new ones that bring the count of serial numbers to `key`."""
SAMPLE = -1
"""The `count` of a sample, whose `key` is its arrival. A reference's row has its span's end, and `count` readings,
of which `x` is the sum."""


def lesson_dtype(width: int, targets: int) -> np.dtype[np.void]:
    integers = [("number", "<i8"), ("node", "<i4"), ("count", "<i4"), ("tick", "<i8"), ("key", "<i8"), ("time", "<i8")]
    return np.dtype([*integers, ("d", "<f8", (targets,)), ("x", "<f8", (width,))])


def is_label(rows: Rows) -> NDArray[np.bool_]:
    labels: NDArray[np.bool_] = (rows["node"] >= 0) & (rows["count"] != 0) & ~np.isnan(rows["d"]).any(axis=1)
    return labels


def cell(number: Indices, node: Indices | int) -> Indices:
    """One integer for a round and a node, which sorts as they do."""
    return (number << 31) + node


def cells(rows: Rows) -> Indices:
    return cell(rows["number"], rows["node"])


def latest(lots: list[Rows], dtype: np.dtype[np.void]) -> Rows:
    """The last row of each round and node, in their order."""
    rows = np.concatenate([widened(lot, dtype) for lot in lots]) if lots else np.empty(0, dtype)
    _, from_the_end = np.unique(cells(rows)[::-1], return_index=True)
    return rows.take(len(rows) - 1 - from_the_end)


def widened(rows: Rows, dtype: np.dtype[np.void]) -> Rows:
    """With NaN for the features that were added since."""
    if rows.dtype == dtype:
        return rows
    wide = np.empty(len(rows), dtype)
    for name in set(rows.dtype.names or ()) - {"x"}:
        wide[name] = rows[name]
    wide["x"] = np.nan
    wide["x"][:, : rows["x"].shape[1]] = rows["x"]
    return wide


class _Rounds(Series):
    def _reach(self, rows: Columns) -> Indices:
        return np.where(rows["count"] == SAMPLE, rows["tick"], rows["key"] - 1)

    def _arrivals(self, rows: Columns) -> int:
        return int(rows["key"].max(where=(rows["count"] == SAMPLE) & (rows["node"] >= 0), initial=-1)) + 1


class Checkpoint(NamedTuple):
    """A learner as it was before a round, having learnt with so many amendments."""

    round: int
    amendments: int
    rows: int  # how many came before it
    time: int
    key: str  # empty for a new network's
    size: int


class Change(NamedTuple):
    """It has a round to itself."""

    round: int
    key: str
    size: int


class Lessons:
    def __init__(self, shelf: Shelf, dtype: np.dtype[np.void]) -> None:
        self.shelf, self.dtype = shelf, dtype
        self.rounds, self.amendments = _Rounds("lessons", shelf), _Rounds("amendments", shelf)
        self.checkpoints = [Checkpoint(0, 0, 0, 0, "", 0)]
        """In order of their rounds. While there is none, nothing is kept."""
        self.changes: list[Change] = []
        self.next_round = 0
        self.learnt = 0
        """How many of the amendments the live estimator has learnt with."""
        self.spans_end = int(NO_TICK)
        """No reference reaches this tick."""
        self.sure_from = int(NO_TICK)
        """Labels learnt before there was a record may have any tick below the first one kept: LAST_TICK until then."""

    @property
    def size(self) -> int:
        return self.rounds.size + self.amendments.size + sum(each.size for each in self._others)

    def keys(self) -> set[str]:
        return {page.key for page in self.rounds.pages + self.amendments.pages} | {each.key for each in self._others}

    @property
    def _others(self) -> list[Checkpoint | Change]:
        return [*self.checkpoints, *self.changes]

    def frozen(self) -> "Lessons":
        view = copy(self)
        view.rounds, view.amendments = self.rounds.frozen(), self.amendments.frozen()
        view.checkpoints, view.changes = list(self.checkpoints), list(self.changes)
        return view

    def seal(self) -> None:
        self.rounds.seal()
        self.amendments.seal()

    def amend(self, rows: Rows, time: int) -> None:
        if len(rows):
            rows["time"] = time
            self.amendments.append(rows, self.dtype)

    def with_ticks(self, first: int, last: int, chosen: Callable[[Rows], NDArray[np.bool_]]) -> Rows:
        """The chosen rows as they stand now. None of them may lie outside these ticks."""
        scans = (series.scan(lambda page: page.meets(first, last)) for series in (self.rounds, self.amendments))
        rows = latest([rows.take(np.flatnonzero(chosen(rows))) for scan in scans for _, rows in scan], self.dtype)
        return rows[rows["number"].searchsorted(self.checkpoints[0].round if self.checkpoints else 0) :]

    def in_force(self, first: int, stop: int, amendments: int) -> Iterator[Rows]:
        """The rows of the rounds `first:stop` as the first so many amendments leave them, a page at a time."""
        for _, page in self.rounds.scan(lambda page: page.least < stop and page.greatest >= first):
            rows = page[slice(*page["number"].searchsorted([first, stop]))]
            if len(rows):
                if later := list(self._amending(int(rows["number"][0]), int(rows["number"][-1]), amendments)):
                    rows = latest([rows, *later], self.dtype)
                    rows["time"] = page["time"][page["number"].searchsorted(rows["number"])]
                yield rows

    def _amending(self, first: int, last: int, amendments: int) -> Iterator[Rows]:
        def wanted(page: Page) -> bool:
            return page.offset < amendments and page.least <= last and page.greatest >= first

        for offset, rows in self.amendments.scan(wanted):
            number = rows["number"][: max(0, amendments - offset)]
            if len(at := np.flatnonzero((number >= first) & (number <= last))):
                yield rows.take(at)

    def holds(self, checkpoint: Checkpoint, amendments: int, fetch: bool = True) -> bool:
        """Whether this is what learning with so many amendments would have given. Unless it may `fetch`, surely so."""
        first, before = checkpoint.amendments, checkpoint.round
        if first >= amendments:
            return first == amendments
        pages = {page for page in self.amendments.pages if page.least < before and first < page.offset + page.rows}
        if any(not fetch or first <= page.offset <= amendments - page.rows for page in pages):
            return False
        return not any(
            (rows["number"][max(0, first - offset) : max(0, amendments - offset)] < before).any()
            for offset, rows in self.amendments.scan(lambda page: page in pages and page.offset < amendments)
        )

    def start_for(self, stop: int, amendments: int) -> Checkpoint | None:
        """The last checkpoint that leads to round `stop` with so many amendments."""
        return next(
            (each for each in self.checkpoints[::-1] if each.round <= stop and self.holds(each, amendments)), None
        )

    def next_start(self) -> Checkpoint | None:
        """The first checkpoint that could stand in for the oldest rounds."""
        later = (each for each in self.checkpoints if each.round > self.checkpoints[0].round)
        return next((each for each in later if self.holds(each, self.amendments.count, fetch=False)), None)

    def start_from(self, start: Checkpoint) -> None:
        """Drop what came before a checkpoint."""
        for series in (self.rounds, self.amendments):
            series.drop(
                next((i for i, page in enumerate(series.pages) if page.greatest >= start.round), len(series.pages))
            )
        amendments = self.amendments
        known = amendments.pages[0].offset if amendments.pages else amendments.count - len(amendments.tail)
        kept = (each for each in self.checkpoints if each.round > start.round and each.amendments >= known)
        self.checkpoints = [start, *kept]
        self.changes = [change for change in self.changes if change.round >= start.round]

    def clear(self) -> None:
        self.rounds.clear()
        self.amendments.clear()
        self.checkpoints, self.changes, self.learnt, self.spans_end = [], [], self.amendments.count, int(NO_TICK)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        fields: dict[str, Any] = {"checkpoints": self.checkpoints, "changes": self.changes}
        fields["counts"] = self.next_round, self.learnt, self.spans_end, self.sure_from
        fields["rounds"], rounds = self.rounds.state()
        fields["amendments"], amendments = self.amendments.state()
        return fields, nested(rounds=rounds, amendments=amendments)

    def load(self, fields: dict[str, Any], arrays: Arrays) -> None:
        self.checkpoints = msgspec.convert(fields["checkpoints"], list[Checkpoint])
        self.changes = msgspec.convert(fields["changes"], list[Change])
        self.next_round, self.learnt, self.spans_end, self.sure_from = fields["counts"]
        self.rounds.load(fields["rounds"], within(arrays, "rounds"))
        self.amendments.load(fields["amendments"], within(arrays, "amendments"))
