"""The asynchronous client. The blocking one in `blocking` runs this on a thread of its own."""

import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, Self
from urllib.parse import quote

import msgspec

from sensorfit.batches import name_list
from sensorfit.outbox import Outbox, encoder
from sensorfit.protocol.errors import BadRequest, SensorfitError
from sensorfit.protocol.limits import NETWORK_NAME, NETWORK_NAME_RULE
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit.stream import AsyncStream, Sender
from sensorfit.transport import Backoff, Transport

Json = dict[str, Any]

RETRY_SECONDS = 300.0
"""How long a stream or a subscription goes on trying to reach a server."""


def network_path(name: str) -> str:
    if not re.fullmatch(NETWORK_NAME, name):
        raise BadRequest(f"{NETWORK_NAME_RULE}, unlike {name!r}")
    return f"/v1/networks/{name}"


def _selection(nodes: Sequence[str] | None, fields: Sequence[str] | None) -> Json:
    given = {"nodes": nodes, "fields": fields}
    return {key: name_list(names) or "" for key, names in given.items() if names is not None}


class AsyncClient:
    """A connection to a server, or to any of several that form a cluster."""

    def __init__(
        self,
        url: str | Sequence[str] = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        retry_for: float = RETRY_SECONDS,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.transport = Transport(url, token, tls)
        self._retry_for = retry_for

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.transport.close()

    async def create(self, name: str, spec: Mapping[str, Any] | BaseSpec) -> "AsyncNetwork":
        """Create a network, or open the one that was created with this spec."""
        body = spec.model_dump(mode="json") if isinstance(spec, BaseSpec) else spec
        return await self._open(name, "PUT", body)

    async def network(self, name: str) -> "AsyncNetwork":
        return await self._open(name, "GET", None)

    async def restore(self, name: str, export: bytes) -> "AsyncNetwork":
        """Create a network from an export."""
        await self.transport.exchange("PUT", f"{network_path(name)}/import", export, None)
        return await self.network(name)

    async def networks(self) -> list[Json]:
        """A summary of each network."""
        return list((await self.transport.request("GET", "/v1/networks"))["networks"])

    async def _open(self, name: str, method: str, body: Mapping[str, Any] | None) -> "AsyncNetwork":
        spec = parse_spec(await self.transport.request(method, network_path(name), body))
        return AsyncNetwork(self.transport, name, spec, self._retry_for)


class AsyncNetwork:
    def __init__(self, transport: Transport, name: str, spec: BaseSpec, retry_for: float) -> None:
        self.name = name
        self.spec = spec
        """As it stood when the network was opened or last updated through this object."""
        self._transport, self._path, self._retry_for = transport, network_path(name), retry_for
        self._open: set[Sender] = set()

    def stream(self, producer: str | None = None, first_seq: int = 1) -> AsyncStream:
        """A stream of samples. Name a `producer` only to go on with its messages, from `last_seq` + 1."""
        return AsyncStream(self.sender(producer, first_seq))

    def sender(self, producer: str | None, first_seq: int) -> Sender:
        outbox = Outbox(producer, first_seq, self._column_names())
        return Sender(self._transport, f"{self._path}/samples", lambda: self.spec, outbox, self._retry_for, self._open)

    def _column_names(self) -> list[str]:
        layout = self.spec.layout()
        return [name for names in (layout.x, layout.d, *layout.node_x.values()) for name in names]

    async def last_seq(self, producer: str) -> int:
        """The last message of this producer that is on disk, or 0."""
        return int((await self._ask("GET", f"/producers/{quote(producer, safe='')}"))["seq"])

    async def estimates(self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None) -> Json:
        return await self._ask("GET", "/estimates", query=_selection(nodes, fields))

    async def flush(self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None) -> Json:
        """Close the rounds that wait, and return the estimates with all that was acked or sent through this object."""
        for sender in list(self._open):
            await sender.acked()
        return await self._ask("POST", "/flush", query=_selection(nodes, fields))

    async def history(self) -> Json:
        return await self._ask("GET", "/history")

    async def predict(self, samples: Sequence[Mapping[str, Any]]) -> list[Json]:
        """A `value` and `std` for each `{"node": ..., "x": ...}`."""
        if isinstance(samples, Mapping):
            raise BadRequest("predict takes a list of samples; put this one in a list")
        body = encoder(self._column_names())({"samples": list(samples)})
        return list((await self._ask("POST", "/predict", body))["predictions"])

    async def set_truth(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        """Make MSD exact, with `{"w": ...}` or `{"mixing": ...}` by node."""
        await self._ask("PUT", "/truth", {"nodes": dict(nodes)})

    async def theory(self, /, **statistics: Any) -> Json:
        """What the theory predicts, from these statistics or else from the stream's own."""
        return await self._ask("POST" if statistics else "GET", "/theory", statistics or None)

    async def update(self, /, **changes: Any) -> None:
        """Change fields of the spec, or give `add_nodes`, `remove_nodes` or `reset`."""
        self.spec = parse_spec(await self._ask("PATCH", "", changes))

    async def export(self) -> bytes:
        """The whole network, for `restore` on any server."""
        return await self._transport.exchange("GET", f"{self._path}/export", None, None)

    async def delete(self) -> None:
        await self._ask("DELETE", "")

    def watch(
        self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None, interval: float = 0
    ) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """Subscribe to the estimates, which come at once and then on every change."""
        return self._subscribe("/estimates", _selection(nodes, fields) | {"interval": interval}, None)

    def outputs(self) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """Subscribe to the outputs, as columns. `{"gap": n}` stands for n missed, or None after a reconnect."""
        return self._subscribe("/outputs", {}, {"gap": None})

    async def _ask(self, method: str, route: str, body: Any = None, query: Json | None = None) -> Json:
        reply: Json = await self._transport.request(method, self._path + route, body, query)
        return reply

    @asynccontextmanager
    async def _subscribe(
        self, route: str, query: Json, on_reconnect: Json | None
    ) -> AsyncIterator[AsyncIterator[Json]]:
        async def messages() -> AsyncGenerator[Json]:
            backoff = Backoff(self._retry_for)
            greeting: Json | None = {}
            while True:
                try:
                    async with self._transport.socket(self._path + route, query) as socket:
                        if greeting is not None:
                            yield greeting
                        backoff.reset()
                        greeting = on_reconnect
                        while True:
                            yield msgspec.json.decode(await socket.recv(decode=False))
                except SensorfitError as error:
                    await backoff.after(error)

        async with aclosing(messages()) as subscription:
            await anext(subscription)  # the first greeting only says that the socket is open
            yield subscription
