"""Weights and predictions in the user's units. A node that has learnt nothing gets the fleet's."""

import math

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.pooled.learn import project
from sensorfit_kernels.pooled.tables import ORIGIN, WEIGHTS, Nodes


@kernel(_nrt=False)
def coefficients(chosen: Indices, nodes: Nodes, newcomer: Nodes, out: Floats) -> None:
    """Rows [w, intercept]."""
    last = out.shape[1]
    for place, k in enumerate(chosen):
        own = nodes.vectors[k] if k >= 0 and nodes.grams[k, 0, 0] else newcomer.vectors[0]
        intercept = own[ORIGIN, last] + own[WEIGHTS, 0]
        for i in range(1, last):
            out[place, i - 1] = own[WEIGHTS, i]
            intercept -= own[WEIGHTS, i] * own[ORIGIN, i]
        out[place, last - 1] = intercept


@kernel(_nrt=False)
def posterior_msd(chosen: Indices, nodes: Nodes, newcomer: Nodes, out: Floats) -> None:
    """The trace of the slopes' posterior covariance."""
    for place, k in enumerate(chosen):
        table, row = (nodes, k) if k >= 0 and nodes.grams[k, 0, 0] else (newcomer, 0)
        trace = 0.0
        for i in range(1, table.inverses.shape[1]):
            trace += table.inverses[row, i, i]
        out[place] = min(max(trace, 0.0) * table.records[row].spread, 1e300)


@kernel(_nrt=False)
def predict(chosen: Indices, x: Floats, nodes: Nodes, newcomer: Nodes, scratch: Floats, out: Floats) -> None:
    """Rows of values and of standard deviations, √(σ² + zᵀ Cov(w) z)."""
    for place, k in enumerate(chosen):
        table, row = (nodes, k) if k >= 0 and nodes.grams[k, 0, 0] else (newcomer, 0)
        value, leverage = project(scratch[0], scratch[1], table.vectors[row], table.inverses[row], x[place], 0.0)
        variance = table.records[row].noise + table.records[row].spread * leverage
        out[0, place], out[1, place] = value, math.sqrt(variance) if variance < 1e300 else 1e150
