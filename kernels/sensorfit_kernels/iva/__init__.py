"""Online independent vector analysis, constrained by references.

A sample's way, in `intake`: `filters` → `channels` (bad ones, blocks) → outputs, less the blinks that `bursts` finds.
A block's way, in `learner`: `whitening` → `screening` → `statistics` and `score` (running sums) → `alignment` →
`constraints` → `newton`. `start` fits the first blocks as a batch, and `model` is the estimator.
"""

from sensorfit_kernels.iva.model import Iva

__all__ = ["Iva"]
