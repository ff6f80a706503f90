"""The statistics that the theory needs, measured on a stretch of a stream."""

from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.theory.setting import NotCovered

_MAX_PIECES = 5
_MAX_COLOUR = 0.3


class Statistics(NamedTuple):
    """The fields of a `Setting` that describe the data, with a row for each node."""

    input_mean: Floats
    input_covariance: Floats
    noise_variance: Floats
    presence: Floats


def measure(nodes: int, round_index: Indices, node: Indices, x: Floats, d: Floats, intercept: bool) -> Statistics:
    """From samples in the order in which they were learnt. Raises NotCovered if they are too few or not independent."""
    counts = np.bincount(node, minlength=nodes)
    needed = 4 * (x.shape[1] + 2)
    if counts.min() < needed:
        raise NotCovered(
            f"the stream's statistics need {needed} recent samples from every node, and one has {counts.min()}; "
            "send more, or give input_variance and noise_variance"
        )
    means, covariances, noises, colours = [], [], [], []
    for rows in np.split(np.argsort(node, kind="stable"), counts.cumsum()[:-1]):
        means.append(x[rows].mean(axis=0))
        centred = x[rows] - means[-1]
        covariances.append(centred.T @ centred / (len(rows) - 1))
        regressors = np.column_stack([centred, np.ones(len(rows))]) if intercept else x[rows]
        variance, residuals = _noise(regressors, d[rows], min(_MAX_PIECES, len(rows) // needed))
        noises.append(variance)
        colours.append([*map(_colour, centred.T), _colour(residuals)])
    # Three standard errors keep a short stretch of independent samples from being refused by chance.
    if (colour := np.abs(np.mean(colours, axis=0)).max()) > _MAX_COLOUR + 3 / np.sqrt(len(node)):
        raise NotCovered(
            f"the theory needs samples that are independent from round to round, but these correlate at {colour:.2f}"
        )
    presence = counts / (round_index[-1] - round_index[0] + 1)
    # A stretch may begin in mid-round, which is no sign of a node's absence.
    presence[counts >= round_index[-1] - round_index[0]] = 1
    return Statistics(np.array(means), np.array(covariances), np.array(noises), presence)


def _noise(x: Floats, d: Floats, pieces: int) -> tuple[float, Floats]:
    """The variance about a linear fit, and its residuals. Fitting in pieces lets one where w* jumped be left out."""
    parts = zip(np.array_split(x, pieces), np.array_split(d, pieces), strict=True)
    residuals = [labels - inputs @ np.linalg.lstsq(inputs, labels)[0] for inputs, labels in parts]
    variances = np.array([part @ part / (len(part) - x.shape[1]) for part in residuals])
    calm = np.flatnonzero(variances <= 2.5 * np.median(variances))
    return float(variances[calm].mean()), np.concatenate([residuals[piece] for piece in calm])


def _colour(series: Floats) -> float:
    return float(series[1:] @ series[:-1] / (series @ series or 1))
