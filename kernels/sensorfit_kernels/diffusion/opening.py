"""The start of "auto": every node begins from one least-squares fit to the network's first samples.

The samples are kept and fitted again as they grow, so one that turns out to be wild leaves no trace.
"""

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.diffusion.faults import STUCK_INPUT
from sensorfit_kernels.diffusion.guard import FINE, WILD_LABEL, WINDOW
from sensorfit_kernels.diffusion.state import Records, State
from sensorfit_kernels.diffusion.whitening import whiten
from sensorfit_kernels.estimator import Floats, Indices

_WILD = 20.0  # times the upper quartile of the deviations
_STUCK = 8  # samples


def opening_size(features: int) -> int:
    return min(20 * (features + 1), 2 * features + 512)


def _quartile(deviations: Floats) -> Floats:
    """Each column's upper quartile, without the zeros of a feature that is mostly constant."""
    ordered = np.sort(deviations, axis=0)
    zeros = np.minimum(np.count_nonzero(ordered == 0, axis=0), len(ordered) - 1)
    return np.asarray(ordered[zeros + (len(ordered) - 1 - zeros) * 3 // 4, np.arange(ordered.shape[1])])


def wild_values(node: Indices, values: Floats, times: float | Floats) -> NDArray[np.bool_]:
    """Values far from the network's, unless they vary calmly within their node. Rows are sorted by node.

    Where a column mostly varies, a value that sticks counts once, so that one node of two cannot set the scale.
    """
    stale = np.zeros(values.shape, np.bool_)
    if len(values) < 5:
        return stale
    same_node = (node[1:] == node[:-1])[:, None]
    stale[1:] = same_node & (values[1:] == values[:-1])
    stale &= 3 * stale.sum(axis=0) < 2 * len(values)
    ordered = np.sort(np.where(stale, np.inf, values), axis=0)
    deviations = np.abs(values - ordered[(len(values) - stale.sum(axis=0)) // 2, np.arange(values.shape[1])])
    far: NDArray[np.bool_] = deviations > times * _quartile(deviations * ~stale)
    if not far.any():
        return far
    steps = np.where(same_node, np.abs(np.diff(values, axis=0)), np.inf)
    edge = np.full((1, values.shape[1]), np.inf)
    nearest = np.minimum(np.vstack([edge, steps]), np.vstack([steps, edge]))
    nearest[nearest == np.inf] = 0
    calm: NDArray[np.bool_] = (nearest > 0) & (nearest <= times * _quartile(nearest))
    return far & ~calm


def _flag_stuck(nodes: Records, node: Indices, x: Floats, starts: Indices, counts: Indices) -> None:
    """Isolate nodes at which a feature stands still, far from the range in which it varies at the others."""
    still = np.minimum.reduceat(x, starts) == np.maximum.reduceat(x, starts)
    suspect = still & (counts >= _STUCK)[:, None]
    for j in np.flatnonzero(suspect.any(axis=0) & ~still.all(axis=0)):
        usual = x[np.repeat(~still[:, j], counts), j]
        stuck = starts[suspect[:, j] & (np.abs(x[starts, j] - usual.mean()) > _WILD * usual.std())]
        for name, value in {"fault": STUCK_INPUT, "culprit": j, "culprit_value": x[stuck, j], "alert": 1}.items():
            nodes[name][node[stuck]] = value
        nodes["isolated"][node[stuck]] = nodes["fault_at"][node[stuck]] = nodes["samples"][node[stuck]]


def fit_opening(state: State, coordinates: Floats, samples: Floats) -> tuple[Floats, float]:
    """Set every node from rows of [node, x, d]. Returns the scatter of x and the samples that it stands for."""
    features, intercept, nodes = samples.shape[1] - 2, bool(state.settings["intercept"]), state.nodes
    samples = samples[np.argsort(samples[:, 0], kind="stable")]
    node, values = samples[:, 0].astype(np.int64), samples[:, 1:]
    wild = wild_values(node, values, _WILD).any(axis=1)
    wild &= not wild.all()
    for name in ("skipped", "isolated", "strikes", "count", "centred", "age", "level_age", "solo_bias"):
        nodes[name][node] = 0
    nodes["fault"][node[nodes["fault"][node] != STUCK_INPUT]] = FINE
    if any_wild := wild.any():
        suspects, skipped = np.unique(node[wild], return_counts=True)
        nodes["skipped"][suspects], nodes["fault_at"][suspects] = skipped, nodes["samples"][suspects]
        nodes["fault"][suspects[nodes["fault"][suspects] == FINE]] = WILD_LABEL
        node, values = node[~wild], values[~wild]

    fitted, starts, counts = np.unique(node, return_index=True, return_counts=True)
    if len(samples) >= opening_size(features):
        _flag_stuck(nodes, node, values[:, :-1], starts, counts)
    within = values - np.repeat(values[starts], counts, axis=0)  # taken off first, so that a constant's mean is exact
    shift = np.add.reduceat(within, starts) / counts[:, None]
    means = values[starts] + shift
    within -= np.repeat(shift, counts, axis=0)
    freedom = len(values) - len(fitted)
    if not intercept:
        centred, freedom = values, len(values)
    elif freedom > 2 * features:
        centred = within
    else:  # too few samples at each node to tell its offset from the slopes
        centred, freedom = values - values[0] - (values - values[0]).mean(axis=0), len(values) - 1

    x, d = centred[:, :-1], centred[:, -1]
    scatter = x.T @ x
    root = whiten(state, coordinates, scatter, freedom)
    w = root.T @ (root @ (x.T @ d)) / max(freedom, 1)
    squares = (d - x @ w) ** 2
    noise = squares.sum() / (freedom - features) if freedom > 2 * features else d @ d / max(freedom, 1)

    if any_wild:  # their errors, and those that they caused, were scored
        for name in ("mse", "solo_mse"):
            state.network[name] = np.minimum(state.network[name], noise)
    for array in (state.w, state.solo, state.smooth):
        array[:, :features] = w
    if intercept:
        state.centre[fitted, :features] = means[:, :-1]
        nodes["level"][fitted] = nodes["solo_level"][fitted] = means[:, -1]
    nodes["age"][fitted] = counts * scatter.any()
    nodes["centred"][fitted] = nodes["level_age"][fitted] = counts
    if freedom > 2 * features:  # the guard's figures, with the network's standing in for a few samples
        nodes["count"][fitted] = np.minimum(counts + 3, WINDOW)
        nodes["noise"][fitted] = (np.add.reduceat(squares, starts) + 4 * noise) / (counts + 3)
        nodes["solo_noise"][fitted] = nodes["noise"][fitted]
        nodes["power"][fitted] = 2 * features
        nodes["label_mean"][fitted] = means[:, -1]
        nodes["label_spread"][fitted] = (np.add.reduceat(within[:, -1] ** 2, starts) + 4 * d.var()) / (counts + 3)
    return scatter, float(freedom)
