"""Many messages, JSON and binary, decoded together, so that small ones share the cost of making columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from sensorfit.protocol.errors import BadMessage, SensorfitError, TooLarge
from sensorfit.protocol.frames import MAGIC, Frame, decode_frames, parse_frame
from sensorfit.protocol.limits import MAX_MESSAGE_REFERENCES, MAX_MESSAGE_VALUES, MAX_NAME_LENGTH
from sensorfit.protocol.messages import JsonMessage, Reference, decode_json, parse_json
from sensorfit.protocol.samples import Decoded
from sensorfit.protocol.specs.base import Layout

Payload = str | bytes

OBJECTS_AT_ONCE = 500
"""JSON samples become columns after this many, while their objects are still in the processor's cache."""


class Head(msgspec.Struct, gc=False):
    """Who sent a message, how many rows are its own, and its references or why they cannot be read."""

    producer: str | None
    seq: int | None
    size: int
    references: Sequence[Reference | str] = ()


def _parse(payload: Payload, most_rows: int) -> Frame | JsonMessage:
    """Read one message, or raise an error that carries its `seq` if that could be read."""
    message = parse_frame(payload) if isinstance(payload, bytes) and payload[:4] == MAGIC else parse_json(payload)
    producer, seq = message.producer, message.seq
    if producer is not None and not (0 < len(producer) <= MAX_NAME_LENGTH and seq is not None and 0 < seq < 2**63):
        raise BadMessage(f"a producer has 1 to {MAX_NAME_LENGTH} characters, and a seq that counts from 1", seq=seq)
    if message.size > most_rows:
        raise TooLarge(f"the message has {message.size:,} samples; this network takes {most_rows:,} at a time", seq=seq)
    return message


def decode(payloads: Iterable[Payload], layout: Layout) -> tuple[Sequence[Head | SensorfitError], Decoded]:
    """For each payload its head or why it cannot be read, and the samples of all that can.

    Stops early, with fewer messages than payloads, once they are as large as one message may be, and before samples
    that follow references: those apply after all the samples.
    """
    heads: list[Head | SensorfitError] = []
    parts: list[Decoded] = []
    run: list[Frame | JsonMessage] = []
    rows = converted = references = 0
    most_rows = MAX_MESSAGE_VALUES // (len(layout.x) + len(layout.d))
    for payload in payloads:
        try:
            message = _parse(payload, most_rows)
        except SensorfitError as error:
            heads.append(error.with_traceback(None))
            continue
        if references and message.size:
            break
        heads.append(Head(message.producer, message.seq, message.size, message.references))
        run.append(message)
        rows += message.size
        references += len(message.references)
        if rows >= most_rows or references >= MAX_MESSAGE_REFERENCES:
            break
        if rows - converted >= OBJECTS_AT_ONCE and isinstance(message, JsonMessage):
            parts += _columns(run, layout)
            run, converted = [], rows
    return heads, Decoded.join([*parts, *_columns(run, layout)] or [decode_json([], layout)])


def _columns(messages: Sequence[Frame | JsonMessage], layout: Layout) -> Iterator[Decoded]:
    for shape, run in groupby(messages, lambda message: message.shape if isinstance(message, Frame) else None):
        alike: list[Any] = list(run)
        yield decode_frames(alike, layout) if shape else decode_json(alike, layout)
