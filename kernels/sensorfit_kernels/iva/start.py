"""The start, which fits the first blocks as a batch: each node's basis and rank, and a first guess at its rows."""

import math

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.matrices import LEAF, Singles, diagonalise, dot, inner, normalise
from sensorfit_kernels.iva.whitening import Basis, Batch, centre, count_usable, stage, whiten
from sensorfit_kernels.jit.compiling import REORDER, kernel

FEWEST_SAMPLES = BLOCK // 8

RANK_TOLERANCE = 1e-10
"""A direction with less than this share of the strongest one's variance holds nothing but rounding."""

FLAT = 1e-280
"""A channel with no more variance than this is constant."""

LOUDER = 4.0

TONE_BLOCKS = 8
"""How many of the newest blocks are searched for mixed tones."""

TONE_GAIN = 0.2
"""By how much untangling must lower the mean kurtosis of the rows that it turns."""


@kernel(fastmath=REORDER)
def distrust_ringing(blocks: Blocks, held: int) -> None:
    """Set aside the leading blocks in which a channel has LOUDER times the power of any in the later half.

    A glitch among the first samples rings through the high-pass before there is a basis that would expose it.
    """
    x, _, usable, trusted = blocks
    power = np.empty(held)
    for k in range(len(x)):
        for c in range(x.shape[3]):
            later = 0.0
            for b in range(held):
                total = 0.0
                for t in range(BLOCK):
                    total += x[k, b, t, c] * x[k, b, t, c] * usable[k, b, t]
                power[b] = total
                later = max(later, total * trusted[k, b] * (2 * b >= held))
            for b in range(held // 2):
                if not power[b] > LOUDER * later > 0:
                    break
                trusted[k, b] = False


@kernel(fastmath=REORDER)
def _moments(x: Floats, usable: Singles, trusted: NDArray[np.bool_], mean: Floats) -> Floats:
    """The covariance of one node's blocks, and their `mean`.

    The mean is summed about one of the samples, so that a constant channel's is exact and its variance zero.
    """
    channels = len(mean)
    shift, covariance = np.zeros(channels), np.zeros((channels, channels))
    count = 0.0
    for b in range(len(trusted)):
        for t in range(BLOCK * trusted[b]):
            if usable[b, t]:
                count += 1
                for c in range(channels):
                    mean[c] = x[b, t, c] if count == 1 else mean[c]
                    shift[c] += x[b, t, c] - mean[c]
    for c in range(channels):
        mean[c] += shift[c] / count
    centred, gram = np.empty((channels, BLOCK)), np.empty((channels, channels))
    for b in range(len(trusted)):
        if trusted[b]:
            centre(x[b], usable[b], mean, centred)
            inner(centred, centred, gram)
            for i in range(channels):
                for j in range(channels):
                    covariance[i, j] += gram[i, j] / count
    return covariance


@kernel
def _principal_axes(covariance: Floats, whitening: Floats, colouring: Floats) -> int:
    """Whiten along the eigenvectors of the correlation matrix, strongest first. Returns how many are kept."""
    channels = len(covariance)
    deviation = np.empty(channels)
    for c in range(channels):
        deviation[c] = math.sqrt(max(covariance[c, c], FLAT))
    for i in range(channels):
        varies = covariance[i, i] > FLAT
        for j in range(i):
            correlation = covariance[i, j] / deviation[i] / deviation[j]
            covariance[i, j] = covariance[j, i] = correlation if varies and covariance[j, j] else 0.0
        covariance[i, i] = varies
    vectors = diagonalise(covariance)
    rank, least = 0, RANK_TOLERANCE
    for n in range(channels):
        best = 0
        for i in range(channels):
            best = i if covariance[i, i] > covariance[best, best] else best
        variance, covariance[best, best] = covariance[best, best], -math.inf
        least = max(least, RANK_TOLERANCE * variance)
        kept = variance > least and n < len(colouring)
        rank += kept
        spread = math.sqrt(max(variance, least))
        for c in range(channels):
            whitening[n, c] = vectors[best, c] / (spread * deviation[c])
            if n < len(colouring):
                colouring[n, c] = vectors[best, c] * spread * deviation[c] * kept
    return rank


@kernel
def fit_basis(blocks: Blocks, basis: Basis, batch: Batch) -> Floats:
    """Fit each node's basis to the blocks, and whiten them into `batch`.

    A node with too few samples keeps its basis, and is left out of the batch. Returns, for each node, the energy of
    the largest spike that was found.
    """
    held, (nodes, channels) = len(batch.z), basis.mean.shape
    centred, white = np.empty((channels, BLOCK)), np.empty((channels, BLOCK))
    spikes = np.zeros(nodes)
    for k in range(nodes):
        x, usable, trusted = blocks.x[k], blocks.usable[k], blocks.trusted[k, :held]
        mean, whitening, colouring = basis.mean[k], basis.whitening[k], basis.colouring[k]
        count = 0.0
        for b in range(held):
            count += count_usable(usable[b]) * trusted[b]
        if count < FEWEST_SAMPLES:
            for b in range(held):
                stage(batch, b, k, white, usable[b], 0 * held)
            continue
        for _ in range(8):  # a spike warps the basis, and may hide a smaller one
            basis.rank[k] = _principal_axes(_moments(x, usable, trusted, mean), whitening, colouring)
            spike = 0.0
            for b in range(held):
                if trusted[b]:
                    centre(x[b], usable[b], mean, centred)
                    spike = max(spike, whiten(centred, usable[b], whitening, white))
                stage(batch, b, k, white, usable[b], basis.rank[k] * trusted[b])
            spikes[k] = max(spikes[k], spike)
            if spike == 0:
                break
    return spikes


@kernel(**LEAF)
def _keep_new_part(rows: Floats, n: int, done: Floats, least: float) -> bool:
    """Make row n a unit vector orthogonal to the rows `done`, or zero if less than `least` of its energy remains."""
    row = rows[n]
    normalise(row)
    for other in range(len(rows)):
        overlap = dot(row, rows[other]) * done[other]
        for j in range(len(row)):
            row[j] -= overlap * rows[other, j]
    done[n] = dot(row, row) > least
    for j in range(len(row)):
        row[j] *= done[n]
    normalise(row)
    return bool(done[n])


@kernel
def orthonormalise(w: Floats, rank: Indices, count: Floats) -> None:
    """Gram–Schmidt on the rows of each node that has samples: `rank` of them end up orthonormal, the others zero."""
    sources = w.shape[1]
    for k in range(len(w)):
        if count[k]:
            done, live = np.zeros(sources), 0
            for n in range(sources):
                live += _keep_new_part(w[k], n, done, 1e-8)
            axis = 0
            for n in range(sources):
                while live < rank[k] and axis < rank[k] and not done[n]:
                    w[k, n, axis] = 1
                    axis += 1
                    live += _keep_new_part(w[k], n, done, 0.5 / sources)


def _kurtosis(y: Floats) -> float:
    squares = y * y
    return float(np.mean(np.mean(squares * squares, axis=1) / (np.mean(squares, axis=1) ** 2 + 1e-100)))


def untangle_tones(batch: Batch, w: Floats, weights: Floats) -> None:
    """Separate light-tailed outputs that still predict each other's next sample, by diagonalising that covariance.

    Four sines with f₁ + f₂ ≈ f₃ + f₄ stay in phase for a while, which makes their even mixtures a local optimum that
    no step leaves. `w` is orthonormal. `weights` is each score's a, which is negative for light tails.
    """
    for k in np.flatnonzero((weights < -0.3).sum(axis=1) > 1):
        light, samples = np.flatnonzero(weights[k] < 0), batch.count[-TONE_BLOCKS:, k].sum()
        if samples < BLOCK:
            continue
        y = w[k, light] @ np.concatenate(batch.z[-TONE_BLOCKS:, k], axis=1, dtype=np.float64)
        lagged = y[:, 1:] @ y[:, :-1].T
        lagged = (lagged + lagged.T) / (2 * samples)
        tangled = np.abs(lagged - np.diag(lagged.diagonal())).max(axis=1) > 2.5 / math.sqrt(samples)
        if tangled.any():
            turn, rows = np.linalg.eigh(lagged[np.ix_(tangled, tangled)])[1].T, light[tangled]
            if _kurtosis(turn @ y[tangled]) < _kurtosis(y[tangled]) - TONE_GAIN:
                w[k, rows] = turn @ w[k, rows]
