"""Empirical Bayes for the prior wₖ ~ N(m, Σ), in coordinates where features and labels have about unit variance.

Matrices here are square, with padded rows that have room for one more column.
"""

import math

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import add_into, multiply_into, scale_into, sweep
from sensorfit_kernels.pooled.tables import DOUBT, ESTIMATE, MANY, MEAN, PRECISION, RESOLUTION

_THRESHOLD = 0.6  # of the Marchenko–Pastur edge
_FLOOR = 0.02  # of the resolution, so that a variance that has shrunk to nothing can grow again
_AMPLE = 3.0  # samples for each weight, from which on nodes have about the same resolution

_allocating = kernel(no_cpython_wrapper=True)


@_allocating
def _sum(a: Floats, b: Floats, factor: float) -> Floats:
    out = np.empty(a.shape)
    add_into(out, a, b, factor)
    return out


@_allocating
def _product(a: Floats, b: Floats) -> Floats:
    out = np.empty(a.shape)
    multiply_into(out, a, b, 1.0)
    return out


@_allocating
def _transposed(a: Floats) -> Floats:
    out = _sum(a, a, -1.0)
    for i in range(len(a)):
        for j in range(len(a)):
            out[i, j] = a[j, i]
    return out


@_allocating
def _eigen(a: Floats, condition: float) -> tuple[Floats, Floats]:
    """Values, ascending, and vectors as rows, of a matrix that is positive definite but for rounding."""
    square, rows = np.empty((len(a), len(a))), _sum(a, a, -1.0)
    for i in range(len(a)):
        for j in range(len(a)):
            mean = (a[i, j] + a[j, i]) / 2
            square[i, j] = mean if abs(mean) < 1e150 else 0.0  # LAPACK must not see an overflow
    values, vectors = np.linalg.eigh(square)
    for i in range(len(a)):
        values[i] = max(values[i], condition * max(values[-1], 1e-100))
        for j in range(len(a)):
            rows[i, j] = vectors[j, i]
    return values, rows


@_allocating
def _scaled(rows: Floats, values: Floats, exponent: float) -> Floats:
    out = np.empty(rows.shape)
    for i in range(len(rows)):
        scale_into(out[i : i + 1], rows[i : i + 1], values[i] ** exponent)
    return out


@_allocating
def _power(a: Floats, exponent: float, condition: float) -> Floats:
    values, rows = _eigen(a, condition)
    return _product(_transposed(rows), _scaled(rows, values, exponent))


@_allocating
def _marginals(information: Floats, precision: Floats, each: bool, work: Floats, out: Floats) -> Floats:
    """For each node's [Λ η], the precision J of its own least squares ŵ about m: [J Jŵ] = Q (Λ + Q)⁻¹ [Λ η].

    Returns their sum, and puts `each` in `out` if asked.
    """
    a, b, sums = work[0], work[1], _sum(precision, precision, -1.0)
    for k in range(len(information)):
        add_into(a, information[k], precision, 1.0)
        for i in range(len(a)):
            sweep(a, i)
        multiply_into(b, a, information[k], -1.0)
        add_into(sums, sums, b, 1.0)
        if each:
            multiply_into(out[k], precision, b, 1.0)
    return _product(precision, sums)


@_allocating
def _moments(marginals: Floats, mean: Floats, filling: Floats, work: Floats) -> tuple[Floats, Floats]:
    """Σₖ rₖrₖᵀ for rₖ = Jₖ(ŵₖ − m), and Σₖ Jₖ F Jₖ."""
    a, b, size = work[0], work[1], len(filling)
    scatter, sandwich = _sum(filling, filling, -1.0), _sum(filling, filling, -1.0)
    for k in range(len(marginals)):
        multiply_into(a, marginals[k], filling, 1.0)
        multiply_into(b, a, marginals[k], 1.0)
        add_into(sandwich, sandwich, b, 1.0)
        for i in range(size):
            residual = marginals[k, i, size]
            for j in range(size):
                residual -= marginals[k, i, j] * mean[j]
            a[0, i] = residual
        for i in range(size):
            add_into(scatter[i : i + 1], scatter[i : i + 1], a, a[0, i])
    return scatter, sandwich


@_allocating
def _leap(before: Floats, after: Floats, sharpen: Floats, blur: Floats, threshold: float) -> Floats:
    """Where the steps would end if all nodes had the usual resolution. They crawl where Σ is small beside it.

    Over the resolution, a step takes a variance v to g v, with g = s / (v + threshold), and so ends at s − threshold.
    """
    values, rows = _eigen(_product(_product(sharpen, after), _transposed(sharpen)), 1e-14)
    directions = _product(rows, sharpen)
    former = _product(_product(directions, before), _transposed(directions))
    for i in range(len(values)):
        values[i] = max(values[i] + (values[i] / former[i, i] - 1) * threshold, 1e-3 * values[i])
    root = _product(_scaled(rows, values, 0.5), blur)
    return _product(_transposed(root), root)


