"""Partial pooling: a regression per node, under a prior that is learnt from the fleet."""

from sensorfit_kernels.pooled.model import Pooled

__all__ = ["Pooled"]
