"""One table, read block by block into rows."""

import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.protocol.samples import listed
from sensorfit.tables.account import Account
from sensorfit.tables.ahead import THREADS, map_ahead
from sensorfit.tables.arrays import as_numpy
from sensorfit.tables.cells import Cells
from sensorfit.tables.columns import NODE, candidates, node_columns
from sensorfit.tables.folds import Folds
from sensorfit.tables.grids import Parquet, Text
from sensorfit.tables.headsets import find_headset, other_numbers
from sensorfit.tables.numbers import MISSING_WORDS, bare_id, is_number, to_floats
from sensorfit.tables.placeholders import Extremes
from sensorfit.tables.selection import Decimal, FileError, Selection
from sensorfit.tables.series import SERIES_MARK
from sensorfit.tables.shapes import shape_advice
from sensorfit.tables.source import Block
from sensorfit.tables.spool import Part, empty_rows
from sensorfit.tables.times import Clock, joined
from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Floats, Indices


class _Column(NamedTuple):
    name: str
    unit: str
    decimal: Decimal | None


class _Read(NamedTuple):
    part: Part
    later: Indices | None
    account: Account
    extremes: dict[int, Extremes]


def open_table(grid: Text | Parquet, selection: Selection) -> "Table":
    """For signals, this finds the channels if none is named."""
    if not selection.signals:
        return Table(grid, selection)
    if not (headset := find_headset(grid.layout)):
        return Table(grid, replace(selection, x=selection.x or other_numbers(grid.layout, selection)))
    flat = []
    if not selection.x:
        every = Table(grid, replace(selection, x=headset.channels, d=(), time=()), keep_head=True)
        deque(every.parts(), maxlen=0)
        flat = [name for name, seen in zip(every.x, every.extremes.values(), strict=True) if seen.low >= seen.high]
    live = tuple(name for name in headset.channels if name not in flat)
    table = Table(grid, replace(selection, x=selection.x or live or headset.channels, time=()))
    table.rate = headset.rate
    table.account.form = f"{headset.name}, {len(table.x)} channels" + (f", {headset.rate:g} Hz" if headset.rate else "")
    table.account.notes += [f"left out, since they never change: {listed(list(map(repr, flat)))}"] if flat else []
    return table


