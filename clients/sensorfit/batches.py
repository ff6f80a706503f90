"""Messages that have no number yet: arrays cut into binary frames, and JSON."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensorfit.protocol.errors import BadMessage, BadRequest
from sensorfit.protocol.frames import MAGIC, encode_frame, parse_frame, renumber_frame
from sensorfit.protocol.limits import MAX_FEATURES, MAX_MESSAGE_BYTES, MAX_MESSAGE_SAMPLES, MAX_MESSAGE_VALUES
from sensorfit.protocol.samples import NO_TICK, Samples
from sensorfit.protocol.specs.base import Layout

FRAME_BYTES = 2**20
"""Large enough that a frame's own costs vanish, and small enough to stay in the processor's cache."""
JSON_BYTES = 2**14
"""JSON is not split again, so it is cut for a slow link from the start."""


class Message(NamedTuple):
    body: bytes
    """A frame or a JSON object."""
    size: int
    """Its count of samples or references."""


def encoder(layout: Layout | None = None) -> Callable[[Any], bytes]:
    """To JSON, also from NumPy's and pandas's types. A pandas row with any of the layout's names goes by name."""
    known = set().union(layout.x, layout.d, *layout.node_x.values()) if layout else set()

    def plain(value: Any) -> Any:
        if hasattr(value, "keys") and (not hasattr(value, "tolist") or not known.isdisjoint(value.keys())):
            return dict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Sequence):
            return list(value)
        raise BadMessage(f"{type(value).__name__!r} cannot be sent; give numbers, lists, dicts or arrays")

    return msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


encode = encoder()


def numbered(body: bytes, producer: str, seq: int) -> bytes:
    if body.startswith(MAGIC):
        return renumber_frame(body, producer, seq)
    return b'{"producer":%b,"seq":%d,%b' % (encode(producer), seq, body[1:])


def json_messages(field: str, texts: Sequence[bytes]) -> Iterator[Message]:
    """Samples or references, each in JSON already."""
    first = size = 0
    for stop, text in enumerate(texts, 1):
        size += len(text)
        if size >= JSON_BYTES or stop == len(texts):
            yield Message(b'{"%b":[%b]}' % (field.encode(), b",".join(texts[first:stop])), stop - first)
            first, size = stop, 0


