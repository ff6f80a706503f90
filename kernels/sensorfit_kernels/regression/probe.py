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
probe has spent its share of the work, it sleeps between stretches of rounds, and its figure stands meanwhile.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices, Rounds
from sensorfit_kernels.jit.vectors import aligned_zeros
from sensorfit_kernels.regression.comparison import ERROR, MEMORIES, READING, VALUE, WEIGHT, compare, solve
from sensorfit_kernels.regression.figures import Figure, blend, lasting, smooth
from sensorfit_kernels.regression.windows import SURPRISED, WINDOW, Panel, watch

_LONGEST = 16_000  # samples per node in a window
_PRECISE = 0.15  # tr C over the MSD, at which a window has said enough
_STRAY = 3.5  # times the MSD that w may move within a window; noise alone moves it by 2
_QUIETER = 30  # times less noise, on as many spare samples, at which earlier ones are taken for nonsense
_WIDEST_LIVE = 40  # features, beyond which solving at each read would cost too much
_ALLOWANCE = 1e7  # beyond the reserve
_REVIEW_COST = 9e4  # in the credit's nanoseconds, apart from solving


class Response(NamedTuple):
    """How the weights of some nodes follow their samples."""

    shared: Floats | None  # Θ; None for every direction
    borrowed: Floats  # how much of that part of w each learns from others' samples, 0 to 1
    jitter: Floats  # the MSD at which each would settle alone, over its σ²; 0 where that is not known
    expected: float = 0.0  # their MSD by the estimator's own account, if it has one
    memory: float = math.inf  # their time constant in samples, where `jitter` does not give it


class Probed(Protocol):
    def coefficients(self, node: Indices) -> Floats: ...

    def response(self, node: Indices) -> Response: ...


class Reading(NamedTuple):
    mean: Figure
    variance: float  # tr C
    samples: float  # per node
    table: Floats  # a row for each slot


def _mean_square(moves: Floats) -> float:
    """Of rows [w, intercept], over w."""
    return min(float(np.vdot(moves[:, :-1], moves[:, :-1])), 1e300) / max(len(moves), 1)


