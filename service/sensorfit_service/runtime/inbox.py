"""The messages that wait for a network's writer. When it is full, senders are held back."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from itertools import islice

from sensorfit.protocol.decoding import Payload
from sensorfit_service.engine.admission import Answer

MAX_BYTES = 16 * 2**20
GROUP_BYTES = 4 * 2**20
"""About how much is admitted and committed at a time."""
MESSAGE_BYTES = 1024
"""What a message counts for beyond its length, which also bounds how many small ones wait."""

Reply = Callable[[Answer], None]


class Inbox:
    def __init__(self) -> None:
        self.size = 0
        self._messages: deque[tuple[Payload, Reply]] = deque()
        self._room = asyncio.Event()

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def full(self) -> bool:
        return self.size >= MAX_BYTES

    async def room(self) -> None:
        while self.full:
            await self._room.wait()

    def put(self, payload: Payload, reply: Reply) -> None:
        self._messages.append((payload, reply))
        self.size += len(payload) + MESSAGE_BYTES

    def group(self, skip: int = 0, most_bytes: float = math.inf) -> list[Payload]:
        """The oldest messages but `skip`. They stay until they are answered."""
        payloads, size, most_bytes = [], 0, min(most_bytes, GROUP_BYTES)
        for payload, _ in islice(self._messages, skip, None):
            payloads.append(payload)
            size += len(payload) + MESSAGE_BYTES
            if size >= most_bytes:
                break
        return payloads

    def answer(self, answers: list[Answer]) -> None:
        """Answer as many of the oldest messages."""
        for answer in answers:
            payload, reply = self._messages.popleft()
            self.size -= len(payload) + MESSAGE_BYTES
            reply(answer)
        self._room.set()
        self._room.clear()
