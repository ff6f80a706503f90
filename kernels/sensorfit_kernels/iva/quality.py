"""How far a demixing, (nodes, sources, channels), is from a true mixing, (nodes, channels, true sources)."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from sensorfit_kernels.estimator import Floats


def _unit_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.hypot.reduce(rows, axis=-1, keepdims=True), np.finfo(float).tiny))


def joint_isi(demixing: Floats, mixing: Floats) -> float:
    """Joint inter-symbol interference: 0 when each row holds one source, the same at every node, and 1 at worst."""
    gains = np.abs(_unit_rows(demixing @ mixing)).mean(axis=0)
    gains = gains[gains.any(axis=1)][:, gains.any(axis=0)]
    if gains.size <= 1:
        return 0.0 if gains.size else np.nan
    excess = sum((gains.sum(axis) / gains.max(axis) - 1).sum() for axis in (0, 1))
    return float(excess / (2 * gains.size - sum(gains.shape)))


def squared_deviation(demixing: Floats, mixing: Floats) -> float:
    """The mean over nodes of ‖W − W*‖², with W* the pseudo-inverse of the mixing.

    Each row of W is first matched to one of W*, and given the sign and scale that bring it nearest. Its part that no
    source reaches is left out. A true source that no row is matched to counts in full.
    """
    total = 0.0
    for rows, columns, true_rows in zip(demixing, mixing, np.linalg.pinv(mixing), strict=True):
        size = max(len(rows), len(true_rows))
        gains = np.zeros((size, size))
        gains[: len(rows), : len(true_rows)] = _unit_rows(rows @ columns)
        matched = gains[linear_sum_assignment(-np.abs(gains.T))[1][: len(true_rows)], : len(true_rows)]
        directions = _unit_rows(matched @ true_rows)
        total += np.square(true_rows - directions * np.sum(directions * true_rows, axis=1, keepdims=True)).sum()
    return total / len(demixing)
