"""The demixing, and all that it is learnt from."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.iva.matrices import LEAF
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import Signals, Targets
from sensorfit_kernels.iva.score import Score
from sensorfit_kernels.iva.screening import Watch
from sensorfit_kernels.iva.statistics import Sums
from sensorfit_kernels.iva.whitening import Basis
from sensorfit_kernels.jit.compiling import kernel

BY_PAIR_OF_NODES = ("products", "envelopes")
"""The arrays whose second axis is the node too."""


def flattened(**parts: Any) -> Arrays:
    """The arrays among `parts`, and those in its named tuples as `part.field`."""
    arrays: Arrays = {}
    for name, part in parts.items():
        fields = part._asdict() if hasattr(part, "_asdict") else {"": part}
        arrays |= {f"{name}.{field}".rstrip("."): array for field, array in fields.items()}
    return arrays


class Fit(NamedTuple):
    """The first axis of every array is the node."""

    watch: Watch
    basis: Basis
    sums: Sums
    score: Score
    signals: Signals
    targets: Targets
    w: Floats  # the demixing of each node's whitened channels; rows past the node's rank are zero
    envelopes: Floats
    multipliers: Floats
    jitter: Floats  # the estimated variance of each source's leak into each output; zero until it is known

    @classmethod
    def zeros(cls, options: Options) -> Self:
        nodes, sources, referenced = options.nodes, options.sources, len(options.thresholds)
        return cls(
            Watch.zeros(nodes, sources),
            Basis.zeros(nodes, options.channels, sources),
            Sums.zeros(nodes, sources),
            Score.zeros(nodes, sources),
            Signals.zeros(nodes, options.references, sources),
            Targets.zeros(nodes, referenced, sources),
            w=np.zeros((nodes, sources, sources)),
            envelopes=np.zeros((nodes, nodes, sources, sources)),
            multipliers=np.zeros((nodes, referenced)),
            jitter=np.zeros((nodes, sources, sources)),
        )

    def arrays(self) -> Arrays:
        return flattened(**self._asdict())

    def copy_from(self, other: "Fit") -> None:
        for array, values in zip(self.arrays().values(), other.arrays().values(), strict=True):
            array[:] = values


@kernel(**LEAF)
def _permute(flat: Floats, order: Indices, width: int, spare: Floats) -> None:
    """Seen as (…, sources, width), row n becomes the old row `order[n]`."""
    size = len(order) * width
    for first in range(0, len(flat), size):
        for i in range(size):
            spare[i] = flat[first + i]
        for n in range(len(order)):
            for i in range(width):
                flat[first + n * width + i] = spare[order[n] * width + i]


@kernel
def reorder(fit: Fit, order: Indices, signs: Floats) -> None:
    """Row n of node k becomes its old row `order[k, n]`, times `signs[k, n]`."""
    nodes, sources = order.shape
    w, score, envelopes = fit.w, fit.score, fit.envelopes
    spare = np.empty(score.linear[0].size + score.moments[0].size)
    single = sources // sources  # a literal 1 would compile `_permute` again
    for k in range(nodes):
        for rows in (w, fit.jitter, score.rest, score.curvature, score.moments, score.shape):
            _permute(rows[k].ravel(), order[k], rows.shape[2], spare)
        _permute(score.linear[k].ravel(), order[k], sources * sources, spare)
        _permute(envelopes[k].ravel(), order[k], sources, spare)
        for columns in (score.overlap[k], fit.jitter[k].ravel(), score.curvature[k].ravel()):
            _permute(columns, order[k], single, spare)
        for other in range(nodes):
            _permute(envelopes[other, k].ravel(), order[k], single, spare)
        for n in range(sources):
            for j in range(sources):
                w[k, n, j] *= signs[k, n]
                score.rest[k, n, j] *= signs[k, n]
        for m in range(fit.multipliers.shape[1]):
            fit.multipliers[k, m] *= order[k, m] == m


@kernel(**LEAF)
def _scale(flat: Floats, factor: float) -> None:
    for i in range(len(flat)):
        flat[i] *= factor


@kernel
def forget(fit: Fit, memory: float) -> None:
    """Scale each node's sums down to `memory` samples."""
    count, products, score, signals = fit.sums.count, fit.sums.products, fit.score, fit.signals
    for k in range(len(count)):
        if count[k] > memory:
            keep, count[k] = memory / count[k], memory
            for sums in (score.rest, score.curvature, score.moments, signals.power):
                _scale(sums[k].ravel(), keep)
            for nested in (score.linear, signals.cross):
                _scale(nested[k].ravel(), keep)
            for other in range(len(count)):
                _scale(products[k, other].ravel(), math.sqrt(keep))
                _scale(products[other, k].ravel(), math.sqrt(keep))
