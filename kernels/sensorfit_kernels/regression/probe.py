"""The MSD without the truth.

For a small panel of nodes, the probe keeps an ordinary least-squares fit ŵ over a window of samples. It is unbiased,
with a known covariance C, so for any weights w (Stein's lemma, as Efron uses it for covariance penalties)

    E ‖w − w*‖² = E ‖w − ŵ‖² − tr C + 2 tr Cov(w, ŵ)

with bias and transients included. The last term is there because w has learnt from the same samples: it is C in the
directions that a node learns alone, and less in those where it listens to others.

A truth that wanders leaves w behind, and ŵ with it. So each review also holds the weights of the last one against the
samples since, and what the figure keeps missing by that test is added to it as the lag.

A window closes when it is precise, or when its latest samples show that the truth has moved, and the panel then
passes to other nodes. All of that follows sample counts, so it does not depend on how the stream is cut. Once the
probe has spent its share of the work, it takes only some rounds.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices, Rounds
from sensorfit_kernels.regression.comparison import ERROR, READING, VALUE, WEIGHT, compare
from sensorfit_kernels.regression.windows import SURPRISED, WINDOW, Panel, watch
from sensorfit_kernels.vectors import aligned_zeros

_LONGEST = 16_000  # samples per node in a window
_PRECISE = 0.15  # tr C over the MSD, at which a window has said enough
_DRIFT = 0.3  # how much the MSD is taken to change, relatively, from one window to the next
_WIDEST_LIVE = 40  # features, beyond which solving at each read would cost too much
_ALLOWANCE = 1e7
_REVIEW_COST = 1e5  # in the credit's nanoseconds, apart from solving


class Response(NamedTuple):
    """How the weights of some nodes follow their samples."""

    shared: Floats | None  # Θ; None for every direction
    borrowed: Floats  # how much of that part of w each learns from others' samples, 0 to 1
    jitter: Floats  # the MSD at which each would settle alone, over its σ²; 0 where that is not known


class Probed(Protocol):
    def coefficients(self, node: Indices) -> Floats: ...

    def response(self, node: Indices) -> Response: ...


class Figure(NamedTuple):
    """An unbiased measurement of the MSD, its standard error, and what the samples' noise alone should cause."""

    value: float
    error: float
    floor: float

    @property
    def believable(self) -> float:
        """The floor, and as much of the excess over it as is not chance.

        Where many nodes cooperate, the floor is far below what a panel can resolve, and the proof must be stronger.
        """
        if not self.floor > 0:
            return max(self.value, 0.0)
        excess = max(self.value - self.floor, -self.floor / 4)  # by luck, a run can stay a little under its floor
        chance = self.error * math.exp(-(min(abs(excess) / self.error, 30.0) ** 2) / 4)
        return self.floor + excess * (self.floor / math.hypot(self.floor, chance)) ** 2


class Reading(NamedTuple):
    mean: Figure
    variance: float  # tr C
    samples: float  # per node
    table: Floats  # a row for each slot


def _blend(before: Figure, now: Figure) -> Figure:
    """Weigh two figures by their precision, unless they disagree."""
    doubt = math.hypot(before.error, _DRIFT * before.value)
    apart = math.hypot(doubt, now.error)
    if not abs(now.value - before.value) < 2.5 * apart:
        return now
    value = before.value + (doubt / apart) ** 2 * (now.value - before.value)
    return Figure(value, doubt / apart * now.error, now.floor)


def _lasting(figures: list[Figure]) -> float:
    """Their mean by precision, if it is clearly above zero. The clearest is left out, since one jump is no lag."""
    rest = sorted(figures, key=lambda figure: figure.value / figure.error)[:-1]
    if len(rest) < 3:
        return 0.0
    least = min(figure.error for figure in rest)
    weights = [(least / figure.error) ** 2 for figure in rest]
    mean = sum(weight * figure.value for weight, figure in zip(weights, rest, strict=True)) / sum(weights)
    return mean if mean > 2.5 * least / math.sqrt(sum(weights)) else 0.0


