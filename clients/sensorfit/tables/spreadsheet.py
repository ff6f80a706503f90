"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable

# A spreadsheet runs a cell that starts like a formula, quoted or not. One that splits lines at semicolons or
# tabs starts a cell after each of those too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@＝＋－＠])")


def as_text(text: str) -> str:
    return _FORMULA.sub("'", text)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Numbers keep every digit; None, NaN and infinity become empty cells."""
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_cell, row) for row in rows)
    return lines.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
