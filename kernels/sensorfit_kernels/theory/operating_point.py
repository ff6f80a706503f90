"""What the theory needs to know of a running estimator."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from sensorfit_kernels.estimator import Floats, Links
from sensorfit_kernels.theory.setting import NotCovered, check_size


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

    def fixed_step_size(self) -> float:
        if self.step_size is None:
            raise NotCovered("the theory does not cover step_size 'auto'; give the network a number")
        return self.step_size

    def combination_matrix(self) -> Floats:
        """A, whose entry (l, k) is the weight that node k gives to node l."""
        if self.combination is None:
            raise NotCovered(
                "the theory does not cover a combination that follows the data; "
                "use uniform, metropolis, relative-degree, none or a matrix"
            )
        nodes, features = self.weights.shape
        check_size(nodes**2, nodes, features)
        matrix = np.zeros((nodes, nodes))
        matrix[self.combination.source, self.combination.target] = self.combination.weight
        return matrix


@runtime_checkable
class Analysable(Protocol):
    """An estimator that the theory may cover."""

    def operating_point(self) -> OperatingPoint: ...
