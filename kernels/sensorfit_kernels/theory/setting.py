"""A network and the statistics of its data, checked."""

from math import isqrt
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import Floats

Form = Literal["exact", "small-step"]
"""The paper's form neglects terms in μ². The exact one keeps them, for Gaussian inputs."""

MAX_ENTRIES = 2**20
"""The most numbers that the covariance of the whole network's error may take."""

MAX_WEIGHTS = isqrt(MAX_ENTRIES)
"""Over all nodes, where the inputs are correlated."""


class NotCovered(ValueError):
    """The theory does not hold for a setting, so any number would mislead."""


class TooLarge(ValueError):
    """The answer would take too much time or memory."""


class Setting:
    """Node k sees d = xᵀwₖ + noise, with x Gaussian and independent from round to round and from node to node.

    Args:
        combination: A, as (nodes, nodes). Entry (l, k) is the weight that k gives to l, so columns sum to one.
        basis: Θ, as (features, shared), of full column rank.
        input_covariance: of x: one variance, a variance for each node, or (nodes, features, features).
        noise_variance: one, or one for each node.
        weights: the true w, as (nodes, features). They set the bias and where the learning curve starts.
        input_mean: of x, as (features,) or (nodes, features).
        intercepts: the true offsets, where the estimator fits them.
        presence: the chance that a node has a sample in a round: one, or one for each node.
    """

    def __init__(
        self,
        combination: ArrayLike,
        basis: ArrayLike,
        input_covariance: ArrayLike,
        noise_variance: ArrayLike,
        weights: ArrayLike = 0.0,
        *,
        input_mean: ArrayLike = 0.0,
        intercepts: ArrayLike | None = None,
        presence: ArrayLike = 1.0,
    ) -> None:
        if np.ndim(combination) != 2 or np.ndim(basis) != 2 or not np.size(combination) or not np.shape(basis)[0]:
            raise ValueError("give combination as a (nodes, nodes) matrix and basis as a (features, shared) matrix")
        self.nodes, self.features = nodes, features = np.shape(combination)[0], np.shape(basis)[0]
        self.combination = _filled("combination", combination, (nodes, nodes))
        self.basis = _filled("basis", basis, np.shape(basis))
        if np.ndim(input_covariance) < 2:
            variance = _filled("input_covariance", input_covariance, (nodes,))
            check_size(nodes * features**2, nodes, features, MAX_ENTRIES * 16)
            input_covariance = variance[:, None, None] * np.eye(features)
        self.input_covariance = _filled("input_covariance", input_covariance, (nodes, features, features))
        self.noise_variance = _filled("noise_variance", noise_variance, (nodes,))
        self.weights = _filled("weights", weights, (nodes, features))
        self.input_mean = _filled("input_mean", input_mean, (nodes, features))
        self.intercepts = None if intercepts is None else _filled("intercepts", intercepts, (nodes,))
        self.presence = _filled("presence", presence, (nodes,))
        self._check()

    def _check(self) -> None:
        if self.combination.min() < 0 or not np.allclose(self.combination.sum(axis=0), 1, atol=1e-6):
            raise ValueError("combination: give weights that are not negative, with each column summing to one")
        if self.basis.size and np.linalg.matrix_rank(self.basis) < self.basis.shape[1]:
            raise ValueError("basis: its columns are not independent; drop those that repeat the others")
        if not np.allclose(self.input_covariance, self.input_covariance.swapaxes(1, 2)):
            raise ValueError("input_covariance is not symmetric")
        if self.noise_variance.min() < 0:
            raise ValueError("noise_variance cannot be negative")
        if self.presence.min() <= 0 or self.presence.max() > 1:
            raise ValueError("presence is a chance: give numbers above 0 and no greater than 1")


def check_size(entries: int, nodes: int, features: int, limit: int = MAX_ENTRIES) -> None:
    if entries > limit:
        raise TooLarge(
            f"{nodes:,} nodes with {features:,} weights each are too many for the theory. It takes nodes × weights "
            f"up to {MAX_WEIGHTS:,}, or nodes² × weights up to {MAX_ENTRIES:,} with one input variance per node"
        )


def _filled(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape[len(shape) - array.ndim :]:
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a value that is not finite")
    return np.broadcast_to(array, shape)
