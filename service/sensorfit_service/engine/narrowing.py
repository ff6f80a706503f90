"""Columns in fewer bytes, without loss. Under load the disk is the limit, and most of a sample is small integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays

Recipe = tuple[str, tuple[int, ...], int]
"""A column's own type and shape, and what was taken from each of its integers."""


def narrowed(columns: Arrays) -> tuple[dict[str, Recipe], Arrays]:
    """Integers as offsets from their least (frame of reference), floats as float32 if exact, and one of all alike."""
    recipes, arrays = {}, {}
    for name, column in columns.items():
        least, arrays[name] = _narrow(column if column.strides[0] else column[:1])
        recipes[name] = column.dtype.str, column.shape, least
    return recipes, arrays


def _narrow(column: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    if column.size and column.dtype.kind == "i":
        least = int(column.min())
        if (span := int(column.max()) - least) < 2**32:
            return least, _offsets(column if span else column[:1], least, np.min_scalar_type(span))
    elif column.size and column.dtype == np.float64:
        if np.isnan(column[0]).all() and np.isnan(column).all():
            return 0, column[:1]
        if _as_single(column[:8]) is not None and (single := _as_single(column)) is not None:
            return 0, single
    return 0, column


def _offsets(column: NDArray[Any], least: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    offsets: NDArray[Any] = np.subtract(column, least, out=np.empty(column.shape, dtype), casting="unsafe")
    return offsets


def _as_single(column: NDArray[Any]) -> NDArray[np.float32] | None:
    with np.errstate(all="ignore"):
        single = column.astype(np.float32)
    same = single == column
    return single if same.all() or np.isnan(column[~same]).all() else None


def widen(recipe: Recipe, array: NDArray[Any], into: NDArray[Any] | None = None) -> NDArray[Any]:
    dtype, shape, least = recipe
    column = np.empty(shape, dtype) if into is None else into
    column[...] = array
    if least:
        column += least
    return column
