"""A stream of samples to one network, which reconnects and resends."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from sensorfit.batches import DenseRounds, Message, frames_of_samples, name_list
from sensorfit.outbox import Outbox
from sensorfit.protocol.errors import BadMessage, SensorfitError
from sensorfit.protocol.frames import MAGIC
from sensorfit.protocol.messages import Rejection
from sensorfit.protocol.samples import SampleId, Samples
from sensorfit.protocol.specs import BaseSpec
from sensorfit.transport import Backoff, Transport

logger = logging.getLogger("sensorfit")


class Sender:
    """Moves an outbox's messages to the server, from a task on the event loop that `start` is called on."""

    def __init__(
        self,
        transport: Transport,
        path: str,
        spec: Callable[[], BaseSpec],
        outbox: Outbox,
        retry_for: float,
        running: set["Sender"],
    ) -> None:
        """It is in `running` from `start` to `stop`."""
        self.outbox, self._running = outbox, running
        self._transport, self._path, self._spec = transport, path, spec
        self._backoff = Backoff(retry_for)
        self._dense = DenseRounds(spec().layout().labelled)
        self._work, self._progress = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self.listening = True
        """False while the sender is sure to look at the outbox again, so that `notify` can be spared."""

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._ended)
        self._running.add(self)

    def _ended(self, _: object) -> None:
        self.listening = True
        self._progress.set()

    def notify(self) -> bool:
        """Say, from any thread, that the outbox has more. True if the caller should now await `room`."""
        if self._task is None:
            raise SensorfitError("the stream is not open; send inside its `with` block")
        if self.listening:
            self.listening = False
            self._loop.call_soon_threadsafe(self._work.set)
        if self._task.done():
            self.listening = True
        return self.outbox.full or self._task.done()

    def reference(self, start: int, stop: int, d: float | None, nodes: Sequence[str] | None) -> None:
        if d is not None and math.isinf(d):
            raise BadMessage(f"a reference's d is {d}; give a number, or None to withdraw it")
        named = {} if nodes is None else {"nodes": name_list(nodes)}
        if self.outbox.singles.add_reference({"from": start, "to": stop, "d": d, **named}):
            self.outbox.add()

    def rounds(
        self, d: ArrayLike | None, x: ArrayLike, ticks: ArrayLike | None, nodes: Sequence[str] | None
    ) -> Iterator[Message]:
        nodes = self._spec().nodes if nodes is None else name_list(nodes)
        if nodes is None:
            raise BadMessage("the network declares no nodes, so name the arrays' columns with nodes=")
        return self._dense.frames(d, x, ticks, nodes)

    async def room(self) -> None:
        await self._until(lambda: not self.outbox.full)

    async def acked(self) -> None:
        added = self.outbox.added
        await self._until(lambda: self.outbox.answered >= added)

    async def stop(self, leaving_with: type[BaseException] | None) -> None:
        """Wait for every ack, unless the program is being interrupted or the stream has already raised its error."""
        assert self._task is not None
        try:
            if leaving_with is None or (issubclass(leaving_with, Exception) and not self._task.done()):
                await self.acked()
        finally:
            self._running.discard(self)
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
            self._task, self.listening = None, True
        if self.outbox.rejected:
            count, first = self.outbox.rejected_count, self.outbox.rejected[0]
            logger.warning("%d samples were rejected; the first was number %d: %s", count, first.index, first.reason)

    async def _until(self, condition: Callable[[], bool]) -> None:
        if (task := self._task) is None:  # stopped meanwhile
            return
        while not task.done() and not condition():
            self._progress.clear()
            await self._progress.wait()
        if task.done() and not task.cancelled() and self.outbox.answered < self.outbox.added:
            task.result()

    async def _run(self) -> None:
        while True:
            try:
                async with self._transport.socket(self._path) as socket:
                    if self.outbox.answered == self.outbox.added:
                        self._backoff.reset()
                    await self._converse(socket)
            except SensorfitError as error:
                self.outbox.rewind()
                error.details["unacked"] = self.outbox.added - self.outbox.answered
                await self._backoff.after(error)

    async def _converse(self, socket: ClientConnection) -> None:
        halves = [asyncio.create_task(half(socket)) for half in (self._read, self._write)]
        try:
            await asyncio.gather(*halves)
        finally:
            for half in halves:
                half.cancel()
            await asyncio.gather(*halves, return_exceptions=True)

    async def _read(self, socket: ClientConnection) -> None:
        while True:
            self.outbox.take_reply(await socket.recv(decode=False))
            self._backoff.reset()
            self._work.set()
            self._progress.set()

    async def _write(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):  # the reader meets that too, after the acks that came before it
            while True:
                self._work.clear()
                self.listening = True
                while (message := self.outbox.next_message()) is not None:
                    await socket.send(message, text=not message.startswith(MAGIC))
                await self._work.wait()


class StreamCounts:
    """What has become of a stream's samples so far."""

    def __init__(self, sender: Sender) -> None:
        self._sender, self._outbox = sender, sender.outbox
        self._add_sample = sender.outbox.singles.add_sample

    @property
    def accepted(self) -> int:
        """How many are on the server's disk."""
        return self._outbox.accepted

    @property
    def duplicates(self) -> int:
        """How many of those were there already when they were sent, or sent again."""
        return self._outbox.duplicates

    @property
    def rejected_count(self) -> int:
        return self._outbox.rejected_count

    @property
    def rejected(self) -> list[Rejection]:
        """The first thousand that were rejected, each with its `index` in the stream and its `reason`."""
        return self._outbox.rejected


class AsyncStream(StreamCounts):
    """Sending buffers the samples, and waits only while the buffer is full. Leaving waits for every ack."""

    async def __aenter__(self) -> Self:
        await self._sender.start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._sender.stop(kind)

    async def send(
        self, node: str, d: Any = None, x: Any = None, *, tick: int | None = None, id: SampleId | None = None
    ) -> None:
        """Send one sample. Without `d` it is a reading, in which None or NaN is a missing feature.

        With `d` and an `id` but no `x` it is a late label.
        """
        if self._add_sample(node, d, x, tick, id):
            self._outbox.add()
        elif not self._sender.listening:
            return
        if self._sender.notify():
            await self._sender.room()

    async def send_reference(self, start: int, stop: int, d: float | None, nodes: Sequence[str] | None = None) -> None:
        """Label the mean of each node's readings with start ≤ tick < stop. The same span again replaces it."""
        self._sender.reference(start, stop, d, nodes)
        if self._sender.notify():
            await self._sender.room()

    async def send_rounds(
        self, d: ArrayLike | None, x: ArrayLike, *, ticks: ArrayLike | None = None, nodes: Sequence[str] | None = None
    ) -> None:
        """Send `x` (rounds, nodes, values), for the spec's nodes or those named, with an optional tick a round.

        For regression `d` is (rounds, nodes), with NaN where a node has no sample. For `iva` it is (rounds,
        references), (rounds, nodes, references) or None.
        """
        await self.send_messages(self._sender.rounds(d, x, ticks, nodes))

    async def send_samples(self, samples: Samples) -> None:
        """Send columns of samples. A named producer sends them as one message if they fit in one."""
        await self.send_messages(frames_of_samples(samples))

    async def wait(self) -> None:
        """Wait until everything sent so far is acked."""
        await self._sender.acked()

    async def send_messages(self, messages: Iterable[Message]) -> None:
        """Send what is encoded already."""
        for message in messages:
            self._outbox.add(message)
            self._sender.notify()
            await asyncio.sleep(0)  # lets the frame go out while the next is packed
            await self._sender.room()
