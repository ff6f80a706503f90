"""The network's first samples, which arrive before there is anything to judge them by.

They are kept as rows [node, x, d]. At each refresh the nodes are built from them anew, without those that hindsight
shows to be wild.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Rounds
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import add_outer_lower
from sensorfit_kernels.pooled.refit import FAR
from sensorfit_kernels.pooled.survey import middle
from sensorfit_kernels.pooled.tables import NODE, ORIGIN, Nodes

OPENING_SAMPLES = 64
_FEWEST = 5  # samples, below which none is called wild
_BLANK = np.zeros(1, NODE)


def as_rows(rounds: Rounds) -> Floats:
    rows = np.concatenate((rounds.node[:, None], rounds.x, rounds.d), axis=1)
    return np.asarray(rows[rows[:, -1] == rows[:, -1]])


@kernel(_nrt=False)
def _find_wild(rows: Floats, scratch: Floats, far_labels: Floats, wild: Floats) -> None:
    """Mark, in the zeros of `wild`, the rows with a value far from its column's median."""
    for i in range(1, rows.shape[1]):
        for row in range(len(rows)):
            scratch[row] = rows[row, i]
        centre, count = middle(scratch, len(rows)), 0
        for row in range(len(rows)):  # over the values that differ at all, so that a rare but regular one is not wild
            scratch[count] = abs(rows[row, i] - centre)
            count += scratch[count] > 0
        limit, is_label = 1.5 * FAR * middle(scratch, count), i == rows.shape[1] - 1
        for row in range(len(rows) * is_label):
            far_labels[int(rows[row, 0])] += 1 if abs(rows[row, i] - centre) > limit else -1
        # Far labels that are most of a node's are its habit, and the fleet will judge it as a whole.
        for row in range(len(rows)):
            wild[row] += abs(rows[row, i] - centre) > limit and far_labels[int(rows[row, 0])] < 2


@kernel(_nrt=False)
def _accumulate(rows: Floats, wild: Floats, nodes: Nodes, blank: NDArray[Any], centred: bool, z: Floats) -> None:
    for row in range(len(rows)):
        node = nodes.records[int(rows[row, 0])]
        kept = node.mse, node.scored, node.repeats, node.habit
        nodes.records[int(rows[row, 0])] = blank[0]
        node.mse, node.scored, node.repeats, node.habit = kept
    z[0] = 1.0
    for row in range(len(rows)):
        k = int(rows[row, 0])
        node, origin = nodes.records[k], nodes.vectors[k, ORIGIN]
        node.samples += 1
        if wild[row]:
            node.ignored += 1
            continue
        for i in range(1, rows.shape[1]):
            if node.pending == 0:
                origin[i] = centred * rows[row, i]
            z[i] = rows[row, i] - origin[i]
        add_outer_lower(nodes.grams[k], z, 1.0)
        node.varied |= node.pending > 0 and rows[row, -1] != node.label
        node.label = rows[row, -1]
        node.pending += 1


def rebuild(rows: Floats, nodes: Nodes, centred: bool) -> None:
    scratch, wild = np.zeros((2, len(rows)))
    if len(rows) >= _FEWEST:
        _find_wild(rows, scratch, np.zeros(len(nodes.records)), wild)
    senders = rows[:, 0].astype(np.int64)
    nodes.grams[senders] = nodes.vectors[senders] = 0
    _accumulate(rows, wild, nodes, _BLANK, centred, np.zeros(nodes.grams.shape[2]))
