"""Rows that only ever grow at the end, held as immutable pages. Whoever runs the engine stores those."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.errors import Gone
from sensorfit_kernels.estimator import NO_TICK, Arrays, Indices
from sensorfit_service.engine.narrowing import narrowed, widen
from sensorfit_service.engine.records import pack, unpack

PAGE_BYTES = 2**20
"""Of a full tail. A large batch makes pages of up to six times that, which are faster to store."""
MAX_PAGE_ROWS = 2**22
"""More than a page and the largest round."""
LAST_TICK = 2**63 - 1

Rows = NDArray[np.void]
"""Every row has a `number`, a `node` (a serial number), a `tick` and a `time`."""
Columns = Mapping[str, Any] | Rows


def tick_range(since: int | None, until: int | None) -> tuple[int, int]:
    """The first and last of since ≤ tick < until."""
    return int(NO_TICK) if since is None else since, LAST_TICK if until is None else until - 1


def _absent(key: str) -> bytes:
    raise KeyError(key)


def _by_column(rows: Rows) -> Arrays:
    return {name: rows[name] for name in rows.dtype.names or ()}


def _as_stored(columns: Arrays) -> tuple[dict[str, Any], Arrays]:
    recipes, arrays = narrowed(columns)
    return {"columns": recipes}, arrays


def _from_stored(fields: dict[str, Any], arrays: Arrays) -> Rows:
    recipes = fields["columns"]
    dtype = np.dtype([(name, kind, tuple(shape[1:])) for name, (kind, shape, _) in recipes.items()])
    if dtype.hasobject or (count := recipes["number"][1][0]) > MAX_PAGE_ROWS:
        raise ValueError("a page of the record does not hold together")
    rows = np.empty(count, dtype)
    for name, recipe in recipes.items():
        widen(recipe, arrays[name], rows[name])
    return rows


class Shelf:
    """The way to the stored pages. With nobody to store them, they stay in `unsaved`."""

    def __init__(self) -> None:
        self.unsaved: dict[str, bytes] = {}
        """New pages. Each must be stored before the next snapshot is, and may then be taken out."""
        self.fetch: Callable[[str], bytes] = _absent
        """Gives a stored page, or raises KeyError."""
        self.made = 0
        self.rows = lru_cache(maxsize=3)(self._rows)

    def put(self, kind: str, fields: dict[str, Any], arrays: Arrays) -> tuple[str, int]:
        """A new page's key and size."""
        self.made += 1
        key, page = f"{kind}-{self.made}", pack(fields, arrays)
        self.unsaved[key] = page
        return key, len(page)

    def get(self, key: str) -> tuple[dict[str, Any], Arrays]:
        try:
            return unpack(self.unsaved.get(key) or self.fetch(key))
        except KeyError:
            raise Gone("that part of the record is no longer kept") from None

    def _rows(self, key: str) -> tuple[dict[str, Any], Rows]:
        fields, arrays = self.get(key)
        return fields, _from_stored(fields, arrays)


class Page(NamedTuple):
    """A page's line in the index."""

    key: str
    size: int
    offset: int  # how many rows came before it
    rows: int
    least: int  # of its numbers
    greatest: int
    ticks: tuple[int, int, int, int]  # two ranges that hold them all, so that a wrong clock does not widen the other
    time: int  # of its last row
    edge: int  # the tick after its last ones
    arrivals: int  # the labelled samples that it takes to cover all of its own

    def meets(self, first: int, last: int) -> bool:
        low, below, above, high = self.ticks
        return (first <= below and last >= low) or (first <= high and last >= above)


