"""One entry's samples on their way to the estimator: labelled ones through the queues, readings at once."""

import numpy as np

from sensorfit_kernels.estimator import Indices
from sensorfit_service.engine.entries import Admitted
from sensorfit_service.engine.queues import Closed, Queues

Turn = tuple[int, int]
"""Once so many rounds are learnt, the readings up to this one are answered."""


def sort_samples(entry: Admitted, queues: Queues, labelled: bool) -> tuple[Closed | None, Indices | slice, list[Turn]]:
    """Queue the labelled samples. Gives the rounds that close, the rows of the readings, and the turns that they take.

    A reading follows the rounds that the samples before it completed, and so is answered alike however the stream
    is cut into messages.
    """
    unlabelled = np.isnan(entry.d[:, 0]) if labelled else np.zeros(0, bool)
    count = int(np.count_nonzero(unlabelled))
    if count == len(entry.node):
        return None, slice(None), [(0, count)] if count else []
    if not count and not entry.replacing:
        return queues.push(entry.message_ends, entry.node, entry.tick, entry.x, entry.d), slice(0), []
    queued = ~unlabelled
    queued[list(entry.replacing or ())] = False
    rows, readings, arrivals = np.flatnonzero(queued), np.flatnonzero(unlabelled), queues.arrivals
    node, tick, x, d = entry.node[rows], entry.tick[rows], entry.x.take(rows, axis=0), entry.d.take(rows, axis=0)
    closed = queues.push(rows.searchsorted(entry.message_ends), node, tick, x, d)
    before = closed.ready.searchsorted(arrivals + rows.searchsorted(readings)) if closed else 0 * readings
    lasts = np.flatnonzero(np.diff(before, append=-1))
    return closed, readings, list(zip(before[lasts].tolist(), (lasts + 1).tolist(), strict=True))


def sort_refusals(entry: Admitted, nodes: int) -> tuple[Indices, Indices]:
    """The node and column of each refused sample that one of its node's accepted samples follows, and of the rest."""
    node, column, place = np.array(entry.refused).T
    accepted_until = np.zeros(nodes, np.int64)
    accepted_until[entry.node] = np.arange(1, len(entry.node) + 1)
    early = place < accepted_until[node]
    return np.array([node[early], column[early]]), np.array([node[~early], column[~early]])
