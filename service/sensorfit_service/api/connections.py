"""uvicorn's protocols, with progress as the sign of life: a slow peer is waited for, and a silent one is dropped."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

CHECK_SECONDS = 5.0
HEAD_CHECKS, BODY_CHECKS = 2, 12
"""How many looks at a connection may find no progress: before a request, and within its body."""
PING_SECONDS = 15.0
SILENT_PINGS = 4

_PING_BYTES = 16
_GATHERED_BYTES = 2**16
"""More goes out at once, so that a writer is held back by a peer that does not read."""


class _GatheringTransport:
    """One system call for what is sent in a turn of the loop: many acks, or a reply's head and body."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.written = 0
        self.is_closing = transport.is_closing
        self._transport, self._loop = transport, loop
        self._parts: list[bytes] = []
        self._size = 0

    def write(self, data: bytes) -> None:
        if not self._parts:
            self._loop.call_soon(self.flush)
        self._parts.append(data)
        self._size += len(data)
        if self._size >= _GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._parts:
            data, self._parts, self._size = b"".join(self._parts), [], 0
            if not self.is_closing():
                self._transport.write(data)
                self.written += len(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Http(HttpToolsProtocol):
    """uvicorn itself times out only a connection that has had a reply, and sends nothing at all after it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._gathering = _GatheringTransport(transport, self.loop)
        super().connection_made(cast(asyncio.Transport, self._gathering))
        self._silent = 0
        self._timer = self.loop.call_later(CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._silent = 0
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._gathering.flush()
        super().on_response_complete()

    def _check(self) -> None:
        if self not in self.connections:  # it has become a websocket
            return
        cycle = self.cycle
        requested = cycle is not None and not cycle.response_complete
        our_turn = requested and (not cycle.more_body or self.flow.read_paused or cycle.waiting_for_100_continue)
        self._silent = 0 if our_turn else self._silent + 1
        if self._silent >= (BODY_CHECKS if requested else HEAD_CHECKS):
            self.transport.close()
        else:
            self._timer = self.loop.call_later(CHECK_SECONDS, self._check)


class WebSockets(WebSocketsSansIOProtocol):
    """A pong may be behind a long message either way, so none is waited for. The pings tell the peer that we live."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._gathering, self._silent = cast(_GatheringTransport, transport), 0  # `Http` hands it over
        self.ping_interval, self.ping_timeout = PING_SECONDS, None
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._silent = 0
        super().data_received(data)

    async def send(self, message: Any) -> None:
        """Beyond ASGI, `more` has further texts in UTF-8. The layers' work on each would be most of an ack's cost."""
        await super().send(message)
        if more := message.get("more"):
            for text in more:
                self.conn.send_text(text)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def send_keepalive_ping(self) -> None:
        written, self._gathering.written = self._gathering.written, 0
        self._silent = 0 if self.read_paused or written > _PING_BYTES else self._silent + 1
        self.last_ping_rtt = 0  # or a late pong would hasten the next ping
        if self._silent >= SILENT_PINGS:
            self.keepalive_timeout()
        else:
            super().send_keepalive_ping()
