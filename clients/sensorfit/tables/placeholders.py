"""Numbers such as −999, which loggers write in place of a missing value."""

from dataclasses import dataclass, field

import numpy as np

from sensorfit.tables.selection import FileError, Selection
from sensorfit_kernels.estimator import Floats

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999]
_USUAL = frozenset([-99, -200, -6999, -7999, -32768, 7999, 65535, *_NINES[2:], *(-nines for nines in _NINES)])


@dataclass
class Extremes:
    """A column's lowest and highest values, apart from those that look like placeholders."""

    low: float = np.inf
    high: float = -np.inf
    suspects: set[float] = field(default_factory=set)

    @classmethod
    def of(cls, values: Floats) -> "Extremes":
        suspects: set[float] = set()
        while True:
            low, high = float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))
            if not (found := _USUAL & {low, high}):
                return cls(low, high, suspects)
            suspects |= found
            values = values[~np.isin(values, list(found))]

    def add(self, other: "Extremes") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.suspects |= other.suspects

    def refuse_placeholders(self, column: str, selection: Selection) -> None:
        """A suspect is taken for a measurement if the column's other values come at least halfway to it."""
        for value in [] if "none" in map(str.lower, selection.missing) else sorted(self.suspects):
            if self.low > value / 2 if value < 0 else self.high < value / 2:
                raise FileError(
                    f"column {column!r} holds {value:g}, far from its other values, which looks like a mark for "
                    f"missing data; add --missing {value:g}, or --missing none if it is a measurement"
                )
