"""Every form of a reference, turned into a vector r such that wᵀr is a row's similarity to it.

a signal d            r = E[z d] / sd(d)                     the correlation of the output with d
a demixing row v      the same, for the signal d = vᵀx
a mixing column a     r = b / √(bᵀ E[z zᵀ]⁻¹ b), with b the whitened a

The blinks' pattern is such a column. So is that of a source picked for removal, which keeps it in its row.
"""

from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.axes import BLOCK, Flags
from sensorfit_kernels.iva.statistics import Sums
from sensorfit_kernels.iva.whitening import Basis, Batch

SPIKE_RATIO, SPIKE_LENGTH = 30.0, 8
"""Up to this many values of a block are ignored, if they lie this many times as far out as all its others."""

LEAST_REACH = 0.1
"""A signal that no output could match better than this is ignored, however many samples vouch for it."""


class Signals(NamedTuple):
    """Sums for the streamed references, about their running means."""

    mean: Annotated[Floats, "node signal"]
    count: Annotated[Floats, "node signal"]  # type: ignore[assignment]
    power: Annotated[Floats, "node signal"]  # Σ d²
    cross: Annotated[Floats, "node signal axis"]  # Σ d z


class Templates(NamedTuple):
    vectors: Floats  # (nodes, templates, channels), zero where a node has none
    is_mixing: Flags  # (templates,)


class Targets(NamedTuple):
    """What each row should be like. A `target` is a row, but stays in its place when rows are reordered."""

    patterns: Annotated[Floats, "node target channel"]  # of the blinks and of picked sources; they overrule `given`
    given: Annotated[Floats, "node target axis"]  # r of the signals, and then of the templates
    vectors: Annotated[Floats, "node target axis"]  # the r that is followed
    reach: Annotated[Floats, "node target"]  # the best similarity that any row could have to that; 0 if it is ignored
    multipliers: Annotated[Floats, "node target"]
    matched: Annotated[Flags, "node target"]  # whether the row's source is what its reference is about


def add_signals(batch: Batch, d: Floats, sent: Flags, signals: Signals) -> None:
    """Add references d, which like `sent` is (blocks, nodes, references, BLOCK), beside the batch of their channels."""
    sent = sent & (batch.usable[:, :, None] > 0)
    first = np.take_along_axis(d, sent.argmax(axis=3, keepdims=True), 3)
    ordered = np.sort(np.where(sent, d, first), axis=3)
    low, high = ordered[..., SPIKE_LENGTH, None], ordered[..., BLOCK - 1 - SPIKE_LENGTH, None]
    sent &= (np.abs(d - low) <= SPIKE_RATIO * (high - low)) | (high == low)
    added, origin = sent.sum(axis=(0, 3)), np.where(signals.count, signals.mean, low[0, ..., 0])
    np.add(signals.count, added, out=signals.count)
    signals.mean[:] = origin + ((d - origin[..., None]) * sent).sum(axis=(0, 3)) / np.maximum(signals.count, 1)
    centred = (d - signals.mean[..., None]) * sent
    np.add(signals.power, np.square(centred).sum(axis=(0, 3)), out=signals.power)
    np.add(signals.cross, (centred @ batch.z.swapaxes(2, 3)).sum(axis=0), out=signals.cross)


def _unit(vectors: Floats, metric: Floats) -> Floats:
    vectors = vectors / np.maximum(np.abs(vectors).max(axis=2, keepdims=True), 1e-300)
    return np.asarray(vectors / np.sqrt(np.sum(vectors @ metric * vectors, axis=2, keepdims=True) + 1e-100))


def aim(signals: Signals, templates: Templates, basis: Basis, sums: Sums, targets: Targets) -> None:
    """Work out the `targets`, as far as the samples allow."""
    streamed, sources = signals.cross.shape[1:]
    covariance = np.einsum("kkij->kij", sums.products) / np.maximum(sums.count, 1)[:, None, None]
    inverse = np.linalg.inv(covariance + 1e-9 * np.eye(sources))
    inside = (np.arange(sources) < basis.rank[:, None])[:, None] * (sums.count > 0)[:, None, None]
    whitening, given = basis.whitening[:, :sources].swapaxes(1, 2) * inside, targets.given
    given[:, :streamed] = signals.cross / np.sqrt(signals.power * signals.count + 1e-300)[..., None]
    if templates.is_mixing.size:
        columns = _unit(templates.vectors @ whitening, inverse)
        rows = _unit(templates.vectors @ basis.colouring.swapaxes(1, 2), covariance) @ covariance
        given[:, streamed : streamed + rows.shape[1]] = np.where(templates.is_mixing[:, None], columns, rows)
    own = np.asarray(targets.patterns.any(axis=2))
    targets.vectors[:] = (
        np.where(own[..., None], _unit(targets.patterns @ whitening, inverse), given) if own.any() else given
    )
    reach, least = np.sqrt(np.abs(np.sum(targets.vectors @ inverse * targets.vectors, axis=2))), np.zeros(own.shape)
    least[:, :streamed] = np.sqrt((basis.rank + 6 * np.sqrt(2 * basis.rank))[:, None] / np.maximum(signals.count, 1))
    targets.reach[:] = reach * (reach > np.maximum(LEAST_REACH, least * ~own))