@_allocating
def _allowance(ratios: Floats, count: int, others: float) -> float:
    """The variance that any direction may have unnoticed, given those that were found. All are over the resolution.

    A sample's eigenvalues are spread, so where some are a little above the resolution, their like may have fallen under
    it. Far larger ones are missed only if the nodes are too few to span all directions.
    """
    size, near = len(ratios), 0.0
    for i in range(size):
        near += min(ratios[i], 2.0) * math.exp(-ratios[i] / 20)
    typical = ratios[size - 1 - min(max(count - 1, 1), size) // 2]
    unspanned = (typical + size * size / 32) * math.exp(-((others / size) ** 2.0) / 2)
    return float(min(_FLOOR, 0.5 / others) + (0.4 + 4.5 * near + unspanned) / others)


@kernel
def fit_prior(
    information: Floats,
    steps: int,
    warm: bool,
    informed: float,
    noise: float,
    samples: float,
    work: Floats,
    prior: Floats,
) -> None:
    """Improve Σ by `steps` of MacKay's fixed point for the restricted likelihood, from `prior`'s if it is `warm`.

    `information` holds each node's [Λ η] = Xᵀ[X d] / s. With rₖ = Jₖ(ŵₖ − m), the likelihood is stationary where
    A = Σₖ rₖrₖᵀ equals B = Σₖ (Jₖ − Jₖ Cov(m) Jₖ). In coordinates where B = I, a step is Σ ← A^½ Σ A^½.

    Noise alone spreads the eigenvalues of A up to the Marchenko–Pastur edge, so B carries a penalty that
    soft-thresholds them, and directions that the nodes do share come out with no variance.
    """
    count, size = len(information), information.shape[1]
    marginals, mean, identity = work[2:], prior[MEAN, 0], _sum(prior[MEAN], prior[MEAN], -1.0)
    for i in range(size):
        identity[i, i] = 1.0
    vague, others = 1 / (4 * samples), max(informed - 1, 0.5)
    penalty = _THRESHOLD * (2 * math.sqrt(size / others) + size / others)
    usual = _sum(identity, identity, vague - 1)
    for k in range(count):
        add_into(usual, usual, information[k], 1 / count)
    values, rows = _eigen(usual, 1e-14)
    sharpen, blur = _scaled(rows, values, 0.5), _scaled(rows, values, -0.5)
    resolution = _product(_transposed(blur), blur)
    estimate = _sum(prior[ESTIMATE] if warm else resolution, identity, 0.0)

    for remaining in range(steps if count > 1 else 0, -1, -1):
        if remaining:
            covariance = _sum(estimate, resolution, _FLOOR)
        else:
            # Variance that is clearly there gets back what the penalty took, and all get some for nodes not yet seen.
            values, rows = _eigen(_product(_product(sharpen, estimate), _transposed(sharpen)), 1e-14)
            unseen = _allowance(values, count, others)
            for i in range(size):
                values[i] += penalty / (1 + (0.5 * penalty / values[i]) ** 2.0) + unseen
            root = _product(_scaled(rows, values, 0.5), blur)
            covariance = _sum(_product(_transposed(root), root), identity, noise * math.exp(3 - 3 * informed))
        precision = _power(covariance, -1.0, 1e-11)
        sums = _marginals(information, precision, remaining > 0, work, marginals)
        doubt = _power(_sum(sums, identity, vague), -1.0, 1e-14)
        fitted = _product(doubt, sums)
        for i in range(size):
            mean[i] = fitted[i, size]
        if remaining:
            scatter, sandwich = _moments(marginals, mean, _sum(doubt, covariance, penalty), work)
            values, rows = _eigen(_sum(_sum(sums, sums, 1e-6 + penalty), sandwich, -1.0), 1e-14)
            whiten = _scaled(rows, values, -0.5)
            growth = _power(_product(_product(whiten, scatter), _transposed(whiten)), 0.5, 1e-14)
            step = _product(_transposed(whiten), _product(growth, _scaled(rows, values, 0.5)))
            estimate = _product(_product(step, covariance), _transposed(step))
            if informed >= MANY and samples > _AMPLE * size * count:
                estimate = _leap(covariance, estimate, sharpen, blur, 1 + penalty)

    if informed >= MANY:
        precision = _power(_sum(covariance, doubt, 1.0), -1.0, 1e-11)
    scale_into(prior[DOUBT], _product(_product(precision, doubt), precision), 1.0)
    scale_into(prior[PRECISION], precision, 1.0)
    scale_into(prior[ESTIMATE], estimate, 1.0)
    scale_into(prior[RESOLUTION], resolution, 1.0)


def shared_directions(covariance: Floats, resolution: Floats) -> Floats:
    """Columns θ for which θᵀw varies between nodes by less than one node's own data could show. Nothing is padded."""
    values, vectors = np.linalg.eigh(resolution)
    sharpen = vectors / np.sqrt(np.maximum(values, 1e-14 * max(values[-1], 1e-100)))
    ratios, vectors = np.linalg.eigh(sharpen.T @ covariance @ sharpen)
    return np.asarray(sharpen @ vectors[:, ratios < 1])
