"""The source model: a score ψ = −∂ log p / ∂y that is fitted to each source, and the running sums that it needs.

With y the output of node k, scaled by the level of its block, and r² the mean of y² over the nodes,

    ψ = a f + b g + c y,    f = y / √(1 + y²),    g = y / (core + r²).

f suits light and heavy tails, as the sign of a decides. g suits sources that are loud at all nodes at once. `newton`
adds the Gaussian term that ties nodes together.

E[ψ zᵀ] is kept in two parts. The linear one, E[φ z zᵀ] with φ the block's mean slope of ψ, is exact under any later
demixing. The rest has no mean slope, so a small change of the demixing hardly dates it.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.axes import BLOCK, Singles
from sensorfit_kernels.iva.products import dot, inner, multiply
from sensorfit_kernels.iva.whitening import Batch
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.linear import INNER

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


class Score(NamedTuple):
    linear: Annotated[Floats, "node row axis axis"]  # Σ φ z zᵀ
    rest: Annotated[Floats, "node row axis"]  # Σ (ψ − φ y) z
    curvature: Annotated[Floats, "node row row"]  # Σ φ yⱼ²; it only sets the step's length, so it may date
    moments: Annotated[Floats, "node row 9"]  # Σ of y², f y, g y, f′, g′, f², f g, g² and 1
    shape: Annotated[Floats, "node row 4"]  # a, b, c − 1, and the Fisher information beyond a Gaussian's
    overlap: Annotated[Floats, "node row"]  # 1 / (nodes that see independent values of the source)

    @property
    def sums(self) -> tuple[Floats, ...]:
        return self.linear, self.rest, self.curvature, self.moments


@kernel(**INNER)
def _level(variance: float) -> float:
    return min(max(1.0, variance / BAND), variance * BAND)


@kernel(**INNER, fastmath=REORDER)
def _radial(y: Singles, usable: Singles, live: Singles, n: int, core: float, present: Singles, radial: Singles) -> None:
    """1 / (core + r²) for source n, with r² taken over the nodes that are `present`."""
    for t in range(BLOCK):
        radial[t], present[t] = 1e-20, 0
    for k in range(len(y)):
        counts = live[k, n]
        for t in range(BLOCK):
            radial[t] += y[k, n, t] * y[k, n, t]
            present[t] += usable[k, t] * counts
    for t in range(BLOCK):
        radial[t] = present[t] / (np.float32(core) * present[t] + radial[t])


@kernel(**INNER, fastmath=REORDER)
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


def add_scores(batch: Batch, w: Floats, score: Score) -> None:
    """Add the batch to the sums, at the demixing `w`."""
    blocks, nodes, sources = batch.z.shape[:3]
    slopes, scratch = np.zeros((nodes, sources, blocks)), np.empty(batch.z.shape[1:], np.float32)
    _score_blocks(batch, w, w @ batch.gram, score, slopes, scratch)
    linear = score.linear.reshape(nodes, sources, -1)
    linear += slopes @ batch.gram.reshape(blocks, nodes, -1).swapaxes(0, 1)


@kernel(fastmath=REORDER)
def _score_blocks(batch: Batch, w: Floats, with_z: Floats, score: Score, phi: Floats, y: Singles) -> None:
    """All but the linear part, for which it gives `phi`, (nodes, sources, blocks). `with_z` is each block's Σ y zᵀ."""
    z, usable, count = batch[:3]
    _, rest, curvature, moments, shape, overlap = score
    nodes, sources = w.shape[:2]
    present, radial = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32)
    rows, live = np.empty((sources, sources), np.float32), np.empty((nodes, sources), np.float32)
    level, slope, variances = np.empty((nodes, sources)), np.empty((nodes, sources)), np.empty((nodes, sources))
    product = np.empty((sources, sources))
    for b in range(len(z)):
        samples = 0.0
        for k in range(nodes):
            samples += count[b, k]
            for n in range(sources):
                variances[k, n] = dot(with_z[b, k, n], w[k, n]) / max(count[b, k], 1.0)
                live[k, n], level[k, n] = variances[k, n] > 0, _level(variances[k, n] + QUIET)
                for j in range(sources):
                    rows[n, j] = w[k, n, j] / math.sqrt(level[k, n])
            multiply(rows, z[b, k], y[k])
        for n in range(sources):
            _radial(y, usable[b], live, n, CORE * overlap[0, n], present, radial)
            for k in range(nodes):
                share = np.float32(0)  # of this node in r², which is more than 1 / nodes while others are absent
                for t in range(BLOCK * (samples < nodes * BLOCK)):
                    share += usable[b, k, t] / max(present[t], np.float32(1))
                least = max(overlap[k, n], float(share) / max(count[b, k], 1.0), 1 / nodes)
                slope[k, n] = _nonlinear_part(y[k, n], usable[b, k], radial, shape[k, n], least, moments[k, n])
                moments[k, n, 8] += count[b, k]
        for k in range(nodes):
            if count[b, k]:
                inner(y[k], z[b, k], product)
                power = rank = 0.0
                for n in range(sources):
                    power, rank = power + variances[k, n], rank + live[k, n]
                plain = PLAIN / _level(power / max(rank, 1.0) + QUIET)
                for n in range(sources):
                    mean_slope, deviation = slope[k, n] / count[b, k], math.sqrt(level[k, n])
                    phi[k, n, b] = (1 - PLAIN) * (1 + shape[k, n, 2] + mean_slope) / level[k, n] + plain
                    weight, gain, along = phi[k, n, b] * count[b, k], (1 - PLAIN) / deviation, mean_slope / deviation
                    for j in range(sources):
                        rest[k, n, j] += gain * (product[n, j] - along * with_z[b, k, n, j])
                        curvature[k, n, j] += weight * variances[k, j]


