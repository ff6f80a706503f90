"""Learning the curve: a Kalman filter on what the lines leave of the labels.

Every coefficient has a steady part. The linear ones also have swings that fade over several spans of time, which the
labelled nodes follow and the others are given. How large each kind of part is, is learnt by MacKay's evidence updates.
The filter works in units of the labels' spread.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.rows import add, clear, dot, entry, inline, natural
from sensorfit_kernels.jit.vectors import LANES, aligned_zeros, load, splat, store
from sensorfit_kernels.regression.arrays import indices
from sensorfit_kernels.regression.curve import AHEAD, INVERSE, KNOTS, LINEAR, NOW, STRAIGHT, TERMS, terms_in_use
from sensorfit_kernels.regression.intervals import HORIZON

SPANS = (3.0, 30.0, 300.0, 3000.0)
"""Sweeps in which each swing fades to 1/e."""
STEADY = (0.3**2, 0.15**2, 0.05**2)
"""The variances expected of the steady linear terms, hinges and products, until the samples say otherwise."""
SWING = (0.1, 0.1, 0.03)
"""Likewise of a swing in the offset, in the gain and in a feature's slope, as shares of the noise."""
MOST = 0.3
"""No variance is learnt to be larger."""
RESTRAINT = 3.0
"""A coefficient is expected to set nodes apart by no more than their noise over this."""
BELIEF = 2.0
"""How many coefficients' worth those expectations are."""
SHARED = 0.05
"""The share of the noise that averaging over nodes is taken not to lessen."""
TOLERANCE, GROSS = 4.0, 9.0
"""Squared standardised errors."""
UNUSUAL = 2.0
"""A level."""

TERM, RATE, VARIANCE, MEAN, INPUT, KEPT = indices(6)
_INNOVATION, _NOISE, _PRECISION, _ELAPSED = indices(4)
_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], (1021, LANES)) * (np.arange(LANES) > 0)
_FIRST_LANE = np.eye(1, LANES)


def expected_variances(noise: float) -> Floats:
    """Of each group of states: the steady ones, and then those of each span."""
    return np.append(STEADY, np.tile(SWING, len(SPANS)) * noise)


@cache
def _layout(features: int) -> tuple[Indices, Floats, Indices]:
    """Each state's term, rate of fading and group. The features' slopes have no swing of the shortest span."""
    states = [(term, 0.0, (term >= LINEAR) + (term >= LINEAR + len(KNOTS))) for term in terms_in_use(features).tolist()]
    for i, span in enumerate(SPANS):
        states += [(term, 1 / span, 3 * (i + 1) + min(term, 2)) for term in range(2 + features * (i > 0))]
    term, rate, group = map(np.array, zip(*states, strict=True))
    return term, rate, group


class Means(NamedTuple):
    """The rows of each sweep, averaged. Nodes in the same air differ by their sensors' noise alone, and a filter that
    saw those differences would learn to ignore the sensors and copy the reference.
    """

    terms: Floats
    residual: Floats
    noise: Floats  # of one row
    sweep: Floats
    inflation: Floats  # the variance of the mean, over that
    counts: Indices


@entry
def _average(terms: Floats, columns: tuple[Floats, ...], inflation: float, means: Means) -> None:
    (residual, noise, weight, sweep), first, count = columns, 0, 0
    while first < len(sweep):
        stop, weights, squares = first, 0.0, 0.0
        while stop < len(sweep) and sweep[stop] == sweep[first]:
            stop, weights = stop + 1, weights + weight[stop]
        for row in range(first, stop):
            share = weight[row] / weights
            add(means.terms, natural(count), share, terms, row)
            means.residual[count] += share * residual[row]
            means.noise[count] += share * noise[row]
            squares += share * share
        means.sweep[count], means.counts[count] = sweep[first], stop - first
        means.inflation[count], first, count = inflation * (squares + SHARED), stop, count + 1


def sweep_means(
    terms: Floats, residual: Floats, noise: Floats, weight: Floats, sweep: Floats, inflation: float
) -> Means:
    count = np.count_nonzero(sweep[1:] != sweep[:-1]) + 1
    columns = np.zeros((4, count))
    means = Means(np.zeros((count, TERMS)), columns[0], columns[1], columns[2], columns[3], np.zeros(count, np.int64))
    _average(terms, (residual, noise, weight.copy(), sweep), float(inflation), means)
    return means


class Filter(NamedTuple):
    states: Floats  # (6, padded): each state's TERM, RATE of fading, prior VARIANCE and MEAN, then scratch
    covariance: Floats  # (states, padded)
    clock: Floats  # (1,)
    projection: Floats  # (LINEAR, TERMS): takes θ to its straight part over the usual samples

    @classmethod
    def empty(cls, size: int) -> "Filter":
        return cls(aligned_zeros(6, size), aligned_zeros(size, size), np.zeros(1), np.eye(LINEAR, TERMS))

    def follow(self, means: Means) -> tuple[Floats, Floats]:
        """Take sweeps in, and return what smoothing needs."""
        gains, found = np.empty((len(means.sweep), self.states.shape[1])), np.empty((len(means.sweep), 4))
        _filter(self.states, self.covariance, self.clock, *means[:5], gains, found)
        return gains, found

    def steady(self) -> Floats:
        mean = self.states[MEAN] * (self.states[RATE] == 0)
        return np.asarray(np.bincount(self.states[TERM].astype(np.int64), mean, TERMS), np.float64)

    def publish(self, curve: Floats) -> None:
        _publish(self.states, self.projection, curve)


