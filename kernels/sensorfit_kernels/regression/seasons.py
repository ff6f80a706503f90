"""Learning the curve: a Kalman filter on what the lines leave of the labels.

Every coefficient has a steady part. The linear ones also have swings that fade over several spans of time, which the
labelled nodes follow and the others are given. The filter works in units of the labels' spread.
"""

import math
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.rows import add, dot, entry, natural
from sensorfit_kernels.jit.vectors import LANES, aligned_zeros, load, splat, store
from sensorfit_kernels.regression.curve import AHEAD, INVERSE, LINEAR, NOW, STRAIGHT, TERMS, terms_in_use

SPANS = (30.0, 300.0, 3000.0)
"""Sweeps in which each swing fades to 1/e."""
SWINGS = (0.1, 0.1, 0.1)
LINEAR_PRIOR, BEND_PRIOR = 0.3**2, 0.15**2
HORIZON = 30.0
"""Sweeps over which a forecast is averaged, since readings are answered some time after the last label."""
TOLERANCE = 3.0

TERM, RATE, VARIANCE, MEAN, INPUT, KEPT = np.arange(6)
_STEP = 2.0  # sweeps that pass before the swings are faded


class Filter(NamedTuple):
    states: Floats  # (6, padded): each state's TERM, RATE of fading, prior VARIANCE and MEAN, then scratch
    covariance: Floats  # (states, padded)
    clock: Floats  # (1,)
    projection: Floats  # (LINEAR, TERMS): takes θ to its straight part over the usual samples

    @classmethod
    def empty(cls, size: int) -> "Filter":
        return cls(aligned_zeros(6, size), aligned_zeros(size, size), np.zeros(1), np.eye(LINEAR, TERMS))

    @classmethod
    def new(cls, features: int, swing: float) -> "Filter":
        """Before any sample. The swings' variances are in proportion to `swing`."""
        steady, spans = terms_in_use(features), len(SPANS) if swing else 0
        size = len(steady) + spans * (2 + features)
        states, covariance, *_ = new = cls.empty(size)
        states[TERM, : len(steady)] = steady
        states[VARIANCE, : len(steady)] = np.where(steady < LINEAR, LINEAR_PRIOR, BEND_PRIOR)
        for i in range(spans):
            own = slice(len(steady) + i * (2 + features), len(steady) + (i + 1) * (2 + features))
            states[TERM, own], states[RATE, own] = np.arange(2 + features), 1 / SPANS[i]
            states[VARIANCE, own] = swing * SWINGS[i]
        np.fill_diagonal(covariance, states[VARIANCE, :size])
        return new

    def follow(self, terms: Floats, residual: Floats, noise: Floats, sweep: Floats, inflation: float) -> Floats:
        """Take samples in. Returns a row for each: its innovation, and what is left of it in the light of all."""
        gains, found = np.empty((len(terms), self.states.shape[1])), np.empty((len(terms), 4))
        _filter(self.states, self.covariance, self.clock, terms, residual, noise, sweep, inflation, gains, found)
        return found[:, :2]

    def publish(self, curve: Floats) -> None:
        term, mean = self.states[TERM].astype(np.int64), self.states[MEAN] / curve[INVERSE, 1]
        curve[NOW] = np.bincount(term, mean, TERMS)
        curve[AHEAD] = np.bincount(term, mean / (1 + HORIZON * self.states[RATE]), TERMS)
        curve[STRAIGHT, :LINEAR] = self.projection @ curve[AHEAD]


@entry
def _filter(
    states: Floats,
    covariance: Floats,
    clock: Floats,
    terms: Floats,
    residual: Floats,
    noise: Floats,
    sweep: Floats,
    inflation: float,
    gains: Floats,
    found: Floats,
) -> None:
    """The filter forwards, then de Jong's disturbance smoother backwards. A sample's noise is raised just enough to
    bring its innovation within TOLERANCE, and then by the `inflation` for errors that persist.
    """
    size, width = covariance.shape
    for row in range(len(terms)):
        elapsed = found[row, 3] = sweep[row] - clock[0] if sweep[row] - clock[0] >= _STEP else 0.0
        if elapsed:
            clock[0] = sweep[row]
            for i in range(size):
                states[KEPT, i] = math.exp(-elapsed * states[RATE, i]) if states[RATE, i] else 1.0
            for i in range(size):
                kept = states[KEPT, i]
                states[MEAN, i] *= kept
                for j in range(0, width, LANES):
                    store(covariance, (i, j), kept * load(states, (KEPT, j)) * load(covariance, (i, j)))
                covariance[i, i] += (1 - kept * kept) * states[VARIANCE, i]
        for i in range(size):
            states[INPUT, i] = terms[row, natural(int(states[TERM, i]))]
        for j in range(0, width, LANES):
            summed = splat(0.0)
            for i in range(size):
                summed += states[INPUT, i] * load(covariance, (i, j))
            store(gains, (row, j), summed)
        innovation, doubt = residual[row] - dot(states, INPUT, states, MEAN), abs(dot(states, INPUT, gains, row))
        variance = inflation * max(noise[row], innovation * innovation / TOLERANCE - doubt) + 1e-9 * doubt
        precision = 1 / (variance + doubt)
        found[row, 0], found[row, 1], found[row, 2] = innovation, variance, precision
        add(states, MEAN, innovation * precision, gains, row)
        for i in range(size):
            for j in range(0, width, LANES):
                part = gains[row, i] * load(gains, (row, j))  # in this order, so that it stays exactly symmetric
                store(covariance, (i, j), load(covariance, (i, j)) - precision * part)

    for i in range(width):
        states[INPUT, i] = 0.0
    for row in range(len(terms) - 1, -1, -1):
        pull = found[row, 2] * (found[row, 0] - dot(states, INPUT, gains, row))
        found[row, 1] *= pull
        for i in range(size):
            states[INPUT, i] += pull * terms[row, natural(int(states[TERM, i]))]
            if found[row, 3] and states[RATE, i]:
                states[INPUT, i] *= math.exp(-found[row, 3] * states[RATE, i])
