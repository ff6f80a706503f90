"""Times as ticks: milliseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from sensorfit.protocol.errors import BadRequest
from sensorfit_kernels.estimator import Indices

DAY_MS = 86_400_000
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LAST_SECOND = 10**11
"""In the year 5138. As milliseconds the same count is in 1973, so a count's size tells its unit."""


def unit_of(count: float) -> str:
    """The key of `PER_SECOND` in which a count since 1970 is written."""
    return next((unit for unit, rate in PER_SECOND.items() if abs(count) < LAST_SECOND * rate), "ns")


def is_date(tick: int) -> bool:
    """A tick near 1970 came from elapsed seconds, or from counting rows."""
    return LAST_SECOND <= abs(tick) < LAST_SECOND * 1000


def parse_time(value: object, zone: tzinfo | None = None) -> tuple[int, bool]:
    """The tick of ISO 8601 text or of a count since 1970, and whether UTC had to be assumed.

    `zone` is that of text that states none. Raises ValueError for anything else.
    """
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            count = value if isinstance(value, int) else float(value)  # a float cannot hold nanoseconds
            if 0 <= count < LAST_SECOND * PER_SECOND["ns"]:
                return round(count * 1000) // PER_SECOND[unit_of(count)], False
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(str(value))
            assumed = time.tzinfo is None and zone is None
            return round(time.replace(tzinfo=time.tzinfo or zone or UTC).timestamp() * 1000), assumed
    raise ValueError("a time is ISO 8601, as in 2026-03-01T00:00:00Z, or a count since 1970")


def time_zone(name: str) -> tzinfo:
    if name.lower() in ("utc", "z"):
        return UTC
    try:
        return (datetime.strptime(name, "%z").tzinfo or UTC) if re.match("[+-]", name) else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise BadRequest(f"{name!r} is no time zone; write it as Europe/Paris, UTC or -05:00") from None


def written_times(ticks: Indices) -> list[str]:
    """ISO 8601 in UTC, with milliseconds only where a time has any."""
    text = np.datetime_as_string(ticks.astype("datetime64[ms]"), timezone="UTC")
    return [time.replace(".000Z", "Z") for time in text.tolist()]
