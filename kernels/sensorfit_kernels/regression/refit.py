"""The cold path of both regression kinds, on a schedule that sample counts fix."""

import math

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression import changes, fitting
from sensorfit_kernels.regression.curve import AGED, PRESENT
from sensorfit_kernels.regression.fleet import NOISY, USUAL, Fleet, Kind
from sensorfit_kernels.regression.kept import Rows, samples_of, scales_of, thinned
from sensorfit_kernels.regression.screening import (
    FIRST_RATE,
    GROSS,
    LEAST_RATE,
    OFFSET_RATE,
    POOR,
    TOLERANCE,
    WILD,
)
from sensorfit_kernels.regression.sizes import capacity
from sensorfit_kernels.regression.state import (
    HIGH,
    ROW_AGED,
    ROW_BEND,
    ROW_NODE,
    ROW_SWEEP,
    ROW_WEIGHT,
    ROW_X,
)

CURVED_GROWTH, YOUNG_GROWTH, GROWTH = 0.2, 1.0, 3.0
"""The samples between refits, as a share of those so far. A fleet is young while a good share of its rows are kept."""
TRACKED_PER_SWEEP = 32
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


def attend(fleet: Fleet, kind: Kind) -> None:
    """Do whatever made the kernel return."""
    record, nodes = fleet.record, fleet.screening.nodes
    with np.errstate(all="ignore"):
        if record["due"] == 0 and record["gathering"]:
            changes.review_nodes(fleet, kind)
        due = record["seen"] >= record["refit_due"]
        mature = fleet.may_curve and record["sweep"] > record["started"] + MATURE
        if due and mature and fleet.mostly_doubted() and nodes["doubted"].max() < record["window"]:
            record["refit_due"], due = record["seen"] + 2 * fleet.labelled().sum() + 1, False  # it may blow over
        if due or (record["whole"] and record["kept"] >= record["most_kept"]):
            _refit(fleet, kind)
        else:
            fleet.track()
        if record["kept"] >= record["most_kept"]:
            most = capacity(len(nodes), fleet.features)
            fleet.keep(thinned(fleet.kept, most, fleet.scales, nodes["sweep"], fleet.gathered()))
            record["whole"] = False
    pace = record["stride"] * TRACKED_PER_SWEEP if fleet.filter is not None else math.inf
    record["due"] = min(record["refit_due"], record["seen"] + pace)


def _refit(fleet: Fleet, kind: Kind) -> None:
    record, nodes, curves, before = fleet.record, fleet.screening.nodes, fleet.screening.curves, fleet.scales
    record["blank"] = False
    _summarise(fleet)
    if record["curved"]:
        _forget_rows(fleet, kind.memory)
    usable = fleet.kept[:, ROW_WEIGHT] > 0
    if usable.any():
        fleet.adopt(scales_of(fleet.kept[usable], before))
        features, label = fleet.scales.distances(fleet.kept)
        distance = np.maximum(features, label)
        absurd = usable & (distance > ABSURD * np.maximum(np.minimum(features, label), 1))
        misled = absurd.any() and np.maximum(*before.distances(fleet.kept[absurd])).min() < USUAL
        if misled and not record["plain"]:
            fleet.straighten()
            fleet.kept[:, ROW_BEND] = record["growth"] = fleet.variances[:] = 0
            record["started"] = record["sweep"]
        fleet.kept[absurd, ROW_WEIGHT], usable = 0, usable & ~absurd
    if usable.any():
        rows, restarted = fleet.kept[usable], fleet.arrays["seeded"] == 0
        afresh = (record["whole"] or misled) and not record["plain"]
        if afresh:  # what is far out counts once the lines through the rest have borne it out
            rows[:, ROW_WEIGHT] = np.minimum(rows[:, ROW_WEIGHT], (USUAL / distance[usable].clip(USUAL, 1e30)) ** 6)
        else:
            restarted &= record["curved"] * np.bincount(rows[:, ROW_NODE].astype(np.int64), None, len(nodes)) >= AMPLE
        _fit(fleet, kind, rows, restarted if restarted.any() else None)
        fleet.kept[usable] = rows
        _cover_rows(fleet, rows, widen=not afresh)
    fleet.arrays["aged"][:], curves[AGED] = np.nan_to_num(kind._lines(np.arange(len(nodes)))), curves[PRESENT]
    record["aged"], spreads = record["noise"] > 0, np.array([fleet.scales.spread, before.spread])
    _reschedule(fleet, kind.memory, bool(record["sweep"] > 8 and (spreads.max(axis=0) > 3 * spreads.min(axis=0)).any()))


def _forget_rows(fleet: Fleet, memory: float) -> None:
    """Lines that are fitted again must forget too. Rare levels stay, and so does the past that links the nodes in the
    field to those that have labels now.
    """
    nodes, kept = fleet.screening.nodes, fleet.kept
    horizon = nodes["sweep"][nodes["samples"] > 0].min(initial=fleet.record["sweep"]) - 2 * max(memory, LEAST_MEMORY)
    kept[(kept[:, ROW_SWEEP] < horizon) & (fleet.scales.distances(kept)[1] < USUAL / 2), ROW_WEIGHT] = 0


