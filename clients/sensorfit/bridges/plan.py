"""What the user asks of an MQTT bridge."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from sensorfit.bridges.address import Address
from sensorfit.bridges.readings import Mapping
from sensorfit.bridges.topics import filters
from sensorfit.tables.selection import Stamp


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Plan:
    network: str
    kind: str | None
    mapping: Mapping
    merge: float | None
    reference_interval: float | None
    reference_stamp: Stamp
    drop_unreadable: bool
    state: Path
    address: Address
    client_id: str | None
    version_5: bool
    prefix: str
    interval: float
    estimates: bool
    predictions: bool
    discovery_prefix: str | None
    device_class: str | None

    @property
    def filters(self) -> list[str]:
        return filters([*self.mapping.sensors.topics, *self.mapping.reference.topics])

    @property
    def session(self) -> str:
        """The client id. The same command finds its session again, and one for other topics does not take it over."""
        return self.client_id or f"sensorfit{digest(self.network, sorted(self.filters))}"

    @property
    def state_file(self) -> Path:
        return self.state / f"{digest(self.address.host, self.address.port, self.session, self.network)}.db"

    @property
    def own_topics(self) -> tuple[str, ...]:
        """How the topics begin that the bridge publishes to."""
        own = [f"{self.prefix}/{each}" for each in ("estimates", "predictions", "availability")]
        return (*own, *([f"{self.discovery_prefix}/sensor/sensorfit_"] if self.discovery_prefix else []))
