"""The options that both regression kinds take, checked."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats

Ranges = Mapping[str, Sequence[float | None]]


class Options(NamedTuple):
    names: tuple[str, ...]
    low: Floats  # of each feature and then d; infinite where none is given
    high: Floats
    bounds_labels: bool
    curve: str

    @classmethod
    def of(cls, features: int, names: Sequence[str] | None, ranges: Ranges | None, curve: str) -> "Options":
        names = tuple(f"x{i}" for i in range(features)) if names is None else tuple(names)
        if not len(names) == len(set(names)) == features:
            raise ValueError(f"feature_names must be {features} different names, not {names}")
        if curve not in ("auto", "none"):
            raise ValueError(f"curve is {curve!r}, but must be 'auto' or 'none'")
        ends = np.full((2, features + 1), [[-np.inf], [np.inf]])
        for name, (low, high) in (ranges or {}).items():
            if name not in (*names, "d"):
                raise ValueError(f"ranges: {name!r} is neither 'd' nor a feature ({', '.join(names)})")
            column = (*names, "d").index(name)
            ends[:, column] = -np.inf if low is None else low, np.inf if high is None else high
            if not ends[0, column] <= ends[1, column]:
                raise ValueError(f"ranges: {name!r} runs from {low} down to {high}; give the least value first")
        return cls(names, ends[0], ends[1], bool(np.isfinite(ends[:, -1]).any()), curve)
