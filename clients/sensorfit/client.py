"""The asynchronous client. The blocking one in `blocking` runs this on a thread of its own."""

import io
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from datetime import datetime
from typing import IO, Any, Self
from urllib.parse import quote

import msgspec

from sensorfit.batches import encode, encoder, json_messages, name_list
from sensorfit.outbox import Outbox
from sensorfit.protocol.errors import BadRequest, SensorfitError
from sensorfit.protocol.limits import NETWORK_NAME, NETWORK_NAME_RULE
from sensorfit.protocol.messages import Reference
from sensorfit.protocol.specs import KINDS, BaseSpec, parse_spec
from sensorfit.stream import AsyncStream, Sender
from sensorfit.transport import Backoff, Transport

Json = dict[str, Any]

RETRY_SECONDS = 300.0
"""How long a stream or a subscription goes on trying to reach a server."""
_REPEATABLE = ("/flush", "/predict", "/theory")


def network_path(name: str) -> str:
    if not re.fullmatch(NETWORK_NAME, name):
        raise BadRequest(f"{NETWORK_NAME_RULE}, unlike {name!r}")
    return f"/v1/networks/{name}"


def _selection(nodes: Sequence[str] | None, fields: Sequence[str] | None) -> Json:
    given = {"nodes": nodes, "fields": fields}
    return {key: name_list(names) or "" for key, names in given.items() if names is not None}


def _spec_of(reply: Json) -> BaseSpec:
    """Without the fields that a later server has added, so that it can be upgraded before its gateways."""
    known = KINDS[reply["kind"]].model_fields if reply.get("kind") in KINDS else reply
    return parse_spec({field: value for field, value in reply.items() if field in known})


def _given(**parameters: Any) -> Json:
    return {key.rstrip("_"): value for key, value in parameters.items() if value is not None}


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
        self.transport = Transport(url, token, tls, retry_for)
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

    async def restore(self, name: str, export: bytes | IO[bytes]) -> "AsyncNetwork":
        """Create a network from an export, or from a file that holds one."""
        file = io.BytesIO(export) if isinstance(export, bytes | bytearray | memoryview) else export
        await self.transport.upload(f"{network_path(name)}/import", file)
        return await self.network(name)

    async def networks(self) -> list[Json]:
        """A summary of each network."""
        return list((await self.transport.request("GET", "/v1/networks"))["networks"])

    async def _open(self, name: str, method: str, body: Mapping[str, Any] | None) -> "AsyncNetwork":
        spec = _spec_of(await self.transport.request(method, network_path(name), body))
        return AsyncNetwork(self.transport, name, spec, self._retry_for)