class Table:
    """A line gives a row for one node or, in a wide table, for each."""

    def __init__(self, grid: Text | Parquet, selection: Selection, keep_head: bool = False) -> None:
        self.source, self._grid, self._selection = grid.source, grid, selection
        self.x, self.d = selection.x, selection.d
        self.rate: float | None = None
        layout = grid.layout
        try:
            unnamed = not selection.node or (selection.node_optional and not candidates(selection.node, layout.header))
            self._node = None if unnamed else layout.column(str(selection.node))
            self._series = layout.column(selection.series) if selection.series else None
            self._own, notes = self._node_columns()
        except FileError as error:
            raise FileError(f"{error}{shape_advice(layout.header, layout.rows, selection)}") from None
        self.node_column = self._node is not None
        self._columns: dict[int, _Column] = {}
        for own in self._own.values():
            for name, i in zip(selection.values, own, strict=True):
                name, unit = layout.header[i] if NODE in name else name, layout.unit(i)
                self._columns.setdefault(i, _Column(name, unit, selection.decimal or layout.decimal(i, name, unit)))
        commas = any(column.decimal == "comma" for column in self._columns.values())
        self._decimal: Decimal = "comma" if commas and layout.separator != "," else "point"
        self._missing_words = [*MISSING_WORDS, *selection.missing]
        self._missing_numbers = [float(text.replace(",", ".")) for text in selection.missing if _is_plain(text)]
        self.extremes = {i: Extremes() for i in self._columns}
        self.clock = Clock.of(layout, selection, self._time_blocks) if selection.time else None
        form = [*grid.form, *(["decimal commas"] if commas else []), *([self.clock.describe()] if self.clock else [])]
        form += [f"a row for each of {len(self._own)} nodes on a line"] if len(self._own) > 1 else []
        self.account = Account(self.source.label, ", ".join(form), notes=notes)
        if not keep_head:
            grid.layout = replace(layout, rows=[])  # thousands of files may wait their turn

    def _node_columns(self) -> tuple[dict[str, list[int]], list[str]]:
        """The column of each value, for each node that a line has a row for, and notes for the account."""
        layout, selection = self._grid.layout, self._selection
        if not any(NODE in name for name in selection.values):
            own = [layout.column(name) for name in selection.values]
            for group in (own[: len(self.x)], own[len(self.x) :]) if selection.signals else (own,):
                if twice := [i for place, i in enumerate(group) if i in group[:place]]:
                    name = selection.values[own.index(twice[0])]
                    raise FileError(f"column {name!r} is given twice among --x and --d")
            return {self.source.name: own}, []
        filled = [[cell for cell in layout.cells(i) if cell not in MISSING_WORDS] for i in range(layout.width)]
        words = [i for i, cells in enumerate(filled) if cells and not any(map(is_number, cells)) and not layout.unit(i)]
        taken = {*words, *map(layout.column, selection.time)}
        return node_columns(selection.values, layout.header, layout.width, taken)

    def parts(self) -> Iterator[Part]:
        """The usable rows, in the file's order. Blocks are parsed ahead on other threads, as Arrow frees the GIL."""
        read = partial(self._read, node_name=cache(partial(_node_name, self._decimal)))
        blocks, folds = self._grid.blocks([*self._words(), *self._columns]), Folds()
        for part, later, account, extremes in map_ahead(read, blocks, THREADS):
            if self.rate:  # a headset's other lines are events, and take no time
                part.rows["tick"] = self.account.rows - self.account.skipped.total() + np.arange(len(part.rows))
            elif not self.clock:
                part.rows["tick"] += self.account.rows // len(self._own)
            self.account.add(account)
            for i, more in extremes.items():
                self.extremes[i].add(more)
            yield part if later is None else folds.without_doubtful(part, later)
        yield from folds.settled(self.account, self.source.size)
        for i, column in self._columns.items() if self._series is None else ():
            self.extremes[i].refuse_placeholders(column.name, self._selection)

    def _time_blocks(self, columns: list[int]) -> Iterator[pa.Array]:
        for block in self._grid.blocks(columns):
            cells = self._grid.cells(block, columns)
            yield joined([cells.columns[i] for i in columns])

    def _words(self) -> list[int]:
        """The columns that are read as text."""
        words = [*(self.clock.columns if self.clock else []), *(i for i in (self._node, self._series) if i is not None)]
        # Where columns differ, 1.234 must not be read as plain in one that groups thousands with points.
        return words + [i for i, (_, unit, mark) in self._columns.items() if unit or mark not in (None, self._decimal)]

    def _read(self, block: Block, node_name: Callable[[str], str]) -> _Read:
        cells = self._grid.cells(block, self._words(), list(self._columns), self._decimal, self._missing_words)
        nodes, features = len(self._own), len(self.x)
        account = Account(rows=nodes * (cells.rows + len(cells.misshapen) + len(cells.totals)))
        account.skip("a row of totals", nodes * len(cells.totals), next(iter(cells.totals), None))
        account.skip("too few or too many cells", nodes * len(cells.misshapen), next(iter(cells.misshapen), None))
        rows = empty_rows(cells.rows * nodes, features, len(self.d)).reshape(cells.rows, nodes)
        kept = np.ones(rows.shape, bool)

        def drop(reason: str, faulty: NDArray[np.bool_], text: pa.Array | None = None, node: Any = slice(None)) -> None:
            if faulty.any() and (both := faulty[:, None] & kept[:, node]).any():
                example = None if text is None else str(text[both.any(axis=1).argmax()].as_py()).strip()
                account.skip(reason, int(both.sum()), example or None)
                kept[faulty, node] = False

        ticks, later = np.arange(cells.rows), None  # skipped rows count, so that files of one length stay in step
        if self.clock:
            times = joined([cells.columns[i] for i in self.clock.columns])
            ticks, later = self.clock.ticks(times)
            drop("no readable time", ticks == NO_TICK, times)
        names, node = self._names(cells, node_name)
        rows["tick"], rows["node"] = ticks[:, None], node
        if "" in names:
            drop("no node name", np.array([not name for name in names])[node[:, 0]])
        numbers = {i: self._numbers(cells.columns[i], i) for i in self._columns}
        missing = np.zeros(rows.shape, np.int16)
        for k, own in enumerate(self._own.values()):
            for place, i in enumerate(own):
                values, unreadable = numbers[i]
                if self._series is None:  # a series' state that is no number ends its last value
                    drop(f"{self._columns[i].name!r} is not a number", unreadable, cells.columns[i], slice(k, k + 1))
                    missing[:, k] += np.isnan(values) & (place < features)
                rows["x" if place < features else "d"][:, k, place - features * (place >= features)] = values
            if features:
                reason = f"{self.x[0]!r} is missing" if features == 1 else "every feature is missing"
                drop(reason, missing[:, k] == features, node=slice(k, k + 1))
        account.incomplete = int(np.count_nonzero(missing[kept]))
        lines = slice(None) if kept.all() else kept.any(axis=1)
        rows = rows.ravel() if kept.all() else rows.ravel().compress(kept.ravel())
        account.unlabelled = int(np.isnan(rows["d"]).any(axis=1).sum())
        later = None if later is None else np.broadcast_to(later[:, None], kept.shape)[kept]
        extremes = {i: Extremes.of(values[lines]) for i, (values, _) in numbers.items()}
        unfinished = int(kept[-1].sum()) if cells.unfinished else 0
        return _Read(Part(rows, names, block.position, unfinished), later, account, extremes)

    def _names(self, cells: Cells, node_name: Callable[[str], str]) -> tuple[list[str], Indices]:
        """The names of a block's nodes, and the node of each row. In a long table each series is one."""
        columns = [cells.columns[i] for i in (self._node, self._series) if i is not None]
        if not columns:
            return list(self._own), np.arange(len(self._own))[None]
        both = columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*columns, SERIES_MARK)
        encoded = both.dictionary_encode()

        def with_series(cell: str) -> str:
            node, mark, series = cell.rpartition(SERIES_MARK)
            return (node_name(node) if mark else self.source.name) + SERIES_MARK + node_name(series)

        names = map(node_name if self._series is None else with_series, encoded.dictionary.to_pylist())
        return list(names), as_numpy(encoded.indices, np.int32, 0)[:, None]

    def _refuse_another_header(self, column: int, words: list[str]) -> None:
        header = self._grid.layout.header
        if moved := set(map(str.strip, words)).intersection(header).difference(header[column : column + 1]):
            raise FileError(
                f"a second header has {min(moved)!r} in column {column + 1}, unlike the first; "
                "split the file there, and give both parts"
            )

    def _numbers(self, cells: pa.Array, column: int) -> tuple[Floats, NDArray[np.bool_]]:
        if cells.type == pa.float64():
            values, unreadable = as_numpy(cells, np.float64, np.nan), np.zeros(len(cells), bool)
        else:
            name, unit, decimal = self._columns[column]
            values, unreadable = to_floats(cells, name, decimal, self._missing_words, unit)
            if unreadable.any():
                self._refuse_another_header(column, cells.filter(unreadable).unique().to_pylist())
        for placeholder in self._missing_numbers:
            values[values == placeholder] = np.nan
        unreadable |= np.abs(values) > LARGEST_VALUE
        values[unreadable] = np.nan
        return values, unreadable


def _is_plain(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def _node_name(decimal: Decimal, cell: str) -> str:
    name = bare_id(unicodedata.normalize("NFC", cell.strip()), decimal)
    if len(name) > MAX_NAME_LENGTH or "\0" in name:
        raise FileError(f"{name[:40]!r}… is no node name: those are text of up to {MAX_NAME_LENGTH} characters")
    return name
