"""Where a file's table is: its separator, its header, its first row and its decimal marks."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from sensorfit.tables.columns import candidates, find_column, is_position
from sensorfit.tables.numbers import doubt, is_doubtful, is_number, shown_decimal, shown_unit
from sensorfit.tables.selection import Decimal, FileError, Selection
from sensorfit.tables.source import LINES_IN_A_CELL, Source

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
HEAD_LINES = 1000
_HEAD_CHARACTERS = 2**18
_RANKING_ROWS = 12
_JUDGED_ROWS = 200
_MARKED = re.compile(r"[^ ]\t[^ ]|[;|]|,\D|\D,")
_DATE_OR_VALUE = re.compile(r"-?\d+[\d.,:/-]\d")


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip(" ")
    elif '"' not in line:
        return list(map(str.strip, line.split(separator)))
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell past the module's size limit
        return [line]
    return [cell.strip() for cell in cells]


def filled_width(row: list[str]) -> int:
    """How many cells a row has, without the empty ones at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    """Empty for a file that has none."""
    skip_lines: int
    """Lines of titles, names and units above the first row."""
    rows: list[list[str]]
    """The first rows, all `width` long."""
    width: int
    least_width: int
    """A row may leave out its last cells only where they are mostly empty anyway."""
    title: str = ""
    """The lines above the rows."""

    def column(self, name: str) -> int:
        return find_column(name, self.header, max(self.width, len(self.header)))

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if column < self.width]

    def unit(self, column: int) -> str:
        return shown_unit(self.cells(column))

    def decimal(self, column: int, name: str, unit: str = "") -> Decimal | None:
        """The decimal mark that a column shows, or else the file. None if neither has shown one yet."""
        cells = [cell.removesuffix(unit).rstrip() for cell in self.cells(column)] if unit else self.cells(column)
        decimal = shown_decimal(cells) or self._file_decimal
        if decimal is None and self.separator == ";" and (cell := next(filter(is_doubtful, cells), None)):
            raise doubt(name, cell)
        return decimal

    @cached_property
    def _file_decimal(self) -> Decimal | None:
        """None also if that mark seems to group thousands elsewhere, as in a column of 955 and 1,046."""
        columns = [(cells, shown_decimal(cells)) for cells in zip(*self.rows, strict=True)]
        if len(shown := {decimal for _, decimal in columns if decimal}) != 1:
            return shown_decimal(cell for row in self.rows for cell in row)
        decimal = shown.pop()
        for cells in (cells for cells, own in columns if not own):
            marked = (cell for cell in cells if ("," if decimal == "comma" else ".") in cell)
            if any(map(is_doubtful, marked)) and any(len(cell) == 3 and cell.isdigit() for cell in cells):
                return None
        return decimal


def find_layout(source: Source, selection: Selection) -> Layout:
    """The separator is the one that yields most numbers, of those under which a line holds the names asked for."""
    lines = _head(source, selection)
    names = [name for name in selection.columns if not is_position(name)]
    last = list(islice(filter(str.strip, reversed(lines)), _RANKING_ROWS))

    def numbers(mark: str) -> int:
        found = sum(sum(map(is_number, split_line(line, mark) if mark in line else [line.strip()])) for line in last)
        # Cells such as "Site 1" hold spaces too, so these give way to any other separator that is in use.
        return min(found, 1) if mark == " " and (names or all(map(_MARKED.search, last))) else found

    ranked = sorted(SEPARATORS, key=numbers, reverse=True)
    for separator in ranked if names else []:
        for line, stop in _records(lines):
            header = _header(line, separator)
            if all(candidates(name, header) for name in names):
                return _below(lines, separator, header, stop, selection)
    return _by_shape(lines, ranked[0], selection)


def _records(lines: list[str]) -> Iterator[tuple[str, int]]:
    """Each line and the number of the next. A line break in a quoted name becomes a space."""
    for number, line in enumerate(lines):
        if line.count('"') % 2:
            following = range(number + 1, min(number + LINES_IN_A_CELL, len(lines)))
            if last := next((i for i in following if lines[i].count('"') % 2), None):
                yield " ".join(lines[number : last + 1]), last + 1
        yield line, number + 1


def _head(source: Source, selection: Selection) -> list[str]:
    source.refuse_binary(selection)
    text: str = next((block.content for block in source.blocks(selection, characters=_HEAD_CHARACTERS)), "")
    if not text.strip():
        raise FileError("the file is empty")
    return text.split("\n", HEAD_LINES)[:HEAD_LINES]


def _header(line: str, separator: str) -> list[str]:
    return split_line(re.sub(r"^\ufeff?(?:#+ *(?=\w))?", "", line), separator)


def _by_shape(lines: list[str], separator: str, selection: Selection) -> Layout:
    """With no names to go by, the header is the first line of words that is as wide as the rows of numbers."""
    rows = [split_line(line, separator) for line in lines]
    shapes = Counter((filled_width(row), sum(map(is_number, row))) for row in rows if any(map(is_number, row)))
    width, numbers = shapes.most_common(1)[0][0] if shapes else (max(map(filled_width, rows)), 1)
    first = next(
        (i for i, row in enumerate(rows) if len(row) >= width and 2 * sum(map(is_number, row)) >= numbers), None
    )
    headers = [_header(line, separator) for line in lines[:first]]
    wide = [i for i, header in enumerate(headers) if filled_width(header) >= width]
    if not wide and first is not None and width > 1 and [cell for cell in rows[first] if cell] in _counting(width):
        return _below(lines, separator, rows[first], first + 1, selection)
    if not wide:
        return _below(lines, separator, [], first or 0, selection)
    number = max(wide, key=lambda i: sum(bool(candidates(name, headers[i])) for name in selection.columns))
    return _below(lines, separator, headers[number], number + 1, selection)


def _counting(width: int) -> list[list[str]]:
    """The headers that programs write for columns without names."""
    return [[str(i) for i in range(start, stop)] for start, stop in ((0, width), (0, width - 1), (1, width + 1))]


def _below(lines: list[str], separator: str, header: list[str], start: int, selection: Selection) -> Layout:
    """The layout of the table under a header, past any rows of units."""
    below = lines[start:]
    units = next((i for i, line in enumerate(below) if any(map(is_number, split_line(line, separator)))), 0)
    if any(_DATE_OR_VALUE.match(cell) for line in below[:units] for cell in split_line(line, separator)):
        units = 0  # these are rows whose values are missing
    judged = None if selection.signals else _JUDGED_ROWS  # telling a channel from a clock takes more
    rows = list(islice(filter(any, (split_line(line, separator) for line in below[units:])), judged))
    if not rows:
        return Layout(separator, header, start, [], len(header), len(header))
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    filled = sorted(map(filled_width, rows))[len(rows) // 2]
    if header and (filled > len(header) or (separator == " " and usual != len(header))):
        raise FileError(
            f"the header on line {start} has {len(header)} names, but rows have {usual} cells between "
            f"{SEPARATORS[separator]}; give the header one name for each cell, or remove it and give columns by number"
        )
    width = max(usual, filled_width(header))
    padded = [row if len(row) == width else (row + [""] * width)[:width] for row in rows]
    return Layout(separator, header, start + units, padded, width, filled, "\n".join(lines[:start]))
