"""Fields and numbers in what devices publish."""

import math
from typing import Any

import msgspec

from sensorfit.protocol.errors import BadMessage
from sensorfit.protocol.messages import load_json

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
    """A finite number, also one in quotes; NaN for anything else."""
    try:
        return number if math.isfinite(number := float(value)) else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan
