"""Graphs and the weights by which their nodes combine, as sparse columns. Needs NumPy only."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import Floats, Indices, Links

STATIC_RULES = ("uniform", "metropolis", "relative-degree", "none")
LEARNT_RULES = ("adaptive", "relative-variance")

_SUM_TOLERANCE = 1e-6


def neighbourhoods(nodes: int, pairs: ArrayLike) -> tuple[Indices, Indices]:
    """Targets and sources of undirected pairs, both ways round and with each node as its own neighbour, sorted."""
    ends = np.asarray(pairs)
    if ends.size and (ends.ndim != 2 or ends.shape[1] != 2 or ends.dtype.kind not in "iu"):
        raise ValueError("links must be pairs of node indices, such as [(0, 1), (1, 2)]")
    first, second = ends.astype(np.int64).reshape(-1, 2).T
    if ends.size and not 0 <= ends.min() <= ends.max() < nodes:
        raise ValueError(f"links name node {ends.min() if ends.min() < 0 else ends.max()}, but there are {nodes} nodes")
    keys = np.sort(np.concatenate([first * nodes + second, second * nodes + first, np.arange(nodes) * (nodes + 1)]))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(nodes, 1))


def rule_weights(rule: str, nodes: int, pairs: ArrayLike) -> Links:
    """The weights of a static rule, with nₖ the size of k's neighbourhood, k included.

    uniform: aₗₖ = 1/nₖ. metropolis: 1/max(nₖ, nₗ), and the rest to k itself. relative-degree: ∝ nₗ. none: A = I.
    """
    target, source = neighbourhoods(nodes, () if rule == "none" else pairs)
    size = np.bincount(target, minlength=nodes)
    if rule == "metropolis":
        weight = 1 / np.maximum(size[target], size[source])
        weight[target == source] += 1 - np.bincount(target, weight, nodes)
        return Links(target, source, weight)
    share = size[source] if rule == "relative-degree" else np.ones(len(source))
    return Links(target, source, share / np.bincount(target, share, nodes)[target])


def matrix_weights(
    name: str, matrix: ArrayLike, nodes: Sequence[object], pairs: ArrayLike | None, *, rows_sum_to_one: bool = False
) -> Links:
    """The entries of a stochastic matrix, whose entry [l, k] is the weight that node k gives to node l.

    `name` and `nodes` are what errors call the matrix and its nodes. Given pairs, only linked nodes may have weights.
    """
    count = len(nodes)
    entries = _square(name, matrix, count)
    sums = entries.sum(axis=int(rows_sum_to_one))
    if len(wrong := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)):
        line = "row" if rows_sum_to_one else "column"
        flipped = np.allclose(entries.sum(axis=int(not rows_sum_to_one)), 1, rtol=0, atol=_SUM_TOLERANCE)
        raise ValueError(
            f"{name}: the {line} of node {nodes[wrong[0]]!r} sums to {sums[wrong[0]]:.9g}, "
            f"but every {line} must sum to 1" + ("; transpose the matrix" if flipped else "")
        )
    target, source = np.nonzero(entries.T + np.eye(count))
    if pairs is not None:
        linked = np.zeros((count, count), bool)
        linked[neighbourhoods(count, pairs)] = True
        if len(wrong := np.flatnonzero(~linked[target, source])):
            one, other = nodes[target[wrong[0]]], nodes[source[wrong[0]]]
            raise ValueError(f"{name}: node {one!r} gives weight to {other!r}, but has no link to it; add the link")
    return Links(target, source, entries[source, target])


def _square(name: str, matrix: ArrayLike, count: int) -> Floats:
    shape = f"{name}: expected {count} rows of {count} numbers, one for each node"
    try:
        entries = np.array(matrix, np.float64)
    except (TypeError, ValueError):
        raise ValueError(shape) from None
    if entries.shape != (count, count) and entries.size + count:
        raise ValueError(f"{shape}, not the shape {entries.shape}")
    if not (entries >= 0).all():
        raise ValueError(f"{name}: weights must be numbers from 0 to 1")
    return entries.reshape(count, count)
