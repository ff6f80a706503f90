"""Each node's basis, in which its channels are white. All statistics are kept there, which frees them of units."""

from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.intake import BLOCK
from sensorfit_kernels.iva.matrices import LEAF, Singles, inner, multiply
from sensorfit_kernels.jit.compiling import REORDER, kernel

SPIKE_ENERGY = 200.0
"""A whitened sample with a smaller squared norm is never a spike."""

SPIKE_RATIO = 25.0
SPIKE_LENGTH = 8
"""A spike is at most SPIKE_LENGTH samples, and has SPIKE_RATIO times the energy of all others in its block."""


class Basis(NamedTuple):
    """z = whitening (x − mean). The first `rank` rows are separated; the rest watch for a signal outside their span."""

    mean: Floats  # (nodes, channels)
    whitening: Floats  # (nodes, channels, channels)
    colouring: Floats  # (nodes, sources, channels), the pattern that each of z leaves on the channels
    rank: Indices  # (nodes,)

    @classmethod
    def zeros(cls, nodes: int, channels: int, sources: int) -> Self:
        return cls(
            np.zeros((nodes, channels)),
            np.zeros((nodes, channels, channels)),
            np.zeros((nodes, sources, channels)),
            np.zeros(nodes, np.int64),
        )


class Batch(NamedTuple):
    """Whitened blocks. Single precision is ample for them, and twice as fast."""

    z: Singles  # (blocks, nodes, sources, BLOCK), zero where not usable and past the rank
    usable: Singles  # (blocks, nodes, BLOCK)
    count: Floats  # type: ignore[assignment]  # (blocks, nodes)
    gram: Floats  # (nodes, blocks, sources, sources), Σ z zᵀ

    @classmethod
    def empty(cls, blocks: int, nodes: int, sources: int) -> Self:
        return cls(
            np.empty((blocks, nodes, sources, BLOCK), np.float32),
            np.empty((blocks, nodes, BLOCK), np.float32),
            np.empty((blocks, nodes)),
            np.empty((nodes, blocks, sources, sources)),
        )


@kernel(**LEAF, fastmath=REORDER)
def count_usable(usable: Singles) -> float:
    count = np.float32(0)
    for t in range(BLOCK):
        count += usable[t]
    return float(np.float64(count))


@kernel(**LEAF)
def centre(x: Floats, usable: Singles, mean: Floats, centred: Floats) -> None:
    """A block (BLOCK, channels) less its mean, as (channels, BLOCK), and zero where it is not usable."""
    for c in range(len(mean)):
        offset = mean[c]
        for t in range(BLOCK):
            centred[c, t] = (x[t, c] - offset) * usable[t]


@kernel(**LEAF)
def drop_spikes(energy: Floats, usable: Singles, floor: float) -> float:
    """Mark the spikes of a block that exceed `floor` as not usable. Returns the largest one's energy, or 0."""
    largest, above = 0.0, 0
    for t in range(BLOCK):
        above += energy[t] > floor
    while above:
        peak, near, others = 0.0, 0, 0
        for t in range(BLOCK):
            peak = max(peak, energy[t])
        for t in range(BLOCK):
            near += energy[t] > peak / SPIKE_RATIO
            others += usable[t] > 0
        if peak <= floor or near > min(SPIKE_LENGTH, others // 4):
            break
        largest = max(largest, peak)
        for t in range(BLOCK):
            if energy[t] > peak / SPIKE_RATIO:
                energy[t] = usable[t] = 0
    return largest


@kernel(fastmath=REORDER)
def whiten(centred: Floats, usable: Singles, whitening: Floats, white: Floats) -> float:
    """white = whitening centred, without its spikes. Returns what `drop_spikes` does."""
    multiply(whitening, centred, white)
    energy = np.zeros(BLOCK)
    for c in range(len(white)):
        for t in range(BLOCK):
            energy[t] += min(white[c, t] * white[c, t], 1e300)
    spike = drop_spikes(energy, usable, SPIKE_ENERGY)
    if spike:
        for c in range(len(white)):
            for t in range(BLOCK):
                white[c, t] *= usable[t]
                centred[c, t] *= usable[t]
    return spike


@kernel(**LEAF)
def stage(batch: Batch, b: int, k: int, white: Floats, usable: Singles, rank: int) -> None:
    """Put node k's whitened block into the batch as block b. With rank 0, it is left out."""
    z, staged = batch.z[b, k], batch.usable[b, k]
    for n in range(rank):
        for t in range(BLOCK):
            z[n, t] = white[n, t]
    for n in range(np.uint64(rank), np.uint64(len(z))):
        for t in range(BLOCK):
            z[n, t] = 0
    for t in range(BLOCK):
        staged[t] = usable[t] if rank else np.float32(0)
    batch.count[b, k] = count_usable(staged)
    inner(z, z, batch.gram[k, b])
