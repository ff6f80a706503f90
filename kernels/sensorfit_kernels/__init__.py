"""sensorfit's estimators as a plain library: arrays in, arrays out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sensorfit_kernels.diffusion import Diffusion
    from sensorfit_kernels.iva import Iva
    from sensorfit_kernels.pooled import Pooled

__all__ = ["Diffusion", "Iva", "Pooled"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a client can share `estimator`'s constants without loading Numba.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
