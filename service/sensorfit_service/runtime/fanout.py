"""What a network's subscribers are sent. None of them can slow the network or make it hold more."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.engine.outputs import OutputsMessage

OUTPUTS_BUFFER_BYTES = 64 * 2**20
"""How far a subscriber to outputs may fall behind before the oldest are dropped."""
REST_PER_WORK = 4
"""Rendering and sending one view of the estimates takes at most a fifth of the time."""
SEND_SECONDS = 50e-6

Render = Callable[[], Awaitable[tuple[str, float]]]
"""Gives a view's text, and the CPU seconds that it took."""


@dataclass
class _View:
    """One selection of the estimates, rendered once for all who subscribe to it."""

    subscribers: int = 0
    version: int = -1
    text: str = ""
    rest_until: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Backlog:
    """The messages of outputs that one subscriber has not been sent."""

    def __init__(self, change: Callable[[], Awaitable[None]]) -> None:
        self._change = change
        self._messages: deque[OutputsMessage] = deque()
        self._size = self._gap = 0
        self._dropped = False

    def add(self, messages: list[OutputsMessage], size: int) -> None:
        # Only older messages make room, so a reader that keeps up misses nothing of a large burst.
        while self._messages and self._size + size > max(OUTPUTS_BUFFER_BYTES, 2 * size):
            oldest, self._dropped = self._take(), True
            self._gap += oldest.samples if oldest.cursors is None else 0
        self._messages += messages
        self._size += size

    async def next(self) -> OutputsMessage | None:
        """None once some have been dropped, until `resume`."""
        if self._messages:
            await asyncio.sleep(0)  # a send that does not block would let nothing else run
        while not self._messages:
            await self._change()
        return None if self._dropped else self._take()

    def resume(self) -> int:
        """How many of the dropped samples had no cursor, and so are not in the record."""
        gap, self._gap, self._dropped = self._gap, 0, False
        return gap

    def _take(self) -> OutputsMessage:
        self._size -= self._messages[0].size
        return self._messages.popleft()


class Fanout:
    def __init__(self) -> None:
        self._version = 0
        self._changed = asyncio.Event()
        self._views: dict[Hashable, _View] = {}
        self._backlogs: set[Backlog] = set()
        self._closed: SensorfitError | None = None

    @property
    def wants_outputs(self) -> bool:
        return bool(self._backlogs)

    @property
    def subscribers(self) -> int:
        return len(self._backlogs) + sum(view.subscribers for view in self._views.values())

    def publish(self, outputs: list[OutputsMessage]) -> None:
        """Say that the estimates have changed, and pass on messages of outputs."""
        size = sum(message.size for message in outputs)
        for backlog in self._backlogs if outputs else ():
            backlog.add(outputs, size)
        self._version += 1
        self._changed.set()
        self._changed.clear()

    def close(self, reason: SensorfitError) -> None:
        self._closed = reason
        self.publish([])

    async def estimates(self, selection: Hashable, render: Render, interval: float) -> AsyncGenerator[str]:
        """The estimates now and after each change. A slow reader skips to the latest."""
        view = self._views.setdefault(selection, _View())
        view.subscribers += 1
        try:
            wanted, sent = self._version, None
            while True:
                async with view.lock:
                    if view.version < wanted:
                        if (rest := view.rest_until - time.monotonic()) > 0:
                            await asyncio.sleep(rest)
                        version = self._version
                        view.text, work = await render()
                        view.version = version
                        view.rest_until = time.monotonic() + REST_PER_WORK * (work + SEND_SECONDS * view.subscribers)
                wanted = view.version + 1
                if view.text != sent:
                    yield (sent := view.text)
                if interval:
                    await asyncio.sleep(interval)
                while self._version < wanted:
                    await self._change()
                wanted = max(wanted, view.version)
        finally:
            view.subscribers -= 1
            if not view.subscribers:
                del self._views[selection]

    @contextmanager
    def outputs(self) -> Iterator[Backlog]:
        backlog = Backlog(self._change)
        self._backlogs.add(backlog)
        try:
            yield backlog
        finally:
            self._backlogs.remove(backlog)

    async def _change(self) -> None:
        if self._closed:
            raise self._closed.with_traceback(None)
        await self._changed.wait()
