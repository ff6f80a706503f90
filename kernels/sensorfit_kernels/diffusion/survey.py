"""The work that is done seldom, between runs of the kernel, on a schedule fixed by sample counts."""

import numpy as np

from sensorfit_kernels.diffusion.opening import fit_opening, opening_size
from sensorfit_kernels.diffusion.state import ALL_SAMPLED, State
from sensorfit_kernels.diffusion.whitening import shared_coordinates, whiten, without_slight_correlations
from sensorfit_kernels.estimator import Arrays, Floats, Indices

_LONGEST = 32768  # samples between surveys, unless there are many nodes or features
_SCATTERED = 512  # inputs that a survey should have seen, unless there are many features
_PANEL = 1024  # nodes that stand for a larger fleet


def _quantile(values: Floats, share: float) -> float:
    """Rounded down, so that of two nodes the calmer is the typical one."""
    place = int(share * (len(values) - 1))
    return float(np.partition(values, place)[place])


class Survey:
    """Renews the whitening, the figures of a typical node, and how much the nodes' models differ."""

    def __init__(self, basis: Floats, auto: bool) -> None:
        features = len(basis)
        self.coordinates = shared_coordinates(basis)
        self.opening = np.zeros((0, features + 2))  # rows of [node, x, d]
        self.is_opening = auto
        self.scatter = np.zeros((features * auto, features * auto))
        self.scattered = 0.0
        self.origin = np.zeros(features)
        self.differences = np.zeros((0, features + 1))

    def keep(self, node: Indices, x: Floats, d: Floats) -> None:
        self.opening = np.vstack([self.opening, np.column_stack([node, x, d])[d == d]])

    def run(self, state: State) -> None:
        network, settings = state.network[0], state.settings[0]
        age, features = int(network["seen"] - network["whitened_since"]), len(self.origin)
        pause = min(1 + age // 2, max(_LONGEST, 128 * len(state.nodes), 1024 * features))
        if self.is_opening:
            self._open(state)
            pause = min(pause, max(opening_size(features) - len(self.opening), 1))
        elif settings["auto"]:
            self._whiten(state)
        share = max(max(_SCATTERED, 8 * features) / pause, 1 / max(32, features // 2))
        state.scatter[:] = network["scattered"] = network["surprises"] = 0
        network["sampling"] = 0 if self.is_opening else ALL_SAMPLED * min(share, 1)
        network["survey_due"] = network["seen"] + pause
        self._compare_nodes(state)

    def _open(self, state: State) -> None:
        if len(self.opening):
            self.scatter, self.scattered = fit_opening(state, self.coordinates, self.opening)
            state.network["review_due"] = 0
        if len(self.opening) >= opening_size(len(self.scatter)):
            self.opening, self.is_opening = self.opening[:0].copy(), False

    def _whiten(self, state: State) -> None:
        """The covariance forgets more slowly than the centres do, or a feature that sticks would wind its gain up."""
        network, features = state.network[0], len(self.scatter)
        count, fresh = float(network["scattered"]), np.tril(state.scatter[:, :features])
        if not count:
            return
        remembered = state.settings[0]["memory"] * network["labelled"] * network["sampling"] / ALL_SAMPLED
        horizon = max(4 * remembered, 4 * _SCATTERED, 16 * features)
        kept = np.exp(-count / horizon)
        stuck = fresh.diagonal() / count < 1e-12 * self.scatter.diagonal() / max(self.scattered, 1)
        before, self.scattered = self.scattered, kept * self.scattered + count
        scale = np.sqrt(np.where(stuck, self.scattered / max(before, 1), kept))
        self.scatter = self.scatter * scale[:, None] * scale + fresh + np.tril(fresh, -1).T
        whiten(state, self.coordinates, without_slight_correlations(self.scatter, self.scattered), self.scattered)

    def _compare_nodes(self, state: State) -> None:
        network, features = state.network[0], len(self.origin)
        chosen = np.flatnonzero(state.nodes["count"] > 1)
        chosen = chosen[:: 1 + len(chosen) // _PANEL]
        nodes = state.nodes[chosen]
        if nodes["count"].sum() < 8:
            return
        network["noise"], network["power"] = _quantile(nodes["noise"], 0.5), _quantile(nodes["power"], 0.75)
        network["label_mean"] = _quantile(nodes["label_mean"], 0.5)
        spread = nodes["label_spread"] + (nodes["label_mean"] - network["label_mean"]) ** 2
        network["label_spread"] = _quantile(spread, 0.75)

        sound = chosen[nodes["isolated"] == 0][: 4 * features + 64]
        if len(sound) > 1:
            w, level = state.w[sound, :features], state.nodes["level"][sound]
            if len(state.centre):
                self.origin = state.centre[sound, :features].mean(axis=0)
                level = level + ((self.origin - state.centre[sound, :features]) * w).sum(axis=1)
            models = np.column_stack([w, level])
            self.differences = (models - models.mean(axis=0)) * np.sqrt((1 + 1 / len(sound)) / (len(sound) - 1))

    def meet_first_round(self, state: State, x: Floats, d: Floats) -> None:
        """With a numeric step, let the nodes of the very first round judge one another."""
        network, x, d = state.network[0], x[d == d], d[d == d]
        if len(d) >= 5:
            gain = state.gain[: x.shape[1], : x.shape[1]]
            power = np.einsum("ki,ki->k", x @ gain, x) + state.settings[0]["intercept"]
            network["noise"], network["power"] = _quantile(d * d, 0.75), _quantile(power, 0.75)
            network["label_spread"] = network["noise"] if network["power"] > 0 else 0

    def model_variance(self, x: Floats) -> Floats:
        """How much the fleet's nodes would differ in their predictions for each x."""
        apart = (x - self.origin) @ self.differences[:, :-1].T + self.differences[:, -1]
        variance: Floats = np.einsum("ik,ik->i", apart, apart)
        return variance

    def move(self, rows: Indices, old_count: int) -> None:
        """New row i continues old row `rows[i]`."""
        new_row = np.full(old_count + 1, -1)
        new_row[rows] = np.arange(len(rows))
        self.opening[:, 0] = new_row[self.opening[:, 0].astype(np.int64)]
        self.opening = self.opening[self.opening[:, 0] >= 0]

    def state(self) -> Arrays:
        return {
            "opening": self.opening,
            "scatter": self.scatter,
            "progress": np.array([self.is_opening, self.scattered]),
            "origin": self.origin,
            "differences": self.differences,
        }

    def load(self, state: Arrays) -> None:
        self.opening, self.scatter = state["opening"], state["scatter"]
        self.is_opening, self.scattered = bool(state["progress"][0]), float(state["progress"][1])
        self.origin, self.differences = state["origin"], state["differences"]
