"""A block of lines as columns of cells."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import pyarrow as pa
import pyarrow.csv

from sensorfit.tables.arrays import text_array
from sensorfit.tables.layout import Layout, filled_width, split_line
from sensorfit.tables.selection import Decimal

_TOTAL = re.compile(
    r"\W*(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average|avg|median|min|minimum|max|maximum|std|stdev|count)"
    r':?"?[ \t,;|]',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cells:
    columns: dict[int, pa.Array]
    """Text, or float64 where the whole block's numbers were plain."""
    rows: int
    misshapen: list[str]
    """The lines that have too few or too many cells."""
    totals: Sequence[str] = ()
    unfinished: bool = False
    """Whether the last row's line has no end."""


def read_cells(
    text: str,
    layout: Layout,
    words: Collection[int],
    numbers: Collection[int] = (),
    decimal: Decimal = "point",
    missing: Sequence[str] = (),
) -> Cells:
    """Try the quickest reading first: numbers as they are, then all as text, then line by line."""
    as_text = dict.fromkeys([*numbers, *words], pa.string())
    quoted = '"' in text
    if layout.separator == " " and not quoted:
        text = _without_padding(text)
    # Arrow takes a quote for one only at the very start of a cell.
    if not quoted or (layout.separator != " " and f'{layout.separator} "' not in text):
        typed = as_text | {i: pa.float64() for i in numbers if i not in words}
        read = partial(_by_arrow, quoted, layout, decimal, missing)
        cells = read(text, typed)
        if not cells:
            text = text if quoted else _evened(text, layout)
            cells = read(text, as_text)
        if cells and (not quoted or cells.rows >= text.count("\n") or _quotes_close(text, layout.separator)):
            return cells
    return _line_by_line(text, layout, list(as_text))


def _without_padding(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:  # several times quicker than a regular expression
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _evened(text: str, layout: Layout) -> str:
    """Give rows the separators that they left off their end, and take away spare ones."""
    separator, least, full = layout.separator, layout.least_width - 1, layout.width - 1
    if text.count(separator) == full * text.count("\n"):
        return text
    lines = text.split("\n")
    for i, count in enumerate(map(str.count, lines, repeat(separator))):
        if least <= count < full:
            lines[i] += separator * (full - count)
        elif count > full:
            lines[i] = lines[i].removesuffix(separator * (count - full))
    return "\n".join(lines)


def _by_arrow(
    quoted: bool, layout: Layout, decimal: Decimal, missing: Sequence[str], text: str, types: dict[int, pa.DataType]
) -> Cells | None:
    """None if a number is not plain, or if a row that is still of use has another length than the rest."""
    misshapen = []

    def odd_row(line: pyarrow.csv.InvalidRow) -> str:
        if any(row := split_line(line.text, layout.separator)):
            if _fits(row, layout):
                return "error"
            misshapen.append(line.text)
        return "skip"

    data, names = pa.py_buffer(text.encode()), list(map(str, range(layout.width)))
    try:
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=quoted, invalid_row_handler=odd_row
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(i): kind for i, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=missing,
                decimal_point="." if decimal == "point" else ",",
            ),
        )
    except pa.ArrowInvalid:
        return None
    return Cells({i: _whole(table[str(i)]) for i in types}, table.num_rows, misshapen)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which always copies


def _fits(row: list[str], layout: Layout) -> bool:
    return len(row) >= layout.least_width and filled_width(row) <= layout.width


def without_totals(text: str) -> tuple[str, list[str]]:
    """Take a spreadsheet's rows of totals off the end. A label that earlier rows have too is a name."""
    totals: list[str] = []
    while True:
        before, _, line = text.rstrip(" \t\n,;|").rpartition("\n")
        if not (label := _TOTAL.match(line)) or f"\n{label[0]}" in f"\n{before}":
            return text, totals
        text = before
        totals.append(line)


def _quotes_close(text: str, separator: str) -> bool:
    """Arrow lets a stray quote swallow the lines after it without a word."""
    try:
        for _ in csv.reader(io.StringIO(text), delimiter=separator, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _line_by_line(text: str, layout: Layout, wanted: list[int]) -> Cells:
    columns: dict[int, list[str]] = {i: [] for i in wanted}
    rows, misshapen = 0, []
    for line, row in _rows(text, layout.separator):
        if not any(row):
            continue
        if not _fits(row, layout):
            misshapen.append(line)
            continue
        rows += 1
        for i, column in columns.items():
            column.append(row[i] if i < len(row) else "")
    return Cells({i: text_array(column) for i, column in columns.items()}, rows, misshapen)


def _rows(text: str, separator: str) -> list[tuple[str, list[str]]]:
    if separator != " " and '"' in text and _quotes_close(text, separator):
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [(separator.join(row), [cell.strip() for cell in row]) for row in rows]
    return [(line, split_line(line, separator)) for line in text.split("\n")]
