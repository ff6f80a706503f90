"""A file's time columns as ticks: milliseconds since 1970, in UTC."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sensorfit.protocol.times import DAY_MS, PER_SECOND, time_zone, unit_of
from sensorfit.tables.arrays import as_numpy, from_numpy, text_array
from sensorfit.tables.dates import WrittenTimes, take_apart
from sensorfit.tables.layout import Layout
from sensorfit.tables.numbers import MISSING_WORDS, is_number, to_floats
from sensorfit.tables.selection import DateOrder, Decimal, FileError, Selection
from sensorfit_kernels.estimator import NO_TICK, Floats, Indices

_UNITS_MS = {unit: 1000 / rate for unit, rate in PER_SECOND.items()} | {"days": float(DAY_MS)}
_SPREADSHEET_1970 = 25_569
_LARGEST_TICK = 250_000_000_000_000  # before the year 10000
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-4])([0-5]\d){0,2})?"
_DAY_AND_TIME = re.compile(r"[2-7]\d{4} ")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_STATED_ZONE = re.compile(r"(?<![a-z])(?:utc|gmt)(?! ?\d)(?: ?([+-])(\d\d?):?(\d\d)?)?(?![a-z])")
_ORDER_NAMES: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_PART_NAMES = [
    "year|yr|yyyy|yy|anio|año|ano|anno|année|annee|jahr|jaar",
    "month|mon|mo|mes|mês|mese|mois|monat|maand",
    "day|dy|dd|dia|día|giorno|jour|tag|dag",
    "hour|hr|hh|hora|ora|heure|stunde|uur|time",
    "minute|min|mn|minuto|minuut",
    "second|sec|ss|segundo|secondo|seconde|sekunde",
]


@dataclass(frozen=True)
class Clock:
    """How one file writes its times."""

    columns: list[int]
    format: str | None
    """A unit if times are numbers, a `strptime` pattern, or None for any usual spelling."""
    decimal: Decimal | None
    order: DateOrder | None
    """None while no date has needed one."""
    timezone: str | None
    prefix: str
    zoned: bool
    """Whether it is known which instants the times are. If not, they are taken as UTC."""

    @classmethod
    def of(cls, layout: Layout, selection: Selection, blocks: Callable[[list[int]], Iterable[pa.Array]]) -> Self:
        """Work it out from the first rows, and from the times of as many `blocks` as it takes to order the dates."""
        columns = [layout.column(name) for name in selection.time]
        names = [layout.header[i] if i < len(layout.header) else "" for i in columns]
        order = selection.dates
        if not selection.time_format and (by_name := _by_name(columns, names)):
            columns, order = by_name, "ymd"
        cells = [" ".join(parts) for parts in zip(*map(layout.cells, columns), strict=True)]
        cells = [cell for cell in cells if cell.strip() not in MISSING_WORDS]
        stated = _STATED_ZONE.search(" ".join(names).lower())
        timezone = f"{stated[1] or '+'}{int(stated[2] or 0):02}:{stated[3] or '00'}" if stated else selection.timezone
        timezone = timezone and str(time_zone(timezone)).replace("UTC+", "+").replace("UTC-", "-")
        numbers = len(columns) == 1 and any(map(is_number, cells[:10]))
        decimal = selection.decimal or (layout.decimal(columns[0], selection.time[0]) if numbers else None)
        form = selection.time_format or (_unit(cells, decimal, names[0], selection.prefix) if numbers else None)
        if not form and len(columns) == 2 and cells and all(map(_DAY_AND_TIME.match, cells)):
            form = "days"
        if form and form not in _UNITS_MS and "%" not in form:
            raise FileError(f"--time-format takes {', '.join(_UNITS_MS)} or a pattern such as '%d/%m/%Y %H:%M'")
        if form is None and order is None and not all(map(_ISO_DATE.match, cells)):
            order = _date_order(blocks(columns), selection.prefix)
        clock = cls(columns, form, decimal, order, timezone, selection.prefix, zoned=True)
        if not cells:
            return clock
        ticks, zoned = clock._parse(text_array(cells))
        if (ticks == NO_TICK).all():
            raise FileError(
                f"{cells[0]!r} is not a date and time that can be read; give each of its columns a "
                f"{selection.prefix}time, date first, or spell it out, as in {selection.prefix}time-format '%Y %j %H%M'"
            )
        return replace(clock, zoned=timezone is not None or bool(zoned.any()))

    def describe(self) -> str:
        if self.format in _UNITS_MS:
            return "times in spreadsheet days" if self.format == "days" else f"times in {self.format}"
        zone = (
            "times with their zone"
            if self.zoned and not self.timezone
            else f"times in {self.timezone or 'no stated zone'}"
        )
        return f"{zone}, {_ORDER_NAMES[self.order]}" if self.order in ("dmy", "mdy") else zone

    def ticks(self, cells: pa.Array) -> tuple[Indices, Indices | None]:
        """NO_TICK where a cell is no time. In a named zone, also how much later a time in a repeated hour may be."""
        # The rows of one instant stand together, so each run of equal cells is read once.
        runs = pc.run_end_encode(cells)
        lengths = np.diff(as_numpy(runs.run_ends, np.int32, 0), prepend=0)
        ticks, zoned = self._parse(runs.values)
        if not self.timezone:
            return np.repeat(ticks, lengths), None
        local, later = ~zoned & (ticks != NO_TICK), np.zeros_like(ticks)
        times = from_numpy(ticks[local]).view(pa.timestamp("ms"))
        ticks[local], latest = (
            as_numpy(pc.assume_timezone(times, self.timezone, ambiguous=end, nonexistent="latest"), np.int64, NO_TICK)
            for end in ("earliest", "latest")
        )
        later[local] = latest - ticks[local]
        return np.repeat(ticks, lengths), np.repeat(later, lengths)

    def _parse(self, cells: pa.Array) -> tuple[Indices, NDArray[np.bool_]]:
        parse = _numbers if self.format in _UNITS_MS else _by_pattern if self.format else _written
        ticks, zoned = parse(pc.utf8_trim_whitespace(cells), self)
        return ticks, np.broadcast_to(zoned, len(ticks))


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """A time that is spread over several columns, as one cell."""
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, columns), " ")


def _by_name(columns: list[int], names: list[str]) -> list[int] | None:
    """Columns called year, month, day and so on, put in that order."""
    ranks = [next((i for i, part in enumerate(_PART_NAMES) if re.fullmatch(part, name.lower())), -1) for name in names]
    if len(ranks) < 3 or sorted(ranks) != list(range(len(ranks))):
        return None
    return [column for _, column in sorted(zip(ranks, columns, strict=True))]


def _unit(cells: list[str], decimal: Decimal | None, name: str, prefix: str) -> str | None:
    """The unit of times that are plain numbers, from their size."""
    numbers = list(filter(is_number, cells))
    if 2 * len(numbers) <= len(cells) or all(map(partial(re.fullmatch, _COMPACT_DATE), numbers)):
        return None
    values = np.abs(_floats(text_array(numbers), decimal))
    if values.min() > 20_000 and values.max() < 80_000:
        if re.search(r"elapsed|uptime|sec|\bs\b|_s$", name, re.IGNORECASE):
            return "s"
        # A clock that counts seconds gives short decimals or binary fractions, and a time of day seldom does.
        if re.search("dat|day", name, re.IGNORECASE) or (
            _whole(values * 86_400, 0.44) and not _whole(values * 128_000, 0.01)
        ):
            return "days"
        raise FileError(
            f"times such as {numbers[0]} may be elapsed seconds or a spreadsheet's days; "
            f"add {prefix}time-format s or {prefix}time-format days"
        )
    return unit_of(float(np.median(values)))


def _whole(values: Floats, within: float) -> bool:
    return bool((np.abs(values - np.rint(values)) <= within).all())


def _date_order(blocks: Iterable[pa.Array], prefix: str) -> DateOrder | None:
    """The one order under which most dates exist. Reads on until a date tells the orders apart."""
    example = None
    for cells in blocks:
        cells = pc.utf8_trim_whitespace(cells.unique())
        written = take_apart(cells)
        unsettled = np.flatnonzero(written.open_order)
        if not len(unsettled):
            if example is None and (written.parts[0] >= 0).any():
                return None
            continue
        example = example or cells[unsettled[0]].as_py()
        best = _possible_orders(written, example)
        if len(best) == 1:
            return best[0]
    if example is None:
        return None
    advice = " or ".join(f"{prefix}dates {order} ({_ORDER_NAMES[order]})" for order in best)
    raise FileError(f"dates such as {example!r} can be read in more than one way; add {advice}")


def _possible_orders(written: WrittenTimes, example: str) -> list[DateOrder]:
    """Those under which most dates exist, of the ones that are in use with the example's marks."""
    ticks = {order: (found := written.ticks(order))[found != NO_TICK] for order in _ORDER_NAMES}
    spans = {order: np.ptp(found) if len(found) else np.inf for order, found in ticks.items()}
    orders: list[DateOrder] = ["dmy"] if re.match(r"\d+\.", example) else ["dmy", "mdy"]
    # A short year seldom comes first without dashes. Where it does, the other orders take each new day for a new year.
    if re.match(r"\d+-", example) or spans["ymd"] < min(spans[order] for order in orders):
        orders.append("ymd")
    most = max(len(ticks[order]) for order in orders)
    return [order for order in orders if len(ticks[order]) == most]


