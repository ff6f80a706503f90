"""The demixing, all that it is learnt from, and one step on that."""

from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.alignment import align
from sensorfit_kernels.iva.axes import BLOCK, Flags, rearrange
from sensorfit_kernels.iva.channels import Blocks
from sensorfit_kernels.iva.constraints import constrain
from sensorfit_kernels.iva.newton import newton_step, take_step
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import Signals, Targets, add_signals
from sensorfit_kernels.iva.score import Score, derivatives, rescale
from sensorfit_kernels.iva.screening import Watch
from sensorfit_kernels.iva.statistics import Sums, add_products, output_correlations
from sensorfit_kernels.iva.whitening import Basis, Batch, orthonormal, principal_axes

RIDGE, EARLY_RIDGE = 0.1, 0.3
"""Of the Gaussian term. A smaller one is more exact, but from few samples it finds the sources less often."""

DOMINANT, DISTINCT = 0.7, 0.3
"""A row is what its reference is about if it has this share of the best similarity, and this much information."""

ON_THE_HEAD = 0.8
"""With more reach than this, a start's few samples can make a signal's row look distinct by chance."""

ASSUMED_SLOPE = 2.0
"""Of the score, in sums that were rebuilt from a demixing. It is a Laplace source's."""


class Fit(NamedTuple):
    watch: Watch
    basis: Basis
    sums: Sums
    score: Score
    signals: Signals
    targets: Targets
    w: Annotated[Floats, "node row axis"]  # the demixing of the whitened channels; rows past the rank are zero
    envelopes: Annotated[Floats, "node peer row peer_row"]
    jitter: Annotated[Floats, "node row row"]  # the variance of each source's leak into each output; 0 until known


def patterns(fit: Fit) -> Floats:
    """The mixing's columns, as (nodes, sources, channels)."""
    live, inside = np.asarray(fit.w.any(axis=2)), np.arange(fit.w.shape[1]) < fit.basis.rank[:, None]
    inverse = np.linalg.inv(fit.w) if live.all() else np.linalg.pinv(fit.w * inside[:, None])
    return np.asarray(inverse.swapaxes(1, 2) @ fit.basis.colouring * live[..., None])


def add_moments(batch: Batch, blocks: Blocks, first: int, fit: Fit) -> Floats:
    """Add the sums that hold for any demixing, of a batch from the slot `first` on. Returns its samples by node."""
    if references := blocks.sent.shape[2]:
        slots = slice(first, first + len(batch.z))
        add_signals(batch, blocks.x[slots, :, -references:], blocks.sent[slots], fit.signals)
    return add_products(batch, fit.sums)


def reorder(fit: Fit, order: Indices, signs: Floats) -> bool:
    """Row n of node k becomes its old row `order[k, n]`, times `signs[k, n]`. Returns whether any changed."""
    moved = order != np.arange(order.shape[1])
    if not (moved.any() or signs.min() < 0):
        return False
    for k in np.flatnonzero(moved.any(axis=1)).tolist():
        rearrange(fit, k, order[k], "row")
        fit.envelopes[:, k] = fit.envelopes[:, k][..., order[k]]
    for rows in (fit.w, fit.score.rest):
        rows *= signs[..., None]
    fit.targets.multipliers[moved] = 0
    return True


def descend(
    fit: Fit, thresholds: Floats | None, damping: Floats, early: bool, free: Flags | None, starting: bool
) -> tuple[Floats, float]:
    """Take one Newton step, after putting the rows of any `free` nodes in order. Returns it, and its largest entry."""
    w, count = fit.w, fit.sums.count
    correlations = output_correlations(w, fit.sums)
    if free is not None and reorder(fit, *align(w, correlations, fit.envelopes, fit.targets, count, free, starting)):
        correlations = output_correlations(w, fit.sums)
    gradient, curvature = derivatives(w, fit.score, count, correlations)
    stiffness = np.zeros(w.shape[:2]) if thresholds is None else constrain(w, fit.targets, thresholds, count, gradient)
    step = newton_step(gradient, curvature, stiffness, correlations, EARLY_RIDGE if early else RIDGE, damping)
    length = take_step(w, step)
    rescale(w, fit.score, fit.sums.products, count)
    return step, length


def judge_matches(fit: Fit, options: Options) -> None:
    """Decide which rows hold what they should, and so may be removed throughout.

    A signal on the head also shows the brain, and without artefacts its row is just some of that. So a doubted one
    must be about one source, and that source far from Gaussian or, with several nodes, all that it shows.
    """
    reach, similarity = fit.targets.reach, np.abs(np.sum(fit.w * fit.targets.vectors, axis=2))
    chance = options.start_blocks * BLOCK / np.maximum(fit.sums.count, 1)[:, None] * (reach > ON_THE_HEAD)
    distinct = fit.score.shape[:, :, 3] > DISTINCT * np.maximum(chance, 1)
    distinct |= (similarity > 0.95 * reach) & (options.nodes > 1) & (chance <= 1)
    dominant = similarity > DOMINANT * reach
    fit.targets.matched[:] = (reach > 0) & (~options.doubted | (dominant & distinct))
    fit.targets.matched[:, options.picked] &= dominant[:, options.picked]


def lost(fit: Fit) -> Flags:
    """The rows that have a reference which shows in the channels, and yet do not match it."""
    return (fit.targets.reach > 0) & ~fit.targets.matched


def forget(fit: Fit, memory: float | Floats) -> None:
    """Scale each node's sums down to `memory` samples."""
    keep = memory / np.maximum(fit.sums.count, memory)
    for sums in (fit.sums.count, *fit.score.sums, *fit.signals[1:]):
        np.multiply(sums.T, keep, out=sums.T)
    np.multiply(fit.sums.products, np.sqrt(np.outer(keep, keep))[..., None, None], out=fit.sums.products)


def assume(fit: Fit, nodes: Flags) -> None:
    """Make up the sums of these nodes: those of `count` samples that the present rows separate exactly."""
    count, w, score = fit.sums.count[nodes, None, None], fit.w[nodes], fit.score
    columns = np.linalg.pinv(w).swapaxes(1, 2) * w.any(axis=2, keepdims=True)
    products = count * columns.swapaxes(1, 2) @ columns
    fit.sums.products[nodes] = fit.sums.products[:, nodes] = score.moments[nodes] = fit.watch.pooled[nodes] = 0
    fit.sums.products[nodes, nodes], score.linear[nodes] = products, ASSUMED_SLOPE * products[:, None]
    score.rest[nodes], score.curvature[nodes] = (1 - ASSUMED_SLOPE) * count * columns, ASSUMED_SLOPE * count
    score.overlap[nodes], fit.watch.w[nodes] = 1, w


def narrow(fit: Fit, nodes: Flags, columns: Floats) -> None:
    """Go on with the channels that are left, on which the sources have these patterns, (nodes, sources, channels).

    Each row becomes its source's regression on them. Those that the lost channels took with them become zero.
    """
    basis, sources = fit.basis, fit.w.shape[1]
    on_outputs = fit.signals.cross[nodes] @ fit.w[nodes].swapaxes(1, 2)
    principal_axes(columns.swapaxes(1, 2) @ columns, basis, nodes)
    regression = columns @ basis.whitening[nodes, :sources].swapaxes(1, 2)
    regression *= (np.arange(sources) < basis.rank[nodes, None])[:, None]
    fit.w[nodes], fit.signals.cross[nodes] = orthonormal(regression, basis.rank[nodes]), on_outputs @ regression
    assume(fit, nodes)