class AsyncNetwork:
    def __init__(self, transport: Transport, name: str, spec: BaseSpec, retry_for: float) -> None:
        self.name = name
        self.spec = spec
        """As it stood when the network was opened or last updated or refreshed through this object."""
        self._transport, self._path, self._retry_for = transport, network_path(name), retry_for
        self._open: set[Sender] = set()

    def stream(self, producer: str | None = None, first_seq: int = 1) -> AsyncStream:
        """A stream of samples. Name a `producer` only to go on with its messages, from `last_seq` + 1."""
        return AsyncStream(self.sender(producer, first_seq))

    def sender(self, producer: str | None, first_seq: int) -> Sender:
        outbox = Outbox(self.spec.layout(), producer, first_seq)
        return Sender(self._transport, f"{self._path}/samples", lambda: self.spec, outbox, self._retry_for, self._open)

    async def producer(self, name: str) -> Json:
        """Its last `seq` on disk, and the nodes' `resets`, which undo what it taught them."""
        return await self._ask("GET", f"/producers/{quote(name, safe='')}")

    async def last_seq(self, producer: str) -> int:
        """The last message of this producer that is on disk, or 0."""
        return int((await self.producer(producer))["seq"])

    async def estimates(
        self,
        nodes: Sequence[str] | None = None,
        fields: Sequence[str] | None = None,
        *,
        at: datetime | str | int | None = None,
    ) -> Json:
        """With `at`, the calibration that was in force then. A datetime without a zone is local time."""
        time = round(at.timestamp() * 1000) if isinstance(at, datetime) else at
        return await self._ask("GET", "/estimates", query=_selection(nodes, fields) | _given(at=time))

    async def flush(self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None) -> Json:
        """Close the rounds that wait, and return the estimates with all that was acked or sent through this object."""
        await self._streams_acked()
        return await self._ask("POST", "/flush", query=_selection(nodes, fields))

    async def history(self) -> Json:
        return await self._ask("GET", "/history")

    async def read_outputs(
        self,
        after: int | None = None,
        nodes: Sequence[str] | None = None,
        *,
        limit: int | None = None,
        last: int | None = None,
    ) -> Json:
        """A page of the kept answers, as columns: those after a cursor, or the `last` few. Go on from its `next`."""
        return await self._ask(
            "GET", "/outputs", query=_selection(nodes, None) | _given(after=after, limit=limit, last=last)
        )

    async def labels(
        self, start: int | None = None, stop: int | None = None, nodes: Sequence[str] | None = None
    ) -> Json:
        """The newest kept labels with start ≤ tick < stop, as columns."""
        return await self._ask("GET", "/labels", query=_selection(nodes, None) | _given(from_=start, to=stop))

    async def put_references(self, references: Sequence[Reference]) -> list[str]:
        """Send many without a stream, and give the reasons of those that were rejected."""
        reasons = []
        for message in json_messages("references", list(map(encode, references))):
            ack = await self._transport.request("POST", f"{self._path}/samples", message.body, repeatable=True)
            reasons += [rejection["reason"] for rejection in ack["rejected"]]
        return reasons

    async def retract(self, start: int, stop: int, nodes: Sequence[str] | None = None) -> int:
        """Learn again without the labels with start ≤ tick < stop, and say how many they were. `flush` waits for it."""
        await self._streams_acked()
        span = _given(from_=start, to=stop, nodes=None if nodes is None else name_list(nodes))
        return int((await self._ask("POST", "/retract", span))["retracted"])

    async def predict(self, samples: Sequence[Mapping[str, Any]]) -> list[Json]:
        """A `value`, `std` and `quality` for each `{"node": ..., "x": ...}`."""
        if isinstance(samples, Mapping):
            raise BadRequest("predict takes a list of samples; put this one in a list")
        body = encoder(self.spec.layout())({"samples": list(samples)})
        return list((await self._ask("POST", "/predict", body))["predictions"])

    async def set_truth(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        """Make MSD exact, with `{"w": ...}` or `{"mixing": ...}` by node."""
        await self._ask("PUT", "/truth", {"nodes": dict(nodes)})

    async def theory(self, /, **statistics: Any) -> Json:
        """What the theory predicts, from these statistics or else from the stream's own."""
        return await self._ask("POST" if statistics else "GET", "/theory", statistics or None)

    async def update(self, /, **changes: Any) -> None:
        """Change fields of the spec, or give `add_nodes`, `remove_nodes` or `reset`."""
        self.spec = _spec_of(await self._ask("PATCH", "", changes))

    async def refresh(self) -> None:
        """Read `spec` again."""
        self.spec = _spec_of(await self._ask("GET", ""))

    async def export(self, *, record: bool = False) -> bytes:
        """The whole network, for `restore` on any server. With `record`, its kept samples and answers too."""
        await self.export_to(file := io.BytesIO(), record=record)
        return file.getvalue()

    async def export_to(self, file: IO[bytes], *, record: bool = False) -> None:
        await self._transport.download(f"{self._path}/export", {"record": True} if record else None, file)

    async def delete(self) -> None:
        await self._ask("DELETE", "")

    def watch(
        self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None, interval: float = 0
    ) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """Subscribe to the estimates, which come at once and then on every change."""
        return _opened(self._estimates(_selection(nodes, fields) | {"interval": interval}))

    def outputs(
        self, after: int | None = None, *, live: bool = False
    ) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """Subscribe to the outputs: all from now on, or the kept answers after a cursor, or with `live` both.

        Answers to readings are never missed. `{"gap": n}` stands for n rows that the server does not keep, and
        `{"gap": None}` for an unknown number.
        """
        return _opened(self._outputs(after, live or after is None))

    async def _ask(self, method: str, route: str, body: Any = None, query: Json | None = None) -> Json:
        reply: Json = await self._transport.request(method, self._path + route, body, query, route in _REPEATABLE)
        return reply

    async def _streams_acked(self) -> None:
        for sender in list(self._open):
            await sender.acked()

    async def _estimates(self, query: Json) -> AsyncGenerator[Json]:
        backoff, opened = Backoff(self._retry_for), False
        while True:
            try:
                async with self._transport.socket(f"{self._path}/estimates", query) as socket:
                    if not opened:
                        yield {}
                    opened = True
                    backoff.reset()
                    while True:
                        yield msgspec.json.decode(await socket.recv(decode=False))
            except SensorfitError as error:
                await backoff.after(error)

    async def _outputs(self, cursor: int | None, live: bool) -> AsyncGenerator[Json]:
        backoff = Backoff(self._retry_for)
        greeting: Json | None = {}
        while True:
            try:
                query = None if cursor is None else {"after": cursor, "live": live}
                async with self._transport.socket(f"{self._path}/outputs", query) as socket:
                    if cursor is None:
                        cursor = socket.first_cursor
                    if greeting is not None:
                        yield greeting
                    kept = self.spec.layout().labelled if self.spec.keep_days is None else self.spec.keep_days
                    greeting = None if kept else {"gap": None}
                    backoff.reset()
                    while True:
                        columns = msgspec.json.decode(await socket.recv(decode=False))
                        cursor = next(filter(None, reversed(columns.get("cursor", ()))), cursor)
                        yield columns
            except BadRequest:  # the network was made again, or restored, and has not got as far as the cursor
                if not live or cursor is None or greeting == {}:
                    raise
                cursor, greeting = None, {"gap": None}
            except SensorfitError as error:
                await backoff.after(error)


@asynccontextmanager
async def _opened(messages: AsyncGenerator[Json]) -> AsyncIterator[AsyncIterator[Json]]:
    async with aclosing(messages):
        await anext(messages)  # the first only says that the socket is open
        yield messages
