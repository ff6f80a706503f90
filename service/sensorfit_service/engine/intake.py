"""One entry's samples on their way to the estimator: labelled ones through the queues, readings at once."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from sensorfit_kernels.estimator import Indices
from sensorfit_service.engine.entries import Admitted
from sensorfit_service.engine.queues import Closed, Queues


def sort_samples(entry: Admitted, queues: Queues, labelled: bool) -> Iterator[Closed | Indices | slice]:
    """Queue the labelled samples, and give the rounds that close and the rows of the readings, each in its turn.

    A reading follows the rounds that the samples before it completed, and so is answered alike however the stream
    is cut into messages.
    """
    unlabelled = np.isnan(entry.d[:, 0]) if labelled else np.zeros(0, bool)
    count = np.count_nonzero(unlabelled)
    if count == len(entry.node):
        if count:
            yield slice(None)
        return
    if not count and not entry.replacing:
        if closed := queues.push(entry.message_ends, entry.node, entry.tick, entry.x, entry.d):
            yield closed
        return
    queued = ~unlabelled
    queued[list(entry.replacing or ())] = False
    rows, readings, arrivals = np.flatnonzero(queued), np.flatnonzero(unlabelled), queues.arrivals
    node, tick, x, d = entry.node[rows], entry.tick[rows], entry.x.take(rows, axis=0), entry.d.take(rows, axis=0)
    closed = queues.push(rows.searchsorted(entry.message_ends), node, tick, x, d)
    done = 0
    if count:
        rounds_before = closed.ready.searchsorted(arrivals + rows.searchsorted(readings)) if closed else 0 * readings
        cuts: list[int] = (np.flatnonzero(np.diff(rounds_before)) + 1).tolist()
        for first, stop in pairwise([0, *cuts, len(readings)]):
            if closed and (due := int(rounds_before[first])) > done:
                yield closed.part(done, due)
                done = due
            yield readings[first:stop]
    if closed and done < len(closed.ready):
        yield closed.part(done, len(closed.ready))


def sort_refusals(entry: Admitted, nodes: int) -> tuple[Indices, Indices]:
    """The node and column of each refused sample that one of its node's accepted samples follows, and of the rest."""
    node, column, place = np.array(entry.refused).T
    accepted_until = np.zeros(nodes, np.int64)
    accepted_until[entry.node] = np.arange(1, len(entry.node) + 1)
    early = place < accepted_until[node]
    return np.array([node[early], column[early]]), np.array([node[~early], column[~early]])
