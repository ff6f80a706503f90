"""The work that is done seldom, between runs of the kernel, on a schedule fixed by sample counts."""

import numpy as np

from sensorfit_kernels.diffusion.fleet import Fleet
from sensorfit_kernels.diffusion.hindsight import FIRST_SAMPLES, undo_false_start
from sensorfit_kernels.diffusion.opening import fit_opening, opening_size
from sensorfit_kernels.diffusion.state import ALL_SAMPLED, State
from sensorfit_kernels.diffusion.thin import WIDE
from sensorfit_kernels.diffusion.whitening import shared_coordinates, whiten, without_slight_correlations
from sensorfit_kernels.estimator import Arrays, Floats, Indices

_LONGEST = 32768  # samples between surveys, unless there are many nodes or features
_SCATTERED = 512  # inputs that a survey should have seen, unless there are many features


class Survey:
    """Renews the whitening, the figures of a typical node, and how much the nodes' models differ."""

    def __init__(self, basis: Floats, auto: bool) -> None:
        features = len(basis)
        self.coordinates = shared_coordinates(basis)
        self.opening = np.zeros((0, features + 2))  # rows of [node, x, d]
        self.is_opening = auto
        self.scatter = np.zeros((features * auto, features * auto))
        self.scattered = 0.0
        self.fleet = Fleet(features)

    def keep(self, node: Indices, x: Floats, d: Floats) -> None:
        self.opening = np.vstack([self.opening, np.column_stack([node, x, d])[d == d]])

    def run(self, state: State, table: Indices) -> None:
        network, settings = state.network[0], state.settings[0]
        age, features = int(network["seen"] - network["whitened_since"]), int(settings["features"])
        growth = 2 * age if features > WIDE else age // 2  # a wide survey is dear
        pause = min(1 + growth, max(_LONGEST, 128 * len(state.nodes), 1024 * features))
        if self.is_opening and not settings["auto"]:
            self._look_back(state)
        elif self.is_opening:
            self._open(state)
            left = max(opening_size(features) - len(self.opening), 1)
            pause = left if left < (1.5 if features > WIDE else 1) * pause else pause  # not two dear fits in a row
        elif settings["auto"]:
            self._whiten(state)
        share = max(max(_SCATTERED, 8 * features) / pause, 1 / max(32, features // 2))
        state.scatter[:] = network["scattered"] = network["surprises"] = 0
        network["sampling"] = 0 if self.is_opening else ALL_SAMPLED * min(share, 1)
        network["survey_due"] = network["seen"] + pause
        self.fleet.compare_nodes(state, table)

    def _look_back(self, state: State) -> None:
        if len(self.opening) >= FIRST_SAMPLES:
            undo_false_start(state, self.opening)
            self.opening, self.is_opening = self.opening[:0].copy(), False

    def _open(self, state: State) -> None:
        if len(self.opening):
            self.scatter, self.scattered = fit_opening(state, self.coordinates, self.opening)
            state.network["review_due"] = 0
        if len(self.opening) >= opening_size(len(self.scatter)):
            self.opening, self.is_opening = self.opening[:0].copy(), False
            if (scatter := without_slight_correlations(self.scatter, self.scattered)) is not self.scatter:
                whiten(state, self.coordinates, scatter, self.scattered)

    def _whiten(self, state: State) -> None:
        """The covariance forgets more slowly than the centres do, or a feature that sticks would wind its gain up."""
        network, features = state.network[0], len(self.scatter)
        count, fresh = float(network["scattered"]), state.scatter[:, :features]
        if not count:
            return
        index = np.arange(features)
        fresh = np.where(index[:, None] >= index, fresh, fresh.T)
        remembered = state.settings[0]["memory"] * network["labelled"] * network["sampling"] / ALL_SAMPLED
        horizon = max(4 * remembered, 4 * _SCATTERED, 16 * features)
        kept = np.exp(-count / horizon)
        stuck = fresh.diagonal() / count < 1e-12 * self.scatter.diagonal() / max(self.scattered, 1)
        before, self.scattered = self.scattered, kept * self.scattered + count
        scale = np.sqrt(np.where(stuck, self.scattered / max(before, 1), kept))
        self.scatter = self.scatter * scale[:, None] * scale + fresh
        whiten(state, self.coordinates, without_slight_correlations(self.scatter, self.scattered), self.scattered)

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
            "origin": self.fleet.origin,
            "differences": self.fleet.differences,
        }

    def load(self, state: Arrays) -> None:
        self.opening, self.scatter = state["opening"], state["scatter"]
        self.is_opening, self.scattered = bool(state["progress"][0]), float(state["progress"][1])
        self.fleet.origin, self.fleet.differences = state["origin"], state["differences"]
