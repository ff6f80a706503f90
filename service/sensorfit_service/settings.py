"""A server's settings."""

from dataclasses import dataclass, field
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    data: Path = field(default_factory=lambda: platformdirs.user_data_path("sensorfit"))
    memory_mib: int = 4096
