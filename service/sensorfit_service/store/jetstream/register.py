"""A small table that all servers share: the last message of a stream, replaced by compare-and-swap."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec

from sensorfit.protocol.errors import OverBudget
from sensorfit_service.store import StoreError
from sensorfit_service.store.jetstream.broker import Broker, LostRace, Missing, Unreached
from sensorfit_service.store.jetstream.stream import Stream

Row = TypeVar("Row")

_TOPIC = "table"


class Register(Generic[Row]):
    def __init__(self, broker: Broker, name: str, row: type[Row]) -> None:
        self.stream = Stream(broker, name)
        self.rows: Mapping[str, Row] = {}
        """As last read or written."""
        self.revision = 0
        self._name = name
        self._decode = msgspec.msgpack.Decoder(dict[str, row]).decode  # type: ignore[valid-type]

    async def open(self) -> None:
        await self.stream.create(max_msgs_per_subject=1)
        await self.stream.broker.insist(self.refresh)

    async def refresh(self) -> None:
        if await self.stream.last_seq() <= self.revision:
            return
        try:
            revision, payload = await self.stream.last(_TOPIC)
            self._advance(revision, self._decode(payload))
        except Missing:
            raise Unreached(f"the table of {self._name} is being replaced") from None
        except msgspec.DecodeError as error:
            raise StoreError(f"the table of {self._name} on NATS cannot be read: {error}") from None

    async def swap(self, revision: int, rows: Mapping[str, Row]) -> None:
        """Replace the table, or raise `LostRace` if it has changed since that revision."""
        payload = msgspec.msgpack.encode(rows)
        # New rows stop at half, so that those of a full table can still be changed to longer ones.
        if len(payload) > self.stream.broker.part_bytes // (2 if len(rows) > len(self.rows) else 1):
            raise OverBudget(f"the cluster's table of {self._name} is full, with {len(self.rows):,} of them")
        self._advance(await self.stream.append(_TOPIC, payload, after=revision), rows)

    async def change(self, edit: Callable[[Mapping[str, Row]], Mapping[str, Row]]) -> None:
        """Replace the table with what `edit` makes of it. An edit may meet its own result, after a lost answer."""

        async def attempt() -> None:
            await self.refresh()
            try:
                await self.swap(self.revision, edit(self.rows))
            except LostRace:
                raise Unreached(f"other servers keep changing the table of {self._name}") from None

        await self.stream.broker.insist(attempt)

    def _advance(self, revision: int, rows: Mapping[str, Row]) -> None:
        if revision > self.revision:  # answers may overtake each other
            self.revision, self.rows = revision, rows
