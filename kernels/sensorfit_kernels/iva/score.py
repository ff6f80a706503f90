"""The source model: a score ψ = −∂ log p / ∂y that is fitted to each source, and the running sums that it needs.

With y the output of node k, scaled by the level of its block, and r² the mean of y² over the nodes,

    ψ = a f + b g + c y,    f = y / √(1 + y²),    g = y / (core + r²).

f suits light and heavy tails, as the sign of a decides. g suits sources that are loud at all nodes at once. `step` adds
the Gaussian term that ties nodes together.

E[ψ zᵀ] is kept in two parts. The linear one, E[φ z zᵀ] with φ the block's mean slope of ψ, is exact under any later
demixing. The rest has no mean slope, so a small change of the demixing hardly dates it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK
from sensorfit_kernels.iva.matrices import LEAF, Singles, add_product, dot, inner, multiply, quadratic
from sensorfit_kernels.iva.whitening import Batch, count_usable
from sensorfit_kernels.jit.compiling import REORDER, kernel

CORE = 0.15
"""Softens g at the origin."""

BAND = 2.0
"""A block's variance within this factor of the long-run one counts as unchanged."""

QUIET = 0.01
"""Added to a block's variance, so that silence does not get unbounded weight."""

PLAIN = 0.2
"""The share of the score that only decorrelates. It keeps two rows from settling on one source."""

DOUBT = 10.0
"""A fitted nonlinearity is halved when its information is DOUBT / samples."""

MOMENTS = 8


class Score(NamedTuple):
    """Every field starts with the axes (nodes, sources)."""

    linear: Floats  # (…, sources, sources), Σ φ z zᵀ
    rest: Floats  # (…, sources), Σ (ψ − φ y) z
    curvature: Floats  # (…, sources), Σ φ yⱼ²; it only sets the step's length, so it may date
    moments: Floats  # (…, MOMENTS), Σ of y², f y, g y, f′, g′, f², f g and g²
    shape: Floats  # (…, 3): a, b and c − 1
    overlap: Floats  # how alike the source is across nodes: 1 / (nodes that see independent values of it)

    @classmethod
    def zeros(cls, nodes: int, sources: int) -> Self:
        tails = (sources, sources), (sources,), (sources,), (MOMENTS,), (3,), ()
        return cls._make(np.zeros((nodes, sources, *tail)) for tail in tails)

    @property
    def sums(self) -> tuple[Floats, ...]:
        return self.linear, self.rest, self.curvature, self.moments


@kernel
def _level(variance: float) -> float:
    return min(max(1.0, variance / BAND), variance * BAND)


@kernel(fastmath=REORDER)
def _radial(y: Singles, usable: Singles, live: Singles, n: int, core: float, radial: Singles) -> None:
    """1 / (core + r²) for source n, with r² taken over the nodes that are present."""
    present = np.zeros(BLOCK, np.float32)
    for t in range(BLOCK):
        radial[t] = 1e-20
    for k in range(len(y)):
        counts = live[k, n]
        for t in range(BLOCK):
            radial[t] += y[k, n, t] * y[k, n, t]
            present[t] += usable[k, t] * counts
    for t in range(BLOCK):
        radial[t] = present[t] / (np.float32(core) * present[t] + radial[t])


@kernel(**LEAF, fastmath=REORDER)
def _least_overlaps(usable: Singles, shares: Singles, least: Floats) -> None:
    """Each node's mean share of r² in a block. It is more than 1 / nodes when others are absent."""
    for t in range(BLOCK):
        shares[t] = 0
    for k in range(len(usable)):
        for t in range(BLOCK):
            shares[t] += usable[k, t]
    for k in range(len(usable)):
        total = np.float32(0)
        for t in range(BLOCK):
            total += usable[k, t] / max(shares[t], np.float32(1))
        least[k] = total / max(count_usable(usable[k]), 1.0)


@kernel(**LEAF, fastmath=REORDER)
def _nonlinear_part(y: Singles, usable: Singles, radial: Singles, shape: Floats, overlap: float, sums: Floats) -> float:
    """Replace y by a f + b g, add to the moments `sums`, and return the sum of its slopes."""
    a, b = np.float32(shape[0]), np.float32(shape[1])
    yy = fy = gy = df = dg = ff = fg = gg = np.float32(0)
    for t in range(BLOCK):
        root = usable[t] / math.sqrt(np.float32(1) + y[t] * y[t])
        f, g = y[t] * root, y[t] * radial[t]
        yy += y[t] * y[t]
        fy += f * y[t]
        gy += g * y[t]
        df += root * root * root
        dg += usable[t] * radial[t]
        ff += f * f
        fg += f * g
        gg += g * g
        y[t] = a * f + b * g
    dg -= np.float32(2 * overlap) * gg
    for i, moment in enumerate((yy, fy, gy, df, dg, ff, fg, gg)):
        sums[i] += moment
    return float(shape[0] * df + shape[1] * dg)


