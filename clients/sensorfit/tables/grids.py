"""The cells of a table, block by block: from text, from a workbook's sheet or from a Parquet file."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import pyarrow as pa

from sensorfit.tables.cells import Cells, read_cells, without_totals
from sensorfit.tables.columns import candidates, is_position
from sensorfit.tables.layout import HEAD_LINES, SEPARATORS, Layout, find_layout
from sensorfit.tables.selection import Decimal, FileError, Selection
from sensorfit.tables.source import Block, Source, chosen_parts

_BATCH_CELLS = 2**19


class Text:
    def __init__(self, source: Source, selection: Selection) -> None:
        self.source, self._selection = source, selection
        self.layout = layout = find_layout(source, selection)
        self.form = [source.form or SEPARATORS[layout.separator]]
        self.form += [f"from line {layout.skip_lines + 1}"] if layout.skip_lines > 1 else []

    def blocks(self, columns: Collection[int]) -> Iterator[Block]:
        return self.source.blocks(self._selection, self.layout.skip_lines)

    def cells(
        self,
        block: Block,
        words: Collection[int],
        numbers: Collection[int] = (),
        decimal: Decimal = "point",
        missing: Sequence[str] = (),
    ) -> Cells:
        text, totals = (block.content, []) if self._selection.time else without_totals(block.content)  # they have none
        cells = read_cells(text, self.layout, words, numbers, decimal, missing)
        last = "" if totals else text[text.rfind("\n") + 1 :]
        unfinished = bool(last) and read_cells(last, self.layout, words, numbers, decimal, missing).rows > 0
        return replace(cells, totals=totals, unfinished=unfinished)


class Parquet:
    def __init__(self, source: Source) -> None:
        import pyarrow.parquet

        self.source, self.form = source, ["Parquet"]
        self._open = partial(pyarrow.parquet.ParquetFile, source.stored)
        try:
            header = self._open().schema_arrow.names
            head = next(self._open().iter_batches(HEAD_LINES), None)
        except pa.ArrowException as error:
            raise FileError(f"the file is damaged ({error})") from error
        rows = list(map(list, zip(*(_as_text(column).to_pylist() for column in head or ()), strict=True)))
        self.layout = Layout(",", header, 0, rows, len(header), len(header))

    def blocks(self, columns: Collection[int]) -> Iterator[Block]:
        names, done = [self.layout.header[i] for i in set(columns)], 0
        try:
            with self._open() as file:
                for batch in file.iter_batches(_BATCH_CELLS // len(names), columns=names, use_threads=False):
                    done += len(batch)
                    yield Block(batch, self.source.size * done // file.metadata.num_rows)
        except pa.ArrowException as error:
            raise FileError(f"the file is damaged ({error})") from error

    def cells(self, block: Block, words: Collection[int], numbers: Collection[int] = (), *_: object) -> Cells:
        columns = {i: block.content[self.layout.header[i]] for i in {*words, *numbers}}
        for i, column in columns.items():
            plain = i not in words and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type))
            columns[i] = column.cast(pa.float64(), safe=False) if plain else _as_text(column)
        return Cells(columns, len(block.content), [])


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # lists, records or bytes
        return pa.nulls(len(column), pa.string()).fill_null("")


def open_grids(source: Source, selection: Selection) -> list[Text | Parquet]:
    if source.signature.startswith(b"PAR1"):
        return [Parquet(source)]
    if source.signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return [Text(sheet, replace(selection, encoding="utf-8")) for sheet in _sheets(source, selection)]
    return [Text(source, selection)]


def _sheets(source: Source, selection: Selection) -> Iterator[Source]:
    """The chosen sheets as text, so that their titles, units and typed-in numbers are read as in any other table."""
    from python_calamine import CalamineError, CalamineWorkbook

    wanted = [name for name in selection.columns if not is_position(name)]

    def has_columns(rows: list[list[Any]]) -> bool:
        headers = ([_written(cell) for cell in row] for row in rows[:HEAD_LINES])
        return any(all(candidates(name, header) for name in wanted) for header in headers)

    try:
        with source.stored.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            opened = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in opened}
    except CalamineError as error:
        raise FileError(f"this is no workbook that can be read ({error}); if it is an archive, unpack it") from error
    names = [name for name, rows in sheets.items() if rows]
    fitting = [i for i, name in enumerate(names) if has_columns(sheets[name])]
    chosen = chosen_parts("sheet", names, fitting or range(len(names))[:1], selection)
    for name in (names[i] for i in chosen):
        sheet = source.converted(f"sheet {name!r}", name if len(chosen) > 1 else source.name)
        with sheet.stored.open("w", encoding="utf-8", newline="") as text:
            csv.writer(text, delimiter="\t").writerows(map(_written, row) for row in sheets[name])
        sheet.size = sheet.stored.stat().st_size
        yield sheet


def _written(cell: object) -> str:
    if isinstance(cell, float):
        # With an exponent, 1.234 cannot be taken for a thousand where typed-in text has decimal commas.
        return text + "e0" if re.search(r"\.\d{3}$", text := repr(cell)) else text.removesuffix(".0")
    return str(cell.total_seconds() if isinstance(cell, timedelta) else cell)
