"""A simulated fleet of regression nodes: its graph, its true weights and the statistics of what it senses."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices


@dataclass(frozen=True)
class Fleet:
    """Node k reports d = xᵀwₖ + interceptₖ + noise, for Gaussian x and noise."""

    features: tuple[str, ...]
    links: Indices  # (links, 2), undirected
    positions: Floats | None  # (nodes, 2), for drawing, where the graph has its own
    basis: Floats  # (features, shared): Θ, whose span the nodes have in common
    weights: Floats  # (nodes, features)
    intercepts: Floats  # (nodes,)
    input_mean: Floats  # (features,)
    input_covariance: Floats  # (nodes, features, features)
    noise_variance: Floats  # (nodes,)

    @property
    def nodes(self) -> int:
        return len(self.weights)

    @property
    def names(self) -> list[str]:
        digits = len(str(self.nodes))
        return [f"node-{k + 1:0{digits}}" for k in range(self.nodes)]

    @property
    def has_intercepts(self) -> bool:
        return bool(self.intercepts.any())

    def spec(self, kind: str = "diffusion", **fields: Any) -> dict[str, Any]:
        """The spec of a `diffusion` or `pooled` network for this fleet, with any further fields."""
        spec = {"kind": kind, "nodes": self.names, "features": list(self.features), "intercept": self.has_intercepts}
        if kind == "diffusion":
            spec |= {"links": self.named(self.links), "shared": {"basis": self.basis.tolist()}}
        return spec | fields

    def named(self, links: Indices) -> list[list[str]]:
        names = self.names
        return [[names[a], names[b]] for a, b in links]

    def truth(self, weights: Floats | None = None) -> dict[str, Any]:
        """The body of `PUT /truth`, for the fleet's first weights or for those that they have drifted to."""
        rows = (self.weights if weights is None else weights).tolist()
        return {"nodes": {name: {"w": w} for name, w in zip(self.names, rows, strict=True)}}


def mesh(nodes: int, random: np.random.Generator) -> tuple[Indices, Floats]:
    """The links and positions of a connected planar graph: a shaken grid with a diagonal in most of its cells."""
    columns = isqrt(nodes - 1) + 1
    node = np.arange(nodes)
    row, column = np.divmod(node, columns)
    left = node[column < columns - 1]
    diagonal = random.choice(3, size=len(left), p=[0.4, 0.4, 0.2])
    falling, rising = left[diagonal == 0], left[diagonal == 1]
    sides = [(left, left + 1), (node, node + columns), (falling, falling + columns + 1), (rising + 1, rising + columns)]
    links = np.concatenate([np.column_stack(side) for side in sides])
    positions = np.column_stack([column, -row]) + random.uniform(-0.25, 0.25, (nodes, 2))
    return links[links[:, 1] < nodes], positions


def projector(basis: Floats) -> Floats:
    """The orthogonal projector on the span of a basis."""
    return basis @ np.linalg.pinv(basis)
