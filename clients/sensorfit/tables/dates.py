"""Written dates and times of day, in their usual spellings, as milliseconds.

A column has many times but few shapes, such as `00/00/0000 0:00 PM`. So a pattern is matched once for each shape, and
the digits are then picked from the places that it found.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sensorfit.protocol.times import DAY_MS
from sensorfit.tables.arrays import as_numpy
from sensorfit.tables.selection import DateOrder
from sensorfit_kernels.estimator import NO_TICK, Indices

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# Hours ahead of UTC. Names that stand for several zones, such as CST, IST and BST, are left out.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"aest": 10, "aedt": 11, "edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_DATE = (
    rf"{_WEEKDAY}(?P<first>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?[-/. ]\.? *"
    rf"(?P<middle>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?[-/., ]+(?P<last>\d{{1,4}})\.?"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h ]?(?P<minute>\d\d?)(?:[:. ]?(?P<second>\d\d?)(?:[.,:](?P<fraction>\d{1,3})\d*)?)?)?"
    r" *(?P<half>[ap]\.?m\.?)?"
)
_OFFSET = r"(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?"
_ZONE = rf" *(?P<zone>{'|'.join(_ZONES)}|(?:utc|gmt)? ?{_OFFSET})?"
_THEN = r"(?:[t_, ]+|[-:]| at )"
_SPELLINGS = [
    f"{date}(?:{then}{clock})?{zone}"
    for date, then in (
        (r"(?P<first>\d{4})(?P<middle>\d\d)(?P<last>\d\d)", "[t_ -]?"),  # 20240131
        (_DATE, _THEN),
        (rf"(?P<first>\d\d?)(?P<middle>{_MONTH})(?P<last>\d{{4}})", _THEN),  # 31JAN2024
    )
    for clock, zone in (
        (r"(?P<hour>\d\d)-(?P<minute>\d\d)-?(?P<second>\d\d)?", ""),  # 12-00-00
        (r"(?P<hour>\d)(?P<minute>\d\d)", ""),  # 930
        (_CLOCK, _ZONE),
    )
]
_SPELLINGS.insert(0, rf"{_WEEKDAY}(?P<first>{_MONTH}) +(?P<middle>\d\d?) (?=\d+:){_CLOCK}{_ZONE} (?P<last>\d{{4}})")
_SPELLINGS.append(rf"(?=\d+:){_CLOCK},? +{_DATE}")

_NUMBERS = ("first", "middle", "last", "hour", "minute", "second", "fraction", "zone_hours", "zone_minutes")
_FACTS = ("valid", "first_month", "middle_month", "twelve_hours", "afternoon", "west", "zoned", "ahead")
_SHAPE = np.dtype([*((name, "i4", 2) for name in _NUMBERS), *((name, "i1") for name in _FACTS)])
"""Where each number starts and how many digits it has, and what the letters and marks say."""

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONGEST = 80


@dataclass(frozen=True)
class WrittenTimes:
    """Cells taken apart, before it is settled which part of a date is the day."""

    parts: Indices  # (3, cells); -1 where the cell is no date
    year_first: NDArray[np.bool_]
    month_first: NDArray[np.bool_]
    day_first: NDArray[np.bool_]
    clock_ms: Indices
    zoned: NDArray[np.bool_]

    @property
    def open_order(self) -> NDArray[np.bool_]:
        """The dates whose spelling does not say which part is which."""
        return np.asarray((self.parts[0] >= 0) & ~(self.year_first | self.month_first | self.day_first))

    def ticks(self, order: DateOrder) -> Indices:
        """Milliseconds since 1970, with the offset taken off where a cell has one. NO_TICK for an impossible date."""
        first, middle, last = self.parts
        year_first = self.year_first | (self.open_order & (order == "ymd"))
        month_first = self.month_first | (self.open_order & (order == "mdy"))
        year = np.where(year_first, first, last)
        month = np.where(month_first, first, middle)
        day = np.where(year_first, last, np.where(month_first, middle, first))
        year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
        months = (year - 1970) * 12 + month - 1
        earliest = months.min(initial=0)
        starts = np.arange(earliest, months.max(initial=0) + 2).astype("M8[M]").astype("M8[D]").view(np.int64)
        start, length = starts[months - earliest], np.diff(starts)[months - earliest]
        valid = (first >= 0) & (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
        return np.where(valid, (start + day - 1) * DAY_MS + self.clock_ms, NO_TICK)


def take_apart(cells: pa.Array) -> WrittenTimes:
    _, ends, text = cells.buffers()
    text = text.to_pybytes() + bytes(4)  # a number has up to four digits, and `number` may look past its end
    zeroed = [None, ends, pa.py_buffer(text.translate(_ZEROS))]
    encoded = pa.Array.from_buffers(pa.binary(), len(cells), zeroed, offset=cells.offset).dictionary_encode()
    shapes = np.array([_understand(shape[:_LONGEST]) for shape in encoded.dictionary.to_pylist()], _SHAPE)
    shape = as_numpy(encoded.indices, np.int32, 0).astype(np.intp)
    starts = np.frombuffer(ends, np.int32, cells.offset + len(cells))[cells.offset :].astype(np.intp)
    digits = np.frombuffer(text, np.uint8) & 15

    def fact(name: str) -> NDArray[np.bool_]:
        return (shapes[name] > 0).take(shape)

    def number(name: str) -> Indices:
        start, length = shapes[name].T
        places, value = starts + start.take(shape), np.zeros(len(shape), np.int64)
        for i in range(length.max(initial=0)):
            power = 2 - i if name == "fraction" else np.maximum(length - 1 - i, 0)
            value += digits[i:].take(places) * ((i < length) * 10**power).take(shape)
        return value

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = fact("valid") & (minute < 60) & (second <= 60)
    valid &= np.where(fact("twelve_hours"), hour <= 12, (hour < 24) | ((hour == 24) & (minute == 0)))
    hour = np.where(fact("twelve_hours"), hour % 12 + 12 * fact("afternoon"), hour)
    offset = np.where(fact("west"), -1, 1) * (number("zone_hours") * 60 + number("zone_minutes"))
    offset += 60 * shapes["ahead"].astype(np.int64).take(shape)
    first, middle = (number(name) + shapes[f"{name}_month"].take(shape) for name in ("first", "middle"))
    year_first = (shapes["first"][:, 1] == 4).take(shape)
    return WrittenTimes(
        parts=np.where(valid, [first, middle, number("last")], -1),
        year_first=year_first,
        month_first=fact("first_month"),
        day_first=fact("middle_month") & ~year_first,
        clock_ms=((hour * 60 + minute - offset) * 60 + second) * 1000 + number("fraction"),
        zoned=fact("zoned"),
    )


@lru_cache(4096)
def _understand(shape: bytes) -> tuple[object, ...]:
    """A row of `_SHAPE`."""
    text = shape.lower().replace(b"\xc2\xa0", b"  ").replace(b"\xe2\x80\xaf", b"   ").decode("latin-1")
    match = next(filter(None, (re.fullmatch(spelling, text) for spelling in _SPELLINGS)), None)
    found = dict.fromkeys([*_NUMBERS, "half", "sign", "zone"], "") | (match.groupdict("") if match else {})
    places = [(match.start(name), len(found[name])) if match and "0" in found[name] else (0, 0) for name in _NUMBERS]
    months = [_MONTHS.index(part[:3]) + 1 if part.isalpha() else 0 for part in (found["first"], found["middle"])]
    half, zone = found["half"], found["zone"]
    clock = bool(half), "p" in half, found["sign"] == "-", bool(zone), _ZONES.get(zone, 0)
    return *places, bool(match), *months, *clock
