"""One file of text, read block by block into rows."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.tables.account import Account
from sensorfit.tables.ahead import map_ahead
from sensorfit.tables.arrays import as_numpy, text_array
from sensorfit.tables.cells import read_cells, without_totals
from sensorfit.tables.columns import candidates
from sensorfit.tables.layout import SEPARATORS, Layout, find_layout
from sensorfit.tables.numbers import MISSING_WORDS, bare_id, is_number, to_floats
from sensorfit.tables.placeholders import Extremes
from sensorfit.tables.selection import Decimal, FileError, Selection
from sensorfit.tables.source import Block, Source
from sensorfit.tables.spool import Part, empty_rows
from sensorfit.tables.times import Clock, joined
from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Floats

_THREADS = min(os.cpu_count() or 1, 3)  # each holds about 40 MB, and more would wait for the one that decodes the text


class Table:
    def __init__(self, source: Source, selection: Selection) -> None:
        self.source = source
        self._layout = layout = find_layout(source, selection)
        if selection.other_columns:
            selection = replace(selection, x=_channels(layout, selection))
        self._selection = selection
        self.x, self.d = selection.x, selection.d
        self._values = [layout.column(name) for name in selection.values]
        if len(set(self._values)) < len(self._values):
            twice = next(name for i, name in enumerate(selection.values) if self._values[i] in self._values[:i])
            raise FileError(f"column {twice!r} is given twice among --x and --d")
        unnamed = not selection.node or (selection.node_optional and not candidates(selection.node, layout.header))
        self._node = None if unnamed else layout.column(str(selection.node))
        self._units = list(map(layout.unit, self._values))
        described = zip(self._values, selection.values, self._units, strict=True)
        self._decimals = [selection.decimal or layout.decimal(*column) for column in described]
        self._decimal: Decimal = "comma" if "comma" in self._decimals and layout.separator != "," else "point"
        self._missing_words = [*MISSING_WORDS, *selection.missing]
        self._missing_numbers = [float(text.replace(",", ".")) for text in selection.missing if _is_plain(text)]
        self.clock = Clock.of(layout, selection, self._time_blocks) if selection.time else None
        form = [SEPARATORS[layout.separator]]
        form += ["decimal commas"] if "comma" in self._decimals else []
        form += [f"from line {layout.skip_lines + 1}"] if layout.skip_lines > 1 else []
        form += [self.clock.describe()] if self.clock else []
        self.account = Account(source.label, ", ".join(form))
        self._layout = replace(layout, rows=[])  # thousands of files may wait their turn

    def parts(self) -> Iterator[Part]:
        """The usable rows, in the file's order. Blocks are parsed ahead on other threads, as Arrow frees the GIL."""
        extremes = [Extremes() for _ in self._values]
        read = partial(self._read, node_name=cache(partial(_node_name, self._decimal)))
        for part, account, found in map_ahead(read, self._blocks(), _THREADS):
            if not self.clock:
                part.rows["tick"] += self.account.rows
            self.account.add(account)
            for total, more in zip(extremes, found, strict=True):
                total.add(more)
            yield part
        if "none" not in map(str.lower, self._selection.missing):
            for name, total in zip(self._selection.values, extremes, strict=True):
                total.refuse_placeholders(name)

    def _blocks(self) -> Iterator[Block]:
        return self.source.blocks(self._selection, self._layout.skip_lines)

    def _time_blocks(self, columns: list[int]) -> Iterator[pa.Array]:
        for block in self._blocks():
            cells = read_cells(block.text, self._layout, columns)
            yield joined([cells.columns[i] for i in columns])

    def _read(self, block: Block, node_name: Callable[[str], str]) -> tuple[Part, Account, list[Extremes]]:
        words = [*(self.clock.columns if self.clock else []), *([] if self._node is None else [self._node])]
        # Where columns differ, 1.234 must not be read as plain in one that groups thousands with points.
        described = zip(self._values, self._decimals, self._units, strict=True)
        words += [i for i, decimal, unit in described if unit or decimal not in (None, self._decimal)]
        lines, totals = (block.text, []) if self.clock else without_totals(block.text)  # totals have no time
        cells = read_cells(lines, self._layout, words, self._values, self._decimal, self._missing_words)
        account = Account(rows=cells.rows + len(cells.misshapen) + len(totals))
        account.skip("a row of totals", len(totals), next(iter(totals), None))
        account.skip("too few or too many cells", len(cells.misshapen), next(iter(cells.misshapen), None))
        rows = empty_rows(cells.rows, len(self.x), len(self.d))
        kept = np.ones(cells.rows, bool)

        def drop(reason: str, faulty: NDArray[np.bool_], text: pa.Array | None = None) -> None:
            if faulty.any() and (faulty := faulty & kept).any():
                example = None if text is None else str(text[faulty.argmax()].as_py()).strip()
                account.skip(reason, int(faulty.sum()), example or None)
                kept[faulty] = False

        if self.clock:
            times = joined([cells.columns[i] for i in self.clock.columns])
            rows["tick"] = ticks = self.clock.ticks(times)
            drop("no readable time", ticks == NO_TICK, times)
        else:
            rows["tick"] = np.arange(cells.rows)  # skipped rows count, so that files of one length stay in step
        names, rows["node"] = None, 0
        if self._node is not None:
            encoded = cells.columns[self._node].dictionary_encode()
            names = list(map(node_name, encoded.dictionary.to_pylist()))
            rows["node"] = as_numpy(encoded.indices, np.int32, 0)
            if "" in names:
                drop("no node name", np.array([not name for name in names])[rows["node"]])
        columns = []
        for i, name in enumerate(self._selection.values):
            text = cells.columns[self._values[i]]
            values, unreadable = self._numbers(text, i)
            if unreadable.any() and text.type == pa.string():
                self._refuse_another_header(self._values[i], text.filter(unreadable).unique().to_pylist())
            drop(f"{name!r} is not a number", unreadable, text)
            if i < len(self.x):
                drop(f"{name!r} is missing", np.isnan(values))
                rows["x"][:, i] = values
            else:
                rows["d"][:, i - len(self.x)] = values
            columns.append(values)
        if not kept.all():
            rows, columns = rows.compress(kept), [values[kept] for values in columns]
        account.unlabelled = int(np.isnan(rows["d"]).any(axis=1).sum())
        return Part(rows, names, block.position), account, [Extremes.of(values) for values in columns]

    def _refuse_another_header(self, column: int, words: list[str]) -> None:
        header = self._layout.header
        if moved := set(map(str.strip, words)).intersection(header).difference(header[column : column + 1]):
            raise FileError(
                f"a second header has {min(moved)!r} in column {column + 1}, unlike the first; "
                "split the file there, and give both parts"
            )

    def _numbers(self, cells: pa.Array, index: int) -> tuple[Floats, NDArray[np.bool_]]:
        if cells.type == pa.float64():
            values, unreadable = as_numpy(cells, np.float64, np.nan), np.zeros(len(cells), bool)
        else:
            name = self._selection.values[index]
            values, unreadable = to_floats(cells, name, self._decimals[index], self._missing_words, self._units[index])
        for placeholder in self._missing_numbers:
            values[values == placeholder] = np.nan
        return values, unreadable | (np.abs(values) > LARGEST_VALUE)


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


def _channels(layout: Layout, selection: Selection) -> tuple[str, ...]:
    used = {layout.column(name) for name in selection.columns}
    names = []
    for i in sorted(set(range(layout.width)) - used):
        numbers = [cell for cell in layout.cells(i) if is_number(cell)]
        if 2 * len(numbers) > len(layout.rows):
            named = i < len(layout.header) and layout.header[i] and layout.header.count(layout.header[i]) == 1
            names.append(layout.header[i] if named else str(i + 1))
            steps = np.diff(to_floats(text_array(numbers), names[-1], "point")[0])
            if len(steps) >= 20 and steps.any() and (steps >= 0).all():
                raise FileError(
                    f"column {names[-1]!r} only rises, like a clock; give it to --time, or list the channels with --x"
                )
    if not names:
        raise FileError("there is no column of numbers to take as a channel")
    return tuple(names)
