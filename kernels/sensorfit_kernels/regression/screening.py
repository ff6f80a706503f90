"""The one stage between a labelled sample and a kind's update: the target for its line, and one robust weight.

A sample's noise is taken to be just large enough to bring its error within the tolerance, which is how Student's t
weighs it. Page's CUSUM of the squared errors doubts a node whose errors stay large. Its samples then count only while
they agree with its line, and are kept for `changes.py` to review. Nothing that was learnt is touched meanwhile.
"""

import math

from sensorfit_kernels.estimator import NO_TICK, Floats, Indices
from sensorfit_kernels.jit.rows import entry, inline, inner, natural, part
from sensorfit_kernels.jit.vectors import LANES, load_first, rarely, splat, total
from sensorfit_kernels.regression.curve import AGED, AHEAD, INVERSE, NOW, PRESENT, bend
from sensorfit_kernels.regression.intervals import HORIZON, calibrate, noise_scale, outside
from sensorfit_kernels.regression.state import (
    HIGH,
    LOW,
    ROW_AGED,
    ROW_BEND,
    ROW_LINE,
    ROW_LOT,
    ROW_NODE,
    ROW_SERIAL,
    ROW_SWEEP,
    ROW_WEIGHT,
    ROW_X,
    Screening,
)

__all__ = ["Screening", "is_due", "note_ticks", "screen"]

TOLERANCE = 9.0
PLAIN_TOLERANCE = 300.0**2
"""Squared standardised errors. Algorithm 1 stays exact up to the second, which even Student's t(2) seldom reaches."""

CAP, SLACK, ALARM = 12.0, 2.5, 50.0
"""The CUSUM adds min(e², CAP) − SLACK. Six gross errors raise the alarm, and about forty of 2σ."""

FIRST_RATE, LEAST_RATE = 1 / 6, 1 / 200
PLAIN_RATE = 1 / 32  # LMS starts from zero, and its first errors must fade
POOR = 6.0
"""Times the noise of a usual node."""
KEPT_REPEATS = 3.0
WAKING = 16.0
OFFSET_RATE = 1 / 12
GROSS = 25.0
"""A doubted node's sample is set aside beyond this."""
WILD = 1e4
"""A sample beyond this says nothing of how good the model is."""


@inline
def screen(
    s: Screening, out: Floats, row: int, k: int, x: Floats, d: float, verdict: int, line: float, leverage: float
) -> tuple[float, float]:
    """The target and the weight of x[row] and d at node k, whose line gives `line` with variance leverage · noise.

    `verdict` is nonzero if the health checks refused the sample. Unless `out` is empty, it gets the sample's outputs.
    """
    node, fleet = s.nodes[natural(k)], s.fleet[0]
    if rarely(out.shape[1] > 0):
        _output(s, out, row, k, x, line, leverage)
    if rarely(node.sweep == fleet.sweep):
        fleet.sweep += 1
        if fleet.sweep == fleet.refit_sweep:
            fleet.due = fleet.refit_due = 0.0
        fleet.auditing = fleet.aged * (fleet.sweep >= fleet.next_audit)
        fleet.next_audit += fleet.auditing * fleet.audit_stride
    node.sweep = fleet.sweep
    node.samples += 1
    fleet.seen += 1
    if rarely(verdict != 0):
        node.skipped += 1
        return d, 0.0

    node.repeats, node.label = (node.repeats + 1) * (d == node.label), d
    bent, scale, weight = 0.0, 1.0, 1.0
    if fleet.curved:
        bent = bend(s.curves, PRESENT, NOW, line, x, row)
    if fleet.growth:
        scale = noise_scale(fleet, min(line, 2 * (max(d, fleet.centre) + fleet.spread) - fleet.centre))
        weight = 1 / scale
    error = d - line - bent
    square = error * error / (node.noise * (scale + leverage))
    calm = (square <= fleet.tolerance) & (node.evidence <= 0.5 * ALARM) & (node.doubted + node.gathered == 0)
    if rarely(not calm or fleet.auditing != 0 or fleet.seen >= fleet.next_kept):
        return d - bent, _attend(s, row, k, x, d, line, leverage, bent, scale)
    node.offset += OFFSET_RATE * weight * (error - node.offset)
    if not node.repeats:  # a reference that is slower than its sensor says nothing new of the noise
        _note(s, k, error, square)
    return d - bent, weight


