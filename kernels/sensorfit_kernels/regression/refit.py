"""A refit: the scales, the noise, the curve and with it the lines, from the kept rows."""

import math

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression import fitting
from sensorfit_kernels.regression.curve import AGED, PRESENT
from sensorfit_kernels.regression.fleet import NOISY, RECENT, USUAL, Fleet, Kind
from sensorfit_kernels.regression.kept import Rows, samples_of, scales_of
from sensorfit_kernels.regression.screening import FIRST_RATE, GROSS, LEAST_RATE, OFFSET_RATE, POOR, TOLERANCE, WILD
from sensorfit_kernels.regression.sizes import capacity
from sensorfit_kernels.regression.state import HIGH, ROW_AGED, ROW_BEND, ROW_NODE, ROW_SWEEP, ROW_WEIGHT, ROW_X

LASTING = 0.2
"""A `carry` that chance does not give."""
MATURE = 48
"""Sweeps that the lines have to themselves, before there can be a curve."""
LEAST_MEMORY = 500
"""Sweeps, for the curve's rows, however soon the lines forget."""
AMPLE = 60
"""Kept rows, from which on a node's line is fitted again whenever the curve is."""
ABSURD = 100.0
"""A row is absurd if its features lie this many times further out than its label, or the reverse."""
MARGIN = 0.25
"""Spreads by which a value may pass the labelled range before it is extrapolated."""


def is_mature(fleet: Fleet) -> bool:
    return bool(fleet.may_curve and fleet.record["sweep"] > fleet.record["started"] + MATURE)


def refit(fleet: Fleet, kind: Kind) -> None:
    record, nodes, curves = fleet.record, fleet.screening.nodes, fleet.screening.curves
    record["blank"] = False
    _summarise(fleet)
    _forget_rows(fleet, kind.memory)
    misled = fleet.kept[:, ROW_WEIGHT].any() and _rescale(fleet)
    if (usable := fleet.kept[:, ROW_WEIGHT] > 0).any():
        rows, restarted = fleet.kept[usable], fleet.arrays["seeded"] == 0
        afresh = (record["whole"] or misled) and not record["plain"]
        if afresh:  # what is far out counts once the lines through the rest have borne it out
            distance = np.maximum(*fleet.scales.distances(rows)).clip(USUAL, 1e30)
            rows[:, ROW_WEIGHT] = np.minimum(rows[:, ROW_WEIGHT], (USUAL / distance) ** 6)
        else:
            restarted &= record["curved"] * np.bincount(rows[:, ROW_NODE].astype(np.int64), None, len(nodes)) >= AMPLE
        _fit(fleet, kind, rows, restarted if restarted.any() else None)
        fleet.kept[usable] = rows
        _cover_rows(fleet, rows, widen=not afresh)
    fleet.arrays["aged"][:], curves[AGED] = np.nan_to_num(kind._lines(np.arange(len(nodes)))), curves[PRESENT]
    record["aged"], useless = record["noise"] > 0, fleet.scales.spread[-1] ** 2 / 2
    nodes["noisy"] = nodes["noise"] > min(max(useless, POOR * record["noise"]), NOISY * record["noise"])


def _rescale(fleet: Fleet) -> bool:
    """Take new scales, and drop the rows that they show to be absurd. Returns whether those had passed for usual."""
    record, kept, before, usable = fleet.record, fleet.kept, fleet.scales, fleet.kept[:, ROW_WEIGHT] > 0
    fleet.adopt(scales_of(kept[usable], before))
    features, label = fleet.scales.distances(kept)
    absurd = usable & (np.maximum(features, label) > ABSURD * np.maximum(np.minimum(features, label), 1))
    misled = bool(absurd.any() and np.maximum(*before.distances(kept[absurd])).min() < USUAL)
    if misled and not record["plain"]:
        fleet.straighten()
        kept[:, ROW_BEND] = record["growth"] = fleet.variances[:] = 0
        record["started"] = record["sweep"]
    kept[absurd, ROW_WEIGHT] = 0
    return misled


