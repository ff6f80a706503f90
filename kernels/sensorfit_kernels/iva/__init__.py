"""Online independent vector analysis, constrained by references.

A sample's way: `intake` (ticks, filter, blocks) → `screening` (whitening, spikes, changes) → `statistics` and `score`
(running sums) → `alignment` → `constraints` → `step`. `start` fits the first blocks as a batch. `learner` says what
runs when, and `model` is the estimator.
"""

from sensorfit_kernels.iva.model import Iva

__all__ = ["Iva"]
