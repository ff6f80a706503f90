"""The kept readings, each with the answer that it was given. A row's number is its cursor."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import compress
from operator import attrgetter, itemgetter
from typing import Any, Self

import numpy as np

from sensorfit.protocol.errors import BadRequest, Gone
from sensorfit.protocol.samples import SampleId
from sensorfit_kernels.estimator import NO_TICK, QUALITIES, Arrays, Floats, Indices
from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.engine.record.pages import Columns, Rows, Series, Shelf, tick_range
from sensorfit_service.engine.roster import Nodes

MAX_SCANNED_PAGES = 64
"""For one reply, which then says where to go on."""
MAX_REPLY_BYTES = 8 * 2**20

_OWN_COLUMNS = [("number", "<i8"), ("node", "<i4"), ("tick", "<i8"), ("time", "<i8")]
_NO_ANSWERS = ("number", "node", "tick", "time", "x")


class Readings(Series):
    def __init__(self, shelf: Shelf, nodes: Nodes, answers: tuple[str, ...]) -> None:
        super().__init__("readings", shelf)
        self._columns = "cursor", "node", "tick", "time", *answers  # of an empty page
        self.nodes = nodes
        """Those of the rows in the tail."""
        self._ids: list[tuple[int, SampleId]] = []  # by cursor, in the tail

    def add(self, outputs: Outputs, x: Floats | None, time: int) -> Columns:
        """Gives the new rows."""
        columns = outputs.columns if x is None else {"x": x, **outputs.columns}
        dtype = self.tail.dtype
        if not len(self.tail):
            dtype = np.dtype([*_OWN_COLUMNS, *((name, each.dtype, each.shape[1:]) for name, each in columns.items())])
        first, serials = self.count + 1, self.nodes.serials[outputs.node]
        self._ids += [(first + row, sample_id) for row, sample_id in outputs.ids.items()]
        rows = {"number": np.arange(first, first + len(serials)), "node": serials, "tick": outputs.tick, "time": time}
        self.append(rows := rows | columns, dtype)
        if not len(self.tail):
            self._ids = []
        return rows

    def seal(self) -> None:
        super().seal()
        self._ids = [each for each in self._ids if each[0] > self.count]

    def clear(self) -> None:
        super().clear()
        self._ids = []

    def frozen(self) -> Self:
        view = super().frozen()
        view.nodes, view._ids = self.nodes.frozen(), list(self._ids)
        return view

    def _notes(self, rows: Columns) -> dict[str, Any]:
        if not len(rows["node"]):
            return {}
        serials = np.unique(rows["node"])
        names = [self.nodes.names[row] for row in self.nodes.rows(serials).tolist()]
        first, last = rows["number"][[0, -1]].tolist()
        ids = self._ids[
            bisect_left(self._ids, first, key=itemgetter(0)) : bisect_right(self._ids, last, key=itemgetter(0))
        ]
        return {"serials": serials.tolist(), "names": names, "ids": ids}

    def between(self, first: int, last: int) -> Iterator[Rows]:
        """Lots of rows that hold all those with these ticks."""
        for page in self.pages:
            if page.meets(first, last):
                with suppress(Gone):  # given up to a full disk
                    yield self.shelf.rows(page.key)[1]
        if len(self.tail):
            yield self.tail

    def page(
        self,
        after: int = 0,
        limit: int = 10_000,
        nodes: Collection[str] | None = None,
        since: int | None = None,
        until: int | None = None,
        newest: bool = False,
    ) -> dict[str, Any]:
        """The first `limit` answers after a cursor, or the `newest`, of these nodes and with since ≤ tick < until.

        Beside their columns: `next`, the cursor to go on from; `last`, the latest there is; and `gap`, how many
        before the first are no longer kept.
        """
        if after > self.count:
            raise BadRequest(
                f"after is {after}, but the last cursor is {self.count}; was the network made again?", last=self.count
            )
        ticks = tick_range(since, until)
        lots: list[dict[str, Any]] = []
        reached, gap, wanted = after, 0, None if nodes is None else set(nodes)
        for offset, count, notes, rows in self._stretches(after, ticks, newest):
            if offset > reached and not newest:
                if lots:
                    break
                gap, reached = gap + offset - reached, offset
            limit = min(limit, max(1, MAX_REPLY_BYTES // rows.itemsize))
            if len(at := _chosen(rows := rows[max(0, after - offset) :], notes, ticks, wanted)):
                lot = _columns(rows.take(at[-limit:] if newest else at[:limit]), notes)
                if lots and _shapes(lot) != _shapes(lots[0]):
                    break
                lots.append(lot)
                if not (limit := limit - len(lot["cursor"])):
                    reached = int(lot["cursor"][-1])
                    break
            reached = max(reached, offset + count)
        ends = {"next": self.count if newest else reached, "last": self.count}
        columns = _joined(lots[::-1] if newest else lots) if lots else {name: [] for name in self._columns}
        return columns | ends | ({"gap": gap} if gap else {})

    def _stretches(
        self, after: int, ticks: tuple[int, int], backwards: bool
    ) -> Iterator[tuple[int, int, dict[str, Any], Rows]]:
        """The offset, count, notes and rows of each kept page and of the tail. No rows are read for other ticks."""
        places = range(bisect_right(self.pages, after, key=attrgetter("greatest")), len(self.pages) + 1)
        scans = 0
        for place in reversed(places) if backwards else places:
            if place == len(self.pages):
                yield self.count - len(self.tail), len(self.tail), self._notes(self.tail), self.tail
            elif not (page := self.pages[place]).meets(*ticks):
                yield page.offset, page.rows, {}, self.tail[:0]
            elif scans == MAX_SCANNED_PAGES:
                return
            else:
                with suppress(Gone):
                    yield page.offset, page.rows, *self.shelf.rows(page.key)
                    scans += 1

    def state(self) -> tuple[dict[str, Any], Arrays]:
        fields, arrays = super().state()
        return fields | {"ids": self._ids}, arrays

    def load(self, fields: dict[str, Any], arrays: Arrays) -> None:
        super().load(fields, arrays)
        self._ids = [(cursor, sample_id) for cursor, sample_id in fields["ids"]]


def _chosen(rows: Rows, notes: dict[str, Any], ticks: tuple[int, int], nodes: set[str] | None) -> Indices:
    if not len(rows):
        return np.empty(0, np.int64)
    chosen = (rows["tick"] >= ticks[0]) & (rows["tick"] <= ticks[1])
    if nodes is not None:
        chosen &= np.isin(rows["node"], list(compress(notes["serials"], map(nodes.__contains__, notes["names"]))))
    return np.flatnonzero(chosen)


def _columns(rows: Rows, notes: dict[str, Any]) -> dict[str, Any]:
    ids = dict(notes["ids"])
    return {
        "cursor": rows["number"],
        "node": np.array(notes["names"], object)[np.searchsorted(notes["serials"], rows["node"])],
        "tick": rows["tick"],
        "time": rows["time"],
        "id": np.array(list(map(ids.get, rows["number"].tolist())), object) if ids else np.full(len(rows), None),
        **{name: rows[name] for name in rows.dtype.names or () if name not in _NO_ANSWERS},
    }


def _shapes(lot: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: column.shape[1:] for name, column in lot.items()}


def _joined(lots: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: np.concatenate([lot[name] for lot in lots]) for name in lots[0]}
    if np.equal(columns["id"], np.array(None)).all():
        del columns["id"]
    if (absent := columns["tick"] == NO_TICK).any():
        columns["tick"] = np.where(absent, np.array(None), columns["tick"])
    if "quality" in columns:
        columns["quality"] = np.array(QUALITIES, object)[columns["quality"]]
    return columns
