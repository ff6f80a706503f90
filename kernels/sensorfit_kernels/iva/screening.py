"""Change detection: the mixing has changed when outputs correlate unusually, and alike, for several blocks."""

from typing import Annotated, NamedTuple

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import BLOCK, Singles
from sensorfit_kernels.iva.whitening import LOUD, Batch
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.linear import INNER

SUSPECT_BLOCKS = 3
"""This many suspect blocks in a row, at one node, mean a change."""

ARTEFACT_SECONDS = 10
"""On a head they must last this long, since a clenched jaw or a movement looks like a change until it is over."""

CORRELATED = 0.025
"""The least mean squared correlation between outputs that can make a block suspect."""

FAINT = 0.002
"""An output counts for little below the share FAINT + 8 / samples of the mean power: it may be the others' leak."""


class Watch(NamedTuple):
    suspects: Annotated[Indices, "node"]  # suspect blocks in a row
    usual: Annotated[Floats, "node"]  # mean squared correlation between a block's outputs; 0 until known
    usual_sizes: Annotated[Floats, "node"]  # the same between their sizes, which only a node of rank 2 needs
    w: Annotated[Floats, "node axis axis"]  # from before the suspect blocks, since learning would hide a change
    pooled: Annotated[Floats, "node axis axis"]  # Σ y yᵀ over the suspect blocks, at that demixing


@kernel(**INNER, fastmath=REORDER)
def _mean_squared_correlation(outputs: Floats, rank: int, samples: float) -> float:
    """From the outputs' Σ y yᵀ."""
    floor, total = 1e-100, 0.0
    for i in range(len(outputs)):
        floor += (FAINT + 8 / samples) * outputs[i, i] / rank
    for i in range(len(outputs)):
        for j in range(i):
            total += outputs[i, j] * outputs[i, j] / ((outputs[i, i] + floor) * (outputs[j, j] + floor))
    return total / (rank * (rank - 1) / 2)


@kernel(**INNER, fastmath=REORDER)
def _squared_size_correlation(w: Floats, z: Singles, usable: Singles) -> float:
    """Between |y₀| and |y₁| in one block. A change can leave two outputs mixed, yet uncorrelated."""
    count = a = b = aa = ab = bb = 0.0
    for t in range(BLOCK):
        first, second = abs(w[0, 0] * z[0, t] + w[0, 1] * z[1, t]), abs(w[1, 0] * z[0, t] + w[1, 1] * z[1, t])
        count, a, b = count + usable[t], a + first, b + second
        aa, ab, bb = aa + first * first, ab + first * second, bb + second * second
    floor = FAINT * (aa + bb) + 1e-100
    return (ab - a * b / count) * (ab - a * b / count) / ((aa - a * a / count + floor) * (bb - b * b / count + floor))


@kernel(**INNER)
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


def screen(batch: Batch, rank: Indices, count: Floats, watch: Watch, limits: Indices, starting: bool) -> int:
    """Judge the batch's blocks until a node has its `limits` of suspect ones, and return how many were judged.

    `count` is how many samples each node has learnt from. A node with none needs a start, unless one is under way.
    """
    return _screen(batch, watch.w @ batch.gram @ watch.w.swapaxes(1, 2), rank, count, watch, limits, starting)


@kernel(_nrt=False, fastmath=REORDER)
def _screen(
    batch: Batch, outputs: Floats, rank: Indices, count: Floats, watch: Watch, limits: Indices, starting: bool
) -> int:
    for b in range(len(outputs)):
        changed = False
        for k in range(len(rank)):
            samples, power, pooled = batch.count[b, k], 0.0, watch.pooled[k]
            for i in range(len(pooled)):
                power += batch.gram[b, k, i, i]
            suspect = batch.unfit[b, k] >= BLOCK / 16 and (count[k] > 0 or not starting)
            suspect |= starting and power * LOUD < samples * rank[k]
            if rank[k] > 1 and samples >= BLOCK / 4 and count[k] >= 2 * BLOCK:
                correlation = _mean_squared_correlation(outputs[b, k], rank[k], count[k])
                unusual = _unusual(watch.usual, k, correlation, CORRELATED, rank[k])
                for i in range(len(pooled)):
                    for j in range(len(pooled)):
                        pooled[i, j] = pooled[i, j] * (watch.suspects[k] > 0) + outputs[b, k, i, j] * unusual
                # Voices correlate by chance, but unlike a change they do so differently in each block.
                suspect |= unusual and _mean_squared_correlation(pooled, rank[k], count[k]) > CORRELATED
                if rank[k] == 2:
                    correlation = _squared_size_correlation(watch.w[k], batch.z[b, k], batch.usable[b, k])
                    suspect |= _unusual(watch.usual_sizes, k, correlation, 0.05, rank[k])
            if suspect or samples >= BLOCK / 4:
                watch.suspects[k] = watch.suspects[k] + 1 if suspect else 0
            changed |= watch.suspects[k] >= limits[k]
        if changed:
            return b + 1
    return len(outputs)
