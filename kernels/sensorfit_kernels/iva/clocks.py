"""How far each node's clock is from the first's: the lag at which their signals agree (GCC-PHAT), and its slope."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy import fft

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.axes import BLOCK, Singles

AXES = 4, 8
"""How many of the strongest directions are compared, at the first node and at each other."""

BLOCKS, INTERVAL = 8, 64
"""How many blocks a measurement takes, and the most from one to the next: half as many while clocks differ."""

CLEAR = 18.0
"""By how many standard deviations of the other lags the best one must stand out."""

KEEP = 0.9
"""The weight that each measurement leaves to those before it, in the line through them."""


class Clocks(NamedTuple):
    offset: Annotated[Floats, "node"]  # samples by which the node is late, as last measured
    sums: Annotated[Floats, "node 5"]  # of 1, t, t², offset and t offset, with t in blocks


def measure(z: Singles, time: int, clocks: Clocks) -> None:
    """From whitened blocks, (blocks, nodes, sources, BLOCK). It needs a broadband source in common.

    Their power is compared too, for sources that are only loud at the same instants.
    """
    series = np.concatenate([np.einsum("bknt,bknt->bkt", z, z)[:, :, None], z[:, :, : AXES[1]]], axis=2)
    spectra = fft.rfft(np.diff(series), BLOCK)
    spectra /= np.abs(spectra) + np.float32(1e-20)
    others = np.ascontiguousarray(spectra[:, 1:].reshape(len(z), -1, spectra.shape[3]).T)
    cross = fft.irfft(others @ spectra[:, 0, : AXES[0] + 1].conj().transpose(2, 0, 1), axis=0)
    cross = cross.reshape(BLOCK, z.shape[1] - 1, -1)
    power, nodes = np.einsum("tki,tki->kt", cross, cross), np.arange(cross.shape[1])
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
