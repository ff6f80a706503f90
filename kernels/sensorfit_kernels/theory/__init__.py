"""What diffusion LMS will do, worked out from the statistics of its data."""

from sensorfit_kernels.theory.predictions import Theory, decibels
from sensorfit_kernels.theory.setting import Form, NotCovered, Setting, TooLarge

__all__ = ["Form", "NotCovered", "Setting", "Theory", "TooLarge", "decibels"]
