"""The figures of a typical node, and how much the nodes' models differ."""

import math

import numpy as np

from sensorfit_kernels.diffusion.compact import entry
from sensorfit_kernels.diffusion.state import FLEET_CENTRE, State, open_state
from sensorfit_kernels.estimator import Floats, Indices

PANEL = 512  # nodes that stand for a larger fleet


def quantile(values: Floats, share: float) -> float:
    """Rounded down, so that of two nodes the calmer is the typical one. Reorders the values."""
    place = int(share * (len(values) - 1))
    values.partition(place)
    return float(values[place])


@entry
def _poll(table: Indices, width: int, figures: Floats, models: Floats) -> tuple[int, int]:
    """Fill a column of `figures` for each of a panel of nodes, and a row of `models` for each sound one.

    A model is w and the prediction at the fleet's centre, less their means, scaled so that the products of the rows
    sum to the covariance of a further node. Returns the columns and the rows that were filled.
    """
    state, features = open_state(table, width), models.shape[1] - 1
    eligible = polled = sound = 0
    samples = 0.0
    for node in state.nodes:
        eligible += node.count > 1
    stride, wait = 1 + eligible // PANEL, 0
    for k in range(len(state.nodes)):
        node = state.nodes[k]
        wait -= node.count > 1
        if wait >= 0:
            continue
        wait = stride - 1
        figures[0, polled], figures[1, polled] = node.noise, node.power
        figures[2, polled], figures[3, polled] = node.label_mean, node.label_spread
        polled, samples = polled + 1, samples + node.count
        if not node.isolated and sound < len(models):
            models[sound, features] = node.level
            for j in range(features):
                models[sound, j] = state.w[k, j]
                if len(state.centre):
                    models[sound, features] += state.w[k, j] * (state.vectors[FLEET_CENTRE, j] - state.centre[k, j])
            sound += 1
    for j in range(features + 1 if sound > 1 else 0):
        mean = 0.0
        for i in range(sound):
            mean += models[i, j] / sound
        for i in range(sound):
            models[i, j] = (models[i, j] - mean) * math.sqrt((1 + 1 / sound) / (sound - 1))
    return (polled, sound) if samples >= 8 else (0, 0)


class Fleet:
    def __init__(self, features: int) -> None:
        self.origin = np.zeros(features)
        self.differences = np.zeros((0, features + 1))

    def compare_nodes(self, state: State, table: Indices) -> None:
        features, network = len(self.origin), state.network[0]
        figures, models = np.empty((4, PANEL)), np.empty((min(4 * features + 64, len(state.nodes)), features + 1))
        polled, sound = _poll(table, state.w.shape[1], figures, models)
        if polled:
            noise, power, mean, spread = figures[:, :polled]
            network["noise"], network["power"] = quantile(noise, 0.5), quantile(power, 0.75)
            network["label_mean"] = middle = quantile(mean.copy(), 0.5)
            network["label_spread"] = quantile(spread + (mean - middle) ** 2, 0.75)
        if sound > 1:
            self.origin, self.differences = state.vectors[FLEET_CENTRE, :features].copy(), models[:sound]

    def model_variance(self, x: Floats) -> Floats:
        """How much the fleet's nodes would differ in their predictions for each x."""
        apart = (x - self.origin) @ self.differences[:, :-1].T + self.differences[:, -1]
        variance: Floats = np.einsum("ik,ik->i", apart, apart)
        return variance
