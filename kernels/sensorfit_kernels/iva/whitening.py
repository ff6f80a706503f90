"""Each node's basis, in which its channels are white. All statistics are kept there, which frees them of units."""

from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import BLOCK, Flags, Singles
from sensorfit_kernels.iva.channels import Blocks
from sensorfit_kernels.iva.products import inner, multiply
from sensorfit_kernels.jit.compiling import REORDER, kernel

RANK_TOLERANCE = 1e-10
"""A direction with less than this share of the strongest one's variance holds nothing but rounding."""

CONSTANT = 1e-280
"""A channel with no more variance than this is left out."""

LOUD = 1e4
"""A block with this many times the usual power does not fit the basis. While starting, nor does one so much fainter."""

WOKEN = 100.0
"""The same, for the directions that are not separated: a copy of a channel has diverged from it."""


class Basis(NamedTuple):
    """z = whitening (x − mean). The first `rank` rows are separated; the rest watch for a signal outside their span."""

    mean: Annotated[Floats, "node channel"]
    whitening: Annotated[Floats, "node direction channel"]
    colouring: Annotated[Floats, "node axis channel"]  # the pattern that each of z leaves on the channels
    rank: Annotated[Indices, "node"]
    excluded: Annotated[Flags, "node channel"]


class Batch(NamedTuple):
    """Whitened blocks. Single precision is ample for them, and twice as fast."""

    z: Annotated[Singles, "slot node axis round"]  # zero where not usable and past the rank
    usable: Annotated[Singles, "slot node round"]
    count: Annotated[Floats, "slot node"]  # type: ignore[assignment]
    gram: Annotated[Floats, "slot node axis axis"]  # Σ z zᵀ
    shift: Annotated[Floats, "slot node channel"]  # Σ (x − mean)
    unfit: Annotated[Floats, "slot node"]  # usable samples of a block that is left out as it does not fit the basis

    def part(self, first: int, stop: int) -> "Batch":
        return Batch._make([each[first:stop] for each in self])


def principal_axes(covariance: Floats, basis: Basis, nodes: Flags) -> None:
    """Whiten these `nodes` along the eigenvectors of their correlation matrices, strongest first."""
    variances = covariance.diagonal(axis1=1, axis2=2)[:, None]
    deviations = np.sqrt(np.maximum(variances, CONSTANT))
    units = (variances > CONSTANT) / deviations
    powers, vectors = np.linalg.eigh(covariance * units * units.swapaxes(1, 2))
    powers, vectors, sources = powers[:, ::-1, None], vectors.swapaxes(1, 2)[:, ::-1], basis.colouring.shape[1]
    least = RANK_TOLERANCE * np.maximum(powers[:, :1], 1)
    spreads, kept = np.sqrt(np.maximum(powers, least)), (powers > least)[:, :sources]
    basis.whitening[nodes] = vectors * units / spreads
    basis.colouring[nodes] = (vectors * spreads * (units > 0) * deviations)[:, :sources] * kept
    basis.rank[nodes] = kept.sum(axis=(1, 2))


def orthonormal(w: Floats, rank: Indices) -> Floats:
    """Gram–Schmidt on each node's `rank` longest rows, with new rows for those that are lacking. The rest are zero."""
    places = np.arange(w.shape[1])
    if (rank == len(places)).all():
        order = np.broadcast_to(places, w.shape[:2])
    else:
        by_length = np.argsort(-np.square(w).sum(axis=2).round(9), axis=1, kind="stable")
        order = np.argsort(np.argsort(by_length, axis=1) >= rank[:, None], axis=1, kind="stable")
    rows, inside = (np.arange(len(w))[:, None], order), places < rank[:, None]
    q, r = np.linalg.qr((w[rows] * inside[:, None]).swapaxes(1, 2))
    result = np.empty(w.shape)
    result[rows] = q.swapaxes(1, 2) * (np.where(r.diagonal(axis1=1, axis2=2) < 0, -1, 1) * inside)[:, :, None]
    return result


@kernel(fastmath=REORDER)
def whiten(blocks: Blocks, first: int, basis: Basis, batch: Batch) -> None:
    """Fill the `batch` from the slots that begin at `first`."""
    channels, sources = basis.mean.shape[1], batch.z.shape[2]
    centred, white = np.empty((channels, BLOCK)), np.empty((channels, BLOCK))
    for b in range(len(batch.z)):
        for k in range(len(basis.rank)):
            x, usable, z, rank = blocks.x[first + b, k], blocks.usable[first + b, k], batch.z[b, k], basis.rank[k]
            samples, fits = 0.0, rank > 0 and not blocks.ignored[first + b, k]
            for t in range(BLOCK):
                samples += usable[t]
            for c in range(channels):
                mean, shift = basis.mean[k, c], 0.0
                for t in range(BLOCK):
                    centred[c, t] = (x[c, t] - mean) * usable[t]
                    shift += centred[c, t]
                batch.shift[b, k, c] = shift
                fits &= blocks.excluded[first + b, k, c] == basis.excluded[k, c]
            multiply(basis.whitening[k], centred, white)
            for n in range(channels):
                power = 0.0
                for t in range(BLOCK):
                    power += white[n, t] * white[n, t]
                fits &= power <= samples * (LOUD * rank if n < rank else WOKEN)
            for n in range(sources):
                kept = fits and n < rank
                for t in range(BLOCK):
                    z[n, t] = white[n, t] if kept else 0.0
            for t in range(BLOCK):
                batch.usable[b, k, t] = usable[t] * fits
            for c in range(channels):
                batch.shift[b, k, c] *= fits
            batch.count[b, k], batch.unfit[b, k] = samples * fits, samples * (not fits)
            inner(z, z, batch.gram[b, k])
