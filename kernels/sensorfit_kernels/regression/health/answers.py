"""Values for readings that the checks found fault with."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import IMPUTED, INVALID, SUSPECT, Arrays, Floats, Indices
from sensorfit_kernels.regression.health.imputation import Moments, impute, variance_along

Evaluate = Callable[[Indices, Floats], Arrays]
"""`value`, `std` and `quality` for rows that are whole."""
Coefficients = Callable[[Indices], Floats]
"""Nodes' weights, and then their intercepts."""

USEFUL_SHARE = 0.5
"""An imputed value is given only if it leaves less than this share of the variance of all values."""


def qualified(
    node: Indices,
    x: Floats,
    verdict: NDArray[np.uint8],
    refused: NDArray[np.bool_],
    moments: Moments,
    evaluate: Evaluate,
    coefficients: Coefficients,
) -> Arrays:
    """Impute the `refused` values of rows whose verdict is INVALID, and widen the `std` of all that are not OK."""
    rows = np.flatnonzero(verdict)
    w, partial = coefficients(node[rows])[:, :-1], verdict[rows] == INVALID
    whole = variance_along(moments, w)
    added = whole.copy()  # what a suspect node reads may have nothing to do with the air
    if partial.any():
        x = x.copy()
        x[rows[partial]], added[partial] = impute(moments, x[rows[partial]], refused[rows[partial]], w[partial])
    outputs = evaluate(node, x)
    useless = rows[partial & ~(added < USEFUL_SHARE * whole)]
    outputs["std"][rows] = np.hypot(outputs["std"][rows], np.sqrt(added))
    outputs["quality"][rows] = np.maximum(outputs["quality"][rows], np.where(partial, IMPUTED, SUSPECT))
    outputs["value"][useless], outputs["std"][useless], outputs["quality"][useless] = np.nan, np.nan, INVALID
    return outputs
