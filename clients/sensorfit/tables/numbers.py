"""Numbers as people write them: with either decimal mark, grouped thousands, and many words for "missing"."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sensorfit.tables.arrays import as_numpy, text_array
from sensorfit.tables.selection import Decimal, FileError
from sensorfit_kernels.estimator import Floats

_MISSING = ["NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "nil", "missing", "NoData", "Unavailable", "Unknown"]
MISSING_WORDS = frozenset(
    ["", "-", "--", "---", "?", ".", *_MISSING, *map(str.lower, _MISSING), *map(str.upper, _MISSING)]
)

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
_WITH_UNIT = re.compile(r"[+-]?[0-9.,]*[0-9]\s?([^0-9.,:/\s+-].*)")
_LOOKALIKES = dict(zip("−－＋．，０１２３４５６７８９", "--+.,0123456789", strict=True))
_ENOUGH_VOTES = 10


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def bare_id(cell: str, decimal: Decimal) -> str:
    """A name that a spreadsheet dressed as a number, such as 159965.0 or 159,965, as its digits."""
    dressed = _DRESSED_ID[decimal].fullmatch(cell)
    return re.sub("[^0-9]", "", dressed[1]) if dressed else cell


def is_doubtful(cell: str) -> bool:
    return re.fullmatch(_EITHER, cell) is not None


def shown_decimal(cells: Iterable[str]) -> Decimal | None:
    """The decimal mark of most of the first cells that can be read in one way only."""
    lead = 0
    for cell in cells:
        if "." in cell or "," in cell:
            lead += bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell))
            if abs(lead) == _ENOUGH_VOTES:
                break
    return None if lead == 0 else "point" if lead > 0 else "comma"


def shown_unit(cells: Iterable[str]) -> str:
    """The unit that follows every number of a column, as in 52.5% or 12 ppb, if there is one."""
    units = set()
    for cell in cells:
        if is_number(cell):
            return ""
        if found := _WITH_UNIT.fullmatch(cell):
            units.add(found[1])
    return units.pop() if len(units) == 1 else ""


def doubt(column: str, cell: str) -> FileError:
    return FileError(
        f"{cell!r} in column {column!r} may have a decimal mark or a thousands mark; "
        "add --decimal point or --decimal comma"
    )


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def to_floats(
    cells: pa.Array, column: str, decimal: Decimal | None, missing: Collection[str] = MISSING_WORDS, unit: str = ""
) -> tuple[Floats, NDArray[np.bool_]]:
    """The values of text cells, NaN where there is none, and which cells hold something other than a number.

    `decimal` settles only the cells that could be read both ways, such as 1,234.
    """
    cells = pc.utf8_trim_whitespace(cells)
    if unit:
        cells = pc.replace_substring_regex(cells, rf"\pZ?\Q{unit}\E$", "")
    values = np.full(len(cells), np.nan)
    left = np.flatnonzero(~np.asarray(pc.is_in(cells, text_array(missing))))
    cells = cells.take(left)
    if decimal != "comma":
        with suppress(pa.ArrowInvalid):  # often the fault is in another column
            values[left] = as_numpy(cells.cast(pa.float64()), np.float64, np.nan)
            return values, np.zeros(len(values), bool)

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

    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        for lookalike, plain in _LOOKALIKES.items():
            cells = pc.replace_substring(cells, lookalike, plain)
    cells = pc.replace_substring_regex(cells, r"^(?:\(([0-9].*)\)|([0-9].*)-)$", r"-\1\2")  # (1.5) and 1.5-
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
    unreadable = np.zeros(len(values), bool)
    unreadable[left] = True
    return values, unreadable