class Series:
    """The last rows wait in memory until they fill a page. Rows of one number in a run stay in one page."""

    def __init__(self, kind: str, shelf: Shelf) -> None:
        self.kind, self.shelf = kind, shelf
        self.pages: list[Page] = []
        self.count = 0
        """How many rows there have ever been."""
        self.first_tick, self.first_arrival = int(NO_TICK), 0
        """Where the rows begin that are still kept."""
        self.tail: Rows = np.empty(0, [("number", "<i8"), ("node", "<i4"), ("tick", "<i8"), ("time", "<i8")])
        self._buffer, self._paged_bytes = self.tail, 0

    @property
    def size(self) -> int:
        return self._paged_bytes + self.tail.nbytes

    @property
    def full(self) -> bool:
        return self.tail.nbytes >= PAGE_BYTES

    def frozen(self) -> Self:
        """The rows so far, for another thread to read."""
        view = copy(self)
        view.pages = list(self.pages)
        return view

    def append(self, columns: Columns, dtype: np.dtype[np.void]) -> None:
        """Any column but `node` may be one value for all. `dtype` may change only after `seal`."""
        count, used, names = len(columns["node"]), len(self.tail), dtype.names or ()
        if count * dtype.itemsize >= PAGE_BYTES // 2:  # straight into pages
            self.seal()
            typed = {name: np.asarray(columns[name], dtype[name].base) for name in names}
            self.count += count
            self._write({name: np.broadcast_to(typed[name], (count, *dtype[name].shape)) for name in names}, dtype)
            return
        if used + count > len(self._buffer):
            self._buffer = np.empty(2 * used + count, dtype)
            if used:
                self._buffer.view(np.uint8)[: self.tail.nbytes] = self.tail.view(np.uint8)
        rows = self._buffer[used : used + count]
        for name in names:
            rows[name] = columns[name]
        self.tail = self._buffer[: used + count]
        self.count += count

    def seal(self) -> None:
        """Make pages of the tail."""
        self._write(_by_column(self.tail), self.tail.dtype)
        self.tail = self._buffer = np.empty(0, self.tail.dtype)

    def _write(self, columns: Arrays, dtype: np.dtype[np.void]) -> None:
        """Make pages of the last rows that were counted."""
        count, first, step = len(columns["node"]), 0, max(1, 3 * PAGE_BYTES // dtype.itemsize)
        while first < count:
            stop = count
            if stop - first >= 2 * step:
                rest = columns["number"][first + step - 1 :]
                stop = first + step - 1 + (_first_change(rest) or len(rest))
            part = {name: column[first:stop] for name, column in columns.items()}
            fields, arrays = _as_stored(part)
            key, size = self.shelf.put(self.kind, fields | self._notes(part), arrays)
            self.pages.append(self._line(key, size, self.count - count + first, part))
            self._paged_bytes += size
            first = stop

    def _notes(self, rows: Columns) -> dict[str, Any]:
        """What a page needs beside its rows."""
        return {}

    def _reach(self, rows: Columns) -> Indices:
        """The last tick that each row concerns."""
        return np.asarray(rows["tick"])

    def _arrivals(self, rows: Columns) -> int:
        return 0

    def _line(self, key: str, size: int, offset: int, rows: Columns) -> Page:
        tick, reach, number = rows["tick"].copy(), self._reach(rows), rows["number"]
        low, high = int(tick.min()), int(reach.max())
        early = tick <= (low + high) // 2
        ticks = low, int(reach.max(where=early, initial=low)), int(tick.min(where=~early, initial=high)), high
        edge = _tick_after(tick) or (self.pages[-1].edge if self.pages else self.first_tick)
        numbers = int(number.min()), int(number.max())
        return Page(key, size, offset, len(tick), *numbers, ticks, int(rows["time"][-1]), edge, self._arrivals(rows))

    def drop(self, pages: int) -> None:
        for page in self.pages[:pages]:
            self.first_tick, self.first_arrival = page.edge, max(self.first_arrival, page.arrivals)
            self._paged_bytes -= page.size
        del self.pages[:pages]

    def clear(self) -> None:
        if len(self.tail):
            self.pages.append(self._line("", 0, 0, self.tail))
        self.drop(len(self.pages))
        self.tail = self._buffer = np.empty(0, self.tail.dtype)

    def scan(self, wanted: Callable[[Page], bool], backwards: bool = False) -> Iterator[tuple[int, Rows]]:
        """The rows of the wanted pages and of the tail, each lot with its offset."""
        tail = [(self.count - len(self.tail), self.tail)] if len(self.tail) else []
        yield from tail if backwards else ()
        for page in filter(wanted, reversed(self.pages) if backwards else self.pages):
            yield page.offset, self.shelf.rows(page.key)[1]
        yield from () if backwards else tail

    def state(self) -> tuple[dict[str, Any], Arrays]:
        fields, arrays = _as_stored(_by_column(self.tail))
        return fields | {"pages": self.pages, "counts": [self.count, self.first_tick, self.first_arrival]}, arrays

    def load(self, fields: dict[str, Any], arrays: Arrays) -> None:
        self.pages = msgspec.convert(fields["pages"], list[Page])
        self._paged_bytes = sum(page.size for page in self.pages)
        self.count, self.first_tick, self.first_arrival = fields["counts"]
        self.tail = self._buffer = _from_stored(fields, arrays)


def _tick_after(ticks: Indices) -> int | None:
    """One more than the greatest of the last ticks, but for those far ahead of the rest, as of a wrong clock."""
    if not (last := np.sort(ticks[ticks != NO_TICK][-256:]).tolist()):
        return None
    quartile, median = last[len(last) // 4], last[len(last) // 2]
    return min(int(last[bisect_right(last, median + 8 * (median - quartile)) - 1]) + 1, LAST_TICK)


def _first_change(numbers: Indices) -> int:
    """Where the first number's run ends, or 0 if it does not."""
    size = 64
    while not (at := int((numbers[:size] != numbers[0]).argmax())) and size < len(numbers):
        size *= 16
    return at
