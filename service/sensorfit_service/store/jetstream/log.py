"""One network's records in a stream of its own.

A writer opens the log by appending a claim. Each later message names the sequence number that it must follow, and
only one is in flight, so after a claim the broker refuses every earlier writer.

A record longer than a message goes in parts. Only its last message has the record's topic, and says where the first
is, so a record exists wholly or not at all.
"""

import asyncio
import logging
import os
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.store import Fenced, StoreError
from sensorfit_service.store.jetstream.broker import LostRace, Missing, Unanswered, Unreached
from sensorfit_service.store.jetstream.pages import StreamPages
from sensorfit_service.store.jetstream.parts import join, split
from sensorfit_service.store.jetstream.stream import Stream

READ_AHEAD = 8

_HEAD = struct.Struct("<8sQ")  # a random mark by which a writer knows its message; the record's first sequence number
_CLAIM, _PART, _ENTRY, _SNAPSHOT, _NOTE = "claim", "part", "entry", "snapshot", "note"

logger = logging.getLogger("sensorfit")


class JetStreamLog:
    def __init__(self, name: str, stream: Stream, pages: StreamPages, unlist: Callable[[], Awaitable[None]]) -> None:
        self.pages = pages
        self._name, self._stream, self._unlist = name, stream, unlist
        self._insist = stream.broker.insist
        self._last = 0
        self._clearing: asyncio.Task[None] | None = None

    async def claim(self) -> None:
        self._last = await self._insist(lambda: self._stream.append(_CLAIM, b""))

    async def snapshot(self) -> AsyncIterator[bytes]:
        async for _, _, payload in self._messages(await self._find(_SNAPSHOT)):
            yield await join([payload[_HEAD.size :]])

    async def entries(self) -> AsyncIterator[bytes]:
        after = (await self._find(_SNAPSHOT)).stop
        parts: list[bytes] = []
        async for seq, topic, payload in self._messages(range(after, self._last + 1)):
            if topic in (_PART, _ENTRY):
                if _HEAD.unpack_from(payload)[1] == seq:  # any parts before it are of a record that was cut short
                    parts.clear()
                parts.append(payload[_HEAD.size :])
                if topic == _ENTRY:
                    yield await join(parts)

    async def append(self, entry: bytes) -> None:
        await self._write(_ENTRY, [entry])

    def mark(self) -> None:
        """A snapshot stands for all that is before it in the stream."""

    async def compact(self, snapshot: Iterable[bytes], mark: int | None = None) -> None:
        if not self._last:  # a new stream, with nothing to clear
            return await self._write(_SNAPSHOT, snapshot)
        note, first = await self._find(_NOTE), self._last + 1
        if note:  # an empty one too, or an older one that is cleared later would come back
            await self._write(_NOTE, [await self._read(note)])
        await self._write(_SNAPSHOT, snapshot)
        await self._cleared()
        self._clearing = asyncio.create_task(self._clear(first))

    async def note(self) -> str:
        return (await self._read(await self._find(_NOTE))).decode()

    async def set_note(self, text: str) -> None:
        await self._write(_NOTE, [text.encode()])

    async def delete(self) -> None:
        await self._write(_CLAIM, [])  # only the present writer may delete
        await self._unlist()
        await self._cleared()
        try:
            await self.discard()
        except Unavailable as error:
            logger.warning("network %r is deleted, but its streams are left on NATS: %s", self._name, error)

    async def discard(self) -> None:
        """Remove the streams of a network that is not listed."""
        for stream in (self.pages.stream, self._stream):
            with suppress(Missing):
                await self._insist(stream.delete)

    async def _clear(self, before: int) -> None:
        with suppress(Unavailable):  # the next snapshot clears what this one could not
            await self._stream.clear(before)

    async def _cleared(self) -> None:
        """Writes go on while old messages are cleared, but never get more than one snapshot ahead."""
        if self._clearing:
            await self._clearing

    async def _write(self, topic: str, record: Iterable[bytes]) -> None:
        first = self._last + 1
        async for part, is_last in split(record, self._stream.broker.part_bytes):
            await self._publish(topic if is_last else _PART, _HEAD.pack(os.urandom(8), first) + part)

    async def _publish(self, topic: str, payload: bytes) -> None:
        in_doubt = False

        async def attempt() -> None:
            nonlocal in_doubt
            # A message id is no help here: nats-server 2.10 calls the retry of a refused write a duplicate.
            if in_doubt and await self._is_stored(payload):
                return
            try:
                await self._stream.append(topic, payload, after=self._last)
            except Unanswered:
                in_doubt = True
                raise
            except LostRace:
                if in_doubt:  # perhaps to the earlier attempt
                    raise Unreached("a write is still on its way") from None
                raise self._superseded() from None

        try:
            await self._insist(attempt)
        except Fenced:
            raise
        except Unavailable as error:
            if in_doubt:
                raise Fenced(f"{error}, so a write to network {self._name!r} may or may not be stored") from None
            raise Unavailable(f"{error}, so nothing was stored") from None
        self._last += 1

    async def _is_stored(self, payload: bytes) -> bool:
        if await self._stream.last_seq() <= self._last:
            return False
        with suppress(Missing):
            if (await self._stream.at(self._last + 1))[1][: _HEAD.size] == payload[: _HEAD.size]:
                return True
        raise self._superseded()

    async def _find(self, topic: str) -> range:
        """The sequence numbers of the latest record on a topic. Empty if there is none."""
        try:
            last, payload = await self._insist(lambda: self._stream.last(topic))
        except Missing:
            return range(0)
        if last > self._last:
            raise self._superseded()
        return range(_HEAD.unpack_from(payload)[1], last + 1)

    async def _read(self, record: range) -> bytes:
        return await join([payload[_HEAD.size :] async for _, _, payload in self._messages(record)])

    async def _messages(self, numbers: range) -> AsyncIterator[tuple[int, str, bytes]]:
        async def read(seq: int) -> tuple[int, str, bytes]:
            return seq, *await self._insist(lambda: self._stream.at(seq))

        for at in range(0, len(numbers), READ_AHEAD):
            try:
                messages = await asyncio.gather(*map(read, numbers[at : at + READ_AHEAD]))
            except Missing:
                if await self._insist(self._stream.last_seq) != self._last:
                    raise self._superseded() from None
                raise StoreError(f"the stream of network {self._name!r} on NATS lacks a message") from None
            for message in messages:
                yield message

    def _superseded(self) -> Fenced:
        return Fenced(f"network {self._name!r} has been opened by another server; try again")
