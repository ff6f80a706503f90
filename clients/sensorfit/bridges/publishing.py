"""A network's estimates and outputs, published back to the broker."""

from collections.abc import AsyncIterator
from functools import partial

from msgspec.json import encode

from sensorfit.bridges.broker import Broker
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import as_level
from sensorfit.client import Json


class Retained:
    """Keeps a set of retained messages up to date, publishing only what has changed."""

    def __init__(self, broker: Broker, left_over: list[str]) -> None:
        self._broker, self._connection = broker, 0
        self.published = dict.fromkeys(left_over, b"")

    async def show(self, messages: dict[str, bytes]) -> None:
        known = self.published if self._connection == self._broker.connections else {}  # a restart may have lost them
        changed = [(topic, payload) for topic, payload in messages.items() if known.get(topic) != payload]
        cleared = [(topic, b"") for topic in self.published.keys() - messages.keys()]
        self._broker.outgoing.put(changed + cleared, retain=True)
        await self._broker.outgoing.taken()
        self.published, self._connection = messages, self._broker.connections


async def publish_estimates(updates: AsyncIterator[Json], broker: Broker, prefix: str) -> None:
    """The network's figures, and each node's estimate."""
    retained = Retained(broker, [])
    async for estimates in updates:
        nodes = {f"{prefix}/estimates/{as_level(node)}": encode(each) for node, each in estimates.pop("nodes").items()}
        await retained.show({f"{prefix}/estimates": encode(estimates)} | nodes)


async def publish_predictions(
    outputs: AsyncIterator[Json], broker: Broker, prefix: str, state: State, tally: Tally
) -> None:
    """A message for each row. The state follows the cursor of the last answer that the broker has acked."""
    async for columns in outputs:
        if "gap" in columns:
            tally.trouble("some predictions were not published", f"{columns['gap'] or 'an unknown number'} missed")
            continue
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        cursor = max(filter(None, columns.get("cursor", ())), default=None)
        messages = [(f"{prefix}/predictions/{as_level(row['node'])}", encode(row)) for row in rows]
        broker.outgoing.put(messages, retain=False, then=partial(state.put, "cursor", cursor) if cursor else None)
        await broker.outgoing.room()
