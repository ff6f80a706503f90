"""The stored form of log entries and snapshots.

A record is the length of a JSON header (u32), the header, the arrays that it lists, and an XXH3-64 of all that.
"""

import struct
from typing import Any

import msgspec
import numpy as np
import xxhash

from sensorfit_kernels.estimator import Arrays

FORMAT_VERSION = 2


class DamagedRecord(Exception):
    """Stored bytes that this version cannot read."""


def pack(fields: dict[str, Any], arrays: Arrays) -> bytes:
    listing = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = msgspec.json.encode({"format": FORMAT_VERSION, "fields": fields, "arrays": listing})
    parts: list[bytes | memoryview] = [struct.pack("<I", len(header)), header]
    parts += [np.ascontiguousarray(array).data for array in arrays.values() if array.size]
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


def record_id(record: bytes) -> str:
    return record[-8:].hex()


def unpack(record: bytes) -> tuple[dict[str, Any], Arrays]:
    if len(record) < 12 or xxhash.xxh3_64_digest(memoryview(record)[:-8]) != record[-8:]:
        raise DamagedRecord("its checksum does not match")
    offset = 4 + struct.unpack_from("<I", record)[0]
    header = msgspec.json.decode(record[4:offset])
    if header["format"] > FORMAT_VERSION:
        raise DamagedRecord(f"it has format {header['format']}, and this sensorfit reads {FORMAT_VERSION}; upgrade")
    arrays = {}
    for name, dtype, shape in header["arrays"]:
        arrays[name] = np.ndarray(shape, dtype, record, offset).copy()
        offset += arrays[name].nbytes
    return header["fields"], arrays
