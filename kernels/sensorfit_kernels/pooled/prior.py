"""Empirical Bayes for the prior wₖ ~ N(m, Σ), in coordinates where features and labels have about unit variance."""

from typing import NamedTuple

import numpy as np

from sensorfit_kernels.compiled import kernel
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.linear import add_into, multiply_into, sweep
from sensorfit_kernels.vectors import aligned_zeros, padded

STEPS = 3
_THRESHOLD = 0.6
_FLOOR = 0.02
_FEW = 1.0
_CONDITION = 1e-11


class Prior(NamedTuple):
    mean: Floats
    doubt: Floats  # Cov(m)
    covariance: Floats  # Σ, with an allowance for having seen only so many nodes
    estimate: Floats  # Σ without it, from which the next fit starts
    resolution: Floats  # the covariance of a usual node's own least squares


@kernel(_nrt=False)
def _marginals(information: Floats, precision: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """For each node's [Λ η], the precision of its own least squares ŵ about m: [J Jŵ] = Q (Λ + Q)⁻¹ [Λ η]."""
    for k in range(len(information)):
        add_into(a, information[k], precision, 1.0)
        for i in range(len(a)):
            sweep(a, i)
        multiply_into(b, a, information[k], -1.0)
        multiply_into(out[k], precision, b, 1.0)


@kernel(_nrt=False)
def _sandwich(marginals: Floats, filling: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """Add Σₖ Jₖ F Jₖ to `out`."""
    for k in range(len(marginals)):
        multiply_into(a, marginals[k], filling, 1.0)
        multiply_into(b, a, marginals[k], 1.0)
        add_into(out, out, b, 1.0)


def _eigen(a: Floats, condition: float = 1e-14) -> tuple[Floats, Floats]:
    """Of a matrix that is positive definite but for rounding."""
    values, vectors = np.linalg.eigh((a + a.T) / 2)
    return np.maximum(values, condition * max(values[-1], 1e-100)), vectors


def power(a: Floats, exponent: float, condition: float = 1e-14) -> Floats:
    values, vectors = _eigen(a, condition)
    return np.asarray((vectors * values**exponent) @ vectors.T)


def _roots(a: Floats) -> tuple[Floats, Floats]:
    """F and F⁻ᵀ, with F Fᵀ = a."""
    values, vectors = _eigen(a)
    return vectors * np.sqrt(values), vectors / np.sqrt(values)


def fit_prior(information: Floats, start: Floats | None, informed: float, noise: float, samples: float) -> Prior:
    """Improve Σ by a few steps of MacKay's fixed point for the restricted likelihood.

    `information` holds each node's [Λ η] = Xᵀ[X d] / s. With rₖ = Jₖ(ŵₖ − m), the likelihood is stationary where
    A = Σₖ rₖrₖᵀ equals B = Σₖ (Jₖ − Jₖ Cov(m) Jₖ). In coordinates where B = I, a step is Σ ← A^½ Σ A^½.

    Noise alone spreads the eigenvalues of A up to the Marchenko–Pastur edge, so B carries a penalty that
    soft-thresholds them, and directions that the nodes do share come out with no variance.
    """
    count, size = information.shape[:2]
    rows = aligned_zeros(count * size, size + 1).reshape(count, size, padded(size + 1))
    rows[:, :, : size + 1] = information
    marginals, (square, a, b) = np.empty_like(rows), np.zeros((3, *rows.shape[1:]))
    vague = np.eye(size) / (4 * samples)
    information_root, resolution_root = _roots(information[:, :, :size].mean(axis=0) + vague)
    resolution = resolution_root @ resolution_root.T
    others = max(informed - 1, 0.5)
    penalty = _THRESHOLD * (2 * np.sqrt(size / others) + size / others)
    estimate = resolution if start is None else start

    def marginalise(covariance: Floats) -> tuple[Floats, Floats, Floats]:
        """Σₖ Jₖ, m and Cov(m)."""
        square[:, :size] = power(covariance, -1, _CONDITION)
        _marginals(rows, square, a, b, marginals)
        sums = marginals.sum(axis=0)
        doubt = power(sums[:, :size] + vague, -1)
        return sums[:, :size], doubt @ sums[:, size], doubt

    for _ in range(STEPS if count > 1 else 0):
        estimate = estimate + _FLOOR * resolution
        precision, mean, doubt = marginalise(estimate)
        residuals = (marginals.reshape(count * size, -1)[:, : size + 1] @ np.append(-mean, 1)).reshape(count, size)
        square[:, :size], sandwich = doubt + penalty * estimate, np.zeros_like(square)
        _sandwich(marginals, square, a, b, sandwich)
        root, inverse_root = _roots((1 + 1e-6 + penalty) * precision - sandwich[:, :size])
        whitened = residuals @ inverse_root
        step = inverse_root @ power(whitened.T @ whitened, 0.5) @ root.T
        estimate = step @ estimate @ step.T

    # Variance that is clearly there gets back what the penalty took, and all get some for the nodes not yet seen.
    ratios, directions = _eigen(information_root.T @ estimate @ information_root)
    typical = ratios[-1 - min(max(count - 1, 1), size) // 2]
    ratios = ratios + penalty / (1 + (0.5 * penalty / ratios) ** 2) + _FLOOR + _FEW * (1 + typical) / others
    directions = resolution_root @ directions
    covariance = (directions * ratios) @ directions.T + noise * np.exp(-3 * (informed - 1)) * np.eye(size)
    _, mean, doubt = marginalise(covariance)
    return Prior(mean, doubt, power(covariance, 1, _CONDITION), estimate, resolution)


def shared_directions(covariance: Floats, resolution: Floats) -> Floats:
    """Columns θ for which θᵀw varies between nodes by less than one node's own data could show."""
    inverse_root = _roots(resolution)[1]
    ratios, vectors = np.linalg.eigh(inverse_root.T @ covariance @ inverse_root)
    return np.asarray(inverse_root @ vectors[:, ratios < 1])
