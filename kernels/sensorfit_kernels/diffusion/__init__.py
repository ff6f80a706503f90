"""Adapt-then-combine diffusion LMS with a shared subspace."""

from sensorfit_kernels.diffusion.model import Diffusion

__all__ = ["Diffusion"]
