"""Errors of raw and calibrated values against the reference, for each node and the fleet."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import QUALITIES, Floats, Indices

INTERVAL_STDS = 2.0
"""A value's interval is this many `std` to either side, and should hold about 95% of references."""


@dataclass(frozen=True)
class HeldOut:
    """The later rows that have a reference, in time order. NaN is a value that is missing or was withheld."""

    nodes: list[str]
    node: Indices
    tick: Indices
    x: Floats
    reference: Floats
    raw: Floats | None
    value: Floats
    std: Floats
    quality: NDArray[np.uint8]

    def averaged(self, interval: Indices, references: Floats, ticks: Indices) -> "HeldOut":
        """A row for each node and interval of the reference, with the worst quality of the values that were given."""
        keys, group = np.unique(interval * len(self.nodes) + self.node, return_inverse=True)
        interval, node = np.divmod(keys, len(self.nodes))
        order = np.argsort(ticks[interval], kind="stable")
        interval, node, group = interval[order], node[order], np.argsort(order)[group]
        given, quality = ~np.isnan(self.value), np.zeros(len(keys), np.uint8)
        np.maximum.at(quality, group[given], self.quality[given])
        value, std, *x = (means(group, len(keys), column) for column in (self.value, self.std, *self.x.T))
        quality[np.isnan(value)] = QUALITIES.index("invalid")
        raw = None if self.raw is None else means(group, len(keys), self.raw)
        x_means = np.column_stack(x)
        return HeldOut(self.nodes, node, ticks[interval], x_means, references[interval], raw, value, std, quality)


def means(group: Indices, groups: int, values: Floats) -> Floats:
    """Of each group's values other than NaN."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.bincount(group[known], values[known], groups) / np.bincount(group[known], None, groups))


def metrics(group: Indices, groups: int, estimate: Floats, reference: Floats) -> dict[str, NDArray[Any]]:
    """Each figure for each group, and then for all together. Slope, intercept and R² regress estimate on reference."""
    if not (known := ~np.isnan(estimate)).all():
        group, estimate, reference = group[known], estimate[known], reference[known]
    rows = np.bincount(group, minlength=groups)

    def total(values: Floats) -> Floats:
        sums = np.bincount(group, values, groups)
        return np.append(sums, float(sums.sum()))

    rows, error = np.append(rows, rows.sum()), estimate - reference
    with np.errstate(all="ignore"):
        level, output = total(reference) / rows, total(estimate) / rows
        reference, estimate = reference - level[group], estimate - output[group]
        moments = []
        for a, b, mean_a, mean_b in (
            (reference, reference, level, level),
            (reference, estimate, level, output),
            (estimate, estimate, output, output),
        ):
            moment = total(a * b)
            moment[-1] += np.nansum(rows * (mean_a - mean_a[-1]) * (mean_b - mean_b[-1]))  # between the groups
            moments.append(moment)
        spread, together, own = moments
        spread[spread <= 1e-24 * rows * level**2] = np.nan  # a constant reference, but for rounding
        rmse, slope = np.sqrt(total(error**2) / rows), together / spread
        return {
            "rows": rows,
            "rmse": rmse,
            "mae": total(np.abs(error)) / rows,
            "bias": output - level,
            "nrmse": rmse / np.abs(level),
            "r2": slope * together / own,
            "slope": slope,
            "intercept": output - slope * level,
        }


def by_group(columns: dict[str, NDArray[Any]]) -> list[dict[str, Any]]:
    """Columns as rows, with None for what is not finite."""
    lists = (np.where(np.isfinite(column), column.astype(object), None).tolist() for column in columns.values())  # type: ignore[call-overload]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def scores(held: HeldOut) -> dict[str, Any]:
    """Nodes with no held-out row are left out."""
    count, kinds = len(held.nodes), len(QUALITIES)
    calibrated = by_group(metrics(held.node, count, held.value, held.reference))
    raw = [None] * (count + 1) if held.raw is None else by_group(metrics(held.node, count, held.raw, held.reference))
    qualities = np.bincount(held.node * kinds + held.quality, minlength=count * kinds).reshape(count, kinds)
    inside = np.bincount(held.node[np.abs(held.value - held.reference) <= INTERVAL_STDS * held.std], minlength=count)
    summaries = []
    counts = zip([*qualities.tolist(), qualities.sum(0).tolist()], [*inside.tolist(), int(inside.sum())], strict=True)
    for ours, theirs, (each, covered) in zip(calibrated, raw, counts, strict=True):
        rows, given = sum(each), ours["rows"]
        summaries.append(
            {
                "rows": rows,
                "calibrated": ours,
                "raw": theirs,
                "coverage": covered / given if given else None,
                "withheld": 1 - given / rows if rows else None,
                "quality": dict(zip(QUALITIES, each, strict=True)),
            }
        )
    nodes = {name: each for name, each in zip(held.nodes, summaries, strict=False) if each["rows"]}
    return {"fleet": summaries[-1], "nodes": nodes}
