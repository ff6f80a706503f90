"""Arrow arrays as NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


def as_numpy(array: pa.Array, dtype: DTypeLike, null: float) -> NDArray[Any]:
    """A copy of an array of fixed-width values, with `null` where it has none.

    Arrow's own `to_numpy` imports pandas wherever that is installed, which takes longer than most files do.
    """
    rows = slice(array.offset, array.offset + len(array))
    validity, data = array.buffers()
    values = np.frombuffer(data or b"", dtype, rows.stop)[rows]
    if not array.null_count:
        return values.copy()
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(valid, values, null)
