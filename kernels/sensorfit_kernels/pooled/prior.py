"""Empirical Bayes for the prior wₖ ~ N(m, Σ), in a frame where features and labels have about unit variance."""

import math
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.linear import inverted
from sensorfit_kernels.regression.intervals import STRANGER

THRESHOLD = 0.6
"""Of the Marchenko–Pastur edge."""
FLOOR = 0.02
"""Of the resolution, so that a variance that has shrunk to nothing can grow again."""
FAINT = 1e-4
"""Information that every node is given in every direction, or Σ would wind up where a feature has long been stuck."""
MANY = 24


class Prior(NamedTuple):
    mean: Floats
    covariance: Floats  # for any one node, so with the doubt about m, and about nodes not yet seen
    estimate: Floats  # Σ without those
    resolution: Floats  # the covariance of a usual node's own least squares
    noise: float  # of a usual node, as this prior explains the samples


def _eigen(a: Floats) -> tuple[Floats, Floats]:
    """Of a matrix that is positive definite but for rounding."""
    values, vectors = np.linalg.eigh(a)
    return np.maximum(values, 1e-13 * max(values[-1], 1e-100)), vectors


def _roots(a: Floats) -> tuple[Floats, Floats]:
    """R and R⁻ᵀ, for a = R Rᵀ."""
    values, vectors = _eigen(a)
    return vectors * np.sqrt(values), vectors / np.sqrt(values)


def _allowance(ratios: Floats, nodes: int, others: float) -> float:
    """The variance that any direction may have unnoticed, given those that were found. All are over the resolution.

    A sample's eigenvalues are spread, so where some are a little above the resolution, their like may have fallen under
    it. Far larger ones are missed only if the nodes are too few to span all directions.
    """
    size, near = len(ratios), np.minimum(ratios, 2) @ np.exp(-ratios / 20)
    typical = ratios[size - 1 - min(max(nodes - 1, 1), size) // 2]
    unspanned = (typical + size * size / 32) * math.exp(-((others / size) ** 2) / 2)
    return float(min(FLOOR, 0.5 / others) + (0.4 + 4.5 * near + unspanned) / others)


def fit_prior(
    grams: Floats, spread: Floats, counts: Floats, informed: float, start: Floats | None, steps: int
) -> Prior:
    """Improve Σ from `start` by MacKay's fixed point for the restricted likelihood.

    Each node has a Gram matrix of [X d] over `counts` samples, whose errors have the variance `spread`. With Jₖ the
    precision of its own least squares ŵₖ about m, and rₖ = Jₖ(ŵₖ − m), the likelihood is stationary where A = Σ rₖrₖᵀ
    equals B = Σ (Jₖ − Jₖ Cov(m) Jₖ). In coordinates where B = I, a step is Σ ← A^½ Σ A^½.

    Noise alone spreads the eigenvalues of A up to the Marchenko–Pastur edge, so B carries a penalty that
    soft-thresholds them, and directions that the nodes do share come out with no variance.
    """
    nodes, size, others = len(grams), grams.shape[1] - 1, max(informed - 1, 0.5)
    information, identity = grams[:, :-1] / spread[:, None, None], np.eye(size)
    information[:, :, :-1] += FAINT * identity
    vague, penalty = identity / (4 * counts.sum() + 1), THRESHOLD * (2 * math.sqrt(size / others) + size / others)
    # From here on, coordinates are those in which a usual node's own least squares has unit covariance.
    sharpen, blur = _roots(information[:, :, :-1].mean(axis=0) + vague)
    own, moment = blur.T @ information[:, :, :-1] @ blur, information[:, :, -1] @ blur
    vague, estimate = blur.T @ vague @ blur, identity if start is None else sharpen.T @ start @ sharpen

    for remaining in range(steps if nodes > 1 else 0, -1, -1):
        values, vectors = _eigen(estimate)
        if remaining:
            values += FLOOR
        else:  # variance that is clearly there gets back what the penalty took, and all get some for nodes not yet seen
            values += penalty / (1 + (0.5 * penalty / values) ** 2) + _allowance(values, nodes, others)
        covariance = (vectors * values) @ vectors.T
        if not remaining:
            covariance += max(np.median(spread), STRANGER) * math.exp(3 - 3 * informed) * sharpen.T @ sharpen
        precision = np.linalg.inv(covariance)
        posterior = inverted(own + precision)
        pull = precision @ posterior
        marginal, evidence = pull @ own, (pull @ moment[:, :, None])[:, :, 0]
        total = marginal.sum(axis=0)
        doubt = np.linalg.inv(total + vague)
        mean = doubt @ evidence.sum(axis=0)
        if remaining:
            departure = evidence - marginal @ mean
            sandwich = (marginal @ (doubt + penalty * covariance) @ marginal).sum(axis=0)
            root, whiten = _roots((1 + 1e-6 + penalty) * total - sandwich)
            values, vectors = _eigen(whiten.T @ departure.T @ departure @ whiten)
            step = whiten @ (vectors * np.sqrt(values)) @ vectors.T @ root.T
            estimate = step @ covariance @ step.T
            if informed >= MANY and counts.mean() > 3 * size:
                estimate = _leap(covariance, estimate, 1 + penalty)

    w = (posterior @ (moment + precision @ mean)[:, :, None])[:, :, 0]
    left = grams[:, -1, -1] + spread * np.einsum("ki,ki->k", w, (own @ w[:, :, None])[:, :, 0] - 2 * moment)
    freedom = counts.sum() - np.vdot(posterior, own) - size
    noise = np.maximum(left, 0).sum() / freedom if freedom > 1 else math.inf
    return Prior(blur @ mean, blur @ (covariance + doubt) @ blur.T, blur @ estimate @ blur.T, blur @ blur.T, noise)


def _leap(before: Floats, after: Floats, threshold: float) -> Floats:
    """Where the steps would end if all nodes had the usual resolution. They crawl where Σ is small beside it.

    A step takes a variance v to g v, with g = s / (v + threshold), and so they end at s − threshold.
    """
    values, vectors = _eigen(after)
    former = np.einsum("ij,ij->j", vectors, before @ vectors)
    return np.asarray((vectors * np.maximum(values + (values / former - 1) * threshold, 1e-3 * values)) @ vectors.T)


def shared_directions(estimate: Floats, resolution: Floats) -> Floats:
    """Columns θ for which θᵀw varies between nodes by less than one node's own data could show."""
    sharpen = _roots(resolution)[1]
    ratios, vectors = np.linalg.eigh(sharpen.T @ estimate @ sharpen)
    return np.asarray(sharpen @ vectors[:, ratios < 1])
