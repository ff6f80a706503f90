"""The blocking client: the asynchronous one on a thread of its own. The methods are described there."""

import asyncio
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import wraps
from typing import IO, Any, Concatenate, ParamSpec, Self, TypeVar

from numpy.typing import ArrayLike

from sensorfit.batches import Message, frames_of_samples
from sensorfit.client import RETRY_SECONDS, AsyncClient, AsyncNetwork, Json
from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.samples import SampleId, Samples
from sensorfit.protocol.specs import BaseSpec
from sensorfit.stream import Sender, StreamCounts
from sensorfit.transport import CLOSED

T = TypeVar("T")
P = ParamSpec("P")


class _Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sensorfit", daemon=True)
        self._thread.start()

    @property
    def closed(self) -> bool:
        return self._loop.is_closed()

    def run(self, work: Awaitable[T]) -> T:
        if self.closed:
            if isinstance(work, Coroutine):
                work.close()
            raise SensorfitError(CLOSED)

        async def awaited() -> T:
            return await work

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Client:
    """A connection to a server, or to any of several that form a cluster."""

    def __init__(
        self,
        url: str | Sequence[str] = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        retry_for: float = RETRY_SECONDS,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._client = AsyncClient(url, token, retry_for=retry_for, tls=tls)
        self._loop = _Loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.closed:
            self._loop.run(self._client.close())
            self._loop.close()

    def create(self, name: str, spec: Mapping[str, Any] | BaseSpec) -> "Network":
        return Network(self._loop.run(self._client.create(name, spec)), self._loop)

    def network(self, name: str) -> "Network":
        return Network(self._loop.run(self._client.network(name)), self._loop)

    def restore(self, name: str, export: bytes | IO[bytes]) -> "Network":
        return Network(self._loop.run(self._client.restore(name, export)), self._loop)

    def networks(self) -> list[Json]:
        return self._loop.run(self._client.networks())


def _blocking(method: Callable[Concatenate[AsyncNetwork, P], Awaitable[T]]) -> Callable[Concatenate["Network", P], T]:
    @wraps(method)
    def call(self: "Network", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._loop.run(method(self._network, *arguments, **keywords))

    return call


class Network:
    def __init__(self, network: AsyncNetwork, loop: _Loop) -> None:
        self.name = network.name
        self._network, self._loop = network, loop

    @property
    def spec(self) -> BaseSpec:
        return self._network.spec

    last_seq = _blocking(AsyncNetwork.last_seq)
    producer = _blocking(AsyncNetwork.producer)
    estimates = _blocking(AsyncNetwork.estimates)
    flush = _blocking(AsyncNetwork.flush)
    history = _blocking(AsyncNetwork.history)
    read_outputs = _blocking(AsyncNetwork.read_outputs)
    labels = _blocking(AsyncNetwork.labels)
    put_references = _blocking(AsyncNetwork.put_references)
    retract = _blocking(AsyncNetwork.retract)
    predict = _blocking(AsyncNetwork.predict)
    set_truth = _blocking(AsyncNetwork.set_truth)
    theory = _blocking(AsyncNetwork.theory)
    update = _blocking(AsyncNetwork.update)
    refresh = _blocking(AsyncNetwork.refresh)
    export = _blocking(AsyncNetwork.export)
    export_to = _blocking(AsyncNetwork.export_to)
    delete = _blocking(AsyncNetwork.delete)

    def stream(self, producer: str | None = None, first_seq: int = 1) -> "Stream":
        return Stream(self._network.sender(producer, first_seq), self._loop)

    def watch(
        self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None, interval: float = 0
    ) -> AbstractContextManager[Iterator[Json]]:
        return self._subscribe(self._network.watch(nodes, fields, interval))

    def outputs(self, after: int | None = None, *, live: bool = False) -> AbstractContextManager[Iterator[Json]]:
        return self._subscribe(self._network.outputs(after, live=live))

    @contextmanager
    def _subscribe(self, subscription: AbstractAsyncContextManager[AsyncIterator[Json]]) -> Iterator[Iterator[Json]]:
        messages = self._loop.run(subscription.__aenter__())
        turn = asyncio.Lock()  # a read that Ctrl-C cancelled has to unwind before the socket is closed

        async def in_turn(step: Callable[[], Awaitable[T]]) -> T:
            async with turn:
                return await step()

        try:
            yield iter(lambda: self._loop.run(in_turn(messages.__anext__)), None)
        finally:
            self._loop.run(in_turn(lambda: subscription.__aexit__(None, None, None)))


class Stream(StreamCounts):
    """Samples are packed on the caller's thread, which waits only while the buffer is full."""

    def __init__(self, sender: Sender, loop: _Loop) -> None:
        super().__init__(sender)
        self._loop = loop

    def __enter__(self) -> Self:
        self._loop.run(self._sender.start())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._loop.run(self._sender.stop(kind))

    def send(
        self, node: str, d: Any = None, x: Any = None, *, tick: int | None = None, id: SampleId | None = None
    ) -> None:
        if self._add_sample(node, d, x, tick, id):
            self._outbox.add()
        elif not self._sender.listening:
            return
        self._notify()

    def send_reference(self, start: int, stop: int, d: float | None, nodes: Sequence[str] | None = None) -> None:
        self._sender.reference(start, stop, d, nodes)
        self._notify()

    def send_rounds(
        self, d: ArrayLike | None, x: ArrayLike, *, ticks: ArrayLike | None = None, nodes: Sequence[str] | None = None
    ) -> None:
        self.send_messages(self._sender.rounds(d, x, ticks, nodes))

    def send_samples(self, samples: Samples) -> None:
        self.send_messages(frames_of_samples(samples))

    def wait(self) -> None:
        self._loop.run(self._sender.acked())

    def send_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._outbox.add(message)
            self._notify()

    def _notify(self) -> None:
        if self._sender.notify():
            self._loop.run(self._sender.room())
