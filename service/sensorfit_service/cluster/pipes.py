"""Ordered, bounded conversations between two servers, over NATS requests.

Each side sends one numbered chunk at a time, and sends it again if the answer is lost, so a pipe outlives a broker.
The answer says whether there is room for another. Whatever waits meanwhile goes together in the next.
"""

import asyncio
import logging
import secrets
import struct
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec
from nats.aio.msg import Msg

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.store.jetstream.broker import Broker

BUFFER_BYTES = 2**20
"""What each end holds in each direction before it holds the other back, beyond one message and one chunk."""
IDLE_SECONDS = 5.0
"""How often a quiet pipe checks that its other end is there."""
HOLD_SECONDS = 0.5
"""How long a question for room waits for some."""

_NUMBER = struct.Struct("<Q")  # of a chunk, or of the bytes in a message
_YES, _NO, _HANG_UP = b"y", b"n", b""
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

logger = logging.getLogger("sensorfit")


class Broken(ConnectionError):
    """The other server has hung up or cannot be reached."""


class Pipe:
    def __init__(self, broker: Broker, peer: str, here: str, there: str) -> None:
        self.peer = peer
        self._broker, self._here, self._there = broker, here, there
        self._outgoing, self._incoming = bytearray(), bytearray()
        self._taken = 0
        self._broken = False
        self._changed = asyncio.Event()

    async def listen(self) -> None:
        await self._broker.listen(self._here, self._take)

    async def send(self, message: Any) -> None:
        await self._until(lambda: len(self._outgoing) < BUFFER_BYTES)
        if self._broken:
            raise Broken
        encoded = _encode(message)
        self._outgoing += _NUMBER.pack(len(encoded))
        self._outgoing += encoded
        self._notify()

    async def receive(self) -> Any:
        """The next message. Those that came before a break are still given."""
        await self._until(self._message_end)
        if not (end := self._message_end()):
            raise Broken
        with memoryview(self._incoming) as view:
            message = _decode(view[_NUMBER.size : end])
        del self._incoming[:end]
        self._notify()
        return message

    async def ended(self) -> None:
        await self._until(lambda: False)

    def cut(self) -> None:
        self._broken = True
        self._notify()

    async def close(self) -> None:
        self.cut()
        await self._broker.tell(self._there, _HANG_UP)
        await self._broker.forget(self._here)

    async def pump(self) -> None:
        """Move what is sent to the other end, which must be listening by now."""
        number, room = 0, True
        while not self._broken:
            if not self._outgoing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_SECONDS):
                        await self._until(lambda: self._outgoing)
            chunk = self._outgoing[: self._broker.part_bytes if room else 0]
            del self._outgoing[: len(chunk)]
            self._notify()
            number += bool(chunk)
            try:
                room = await self._deliver(_NUMBER.pack(number) + chunk) == _YES
            except Unavailable:
                self.cut()

    async def _deliver(self, payload: bytes) -> bytes:
        return await self._broker.insist(lambda: self._broker.request(self._there, payload))

    async def _take(self, request: Msg) -> None:
        if request.data == _HANG_UP:
            return self.cut()
        if _NUMBER.unpack_from(request.data)[0] == self._taken + 1:
            self._taken += 1
            self._incoming += memoryview(request.data)[_NUMBER.size :]
            self._notify()
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(HOLD_SECONDS):
                    await self._until(self._has_room)
        await self._broker.tell(request.reply, _YES if self._has_room() else _NO)

    def _has_room(self) -> bool:
        return len(self._incoming) < BUFFER_BYTES or not self._message_end()

    def _message_end(self) -> int:
        """Where the first message that came in ends, or 0 if it is not whole."""
        if len(self._incoming) < _NUMBER.size:
            return 0
        end: int = _NUMBER.size + _NUMBER.unpack_from(self._incoming)[0]
        return end if end <= len(self._incoming) else 0

    async def _until(self, condition: Callable[[], object]) -> None:
        while not self._broken and not condition():
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()


Speaker = Callable[[Pipe], Awaitable[None]]
Receptionist = Callable[[str], Awaitable[Speaker | None]]
"""Given what a call is about, finds who speaks for this server, if anyone does."""


class Switchboard:
    """A server's calls to and from the others."""

    def __init__(self, broker: Broker, server: str) -> None:
        self._broker, self._server = broker, server
        self._pipes: set[Pipe] = set()
        self._answers: set[asyncio.Task[None]] = set()

    async def open(self, receptionist: Receptionist) -> None:
        async def ring(request: Msg) -> None:
            self._answers.add(task := asyncio.create_task(self._answer(request, receptionist)))
            task.add_done_callback(self._answers.discard)

        await self._broker.connect()
        await self._broker.listen(f"sensorfit.call.{self._server}", ring)

    async def call(self, server: str, about: str, speaker: Speaker) -> bool:
        """Let `speaker` talk with another server. False if that did not take the call, and nothing was said."""
        line = f"sensorfit.pipe.{secrets.token_hex(12)}"
        pipe = Pipe(self._broker, server, f"{line}.caller", f"{line}.called")

        async def is_taken() -> bool:
            return await self._broker.request(f"sensorfit.call.{server}", _encode([self._server, line, about])) == _YES

        return await self._converse(pipe, is_taken, speaker)

    def cut_all_but(self, servers: Collection[str]) -> None:
        for pipe in self._pipes:
            if pipe.peer not in servers:
                pipe.cut()

    async def close(self) -> None:
        self.cut_all_but(())
        if self._answers:
            await asyncio.wait(self._answers, timeout=1)
        await self._broker.close()

    async def _answer(self, request: Msg, receptionist: Receptionist) -> None:
        caller, line, about = _decode(request.data)
        if not (speaker := await receptionist(about)):
            return await self._broker.tell(request.reply, _NO)

        async def accept() -> bool:
            await self._broker.tell(request.reply, _YES)
            return True

        async def speak(pipe: Pipe) -> None:
            await speaker(pipe)
            await pipe.ended()  # the caller hangs up once it has everything

        try:
            await self._converse(Pipe(self._broker, caller, f"{line}.called", f"{line}.caller"), accept, speak)
        except Broken:
            pass
        except Exception:
            logger.exception("a request that came through server %s failed", caller)

    async def _converse(self, pipe: Pipe, greet: Callable[[], Awaitable[bool]], speaker: Speaker) -> bool:
        self._pipes.add(pipe)
        try:
            await pipe.listen()
            try:
                if not await greet():
                    return False
            except Unavailable:
                return False
            pump = asyncio.create_task(pipe.pump())
            try:
                await speaker(pipe)
            finally:
                pump.cancel()
            return True
        finally:
            self._pipes.discard(pipe)
            await pipe.close()
