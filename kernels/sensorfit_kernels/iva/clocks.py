"""How far each node's clock is from the first's: the lag at which their signals agree (GCC-PHAT), and its slope."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy import fft

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.axes import BLOCK, Singles

AXES = 4, 8
"""How many of the strongest directions are compared, at the first node and at each other."""

CLEAR = 18.0
"""By how many standard deviations of the other lags the best one must stand out."""

KEEP = 0.9
"""The weight that each measurement leaves to those before it, in the line through them."""


class Clocks(NamedTuple):
    offset: Annotated[Floats, "node"]  # samples by which the node is late, as last measured
    sums: Annotated[Floats, "node 5"]  # of 1, t, t², offset and t offset, with t in blocks


def measure(z: Singles, time: int, clocks: Clocks) -> None:
    """From one whitened block, (nodes, sources, BLOCK). Nodes that share no broadband source are left as they were."""
    spectra = fft.rfft(np.diff(z[:, : AXES[1]]), BLOCK)
    spectra /= np.abs(spectra) + np.float32(1e-20)
    cross = fft.irfft(spectra[1:, None] * spectra[0, : AXES[0], None].conj())
    power, nodes = np.einsum("kijt,kijt->kt", cross, cross), np.arange(len(cross))
    lag, floor = power.argmax(axis=1), power.mean(axis=1)
    earlier, peak, later = (np.sqrt(np.maximum(power[nodes, (lag + i) % BLOCK] - floor, 0)) for i in (-1, 0, 1))
    clear = peak**2 > CLEAR * np.sort(power)[:, :-4].std(axis=1)
    between = (later - earlier) / (peak + np.abs(later - earlier) + 1e-20)
    offset, found = ((lag + BLOCK // 2) % BLOCK - BLOCK // 2 + between)[clear], 1 + nodes[clear]
    clocks.offset[found] = offset
    clocks.sums[found] = KEEP * clocks.sums[found] + [1, time, time**2, 0, 0] + np.outer(offset, [0, 0, 0, 1, time])


def published(clocks: Clocks) -> tuple[Floats, Floats]:
    """Each node's offset in samples and drift in parts per million, or NaN while it is not known."""
    count, time, square, offset, product = clocks.sums.T
    slope = (count * product - time * offset) / np.where(count > 2, count * square - time**2, np.nan)
    return np.where(count > 0, clocks.offset, np.nan), 1e6 / BLOCK * slope