@kernel(_nrt=False)
def fit_shapes(score: Score) -> None:
    """Score matching: of all ψ with E[ψ y] = E[y²], take the one nearest the true score, shrunk while in doubt."""
    for k in range(len(score.shape)):
        for n in range(score.shape.shape[1]):
            sums = score.moments[k, n]
            if sums[0] <= 0:
                continue
            share = 1 / sums[8]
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
            shape[3] = trust * information


@kernel(_nrt=False, fastmath=REORDER)
def rescale(w: Floats, score: Score, products: Floats, count: Floats) -> None:
    """Give every output unit variance. A score has the units of 1 / y, so its sums are rescaled too."""
    sources = w.shape[1]
    for k in range(len(w)):
        for n in range(sources):
            variance = 0.0
            for j in range(sources):
                variance += w[k, n, j] * dot(products[k, k, j], w[k, n]) / max(count[k], 1e-300)
            if variance > 0:
                deviation = math.sqrt(variance)
                for j in range(sources):
                    w[k, n, j] /= deviation
                    score.rest[k, n, j] *= deviation
                    score.curvature[k, n, j] *= variance
                    score.curvature[k, j, n] /= variance
                    for i in range(sources):
                        score.linear[k, n, j, i] *= variance


@kernel(fastmath=REORDER)
def derivatives(w: Floats, score: Score, count: Floats, correlations: Floats) -> tuple[Floats, Floats]:
    """The gradient E[ψᵢ yⱼ] and the curvature E[φᵢ yⱼ²], each (nodes, i, j) and divided by E[ψᵢ yᵢ].

    Also fits each source's `overlap` to its `correlations` across nodes.
    """
    nodes, sources = w.shape[:2]
    gradient, curvature, with_z = np.empty(w.shape), np.empty(w.shape), np.empty(sources)
    for n in range(sources):
        present = alike = 0.0
        for k in range(nodes):
            present += correlations[k, k, n, n]
            for other in range(nodes):
                alike += abs(correlations[k, other, n, n]) * correlations[k, other, n, n] * correlations[k, other, n, n]
        for k in range(nodes):
            score.overlap[k, n] = alike / (present * present) if present else 1.0
            for i in range(sources):
                with_z[i] = dot(score.linear[k, n, i], w[k, n]) + score.rest[k, n, i]
            scale = max(dot(with_z, w[k, n]), 0.3 * count[k], 1e-300)
            for j in range(sources):
                gradient[k, n, j] = 1.0 if j == n else dot(with_z, w[k, j]) / scale
                curvature[k, n, j] = score.curvature[k, n, j] / scale
    return gradient, curvature
