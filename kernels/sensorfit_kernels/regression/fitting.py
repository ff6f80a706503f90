"""Fitting the noise and the curve to the kept rows, given the lines."""

from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.curve import CHOSEN, LINEAR, TERMS, set_inputs, terms_of
from sensorfit_kernels.regression.kept import Scales
from sensorfit_kernels.regression.seasons import Filter

TURNS = 3
SETTLED = 0.05
LEAST_ROWS = 3
MOST_INFLATION = 20.0
GROWTH = 0.1
EVIDENCE = 10.0


class Sample(NamedTuple):
    node: Indices
    x: Floats
    line: Floats
    residual: Floats
    noise: Floats  # of each row's node
    sweep: Floats


def noises(node: Indices, error: Floats, leverage: Floats, nodes: int) -> tuple[float, Floats]:
    """The variance of a usual node's noise and of each node's, from errors on samples that were learnt from.

    Errors are in units of the labels' spread. Each node gets a few samples' worth of the usual variance.
    """
    freedom = 1 - np.fmin(leverage, 0.99)
    squares = np.fmin(error**2, 1e30)
    typical = np.partition(squares / freedom, 3 * len(error) // 4)[3 * len(error) // 4] / 1.32
    usual = (np.minimum(squares, 12 * typical).sum() + 1 / len(error) ** 2) / freedom.sum()
    each, counts = np.full(nodes, usual), np.bincount(node, freedom, nodes) + 6
    for _ in range(2):
        each = (np.bincount(node, np.minimum(squares, 12 * each[node]), nodes) + 6 * usual) / counts
    return float(usual), each


def fit_curve(curve: Floats, sample: Sample, scales: Scales, inflation: float) -> tuple[Filter, float, Floats] | None:
    """The filter after all rows, how the noise grows, and each row's bend; or None if the lines do as well alone."""
    _, x, line, residual, noise, sweep = sample
    unit, columns = scales.spread[-1], _chosen(sample, scales)
    residual, noise = (residual / unit).clip(-1e9, 1e9), noise / unit**2
    set_inputs(curve, columns, scales)
    terms = terms_of(curve, line, x)
    noise = noise * (1 + GROWTH * np.maximum(terms[:, 1], 0) ** 2)
    seasons = Filter.new(len(columns), float(np.median(noise)))
    innovation, left = seasons.follow(terms, residual, noise, sweep, inflation).T
    if not _misfit(residual, noise) - _misfit(innovation, noise) > EVIDENCE:
        curve[:] = 0
        return None
    usual = terms[np.abs(terms[:, 1]) < 3]
    ridge = (1e-3 * len(usual) + 1) * np.eye(LINEAR, TERMS)
    moments = usual[:, :LINEAR].T @ usual + ridge
    seasons.projection[:] = np.linalg.solve(moments[:, :LINEAR], moments)
    seasons.publish(curve)
    return seasons, GROWTH / unit**2, (residual - left) * unit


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
    error = (sample.residual / np.sqrt(sample.noise)).clip(-3, 3)
    score = (error @ z) ** 2 + (error @ (z * z - 1)) ** 2 / 2 + ((error * level) @ z) ** 2 + (level @ z) ** 2 / 100
    return np.sort(live[np.argsort(-score, kind="stable")[:CHOSEN]])
