"""The MSD without the truth.

A window freezes a copy w̄ of the weights of a small panel of nodes, and regresses their later residuals d − xᵀw̄ on x.
What that finds, less what noise alone would give, is ‖w* − w̄‖², bias and transients included. A window closes once
its estimate is precise or the residuals jump, and the panel then moves on to other nodes. All of that follows sample
counts, so it does not depend on how the stream is cut. The probe rests whenever it has spent its share of the work.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import erfcx

from sensorfit_kernels.estimator import Arrays, Floats, Indices, Rounds
from sensorfit_kernels.regression.windows import ALLOWANCE, SLOT, WINDOW, watch

_RENEWAL_COST = 3e5  # in multiplications: the Python around one window


def _positive_mean(value: float, error: float) -> float:
    """The mean of a normal estimate, given that what it estimates is not negative."""
    return max(value + error * (2 / np.pi) ** 0.5 / float(erfcx(-value / error / 2**0.5)), 0.0)


class Probe:
    def __init__(self, nodes: int, features: int, intercept: bool) -> None:
        width = features + 2
        panel = min(max(4096 // width**2, 2), 64)
        self._intercept = bool(intercept)
        self._window = np.zeros(1, WINDOW)
        self._window[["credit", "level", "value", "value_error"]] = ALLOWANCE, np.nan, np.nan, 1.0
        self._slots = np.zeros(panel, SLOT)
        self._slots["node"] = -1
        self._frozen = np.zeros((panel, features + 1))
        self._origins = np.zeros((panel, features))
        self._grams = np.zeros((panel, width, width))
        self._slot_of = np.full(nodes, -1, np.int8)
        self._heard = np.zeros(nodes, np.bool_)
        self._share = np.ones(nodes)  # each node's MSD over the network's

    def watch(self, rounds: Rounds, first: int) -> tuple[int, int, int]:
        """Look at rounds from `first`, ahead of the estimator, which must learn up to the stop before `renew`.

        Returns the stop, and how many rounds and samples before it have a label.
        """
        return watch(
            *(self._window, self._slots, self._frozen, self._origins, self._grams, self._slot_of, self._heard),
            *(self._intercept, rounds.starts, rounds.node, rounds.x, rounds.d.reshape(-1), first),
        )

    def renew(self, coefficients: Callable[[Indices], Floats]) -> None:
        """Open the next window, if the last has closed."""
        window, slots = self._window[0], self._slots
        if not window["closed"]:
            return
        self._update_shares()
        heard = np.arange(len(self._heard)) if window["all_heard"] else np.flatnonzero(self._heard)
        turn = np.searchsorted(heard, window["cursor"]) + np.arange(min(len(slots), len(heard)))
        chosen = heard.take(turn, mode="wrap")
        # While there is room for all, a node that sends too seldom to be read keeps its window.
        kept = (slots["node"] >= 0) & (slots["count"] < self._grams.shape[1] + 2) & (len(self._heard) <= len(slots))
        self._slot_of[slots["node"][~kept & (slots["node"] >= 0)]] = -1
        fresh = chosen[self._slot_of[chosen] < 0]
        free = np.flatnonzero(~kept)[: len(fresh)]
        slots[~kept] = (-1, 0, 0, 0, 0, np.inf)
        slots["node"][free], self._slot_of[fresh] = fresh, free
        self._frozen[free] = coefficients(fresh)
        self._grams[free] = 0
        self._heard[:] = False
        window["level"], window["level_error"] = window["value"], window["value_error"]
        window["opened"] = window["seen"]
        window["due"] = window["seen"] + (self._grams.shape[1] + 2) * len(heard)
        window["cursor"] = chosen[-1] + 1 if len(chosen) else 0
        window["credit"] = max(window["credit"] - _RENEWAL_COST, -ALLOWANCE)
        window["closed"] = window["resting"] = window["all_heard"] = 0
        window["surprise"] = 1

    def _update_shares(self) -> None:
        """One node's window is noisy, so it moves that node's share only as far as it is believable."""
        read = self._slots[(self._slots["node"] >= 0) & (self._slots["noise"] < np.inf)]
        network = self.network_msd()
        if len(read) and network > 0:
            before = self._share[read["node"]] * network
            doubt = np.maximum(0.5 * before, np.abs(read["value"] - before) - 2 * read["error"])
            after = before + (doubt / np.hypot(doubt, read["error"])) ** 2 * (read["value"] - before)
            self._share[read["node"]] = np.clip(after, 0.1 * before, len(self._share) * network) / network

    def network_msd(self) -> float:
        window = self._window[0]
        return _positive_mean(float(window["value"]), float(window["value_error"]))

    def node_msd(self, node: Indices) -> Floats:
        if not len(node):
            return np.zeros(0)
        return self._share[node] * (self.network_msd() / float(self._share.mean()))

    def add_nodes(self, count: int) -> None:
        self._slot_of = np.append(self._slot_of, np.full(count, -1, np.int8))
        self._heard = np.append(self._heard, np.zeros(count, np.bool_))
        self._share = np.append(self._share, np.ones(count))

    def move(self, rows: Indices) -> None:
        """New row i continues old row `rows[i]`, or starts afresh where that is -1."""
        self.add_nodes(1)  # what row -1 finds
        self._slot_of, self._heard, self._share = self._slot_of[rows], self._heard[rows], self._share[rows]
        probed = np.flatnonzero(self._slot_of >= 0)
        self._slots["node"] = -1
        self._slots["node"][self._slot_of[probed]] = probed
        self._slots["count"][self._slots["node"] < 0] = 0

    def state(self) -> Arrays:
        return {
            "window": self._window.view(np.int64),
            "slots": self._slots.view(np.int64),
            "frozen": self._frozen,
            "origins": self._origins,
            "grams": self._grams,
            "slot_of": self._slot_of,
            "heard": self._heard,
            "share": self._share,
        }

    def load(self, state: Arrays) -> None:
        self._window, self._slots = state["window"].view(WINDOW), state["slots"].view(SLOT)
        self._frozen, self._origins, self._grams = state["frozen"], state["origins"], state["grams"]
        self._slot_of, self._heard, self._share = state["slot_of"], state["heard"], state["share"]
