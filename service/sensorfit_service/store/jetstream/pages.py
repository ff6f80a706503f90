"""The pages of a network's record, in a stream that is made for the first of them.

A page is a message for each part, on the topic `<key>_<part>`, and each says how many parts there are. This stream
needs no fence: every owner makes the same page of the same log, and only a snapshot, which is fenced, lets one go.
"""

import asyncio
import struct
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from sensorfit_service.store.jetstream.broker import Missing
from sensorfit_service.store.jetstream.parts import join, split
from sensorfit_service.store.jetstream.stream import Stream

_COUNT = struct.Struct("<I")


class StreamPages:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._insist, self._loop = stream.broker.insist, asyncio.get_running_loop()
        self._made = False

    async def keys(self) -> set[str]:
        return set((await self._topics()).values())

    async def put(self, key: str, page: bytes) -> None:
        if not self._made:
            await self.stream.create(max_msgs_per_subject=1)
            self._made = True
        parts = [part async for part, _ in split([page], self.stream.broker.part_bytes)]
        for index, part in enumerate(parts):
            await self._insist(partial(self.stream.append, f"{key}_{index}", _COUNT.pack(len(parts)) + part))

    def fetch(self, key: str) -> bytes:
        return asyncio.run_coroutine_threadsafe(self._get(key), self._loop).result()

    async def drop(self, keys: Collection[str]) -> None:
        for topic, key in (await self._topics()).items() if keys else ():
            if key in keys:
                with suppress(Missing):
                    await self._insist(partial(self.stream.remove, topic))

    async def _get(self, key: str) -> bytes:
        parts: list[bytes] = []
        count = 1
        while len(parts) < count:
            try:
                _, payload = await self._insist(partial(self.stream.last, f"{key}_{len(parts)}"))
            except Missing:
                raise KeyError(key) from None
            (count,) = _COUNT.unpack_from(payload)
            parts.append(payload[_COUNT.size :])
        return await join(parts)

    async def _topics(self) -> dict[str, str]:
        """Each with its page's key."""
        try:
            return {topic: topic.rpartition("_")[0] for topic in await self._insist(self.stream.topics)}
        except Missing:
            return {}
