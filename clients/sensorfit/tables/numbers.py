"""Numbers as people write them: with either decimal mark, grouped thousands, and many words for "missing"."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sensorfit.tables.arrays import as_numpy
from sensorfit.tables.selection import Decimal, FileError, not_utf8
from sensorfit_kernels.estimator import Floats

_MISSING = [
    "",
    "NA",
    "N/A",
    "#N/A",
    "<NA>",
    "NaN",
    "null",
    "None",
    "nil",
    "missing",
    "NoData",
    "-",
    "--",
    "---",
    "?",
    ".",
]
MISSING_WORDS = sorted({spelt for word in _MISSING for spelt in (word, word.lower(), word.upper())})

# These patterns run in both Python's engine and Arrow's, so they keep to what the two share.
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_SPACE = "[ \u00a0\u202f\u2009'’]"
_LEAD = r"[+-]?[1-9][0-9]{0,2}"
_SPACED = rf"{_LEAD}(?:{_SPACE}[0-9]{{3}})+(?:[.,][0-9]*)?"
_EITHER = rf"{_LEAD}[.,][0-9]{{3}}"  # a little over one, or over a thousand
_WRITTEN: dict[Decimal, str] = {
    "point": rf"{_PLAIN}|{_LEAD}(?:,[0-9]{{3}})+(?:\.[0-9]*)?",
    "comma": _PLAIN.replace(r"\.", ",") + rf"|{_LEAD}(?:\.[0-9]{{3}})+(?:,[0-9]*)?",
}
_DRESSED_ID = {
    decimal: re.compile(rf"([0-9]+|[1-9][0-9]{{0,2}}(?:[{group}\u00a0\u202f][0-9]{{3}}){{1,2}})(?:[{mark}]00?)?")
    for decimal, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_POINT, _COMMA = re.compile(_WRITTEN["point"]), re.compile(_WRITTEN["comma"])
_NUMBER = re.compile("|".join([*_WRITTEN.values(), _SPACED]))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def bare_id(cell: str, decimal: Decimal) -> str:
    """A name that a spreadsheet dressed as a number, such as 159965.0 or 159,965, as its digits."""
    dressed = _DRESSED_ID[decimal].fullmatch(cell)
    return re.sub("[^0-9]", "", dressed[1]) if dressed else cell


def is_doubtful(cell: str) -> bool:
    return re.fullmatch(_EITHER, cell) is not None


def shown_decimal(cells: Iterable[str]) -> Decimal | None:
    """The decimal mark of most of the cells that can be read in one way only."""
    lead = sum(bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell)) for cell in cells)
    return None if lead == 0 else "point" if lead > 0 else "comma"


def doubt(column: str, cell: str) -> FileError:
    return FileError(
        f"{cell!r} in column {column!r} may have a decimal mark or a thousands mark; "
        "add --decimal point or --decimal comma"
    )


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def to_floats(
    cells: pa.Array, column: str, decimal: Decimal | None, missing: Sequence[str] = MISSING_WORDS
) -> tuple[Floats, NDArray[np.bool_]]:
    """The values of text cells, NaN where there is none, and which cells hold something other than a number.

    `decimal` settles only the cells that could be read both ways, such as 1,234.
    """
    cells = pc.utf8_trim_whitespace(cells)
    values = np.full(len(cells), np.nan)
    left = np.flatnonzero(~np.asarray(pc.is_in(cells, pa.array(missing, pa.string()))))
    cells = pc.replace_substring(cells.take(left), "−", "-")

    def take(pattern: str, mark: Decimal, thousands: str | None) -> None:
        nonlocal cells, left
        found = np.asarray(matches(cells, pattern))
        text = cells.filter(found)
        if thousands:
            text = pc.replace_substring_regex(text, thousands, "")
        if mark == "comma":
            text = pc.replace_substring(text, ",", ".")
        values[left[found]] = as_numpy(text.cast(pa.float64()), np.float64, np.nan)
        cells, left = cells.filter(~found), left[~found]

    if decimal is None:
        decimal = shown_decimal(cells.filter(pc.match_substring_regex(cells, "[.,]"))[:1000].to_pylist())
    if decimal is None and len(doubtful := cells.filter(matches(cells, rf"{_LEAD},[0-9]{{3}}"))):
        raise doubt(column, doubtful[0].as_py())
    if decimal == "comma":
        take(_WRITTEN["comma"], "comma", r"\.")
    take(_PLAIN, "point", None)
    take(_WRITTEN["point"], "point", ",")
    take(_WRITTEN["comma"], "comma", r"\.")
    take(_SPACED, "comma", _SPACE)
    if len(garbled := cells.filter(matches(cells, _SPACED.replace(_SPACE, "\ufffd")))):
        raise not_utf8(garbled[0].as_py())
    unreadable = np.zeros(len(values), bool)
    unreadable[left] = True
    return values, unreadable
