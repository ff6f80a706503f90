"""Many messages, JSON and binary, decoded together, so that small ones share the cost of making columns."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, cast

from sensorfit.protocol.errors import BadMessage, SensorfitError, TooLarge
from sensorfit.protocol.frames import MAGIC, Frame, decode_frames, parse_frame
from sensorfit.protocol.limits import MAX_MESSAGE_VALUES, MAX_NAME_LENGTH
from sensorfit.protocol.messages import JsonMessage, decode_json, parse_json
from sensorfit.protocol.samples import Decoded
from sensorfit.protocol.specs.base import Layout

Payload = str | bytes


class Head(NamedTuple):
    """Who sent a message, and how many rows are its own."""

    producer: str | None
    seq: int | None
    size: int


Message = Head | Frame | JsonMessage


def parse(payload: Payload, layout: Layout) -> Frame | JsonMessage:
    """Read one message, or raise an error that carries its `seq` if that could be read."""
    message = parse_frame(payload) if isinstance(payload, bytes) and payload[:4] == MAGIC else parse_json(payload)
    producer, seq = message.producer, message.seq
    if producer is not None and not (0 < len(producer) <= MAX_NAME_LENGTH and seq is not None and 0 < seq < 2**63):
        raise BadMessage(f"a producer has 1 to {MAX_NAME_LENGTH} characters, and a seq that counts from 1", seq=seq)
    if message.size * (len(layout.x) + len(layout.d)) > MAX_MESSAGE_VALUES:
        most = MAX_MESSAGE_VALUES // (len(layout.x) + len(layout.d))
        raise TooLarge(f"the message has {message.size:,} samples; this network takes {most:,} at a time", seq=seq)
    return message


def decode(payloads: Iterable[Payload], layout: Layout) -> tuple[Sequence[Message | SensorfitError], Decoded]:
    """For each payload its message or why it cannot be read, and the samples of all that can.

    Stops early, with fewer messages than payloads, once the columns are as large as one message's may be.
    """
    messages: list[Frame | JsonMessage | SensorfitError] = []
    readable: list[Frame | JsonMessage] = []
    rows_left = MAX_MESSAGE_VALUES // (len(layout.x) + len(layout.d))
    for payload in payloads:
        try:
            message = parse(payload, layout)
        except SensorfitError as error:
            messages.append(error.with_traceback(None))
            continue
        messages.append(message)
        readable.append(message)
        rows_left -= message.size
        if rows_left <= 0:
            break
    runs = groupby(readable, lambda message: message.shape if isinstance(message, Frame) else None)
    parts = [
        decode_frames(cast(list[Frame], list(run)), layout)
        if shape
        else decode_json(cast(list[JsonMessage], list(run)), layout)
        for shape, run in runs
    ]
    return messages, Decoded.join(parts or [decode_json([], layout)])
