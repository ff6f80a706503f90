import numpy as np
import pytest

from sensorfit_service.engine import records
from sensorfit_service.engine.records import DamagedRecord, Unpacker, chunks, pack, unpack

CUBE = np.arange(3 * 20 * 9.0).reshape(3, 20, 9)
ARRAYS = {"view": CUBE[:, ::2, :7], "empty": np.empty((0, 3)), "scalar": np.array(7), "flags": np.ones(301, bool)}


@pytest.mark.parametrize("size", [16, 100, 10**6])
def test_a_record_in_chunks_is_the_same_record(monkeypatch, size):
    monkeypatch.setattr(records, "CHUNK_BYTES", size)
    pieces, unpacker = list(chunks({"a": 1}, ARRAYS)), Unpacker()
    assert b"".join(pieces) == pack({"a": 1}, ARRAYS)
    assert max(map(len, pieces)) <= size + 8
    assert [bytes(unpacker.feed(piece)) for piece in [*pieces, b"next"]][-2:] == [b"", b"next"]
    fields, arrays = unpacker.result()
    assert fields == {"a": 1}
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_any_flipped_or_missing_byte_is_noticed():
    record = pack({"a": 1}, {"x": np.arange(3.0)})
    for at in range(len(record)):
        for damaged in (record[:at], *(record[:at] + bytes([record[at] ^ bit]) + record[at + 1 :] for bit in (1, 128))):
            with pytest.raises(DamagedRecord):
                unpack(damaged)


def test_bytes_are_never_taken_for_objects():
    with pytest.raises(DamagedRecord, match="header"):
        unpack(pack({}, {"x": np.arange(3.0)}).replace(b'"<f8"', b'"|O8"'))
