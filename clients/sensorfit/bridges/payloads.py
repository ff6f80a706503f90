"""Fields, numbers and times in what devices publish."""

import math
import re
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from sensorfit.protocol.errors import BadMessage, BadRequest
from sensorfit.protocol.messages import load_json

_UNITS_MS = [(10**11, 1000, 1), (10**14, 1, 1), (10**17, 1, 10**3), (10**20, 1, 10**6)]
"""Seconds, ms, µs and ns since 1970, told apart by size: the bound, and the factor to ms as a fraction."""

_decode = msgspec.json.Decoder().decode


class Unusable(Exception):
    """A message that gives no sample. The reason holds nothing of the message, so that reasons can be counted."""


def documents(payload: bytes) -> list[Any]:
    """A payload's readings: one, or each of a list of objects."""
    try:
        document = _decode(payload)
    except (ValueError, RecursionError):
        try:
            document = load_json(payload.rstrip(b"\0"))  # firmware writes NaN, and sends a C string's last byte
        except BadMessage:
            raise Unusable("it is not JSON") from None
    return document if type(document) is list and document and type(document[0]) is dict else [document]


def find(document: Any, path: str) -> Any:
    """The value at a path with dots, or None. Keys may hold dots themselves, as `PM2.5` does."""
    if type(document) is list:
        head, _, rest = path.partition(".")
        value = document[int(head)] if head.isdecimal() and int(head) < len(document) else None
        return find(value, rest) if rest else value
    if type(document) is not dict:
        return None
    if path in document:
        return document[path]
    dot = path.find(".")
    while dot >= 0:
        if (value := find(document.get(path[:dot]), path[dot + 1 :])) is not None:
            return value
        dot = path.find(".", dot + 1)
    return None


def as_number(value: Any) -> float:
    """A number, also one in quotes; NaN for anything else."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def as_tick(value: Any, zone: tzinfo | None) -> tuple[int, bool]:
    """Milliseconds since 1970, and whether UTC had to be assumed."""
    number = value if type(value) is int else as_number(value)  # a float cannot hold nanoseconds
    for bound, times, over in _UNITS_MS:
        if 0 <= number < bound and type(value) is not bool:
            return int(round(number * times) // over), False
    try:
        time = datetime.fromisoformat(value)
        assumed = time.tzinfo is None and zone is None
        return round(time.replace(tzinfo=time.tzinfo or zone or UTC).timestamp() * 1000), assumed
    except (TypeError, ValueError, OverflowError):
        raise Unusable("its time is missing, or neither ISO 8601 nor a count since 1970") from None


def time_zone(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if re.match("[+-]", name) else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise BadRequest(f"--timezone takes a name such as Europe/Paris, or -05:00, unlike {name!r}") from None
