"""Into and out of Arrow's arrays.

Arrow's own `array` and `to_numpy` import pandas wherever that is installed, which takes longer than most files do.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


def as_numpy(array: pa.Array, dtype: DTypeLike, null: float) -> NDArray[Any]:
    """A copy of an array of fixed-width values, with `null` where it has none."""
    rows = slice(array.offset, array.offset + len(array))
    validity, data = array.buffers()
    values = np.frombuffer(data or b"", dtype, rows.stop)[rows]
    if not array.null_count:
        return values.copy()
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(valid, values, null)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """With nulls for what is not finite."""
    known = np.packbits(np.isfinite(values), bitorder="little")
    buffers = [pa.py_buffer(known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def text_array(cells: Iterable[str]) -> pa.Array:
    data = [cell.encode(errors="surrogateescape") for cell in cells]
    offsets = np.cumsum([0, *map(len, data)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(data), pa.py_buffer(offsets), pa.py_buffer(b"".join(data)))
