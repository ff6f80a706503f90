"""The MSD without the truth.

An estimator gives the MSD that it expects from noise alone, and a panel of nodes checks that. Their weights w are
frozen, and least squares on their next samples gives an unbiased ŵ with the covariance C, so that

    E ‖w − ŵ‖² = ‖w − w*‖² + tr C

with bias, lag and transients included. A Bayes filter on a grid follows the ratio of the true MSD to the expected one.
So a measurement that is too noisy to say anything changes nothing. Windows close at sample counts. Between those, the
current weights are held against the panel's latest samples, which shows a jump at once.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays, Floats, Indices, Rounds
from sensorfit_kernels.jit.linear import add_outer_lower, sweep
from sensorfit_kernels.jit.rows import entry, inline, natural
from sensorfit_kernels.jit.vectors import aligned_zeros, keep_loops_rolled
from sensorfit_kernels.regression.arrays import as_matrix, checked, floats

Codes = NDArray[np.uint8]

_PERIODS = 8192, 32768  # samples of the network between two closings, unless it has many nodes
_LONGEST = 1e9
_WIDEST_LIVE = 40  # features, beyond which solving at each read would cost too much

_LOG_RATIOS = np.arange(-3, 160) / 6
_RATIOS = np.exp(_LOG_RATIOS)
_PRIOR = np.exp(-0.5 * (_LOG_RATIOS / 0.15) ** 2) + 0.03 * np.exp(-_LOG_RATIOS / 2) * (_LOG_RATIOS > 0)
_PRIOR /= _PRIOR.sum()

_SCHEDULE = floats("seen", "opened", "due", "turn", "length")
_WINDOW, _LAST, _CURRENT = range(3)
_DISTANCE, _FROZEN, _TRACE, _SQUARES, _EXPECTED = range(5)
"""The rows of a table: ‖w − ŵ‖² of the current and of the frozen w, tr C, tr C², and the expected MSD."""


class Measured(Protocol):
    def coefficients(self, node: Indices) -> Floats: ...

    def expected_msd(self, node: Indices) -> Floats:
        """By the estimator's own account. NaN for a node that is to be left out."""


class _Panel(NamedTuple):
    schedule: NDArray[Any]  # one record; a window takes each node's first `length` samples
    node: Indices  # (slots,), -1 where free
    slot: NDArray[np.int8]  # (nodes,), -1 outside the panel
    heard: NDArray[np.int8]  # (nodes,): whether it has sent since the last closing
    origins: Floats  # (slots + 1, padded); the last row is scratch
    sums: Floats  # (slots, 3, width, padded): Σ z zᵀ for z = [1, x, d] less the origin, of the window and of two blocks


@inline
def _block(width: int) -> int:
    return max(32, 2 * width)


@inline
def _take(panel: _Panel, slot: int, intercept: bool, x: Floats, row: int, d: float) -> None:
    origin, z, sums, last = panel.origins[slot], panel.origins[len(panel.node)], panel.sums[slot], x.shape[1] + 1
    z[0], z[last] = 1.0, d
    for i in range(1, last):
        z[i] = x[row, i - 1]
    for i in range(1, last + 1):
        if not origin[0]:
            origin[i] = intercept * z[i]
        z[i] -= origin[i]
    origin[0] = 1.0
    add_outer_lower(sums[_CURRENT], z, 1.0)
    if sums[_CURRENT, 0, 0] >= _block(last + 1):
        wanted = sums[_WINDOW, 0, 0] < panel.schedule[0].length
        for i in range(last + 1):
            for j in range(i + 1):
                sums[_WINDOW, i, j] += sums[_CURRENT, i, j] if wanted else 0.0
                sums[_LAST, i, j], sums[_CURRENT, i, j] = sums[_CURRENT, i, j], 0.0


@entry
def _watch(
    panel: _Panel, intercept: bool, starts: Indices, node: Indices, x: Floats, d: Floats, refused: Codes, first: int
) -> int:
    keep_loops_rolled()
    schedule, all_heard = panel.schedule[0], False
    for r in range(first, len(starts) - 1):
        start, count = starts[r], starts[r + 1] - starts[r]
        present = _count_labels(d[start : start + count])
        full = present == len(panel.slot)  # then the panel's rows are known, so the other nodes cost nothing
        for k in range(present if full and not all_heard else 0):
            panel.heard[k] = all_heard = True
        for i in range(len(panel.node) if full else count):
            row = natural(start + (panel.node[i] if full else i))
            if not (full and panel.node[i] < 0) and d[row] == d[row]:
                panel.heard[node[row]] = True
                if panel.slot[node[row]] >= 0 and not refused[row]:
                    _take(panel, panel.slot[node[row]], intercept, x, row, d[row])
        schedule.seen += present
        if schedule.seen > schedule.due:
            return r + 1
    return len(starts) - 1


