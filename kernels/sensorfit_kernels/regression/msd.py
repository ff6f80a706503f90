"""The MSD without the truth.

An estimator gives the MSD that it expects from noise alone, and a panel of nodes checks that. Their weights w are
frozen, and least squares on their next samples gives an unbiased ŵ with the covariance C, so that

    E ‖w − ŵ‖² = ‖w − w*‖² + tr C

with bias, lag and transients included. A Bayes filter on a grid follows the ratio of the true MSD to the expected one,
so a measurement that is too noisy to say anything changes nothing. Windows close at sample counts. In between, the
current weights are held against the panel's latest samples, which shows a jump at once.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays, Floats, Indices, Rounds
from sensorfit_kernels.jit.linear import add_outer_lower, sweep
from sensorfit_kernels.jit.rows import entry, inner, natural
from sensorfit_kernels.jit.vectors import aligned_zeros, keep_loops_rolled
from sensorfit_kernels.regression.arrays import as_matrix, checked, floats

_PERIODS = 8192, 32768  # the network's samples between two closings, unless it is young, old or large
_LONGEST = 1e9
_WIDEST_LIVE = 40  # features, beyond which solving at each read would cost too much

_LOG_RATIOS = np.arange(-1, 160) / 6
_RATIOS = np.exp(_LOG_RATIOS)
_PRIOR = np.exp(-0.5 * (_LOG_RATIOS / 0.15) ** 2) + 0.08 * np.exp(-0.6 * _LOG_RATIOS) * (_LOG_RATIOS > 0)
_PRIOR /= _PRIOR.sum()
_JUMP = 0.01 / len(_PRIOR)  # the chance of each ratio, whatever it was before

_SCHEDULE = floats("seen", "opened", "due", "turn", "length", "enough")
_DISTANCE, _TRACE, _SQUARES, _EXPECTED = range(4)
"""The rows of a table: ‖w − ŵ‖², tr C, tr C², and the expected MSD."""


class Measured(Protocol):
    def coefficients(self, node: Indices) -> Floats: ...
    def expected_msd(self, node: Indices) -> Floats: ...


class _Panel(NamedTuple):
    """A slot holds one node's samples, as z = [1, x, d] less the first of them."""

    schedule: NDArray[Any]  # one record; a window takes each node's first `length` samples, and waits for `enough`
    node: Indices  # (slots,), like the next; -1 where free
    place: Indices  # the next row of `latest`, or -1 before the first sample
    slot: NDArray[np.int8]  # (nodes,), like the next; -1 outside the panel
    heard: NDArray[np.int8]  # whether it has sent since the last closing
    origins: Floats
    latest: Floats  # (slots, 2 · block, padded): a ring, which passes a block at a time to the window
    windows: Floats  # (slots, width, padded): Σ z zᵀ


@entry
def _watch(panel: _Panel, intercept: bool, columns: tuple[Any, ...], first: int) -> int:
    keep_loops_rolled()
    (starts, node, x, d, refused), (_, _, places, slots, heard, origins, latest, windows) = columns, panel
    schedule, last, block, all_heard = panel.schedule[0], natural(x.shape[1] + 1), latest.shape[1] // 2, False
    for r in range(first, len(starts) - 1):
        start, present = starts[r], _count_labels(d, starts[r], starts[r + 1])
        full = present == len(slots)  # then the panel's rows are known, so the other nodes cost nothing
        for k in range(present if full and not all_heard else 0):
            heard[k] = all_heard = True
        for i in range(len(places) if full else starts[r + 1] - start):
            row = natural(start + (max(panel.node[i], 0) if full else i))
            if d[row] != d[row] or (full and panel.node[i] < 0):
                continue
            heard[natural(node[row])], slot = True, slots[natural(node[row])]
            if slot < 0 or refused[row]:
                continue
            z, origin = latest[slot, max(places[slot], 0)], origins[slot]
            if places[slot] < 0:
                places[slot], origin[last] = 0, intercept * d[row]
                for j in range(x.shape[1]):
                    origin[j + 1] = intercept * x[row, j]
            z[0], z[last], places[slot] = 1.0, d[row] - origin[last], places[slot] + 1
            for j in range(x.shape[1]):
                z[j + 1] = x[row, j] - origin[j + 1]
            if places[slot] == block or places[slot] == 2 * block:
                for j in range(places[slot] - block, places[slot] if windows[slot, 0, 0] < schedule.length else 0):
                    add_outer_lower(windows[slot], latest[slot, j], 1.0)
                places[slot] %= 2 * block
        schedule.seen += present
        if schedule.seen > schedule.due:
            return r + 1
    return len(starts) - 1


