"""Running second-order sums, within and across nodes. They are exact under any later demixing."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.axes import Singles
from sensorfit_kernels.iva.products import inner, multiply
from sensorfit_kernels.iva.whitening import Batch
from sensorfit_kernels.jit.compiling import kernel


class Sums(NamedTuple):
    """A missing sample counts as zero. That weakens the links of a node that is often absent, and biases nothing."""

    count: Annotated[Floats, "node"]  # type: ignore[assignment]
    products: Annotated[Floats, "node peer axis axis"]  # Σ zₖ zₗᵀ


@kernel
def add_across(z: Singles, weight: float, pairs: Floats) -> None:
    """pairs[k, l] += weight Σ zₖ zₗᵀ for different nodes, from z as (blocks, nodes, sources, samples)."""
    product = np.empty(pairs.shape[2:])
    for b in range(len(z)):
        for k in range(len(pairs)):
            for other in range(k):
                inner(z[b, k], z[b, other], product)
                for i in range(len(product)):
                    for j in range(len(product)):
                        pairs[k, other, i, j] += weight * product[i, j]
    for k in range(len(pairs)):
        for other in range(k):
            for i in range(len(product)):
                for j in range(len(product)):
                    pairs[other, k, i, j] = pairs[k, other, j, i]


def add_products(batch: Batch, sums: Sums) -> Floats:
    """Add the batch, and return how many samples it has of each node."""
    added: Floats = batch.count.sum(axis=0)
    np.add(sums.count, added, out=sums.count)
    own = np.einsum("kkij->kij", sums.products)
    own += batch.gram.sum(axis=0)
    if len(added) > 1:
        add_across(batch.z, 1.0, sums.products)
    return added


@kernel
def output_correlations(w: Floats, sums: Sums) -> Floats:
    """E[yₖ yₗᵀ] as (nodes, nodes, sources, sources)."""
    correlations = np.empty(sums.products.shape)
    half, product = np.empty(w.shape[1:]), np.empty(w.shape[1:])
    for k in range(len(w)):
        for other in range(k + 1):
            multiply(w[k], sums.products[k, other], half)
            inner(half, w[other], product)
            share = 1 / max(math.sqrt(sums.count[k] * sums.count[other]), 1.0)
            for i in range(len(product)):
                for j in range(len(product)):
                    correlations[k, other, i, j] = correlations[other, k, j, i] = share * product[i, j]
    return correlations


def add_envelopes(batch: Batch, w: Floats, envelopes: Floats, share: float) -> None:
    """Blend the batch's correlations of |y| across nodes into `envelopes`, (nodes, nodes, sources, sources).

    They match sources that are loud at the same instants without being correlated.
    """
    size = np.abs(w.astype(np.float32) @ batch.z)
    size -= size @ (batch.usable / np.maximum(batch.count, 1).astype(np.float32)[..., None])[..., None]
    size *= batch.usable[:, :, None]
    size /= np.sqrt(np.einsum("bknt,bknt->bkn", size, size) + np.float32(1e-3))[..., None]
    envelopes *= 1 - share
    add_across(size, share / len(size), envelopes)
