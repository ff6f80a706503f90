"""Judging each new block: is it to be learnt from, set aside, or the sign that the mixing has changed?"""

from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.matrices import dot, inner, multiply
from sensorfit_kernels.iva.whitening import Basis, Batch, centre, count_usable, stage, whiten

EMPTY, USUAL, CHANGED = range(3)

SUSPECT_BLOCKS = 3
"""This many suspect blocks in a row, at one node, mean a change."""

NOTICE_BLOCKS = 8
"""How long a spike or a restart shows in the status."""

LOUD = 1e4
"""A block with this many times the usual power is set aside. While starting, one that much fainter is suspect."""

WOKEN = 100.0
"""The same, for the directions that are not separated: a dead channel has come to life, or a copy has diverged."""


class Watch(NamedTuple):
    """What screening remembers. Every field is (nodes,)."""

    suspects: Floats  # suspect blocks in a row
    usual: Floats  # the usual mean squared correlation between a block's outputs; 0 until known
    excess: Floats  # the power of a spike, or of the last block if that was set aside
    spikes: Floats  # blocks that held a spike, or were too loud
    notice: Floats  # blocks for which the last of those is still reported

    @classmethod
    def zeros(cls, nodes: int) -> Self:
        return cls._make(np.zeros(nodes) for _ in cls._fields)


@kernel(fastmath=REORDER)
def _mean_squared_correlation(w: Floats, gram: Floats, rank: int) -> float:
    """Between the outputs of one block. Near-silent outputs count for little."""
    half, outputs = np.empty(w.shape), np.empty(w.shape)
    multiply(w, gram, half)
    inner(half, w, outputs)
    floor, total = 1e-100, 0.0
    for i in range(len(w)):
        floor += 0.1 * outputs[i, i] / rank
    for i in range(len(w)):
        for j in range(i):
            total += outputs[i, j] * outputs[i, j] / ((outputs[i, i] + floor) * (outputs[j, j] + floor))
    return total / (rank * (rank - 1) / 2)


@kernel
def _correlated(usual: Floats, k: int, correlation: float) -> bool:
    """Whether the outputs are much more correlated than usual. If not, `usual` follows them."""
    if usual[k] == 0:
        usual[k] = max(min(correlation, 0.02), 1 / BLOCK)
    if correlation > max(0.03, 8 * usual[k]):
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
    verdict = EMPTY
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
            level = max(power, outside)
            ringing = 2 < level < 0.7 * max(spike, watch.excess[k])  # the filter's answer to a spike
            trusted = not (ringing or power > LOUD or outside > WOKEN)
            watch.excess[k] = spike if trusted else level
            if spike or not trusted:
                watch.spikes[k] += watch.notice[k] < NOTICE_BLOCKS - 1
                watch.notice[k] = NOTICE_BLOCKS
            suspect = not (trusted or ringing) or (starting and power < 1 / LOUD)
        stage(batch, np.int64(0), k, white, usable, rank * (known and trusted))
        if known and trusted:
            if rank > 1 and samples >= BLOCK / 4 and count[k] >= 2 * BLOCK:
                suspect |= _correlated(watch.usual, k, _mean_squared_correlation(w[k], batch.gram[0, k], rank))
            for c in range(channels):
                total = 0.0
                for t in range(BLOCK):
                    total += centred[c, t]
                mean[c] += total / (count[k] + samples)
        blocks.trusted[k, slot] = trusted
        watch.suspects[k] = watch.suspects[k] + 1 if suspect else 0.0
        if samples:
            verdict = max(verdict, CHANGED if watch.suspects[k] >= SUSPECT_BLOCKS else USUAL)
    return verdict