def _forget_rows(fleet: Fleet, memory: float) -> None:
    """Lines that are fitted again must forget too. Rare levels stay, and so does the past that links the nodes in the
    field to those that have labels now.
    """
    nodes, kept = fleet.screening.nodes, fleet.kept
    horizon = nodes["sweep"][nodes["samples"] > 0].min(initial=fleet.record["sweep"]) - 2 * max(memory, LEAST_MEMORY)
    older = kept[: -capacity(len(nodes), fleet.features) // 4]  # the rest stay, or the scales would have too few
    if len(older) and older[0, ROW_SWEEP] < horizon:
        older[(older[:, ROW_SWEEP] < horizon) & (fleet.scales.distances(older)[1] < USUAL / 2), ROW_WEIGHT] = 0


def _fit(fleet: Fleet, kind: Kind, rows: Floats, restarted: NDArray[np.bool_] | None) -> None:
    """Fit the noise and the curve to what the lines leave. With nodes to restart, take turns with their lines.

    The lines are then given only what is crooked in the curve, so that they stay the best straight lines.
    """
    record, nodes, (node, x), d = fleet.record, fleet.screening.nodes, samples_of(rows), rows[:, -1].copy()
    sweep, anew = rows[:, ROW_SWEEP].copy(), (restarted is not None and not record["curved"]) or not record["noise"]
    for _ in range(fitting.TURNS):
        fitted = Rows.of(rows)
        if restarted is not None:
            own = _anchored(fitted, sweep, nodes["sweep"]) if record["curved"] else fitted
            kind._start(np.flatnonzero(restarted), Rows._make(column[restarted[node]] for column in own))
        kind._refresh(fitted)
        if not fleet.scales.spread[-1] or len(rows) < fitting.LEAST_ROWS:
            return
        line, leverage = kind._evaluate(node, x)
        line = np.fmax(np.fmin(line, 1e150), -1e150)
        if anew:
            _set_noises(fleet, node, d, (d - line - rows[:, ROW_BEND]) / np.sqrt(fleet.noise_scale(line)), leverage)
        if record["plain"]:
            return
        noise = np.where(nodes["noise"] > 0, nodes["noise"], record["noise"])[node]
        sample = fitting.Sample(
            x, d, line, noise * fleet.noise_scale(line), rows[:, ROW_WEIGHT] * fleet.trust(node), sweep
        )
        innovation, bend, crooked = _fit_curve(fleet, sample)
        noise *= _fit_growth(fleet, innovation**2 / noise, line)
        error, scale = d - line - bend, fleet.noise_scale(line, d)
        square = error**2 / (noise * scale)
        weight = np.fmax(1 / (scale * np.maximum(square / TOLERANCE, 1) * np.maximum(square / GROSS, 1)), 1e-300)
        if record["curved"]:  # the offsets were measured from the model as it was
            recent = np.exp((sweep - nodes["sweep"][node]) * OFFSET_RATE * 2) * (square < WILD) / scale**2
            sums, total = (np.bincount(node, recent * each, len(nodes)) for each in (np.nan_to_num(error), 1))
            nodes["offset"] = nodes["former_offset"] = sums / (total + 0.1)
        moved = np.mean((crooked - rows[:, ROW_BEND]) ** 2 * weight / noise)
        settled = moved < fitting.SETTLED and np.abs(np.log(weight / rows[:, ROW_WEIGHT])).max() < 2
        rows[:, ROW_BEND], rows[:, ROW_WEIGHT] = (bend if restarted is None else crooked).clip(-1e150, 1e150), weight
        if restarted is None or settled:
            return


def _anchored(rows: Rows, sweep: Floats, last_sweep: Floats) -> Rows:
    """Weigh each row by the share of the fleet that had not yet left for the field.

    The few nodes that stay would otherwise take the seasons into their own lines, and have none to pass on.
    """
    company, most = len(last_sweep) - np.sort(last_sweep).searchsorted(sweep - RECENT), np.ones(len(last_sweep))
    np.maximum.at(most, rows.node, company)
    return rows._replace(weight=rows.weight * (company / most[rows.node]) ** 2)


def _fit_curve(fleet: Fleet, sample: fitting.Sample) -> tuple[Floats, Floats, Floats]:
    """Set the fleet's curve, or leave it without. Returns the arrays of a `fitting.Curve`."""
    record, curve, eager = fleet.record, fleet.screening.curves[PRESENT], bool(fleet.record["curved"])
    fleet.straighten()
    if is_mature(fleet):
        found = fitting.fit_curve(curve, fleet.variances, sample, fleet.scales, record["inflation"], eager=eager)
        if found:
            fleet.filter, record["curved"] = found.filter, True
            return found.innovation, found.bend, found.crooked
    return sample.d - sample.line, 0 * sample.d, 0 * sample.d


def _fit_growth(fleet: Fleet, squares: Floats, line: Floats) -> float:
    """Set how the noise grows with the level. Returns the factor by which that changed every node's usual noise."""
    record, unit = fleet.record, fleet.scales.spread[-1]
    level, least = (line - record["centre"]) / unit, fitting.LEAST_GROWTH * record["curved"]
    growth, factor = fitting.fit_growth(squares, level, record["growth"] * unit**2, least)
    record["growth"] = growth / unit**2
    record["noise"] *= factor
    fleet.screening.nodes["noise"] *= factor
    return factor


def _set_noises(fleet: Fleet, node: Indices, d: Floats, error: Floats, leverage: Floats) -> None:
    record, nodes, unit = fleet.record, fleet.screening.nodes, fleet.scales.spread[-1]
    usual, each = fitting.noises(node, error / unit, leverage, len(nodes))
    # With hardly more distinct labels than weights, a line fits them all, whatever the noise.
    order = node.argsort(kind="stable")
    labels = (1 + np.count_nonzero(np.diff(d[order]))) / (1 + np.count_nonzero(np.diff(node[order])))
    least = 0.02 * min((fleet.features + 1) / labels, 1) ** 4
    usual, each = max(usual, least), np.maximum(each, least)
    record["noise"], known = max(usual * unit**2, record["least_noise"]), nodes["samples"] > 0
    nodes["noise"][known] = np.maximum(each[known] * unit**2, record["least_noise"])
    nodes["rate"][known] = np.maximum(1 / (np.bincount(node, None, len(nodes))[known] + 1 / FIRST_RATE), LEAST_RATE)
    misled = nodes["mse"] > (np.inf if record["plain"] else NOISY * nodes["noise"])
    nodes["mse"] = np.where((nodes["mse"] > 0) & ~misled, nodes["mse"], nodes["noise"])
    nodes["audits"][nodes["holdout"] > NOISY**2 * nodes["noise"]] = 0


def _summarise(fleet: Fleet) -> None:
    """What is usual among the nodes that have been scored."""
    record, nodes = fleet.record, fleet.screening.nodes
    known = (nodes["noise"] > 0) & (2 * nodes["skipped"] <= nodes["samples"])
    if not known.any():
        return
    noise, counts = nodes["noise"][known], 1 / nodes["rate"][known]
    record["noise"] = np.partition(noise, (len(noise) - 1) // 2)[(len(noise) - 1) // 2]
    agreement = nodes["persistence"][known] @ counts / counts.sum() - 2 / math.sqrt(counts.sum())
    correlation = math.sin(math.pi / 2 * max(agreement, 0))  # Sheppard's formula
    record["inflation"] = min((1 + correlation) / (1 - correlation), fitting.MOST_INFLATION)
    if fleet.may_curve and record["offsets"] > 0:
        record["carry"] = min(max(record["carried"] / record["offsets"] - 2 / math.sqrt(record["trials"]), 0), 1)
    for name in ("carried", "offsets", "trials"):
        record[name] *= 0.7
    aged = fleet.kept[:, ROW_AGED][fleet.kept[:, ROW_AGED] > 0]
    if (record["curved"] or record["carry"] > LASTING) and len(aged):
        # Well past the 95th percentile, since the misses gather at the highest readings.
        record["drift"] = max(np.quantile(aged[len(aged) // 4 :], 0.985) / 2**2 - 1, 0)
    else:
        record["drift"] = 0


def _cover_rows(fleet: Fleet, rows: Floats, *, widen: bool) -> None:
    trusted = rows[:, ROW_WEIGHT] * fleet.noise_scale(rows[:, -1]) > 0.05
    values = (rows[trusted] if trusted.any() else rows)[:, ROW_X:].T.copy()
    margin = MARGIN * fleet.scales.spread * (1 + 16 / math.sqrt(values.shape[1]))
    low, high = fleet.screening.covered[: HIGH + 1, : len(values)] if widen else (np.inf, -np.inf)
    fleet.cover(np.minimum(values.min(axis=1) - margin, low), np.maximum(values.max(axis=1) + margin, high))
