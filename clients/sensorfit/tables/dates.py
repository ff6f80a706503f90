"""Written dates and times of day, in their usual spellings, as milliseconds."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sensorfit.tables.selection import DateOrder
from sensorfit_kernels.estimator import NO_TICK, Indices

DAY_MS = 86_400_000

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_PART = rf"\d{{1,4}}|{_MONTH_NAME}"
_ZONE = r"(?P<zone>(?:z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?)"
_FRACTION = r"(?:[.,:](?P<fraction>\d{1,3})\d*)?"
_WRITTEN = (
    rf"^{_WEEKDAY}(?P<first>{_PART})(?:st|nd|rd|th)?(?P<mark>[-/. ])\.? *(?P<second_part>{_PART})(?:st|nd|rd|th)?"
    r"[-/., ]+(?P<third>\d{1,4})\.?"
    r"(?:(?:[t_, ]+|[-:]| at )(?P<hour>\d\d?)"
    rf"(?:[:.h ]?(?P<minute>\d\d?)(?:[:. ]?(?P<second>\d\d?){_FRACTION})?)? *(?P<half>[ap]\.?m\.?)?)? *{_ZONE}$"
)
# Spellings that are first rewritten into the one above.
_REWRITES = [
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[t_ -]?(\d\d|$)", r"\1-\2-\3 \4"),  # 20240131T1200
    (r"^[a-z]{3} ([a-z]{3} +\d+) ([\d:.]+(?: utc| gmt| [+-]\d+)?) (\d{4})$", r"\1 \3 \2"),  # Wed Jan 31 12:00:00 2024
    (r"^(\d\d?:[\d:.]+(?: ?[ap]m)?),? +(\S+[-/.]\S+[-/.]\d+)$", r"\2 \1"),  # 12:00 31/01/2024
    (r"(\d[t_ ]\d\d)-(\d\d)-?(\d\d)?$", r"\1:\2\3"),  # 2024-01-31_12-00-00
    (r"([-/.]\d+ )(\d)(\d\d)$", r"\1\2:\3"),  # 2024-01-31 930
    (r"^(\d\d?)([a-z]{3})(\d{4})", r"\1 \2 \3"),  # 31JAN2024
]


@dataclass(frozen=True)
class WrittenTimes:
    """Cells taken apart, before it is settled which part of a date is the day."""

    parts: Indices  # (3, cells); -1 where the cell is no date
    year_first: NDArray[np.bool_]
    month_first: NDArray[np.bool_]
    day_first: NDArray[np.bool_]
    dashed: NDArray[np.bool_]
    clock_ms: Indices
    zoned: NDArray[np.bool_]

    @property
    def open_order(self) -> NDArray[np.bool_]:
        """The dates whose spelling does not say which part is which."""
        return np.asarray((self.parts[0] >= 0) & ~(self.year_first | self.month_first | self.day_first))

    def ticks(self, order: DateOrder) -> Indices:
        """Milliseconds since 1970, with the offset taken off where a cell has one. NO_TICK for an impossible date."""
        first, second, third = self.parts
        year_first = self.year_first | (self.open_order & (order == "ymd"))
        month_first = self.month_first | (self.open_order & (order == "mdy"))
        year = np.where(year_first, first, third)
        month = np.where(month_first, first, second)
        day = np.where(year_first, third, np.where(month_first, second, first))
        year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
        months = (year - 1970) * 12 + month - 1
        start, stop = (np.array([months, months + 1]).astype("datetime64[M]").astype("datetime64[D]")).astype(np.int64)
        valid = (first >= 0) & (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= stop - start)
        return np.where(valid, (start + day - 1) * DAY_MS + self.clock_ms, NO_TICK)


def take_apart(cells: pa.Array) -> WrittenTimes:
    cells = pc.replace_substring_regex(pc.utf8_lower(cells), "[\u00a0\u202f]", " ")
    for spelling, rewritten in _REWRITES:
        cells = pc.replace_substring_regex(cells, spelling, rewritten)
    found = pc.extract_regex(cells, _WRITTEN)

    def text(name: str) -> pa.Array:
        return pc.struct_field(found, name).fill_null("")

    def length(name: str) -> Indices:
        return np.asarray(pc.binary_length(text(name)), np.int64)

    def starts(name: str, start: str) -> NDArray[np.bool_]:
        return np.asarray(pc.starts_with(text(name), start))

    def number(name: str) -> Indices:
        digits = pc.if_else(pc.ascii_is_decimal(text(name)), text(name), "0")
        return np.asarray(digits.cast(pa.int64()))

    def month_name(name: str) -> Indices:
        month = pc.index_in(pc.utf8_slice_codeunits(text(name), 0, 3), pa.array(_MONTHS))
        return np.asarray(month.fill_null(-1), np.int64) + 1

    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve_hours = length("half") > 0
    valid = np.asarray(found.is_valid()) & (minute < 60) & (second <= 60)
    valid &= np.where(twelve_hours, hour <= 12, (hour < 24) | ((hour == 24) & (minute == 0)))
    hour = np.where(twelve_hours, hour % 12 + 12 * starts("half", "p"), hour)
    offset = np.where(starts("sign", "-"), -1, 1) * (number("zone_hours") * 60 + number("zone_minutes"))
    clock_ms = ((hour * 60 + minute - offset) * 60 + second) * 1000 + number("fraction") * 10 ** (
        3 - length("fraction")
    )
    named = month_name("first"), month_name("second_part")
    parts = np.array([number("first") + named[0], number("second_part") + named[1], number("third")])
    year_first = (length("first") == 4) & (named[0] == 0)
    return WrittenTimes(
        parts=np.where(valid, parts, -1),
        year_first=year_first,
        month_first=named[0] > 0,
        day_first=(named[1] > 0) & ~year_first,
        dashed=starts("mark", "-"),
        clock_ms=clock_ms,
        zoned=length("zone") > 0,
    )
