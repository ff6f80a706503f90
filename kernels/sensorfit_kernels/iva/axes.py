"""State as named tuples of arrays whose axes have names, so that making, sizing, loading and rearranging it are each
written once. A field is declared as `Annotated[Floats, "node row channel"]`, or is another such tuple."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays, Floats, Indices

BLOCK = 256
"""Rounds that are learnt from at a time."""

Singles = NDArray[np.float32]
Flags = NDArray[np.bool_]
Codes = NDArray[np.uint8]
Sizes = Mapping[str, int]
Part = TypeVar("Part", bound=tuple[Any, ...])

_TYPES = {Floats: np.float64, Singles: np.float32, Indices: np.int64, Flags: np.bool_, Codes: np.uint8}


@cache
def _fields(kind: type) -> list[tuple[str, Any, list[str] | None]]:
    """Each field's name, with its number type and axes, or else with its own kind of tuple."""
    hints = [(name, hint, get_args(hint)) for name, hint in kind.__annotations__.items()]
    return [(name, _TYPES[given[0]], given[1].split()) if given else (name, hint, None) for name, hint, given in hints]


def _build(kind: Any, sizes: Sizes, make: Callable[[str, tuple[int, ...], Any], Any], prefix: str = "") -> Any:
    return kind._make(
        make(prefix + name, tuple(sizes[axis] if axis in sizes else int(axis) for axis in axes), inner)
        if axes
        else _build(inner, sizes, make, f"{prefix}{name}.")
        for name, inner, axes in _fields(kind)
    )


def _walk(part: Any, prefix: str = "") -> Iterator[tuple[str, NDArray[Any], list[str]]]:
    kind: Any = type(part)
    for (name, _, axes), value in zip(_fields(kind), part, strict=True):
        yield from [(prefix + name, value, axes)] if axes else _walk(value, f"{prefix}{name}.")


def zeros(kind: type[Part], sizes: Sizes) -> Part:
    part: Part = _build(kind, sizes, lambda _, shape, dtype: np.zeros(shape, dtype))
    return part


def copy(part: Part, rows: Any = slice(None)) -> Part:
    """Of these `rows` of every array's first axis."""
    kind: Any = type(part)
    copied: Part = kind._make(copy(each, rows) if isinstance(each, tuple) else each[rows].copy() for each in part)
    return copied


def size_bytes(kind: type, sizes: Sizes) -> int:
    counts = _build(kind, sizes, lambda _, shape, dtype: math.prod(shape) * np.dtype(dtype).itemsize)
    return sum(count for _, count, _ in _walk(counts))  # type: ignore[misc]


def saved(part: tuple[Any, ...], prefix: str = "") -> Arrays:
    return {name: array for name, array, _ in _walk(part, prefix)}


def loaded(kind: type[Part], sizes: Sizes, arrays: Arrays, prefix: str = "") -> Part:
    """Take over what `saved` gave. Raises ValueError unless every array is there, with its shape and type."""

    def checked(name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        array = arrays.get(name)
        if array is None or array.shape != shape or array.dtype != dtype:
            raise ValueError(f"the state's {name} must be {np.dtype(dtype)} of shape {shape}")
        if array.size and not np.isfinite([array.min(), array.max()]).all():
            raise ValueError(f"the state's {name} is not finite")
        return np.require(array, None, ["C", "W"])

    part: Part = _build(kind, sizes, checked, prefix)
    return part


def carry(old: Part, new: Part, origins: Mapping[str, Indices]) -> None:
    """Along each axis in `origins`, place i of `new` takes place `origins[axis][i]` of `old`, unless that is -1."""
    for (_, source, axes), (_, target, _) in zip(_walk(old), _walk(new), strict=True):
        shared = map(min, source.shape, target.shape)
        places = [origins.get(axis, np.arange(size)) for axis, size in zip(axes, shared, strict=True)]
        target[np.ix_(*(np.flatnonzero(p >= 0) for p in places))] = source[np.ix_(*(p[p >= 0] for p in places))]


def rearrange(part: tuple[Any, ...], k: int, order: Indices, *names: str) -> None:
    """At node k, along the axes with these `names`, place i takes the old place `order[i]`, or zero for -1."""
    for _, array, axes in _walk(part):
        for i, axis in enumerate(axes):
            if axis in names:
                own = np.moveaxis(array, (axes.index("node"), i), (0, 1))[k]
                own[: len(order)] = own[order]
                own[: len(order)][order < 0] = 0


def adopt(part: Part, other: Part, nodes: Flags) -> None:
    """Take all that concerns these nodes from `other`."""
    for (_, target, axes), (_, source, _) in zip(_walk(part), _walk(other), strict=True):
        target[nodes] = source[nodes]
        if "peer" in axes:
            target[:, nodes] = source[:, nodes]
