"""Judging each new block: is it to be learnt from, set aside, or the sign that the mixing has changed?"""

from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.matrices import LEAF, Singles, dot, inner, multiply
from sensorfit_kernels.iva.whitening import Basis, Batch, centre, count_usable, stage, whiten
from sensorfit_kernels.jit.compiling import REORDER, kernel

EMPTY, USUAL, CHANGED = range(3)

SUSPECT_BLOCKS = 3
"""This many suspect blocks in a row, at one node, mean a change."""

NOTICE_BLOCKS = 8
"""How long a spike or a restart shows in the status."""

LOUD = 1e4
"""A block with this many times the usual power is set aside. While starting, one that much fainter is suspect."""

WOKEN = 100.0
"""The same, for the directions that are not separated: a dead channel has come to life, or a copy has diverged."""

CORRELATED = 0.025
"""The least mean squared correlation between outputs that can make a block suspect."""

FAINT = 0.002
"""An output counts for little below the share FAINT + 8 / samples of the mean power: it may be the others' leak."""


class Watch(NamedTuple):
    """What screening remembers. Every field is (nodes,), but for `w` and `pooled`."""

    suspects: Floats  # suspect blocks in a row
    usual: Floats  # the usual mean squared correlation between a block's outputs; 0 until known
    usual_sizes: Floats  # the same between their sizes, which only a node of rank 2 needs
    excess: Floats  # the power of a spike, or of the last block if that was set aside
    spikes: Floats  # blocks that held a spike, or were too loud
    notice: Floats  # blocks for which the last of those is still reported
    w: Floats  # the demixing from before the suspect blocks, since learning from them would hide a change
    pooled: Floats  # Σ y yᵀ over the suspect blocks, at that demixing

    @classmethod
    def zeros(cls, nodes: int, sources: int) -> Self:
        return cls._make(
            np.zeros((nodes, sources, sources) if name in ("w", "pooled") else nodes) for name in cls._fields
        )


@kernel(**LEAF, fastmath=REORDER)
def _mean_squared_correlation(outputs: Floats, rank: int, samples: float) -> float:
    """From the outputs' Σ y yᵀ."""
    floor, total = 1e-100, 0.0
    for i in range(len(outputs)):
        floor += (FAINT + 8 / samples) * outputs[i, i] / rank
    for i in range(len(outputs)):
        for j in range(i):
            total += outputs[i, j] * outputs[i, j] / ((outputs[i, i] + floor) * (outputs[j, j] + floor))
    return total / (rank * (rank - 1) / 2)


@kernel(**LEAF, fastmath=REORDER)
def _squared_size_correlation(w: Floats, z: Singles, usable: Singles) -> float:
    """Between |y₀| and |y₁| in one block. A change can leave two outputs mixed, yet uncorrelated."""
    count = a = b = aa = ab = bb = 0.0
    for t in range(BLOCK):
        first, second = abs(w[0, 0] * z[0, t] + w[0, 1] * z[1, t]), abs(w[1, 0] * z[0, t] + w[1, 1] * z[1, t])
        count, a, b = count + usable[t], a + first, b + second
        aa, ab, bb = aa + first * first, ab + first * second, bb + second * second
    floor = FAINT * (aa + bb) + 1e-100
    return (ab - a * b / count) ** 2 / ((aa - a * a / count + floor) * (bb - b * b / count + floor))


@kernel(**LEAF)
def _unusual(usual: Floats, k: int, correlation: float, least: float, rank: int) -> bool:
    """Whether a mean squared correlation exceeds `least` and is far above what is `usual`. If not, `usual` follows it.

    A mean over more pairs varies less, and so needs a smaller margin.
    """
    if usual[k] == 0:
        usual[k] = max(min(correlation, 0.02), 1 / BLOCK)
    if correlation > max(least, (5 + 6 / rank) * usual[k]):
        return True
    usual[k] += 0.1 * (correlation - usual[k])
    return False


@kernel(fastmath=REORDER)
def screen(
    blocks: Blocks, slot: int, basis: Basis, w: Floats, count: Floats, watch: Watch, batch: Batch, starting: bool
) -> int:
    """Whiten the block in `slot` into `batch`, move the means, and return EMPTY, USUAL or CHANGED.

    `count` is how many samples each node's statistics hold. A node with none needs a start to get its basis.
    """
    channels = basis.mean.shape[1]
    centred, white = np.empty((channels, BLOCK)), np.empty((channels, BLOCK))
    half, outputs, verdict = np.empty(w.shape[1:]), np.empty(w.shape[1:]), EMPTY
    for k in range(len(w)):
        usable, mean, rank = blocks.usable[k, slot], basis.mean[k], basis.rank[k]
        samples = count_usable(usable)
        suspect, trusted = samples >= BLOCK / 16, True
        watch.notice[k] = max(watch.notice[k] - 1, 0.0)
        known = count[k] > 0 and samples > 0
        if known:
            centre(blocks.x[k, slot], usable, mean, centred)
            spike = whiten(centred, usable, basis.whitening[k], white)
            samples = count_usable(usable)
            power = outside = 0.0
            for c in range(channels):
                if c < rank:
                    power += dot(white[c], white[c]) / (samples * rank)
                else:
                    outside = max(outside, dot(white[c], white[c]) / samples)
            level = min(max(power, outside), 1e300)
            ringing = 2 < level < 0.7 * max(spike, watch.excess[k])  # the filter's answer to a spike
            trusted = not (ringing or power > LOUD or outside > WOKEN)
            watch.excess[k] = spike if trusted else level
            if spike or not trusted:
                watch.spikes[k] += watch.notice[k] < NOTICE_BLOCKS - 1
                watch.notice[k] = NOTICE_BLOCKS
            suspect = not (trusted or ringing) or (starting and power < 1 / LOUD)
        stage(batch, 0 * k, k, white, usable, rank * (known and trusted))  # a literal 0 would compile it again
        if watch.suspects[k] == 0:
            for i in range(w.shape[1]):
                for j in range(w.shape[1]):
                    watch.w[k, i, j], watch.pooled[k, i, j] = w[k, i, j], 0.0
        if known and trusted:
            if rank > 1 and samples >= BLOCK / 4 and count[k] >= 2 * BLOCK:
                multiply(watch.w[k], batch.gram[k, 0], half)
                inner(half, watch.w[k], outputs)
                if _unusual(watch.usual, k, _mean_squared_correlation(outputs, rank, count[k]), CORRELATED, rank):
                    for i in range(w.shape[1]):
                        for j in range(w.shape[1]):
                            watch.pooled[k, i, j] += outputs[i, j]
                    # Voices correlate by chance, but unlike a change they do so differently in each block.
                    suspect |= _mean_squared_correlation(watch.pooled[k], rank, count[k]) > CORRELATED
                if rank == 2:
                    correlation = _squared_size_correlation(watch.w[k], batch.z[0, k], usable)
                    suspect |= _unusual(watch.usual_sizes, k, correlation, 0.05, rank)
            for c in range(channels):
                total = 0.0
                for t in range(BLOCK):
                    total += centred[c, t]
                mean[c] += total / (count[k] + samples)
        blocks.trusted[k, slot] = trusted
        if suspect or samples >= BLOCK / 4:
            watch.suspects[k] = watch.suspects[k] + 1 if suspect else 0.0
        if samples:
            verdict = max(verdict, CHANGED if watch.suspects[k] >= SUSPECT_BLOCKS else USUAL)
    return verdict
