"""Dense arrays of samples: checking them, and viewing them as rounds."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Floats, Indices, Rounds
from sensorfit_kernels.jit.rows import entry, magnitude, part
from sensorfit_kernels.jit.vectors import LANES, all_below

Scalar = TypeVar("Scalar", bound=np.generic)

_UNUSABLE = np.nextafter(LARGEST_VALUE, np.inf)
_PART_VALUES = 2**19  # so that the calls cost little, and a part is still in the cache for its second pass


class UnusableValue(ValueError):
    """A sample holds NaN, an infinity, or a value past `LARGEST_VALUE`."""


def for_kernels(values: ArrayLike, dtype: type[Scalar]) -> NDArray[Scalar]:
    """In the one layout that kernels are compiled for, copied only if need be."""
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError("values are complex, but must be real; give the real and imaginary parts as separate features")
    return array if array.dtype == dtype and array.flags.carray else array.astype(dtype, order="C")


def names_of(x: Any) -> tuple[str, ...] | None:
    """A DataFrame's columns, if they have names."""
    names = tuple(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def by_name(x: Any, names: Sequence[str] | None) -> Any:
    """A DataFrame with its columns in this order. Anything else is left as it is."""
    given = names_of(x)
    if given is None or names is None:
        return x
    if sorted(given) != sorted(names):
        raise ValueError(f"x has the columns {', '.join(given)}, but the features are {', '.join(names)}")
    return x[list(names)]


def as_dense(d: ArrayLike, x: ArrayLike, nodes: int, features: int) -> tuple[Floats, Floats]:
    """d as (rounds, nodes) and x as (rounds, nodes, features), in the layout that kernels take. One round will do."""
    labels, inputs = for_kernels(d, np.float64), for_kernels(x, np.float64)
    if labels.ndim not in (1, 2) or labels.shape[-1] != nodes:
        raise ValueError(f"d has shape {labels.shape}, expected (rounds, {nodes}): a column for each node")
    if inputs.shape != (*labels.shape, features):
        raise ValueError(f"x has shape {inputs.shape}, expected {(*labels.shape, features)}: (rounds, nodes, features)")
    return (labels, inputs) if labels.ndim == 2 else (labels[None], inputs[None])


@entry
def _first_unusable(d: Floats, x: Floats) -> int:
    """The first sample that is present and unusable, or -1."""
    for i in range(len(d)):
        usable = abs(d[i]) <= LARGEST_VALUE
        for j in range(0, x.shape[1], LANES):
            usable &= all_below(magnitude(part(x, i, j)), _UNUSABLE)
        if not usable and d[i] == d[i]:
            return i
    return -1


def is_unusable(d: Floats, x: Floats) -> bool:
    return _first_unusable(d.reshape(-1), x.reshape(-1, x.shape[-1])) >= 0


def check_values(d: Floats, x: Floats) -> None:
    """Raise UnusableValue if a sample whose d is not NaN has one. Takes dense arrays or the columns of `Rounds`."""
    labels, inputs = d.reshape(-1), x.reshape(-1, x.shape[-1])
    row = _first_unusable(labels, inputs)
    if row >= 0:
        values = np.append(inputs[row], labels[row])
        column = int(np.argmin(np.abs(values) <= LARGEST_VALUE))
        place = [int(i) for i in np.unravel_index(row, x.shape[:-1])]
        name = f"x{[*place, column]}" if column < x.shape[-1] else f"d{place}"
        raise UnusableValue(
            f"{name} is {values[column]}, but values must be finite and at most {LARGEST_VALUE:g} in size; "
            "set d to NaN there to leave the sample out"
        )


@lru_cache(maxsize=4)
def _full_rounds(nodes: int, features: int) -> tuple[Indices, Indices, Indices]:
    """The starts, nodes and ticks of one part in which every node is in every round."""
    count = max(1, _PART_VALUES // (nodes * (features + 3)))
    return np.arange(count + 1) * nodes, np.tile(np.arange(nodes), count), np.full(count, NO_TICK)


def dense_parts(d: Floats, x: Floats) -> Iterator[Rounds]:
    """Views of dense arrays as rounds, in parts that all use the same index columns."""
    if d.size:
        starts, node, tick = _full_rounds(*x.shape[1:])
        for first in range(0, len(d), len(tick)):
            labels, inputs = d[first : first + len(tick)], x[first : first + len(tick)]
            count = len(labels)
            yield Rounds(
                starts[: count + 1],
                node[: labels.size],
                inputs.reshape(labels.size, -1),
                labels.reshape(-1, 1),
                tick[:count],
            )
