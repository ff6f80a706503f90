"""What can be known of a sensor with no reference: whether it is silent, stuck, impossible, rejected or drifting."""

from sensorfit_kernels.regression.health.monitor import Health

__all__ = ["Health"]
