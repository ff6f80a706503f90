"""A network's estimates and outputs, published back to the broker."""

import asyncio
from collections.abc import AsyncIterator

from msgspec.json import encode

from sensorfit.bridges.broker import Broker
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import as_level
from sensorfit.client import Json

READING_ID = "mqtt"
"""Marks a reading that is sent only to be predicted, and so sets its output apart from that of an interval's mean."""
MESSAGES_AT_ONCE = 500


def own_topics(prefix: str) -> tuple[str, str]:
    return f"{prefix}/estimates", f"{prefix}/predictions"


async def publish_estimates(updates: AsyncIterator[Json], broker: Broker, topic: str) -> None:
    """The network's figures, and each node's estimate if it has changed. All are retained."""
    published: Json = {}
    connection = 0
    async for estimates in updates:
        nodes = estimates.pop("nodes")
        await broker.publish(topic, encode(estimates), retain=True)
        known, connection = published if connection == broker.connections else {}, broker.connections
        changed = [(node, encode(estimate)) for node, estimate in nodes.items() if known.get(node) != estimate]
        removed = [(node, b"") for node in published.keys() - nodes.keys()]  # this clears a retained message
        await _by_node(broker, topic, changed + removed, retain=True)
        published = nodes


async def publish_predictions(
    outputs: AsyncIterator[Json], broker: Broker, topic: str, marked_only: bool, tally: Tally
) -> None:
    async for columns in outputs:
        if "gap" in columns:
            tally.trouble("some predictions were not published", f"{columns['gap'] or 'an unknown number'} missed")
            continue
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if marked_only:
            rows = [row for row in rows if row.pop("id", None) == READING_ID]
        await _by_node(broker, topic, [(row["node"], encode(row)) for row in rows], retain=False)


async def _by_node(broker: Broker, topic: str, messages: list[tuple[str, bytes]], retain: bool) -> None:
    for count, (node, payload) in enumerate(messages):
        if count % MESSAGES_AT_ONCE == 0:
            await asyncio.sleep(0)  # lets the socket be written, and samples go on
        await broker.publish(f"{topic}/{as_level(node)}", payload, retain)
