"""Running second-order sums, within and across nodes. They are exact under any later demixing."""

import math
from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK
from sensorfit_kernels.iva.matrices import LEAF, inner, multiply
from sensorfit_kernels.iva.whitening import Batch
from sensorfit_kernels.jit.compiling import REORDER, kernel


class Sums(NamedTuple):
    """A missing sample counts as zero. That weakens the links of a node that is often absent, and biases nothing."""

    count: Floats  # type: ignore[assignment]  # (nodes,)
    stepped: Floats  # (nodes,), `count` at the last step
    products: Floats  # (nodes, nodes, sources, sources), Σ zₖ zₗᵀ

    @classmethod
    def zeros(cls, nodes: int, sources: int) -> Self:
        return cls(np.zeros(nodes), np.zeros(nodes), np.zeros((nodes, nodes, sources, sources)))


@kernel(**LEAF)
def _blend_pair(pairs: Floats, k: int, other: int, keep: float, weight: float, new: Floats) -> None:
    """pairs[k, other] ← keep pairs[k, other] + weight new, and its transpose likewise."""
    for i in range(len(new)):
        for j in range(len(new)):
            pairs[k, other, i, j] = keep * pairs[k, other, i, j] + weight * new[i, j]
    if k != other:
        for i in range(len(new)):
            for j in range(len(new)):
                pairs[other, k, i, j] = pairs[k, other, j, i]


@kernel
def add_products(batch: Batch, sums: Sums) -> float:
    """Add the batch. Returns the largest share of any node's samples that came since the last step."""
    z, _, count, gram = batch
    product, fresh = np.empty(gram.shape[2:]), 0.0
    for b in range(len(z)):
        for k in range(z.shape[1]):
            if count[b, k]:
                sums.count[k] += count[b, k]
                fresh = max(fresh, 1 - sums.stepped[k] / sums.count[k])
                _blend_pair(sums.products, k, k, 1.0, 1.0, gram[k, b])
                for other in range(k):
                    if count[b, other]:
                        inner(z[b, k], z[b, other], product)
                        _blend_pair(sums.products, k, other, 1.0, 1.0, product)
    return fresh


@kernel
def output_correlations(w: Floats, sums: Sums) -> Floats:
    """E[yₖ yₗᵀ] as (nodes, nodes, sources, sources)."""
    correlations = np.zeros(sums.products.shape)
    half, product = np.empty(w.shape[1:]), np.empty(w.shape[1:])
    for k in range(len(w)):
        for other in range(k + 1):
            weight = math.sqrt(sums.count[k] * sums.count[other])
            if weight:
                multiply(w[k], sums.products[k, other], half)
                inner(half, w[other], product)
                _blend_pair(correlations, k, other, 0.0, 1 / weight, product)
    return correlations


@kernel(fastmath=REORDER)
def add_envelopes(batch: Batch, w: Floats, envelopes: Floats, share: float) -> None:
    """Blend the batch's correlations of |y| across nodes into `envelopes`, (nodes, nodes, sources, sources).

    They match sources that are loud at the same instants without being correlated.
    """
    z, usable, count, _ = batch
    nodes, sources = w.shape[:2]
    rows, size = np.empty((sources, sources), np.float32), np.empty(z.shape[1:], np.float32)
    product = np.empty((sources, sources))
    for b in range(len(z)):
        for k in range(nodes):
            for n in range(sources):
                for j in range(sources):
                    rows[n, j] = w[k, n, j]
            multiply(rows, z[b, k], size[k])
            for n in range(sources):
                first = second = np.float32(0)
                for t in range(BLOCK):
                    first += abs(size[k, n, t])
                    second += size[k, n, t] * size[k, n, t]
                mean = np.float32(first / max(count[b, k], 1.0))
                scale = np.float32(1 / math.sqrt(max(float(second - mean * first), 0.0) + 1e-3))
                for t in range(BLOCK):
                    size[k, n, t] = (abs(size[k, n, t]) - mean) * scale * usable[b, k, t]
            for other in range(k):
                inner(size[k], size[other], product)
                _blend_pair(envelopes, k, other, 1 - share if b == 0 else 1.0, share / len(z), product)