@inline
def _count_labels(d: Floats) -> int:
    count = 0
    for i in range(len(d)):
        count += d[i] == d[i]
    return count


@entry
def _compare(sums: Floats, intercept: bool, w: Floats, frozen: Floats, a: Floats, out: Floats) -> None:
    """For each slot's Σ z zᵀ, write a column of the table, unless the samples are too few or do not vary."""
    keep_loops_rolled()
    last = len(a) - 1
    for slot in range(len(sums)):
        gram, freedom = sums[slot], sums[slot, 0, 0]
        if freedom < _block(last + 1):
            continue
        for i in range(last + 1):
            for j in range(i + 1):
                a[i, j] = a[j, i] = gram[i, j]
        for i in range(last):
            if (i or intercept) and a[i, i] > 1e-11 * gram[i, i] + 1e-250:
                sweep(a, i)
                freedom -= 1
            else:
                for j in range(last + 1):
                    a[i, j] = a[j, i] = 0.0
        noise, expected = max(a[last, last], 1e-14 * gram[last, last]) / freedom, w[slot, last - 1]
        distance = earlier = trace = squares = 0.0
        for i in range(1, last):
            distance += (w[slot, i - 1] - a[i, last]) ** 2 if a[i, i] else 0.0
            earlier += (frozen[slot, i - 1] - a[i, last]) ** 2 if a[i, i] else 0.0
            trace -= noise * a[i, i]
            for j in range(1, last):
                squares += (noise * a[i, j]) ** 2
        varied = gram[last, last] - gram[last, 0] ** 2 / gram[0, 0] > 1e-11 * gram[last, last]
        if varied and squares > 0 and distance + earlier + trace < 1e100 and expected < 1e100 * trace:
            out[_DISTANCE, slot], out[_FROZEN, slot], out[_TRACE, slot] = distance, earlier, trace
            out[_SQUARES, slot], out[_EXPECTED, slot] = squares, expected