@inline
def is_due(s: Screening) -> bool:
    """Call after each round: whether the kernel must return, so that the cold path can run."""
    fleet = s.fleet[0]
    fleet.rounds += fleet.seen > fleet.counted
    fleet.counted = fleet.seen
    return bool(fleet.seen >= fleet.due)


@entry
def note_ticks(last: Indices, starts: Indices, node: Indices, d: Floats, tick: Indices) -> None:
    """Keep the tick of each node's last label, with its top bit flipped, so that 0 is none."""
    for r in range(len(tick)):
        for row in range(starts[r], starts[r + 1] if tick[r] != NO_TICK else 0):
            if d[row, 0] == d[row, 0]:
                last[node[row]] = tick[r] ^ NO_TICK


@inline
def _note(s: Screening, k: int, error: float, square: float) -> None:
    """Bring a trusted node's running figures up to date."""
    node, fleet = s.nodes[natural(k)], s.fleet[0]
    rate = node.rate
    node.mse += min(4 * rate, 1.0) * (error * error - node.mse)
    if fleet.plain:
        node.evidence = 0.5 * node.evidence
    else:
        square = min(square, CAP)
        node.evidence = max(node.evidence + square - SLACK, 0.0)
        node.persistence += rate * (math.copysign(1.0, error * node.error) - node.persistence)
        node.error = error
    node.noise = min(max(node.noise * (1 + rate * (square - 1)), fleet.least_noise), 1e250)
    node.rate = max(rate - rate * rate, PLAIN_RATE if fleet.plain else LEAST_RATE)


@inner
def _output(s: Screening, out: Floats, row: int, k: int, x: Floats, line: float, leverage: float) -> None:
    calibrate(s, out, row, k, x, line, leverage)


@inner
def _attend(
    s: Screening, row: int, k: int, x: Floats, d: float, line: float, leverage: float, bent: float, scale: float
) -> float:
    """The weight of a sample that is surprising, or is to be kept or audited."""
    node, fleet = s.nodes[natural(k)], s.fleet[0]
    error, weight, square = d - line - bent, 1.0, 0.0
    error = max(min(error, 1e110), -1e110) if error == error else 1e110
    if not node.noise:
        node.noise, node.rate = fleet.noise, FIRST_RATE
        node.mse = error * error if fleet.plain else fleet.noise
    woken = False  # a column that has begun to vary needs a scale, and until then the line's errors are no surprise
    for i in range(x.shape[1]):
        woken |= s.covered[LOW, i] == s.covered[HIGH, i] != x[row, i]
    if woken or s.covered[LOW, x.shape[1]] == s.covered[HIGH, x.shape[1]] != d:
        fleet.refit_due = min(fleet.refit_due, fleet.seen + WAKING * fleet.stride)
        fleet.due = min(fleet.due, fleet.refit_due)
    if node.noise and not (woken and error * error < WILD * node.noise * scale):
        square = error * error / (node.noise * (scale + leverage))
        weight = 1 / max(scale, error * error / (fleet.tolerance * node.noise) - leverage) / max(square / GROSS, 1.0)
        if fleet.plain:
            weight = 1.0 * (square <= fleet.tolerance * (1 + (node.samples < 40) * 1000))  # a young noise says little
        if not node.repeats or fleet.plain:
            weight = _watch(s, k, error, square, scale, weight)
        elif node.misfit and square > GROSS:
            weight = 0.0
    node.skipped += weight < 0.01 / scale
    node.noisy *= node.noise > POOR * fleet.noise
    reach = math.sqrt(GROSS * node.noise * scale)
    node.offset += OFFSET_RATE / scale * min(max(error - node.offset, -reach), reach)
    node.offset *= not node.broken
    aged = (
        _audit(s, row, k, x, d, error, scale)
        if fleet.auditing and node.noise and square < WILD and not node.broken
        else 0.0
    )

    gathers = not node.repeats and (node.gathered or (node.doubted and fleet.gathering < fleet.most_gathering))
    if gathers:
        fleet.gathering += not node.gathered
        node.gathered_from = node.gathered_from if node.gathered else node.samples
        node.gathered += 1
        if node.gathered >= fleet.window:
            fleet.due = 0.0
    if (fleet.seen >= fleet.next_kept and node.repeats < KEPT_REPEATS) or gathers:
        _keep(s, row, k, x, d, line, bent, weight if weight or node.broken or fleet.plain else 1e-9, aged)
        if square > GROSS or 2 * node.offset**2 > node.noise * scale or outside(s.covered, x, row):
            fleet.refit_due = max(fleet.refit_due - fleet.hurry, min(fleet.soonest_refit, fleet.refit_due))
            fleet.due = min(fleet.due, fleet.refit_due)
    return weight


