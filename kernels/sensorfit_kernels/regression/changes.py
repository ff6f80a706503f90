"""The review of a doubted node: a new line is fitted to its latest samples, to see what became of the old one."""

from enum import Enum, auto

import numpy as np

from sensorfit_kernels.estimator import Floats

WEATHER_REVIEWS = 8
"""What most nodes see at once, in unusual conditions, is taken for weather until it has lasted this many reviews."""


class Finding(Enum):
    CHANGED = auto()  # another line explains the labels
    NOISIER = auto()  # the old line is as good as any
    BROKEN = auto()  # the features no longer tell of the labels


def window(features: int, inflation: float) -> int:
    """The samples that a review needs. Errors that persist make any short stretch look like a new line."""
    return int((2 * features + 24) * min(inflation, 8.0))


def review(x: Floats, target: Floats, line: Floats, noise: float, intercept: bool) -> tuple[Finding, float]:
    """What was found, and the noise that the node has now."""
    error = target - line
    centred, left = (x - x.mean(axis=0), error - error.mean()) if intercept else (x, error)
    centred = centred / np.maximum(np.abs(centred).max(axis=0), 1e-300)
    slopes = np.linalg.solve(centred.T @ centred + 1e-9 * np.eye(x.shape[1]), centred.T @ left)
    old, new = np.mean(error**2), np.sum((left - centred @ slopes) ** 2) / max(len(x) - x.shape[1] - 1, 1)
    (swing, shared), (_, variance) = np.cov(line, target)
    follows = shared / swing * shared > variance / 2
    # A line that swings far more than the labels, and not with them, is reading nonsense, however well the rest fits.
    explained = follows or (new < max(2 * noise, variance / 16) and swing < 4 * (variance + noise))
    if explained and new < old / 2:
        return Finding.CHANGED, float(new)
    if explained or old < min(2 * new, 25 * noise):
        return Finding.NOISIER, float(old)
    return Finding.BROKEN, noise
