"""Fitting the noise and the curve to the kept rows, given the lines. Errors are in units of the labels' spread."""

from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.curve import CHOSEN, LINEAR, TERMS, extend, set_inputs, terms_of
from sensorfit_kernels.regression.kept import Scales
from sensorfit_kernels.regression.seasons import Filter, expected_variances, replay, sweep_means

TURNS = 3
SETTLED = 0.05
LEAST_ROWS = 3
MOST_INFLATION = 20.0
LEAST_GROWTH = 0.1
GROWTHS = np.array([0, 0.01, 0.03, 0.1, 0.3, 1, 3])
EVIDENCE = 10.0
"""The gain in log-likelihood that a curve, or a noise that grows, must bring."""


class Sample(NamedTuple):
    x: Floats
    d: Floats
    line: Floats
    noise: Floats  # each row's
    weight: Floats
    sweep: Floats


class Curve(NamedTuple):
    filter: Filter
    innovation: Floats  # each row's error, given the rows before it
    bend: Floats  # what the curve adds to each row's line, given all rows
    crooked: Floats  # the same, less what a straight line would add as well


def noises(node: Indices, error: Floats, leverage: Floats, nodes: int) -> tuple[float, Floats]:
    """The variance of a usual node's noise and of each node's, from errors on samples that were learnt from.

    Each node gets a few samples' worth of the usual variance.
    """
    freedom = 1 - np.fmin(leverage, 0.99)
    squares = np.fmin(error**2, 1e30)
    typical = np.partition(squares / freedom, 3 * len(error) // 4)[3 * len(error) // 4] / 1.32
    usual = (np.minimum(squares, 12 * typical).sum() + 1 / len(error) ** 2) / freedom.sum()
    each, counts = np.full(nodes, usual), np.bincount(node, freedom, nodes)
    for _ in range(2):
        own = np.bincount(node, np.minimum(squares, 12 * each[node]), nodes)
        each = (own + 6 * np.where(counts > 3, np.minimum(usual, 10 * own / counts), usual)) / (counts + 6)
    return float(usual), each


def fit_growth(squares: Floats, level: Floats, before: float, least: float) -> tuple[float, float]:
    """The likeliest g for squared errors in proportion to 1 + g level², and the factor by which it changes the noise at
    level 0, from what that was with the g `before`.
    """
    if (
        not (before or least)
        and np.minimum(squares, 9) @ (level.clip(0, 3) - level.clip(0, 3).mean()) < 2 * len(level) ** 0.5
    ):
        return 0.0, 1.0
    step, growths = len(level) // 500 + 1, np.append(np.maximum(GROWTHS, least), before)
    scales = 1 + growths[:, None] * level[::step].clip(0, 1e6) ** 2
    squares = np.fmin(squares[::step], 1e30) / scales + 1e-30
    noise = np.partition(squares, squares.shape[1] * 2 // 3)[:, squares.shape[1] * 2 // 3]
    cost = (0.5 * np.log(scales * noise[:, None]) + 2.5 * np.log1p(squares / (4 * noise[:, None]))).sum(axis=1)
    best = np.argmin(cost[:-1] + EVIDENCE * (growths[:-1] > least))
    ordinary = squares[-1] <= 9 * noise[-1]  # the errors that the noise was known from
    return float(growths[best]), float(squares[best] @ ordinary / (squares[-1] @ ordinary))


def fit_curve(
    curve: Floats, variances: Floats, sample: Sample, scales: Scales, inflation: float, *, eager: bool
) -> Curve | None:
    """Set the curve and improve its `variances`. None if the lines do as well alone.

    Unless `eager`, a quick test must first show some sign of one.
    """
    x, d, line, noise, weight, sweep = sample
    unit = scales.spread[-1]
    residual, columns = ((d - line) / unit).clip(-1e9, 1e9), _chosen(sample, scales)
    set_inputs(curve, columns, scales)
    extend(curve, line, d, noise := noise / unit**2)
    terms = terms_of(curve, line, x)
    if not (eager or _is_promising(terms, residual, noise, sweep)):
        curve[:] = 0
        return None
    if not variances.any():
        variances[:] = expected_variances(float(np.median(noise)))
    means = sweep_means(terms, residual, noise, weight, sweep, inflation)
    scatter = (weight / noise) @ (terms - means.terms.repeat(means.counts, axis=0)) ** 2 / weight.sum()
    seasons, surprise, left, variances[:] = replay(len(columns), variances, means, scatter)
    steady = seasons.steady()
    bend = terms @ steady + (means.residual - left - means.terms @ steady).repeat(means.counts)
    innovation = residual - bend + (surprise - left).repeat(means.counts)
    shared = means.noise * means.inflation
    gains = (
        _misfit(residual, noise) - _misfit(innovation, noise),
        _misfit(means.residual, shared) - _misfit(surprise, shared),
    )
    if not max(gains) > EVIDENCE:
        curve[:] = 0
        return None
    linear = terms[:, :LINEAR]
    weighted = (
        linear.T / (1 + ((line - scales.centre[-1]) / unit).clip(-1e9, 1e9) ** 2 / 9) ** 2
    )  # so that the usual levels count
    ridge = 1e-3 * weighted[0].sum() * np.eye(LINEAR, TERMS)
    moments = weighted @ terms + ridge
    inverse = np.linalg.inv(moments[:, :LINEAR])
    seasons.projection[:] = inverse @ moments
    seasons.publish(curve)
    return Curve(seasons, innovation * unit, bend * unit, (bend - linear @ (inverse @ (weighted @ bend))) * unit)


def _is_promising(terms: Floats, residual: Floats, noise: Floats, sweep: Floats) -> bool:
    """Score tests: whether a term goes with the errors, or the errors of rows close in time go together."""
    error = (residual / np.sqrt(noise)).clip(-4, 4)
    power, bounded = error @ error, terms.clip(-4, 4)
    bends = (error @ bounded) ** 2 > 14 * (error**2 @ bounded**2)
    sums = (
        np.bincount(group, error)
        for group in (np.diff(sweep, prepend=0).astype(bool).cumsum(), np.arange(len(error)) * 32 // len(error))
    )
    return bool(
        bends.any()
        or any(each @ each > power * (1.1 + 6 / np.count_nonzero(each) ** 0.5) for each in sums if each.any())
    )


def _misfit(error: Floats, noise: Floats) -> float:
    """Minus the log-likelihood under Student's t with four degrees of freedom, but for a constant."""
    return float(2.5 * np.log1p(error**2 / (4 * noise)).sum())


def _chosen(sample: Sample, scales: Scales) -> Indices:
    """The features that vary or, of too many, those that tell most of the line and of what it leaves."""
    live = np.flatnonzero(scales.spread[:-1])
    if len(live) <= CHOSEN:
        return live
    z = ((sample.x[:, live] - scales.centre[live]) / scales.spread[live]).clip(-3, 3)
    level = ((sample.line - scales.centre[-1]) / scales.spread[-1]).clip(-3, 3)
    error = ((sample.d - sample.line) / np.sqrt(sample.noise)).clip(-3, 3)
    score = (error @ z) ** 2 + (error @ (z * z - 1)) ** 2 / 2 + ((error * level) @ z) ** 2 + (level @ z) ** 2 / 100
    return np.sort(live[np.argsort(-score, kind="stable")[:CHOSEN]])
