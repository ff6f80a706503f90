"""The client of a sensorfit server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sensorfit.blocking import Client
    from sensorfit.client import AsyncClient
    from sensorfit.protocol.errors import SensorfitError
    from sensorfit.protocol.specs import DiffusionSpec, IvaSpec, PooledSpec

__all__ = ["AsyncClient", "Client", "DiffusionSpec", "IvaSpec", "PooledSpec", "SensorfitError"]

_HOMES = {"AsyncClient": "client", "Client": "blocking", "SensorfitError": "protocol.errors"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without NumPy and pydantic.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'protocol.specs')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
