"""The network's first samples, which arrive before there is anything to judge them by.

They are kept as rows [node, x, d]. At each refresh the nodes are built from them anew, without those that hindsight
shows to be wild.
"""

import numpy as np

from sensorfit_kernels.compiled import kernel
from sensorfit_kernels.estimator import Floats, Rounds
from sensorfit_kernels.linear import add_outer_lower
from sensorfit_kernels.pooled.refit import FAR
from sensorfit_kernels.pooled.refresh import middle
from sensorfit_kernels.pooled.tables import ORIGIN, Nodes
from sensorfit_kernels.vectors import aligned_zeros

OPENING_SAMPLES = 64


def as_rows(rounds: Rounds) -> Floats:
    return np.column_stack((rounds.node, rounds.x, rounds.d))[~np.isnan(rounds.d[:, 0])]


def _believable(rows: Floats) -> Floats:
    values, node = rows[:, 1:], rows[:, 0].astype(np.int64)
    distance = np.abs(values - middle(values))
    # Over the values that differ at all, so that a rare but regular value is not wild.
    wild = distance > 1.5 * FAR * middle(np.where(distance > 0, distance, np.nan))
    # Several far labels from one node are its habit, and the fleet will judge it as a whole.
    lone = np.bincount(node, wild[:, -1])[node] < 2
    return rows[~(wild[:, :-1].any(axis=1) | wild[:, -1] & lone)] if len(rows) > 4 else rows


@kernel(_nrt=False)
def _accumulate(rows: Floats, nodes: Nodes, centred: bool, z: Floats) -> None:
    z[0] = 1.0
    for row in rows:
        k = int(row[0])
        record, origin = nodes.records[k], nodes.vectors[k, ORIGIN]
        for i in range(1, len(row)):
            if record.pending == 0:
                origin[i] = centred * row[i]
            z[i] = row[i] - origin[i]
        add_outer_lower(nodes.grams[k], z, 1.0)
        record.pending += 1
        record.ignored -= 1


def rebuild(rows: Floats, nodes: Nodes, centred: bool) -> None:
    node, samples = np.unique(rows[:, 0].astype(np.int64), return_counts=True)
    fresh = np.zeros(len(node), nodes.records.dtype)
    fresh[["mse", "scored"]] = nodes.records[["mse", "scored"]][node]
    fresh["samples"] = fresh["ignored"] = samples
    nodes.records[node], nodes.grams[node], nodes.vectors[node] = fresh, 0, 0
    _accumulate(_believable(rows), nodes, centred, aligned_zeros(1, rows.shape[1])[0])
