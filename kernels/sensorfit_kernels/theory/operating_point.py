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
    """μ, or None where the estimator chooses its own or the nodes' differ."""
    combination: Links | None
    """The entries of A, or None where they depend on the data. With no entries, every node hears all alike."""
    weights: Floats
    """The current estimates, as (nodes, features)."""
    intercepts: Floats | None
    """The current offsets, as (nodes,), or None where none is fitted."""

    def fixed_step_size(self) -> float:
        if not self.step_size:
            raise NotCovered("the theory needs one positive step_size for all nodes, and does not cover 'auto'")
        return self.step_size

    def combination_matrix(self) -> Floats:
        """A, whose entry (l, k) is the weight that node k gives to node l."""
        if self.combination is None:
            step = "" if self.step_size else ", and a number as step_size instead of 'auto'"
            raise NotCovered(
                "the theory does not cover a combination that follows the data, such as 'adaptive'; "
                f"use uniform, metropolis, relative-degree, none or a matrix{step}"
            )
        nodes, features = self.weights.shape
        check_size(nodes**2, nodes, features)
        matrix = np.full((nodes, nodes), 0 if len(self.combination.weight) else 1 / nodes, np.float64)
        matrix[self.combination.source, self.combination.target] = self.combination.weight
        return matrix


@runtime_checkable
class Analysable(Protocol):
    """An estimator that the theory may cover."""

    @property
    def has_fixed_combination(self) -> bool: ...

    def operating_point(self) -> OperatingPoint: ...
