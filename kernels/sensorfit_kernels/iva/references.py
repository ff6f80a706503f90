"""The three forms of a reference, each turned into a vector r such that wᵀr is a row's similarity to it.

a signal d            r = E[z d] / sd(d)                     the correlation of the output with d
a demixing row v      the same, for the signal d = vᵀx
a mixing column a     r = b / √(bᵀ E[z zᵀ]⁻¹ b), with b the whitened a
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.matrices import dot, inner, invert_positive, normalise, quadratic
from sensorfit_kernels.iva.statistics import Sums
from sensorfit_kernels.iva.whitening import Basis, Batch, drop_spikes
from sensorfit_kernels.jit.compiling import REORDER, kernel

SPIKE_DEVIATIONS = 30.0

LEAST_REACH = 0.1
"""A signal that no output could match better than this is ignored, however many samples vouch for it."""


class Signals(NamedTuple):
    """Sums for the streamed references. u is d, standardised. u³ picks out the source behind the peaks of d."""

    level: Floats  # (nodes, references, 3): the count, mean and variance of d
    cross: Floats  # (nodes, references, 2, sources), Σ u z and Σ u³ z
    power: Floats  # (nodes, references, 3), Σ u², Σ u⁶ and the count

    @classmethod
    def zeros(cls, nodes: int, references: int, sources: int) -> Self:
        return cls._make(np.zeros((nodes, references, *tail)) for tail in ((3,), (2, sources), (3,)))


class Templates(NamedTuple):
    vectors: Floats  # (nodes, templates, channels), zero where a node has none
    is_mixing: NDArray[np.bool_]  # (templates,)


class Targets(NamedTuple):
    """Every reference, signals first. Each field starts with the axes (nodes, references)."""

    vectors: Floats  # (…, 2, sources): r, and the same for u³
    reach: Floats  # the best similarity that any row could have
    significant: Floats  # 1 where that is more than chance would give

    @classmethod
    def zeros(cls, nodes: int, references: int, sources: int) -> Self:
        return cls._make(np.zeros((nodes, references, *tail)) for tail in ((2, sources), (), ()))


@kernel
def track_levels(blocks: Blocks, slot: int, level: Floats, memory: float) -> None:
    """Merge a new block into each signal's mean and variance. Its spikes become NaN, like values not sent."""
    sent, energy = np.empty(BLOCK, np.float32), np.empty(BLOCK)
    for k in range(len(level)):
        for m in range(level.shape[1]):
            d, past = blocks.d[k, slot, m], level[k, m]
            for t in range(BLOCK):
                sent[t] = 0 if math.isnan(d[t]) else blocks.usable[k, slot, t]
            while True:
                count = origin = shift = spread = 0.0
                for t in range(BLOCK):
                    if sent[t]:
                        origin = origin if count else d[t]
                        count, shift = count + 1, shift + (d[t] - origin)
                mean = origin + shift / max(count, 1.0)
                for t in range(BLOCK):
                    d[t] = d[t] if sent[t] else math.nan
                    energy[t] = (d[t] - mean) * (d[t] - mean) if sent[t] else 0.0
                    spread += energy[t]
                if not drop_spikes(energy, sent, SPIKE_DEVIATIONS * SPIKE_DEVIATIONS * past[2]):
                    break
            if count:
                past[0] = min(past[0] + count, memory)
                share, move = count / past[0], mean - past[1]
                past[1] += share * move
                past[2] = (1 - share) * (past[2] + share * move * move) + spread / past[0]


@kernel
def add_signals(batch: Batch, blocks: Blocks, first_slot: int, signals: Signals) -> None:
    """Add a batch that was whitened from the slots starting at `first_slot`."""
    level, cross, power = signals
    u, product = np.empty((2, BLOCK), np.float32), np.empty((2, cross.shape[3]))
    squares = np.empty((2, 2))
    for b in range(len(batch.z)):
        for k in range(len(level)):
            for m in range(level.shape[1]):
                if level[k, m, 2] > 0 and batch.count[b, k]:
                    d, usable = blocks.d[k, first_slot + b, m], batch.usable[b, k]
                    mean, scale, count = level[k, m, 1], 1 / math.sqrt(level[k, m, 2]), 0
                    for t in range(BLOCK):
                        sent = (usable[t] > 0) & (not math.isnan(d[t]))
                        value = min(max((d[t] - mean) * scale, -1e3), 1e3) if sent else 0.0
                        u[0, t], u[1, t] = value, value * value * value
                        count += sent
                    inner(u, batch.z[b, k], product)
                    inner(u, u, squares)
                    power[k, m, 2] += count
                    for i in range(2):
                        power[k, m, i] += squares[i, i]
                        for j in range(product.shape[1]):
                            cross[k, m, i, j] += product[i, j]


@kernel(fastmath=REORDER)
def aim(signals: Signals, templates: Templates, basis: Basis, sums: Sums, targets: Targets) -> None:
    """Work out the `targets` of every node that has samples."""
    nodes, streamed, _, sources = signals.cross.shape
    guess = np.empty(sources)
    for k in range(nodes):
        if sums.count[k] == 0:
            continue
        rank, covariance, inverse = basis.rank[k], np.empty((sources, sources)), np.empty((sources, sources))
        for i in range(sources):
            for j in range(sources):
                covariance[i, j] = sums.products[k, k, i, j] / sums.count[k]
                inverse[i, j] = covariance[i, j] + 1e-12 * (i == j)
        invert_positive(inverse)
        for m in range(targets.reach.shape[1]):
            r, chance = targets.vectors[k, m, 0], 0.0
            if m < streamed:
                power = signals.power[k, m]
                chance = (rank + 6 * math.sqrt(2.0 * rank)) / max(power[2], 1.0)
                for i in range(2):
                    scale = 1 / math.sqrt(power[i] * power[2] + 1e-100)
                    for j in range(sources):
                        targets.vectors[k, m, i, j] = signals.cross[k, m, i, j] * scale
            else:
                given, is_mixing = templates.vectors[k, m - streamed], templates.is_mixing[m - streamed]
                for j in range(sources):
                    guess[j] = dot((basis.whitening if is_mixing else basis.colouring)[k, j], given) * (j < rank)
                normalise(guess)
                scale = 1 / math.sqrt(quadratic(inverse if is_mixing else covariance, guess) + 1e-100)
                for j in range(sources):
                    r[j] = scale * (guess[j] if is_mixing else dot(covariance[j], guess))
            reach = targets.reach[k, m] = math.sqrt(max(quadratic(inverse, r), 0.0))
            targets.significant[k, m] = reach > max(LEAST_REACH, math.sqrt(chance))
