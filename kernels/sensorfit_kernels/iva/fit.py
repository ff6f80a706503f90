"""The demixing, and all that it is learnt from."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import Signals, Targets
from sensorfit_kernels.iva.score import Score
from sensorfit_kernels.iva.screening import Watch
from sensorfit_kernels.iva.statistics import Sums
from sensorfit_kernels.iva.whitening import Basis

BY_PAIR_OF_NODES = ("products", "envelopes")
"""The arrays whose second axis is the node too."""


def flattened(**parts: Any) -> Arrays:
    """The arrays among `parts`, and those in its named tuples as `part.field`."""
    arrays: Arrays = {}
    for name, part in parts.items():
        fields = part._asdict() if hasattr(part, "_asdict") else {"": part}
        arrays |= {f"{name}.{field}".rstrip("."): array for field, array in fields.items()}
    return arrays


class Fit:
    """The first axis of every array is the node."""

    def __init__(self, options: Options) -> None:
        nodes, sources, referenced = options.nodes, options.sources, len(options.thresholds)
        self.watch = Watch.zeros(nodes, sources)
        self.basis = Basis.zeros(nodes, options.channels, sources)
        self.sums = Sums.zeros(nodes, sources)
        self.score = Score.zeros(nodes, sources)
        self.signals = Signals.zeros(nodes, options.references, sources)
        self.targets = Targets.zeros(nodes, referenced, sources)
        self.w = np.zeros((nodes, sources, sources))
        """The demixing of each node's whitened channels. Rows past the node's rank are zero."""
        self.envelopes = np.zeros((nodes, nodes, sources, sources))
        self.multipliers = np.zeros((nodes, referenced))
        self.jitter = np.zeros((nodes, sources, sources))
        """The estimated variance of each source's leak into each output; zero until it is known."""

    def arrays(self) -> Arrays:
        return flattened(**vars(self))

    def copy_from(self, other: "Fit") -> None:
        for array, values in zip(self.arrays().values(), other.arrays().values(), strict=True):
            array[:] = values

    def reorder(self, order: Indices, signs: Floats) -> None:
        """Row n of node k becomes its old row `order[k, n]`, times `signs[k, n]`."""
        node = np.arange(len(order))[:, None]
        for rows in (self.w, self.jitter, *self.score):
            rows[:] = rows[node, order]
        for pairs in (self.jitter, self.score.curvature):
            pairs[:] = np.take_along_axis(pairs, order[:, None], axis=2)
        self.w *= signs[:, :, None]
        self.score.rest[:] *= signs[:, :, None]
        for k in np.flatnonzero((order != np.arange(order.shape[1])).any(axis=1)):
            self.envelopes[k] = self.envelopes[k][:, order[k]]
            self.envelopes[:, k] = self.envelopes[:, k][:, :, order[k]]
        referenced = self.multipliers.shape[1]
        self.multipliers *= order[:, :referenced] == np.arange(referenced)

    def forget(self, memory: float) -> None:
        """Scale each node's sums down to `memory` samples."""
        keep = memory / np.maximum(self.sums.count, memory)
        for sums in (self.sums.count, *self.score.sums, self.signals.cross, self.signals.power):
            sums.T[:] *= keep
        self.sums.products.T[:] *= np.sqrt(np.outer(keep, keep))
