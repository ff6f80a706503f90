"""Where to draw the nodes of a user's graph."""

import numpy as np
import scipy

from sensorfit_kernels.estimator import Floats, Indices

_MAX_NODES = 500
_SWEEPS = 100


def laid_out(nodes: int, links: Indices) -> Floats:
    """Positions (nodes, 2) whose distances follow the hops between nodes. A large graph stays on a circle."""
    turns = 2 * np.pi * np.arange(nodes) / nodes
    circle = np.column_stack([np.sin(turns), np.cos(turns)])
    if not 2 < nodes <= _MAX_NODES or not len(links):
        return circle
    linked = np.zeros((nodes, nodes), bool)
    linked[tuple(links.T)] = True
    hops = scipy.sparse.csgraph.shortest_path(linked, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1

    # Classical scaling gives the start, and the circle parts nodes that have the same neighbours.
    centring = np.eye(nodes) - 1 / nodes
    values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
    positions: Floats = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1])) + 0.1 * circle
    for _ in range(_SWEEPS):  # stress majorization
        stretch = hops / np.maximum(scipy.spatial.distance.cdist(positions, positions), 1e-9)
        positions = (stretch.sum(axis=1, keepdims=True) * positions - stretch @ positions) / nodes
    return positions
