"""The bounded sample of rows that refits work on, and the robust scales that it gives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.state import ROW_BEND, ROW_LOT, ROW_NODE, ROW_SWEEP, ROW_WEIGHT, ROW_X

RECENT_SWEEPS = 100.0
FAIR_ROWS = 1000


class Rows(NamedTuple):
    """Samples for a kind to fit its lines to: the target is d less the curve, and the weight lies in (0, 1]."""

    node: Indices
    x: Floats
    target: Floats
    weight: Floats

    @classmethod
    def of(cls, kept: Floats) -> "Rows":
        kept = kept[kept[:, ROW_WEIGHT] > 0]
        return cls(*samples_of(kept), kept[:, -1] - kept[:, ROW_BEND], kept[:, ROW_WEIGHT].copy())


class Scales(NamedTuple):
    """Of each feature, and then of d. The spread is 0 for a column that has never varied."""

    centre: Floats
    spread: Floats

    @property
    def inverse(self) -> Floats:
        return (self.spread > 0) / np.maximum(self.spread, 1e-300)

    def distances(self, kept: Floats) -> tuple[Floats, Floats]:
        """How far each row's furthest feature lies from the centre, and its label, in spreads."""
        apart = np.subtract(kept[:, ROW_X:].T, self.centre[:, None], order="C")
        np.abs(apart, out=apart)
        apart *= self.inverse[:, None]
        return apart[:-1].max(axis=0), apart[-1]


def samples_of(kept: Floats) -> tuple[Indices, Floats]:
    return kept[:, ROW_NODE].astype(np.int64), kept[:, ROW_X:-1].copy()


def scales_of(kept: Floats, before: Scales) -> Scales:
    """From a fair sample of the rows. A column that is flat there stays as it was, or is looked for in all."""
    cost = kept[:, ROW_LOT] * np.sqrt(kept[-1, ROW_SWEEP] - kept[:, ROW_SWEEP] + 10 * RECENT_SWEEPS)
    fair = kept[cost.argpartition(FAIR_ROWS)[:FAIR_ROWS]] if len(kept) > FAIR_ROWS else kept
    found = _quartiles(fair[:, ROW_X:], len(fair) // 100 + 1)
    if len(flat := np.flatnonzero(found[1] == 0)):
        found[:, flat] = np.where(
            before.spread[flat] > 0, np.array(before)[:, flat], _quartiles(kept[:, ROW_X + flat], 1)
        )
    return Scales(*found)


def _quartiles(values: Floats, most: int) -> Floats:
    """Each column's centre and spread. A value counts `most` times at most, so that an error code cannot take over.

    Values that differ only by rounding are the same.
    """
    ordered = values.T.copy()
    ordered.sort()
    distinct = np.ones(ordered.shape, np.bool_)
    np.greater(ordered[:, most:] - ordered[:, :-most], 1e-14 * np.abs(ordered[:, most:]), out=distinct[:, most:])
    values, counts = ordered[distinct], distinct.sum(axis=1)
    first, quarter = counts.cumsum() - counts, counts // 4
    centre = values[first + (counts - 1) // 2]
    spread = (values[first + counts - 1 - quarter] - values[first + quarter]) / 1.35
    return np.array([centre, spread * (spread > np.maximum(1e-13 * np.abs(centre), 1e-100))])


def thinned(kept: Floats, count: int, scales: Scales, last_sweep: Floats, spared: NDArray[np.bool_]) -> Floats:
    """About `count` rows, in order, by priority sampling.

    It favours rare labels, and the time before any node's last label, which links that node to the others.
    """
    level = np.abs(kept[:, -1] - scales.centre[-1]) * scales.inverse[-1]
    ends = np.sort(last_sweep)
    age = ends[ends.searchsorted(kept[:, ROW_SWEEP]).clip(0, len(ends) - 1)] - kept[:, ROW_SWEEP]
    cost = kept[:, ROW_LOT] * np.sqrt(age + RECENT_SWEEPS) / level.clip(1, 8)
    stays = spared.copy()
    others = np.flatnonzero(~spared & (kept[:, ROW_WEIGHT] > 0))
    stays[others if len(others) <= count else others[cost[others].argpartition(count)[:count]]] = True
    return np.asarray(kept[stays])
