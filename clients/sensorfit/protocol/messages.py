"""JSON messages of samples, and their acks."""

import codecs
import math
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, starmap
from operator import itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pydantic_core

from sensorfit.protocol.errors import BadMessage, SensorfitError, TooLarge
from sensorfit.protocol.limits import MAX_MESSAGE_REFERENCES, MAX_MESSAGE_SAMPLES, MAX_NAME_LENGTH
from sensorfit.protocol.samples import NO_TICK, Decoded, SampleId, Samples, listed, wrong_length
from sensorfit.protocol.specs.base import Layout
from sensorfit_kernels.estimator import Floats

Int64 = Annotated[int, msgspec.Meta(gt=NO_TICK, le=2**63 - 1)]
Values = tuple[float | None, ...] | dict[str, float | None]


class Sample(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One node's values at one time. `x` and `d` are lists in the spec's order, or objects by name."""

    node: str
    x: Values | None = None
    d: float | Values | None = None
    tick: Int64 | None = None
    id: Int64 | Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] | None = None


class Reference(
    msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False, rename={"start": "from", "stop": "to"}
):
    """The label of the mean of each node's readings with from ≤ tick < to. A `d` of null withdraws it."""

    start: Int64
    stop: Int64
    d: float | None
    nodes: list[str] | None = None


class Batch(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Samples and references, and optionally who sends them under which number, which makes resending safe."""

    samples: list[Sample] = []
    producer: str | None = None
    seq: int | None = None
    references: list[Reference] = []


class Rejection(msgspec.Struct, gc=False):
    index: int
    reason: str


class Ack(msgspec.Struct, gc=False):
    """The answer to a message, sent once the message is on disk."""

    seq: int | None
    accepted: int
    rejected: Sequence[Rejection] = ()
    duplicate: bool = False


class Refusal(msgspec.Struct, gc=False):
    """The answer to a message of which nothing went in."""

    seq: int | None
    error: dict[str, Any]

    @classmethod
    def of(cls, error: SensorfitError) -> "Refusal":
        body = error.body()
        return cls(body.pop("seq", None), body)


class _Either(Sample, forbid_unknown_fields=True, gc=False):
    """A batch or a lone sample, so that one pass of the decoder reads both."""

    node: str = ""
    samples: list[Sample] | None = None
    references: list[Reference] | None = None
    producer: str | None = None
    seq: int | None = None


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    samples: list[Any] = []
    references: list[Any] = []
    producer: str | None = None
    seq: int | None = None


class JsonMessage(msgspec.Struct, gc=False):
    producer: str | None
    seq: int | None
    size: int
    samples: Sequence[Sample]
    rejected: dict[int, str] | None = None
    references: Sequence[Reference | str] = ()
    """In place of one that cannot be read, the reason."""


_decode = msgspec.json.Decoder(_Either).decode
_UNREAD = Sample("")

MAX_UNREADABLE_SAMPLES = 100_000
"""A message with more is refused whole: two bytes make one, and explaining it takes a hundred times that."""
_MOST_MARKS = {
    "lists and objects": ((b"[", b"{"), 2 * MAX_MESSAGE_SAMPLES + 8),
    "fields": ((b'":',), 3 * MAX_MESSAGE_SAMPLES + 8),
    "values": ((b",",), 10 * MAX_MESSAGE_SAMPLES),
}
"""Each of these becomes a Python object, so they are counted before anything is parsed."""


def parse_json(payload: str | bytes) -> JsonMessage:
    try:
        message = _decode(payload)
    except ValueError:
        return _parse_faulty(payload)
    lone = message.samples is None and message.references is None
    if lone and message.node:
        return JsonMessage(message.producer, message.seq, 1, (message,))
    if lone or message.node or (message.x, message.d, message.tick, message.id) != (None, None, None, None):
        return _parse_faulty(payload)
    samples, references = message.samples or (), message.references or ()
    _check_counts(len(samples), len(references), message.seq)
    return JsonMessage(message.producer, message.seq, len(samples), samples, None, references)


def _check_counts(samples: int, references: int, seq: int | None) -> None:
    if samples > MAX_MESSAGE_SAMPLES:
        raise TooLarge(f"the message has more than {MAX_MESSAGE_SAMPLES:,} samples; split it", seq=seq)
    if references > MAX_MESSAGE_REFERENCES:
        raise TooLarge(f"the message has more than {MAX_MESSAGE_REFERENCES:,} references; split it", seq=seq)


def load_json(payload: str | bytes) -> Any:
    """Any JSON, with the NaN and Infinity that many encoders write, so that they can be named where they stand."""
    text = payload.encode() if isinstance(payload, str) else payload
    text = text.removeprefix(codecs.BOM_UTF8)
    for what, (marks, most) in _MOST_MARKS.items():
        if sum(map(text.count, marks)) > most:
            raise TooLarge(f"the message holds more than {most // 10**6} million {what}; split it")
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        raise BadMessage(f"the message is not JSON: {error}") from None


def _parse_faulty(payload: str | bytes) -> JsonMessage:
    """Read sample by sample, so that a bad one does not take the others with it."""
    fields = load_json(payload)
    if not isinstance(fields, dict) or fields.keys().isdisjoint(("samples", "references", "node")):
        raise BadMessage('a message is an object with "samples" or "references", or one sample with "node" and "x"')
    if "samples" not in fields and "references" not in fields:
        fields = {key: fields.pop(key) for key in ("producer", "seq") if key in fields} | {"samples": [fields]}
    seq = fields["seq"] if type(fields.get("seq")) is int else None
    try:
        envelope = msgspec.convert(fields, _Envelope)
    except msgspec.ValidationError as error:
        raise BadMessage(_plainly(error), seq=seq) from None
    _check_counts(len(envelope.samples), len(envelope.references), seq)
    samples, rejected = [], {}
    for index, sample in enumerate(envelope.samples):
        try:
            samples.append(msgspec.convert(sample, Sample))
        except msgspec.ValidationError as error:
            node = sample.get("node") if isinstance(sample, dict) else None
            samples.append(Sample(node) if isinstance(node, str) else _UNREAD)
            rejected[index] = _plainly(error)
            if len(rejected) > MAX_UNREADABLE_SAMPLES:
                cause = f"more than {MAX_UNREADABLE_SAMPLES:,} samples cannot be read, such as {index}"
                raise BadMessage(f"{cause}: {rejected[index]}", seq=seq) from None
    references = list(map(_reference, envelope.references))
    return JsonMessage(envelope.producer, envelope.seq, len(samples), samples, rejected, references)


def _reference(fields: Any) -> Reference | str:
    try:
        return msgspec.convert(fields, Reference)
    except msgspec.ValidationError as error:
        return _plainly(error)


def _plainly(error: msgspec.ValidationError) -> str:
    problem, _, path = str(error)[:400].replace("`", "").replace("float | null,", "float,").partition(" - at $.")
    return f"{path}: {problem}" if path else problem


def decode_json(messages: Sequence[JsonMessage], layout: Layout) -> Decoded:
    """The samples of JSON messages as one set of columns."""
    rows = list(chain.from_iterable([message.samples for message in messages]))
    names, xs, ds = [row.node for row in rows], [row.x for row in rows], [row.d for row in rows]
    count, width = len(rows), len(layout.x)
    rejected: dict[int, str] = {}
    offset = 0
    for message in messages:
        if message.rejected:
            rejected.update((offset + index, reason) for index, reason in message.rejected.items())
        offset += message.size

    given_ids: dict[int, SampleId] = {}
    if [True for row in rows if row.id is not None]:
        given_ids = {index: row.id for index, row in enumerate(rows) if row.id is not None}
    late_labels = {row for row in given_ids if layout.labelled and xs[row] is None and ds[row] is not None}
    for row in late_labels:
        xs[row] = (0.0,) * width

    if layout.node_x or (x := _pack_alike(xs, layout.x)) is None:
        own_names = [layout.node_x.get(name, layout.x) for name in names]
        gaps = [layout.gaps or (layout.labelled and value is None) for value in ds]
        ordered = [_in_order("x", xs[i], own_names[i], width, i, rejected, gaps[i]) for i in range(count)]
        x = _pack(ordered, count, width)

    d = _targets(ds, layout.d, rejected)
    ticks = [NO_TICK if row.tick is None else row.tick for row in rows]
    tick = np.ndarray(count, np.int64, bytearray(struct.pack(f"{count}q", *ticks)))
    return Decoded(Samples(names, np.arange(count), x, d, tick), rejected, given_ids, late_labels)


def _targets(ds: list[Any], names: tuple[str, ...], rejected: dict[int, str]) -> Floats:
    """In columns NaN means absent, so a NaN that was sent is rejected here."""
    if not (given := [value for value in ds if value is not None]):
        return np.full((len(ds), len(names)), np.nan)
    if (values := _pack_alike(given, names)) is None:
        ordered = [_in_order("d", v, names, len(names), i, rejected) for i, v in enumerate(ds) if v is not None]
        values = _pack(ordered, len(given), len(names))
    nan = np.isnan(values)
    if len(given) == len(ds) and not np.count_nonzero(nan):
        return values
    rows, d = np.flatnonzero([value is not None for value in ds]), np.full((len(ds), len(names)), np.nan)
    d[rows] = values
    for row in rows[nan.any(axis=1)].tolist():
        rejected.setdefault(row, "d is nan; leave d out where there is none")
    return d


@lru_cache(maxsize=64)
def _doubles(count: int) -> struct.Struct:
    return struct.Struct(f"{count}d")


def _pack(rows: Iterable[Iterable[float]], count: int, width: int) -> Floats:
    packed = bytearray().join(starmap(_doubles(width).pack, rows))  # twice as fast as NumPy's ways
    return np.ndarray((count, width), float, packed)


def _pack_alike(rows: list[Any], names: tuple[str, ...]) -> Floats | None:
    """The rows as an array, if all are written in one form and all fit."""
    count, width = len(rows), len(names)
    try:
        if rows and isinstance(rows[0], dict):
            if width < 2 or set(map(len, rows)) != {width}:
                return None
            return _pack(map(itemgetter(*names), rows), count, width)
        if rows and isinstance(rows[0], float):
            return _pack([rows], 1, count).reshape(count, 1) if width == 1 else None
        return _pack(rows, count, width)
    except (struct.error, KeyError, TypeError):
        return None


def _in_order(
    column: str,
    values: float | Values | None,
    names: tuple[str, ...],
    width: int,
    row: int,
    rejected: dict[int, str],
    gaps: bool = False,
) -> tuple[float, ...]:
    """One sample's values in the order of `names`, padded to `width`; zeros, and a rejection, if they do not fit.

    Null becomes NaN, and with `gaps` so does a name that is left out.
    """
    if isinstance(values, float):
        values = (values,)
    elif isinstance(values, dict) and (gaps or len(values) == len(names)) and not values.keys() - names:
        values = tuple(map(values.get, names))
    if isinstance(values, tuple) and len(values) == len(names):
        return (*[math.nan if value is None else value for value in values], *(0.0,) * (width - len(names)))
    if values is None:
        reason = f"{column} is missing"
    elif isinstance(values, tuple):
        reason = wrong_length(column, len(values), names)
    elif unknown := values.keys() - names:
        reason = f"{column} has the unknown name {min(unknown)[:MAX_NAME_LENGTH]!r}, expected {listed(names) or 'none'}"
    else:
        reason = f"{column} lacks {listed([repr(name) for name in names if name not in values])}"
    rejected.setdefault(row, reason)
    return (0.0,) * width
