"""A calibrated value from a node's line, and how far to trust it."""

import math
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import EXTRAPOLATED, INVALID, OK, Floats, Indices
from sensorfit_kernels.jit.rows import entry, fetch_ahead, inline, natural, part
from sensorfit_kernels.jit.vectors import LANES, load, maximum, splat, total
from sensorfit_kernels.regression.curve import AHEAD, PRESENT, bend
from sensorfit_kernels.regression.state import HIGH, INVERSE_SPREAD, LOW, Records, Screening

BEYOND = 0.7
"""The std of a value past the labels' range, as a share of how far past it is. Nothing is known of the curve there."""
AGEING = 0.4
"""The share by which the variance grows as a calibration ages."""

STRANGER = 0.25
"""How much nodes are taken to differ while only one has labels, as a share of the labels' variance."""

HORIZON = 30.0
"""Sweeps over which a forecast is averaged, since readings are answered some time after the last label."""

_READINGS, _READINGS_THEN, _SAMPLES_THEN = range(3)


def offsets(fleet: Any, nodes: Records) -> Floats:
    """What `calibrate` adds to these nodes' lines for their latest errors. It fades once their labels stop."""
    return np.asarray(fleet["carry"] * nodes["offset"] / (1 + (fleet["sweep"] - nodes["sweep"]) / HORIZON))


def recount(answered: Floats, gained: Floats) -> None:
    """Allow for labels that a correction added or took away, which `widen` would take for new ones."""
    answered[:, _SAMPLES_THEN] += gained


@inline
def noise_scale(fleet: Any, line: float) -> float:
    """How many times its usual variance the noise has at this level."""
    above = max(line - fleet.centre, 0.0)
    return float(1 + min(fleet.growth * above * above, 1e30))


@inline
def outside(covered: Floats, x: Floats, row: int) -> float:
    """How far a row lies outside what the labels covered, squared, in spreads."""
    summed = splat(0.0)
    for j in range(0, x.shape[1], LANES):
        values = part(x, row, j)
        past = maximum(maximum(load(covered, (LOW, j)) - values, values - load(covered, (HIGH, j))), splat(0.0))
        past *= load(covered, (INVERSE_SPREAD, j))
        summed += past * past
    return float(total(summed))


@inline
def calibrate(s: Screening, out: Floats, row: int, k: int, x: Floats, line: float, leverage: float) -> None:
    """Put the value, std and quality in `out[:, row]`."""
    fleet, last = s.fleet[0], natural(x.shape[1])
    if fleet.carry and k >= 0:
        line += fleet.carry * s.nodes[natural(k)].offset / (1 + (fleet.sweep - s.nodes[natural(k)].sweep) / HORIZON)
    value = line + bend(s.curves, PRESENT, AHEAD, line, x, row) if fleet.curved else line
    value = max(min(value, 1e150), -1e150) if value == value else 1e150
    noise = s.nodes[natural(k)].noise if k >= 0 else 0.0
    beyond = max(s.covered[LOW, last] - value, value - s.covered[HIGH, last], 0.0)
    aside = outside(s.covered, x, row)
    scale = noise_scale(fleet, line) * (1 + fleet.drift) + leverage + aside
    variance = (noise if noise else fleet.noise) * scale + (BEYOND * beyond) ** 2
    out[0, row] = value
    out[1, row] = (math.sqrt(variance) if variance < 1e300 else 1e150) if fleet.noise else np.nan
    out[2, row] = EXTRAPOLATED if beyond or aside or not fleet.noise else OK
    if fleet.blank:
        out[0, row], out[2, row] = np.nan, INVALID


@entry
def calibrate_all(s: Screening, out: Floats, node: Indices, x: Floats, line: Floats, leverage: Floats) -> None:
    for row in range(len(node)):
        fetch_ahead(x, row)
        calibrate(s, out, row, node[row], x, line[row], leverage[row])


@entry
def widen(nodes: Records, fleet: Records, answered: Floats, node: Indices, std: Floats, count: bool) -> None:
    """Raise each std for the time since its node's last label, and `count` the readings.

    That time is known from the other nodes' labels, or else from its own readings at their former rate per label.
    The variance makes half of its rise in as long as the node was calibrated for.
    """
    for row in range(len(node)):
        if node[row] >= 0:
            k = natural(node[row])
            samples, readings = nodes[k].samples + 1, answered[k, _READINGS]
            then = answered[k, _READINGS_THEN] if answered[k, _SAMPLES_THEN] == samples else readings
            age = max((fleet[0].sweep - nodes[k].sweep) * max(then, samples), (readings - then) * samples)
            std[row] *= math.sqrt(1 + AGEING * age / (age + samples * max(then, samples)))
            if count:
                answered[k, _READINGS], answered[k, _READINGS_THEN] = readings + 1, then
                answered[k, _SAMPLES_THEN] = samples
        std[row] = min(std[row], 1e150)