@inline
def _watch(s: Screening, k: int, error: float, square: float, scale: float, weight: float) -> float:
    """Run the change detector, and return the weight that it leaves."""
    node, fleet = s.nodes[natural(k)], s.fleet[0]
    gross = not weight if fleet.plain and not node.doubted else square > GROSS
    if not (node.doubted or (gross and fleet.plain)):
        _note(s, k, error * math.sqrt(GROSS / square) if gross and not fleet.plain else error, square)
    else:
        node.evidence += (CAP * gross if fleet.plain else min(square, CAP)) - SLACK
        node.evidence = min(max(node.evidence, 0.0), ALARM)
    if node.evidence >= ALARM or (node.doubted and node.evidence):
        node.doubted += 1
        node.misfit += (min(square / scale, GROSS) - node.misfit) / min(node.doubted, 8.0)  # smoke says little
        node.mse += (error * error - node.mse) / 8
        return 0.0 if gross or node.broken or node.misfit > TOLERANCE else weight
    if node.doubted:
        fleet.gathering -= node.gathered > 0
        node.doubted = node.gathered = node.misfit = node.broken = 0.0
        node.mse, node.offset = node.noise, 0.0
    return weight


@inline
def _audit(s: Screening, row: int, k: int, x: Floats, d: float, error: float, scale: float) -> float:
    """Score the node's former offset, and the model as it stood at the last refit. Returns the latter's ROW_AGED."""
    node, fleet, aged = s.nodes[natural(k)], s.fleet[0], s.aged[natural(k)]
    former = node.former_offset / (node.noise * scale + node.former_offset**2 / GROSS + error * error / GROSS)
    fleet.carried += former * error
    fleet.offsets += former * node.former_offset
    if fleet.sweep >= node.former_sweep + HORIZON:
        node.former_offset, node.former_sweep = node.offset, fleet.sweep
        fleet.trials += 1
    products = splat(0.0)
    for j in range(0, x.shape[1], LANES):
        products += part(x, row, j) * load_first(aged, j, x.shape[1] - j)
    line = aged[x.shape[1]] + total(products)
    error = d - line - (bend(s.curves, AGED, AHEAD, line, x, row) if s.curves[AGED, INVERSE, 1] else 0.0)
    if not error * error < WILD * WILD * node.noise * scale:
        return 0.0
    if node.misfit < TOLERANCE or fleet.gathering > 1:
        node.audits += 1
        rate = max(3 / (node.audits + 2), 1e-3)
        node.holdout = (1 - rate) * node.holdout + rate * error * error
    return 0.0 if outside(s.covered, x, row) else float(min(error * error / (node.noise * scale), WILD))


@inline
def _keep(
    s: Screening, row: int, k: int, x: Floats, d: float, line: float, bent: float, weight: float, aged: float
) -> None:
    fleet = s.fleet[0]
    lot = 0.6180339887498949 * fleet.seen
    lot -= math.floor(lot)
    if fleet.seen >= fleet.next_kept:  # at steps that look random, so that no node or lot is always passed over
        fleet.next_kept = fleet.seen + 1 + (fleet.stride - 1) * 2 * (int(1e9 * lot) % 1021 / 1020)
        lot /= fleet.stride
    else:
        lot += (1 - lot) / fleet.stride
    if 0 <= fleet.kept < len(s.kept):
        kept = s.kept[int(fleet.kept)]
        kept[ROW_NODE], kept[ROW_SERIAL], kept[ROW_SWEEP] = k, s.nodes[natural(k)].samples, fleet.sweep
        kept[ROW_LOT] = lot
        kept[ROW_LINE] = max(min(line, 1e150), -1e150) if line == line else 1e150
        kept[ROW_BEND], kept[ROW_WEIGHT], kept[ROW_AGED], kept[ROW_X + x.shape[1]] = (
            bent if abs(bent) < 1e150 else 0.0,
            weight,
            aged,
            d,
        )
        for i in range(x.shape[1]):
            kept[ROW_X + i] = x[row, i]
        fleet.kept += 1
    if fleet.kept >= fleet.most_kept:
        fleet.due = 0.0
