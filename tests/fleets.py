"""The public sensor fleets, and the two scores by which a regression is judged on them.

Scoring the very next row would reward copying the last target, so both scores predict further ahead.
"""

import csv
from functools import cache
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import NO_TICK, Rounds

FLEETS = ("purpleair_aqs", "purpleair_deq", "ulb_motes")


class Fleet(NamedTuple):
    """Complete rows in order of time. Nodes are numbered by first appearance."""

    nodes: int
    time: np.ndarray
    node: np.ndarray
    x: np.ndarray
    d: np.ndarray

    @property
    def features(self):
        return self.x.shape[1]

    def rows(self, chosen):
        return Fleet(self.nodes, self.time[chosen], self.node[chosen], self.x[chosen], self.d[chosen])

    def rounds(self):
        """Rows of one time make a round, and a node's second row at that time starts another."""
        label, count, members, now = [], 0, set(), None
        for time, node in zip(self.time.tolist(), self.node.tolist(), strict=True):
            if time != now or node in members:
                count, members, now = count + 1, set(), time
            members.add(node)
            label.append(count)
        order = np.lexsort((self.node, label))
        starts = np.searchsorted(label, np.arange(1, count + 2))
        return Rounds(starts, self.node[order], self.x[order], self.d[order, None], np.full(count, NO_TICK))


@cache
def load_fleet(folder, name):
    with (folder / "fleets" / f"{name}.csv").open(newline="") as file:
        rows = sorted((row for row in list(csv.reader(file))[1:] if all(row)), key=lambda row: row[0])
    numbers = {}
    node = np.array([numbers.setdefault(row[1], len(numbers)) for row in rows])
    values = np.array([row[2:] for row in rows], dtype=float)
    time = np.unique([row[0] for row in rows], return_inverse=True)[1]
    return Fleet(len(numbers), time, node, values[:, 1:].copy(), values[:, 0].copy())


class NodeRls:
    """The peer: one recursive least-squares filter per node, with an intercept."""

    def __init__(self, nodes, features, forgetting=0.999):
        self.forgetting = forgetting
        self.w = np.zeros((nodes, features + 1))
        self.inverse = np.tile(1e3 * np.eye(features + 1), (nodes, 1, 1))

    def advance(self, rounds):
        for k, x, d in zip(rounds.node, np.c_[rounds.x, np.ones(len(rounds.x))], rounds.d[:, 0], strict=True):
            gain = self.inverse[k] @ x
            scale = self.forgetting + x @ gain
            self.w[k] += gain * (d - self.w[k] @ x) / scale
            self.inverse[k] = (self.inverse[k] - gain[:, None] * gain / scale) / self.forgetting

    def predict(self, node, x):
        return {"value": (self.w[node, :-1] * x).sum(axis=1) + self.w[node, -1]}


def _errors(model, fleet):
    return model.predict(fleet.node, fleet.x)["value"] - fleet.d


def _root_mean_square(parts):
    return float(np.sqrt(np.mean(np.concatenate(parts) ** 2)))


def block_score(make, fleet):
    """RMSE of predicting each of 50 blocks before learning it, without the block in which a node first appears.

    `make(nodes=, features=)` gives the model.
    """
    model = make(nodes=fleet.nodes, features=fleet.features)
    size, seen, errors = len(fleet.d) // 50, np.zeros(fleet.nodes, bool), []
    for first in range(0, len(fleet.d), size):
        block = fleet.rows(slice(first, first + size))
        errors.append(_errors(model, block)[seen[block.node]])
        seen[block.node] = True
        model.advance(block.rounds())
    return _root_mean_square(errors)


def _hidden_rows(fleet, labels):
    """For each choice of newcomer: its number, and its rows after the first `labels`."""
    for newcomer in range(fleet.nodes):
        own = fleet.node == newcomer
        yield newcomer, own & (np.cumsum(own) > labels)


def newcomer_score(make, fleet, labels):
    """RMSE on a node's later rows when only its first `labels` rows are learnt, pooled over every choice of node."""
    errors = []
    for _, hidden in _hidden_rows(fleet, labels):
        model = make(nodes=fleet.nodes, features=fleet.features)
        model.advance(fleet.rows(~hidden).rounds())
        errors.append(_errors(model, fleet.rows(hidden)))
    return _root_mean_square(errors)


def least_squares_newcomer_score(fleet, labels, *, alone):
    """The newcomer score of least squares on the node alone, or of one model for the whole fleet."""
    x, errors = np.c_[fleet.x, np.ones(len(fleet.d))], []
    for newcomer, hidden in _hidden_rows(fleet, labels):
        used = ~hidden & (fleet.node == newcomer) if alone else ~hidden
        errors.append(x[hidden] @ np.linalg.lstsq(x[used], fleet.d[used])[0] - fleet.d[hidden])
    return _root_mean_square(errors)