@inner
def _count_labels(d: Floats, first: int, stop: int) -> int:
    count = 0
    for row in range(natural(first), stop):
        count += d[row] == d[row]
    return count


@entry
def _compare(sums: Floats, least: int, intercept: bool, w: Floats, a: Floats, out: Floats) -> None:
    """For each slot's Σ z zᵀ, write a column of the table, unless the samples are too few or do not vary."""
    keep_loops_rolled()
    last = len(a) - 1
    for slot in range(len(sums)):
        gram, freedom = sums[slot], sums[slot, 0, 0]
        if freedom < least:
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
        distance = trace = squares = 0.0
        for i in range(1, last):
            distance += (w[slot, i - 1] - a[i, last]) ** 2 if a[i, i] else 0.0
            trace -= noise * a[i, i]
            for j in range(1, last):
                squares += (noise * a[i, j]) ** 2
        varied = gram[last, last] - gram[last, 0] ** 2 / gram[0, 0] > 1e-11 * gram[last, last]
        if varied and squares > 0 and distance + trace < 1e100 and 1e-100 * trace < expected < 1e100 * trace:
            out[_DISTANCE, slot], out[_TRACE, slot] = distance, trace
            out[_SQUARES, slot], out[_EXPECTED, slot] = squares, expected


def _updated(belief: Floats, table: Floats, tolerance: float) -> Floats:
    """Bayes' rule. The mean distance is about log-normal, and may miss the MSD by a further share, `tolerance`."""
    # Equal weights keep the mean unbiased. Only a node far noisier than most, as after a wild sample, gets less.
    weight = np.minimum(3 * np.sort(table[_TRACE])[(table.shape[1] - 1) // 2] / table[_TRACE], 1) ** 2
    weight /= weight.sum()
    distance, trace, _, expected = (table @ weight).tolist()
    msd, squares = _RATIOS * (expected / trace), float(table[_SQUARES] @ (weight / trace) ** 2)
    whole = 1 + msd
    variance = (2 * squares + msd * (4 * squares + tolerance**2 * msd)) / (whole * whole)
    misses = np.log(max(distance / trace, 0.25) / whole) + variance / 2
    surprise = misses * misses / variance
    posterior: Floats = belief * np.exp((surprise.min() - surprise) / 2) / np.sqrt(variance)
    posterior /= posterior.sum()
    return posterior


def _median(belief: Floats) -> float:
    return math.exp(np.interp(0.5, belief.cumsum() - belief / 2, _LOG_RATIOS))


class Deviation:
    def __init__(self, nodes: int, features: int, intercept: bool) -> None:
        width, self._intercept = features + 2, bool(intercept)
        slots, self._block = min(max(2600 // width**2, 2), 32), max(32, 3 * width // 2)
        marks = np.full(slots, -1), np.full(slots, -1), np.full(nodes, -1, np.int8), np.zeros(nodes, np.int8)
        tables = (aligned_zeros(slots * rows, width).reshape(slots, rows, -1) for rows in (2 * self._block, width))
        self._panel = _Panel(np.zeros(1, _SCHEDULE), *marks, np.zeros((slots, width)), *tables)
        self._panel.schedule["length"] = self._panel.schedule["enough"] = _LONGEST
        self._frozen = np.zeros((slots, features + 1))  # w, and then its expected MSD
        self._belief, self._work = _PRIOR.copy(), aligned_zeros(width, width)
        self._share = np.ones(nodes)  # each node's part in the MSD beyond the expected one
        self.unit_excess: float | None = None  # that MSD for a share of 1, until the weights change

    def watch(self, rounds: Rounds, refused: NDArray[np.uint8], first: int) -> int:
        """Look at rounds from `first`, and return the stop up to which the estimator must learn before `review`."""
        self.unit_excess = None
        return _watch(self._panel, self._intercept, (*rounds[:3], rounds.d.reshape(-1), refused), first)

    def _measure(self, sums: Floats, weights: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """A column for each slot that can be read, and which those are."""
        table = np.zeros((4, len(sums)))
        _compare(sums, self._block, self._intercept, weights, self._work, table)
        read = table[_EXPECTED] > 0
        return table.compress(read, axis=1), read

    def review(self, model: Measured) -> None:
        """If `watch` stopped for it: close the windows that hold enough samples, and pass their slots on."""
        panel, schedule = self._panel, self._panel.schedule[0]
        if schedule["seen"] <= schedule["due"]:
            return
        heard, counts = np.flatnonzero(panel.heard), panel.windows[:, 0, 0].copy()
        if counts.any():
            with np.errstate(all="ignore"):
                self._close_windows(model, counts, (schedule["seen"] - schedule["opened"]) / max(len(heard), 1))
        self._release((counts > 0) | (panel.heard[panel.node] == 0))
        waiting, free = heard[panel.slot[heard] < 0], np.flatnonzero(panel.node < 0)
        if len(free := free[: len(waiting)]):
            chosen = waiting[(np.arange(len(free)) * len(waiting) // len(free) + int(schedule["turn"])) % len(waiting)]
            weights = model.coefficients(chosen)
            weights[:, -1] = model.expected_msd(chosen)
            panel.node[free], panel.slot[chosen], self._frozen[free] = (
                chosen,
                free,
                np.where(np.isfinite(weights), weights, 0),
            )
        seen, least = schedule["seen"], self._block * len(heard)
        shortest, longest = (period * min(max(seen / 2**18, 1), 8) for period in _PERIODS)
        period = min(max(schedule["enough"] * len(heard), shortest, 4 * least), max(longest, 8 * least), seen // 2)
        schedule["opened"], schedule["due"], schedule["turn"] = seen, seen + max(period, least), schedule["turn"] + 1
        panel.heard[:] = 0

    def _close_windows(self, model: Measured, counts: Floats, rounds: float) -> None:
        schedule, (table, read) = self._panel.schedule[0], self._measure(self._panel.windows, self._frozen)
        if not read.any():
            return
        node, counts, expected = self._panel.node[read], counts[read], table[_EXPECTED].mean()
        # A truth that wanders adds a third of its squared walk to the distance. How far w has moved shows that.
        moved = np.square(model.coefficients(node) - self._frozen[read])[:, :-1].sum() / len(node) - 2 * expected
        table[_DISTANCE] -= np.fmin(max(moved, 0) * np.minimum(counts / rounds, 1) / 3, 0.8 * table[_DISTANCE])
        novelty = max(1 - schedule["opened"] / schedule["seen"], 0.05)  # a young estimator changes fast
        belief = (1 - novelty) * np.convolve(self._belief, [0.2, 0.6, 0.2], "same") + novelty * _PRIOR
        self._belief = _updated(belief, table, 0.25)
        if (ratio := _median(self._belief)) > 1.1:
            self._apportion(node, table, (ratio - 1) * expected)
        # A longer window would add more of the truth's wandering than it would take off the noise.
        schedule["enough"] = min(2 * (table[_TRACE] * counts).mean() / (ratio * expected) + 1, _LONGEST)
        calm = min(ratio * expected * rounds / (4 * moved), _LONGEST) if moved > 0 else _LONGEST
        schedule["length"] = max(schedule["enough"], calm)

    def _apportion(self, node: Indices, table: Floats, excess: float) -> None:
        """One node's window is noisy, so it moves that node's share only as far as it is believable."""
        distance, trace, squares, expected = table
        found, before = (distance - trace - expected) / excess, self._share[node]
        error = np.sqrt(squares / trace * np.maximum(4 * distance - 2 * trace, 2 * trace)) / excess
        spread = np.maximum(before / 2, np.abs(found - before) - 2 * error)
        after = before + (spread / np.hypot(spread, error)) ** 2 * (found - before)
        self._share[node] = np.clip(after, 0.01, len(self._share))

    def _release(self, slots: NDArray[np.bool_]) -> None:
        panel = self._panel
        panel.slot[panel.node[slots & (panel.node >= 0)]] = panel.node[slots] = panel.place[slots] = -1
        panel.windows[slots] = panel.latest[slots] = panel.origins[slots] = self._frozen[slots] = 0

    def _excess(self, model: Measured, node: Indices, expected: Floats) -> float:
        """The MSD of the panel's nodes beyond the expected one.

        Their weights have seen the latest samples, so those count loosely.
        """
        latest, ratio, known = self._panel.latest, _median(self._belief), expected[expected > 0]
        if not len(known):
            return 0.0
        if len(self._work) - 2 <= _WIDEST_LIVE and np.count_nonzero(latest[:, self._block - 1, 0]):
            weights, latest = model.coefficients(node), latest[self._panel.slot[node]]
            weights[:, -1] = expected
            table = self._measure(latest.transpose(0, 2, 1) @ latest, weights)[0]
            distance, trace, _, floor = table.sum(axis=1).tolist()
            if max(distance - trace, ratio * floor) > trace / 2:  # or they could not tell
                ratio = _median(_updated(self._belief + _JUMP, table, 0.6))
        return (ratio - 1) * float(known.sum()) / len(known)

    def nodes(self, model: Measured, node: Indices) -> Floats:
        """Each of these nodes' ‖w − w*‖²; NaN where it cannot be given."""
        if not len(node):
            return np.zeros(0)
        if self.unit_excess is None:
            panel = self._panel.node[self._panel.node >= 0]
            expected = model.expected_msd(np.concatenate([node, panel]))
            self.unit_excess = self._excess(model, panel, expected[len(node) :]) * len(self._share) / self._share.sum()
            expected = expected[: len(node)]
        else:
            expected = model.expected_msd(node)
        return np.asarray(np.maximum(expected + self.unit_excess * self._share[node], expected / 2))

    def network(self, model: Measured) -> float:
        msd = self.nodes(model, np.arange(len(self._share)))
        msd = msd[msd == msd]
        return float(msd.sum()) / len(msd) if len(msd) else math.nan

    def add_nodes(self, count: int) -> None:
        slot, heard, self.unit_excess = self._panel.slot, self._panel.heard, None
        slot, heard = np.append(slot, np.full(count, -1, np.int8)), np.append(heard, np.zeros(count, np.int8))
        self._panel, self._share = self._panel._replace(slot=slot, heard=heard), np.append(self._share, np.ones(count))

    def rearranged(self, rows: Indices, columns: Indices) -> "Deviation":
        """New row i continues old row `rows[i]`, or starts afresh where that is -1. So does each feature."""
        if not np.array_equal(columns, np.arange(len(self._work) - 2)):
            return Deviation(len(rows), len(columns), self._intercept)
        self.unit_excess = None
        self._release(~np.isin(self._panel.node, rows))
        slot, heard = np.append(self._panel.slot, np.int8(-1))[rows], np.append(self._panel.heard, np.int8(0))[rows]
        self._panel, self._share = self._panel._replace(slot=slot, heard=heard), np.append(self._share, 1.0)[rows]
        self._panel.node[slot[slot >= 0]] = np.flatnonzero(slot >= 0)
        return self

    def state(self) -> Arrays:
        """All of it is working state."""
        arrays = self._panel._asdict() | {"schedule": as_matrix(self._panel.schedule), "frozen": self._frozen}
        arrays |= {"belief": self._belief, "share": self._share}
        return {f"msd.{name}": array for name, array in arrays.items() if name != "slot"}

    def load(self, state: Arrays) -> None:
        """Into a new one."""
        for name, array in self.state().items():
            array[...] = checked(state, name, *array.shape)
        _, node, place, slot, *_ = self._panel
        if min(node.min(), place.min()) < -1 or node.max() >= len(slot) or place.max() >= 2 * self._block:
            raise ValueError("msd.node or msd.place is out of range")
        slot[node[node >= 0]] = np.flatnonzero(node >= 0)