@entry
def _publish(states: Floats, projection: Floats, curve: Floats) -> None:
    clear(curve, NOW)
    clear(curve, AHEAD)
    for i in range(states.shape[1]):
        term, mean = natural(int(states[TERM, i])), states[MEAN, i] / curve[INVERSE, 1]
        curve[NOW, term] += mean
        curve[AHEAD, term] += mean / (1 + HORIZON * states[RATE, i])
    for i in range(LINEAR):
        curve[STRAIGHT, i] = dot(projection, i, curve, AHEAD)


class Replay(NamedTuple):
    filter: Filter
    innovation: Floats  # each sample's error, given those before it
    left: Floats  # and given all
    variances: Floats  # improved


def replay(features: int, variances: Floats, means: Means, scatter: Floats) -> Replay:
    """Filter and smooth from the start.

    `scatter` is how much each term differs between nodes within a sweep, over the noise. The means cannot show what a
    coefficient does to those differences, so its prior keeps that small.

    With r the smoother's adjoint, a group's q² Σr² is the size of what was found, and q E[Σr²] is how many coefficients
    the samples have determined. Their ratio is the next variance q. Only the longest swings are learnt so: of the
    others, the likelihood would make a copy of the last label, and leave too little to the features.
    """
    term, rate, group = _layout(features)
    seasons, size = Filter.empty(len(term)), len(term)
    prior = 1 / (1 / variances[group] + RESTRAINT * scatter[term])
    seasons.states[: VARIANCE + 1, :size] = term, rate, prior
    np.fill_diagonal(seasons.covariance, prior)
    terms, (gains, found) = means.terms, seasons.follow(means)
    adjoint, squares, left = np.zeros((size, LANES)), np.zeros((size, LANES)), np.empty((len(terms), LANES))
    _smooth(seasons.states, terms, gains, found, _SIGNS, _FIRST_LANE, adjoint, squares, left)
    squares += adjoint**2
    sizes = prior**2 * squares[:, 0], prior * squares[:, 1:].mean(axis=1)
    found_size, determined = (np.bincount(group, each, len(variances)) for each in sizes)
    expected = expected_variances(float(np.median(means.noise)))
    improved = (found_size + BELIEF * expected) / (determined + BELIEF)
    improved[len(STEADY) : -len(SWING)] = expected[len(STEADY) : -len(SWING)]
    return Replay(
        seasons,
        found[:, _INNOVATION],
        left[:, 0] * found[:, _NOISE],
        improved.clip(1e-16, MOST),
    )


@inline
def _fade(states: Floats, size: int, elapsed: float) -> None:
    for i in range(size):
        same = i > 0 and states[RATE, i] == states[RATE, i - 1]
        states[KEPT, i] = states[KEPT, i - 1] if same else math.exp(-elapsed * states[RATE, i])


@entry
def _filter(
    states: Floats,
    covariance: Floats,
    clock: Floats,
    terms: Floats,
    residual: Floats,
    noise: Floats,
    sweep: Floats,
    inflation: Floats,
    gains: Floats,
    found: Floats,
) -> None:
    """A sample's noise is raised just enough to bring its innovation within TOLERANCE, and then by the `inflation`."""
    size, width = covariance.shape
    for row in range(len(terms)):
        elapsed = found[row, _ELAPSED] = max(sweep[row] - clock[0], 0.0)
        if elapsed:
            clock[0] = sweep[row]
            _fade(states, size, elapsed)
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
        # A gross error in unusual air, such as fog, says nothing of how the usual air has changed.
        gross = max(innovation * innovation / (GROSS * (noise[row] + doubt)), 1.0) if terms[row, 1] > UNUSUAL else 1.0
        variance = inflation[row] * gross * max(noise[row], innovation * innovation / TOLERANCE - doubt) + 1e-9 * doubt
        precision = 1 / (variance + doubt)
        found[row, _INNOVATION], found[row, _NOISE], found[row, _PRECISION] = innovation, variance, precision
        add(states, MEAN, innovation * precision, gains, row)
        for i in range(size):
            for j in range(0, width, LANES):
                part = gains[row, i] * load(gains, (row, j))  # in this order, so that it stays exactly symmetric
                store(covariance, (i, j), load(covariance, (i, j)) - precision * part)


@entry
def _smooth(
    states: Floats,
    terms: Floats,
    gains: Floats,
    found: Floats,
    signs: Floats,
    first_lane: Floats,
    adjoint: Floats,
    squares: Floats,
    left: Floats,
) -> None:
    """De Jong's disturbance smoother, in the first lane of each vector.

    The other lanes get innovations of the expected size and random signs, which shows what chance alone would give.
    """
    for row in range(len(terms) - 1, -1, -1):
        precision = found[row, _PRECISION]
        pull = found[row, _INNOVATION] * load(first_lane, (0, 0)) + load(signs, (row % len(signs), 0)) * precision**-0.5
        for i in range(len(adjoint)):
            pull -= gains[row, i] * load(adjoint, (i, 0))
        pull *= precision
        store(left, (row, 0), pull)
        for i in range(len(adjoint)):
            store(adjoint, (i, 0), load(adjoint, (i, 0)) + terms[row, natural(int(states[TERM, i]))] * pull)
        if found[row, _ELAPSED]:
            _fade(states, len(adjoint), found[row, _ELAPSED])
            for i in range(len(adjoint)):
                kept, own = states[KEPT, i], load(adjoint, (i, 0))
                store(squares, (i, 0), load(squares, (i, 0)) + (1 - kept * kept) * own * own)
                store(adjoint, (i, 0), kept * own)