def split_frame(message: Message, head_bytes: int) -> list[Message]:
    """A frame of about that size and one with the rest, parted between rounds if it can be. Or the message itself."""
    if not message.body.startswith(MAGIC) or message.size < 2:
        return [message]
    frame, count = parse_frame(message.body), message.size
    value = f"<f{frame.shape.value_bytes}"
    node = np.frombuffer(frame.node, "<u4").astype(np.int64)
    x, d = (
        np.frombuffer(column, value).reshape(count, len(column) // count // frame.shape.value_bytes)
        for column in (frame.x, frame.d)
    )
    tick = np.frombuffer(frame.tick, "<i8") if frame.shape.ticked else np.full(count, NO_TICK)
    rows = max(1, count * head_bytes // len(message.body))
    ends = np.flatnonzero(np.diff(tick[: 2 * rows]) if frame.shape.ticked else np.diff(node[: 2 * rows]) <= 0) + 1
    cut = int(ends[np.abs(ends - rows).argmin()]) if len(ends) else rows
    samples = Samples(frame.names.split("\0")[:-1], node, x, d, tick)
    return [Message(encode_frame(part), len(part)) for part in (samples[:cut], samples[cut:])]


def frames_of_samples(samples: Samples) -> Iterator[Message]:
    """One frame, or as few as the limits of a message allow."""
    count = len(samples)
    values = count * (samples.x.shape[1] + samples.d.shape[1])
    if count <= MAX_MESSAGE_SAMPLES and values <= MAX_MESSAGE_VALUES:
        frame = encode_frame(samples)
        if len(frame) <= MAX_MESSAGE_BYTES - 2048 or count == 1:  # the producer's name is still to come
            yield Message(frame, count)
            return
    yield from frames_of_samples(samples[: count // 2])
    yield from frames_of_samples(samples[count // 2 :])


def name_list(names: Sequence[str]) -> list[str]:
    """One name is not taken for a list of its letters."""
    listed = [names] if isinstance(names, str) else list(names)
    if odd := {kind.__name__ for kind in set(map(type, listed)) if not issubclass(kind, str)}:
        raise BadRequest(f"names are strings, and not {odd.pop()}")
    return listed


def _floats(name: str, values: ArrayLike) -> NDArray[np.float64]:
    """What is masked becomes NaN."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise BadMessage(f"{name} must be an array of real numbers: {error}") from None
    return array.filled(np.nan) if hasattr(array, "filled") else np.asarray(array)


class DenseRounds:
    """Turns a stream's dense arrays into samples, and keeps their rounds apart where nodes are missing."""

    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._rounds = 0
        self._gaps = False  # from the first missing sample on, only ticks can say which samples belong together

    def frames(self, d: ArrayLike | None, x: ArrayLike, ticks: ArrayLike | None, nodes: list[str]) -> Iterator[Message]:
        x = _floats("x", x)
        if x.ndim != 3 or x.shape[1] != len(nodes):
            raise BadMessage(f"x has shape {x.shape}, expected (rounds, {len(nodes)} nodes, values)")
        rounds, count, width = x.shape
        if (
            self._labelled
            and (labels := list(getattr(d, "columns", ())))
            and labels != nodes
            and set(labels) == set(nodes)
        ):
            raise BadMessage("d's columns are the nodes in another order; give nodes=list(d.columns) if x has it too")
        targets = self._targets(d, x)
        if max(width, targets.shape[2]) > MAX_FEATURES:
            raise BadMessage(f"a sample would have more than {MAX_FEATURES:,} values; rounds go in the first axis")
        absent = np.isnan(targets[:, :, 0]) if self._labelled and d is not None else np.zeros((rounds, 1), bool)
        self._gaps |= bool(absent.any())
        if ticks is not None:
            tick = np.asarray(ticks)
            if tick.shape != (rounds,) or tick.dtype.kind not in "iu":
                raise BadMessage(f"ticks has shape {tick.shape} and type {tick.dtype}, expected {rounds} integers")
        else:
            tick = np.arange(self._rounds, self._rounds + rounds) if self._gaps else np.full(rounds, NO_TICK)
        self._rounds += rounds

        step = max(1, FRAME_BYTES // max(1, x[:1].nbytes + 20 * count))
        for first in range(0, rounds, step):
            part = slice(first, first + step)
            rows = len(x[part]) * count
            columns = [
                np.tile(np.arange(count), len(x[part])),
                x[part].reshape(rows, width),
                targets[part].reshape(rows, targets.shape[2]),
                np.repeat(tick[part], count),
            ]
            if absent[part].any():
                columns = [column[~absent[part].ravel()] for column in columns]
            if len(columns[0]):
                yield from frames_of_samples(Samples(nodes, *columns))

    def _targets(self, d: ArrayLike | None, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """`d` as (rounds, nodes, targets)."""
        rounds, nodes, _ = x.shape
        if d is None:
            return np.empty((rounds, nodes, 0), x.dtype)
        given = _floats("d", d)
        targets = given[:, None] if given.ndim == 1 and not self._labelled else given  # one reference
        if targets.ndim == 2:
            targets = targets[:, :, None] if self._labelled else np.repeat(targets[:, None], nodes, axis=1)
        if targets.ndim != 3 or targets.shape[:2] != (rounds, nodes):
            expected = f"({rounds}, {nodes})" if self._labelled else f"({rounds}, references) or one such for each node"
            raise BadMessage(f"d has shape {given.shape}, expected {expected}")
        return targets
