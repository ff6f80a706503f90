"""A server's settings."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from sensorfit.protocol.errors import SensorfitError


@dataclass(frozen=True)
class Nats:
    """How to reach the NATS servers of a cluster."""

    urls: str = field(repr=False)
    """With commas between them. They may hold a password."""
    credentials: Path | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if not find_spec("nats") or (self.credentials and not find_spec("nkeys")):
            raise SensorfitError("--nats needs the cluster extra: pip install 'sensorfit[cluster]'")


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    data: Path = field(default_factory=lambda: platformdirs.user_data_path("sensorfit"))
    memory_mib: int = 4096
    disk_mib: int = 32768
    nats: Nats | None = None
    """With these, the server is one of a cluster and `data` is not used."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    admin_token: str | None = field(default_factory=lambda: os.environ.get("SENSORFIT_ADMIN_TOKEN"), repr=False)
    """Honoured beside the stored tokens, and not stored itself. As an option, every user could read it in `ps`."""
