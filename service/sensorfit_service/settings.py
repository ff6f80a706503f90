"""A server's settings."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    data: Path = field(default_factory=lambda: platformdirs.user_data_path("sensorfit"))
    memory_mib: int = 4096
    tls_cert: Path | None = None
    tls_key: Path | None = None
    admin_token: str | None = field(default_factory=lambda: os.environ.get("SENSORFIT_ADMIN_TOKEN"), repr=False)
    """Honoured beside the stored tokens, and not stored itself. As an option, every user could read it in `ps`."""
