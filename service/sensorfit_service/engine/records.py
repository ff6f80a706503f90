"""The stored form of log entries and snapshots.

A record is the length of a JSON header (u32), the header, the arrays that it lists, and an XXH3-64 of all that.
A large one is written and read in chunks, so that its arrays are never in memory twice.
"""

import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays

FORMAT_VERSION = 2
CHUNK_BYTES = 1_000_000
MAX_HEADER_BYTES = 2**30
"""Above what the names of the most nodes and producers take."""

Buffer = bytes | bytearray | memoryview
Check = Callable[[dict[str, Any], int], None]
"""Given a record's fields and the bytes of its arrays, it may refuse before they are allocated."""

_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = 8
_ALIGNMENT = 64  # of the widest vectors that kernels load


class DamagedRecord(Exception):
    """Stored bytes that this version cannot read."""


class _Header(msgspec.Struct):
    format: int
    fields: dict[str, Any]
    arrays: list[tuple[str, str, tuple[int, ...]]]


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Header).decode


def _head(fields: dict[str, Any], arrays: Arrays) -> bytes:
    listing = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = _encode(_Header(FORMAT_VERSION, fields, listing))
    return _LENGTH.pack(len(header)) + header


def pack(fields: dict[str, Any], arrays: Arrays) -> bytes:
    parts: list[Buffer] = [_head(fields, arrays)]
    parts += [np.ascontiguousarray(array).data for array in arrays.values() if array.size]
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


def chunks(fields: dict[str, Any], arrays: Arrays) -> Iterator[bytes]:
    """What `pack` gives, a chunk at a time. The arrays must not change meanwhile."""
    checksum, held = xxhash.xxh3_64(), bytearray()
    for array in (np.frombuffer(_head(fields, arrays), np.uint8), *arrays.values()):
        for piece in _pieces(array):
            checksum.update(piece)
            held += piece
            if len(held) >= CHUNK_BYTES:
                yield bytes(memoryview(held)[:CHUNK_BYTES])
                del held[:CHUNK_BYTES]
    yield bytes(held) + checksum.digest()


def _pieces(array: NDArray[Any]) -> Iterator[memoryview]:
    if array.nbytes <= CHUNK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        rows = max(1, CHUNK_BYTES * len(array) // array.nbytes)
        for first in range(0, len(array), rows):
            yield from _pieces(array[first : first + rows])


def record_id(record: bytes) -> str:
    return record[-_CHECKSUM_BYTES:].hex()


def unpack(record: bytes) -> tuple[dict[str, Any], Arrays]:
    """The record that these bytes begin with."""
    unpacker = Unpacker()
    unpacker.feed(record)
    return unpacker.result()


class Unpacker:
    """Reads one record out of chunks, straight into the arrays that it gives."""

    def __init__(self, check: Check | None = None) -> None:
        self._fields: dict[str, Any] = {}
        self._arrays: Arrays = {}
        self._checksum = xxhash.xxh3_64()
        self._targets = self._layout(check)
        self._target: memoryview | None = next(self._targets)

    @property
    def done(self) -> bool:
        return self._target is None

    def feed(self, chunk: Buffer) -> memoryview:
        """Take bytes, and give back those after the record's end."""
        rest = memoryview(chunk)
        while self._target is not None and rest:
            count = min(len(rest), len(self._target))
            self._target[:count] = rest[:count]
            self._checksum.update(rest[:count])
            rest, self._target = rest[count:], self._target[count:] or next(self._targets, None)
        return rest

    def result(self) -> tuple[dict[str, Any], Arrays]:
        if not self.done:
            raise DamagedRecord("it is cut short, or its header is damaged")
        return self._fields, self._arrays

    def _layout(self, check: Check | None) -> Iterator[memoryview]:
        """The buffers to fill, in order. Each is full when the next is asked for."""
        yield (length := memoryview(bytearray(_LENGTH.size)))
        if (size := _LENGTH.unpack(length)[0]) > MAX_HEADER_BYTES:
            raise DamagedRecord("it does not begin with a header")
        yield (text := np.empty(size, np.uint8).data)  # costs nothing until it is filled
        try:
            header = _decode(text)
            if header.format > FORMAT_VERSION:
                raise DamagedRecord(
                    f"it has format {header.format}, and this sensorfit reads {FORMAT_VERSION}; upgrade"
                )
            sizes = [math.prod(shape) * np.dtype(dtype).itemsize for _, dtype, shape in header.arrays]
            if check:
                check(header.fields, sum(sizes))
            buffers = [_aligned(size) for size in sizes]
            for (name, dtype, shape), buffer in zip(header.arrays, buffers, strict=True):
                self._arrays[name] = buffer.view(dtype).reshape(shape)  # NumPy refuses to view bytes as objects
        except (msgspec.DecodeError, LookupError, TypeError, ValueError, SyntaxError, MemoryError) as error:
            raise DamagedRecord(f"its header is damaged ({error})") from None
        yield from (buffer.data for buffer in buffers)
        expected = self._checksum.digest()
        yield (stored := memoryview(bytearray(_CHECKSUM_BYTES)))
        if stored != expected:
            raise DamagedRecord("its checksum does not match")
        self._fields = header.fields


def _aligned(size: int) -> NDArray[np.uint8]:
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size]
