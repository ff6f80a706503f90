"""The work of an ordinary block, and the step on running sums. Compiled as a whole, since for a few channels a call
from Python costs more than the arithmetic."""

from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.alignment import align
from sensorfit_kernels.iva.constraints import constrain
from sensorfit_kernels.iva.fit import Fit, forget, reorder
from sensorfit_kernels.iva.intake import BLOCK, Blocks, gather
from sensorfit_kernels.iva.matrices import LEAF
from sensorfit_kernels.iva.references import Templates, add_signals, aim, track_levels
from sensorfit_kernels.iva.score import add_scores, derivatives, fit_overlaps, fit_shapes, rescale
from sensorfit_kernels.iva.screening import CHANGED, EMPTY, screen
from sensorfit_kernels.iva.statistics import add_envelopes, add_products, output_correlations
from sensorfit_kernels.iva.step import add_gaussian_term, newton_step, take_step
from sensorfit_kernels.iva.whitening import Batch
from sensorfit_kernels.jit.compiling import kernel

STEP_SHARE = 1 / 16
"""A step is taken once this share of a node's statistics is new."""

RIDGE, EARLY_RIDGE = 0.1, 0.3
"""Of the Gaussian term. A smaller one is more exact, but from few samples it finds the sources less often."""

DAMPING, REFIT_DAMPING = 4.0, 0.25
"""The Hessian's diagonal gains this × sources / samples. A refit can be bolder, as it sees where each step led."""

ALIGN_EVERY = 4
"""Steps between two looks at the order of the rows, where they are not expected to move."""


class Rules(NamedTuple):
    """The options that the routine needs."""

    thresholds: Floats
    templates: Templates
    memory: float
    settling: float


class Feed(NamedTuple):
    """The rounds that wait to be put into blocks, as `gather` takes them."""

    tally: Floats
    starts: Indices
    node: Indices
    raw: Floats
    x: Floats
    d: Floats


@kernel
def descend(fit: Fit, thresholds: Floats, damping: float, starting: bool, realign: bool) -> tuple[Floats, float]:
    """Take one Newton step, after putting the rows in order if `realign`. Returns it, and its largest entry."""
    w, count = fit.w, fit.sums.count
    correlations = output_correlations(w, fit.sums)
    if realign:
        changed, order, signs = align(w, correlations, fit.envelopes, fit.targets, count, starting)
        if changed:
            reorder(fit, order, signs)
            correlations = output_correlations(w, fit.sums)
    fit_overlaps(fit.score, correlations)
    gradient, curvature = derivatives(w, fit.score, count)
    early, dampings = starting, np.empty(len(w))
    for k in range(len(w)):
        early &= count[k] < 8 * BLOCK
        dampings[k] = damping * w.shape[1] / max(count[k], 1.0)
    precision = add_gaussian_term(gradient, correlations, EARLY_RIDGE if early else RIDGE)
    stiffness = constrain(w, fit.targets, thresholds, fit.multipliers, count, gradient)
    step = newton_step(gradient, curvature, stiffness, precision, correlations, dampings)
    return step, take_step(w, step)


@kernel(**LEAF)
def _track_jitter(jitter: Floats, step: Floats, fresh: float, starting: bool) -> None:
    """A running mean moves by √fresh times its own error, whatever the signal's spectrum. Both arrays are flat."""
    keep, known = 1 - fresh * starting, False  # each block of the start adds much to what is known
    for variance in jitter:
        known |= keep * variance > 0
    for i in range(len(jitter)):
        jitter[i] = keep * jitter[i] + (0.25 if known else 1.0) * (step[i] * step[i] / fresh - keep * jitter[i])


@kernel(inline="always")
def _follow(fit: Fit, rules: Rules, newest: Batch, fresh: float, starting: bool, steps: int) -> None:
    """One step on the running statistics, of which the share `fresh` is new."""
    w, sums, referenced = fit.w, fit.sums, len(rules.thresholds) > 0
    rescale(w, fit.score, sums.products, sums.count)
    if referenced:
        aim(fit.signals, rules.templates, fit.basis, sums, fit.targets)
    fit_shapes(fit.score, sums.count)
    matching = len(w) > 1 and (starting or steps % ALIGN_EVERY == 0)
    if matching:
        add_envelopes(newest, w, fit.envelopes, 0.1)
    step, _ = descend(fit, rules.thresholds, DAMPING, starting, matching or referenced)
    _track_jitter(fit.jitter.reshape(-1), step.reshape(-1), fresh, starting)
    forget(fit, rules.memory)
    rescale(w, fit.score, sums.products, sums.count)
    for k in range(len(w)):
        sums.stepped[k] = sums.count[k]


@kernel
def learn_blocks(
    fit: Fit, rules: Rules, blocks: Blocks, newest: Batch, feed: Feed, slot: int, next_refit: int, steps: int
) -> tuple[int, int, int, int]:
    """Learn from the full block in `slot`, then from each whole block of the `feed`, until one needs a refit.

    Returns that block's verdict (EMPTY if there is none), the slot, the count of steps, and the rounds taken.
    """
    tally, starts, node, raw, x, d = feed
    starting, taken, none = next_refit > 0, 0, 0 * slot  # a literal 0 would compile `gather` again
    while True:
        verdict = screen(blocks, slot, fit.basis, fit.w, fit.sums.count, fit.watch, newest, starting)
        if verdict != EMPTY:
            if d.shape[1]:
                track_levels(blocks, slot, fit.signals.level, rules.memory)
            if verdict == CHANGED or slot + 1 == next_refit:
                return verdict, slot, steps, taken
            if d.shape[1]:
                add_signals(newest, blocks, slot, fit.signals)
            fresh = add_products(newest, fit.sums)
            add_scores(newest, fit.w, fit.score)
            if fresh >= STEP_SHARE:
                _follow(fit, rules, newest, fresh, starting, steps)
                steps += 1
            slot = slot + 1 if starting else 1 - slot
        if taken + BLOCK >= len(starts):
            return EMPTY, slot, steps, taken
        gather(blocks, slot, none, tally, rules.settling, starts[taken : taken + BLOCK + 1], node, raw, x, d)
        taken += BLOCK