def _floats(cells: pa.Array, decimal: Decimal | None) -> Floats:
    try:
        return as_numpy(cells.cast(pa.float64()), np.float64, np.nan)
    except pa.ArrowInvalid:
        return to_floats(cells, "time", decimal)[0]


def _numbers(cells: pa.Array, clock: Clock) -> tuple[Indices, NDArray[np.bool_] | bool]:
    if len(clock.columns) == 2 and clock.format == "days":  # then the time of day, as a fraction or as a clock's
        days, times = (pc.replace_substring_regex(cells, other, "") for other in (" .*", r"^\S* ?"))
        written = take_apart(pc.replace_substring_regex(times, "^(.)", r"1970-01-01 \1")).ticks("ymd")
        fractions = _floats(times, clock.decimal)
        fractions = np.where(fractions < 1, fractions, np.where(written == NO_TICK, np.nan, written / DAY_MS))
        values = _floats(days, clock.decimal) + fractions
    else:
        values = _floats(cells, clock.decimal)
    with np.errstate(over="ignore"):
        if clock.format == "days":  # a spreadsheet's fraction of a day is seldom finer than a second
            ticks = np.rint((values - _SPREADSHEET_1970) * 86_400) * 1000
        else:
            ticks = np.rint(values * _UNITS_MS[str(clock.format)])
    valid = np.abs(ticks) < _LARGEST_TICK
    return np.where(valid, np.where(valid, ticks, 0).astype(np.int64), NO_TICK), clock.format != "days"