@kernel(fastmath=REORDER)
def add_scores(batch: Batch, w: Floats, score: Score) -> None:
    """Add the batch to the sums, at the demixing `w`."""
    z, usable, count, gram = batch
    linear, rest, curvature, moments, shape, overlap = score
    nodes, sources = w.shape[:2]
    y, radial = np.empty(z.shape[1:], np.float32), np.empty(BLOCK, np.float32)
    rows, live = np.empty((sources, sources), np.float32), np.empty((nodes, sources), np.float32)
    level, slope, plain = np.empty((nodes, sources)), np.empty((nodes, sources)), np.empty(nodes)
    with_z, product = np.empty(w.shape), np.empty((sources, sources))
    variances, least, phi = np.empty((nodes, sources)), np.empty(nodes), np.zeros((nodes, sources, len(z)))
    for b in range(len(z)):
        for k in range(nodes):
            multiply(w[k], gram[k, b], with_z[k])
            power = rank = 0.0
            for n in range(sources):
                variance = variances[k, n] = dot(with_z[k, n], w[k, n]) / max(count[b, k], 1.0)
                live[k, n], level[k, n] = variance > 0, _level(variance + QUIET)
                power, rank = power + variance, rank + live[k, n]
                for j in range(sources):
                    rows[n, j] = w[k, n, j] / math.sqrt(level[k, n])
            plain[k] = PLAIN / _level(power / max(rank, 1.0) + QUIET)
            multiply(rows, z[b, k], y[k])
        _least_overlaps(usable[b], radial, least)
        for n in range(sources):
            _radial(y, usable[b], live, n, CORE * overlap[0, n], radial)
            for k in range(nodes):
                share = max(overlap[k, n], least[k])
                slope[k, n] = _nonlinear_part(y[k, n], usable[b, k], radial, shape[k, n], share, moments[k, n])
        for k in range(nodes):
            if count[b, k]:
                inner(y[k], z[b, k], product)
                for n in range(sources):
                    mean_slope, deviation = slope[k, n] / count[b, k], math.sqrt(level[k, n])
                    phi[k, n, b] = (1 - PLAIN) * (1 + shape[k, n, 2] + mean_slope) / level[k, n] + plain[k]
                    weight, gain, along = phi[k, n, b] * count[b, k], (1 - PLAIN) / deviation, mean_slope / deviation
                    for j in range(sources):
                        rest[k, n, j] += gain * (product[n, j] - along * with_z[k, n, j])
                        curvature[k, n, j] += weight * variances[k, j]
    for k in range(nodes):
        add_product(phi[k], gram[k].reshape(len(z), -1), linear[k].reshape(sources, -1))


@kernel(**LEAF)
def fit_shapes(score: Score, count: Floats) -> None:
    """Score matching: of all ψ with E[ψ y] = E[y²], take the one nearest the true score, shrunk while in doubt."""
    for k in range(len(count)):
        for n in range(score.shape.shape[1]):
            sums = score.moments[k, n]
            if sums[0] <= 0:
                continue
            share = 1 / count[k]
            f_on_y, g_on_y = sums[1] / sums[0], sums[2] / sums[0]
            f_gain, g_gain = share * sums[3] - f_on_y, share * sums[4] - g_on_y
            ff = share * max(sums[5] - f_on_y * sums[1], 0.0) + 1e-5
            fg = share * (sums[6] - f_on_y * sums[2])
            gg = share * (1.002 * sums[7] - g_on_y * sums[2]) + 1e-5
            determinant = ff * gg - fg * fg
            a, b = (gg * f_gain - fg * g_gain) / determinant, (ff * g_gain - fg * f_gain) / determinant
            heavy_tailed = determinant > 0 and b > 0 and f_gain > 0 and g_gain > math.sqrt(0.1 * gg)
            if not heavy_tailed:
                a, b = f_gain / ff, 0.0
            information = a * f_gain + b * g_gain
            trust = information / (information + DOUBT * share)
            shape = score.shape[k, n]
            shape[0], shape[1], shape[2] = trust * a, trust * b, -trust * (a * f_on_y + b * g_on_y)


@kernel(**LEAF)
def fit_overlaps(score: Score, correlations: Floats) -> None:
    nodes, _, sources, _ = correlations.shape
    for n in range(sources):
        present = alike = 0.0
        for k in range(nodes):
            present += correlations[k, k, n, n]
            for other in range(nodes):
                alike += abs(correlations[k, other, n, n]) ** 3
        for k in range(nodes):
            score.overlap[k, n] = alike / (present * present) if present else 1.0


@kernel(fastmath=REORDER)
def rescale(w: Floats, score: Score, products: Floats, count: Floats) -> None:
    """Give every output unit variance. A score has the units of 1 / y, so its sums are rescaled too."""
    for k in range(len(w)):
        for n in range(w.shape[1]):
            variance = quadratic(products[k, k], w[k, n]) / max(count[k], 1e-300)
            if variance > 0:
                deviation, weighted = math.sqrt(variance), score.linear[k, n].reshape(-1)
                for j in range(w.shape[1]):
                    w[k, n, j] /= deviation
                    score.rest[k, n, j] *= deviation
                    score.curvature[k, n, j] *= variance
                    score.curvature[k, j, n] /= variance
                for j in range(len(weighted)):
                    weighted[j] *= variance


@kernel(fastmath=REORDER)
def derivatives(w: Floats, score: Score, count: Floats) -> tuple[Floats, Floats]:
    """The gradient E[ψᵢ yⱼ] and the curvature E[φᵢ yⱼ²], each (nodes, i, j) and divided by E[ψᵢ yᵢ]."""
    nodes, sources = w.shape[:2]
    gradient, curvature = np.empty(w.shape), np.empty(w.shape)
    with_z = np.empty((sources, sources))
    for k in range(nodes):
        for n in range(sources):
            for i in range(sources):
                with_z[n, i] = dot(score.linear[k, n, i], w[k, n]) + score.rest[k, n, i]
        inner(with_z, w[k], gradient[k])
        for i in range(sources):
            scale = max(gradient[k, i, i], 0.3 * count[k], 1e-300)
            for j in range(sources):
                gradient[k, i, j] /= scale
                curvature[k, i, j] = score.curvature[k, i, j] / scale
            gradient[k, i, i] = 1
    return gradient, curvature
