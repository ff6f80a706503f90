"""The adapt step of "auto": normalised LMS in whitened coordinates, about each node's own mean.

With c = z − centre, e = d − level − wᵀc and r = 1 / samples, the least-squares rate of a mean,

    w += (1 − r) c e / (1 / μ + (1 − r) cᵀc)        centre += r c        level += r (e + wᵀc)

The step μ falls as 2 / samples. At its floor of 2 / memory, LMS is as good as a fit to `memory` samples.
"""

from typing import Any

from sensorfit_kernels.diffusion.state import Filters
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.rows import inline
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, rarely, splat, store, total

Triple = tuple[float, float, float]

_FAR = 50.0  # times its usual power, beyond which an input moves the centre less


@inline
def inverse_step(settings: Any, node: Any) -> float:
    return float(settings.features + min(node.age, settings.memory) / 2)


@inline
def predict(filters: Filters, k: int, z: Floats, row: int) -> Triple:
    """Take the centre off z[row]. Returns wᵀc, the same of the solo filter, and cᵀc."""
    keep_loops_rolled()
    rise = solo_rise = power = splat(0.0)
    for j in range(0, z.shape[1], LANES):
        c = load(z, (row, j)) - load(filters.centre, (k, j))
        store(z, (row, j), c)
        rise += c * load(filters.w, (k, j))
        solo_rise += c * load(filters.solo, (k, j))
        power += c * c
    return total(rise), total(solo_rise), total(power)


@inline
def gains(settings: Any, node: Any, rise: float, solo_rise: float, power: float, d: float, weight: float) -> Triple:
    """Move the levels for a sample that counts for `weight`. Returns how far c moves each filter and the centre."""
    error, solo_error = d - node.level - rise, d - node.solo_level - solo_rise
    pull = weight * _FAR * settings.features / power if rarely(power > _FAR * settings.features) else weight
    rate = settings.intercept * pull / (min(node.age, settings.memory / 2) + pull)
    news = (1 - rate) * weight
    step = news / (inverse_step(settings, node) + news * power)
    node.level += rate * (error + rise)
    node.solo_level += rate * (solo_error + solo_rise)
    score(node, weight, (1 - rate) * error * error, (1 - rate) * solo_error * solo_error)
    return step * error, step * solo_error, rate


@inline
def adapt(filters: Filters, k: int, c: Floats, row: int, gain: float, solo_gain: float, rate: float) -> None:
    keep_loops_rolled()
    for j in range(0, c.shape[1], LANES):
        part = load(c, (row, j))
        store(filters.w, (k, j), load(filters.w, (k, j)) + gain * part)
        store(filters.solo, (k, j), load(filters.solo, (k, j)) + solo_gain * part)
        store(filters.centre, (k, j), load(filters.centre, (k, j)) + rate * part)


@inline
def score(node: Any, weight: float, square: float, solo_square: float) -> float:
    """Count a sample, with the squared errors of both filters. Returns its share of the running means."""
    node.age += weight
    share = weight / node.age if rarely(node.age < 100) else weight * 0.01
    node.mse += share * (square - node.mse)
    node.solo_mse += share * (solo_square - node.solo_mse)
    return float(share)
