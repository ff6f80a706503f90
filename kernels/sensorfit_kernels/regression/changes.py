"""The review of a node: a new line is fitted to its latest samples, to see what became of the old one."""

from enum import Enum, auto
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.screening import FIRST_RATE, GROSS

WEATHER_REVIEWS = 8
"""What most nodes see at once, in unusual conditions, is taken for weather until it has lasted this many reviews."""


class Finding(Enum):
    SAME = auto()  # the old line is as good as any, though the noise may have grown
    CHANGED = auto()  # another line explains the labels
    BROKEN = auto()  # the features no longer tell of the labels


def window(features: int, inflation: float) -> int:
    """The samples that a review needs. Errors that persist make any short stretch look like a new line."""
    return int((2 * features + 24) * min(inflation, 8.0))


def _left_by_new_line(x: Floats, error: Floats, intercept: bool) -> float:
    centred, left = (x - x.mean(axis=0), error - error.mean()) if intercept else (x, error)
    centred = centred / np.maximum(np.abs(centred).max(axis=0), 1e-300)
    slopes = np.linalg.solve(centred.T @ centred + 1e-9 * np.eye(x.shape[1]), centred.T @ left)
    return float(np.sum((left - centred @ slopes) ** 2) / (len(x) - x.shape[1] - 1))


def review(node: Any, x: Floats, target: Floats, line: Floats, scale: Floats, intercept: bool) -> Finding:
    """Judge a node by its latest samples, whose noise is `scale` times its own, and bring its record up to date."""
    error, noise = target - line, node["noise"] * scale.mean()
    old, new = np.mean(error**2), _left_by_new_line(x, error, intercept)
    (swing, shared), (_, variance) = np.cov(line, target)
    follows = shared / swing * shared > variance * (0.8 if node["broken"] else 0.5)
    # A line that swings far more than the labels, and not with them, is reading nonsense, however well the rest fits.
    explained = follows or (new < max(2 * noise, variance / 16) and swing < 4 * (variance + noise))
    if not node["doubted"]:
        if not new < min(noise, 1e250) / 4:
            return Finding.SAME
        finding, noise = Finding.CHANGED, new
    elif np.mean(error[-8:] ** 2 / scale[-8:]) < 2 * node["noise"]:  # the trouble is over
        finding = Finding.SAME
    elif explained and new < min(old, 1e250) / 2:
        finding, noise = Finding.CHANGED, new
    elif old < (1e250 if explained else min(2 * new, GROSS * noise)):
        finding, noise = Finding.SAME, old
    else:
        node["broken"] = True
        return Finding.BROKEN
    node["noise"] = node["mse"] = noise / scale.mean()
    node["doubted"] = node["evidence"] = node["refused"] = node["broken"] = node["offset"] = 0
    node["rate"] = FIRST_RATE / 4
    if finding is Finding.CHANGED:
        node["changed"] = node["samples"]
    return finding
