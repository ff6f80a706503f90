"""The arrays of an NPZ file, some rows at a time. NumPy's own `load` reads each whole."""

import math
from functools import cached_property
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray


class StoredArray:
    def __init__(self, archive: ZipFile, member: str) -> None:
        self._file = archive.open(member)
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._file) == (1, 0) else npy.read_array_header_2_0
        shape, self._by_column, self.dtype = read_header(self._file)
        self.size = math.prod(shape)
        self.shape = shape if len(shape) > 1 else (self.size, 1)
        self._start = self._file.tell()

    def rows(self, span: slice) -> NDArray[Any]:
        if self._by_column:
            return self._whole[span]
        row_bytes = self.dtype.itemsize * self.shape[1]
        self._file.seek(self._start + span.start * row_bytes)
        data = self._file.read((span.stop - span.start) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(span.stop - span.start, self.shape[1])

    @cached_property
    def _whole(self) -> NDArray[Any]:
        return np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")


def numeric_arrays(archive: ZipFile) -> dict[str, StoredArray]:
    arrays = {name[:-4]: StoredArray(archive, name) for name in archive.namelist() if name.endswith(".npy")}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "iuf"}
