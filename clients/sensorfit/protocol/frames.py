"""Binary frames: a message of samples as packed little-endian columns.

offset  type     field
     0  char[4]  "SFB1"
     4  u8       bytes in a value: 4 (float32) or 8 (float64)
     5  u8       1 if there is a tick column, else 0
     6  u16      bytes in the producer's name; 0 for none
     8  u64      seq; 0 without a producer
    16  u32      samples
    20  u16      values in one x
    22  u16      values in one d; 0 if there is no d column
    24  u32      bytes in the node names
    28           the producer's name, then the node names, each ended by a zero byte (all UTF-8)
                 u32 node[samples], i64 tick[samples], d[samples][...], x[samples][...], without padding
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensorfit.protocol.errors import BadMessage, TooLarge
from sensorfit.protocol.limits import MAX_MESSAGE_SAMPLES
from sensorfit.protocol.samples import NO_TICK, Decoded, Samples, wrong_length
from sensorfit.protocol.specs.base import Layout
from sensorfit_kernels.estimator import Floats

MAGIC = b"SFB1"
MEDIA_TYPE = "application/octet-stream"
_HEADER = struct.Struct("<4sBBHQIHHI")


class Shape(NamedTuple):
    value_bytes: int
    ticked: int
    width: int
    targets: int


class Frame(NamedTuple):
    producer: str | None
    seq: int | None
    size: int
    shape: Shape
    names: str
    node: memoryview
    tick: memoryview
    d: memoryview
    x: memoryview
    references: tuple[()] = ()


def encode_frame(samples: Samples, producer: str | None = None, seq: int = 0) -> bytes:
    """A frame of these samples, in float32 if that is what `x` holds."""
    node, names = samples.node, samples.names
    if len(names) > len(node):
        used, node = np.unique(node, return_inverse=True)
        names = [names[i] for i in used.tolist()]
    table = "\0".join([*names, ""]).encode()
    if table.count(0) != len(names):
        raise BadMessage("a node's name holds a zero character")
    value = np.dtype("<f4" if samples.x.dtype == samples.d.dtype == np.float32 else "<f8")
    ticked = bool((samples.tick != NO_TICK).any())
    sender = (producer or "").encode()
    sizes = len(node), samples.x.shape[1], samples.d.shape[1], len(table)
    columns = [(node, "<u4"), (samples.tick if ticked else (), "<i8"), (samples.d, value), (samples.x, value)]
    header = _HEADER.pack(MAGIC, value.itemsize, ticked, len(sender), seq, *sizes)
    return b"".join([header, sender, table, *(np.ascontiguousarray(*column).data for column in columns)])  # type: ignore[call-overload]


def renumber_frame(frame: bytes, producer: str, seq: int) -> bytes:
    """The same samples from another producer, or under another seq."""
    magic, value_bytes, ticked, old_length, _, *sizes = _HEADER.unpack_from(frame)
    sender = producer.encode()
    header = _HEADER.pack(magic, value_bytes, ticked, len(sender), seq, *sizes)
    return b"".join([header, sender, memoryview(frame)[_HEADER.size + old_length :]])


def parse_frame(payload: bytes) -> Frame:
    if len(payload) < _HEADER.size:
        raise BadMessage(f"the frame has {len(payload)} bytes, fewer than its header of {_HEADER.size}")
    _, value_bytes, ticked, producer_bytes, seq, count, width, targets, names_bytes = _HEADER.unpack_from(payload)
    seq = seq or None
    if value_bytes not in (4, 8) or ticked > 1:
        raise BadMessage(
            f"the frame's bytes 4 and 5 are {value_bytes} and {ticked}: expected 4 or 8, and 0 or 1", seq=seq
        )
    if count > MAX_MESSAGE_SAMPLES:
        raise TooLarge(f"the frame has {count:,} samples; send at most {MAX_MESSAGE_SAMPLES:,} at a time", seq=seq)
    names_at = _HEADER.size + producer_bytes
    node_at = names_at + names_bytes
    tick_at = node_at + 4 * count
    d_at = tick_at + 8 * count * ticked
    x_at = d_at + value_bytes * count * targets
    end = x_at + value_bytes * count * width
    if end != len(payload):
        raise BadMessage(f"the frame has {len(payload):,} bytes, but its header describes {end:,}", seq=seq)
    try:
        producer, names = payload[_HEADER.size : names_at].decode(), payload[names_at:node_at].decode()
    except UnicodeDecodeError as error:
        raise BadMessage(f"a name in the frame is not UTF-8: {error.reason}", seq=seq) from None
    if names and names[-1] != "\0":
        raise BadMessage("the frame's last node name does not end with a zero byte", seq=seq)
    if names_bytes > MAX_MESSAGE_SAMPLES and names.count("\0") > MAX_MESSAGE_SAMPLES:
        raise TooLarge(f"the frame names more than {MAX_MESSAGE_SAMPLES:,} nodes", seq=seq)
    view = memoryview(payload)
    columns = view[node_at:tick_at], view[tick_at:d_at], view[d_at:x_at], view[x_at:]
    return Frame(producer or None, seq, count, Shape(value_bytes, ticked, width, targets), names, *columns)


def decode_frames(frames: Sequence[Frame], layout: Layout) -> Decoded:
    """Frames of one shape as one set of columns, with a single copy of their values."""
    shape = frames[0].shape
    counts = [frame.size for frame in frames]
    total = sum(counts)
    names = [""]  # what an index outside its frame's table points at
    tables: dict[str, tuple[int, int]] = {}
    for frame in frames:
        if frame.names not in tables:
            table = frame.names.split("\0")[:-1]
            tables[frame.names] = len(names), len(table)
            names += table
    offset, table_size = np.repeat(np.array([tables[frame.names] for frame in frames]).T, counts, axis=1)
    index = np.frombuffer(b"".join([frame.node for frame in frames]), "<u4")
    outside = index >= table_size

    def values(parts: list[memoryview], width: int) -> Floats:
        packed = np.frombuffer(bytearray().join(parts), f"<f{shape.value_bytes}")
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            return packed.astype(np.float64, copy=False).reshape(total, width)

    ticks = np.frombuffer(bytearray().join([frame.tick for frame in frames]), "<i8")
    samples = Samples(
        names,
        np.where(outside, 0, index + offset),
        values([frame.x for frame in frames], shape.width),
        values([frame.d for frame in frames], shape.targets),
        ticks if shape.ticked else np.full(total, NO_TICK),
    )
    decoded = fit_to_layout(samples, layout)
    for row in np.flatnonzero(outside).tolist():
        decoded.rejected[row] = f"node index {index[row]} is outside the frame's {table_size[row]} names"
    return decoded


def fit_to_layout(samples: Samples, layout: Layout) -> Decoded:
    """Pad columns to a network's widths, and reject the rows whose node has another width."""
    (count, width), targets = samples.x.shape, samples.d.shape[1]
    rejected: dict[int, str] = {}
    if targets not in (0, len(layout.d)):
        rejected = dict.fromkeys(range(count), wrong_length("d", targets, layout.d))
    if layout.node_x or width != len(layout.x):
        expected = [layout.node_x.get(name, layout.x) for name in samples.names]
        reasons = {names: wrong_length("x", width, names) for names in set(expected)}
        misfits = np.flatnonzero(np.array([len(names) != width for names in expected], bool)[samples.node])
        for row, node in zip(misfits.tolist(), samples.node[misfits].tolist(), strict=True):
            rejected[row] = reasons[expected[node]]
    x, d = samples.x, samples.d
    if width != len(layout.x):
        x = np.zeros((count, len(layout.x)))
        x[:, :width] = samples.x[:, : len(layout.x)]
    if targets != len(layout.d):
        d = np.full((count, len(layout.d)), np.nan)
    return Decoded(Samples(samples.names, samples.node, x, d, samples.tick), rejected)