def _fit(fleet: Fleet, kind: Kind, rows: Floats, restarted: NDArray[np.bool_] | None) -> None:
    """Fit the noise and the curve to what the lines leave. With nodes to restart, take turns with their lines.

    The lines are then given only what is crooked in the curve, so that they stay the best straight lines.
    """
    record, nodes, (node, x), d = fleet.record, fleet.screening.nodes, samples_of(rows), rows[:, -1].copy()
    unit, sweep = fleet.scales.spread[-1], rows[:, ROW_SWEEP].copy()
    anew = (restarted is not None and not record["curved"]) or not record["noise"]
    for _ in range(fitting.TURNS):
        fitted = Rows.of(rows)
        if restarted is not None:
            kind._start(np.flatnonzero(restarted), fitted if restarted.all() else Rows.of(rows[restarted[node]]))
        kind._refresh(fitted)
        if not unit or len(rows) < fitting.LEAST_ROWS:
            return
        line, leverage = kind._evaluate(node, x)
        line = np.fmax(np.fmin(line, 1e150), -1e150)
        if anew:
            _set_noises(fleet, node, d, (d - line - rows[:, ROW_BEND]) / np.sqrt(fleet.noise_scale(line)), leverage)
        if record["plain"]:
            return
        noise = np.where(nodes["noise"] > 0, nodes["noise"], record["noise"])[node]
        error, bend, crooked, eager = d - line, 0 * d, 0 * d, bool(record["curved"])
        fleet.straighten()
        if fleet.may_curve and record["sweep"] > record["started"] + MATURE:
            sample = fitting.Sample(x, d, line, noise * fleet.noise_scale(line), rows[:, ROW_WEIGHT], sweep)
            curve = fleet.screening.curves[PRESENT]
            if found := fitting.fit_curve(
                curve, fleet.variances, sample, fleet.scales, record["inflation"], eager=eager
            ):
                (fleet.filter, error, bend, crooked), record["curved"] = found, True
        level, least = (line - record["centre"]) / unit, fitting.LEAST_GROWTH * record["curved"]
        growth, factor = fitting.fit_growth(error**2 / noise, level, record["growth"] * unit**2, least)
        record["growth"], noise = growth / unit**2, noise * factor
        nodes["noise"] *= factor
        record["noise"] *= factor
        scale = fleet.noise_scale(line, d)
        square = (d - line - bend) ** 2 / (noise * scale)
        weight = np.fmax(1 / (scale * np.maximum(square / TOLERANCE, 1) * np.maximum(square / GROSS, 1)), 1e-300)
        if record["curved"]:  # the offsets were measured from the model as it was
            recent = np.exp((sweep - nodes["sweep"][node]) * OFFSET_RATE * 2) * (square < WILD) / scale**2
            total = np.bincount(node, recent, len(nodes))
            nodes["offset"] = np.bincount(node, recent * np.nan_to_num(d - line - bend), len(nodes)) / (total + 0.1)
            nodes["former_offset"] = nodes["offset"]
        moved = np.mean((crooked - rows[:, ROW_BEND]) ** 2 * weight / noise)
        settled = moved < fitting.SETTLED and np.abs(np.log(weight / rows[:, ROW_WEIGHT])).max() < 2
        rows[:, ROW_BEND], rows[:, ROW_WEIGHT] = (
            (bend if restarted is None else crooked).clip(-1e150, 1e150),
            weight,
        )
        if restarted is None or settled:
            return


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


def _reschedule(fleet: Fleet, memory: float, unsettled: bool) -> None:
    record, nodes, variance = fleet.record, fleet.screening.nodes, fleet.scales.spread[-1] ** 2
    nodes["noisy"] = nodes["noise"] > np.clip(variance / 2, POOR * record["noise"], NOISY * record["noise"])
    # A node whose line tells nothing, as after a start on nonsense, can raise no alarm. So it is reviewed unasked.
    worst = min(0.8 * variance, max(POOR / 2 * record["noise"], 0.2 * variance))
    poor = np.flatnonzero((nodes["noise"] > worst) & (nodes["samples"] > record["window"]))
    if checking := bool(len(poor) and variance and not record["plain"]):
        chosen = np.roll(poor[nodes["gathered"][poor] == 0], int(record["seen"]))[:8]
        nodes["gathered"][chosen], nodes["gathered_from"][chosen] = 1, nodes["samples"][chosen] + 1
        record["gathering"] = np.count_nonzero(nodes["gathered"])

    labelled, most = max(int(fleet.labelled().sum()), 1), capacity(len(nodes), fleet.features)
    growth = YOUNG_GROWTH if record["seen"] < 8 * most else GROWTH
    growth = CURVED_GROWTH if record["curved"] or record["carry"] > LASTING or unsettled or checking else growth
    longest = max(memory * labelled, 8 * most) * (0.5 if record["curved"] else 8)
    wait = max(min(growth * record["seen"], max(2 * record["kept"], 256) if unsettled else longest), 1)
    record["whole"] *= record["seen"] < most
    stride = labelled / TRACKED_PER_SWEEP if record["curved"] else 2 * wait / most
    fleet.schedule(wait, 1 if record["whole"] else max(stride, 1))