class Probe:
    def __init__(self, nodes: int, features: int, intercept: bool) -> None:
        self._width = width = features + 2
        slots = min(max(2600 // width**2, 2), 32)
        self._intercept = bool(intercept)
        older, recent = aligned_zeros(2 * slots * width, width).reshape(2, slots, width, -1)
        self._panel = Panel(
            *(np.zeros(1, WINDOW), np.full(slots, -1), aligned_zeros(slots, width)),
            *(np.zeros((slots, features + 1)), np.zeros((slots, 2)), older, recent),
            *(np.full(nodes, -1, np.int8), np.zeros(nodes, np.bool_)),
        )
        self._window = self._panel.window[0]
        self._window["credit"] = self._window["allowance"] = _ALLOWANCE + min(4 * width**3, 1e8)
        self._z = aligned_zeros(1, width)[0]
        self._work = np.zeros((3, *recent.shape[1:]))
        self._share = np.ones(nodes)  # each node's MSD over the network's

    def watch(self, rounds: Rounds, first: int) -> tuple[int, int, int]:
        """Look at rounds from `first`, ahead of the estimator, which must learn up to the stop before `review`.

        Returns the stop, and how many rounds and samples before it have a label.
        """
        labels = rounds.d.reshape(-1)
        return watch(self._panel, self._intercept, self._z, rounds.starts, rounds.node, rounds.x, labels, first)

    def _compare(self, w: Floats, response: Response, coverage: float) -> Reading | None:
        """With a coverage of 0, against the samples since the last review alone."""
        # Borrowing in every direction leaves the node nothing of its own, which needs no solving.
        (basis, borrowed, jitter), partly, shared = response, False, self._work[0, :0]
        if coverage and basis is not None and basis.shape[1] < len(basis):
            partly, shared = True, np.zeros((basis.shape[1], len(self._z)))
            shared[:, 1 : self._width - 1] = basis.T
        table = np.zeros((len(w), READING))
        value, error, floor, variance, count = compare(
            self._panel, coverage, self._intercept, w, partly, shared, borrowed, jitter, self._work, table
        )
        return Reading(Figure(value, error, floor), variance, count, table) if count else None

    def _assess(self, model: Probed) -> tuple[Figure | None, Reading | None, bool]:
        """The network's MSD, the reading behind it, and whether the truth has moved within the window."""
        window, whole, recent = self._window, None, None
        if window["taken"] and len(self._panel.slot):
            node = np.maximum(self._panel.node, 0)
            w, response = model.coefficients(node), model.response(node)
            whole = self._compare(w, response, float(window["taken"] / window["offered"]))
            recent = self._compare(w, response, 0.0)  # it errs low, since w has seen those samples
        before = Figure(*window["before"].tolist())
        if whole is None:
            return before if before.error else None, None, False
        figure = _blend(before, whole.mean) if before.error else whole.mean
        if recent is not None and recent.mean.value > figure.believable + 4 * recent.mean.error:
            return recent.mean._replace(floor=figure.floor), recent, True
        return figure, whole, False

    def _find_lag(self, w: Floats) -> None:
        panel, window, unknown = self._panel, self._window, np.zeros(len(w))
        ahead, given = self._compare(panel.frozen, Response(None, unknown, unknown), 0.0), window["reviewed"].tolist()
        if ahead and given[1]:
            # A random walk adds a third of its squared length to what the next samples find, and w's move shows that.
            moves = (w - panel.frozen)[ahead.table[:, WEIGHT] > 0, :-1]
            walked = min(float(np.vdot(moves, moves)), 1e300) / (3 * len(moves))
            shortfalls = window["shortfalls"]
            shortfalls[1:] = shortfalls[:-1]
            shortfalls[0] = ahead.mean.value - walked - Figure(*given).believable, ahead.mean.error
            window["lag"] = _lasting([Figure(value, error, 0.0) for value, error in shortfalls.tolist() if error])

    def review(self, model: Probed) -> None:
        """If `watch` stopped for it: close the window or go on, and fill the panel."""
        panel, window = self._panel, self._window
        if not window["stopped"]:
            return
        figure, reading, moved = self._assess(model)
        heard = np.arange(len(panel.slot)) if window["all_heard"] else np.flatnonzero(panel.heard)
        used = np.count_nonzero(panel.node >= 0)
        alarmed = done = window["surprise"] > SURPRISED
        if figure and reading:
            self._find_lag(model.coefficients(np.maximum(panel.node, 0)))
            window["reviewed"] = figure
            if not done and (moved or reading.variance < _PRECISE * figure.believable or reading.samples > _LONGEST):
                self._share, done = self._shares(figure, reading), True
        silent = window["seen"] - window["opened"] > 200 * len(heard) * (window["offered"] / (used or 1) + 1)
        if done or (silent and len(heard) > used):
            self._close()
        else:
            panel.older[:] += panel.recent
        panel.recent[:] = 0
        waiting, free = heard[panel.slot[heard] < 0], np.flatnonzero(panel.node < 0)
        free = free[: len(waiting)]
        if len(free):
            chosen = waiting[(np.arange(len(free)) * len(waiting) // len(free) + window["turn"]) % len(waiting)]
            panel.node[free], panel.slot[chosen] = chosen, free
        panel.frozen[panel.node >= 0] = model.coefficients(panel.node[panel.node >= 0])
        self._schedule(len(heard))
        if alarmed or moved:
            window["urgent"] = window["due"]

    def _close(self) -> None:
        panel, window = self._panel, self._window
        panel.slot[panel.node[panel.node >= 0]] = panel.node[:] = -1
        panel.older[:] = panel.origins[:] = panel.usual[:] = panel.heard[:] = 0
        window["before"] = window["reviewed"]
        window["opened"], window["turn"] = window["seen"], window["turn"] + 1
        window["all_heard"] = window["offered"] = window["taken"] = window["surprise"] = 0

    def _schedule(self, senders: int) -> None:
        panel, window = self._panel, self._window
        seen, used = int(window["seen"]), np.count_nonzero(panel.node >= 0)
        rounds = max(min((seen - int(window["opened"])) // (2 * senders), 256), 48, 3 * self._width)
        wait = max(rounds * senders, min(senders**2 // 2, 500_000))
        # While there is room, nodes that turn up get into the panel soon.
        window["due"] = seen + (min(wait, seen // 2) if used < min(len(panel.node), len(panel.slot)) else wait)
        window["toll"] = (_REVIEW_COST + used * self._width**3 / 2 + len(panel.slot)) / wait
        window["stopped"] = False

    def _shares(self, network: Figure, reading: Reading) -> Floats:
        """One node's window is noisy, so it moves that node's share only as far as it is believable."""
        read = reading.table[:, WEIGHT] > 0
        node, values, errors = self._panel.node[read], reading.table[read, VALUE], reading.table[read, ERROR]
        level, share = max(network.believable, 1e-150), self._share.copy()
        before = share[node] * level
        doubt = np.maximum(0.5 * before, np.abs(values - before) - 2 * errors)
        after = before + (doubt / np.hypot(doubt, errors)) ** 2 * (values - before)
        share[node] = np.clip(after / level, 0.01, len(share))
        return share

    def _current(self, model: Probed) -> tuple[Figure, Reading | None]:
        figure, reading = Figure(*self._window["reviewed"].tolist()), None
        if self._width - 2 <= _WIDEST_LIVE:
            assessed, reading, _ = self._assess(model)
            figure = assessed or figure
        return figure if figure.error else Figure(math.nan, math.nan, math.nan), reading

    @property
    def lag(self) -> float:
        """What a wandering truth adds to the network's MSD, beyond its figure."""
        return float(self._window["lag"])

    def network_msd(self, model: Probed) -> Figure:
        """NaN until there is a reading."""
        return self._current(model)[0]

    def node_msd(self, model: Probed) -> tuple[Figure, Floats]:
        """The network's MSD, and every node's over it. A node that was never in the panel is taken to be usual."""
        figure, reading = self._current(model)
        share = self._share if reading is None else self._shares(figure, reading)
        return figure, share / (share.mean() if len(share) else 1)

    def add_nodes(self, count: int) -> None:
        slot, heard = np.append(self._panel.slot, np.full(count, -1, np.int8)), np.pad(self._panel.heard, (0, count))
        self._panel = self._panel._replace(slot=slot, heard=heard)
        self._share = np.append(self._share, np.ones(count))
        self._window["due"] = min(self._window["due"], 2 * self._window["seen"])

    def move(self, rows: Indices) -> None:
        """New row i continues old row `rows[i]`, or starts afresh where that is -1."""
        old, kept = self._panel, rows >= 0
        slot, heard, share = np.full(len(rows), -1, np.int8), np.zeros(len(rows), np.bool_), np.ones(len(rows))
        slot[kept], heard[kept], share[kept] = old.slot[rows[kept]], old.heard[rows[kept]], self._share[rows[kept]]
        self._panel, self._share = old._replace(slot=slot, heard=heard), share
        old.node[:] = -1
        old.node[slot[slot >= 0]] = np.flatnonzero(slot >= 0)
        for table in (old.origins, old.usual, old.older, old.recent):
            table[old.node < 0] = 0

    def state(self) -> Arrays:
        return {**self._panel._asdict(), "window": self._panel.window.view(np.int64), "share": self._share}

    def load(self, state: Arrays) -> None:
        for name, array in self.state().items():
            array[...] = state[name]
