"""Which row holds which source, and with which sign: alike on all nodes, and reference m's source in row m.

No step can swap two rows, so this is an assignment problem. A new order must beat the old by a margin, or outputs
would flicker between rows.
"""

import math

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.matrices import LEAF, dot
from sensorfit_kernels.iva.references import Targets
from sensorfit_kernels.jit.compiling import kernel


@kernel
def assign(affinity: Floats) -> Indices:
    """The column for each row that gives the greatest total: the Hungarian method, by shortest augmenting paths."""
    size = len(affinity)
    row_price, column_price, slack = np.zeros(size), np.zeros(size + 1), np.empty(size + 1)
    owner, previous, reached = np.empty(size + 1, np.int64), np.empty(size + 1, np.int64), np.empty(size + 1, np.int64)
    for j in range(size):
        owner[j] = -1
    for new_row in range(size):
        for j in range(size + 1):
            slack[j], reached[j], previous[j] = math.inf, 0, size
        column = size  # a spare column, from which the new row sets out
        owner[column] = new_row
        while owner[column] >= 0:
            reached[column], row, nearest = 1, owner[column], -1
            for j in range(size):
                if not reached[j]:
                    cost = -affinity[row, j] - row_price[row] - column_price[j]
                    if cost < slack[j]:
                        slack[j], previous[j] = cost, column
                    if nearest < 0 or slack[j] < slack[nearest]:
                        nearest = j
            distance = slack[nearest]
            for j in range(size + 1):
                if reached[j]:
                    row_price[owner[j]] += distance
                    column_price[j] -= distance
                else:
                    slack[j] -= distance
            column = nearest
        while column != size:
            owner[column] = owner[previous[column]]
            column = previous[column]
    columns = np.empty(size, np.int64)
    for j in range(size):
        columns[owner[j]] = j
    return columns


@kernel(**LEAF)
def _add_likeness(correlations: Floats, envelopes: Floats, order: Indices, k: int, stop: int, affinity: Floats) -> None:
    """Add how much each of node k's outputs resembles what the other nodes before `stop` hold in each row."""
    for other in range(stop):
        if other != k:
            for n in range(len(affinity)):
                linear, envelope = correlations[other, k, order[other, n]], envelopes[other, k, order[other, n]]
                for j in range(len(affinity)):
                    affinity[n, j] += linear[j] * linear[j] + max(envelope[j], 0.0) * envelope[j]


@kernel(**LEAF)
def _add_references(w: Floats, targets: Targets, k: int, affinity: Floats) -> None:
    for m in range(targets.reach.shape[1]):
        for j in range(len(affinity)):
            for i in range(2):
                similarity = dot(w[k, j], targets.vectors[k, m, i])
                affinity[m, j] += targets.significant[k, m] * similarity * similarity


@kernel(**LEAF)
def _total(affinity: Floats, columns: Indices) -> float:
    total = 0.0
    for n in range(len(columns)):
        total += affinity[n, columns[n]]
    return total


@kernel
def _unchanged(nodes: int, sources: int) -> Indices:
    order = np.empty((nodes, sources), np.int64)
    for k in range(nodes):
        for n in range(sources):
            order[k, n] = n
    return order


@kernel
def _match_nodes(w: Floats, correlations: Floats, envelopes: Floats, targets: Targets, margin: float) -> Indices:
    nodes, sources = w.shape[:2]
    # Rebuilding node by node catches two camps, each of which agrees within itself.
    old, order, gain = _unchanged(nodes, sources), _unchanged(nodes, sources), 0.0
    for k in range(1, nodes):
        before, after = np.zeros((sources, sources)), np.zeros((sources, sources))
        _add_likeness(correlations, envelopes, old, k, k, before)
        _add_likeness(correlations, envelopes, order, k, k, after)
        best = assign(after)
        gain += _total(after, best) - _total(before, old[k])
        for n in range(sources):
            order[k, n] = best[n]
    order = order if gain > margin else old
    for k in range(nodes):
        affinity = np.zeros((sources, sources))
        _add_likeness(correlations, envelopes, order, k, nodes, affinity)
        _add_references(w, targets, k, affinity)
        best = assign(affinity)
        if _total(affinity, best) > _total(affinity, order[k]) + margin:
            for n in range(sources):
                order[k, n] = best[n]
    return order


@kernel
def _match_references(w: Floats, targets: Targets, order: Indices) -> None:
    """Move the rows of all nodes together. Rows that few nodes can fill go last."""
    nodes, sources = order.shape
    affinity = np.zeros((sources, sources))
    for k in range(nodes):
        own = np.zeros((sources, sources))
        _add_references(w, targets, k, own)
        for j in range(sources):
            empty = dot(w[k, order[k, j]], w[k, order[k, j]]) == 0
            for n in range(sources):
                affinity[n, j] += own[n, order[k, j]] / nodes + 1e-5 * empty * n / sources + 1e-13 * (n == j)
    best, gain, change = assign(affinity), 0.0, 0.0
    for n in range(sources):
        gain += affinity[n, best[n]] - affinity[n, n]
        change += abs(affinity[n, best[n]] - affinity[n, n]) * (n < targets.reach.shape[1])
    if gain > 0.1 * change + 1e-9:
        moved = np.empty(sources, np.int64)
        for k in range(nodes):
            for n in range(sources):
                moved[n] = order[k, best[n]]
            for n in range(sources):
                order[k, n] = moved[n]


@kernel
def align(
    w: Floats, correlations: Floats, envelopes: Floats, targets: Targets, count: Floats, starting: bool
) -> tuple[bool, Indices, Floats]:
    """Whether anything should change, the old row for each new one, and its sign; both are (nodes, sources).

    A referenced row takes its reference's sign. The others take that of the nodes before, but only while `starting`.
    """
    nodes, sources = w.shape[:2]
    most = 1.0
    for k in range(nodes):
        most = max(most, count[k])
    order = _match_nodes(w, correlations, envelopes, targets, 0.02 + 4 * nodes / most)
    _match_references(w, targets, order)
    signs, changed = np.empty((nodes, sources)), False
    for k in range(nodes):
        for n in range(sources):
            agreement, noise = 0.0, 3 / math.sqrt(count[k])
            if n < targets.reach.shape[1]:
                agreement = dot(w[k, order[k, n]], targets.vectors[k, n, 0])
            elif starting:
                for other in range(k):
                    agreement += signs[other, n] * correlations[other, k, order[other, n], order[k, n]] / k
            signs[k, n] = -1.0 if agreement < -noise else 1.0
            changed |= signs[k, n] < 0 or order[k, n] != n
    return changed, order, signs
