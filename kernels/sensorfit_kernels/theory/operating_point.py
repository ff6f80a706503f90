"""What the theory needs to know of a running estimator."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from sensorfit_kernels.estimator import Floats, Links


@dataclass(frozen=True)
class OperatingPoint:
    """Algorithm 1 as an estimator runs it now, in the user's units. It shares no memory with the estimator."""

    basis: Floats
    """Θ, as (features, shared)."""
    step_size: float | None
    """μ, or None where the estimator chooses its own."""
    combination: Links | None
    """The entries of A, each node's own weight included, or None where they depend on the data."""
    weights: Floats
    """The current estimates, as (nodes, features)."""
    intercepts: Floats | None
    """The current offsets, as (nodes,), or None where none is fitted."""
    presence: Floats
    """The share of the rounds in which each node had a sample, as (nodes,)."""
    input_mean: Floats
    """The mean of x, as (nodes, features). This and the next two are NaN for a node that has too few samples."""
    input_covariance: Floats
    """The covariance of x, as (nodes, features, features)."""
    noise_variance: Floats
    """The variance of d about the best linear fit, as (nodes,)."""


@runtime_checkable
class Analysable(Protocol):
    """An estimator that the theory may cover."""

    def operating_point(self) -> OperatingPoint: ...
