"""Which row holds which source, and with which sign: alike on all nodes, and reference m's source in row m.

No step can swap two rows, so this is an assignment problem. A new order must beat the old by a margin, or outputs
would flicker between rows.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import Flags
from sensorfit_kernels.iva.references import Targets


def _best(affinity: Floats) -> tuple[Indices, float]:
    """The column for each row that gives the greatest total, and that total."""
    rows, columns = linear_sum_assignment(affinity, maximize=True)
    return columns, float(affinity[rows, columns].sum())


def _match_nodes(likeness: Floats, wanted: Floats, free: Flags, margin: float) -> Indices:
    """`likeness[l, k, n, j]` is of output n at node l to output j at node k, and `wanted` what the references add."""
    nodes, places = np.arange(len(wanted)), np.arange(wanted.shape[1])
    order = places + 0 * nodes[:, None]
    earlier = (nodes[:, None] < nodes) | ~free[:, None]
    before, overall = np.einsum("lk,lknj->knj", earlier, likeness), likeness.sum(axis=0) + wanted
    if all((each.max(axis=2) - each.diagonal(axis1=1, axis2=2))[free].sum() <= margin for each in (before, overall)):
        return order
    # Rebuilding node by node catches two camps, each of which agrees within itself.
    rebuilt, gain = order.copy(), 0.0
    for k in np.flatnonzero(free & earlier.any(axis=0)):
        rebuilt[k], total = _best(likeness[nodes[earlier[:, k], None], k, rebuilt[earlier[:, k]]].sum(axis=0))
        gain += total - before[k].trace()
    order = rebuilt if gain > margin else order
    for k in np.flatnonzero(free):
        affinity = likeness[nodes[:, None], k, order].sum(axis=0) + wanted[k]
        best, total = _best(affinity)
        order[k] = best if total > affinity[places, order[k]].sum() + margin else order[k]
    return order


def _match_references(wanted: Floats, empty: Flags, order: Indices) -> Indices:
    """Move the rows of all nodes together. Rows that few nodes can fill go last."""
    nodes, sources = np.arange(len(order))[:, None], order.shape[1]
    referenced = wanted.swapaxes(1, 2)[nodes, order].mean(axis=0).T
    lateness = np.outer(np.arange(sources) / sources, empty[nodes, order].sum(axis=0))
    affinity = referenced + 1e-5 * lateness + 1e-13 * np.eye(sources)
    best, total = _best(affinity)
    change = np.abs(referenced[range(sources), best] - referenced.diagonal()).sum()
    return order[:, best] if total - affinity.trace() > 0.1 * change + 1e-9 else order


def align(
    w: Floats, correlations: Floats, envelopes: Floats, targets: Targets, count: Floats, free: Flags, starting: bool
) -> tuple[Indices, Floats]:
    """The old row for each new one, and its sign; both are (nodes, sources). Only the `free` nodes change.

    A referenced row takes its reference's sign. The others take that of the nodes before, but only while `starting`.
    """
    nodes, active, empty = np.arange(len(w)), targets.reach > 0, np.asarray(~w.any(axis=2))
    similarity = targets.vectors @ w.swapaxes(1, 2)
    wanted, order, aimed = similarity**2 * active[..., None], np.arange(w.shape[1])[None], similarity.any()
    if len(w) > 1:
        likeness = np.square(np.maximum(envelopes, 0))
        likeness += correlations * correlations
        likeness[nodes, nodes] = 0
        order = _match_nodes(likeness, wanted, free, 0.02 + 4 * len(w) / max(count.max(), 1))
    if (aimed or empty.any()) and not count[~free].any():
        order = _match_references(wanted, empty, order)
    if not (aimed or starting):
        return order, np.ones(order.shape)
    signs, noise = np.ones(order.shape), 3 / np.sqrt(np.maximum(count, 1))
    agreement = np.take_along_axis(similarity, order[..., None], 2)[..., 0]
    if starting and len(w) > 1:
        paired = correlations[nodes[:, None, None], nodes[:, None], order[:, None], order] * (agreement == 0)
        earlier = ((nodes[:, None] < nodes) | ~free[:, None]) & (count > 0)[:, None]
        paired *= (earlier / np.maximum(earlier.sum(axis=0), 1))[..., None]
        for k in np.flatnonzero(free).tolist() if (paired.sum(axis=0) + agreement).min() < 0 else ():
            agreement[k] += np.einsum("ln,ln->n", signs, paired[:, k])
            signs[k, agreement[k] < -noise[k]] = -1
    signs[(agreement < -noise[:, None]) & free[:, None]] = -1
    return order, signs
