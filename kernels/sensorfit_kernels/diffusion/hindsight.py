"""The start with a numeric step, when no node has figures yet to judge a sample by.

The nodes of a first round judge one another. Where they are too few, the network's first samples are judged afterwards.
"""

import numpy as np

from sensorfit_kernels.diffusion.faults import AMPLIFYING
from sensorfit_kernels.diffusion.fleet import PANEL, quantile
from sensorfit_kernels.diffusion.guard import WILD_LABEL
from sensorfit_kernels.diffusion.opening import wild_values
from sensorfit_kernels.diffusion.state import State
from sensorfit_kernels.estimator import Floats

FIRST_SAMPLES = 16

_WILD_INPUT, _WILD_LABEL = 100.0, 1000.0  # times the upper quartile of the deviations, and beyond a heavy tail


def _powers(state: State, x: Floats) -> Floats:
    powers: Floats = np.einsum("ki,ki->k", x @ state.gain[: x.shape[1], : x.shape[1]], x)
    return powers


def meet_first_round(state: State, x: Floats, d: Floats) -> None:
    """Take the figures of a typical node from some samples, if they are enough."""
    chosen = np.flatnonzero(d == d)
    chosen = chosen[:: 1 + len(chosen) // PANEL]
    network, x, d = state.network[0], x[chosen], d[chosen]
    if len(d) >= 5:
        network["noise"] = quantile(d * d, 0.75)
        network["power"] = quantile(_powers(state, x), 0.75) + state.settings[0]["intercept"]
        network["label_mean"], network["label_spread"] = 0, network["noise"] if network["power"] > 0 else 0


def undo_false_start(state: State, samples: Floats) -> None:
    """Start again if one of these rows of [node, x, d] was wild and was learnt from. Few are lost by that."""
    samples, nodes = samples[np.argsort(samples[:, 0], kind="stable")], state.nodes
    node, x, d = samples[:, 0].astype(np.int64), samples[:, 1:-1], samples[:, -1]
    far = wild_values(node, samples[:, 1:], np.append(np.full(x.shape[1], _WILD_INPUT), _WILD_LABEL))
    if not far.any():
        return
    powers = _powers(state, x)
    wild = far[:, :-1].any(axis=1) & (nodes["step"][node] * powers > AMPLIFYING)
    wild |= far[:, -1] & (powers <= 10 * np.median(powers))  # a large x may explain a large d
    suspects, counts = np.unique(node[wild], return_counts=True)
    if (counts <= nodes["skipped"][suspects]).all():
        return
    for array in (state.w, state.solo, state.smooth, state.vectors):
        array[:] = 0
    kept = {name: nodes[name].copy() for name in ("step", "samples", "reviewed")}
    nodes[:] = 0
    for name, values in (kept | {"skipped": kept["samples"], "voice": -1}).items():
        nodes[name] = values
    nodes["fault"][suspects], nodes["fault_at"][suspects] = WILD_LABEL, nodes["samples"][suspects]
    for name in ("scored", "mse", "solo_mse", "fleet_level", "labelled", "label_spread", "review_due"):
        state.network[name] = 0
    meet_first_round(state, x[~wild], d[~wild])
