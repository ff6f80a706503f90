"""A block of lines as columns of cells."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from sensorfit.tables.layout import Layout, filled_width, split_line
from sensorfit.tables.selection import Decimal


@dataclass(frozen=True)
class Cells:
    columns: dict[int, pa.Array]
    """Text, or float64 where the whole block's numbers were plain."""
    rows: int
    misshapen: list[str]
    """The lines that have too few or too many cells."""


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
    if _is_regular(text, layout.separator):
        data = pa.py_buffer(text.encode())
        for types in ({**as_text, **{i: pa.float64() for i in numbers if i not in words}}, as_text):
            try:
                table = pyarrow.csv.read_csv(
                    data,
                    pyarrow.csv.ReadOptions(
                        use_threads=False, block_size=data.size + 1, column_names=list(map(str, range(layout.width)))
                    ),
                    pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(
                        check_utf8=False,
                        column_types={str(i): kind for i, kind in types.items()},
                        include_columns=list(map(str, types)),
                        null_values=missing,
                        decimal_point="." if decimal == "point" else ",",
                    ),
                )
            except pa.ArrowInvalid:
                continue
            if '"' not in text or table.num_rows >= text.count("\n") or _quotes_close(text, layout.separator):
                return Cells({i: table[str(i)].combine_chunks() for i in types}, table.num_rows, [])
            break
    return _line_by_line(text, layout, list(as_text))


def _is_regular(text: str, separator: str) -> bool:
    """Whether Arrow cuts the lines where a person would: it knows neither padding nor a space before a quote."""
    if separator == " " and any(padding in text for padding in ("  ", "\t", "\n ", " \n")):
        return False
    return separator == " " or '"' not in text or f'{separator} "' not in text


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
        if len(row) < layout.least_width or filled_width(row) > layout.width:
            misshapen.append(line)
            continue
        rows += 1
        for i, column in columns.items():
            column.append(row[i] if i < len(row) else "")
    return Cells({i: pa.array(column, pa.string()) for i, column in columns.items()}, rows, misshapen)


def _rows(text: str, separator: str) -> list[tuple[str, list[str]]]:
    if separator != " " and '"' in text and _quotes_close(text, separator):
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [(separator.join(row), [cell.strip() for cell in row]) for row in rows]
    return [(line, split_line(line, separator)) for line in text.split("\n")]