class Probe:
    def __init__(self, nodes: int, features: int, intercept: bool) -> None:
        self._width = width = features + 2
        slots = min(max(2600 // width**2, 2), 32)
        self._intercept = bool(intercept)
        older, recent, self._fits = aligned_zeros(3 * slots * width, width).reshape(3, slots, width, -1)
        frozen, anchors = np.zeros((2, slots, features + 1))
        self._panel = Panel(
            *(np.zeros(1, WINDOW), np.full(slots, -1), aligned_zeros(slots, width)),
            *(frozen, anchors, np.zeros((slots, 2)), older, recent),
            *(np.full(nodes, -1, np.int8), np.zeros(nodes, np.bool_)),
        )
        self._window = self._panel.window[0]
        self._window["price"] = price = 15 + 0.08 * width**2
        self._window["reserve"] = reserve = 1e6 + min(4 * slots * (3 * width * price + width**3 / 3), 2e8)
        self._window["credit"] = self._window["allowance"] = _ALLOWANCE + reserve
        self._z = aligned_zeros(1, width)[0]
        self._work = np.zeros((2, *recent.shape[1:]))
        self._share = np.ones(nodes)  # each node's MSD over the network's

    def watch(self, rounds: Rounds, first: int) -> tuple[int, int, int]:
        """Look at rounds from `first`, ahead of the estimator, which must learn up to the stop before `review`.

        Returns the stop, and how many rounds and samples before it have a label.
        """
        labels = rounds.d.reshape(-1)
        return watch(self._panel, self._intercept, self._z, rounds.starts, rounds.node, rounds.x, labels, first)

    def _compare(self, w: Floats, response: Response | None = None) -> Reading | None:
        """Against the latest fits. Without a response, as if w had not seen their samples."""
        shared, table = self._work[0, :0], np.zeros((len(w), READING))
        basis, borrowed, jitter, expected, _ = response or Response(None, np.zeros(len(w)), np.zeros(len(w)))
        if basis is not None and not basis.size:
            borrowed = np.zeros(len(w))
        elif basis is not None and basis.shape[1] < len(basis):
            shared = np.zeros((basis.shape[1], len(self._z)))
            shared[:, 1 : self._width - 1] = basis.T
        value, error, floor, variance, count = compare(
            self._panel, self._fits, bool(response), w, shared, borrowed, jitter, self._work, table
        )
        return Reading(Figure(value, error, max(expected, floor)), variance, count, table) if count else None

    def _assess(self, w: Floats, response: Response) -> tuple[Figure | None, Reading | None, bool]:
        """The network's MSD, the reading behind it, and whether the truth has moved or nonsense ended in the window.

        It leaves the fits of the recent samples.
        """
        panel, before = self._panel, Figure(*self._window["before"].tolist())
        solve(panel, True, self._intercept, self._work[0], self._fits)
        whole = self._compare(w, response)
        if whole is None:
            return before if before.error else None, None, False
        figure = blend(before, whole.mean) if before.error else whole.mean
        if np.count_nonzero(panel.older[:, 0, 0]):
            noise = self._fits[:, -1, self._width - 1].copy()
            solve(panel, False, self._intercept, self._work[0], self._fits)
            recent = self._compare(w)  # it errs low, since w has seen those samples
            if recent is not None and recent.mean.value > figure.believable + 4 * recent.mean.error:
                return recent.mean._replace(floor=figure.floor), recent, True
            quieter = self._fits[:, -1, self._width - 1] < noise / _QUIETER
            return figure, whole, bool(np.count_nonzero(quieter & (self._fits[:, 0, 0] > self._width + _QUIETER)))
        return figure, whole, False

    def _look_back(self, w: Floats) -> Figure | None:
        """The MSD of the last review's weights, from the samples since."""
        panel, ahead = self._panel, self._compare(self._panel.frozen)
        if ahead is None:
            return None
        # A random walk adds a third of its squared length to what the next samples find, and w's move shows that.
        walked = _mean_square((w - panel.frozen)[ahead.table[:, WEIGHT] > 0]) / 3
        return ahead.mean._replace(value=ahead.mean.value - walked)

    def _add_lag(self, figure: Figure, earlier: Figure, memories: float) -> Figure:
        """Learn the lag from what the last figure missed.

        Readings while `adrift` are too rare for that, so the earlier weights are the figure. It starts from theory: a
        filter with the time constant τ lags by q τ / 2 behind a walk of variance q a sample.
        """
        window, shortfalls = self._window, self._window["shortfalls"]
        given = Figure(*window["reviewed"].tolist())
        if window["adrift"]:
            value = earlier.value + figure.floor / 2  # noise moves w too, and that was no walk
            lag = min(float(window["adrift"]) * float(window["taken"]) / (2 * max(memories, 1e-3)), 1e150)
            likely = Figure(figure.floor + lag, lag / 4 + 1e-150, figure.floor)
            figure = blend(likely, Figure(value, earlier.error, figure.floor))
            shortfalls[:] = 0
        elif given.error:
            shortfalls[1:] = shortfalls[:-1]
            shortfalls[0] = earlier.value - given.believable, earlier.error
        window["lag"] = lasting([Figure(value, error, 0.0) for value, error in shortfalls.tolist() if error])
        return figure

    def _has_strayed(self, w: Floats) -> bool:
        """Whether w has moved so far that the truth must have, and the window's first samples are out of date."""
        window, moved = self._window, _mean_square((w - self._panel.anchors)[self._panel.node >= 0])
        if moved > _STRAY * window["leash"] > 0:
            window["adrift"] = (moved - 2 * window["leash"]) / max(window["seen"] - window["opened"], 1)
        return bool(window["adrift"])

    def _read(self, w: Floats, response: Response) -> bool:
        """Take the window's figure. Returns whether it is to close."""
        window, (figure, reading, moved) = self._window, self._assess(w, response)
        if not (figure and reading):
            return False
        if earlier := self._look_back(w):
            memories = max(float(reading.table[:, MEMORIES].max()), reading.samples / response.memory)
            figure = self._add_lag(figure, earlier, memories)
        window["reviewed"], msd = figure, figure.believable
        standing, wobble = Figure(*window["standing"].tolist()), (2 * self._width) ** -0.5
        window["standing"] = smooth(standing, figure, wobble) if standing.error and not moved else figure
        if moved:
            window["alarm"] = window["seen"]
        done = moved or window["adrift"] or reading.variance < _PRECISE * msd or reading.samples > _LONGEST
        if done and window["surprise"] <= SURPRISED:
            self._share = self._shares(figure, reading)
        msd += self.lag
        if done or not 0 < window["leash"] < 1.5 * msd:
            window["leash"], self._panel.anchors[:] = msd, w
        return bool(done)

    def review(self, model: Probed) -> None:
        """If `watch` stopped for it: close the window or go on, fill the panel, and sleep or wake."""
        panel, window = self._panel, self._window
        if not window["stopped"]:
            return
        heard = np.arange(len(panel.slot)) if window["all_heard"] else np.flatnonzero(panel.heard)
        used, node, waking = np.count_nonzero(panel.node >= 0), np.maximum(panel.node, 0), bool(window["asleep"])
        done, alarmed = False, window["surprise"] > SURPRISED
        if used:
            panel_w = model.coefficients(node)
            done = self._has_strayed(panel_w) if waking else self._read(panel_w, model.response(node))
            panel.frozen[:] = panel_w
        window["adrift"] *= waking
        if alarmed:
            window["alarm"] = window["seen"]
        silent = window["taken"] > 200 * len(heard) * (window["offered"] / (used or 1) + 1)
        if done or alarmed or (silent and len(heard) > used):
            self._close()
        else:
            panel.older[:] += panel.recent
        panel.recent[:] = 0
        self._fill(model, heard)
        window["credit"] -= len(panel.slot) + (_REVIEW_COST / 3 if waking else _REVIEW_COST + used * self._width**3 / 3)
        self._schedule(len(heard), waking)

    def _fill(self, model: Probed, heard: Indices) -> None:
        panel = self._panel
        waiting, free = heard[panel.slot[heard] < 0], np.flatnonzero(panel.node < 0)
        free = free[: len(waiting)]
        if len(free):
            chosen = waiting[(np.arange(len(free)) * len(waiting) // len(free) + self._window["turn"]) % len(waiting)]
            panel.node[free], panel.slot[chosen] = chosen, free
            panel.frozen[free] = panel.anchors[free] = model.coefficients(chosen)

    def _close(self) -> None:
        panel, window = self._panel, self._window
        panel.slot[panel.node[panel.node >= 0]] = panel.node[:] = -1
        panel.older[:] = panel.origins[:] = panel.usual[:] = panel.heard[:] = 0
        window["before"], window["former"] = window["reviewed"], window["taken"] * (window["alarm"] < window["opened"])
        window["opened"], window["turn"] = window["seen"], window["turn"] + 1
        window["all_heard"] = window["offered"] = window["taken"] = window["surprise"] = 0
        window["looks"] = window["gap"] = 0

    def _schedule(self, senders: int, waking: bool) -> None:
        panel, window, senders = self._panel, self._window, max(senders, 1)
        seen, used = int(window["seen"]), np.count_nonzero(panel.node >= 0)
        calm = seen - int(window["alarm"] if waking else window["opened"])
        rounds = max(min(max(calm, int(window["former"]) // 2) // (2 * senders), 256), 48, 3 * self._width)
        wait = max(rounds * senders, min(senders**2 // 2, 500_000))
        # While there is room, nodes that turn up get into the panel soon.
        if used < min(len(panel.node), len(panel.slot)) and not waking:
            wait = min(wait, seen // 2)
        if waking and window["taken"]:
            window["gap"] = (seen - window["slept"]) / wait
        # After a jump, the reserve pays for readings at growing intervals.
        since, credit = seen - int(window["alarm"]), window["credit"]
        window["asleep"] = not waking and credit < (window["reserve"] if since else 0)
        window["slept"], window["urgent"] = seen, seen + since
        window["due"], window["stopped"] = seen + wait, False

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
        window, reading = self._window, None
        figure, unbroken = Figure(*window["standing"].tolist()), not (window["asleep"] or window["gap"])
        if unbroken and window["offered"] and len(self._share) and self._width - 2 <= _WIDEST_LIVE:
            node = np.maximum(self._panel.node, 0)
            assessed, reading, _ = self._assess(model.coefficients(node), model.response(node))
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