def _updated(belief: Floats, table: Floats, tolerance: float) -> Floats:
    """Bayes' rule. The mean distance is about log-normal, and may miss the MSD by a further share, `tolerance`."""
    # Equal weights keep the mean unbiased. Only a node far noisier than most, as after a wild sample, gets less.
    weight = np.minimum(3 * np.sort(table[_TRACE])[(table.shape[1] - 1) // 2] / table[_TRACE], 1) ** 2
    weight /= weight.sum()
    distance, _, trace, _, expected = (table @ weight).tolist()
    msd, squares = _RATIOS * (expected / trace), float(table[_SQUARES] @ weight**2) / trace**2
    variance = (squares * (2 + 4 * msd) + (tolerance * msd) ** 2) / (1 + msd) ** 2
    misses = math.log(max(distance / trace, 0.25)) - np.log1p(msd) + variance / 2
    evidence = -0.5 * (misses**2 / variance + np.log(variance))
    posterior: Floats = belief * np.exp(evidence - evidence.max())
    return posterior / posterior.sum()


def _median(belief: Floats) -> float:
    return math.exp(np.interp(0.5, belief.cumsum() - belief / 2, _LOG_RATIOS))


class Deviation:
    def __init__(self, nodes: int, features: int, intercept: bool) -> None:
        width = features + 2
        slots, self._intercept = min(max(2600 // width**2, 2), 32), bool(intercept)
        sums = aligned_zeros(3 * slots * width, width).reshape(slots, 3, width, -1)
        marks = np.full(nodes, -1, np.int8), np.zeros(nodes, np.int8)
        self._panel = _Panel(np.zeros(1, _SCHEDULE), np.full(slots, -1), *marks, aligned_zeros(slots + 1, width), sums)
        self._panel.schedule["length"] = _LONGEST
        self._frozen = np.zeros((slots, features + 1))  # w, and then its expected MSD
        self._belief = _PRIOR.copy()
        self._share = np.ones(nodes)  # each node's part in the MSD beyond the expected one
        self._work = aligned_zeros(width, width)

    def watch(self, rounds: Rounds, refused: Codes, first: int) -> int:
        """Look at rounds from `first`, and return the stop up to which the estimator must learn before `review`."""
        starts, node, x, d, _ = rounds
        return _watch(self._panel, self._intercept, starts, node, x, d.reshape(-1), refused, first)

    def _weights(self, model: Measured, node: Indices) -> Floats:
        weights = model.coefficients(node)
        weights[:, -1] = model.expected_msd(node)
        return np.nan_to_num(weights, copy=False, posinf=0, neginf=0)

    def _measure(self, sums: Floats, weights: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """A column for each slot that can be read, and which those are."""
        table = np.zeros((5, len(sums)))
        _compare(sums, self._intercept, weights, self._frozen, self._work, table)
        read = table[_EXPECTED] > 0
        return table[:, read], read

    def _assess(self, weights: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The belief about these weights of the panel, and the windows' columns and slots behind it."""
        panel, schedule, belief = self._panel, self._panel.schedule[0], self._belief
        table, read = self._measure(panel.sums[:, _WINDOW].copy(), weights)
        if read.any():
            # A truth that wanders adds a third of its squared walk to the distance. How far w has moved shows that.
            moved = np.square(weights[read, :-1] - self._frozen[read, :-1]).sum(axis=1) - 2 * table[_EXPECTED]
            period = (schedule["seen"] - schedule["opened"]) / max(np.count_nonzero(panel.heard), 1)
            walked = max(moved.mean(), 0) * np.minimum(panel.sums[read, _WINDOW, 0, 0] / max(period, 1), 1) / 3
            table[_FROZEN] -= np.fmin(walked, 0.8 * table[_FROZEN])
            # Weights that still converge have left the frozen ones behind. Having seen the samples gains them 2 tr C at most.
            converging = (table[_DISTANCE] + 2 * table[_TRACE]).sum() < table[_FROZEN].sum()
            table[_DISTANCE] = table[_DISTANCE] + table[_TRACE] if converging else table[_FROZEN]
            if not converging:
                table[_EXPECTED] = np.where(self._frozen[read, -1] > 0, self._frozen[read, -1], table[_EXPECTED])
            belief = _updated(0.9 * np.convolve(belief, [0.2, 0.6, 0.2], "same") + 0.1 * _PRIOR, table, 0.25)
        # The weights have seen the latest samples too, so these can show only that they are far off.
        latest = self._measure(panel.sums[:, _LAST] + panel.sums[:, _CURRENT], weights)[0]
        if (latest[_DISTANCE] - latest[_TRACE]).sum() > 2 * _median(belief) * latest[_EXPECTED].sum():
            belief = _updated(belief + 1e-3 * _PRIOR, latest, 0.25)
        return belief, table, read

    def review(self, model: Measured) -> None:
        """If `watch` stopped for it: close the windows that hold enough samples, and pass their slots on."""
        panel, schedule = self._panel, self._panel.schedule[0]
        if schedule["seen"] <= schedule["due"]:
            return
        heard, counts = np.flatnonzero(panel.heard), panel.sums[:, _WINDOW, 0, 0].copy()
        if counts.any():
            self._close_windows(model, counts)
        self._release((counts > 0) | (panel.node < 0) | (panel.heard[panel.node] == 0))
        waiting, free = heard[panel.slot[heard] < 0], np.flatnonzero(panel.node < 0)
        if len(free := free[: len(waiting)]):
            chosen = waiting[(np.arange(len(free)) * len(waiting) // len(free) + int(schedule["turn"])) % len(waiting)]
            panel.node[free], panel.slot[chosen], self._frozen[free] = chosen, free, self._weights(model, chosen)
        seen, senders, block = int(schedule["seen"]), len(heard), max(32, 2 * len(self._work))
        period = min(max(schedule["length"] * senders, _PERIODS[0], 4 * block * senders), seen // 2)
        period = max(min(period, max(_PERIODS[1], 8 * block * senders)), block * senders)
        schedule["opened"], schedule["due"], schedule["turn"] = seen, seen + period, schedule["turn"] + 1
        panel.heard[:] = 0

    def _close_windows(self, model: Measured, counts: Floats) -> None:
        panel, schedule = self._panel, self._panel.schedule[0]
        self._belief, table, read = self._assess(self._weights(model, np.maximum(panel.node, 0)))
        if read.any():
            ratio, expected = _median(self._belief), table[_EXPECTED].mean()
            if ratio > 1:
                self._apportion(panel.node[read], table, (ratio - 1) * expected)
            # A longer window would add more of the truth's wandering than it would take off the noise.
            schedule["length"] = min(2 * (table[_TRACE] * counts[read]).mean() / (ratio * expected) + 1, _LONGEST)

    def _apportion(self, node: Indices, table: Floats, excess: float) -> None:
        """One node's window is noisy, so it moves that node's share only as far as it is believable."""
        distance, _, trace, squares, expected = table
        found, before = (distance - trace - expected) / excess, self._share[node]
        error = np.sqrt(squares / trace * np.maximum(4 * distance - 2 * trace, 2 * trace)) / excess
        spread = np.maximum(before / 2, np.abs(found - before) - 2 * error)
        after = before + (spread / np.hypot(spread, error)) ** 2 * (found - before)
        self._share[node] = np.clip(after, 0.01, len(self._share))

    def _release(self, slots: NDArray[np.bool_]) -> None:
        panel = self._panel
        panel.slot[panel.node[slots & (panel.node >= 0)]] = panel.node[slots] = -1
        panel.sums[slots] = panel.origins[:-1][slots] = self._frozen[slots] = 0

    def _excess(self, model: Measured) -> float:
        """The mean MSD beyond the expected one."""
        node = self._panel.node
        if node.max() < 0:
            return 0.0
        weights = self._weights(model, np.maximum(node, 0))
        live = len(self._work) - 2 <= _WIDEST_LIVE and self._panel.sums[:, _WINDOW, 0, 0].any()
        belief = self._assess(weights)[0] if live else self._belief
        expected = weights[(node >= 0) & (weights[:, -1] > 0), -1]
        return (_median(belief) - 1) * float(expected.mean()) if len(expected) else 0.0

    def nodes(self, model: Measured, node: Indices) -> Floats:
        """Each of these nodes' ‖w − w*‖²; NaN where it cannot be given."""
        expected = model.expected_msd(node)
        if not len(node):
            return expected
        return np.maximum(expected + self._excess(model) * self._share[node] / self._share.mean(), expected / 2)

    def network(self, model: Measured) -> float:
        msd = self.nodes(model, np.arange(len(self._share)))
        msd = msd[msd == msd]
        return float(msd.mean()) if len(msd) else math.nan

    def add_nodes(self, count: int) -> None:
        slot, heard = (np.append(old, np.full(count, new, np.int8)) for old, new in self._marks())
        self._panel, self._share = self._panel._replace(slot=slot, heard=heard), np.append(self._share, np.ones(count))

    def _marks(self) -> list[tuple[NDArray[np.int8], int]]:
        return [(self._panel.slot, -1), (self._panel.heard, 0)]

    def rearranged(self, rows: Indices, columns: Indices) -> "Deviation":
        """New row i continues old row `rows[i]`, or starts afresh where that is -1. So does each feature."""
        if not np.array_equal(columns, np.arange(len(self._work) - 2)):
            return Deviation(len(rows), len(columns), self._intercept)
        self._release(~np.isin(self._panel.node, rows))
        slot, heard = (np.append(old, np.int8(new))[rows] for old, new in self._marks())
        self._panel, self._share = self._panel._replace(slot=slot, heard=heard), np.append(self._share, 1.0)[rows]
        self._panel.node[slot[slot >= 0]] = np.flatnonzero(slot >= 0)
        return self

    def state(self) -> Arrays:
        """All of it is working state."""
        panel = self._panel
        arrays = {"schedule": as_matrix(panel.schedule), "node": panel.node, "heard": panel.heard, "sums": panel.sums}
        arrays |= {"origins": panel.origins[:-1], "frozen": self._frozen, "belief": self._belief, "share": self._share}
        return {f"msd.{name}": array for name, array in arrays.items()}

    def load(self, state: Arrays) -> None:
        """Into a new one."""
        for name, array in self.state().items():
            array[...] = checked(state, name, *array.shape)
        node, slot = self._panel.node, self._panel.slot
        if not -1 <= node.min() <= node.max() < len(slot):
            raise ValueError("msd.node names a node that the network does not have")
        slot[:] = -1
        slot[node[node >= 0]] = np.flatnonzero(node >= 0)
