"""Home Assistant's MQTT discovery: each node is a device with one sensor, its calibrated value."""

import re
from collections.abc import AsyncIterator
from itertools import islice

from msgspec.json import encode

from sensorfit.bridges.broker import OFFLINE, ONLINE, Broker
from sensorfit.bridges.plan import Plan, digest
from sensorfit.bridges.publishing import Retained
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import as_level
from sensorfit.client import AsyncNetwork, Json

MAX_SENSORS = 1000

_ATTRIBUTES = "{{ {'quality': value_json.get('quality'), 'std': value_json.get('std')} | tojson }}"


def announcement(plan: Plan, node: str, unit: str | None) -> tuple[str, Json]:
    """The topic and the configuration. An id allows few characters, so a digest keeps alike names apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", f"{plan.network}_{node}")[:64]
    unique_id, predictions = (
        f"sensorfit_{plain}_{digest(plan.prefix, node)}",
        f"{plan.prefix}/predictions/{as_level(node)}",
    )
    configuration = {
        "name": "Calibrated",
        "unique_id": unique_id,
        "state_topic": predictions,
        "value_template": "{{ value_json.value }}",  # null gives "None", which stands for unknown
        "json_attributes_topic": predictions,
        "json_attributes_template": _ATTRIBUTES,
        "state_class": "measurement",
        "device_class": plan.device_class,
        "unit_of_measurement": unit,
        "suggested_display_precision": 2,
        "qos": 1,
        "availability": [{"topic": f"{plan.prefix}/availability{level}"} for level in ("", f"/{as_level(node)}")],
        "availability_mode": "all",
        "device": {"identifiers": [unique_id], "name": f"{plan.network} {node}", "manufacturer": "sensorfit"},
        "origin": {"name": "sensorfit"},
    }
    given = {key: value for key, value in configuration.items() if value is not None}
    return f"{plan.discovery_prefix}/sensor/{unique_id}/config", given


async def publish_discovery(
    statuses: AsyncIterator[Json], plan: Plan, network: AsyncNetwork, broker: Broker, state: State, tally: Tally
) -> None:
    """A silent node is unavailable. A removed one is withdrawn, even if that happened while the bridge was away."""
    retained = Retained(broker, state.get("announced", []))
    shown = None
    async for estimates in statuses:
        nodes = estimates["nodes"]
        if len(nodes) > MAX_SENSORS:
            tally.once(f"only the first {MAX_SENSORS:,} nodes are announced to Home Assistant", "see --no-discovery")
        silent = {node: each["status"] == "silent" for node, each in islice(nodes.items(), MAX_SENSORS)}
        unit = getattr(network.spec, "unit", None)
        if shown == (silent, unit, broker.connections):
            continue
        shown, messages = (silent, unit, broker.connections), {}
        for node, is_silent in silent.items():
            topic, configuration = announcement(plan, node, unit)
            messages[configuration["availability"][1]["topic"]] = OFFLINE if is_silent else ONLINE
            messages[topic] = encode(configuration)
        await retained.show(messages)
        state.put("announced", list(messages))