def _by_pattern(cells: pa.Array, clock: Clock) -> tuple[Indices, NDArray[np.bool_] | bool]:
    ticks = np.full(len(cells), NO_TICK)
    for i, cell in enumerate(cells.to_pylist()):
        with suppress(ValueError, re.error):
            time = datetime.strptime(cell, str(clock.format))
            ticks[i] = round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
    return ticks, "%z" in str(clock.format)


def _written(cells: pa.Array, clock: Clock) -> tuple[Indices, NDArray[np.bool_] | bool]:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("ns", zone))  # a cast goes on past its first failure, and slowly
            return as_numpy(cells.cast(pa.timestamp("ns", zone)), np.int64, NO_TICK) // 10**6, zone is not None
    written = take_apart(cells)
    ticks = written.ticks(clock.order or "ymd")
    misfits = written.open_order
    if clock.order and (misfits := misfits & (ticks == NO_TICK)).any():
        misfits &= written.ticks("mdy" if clock.order == "dmy" else "dmy") != NO_TICK
    if misfits.any():
        raise FileError(
            f"{cells[misfits.argmax()].as_py()!r} is not written {_ORDER_NAMES[clock.order or 'ymd']}; "
            f"write all dates one way, and name it with {clock.prefix}dates dmy, mdy or ymd"
        )
    return ticks, written.zoned
