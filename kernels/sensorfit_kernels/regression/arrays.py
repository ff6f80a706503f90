"""Arrays with a row for each node, and the checks for arrays that come from a stored state."""

import ctypes
import math
import mmap
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Indices

Array = NDArray[Any]

_LINE_BYTES = 64
_SLICE_BYTES = 2**22


def floats(*names: str) -> np.dtype[np.void]:
    """A record of doubles. Counts are exact up to 2⁵³, and an array of such records can be stored as a matrix."""
    return np.dtype([(name, np.float64) for name in names])


def indices(count: int) -> list[int]:
    """0, 1, … for named rows. Numba would compile a callee once for each plain integer that it is given."""
    return list(np.arange(count))


def as_matrix(records: Array) -> Array:
    return records.view(np.float64).reshape(len(records), records.itemsize // 8)


def checked(arrays: Mapping[str, Array], name: str, *shape: int | None) -> Array:
    """The finite doubles of that name, as kernels take them. None in `shape` is any length."""
    array = arrays.get(name)
    if (
        array is None
        or array.ndim != len(shape)
        or any(b not in (a, None) for a, b in zip(array.shape, shape, strict=True))
    ):
        raise ValueError(f"{name} has shape {None if array is None else array.shape}, expected {shape}")
    if array.dtype.kind not in "fiub" or not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise ValueError(f"{name} must hold finite numbers")
    return np.require(array, np.float64, ["C", "A", "W"])


def _zeros(count: int, row: np.dtype[Any] | tuple[int, ...]) -> Array:
    """They start on a cache line, and take no memory until they are written."""
    dtype, shape = (row.base, (count, *row.shape)) if isinstance(row, np.dtype) else (np.dtype(float), (count, *row))
    size = dtype.itemsize * math.prod(shape)
    memory = np.zeros(size + _LINE_BYTES, np.uint8)
    first = -memory.ctypes.data % _LINE_BYTES
    return memory[first : first + size].view(dtype).reshape(shape)


def _spend(array: Array, rows: slice) -> None:
    """Give back the memory of rows that are no longer needed, if the array is large."""
    if array.nbytes > 8 * _SLICE_BYTES and sys.platform == "linux":
        start, stop = array[rows].ctypes.data, array[rows].ctypes.data + array[rows].nbytes
        start, stop = start + -start % mmap.PAGESIZE, stop - stop % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(0, stop - start)), mmap.MADV_DONTNEED)


def _transfer(old: Array, new: Array, rows: Indices) -> None:
    """`new[i] = old[rows[i]]` unless that is -1. A large `old` is spent as it is read, so it is never held twice."""
    targets = np.flatnonzero(rows >= 0)
    targets = targets[rows[targets].argsort(kind="stable")]
    sources, step = rows[targets], max(1, _SLICE_BYTES * len(old) // max(1, old.nbytes))
    for first in range(0, len(old), step):
        some = slice(*sources.searchsorted([first, first + step]))
        new[targets[some]] = old[sources[some]]
        _spend(old, slice(first, first + step))


class NodeArrays:
    """Named arrays that grow and are reordered together. A row, a dtype or a shape of doubles, starts as zeros."""

    def __init__(self, nodes: int, /, **rows: np.dtype[Any] | tuple[int, ...]) -> None:
        self._nodes, self._rows = nodes, rows
        self._room = {name: _zeros(nodes, row) for name, row in rows.items()}
        self._arrays = dict(self._room)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        """In a copy, the arrays would no longer be views of the room."""
        return self.__dict__ | {"_room": dict(self._arrays)}

    def add(self, count: int) -> None:
        """With room to spare, so that nodes that join one by one cost little."""
        self._nodes += count
        for name, old in self._arrays.items():
            if len(self._room[name]) < self._nodes:
                self._room[name] = _zeros(self._nodes + self._nodes // 8, self._rows[name])
                _transfer(old, self._room[name], np.arange(len(old)))
            self._arrays[name] = self._room[name][: self._nodes]

    def move(self, rows: Indices) -> None:
        """New row i is old row `rows[i]`, or zeros where that is -1."""
        if np.array_equal(rows, np.arange(self._nodes)):
            return
        for name, old in self._arrays.items():
            new = self._room[name] = self._arrays[name] = _zeros(len(rows), self._rows[name])
            _transfer(old, new, rows)
        self._nodes = len(rows)

    def spend(self, rows: slice) -> None:
        """These rows will not be read again."""
        for array in self._arrays.values():
            _spend(array, rows)

    def take(self, name: str, array: Array) -> None:
        """Adopt a stored array, without a copy if it is aligned. Records of `floats` may come as a matrix."""
        own = self._arrays[name]
        if own.dtype.names and array.dtype != own.dtype:
            array = checked({name: array}, name, len(own), own.itemsize // 8).view(own.dtype)[:, 0]
        if (array.shape, array.dtype) != (own.shape, own.dtype):
            raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, expected {own.dtype} of {own.shape}")
        if array.flags.carray and not array.ctypes.data % _LINE_BYTES:
            self._room[name] = self._arrays[name] = array
        else:
            own[:] = array
