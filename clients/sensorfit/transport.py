"""Requests and websockets to one of a service's addresses, with the libraries' errors turned into ours."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from ipaddress import ip_address
from typing import IO, Any, TypeVar, cast

import httpx
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from sensorfit.batches import encode
from sensorfit.protocol.errors import (
    BadRequest,
    Forbidden,
    NotFound,
    SensorfitError,
    TooLarge,
    Unauthorized,
    Unavailable,
)

T = TypeVar("T")

TIMEOUT_SECONDS = 300
"""Long, because the first network of a kind on a new server waits for the compiler."""
CONNECT_SECONDS = 5
OPEN_SECONDS = 15
"""Of a websocket, which a server of a cluster keeps waiting while the network moves."""
CHECK_SECONDS = 1
HUNG_SECONDS = 3
"""Of several servers, one is given up when a reply or a pong is late and `/healthz` is then silent for this long."""
PING_SECONDS = 10
SILENT_SECONDS = 60
"""A socket is given up when no byte has come for this long. A late pong proves nothing: it waits behind the backlog."""
REPEAT_SECONDS = 30
"""How long a request is repeated while a proxy or a broken connection keeps it from the server."""
CHUNK_BYTES = 2**16

CLOSED = "the client is closed; use it, and its networks, inside its `with` block"

_CLOSES = {1009: TooLarge, 4401: Unauthorized, 4403: Forbidden, 4404: NotFound}
_PASSING = (404, 408, 425, 429)
"""With 500 and up, what proxies answer while the server behind them restarts."""


class _Interrupted(Unavailable):
    """Something between here and the server failed."""


class Socket(ClientConnection):
    heard = 0.0
    """When the last byte came."""

    def data_received(self, data: bytes) -> None:
        self.heard = time.monotonic()
        super().data_received(data)

    @property
    def first_cursor(self) -> int | None:
        """The cursor after which a subscription to outputs starts."""
        stated = self.response and self.response.headers.get("sensorfit-cursor")
        return int(stated) if stated else None


class Backoff:
    """Waits between attempts, and gives up when nothing has worked for too long."""

    def __init__(self, retry_for: float) -> None:
        self._retry_for = retry_for
        self.reset()

    def reset(self) -> None:
        self._delay, self._since = 0.02, 0.0

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since if self._since else 0

    async def after(self, error: SensorfitError) -> None:
        """Wait, or raise the error if it is final."""
        self._since = self._since or time.monotonic()
        if not error.retryable or self.waited >= self._retry_for:
            raise error
        await asyncio.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(2 * self._delay, 1)


def _refusal(status: int, body: bytes) -> SensorfitError:
    try:
        return SensorfitError.from_body(msgspec.json.decode(body)["error"])
    except (ValueError, KeyError, TypeError):  # from a proxy, or from some other program
        kind = _Interrupted if status >= 500 or status in _PASSING else SensorfitError
        return kind(f"a proxy, or a program other than sensorfit, answered with HTTP status {status}")


def _is_local(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"


class Transport:
    def __init__(
        self, urls: str | Sequence[str], token: str | None, tls: ssl.SSLContext | None, retry_for: float
    ) -> None:
        self._urls = [url.strip().rstrip("/") for url in (urls.split(",") if isinstance(urls, str) else urls)]
        if not self._urls or not all(url.startswith(("http://", "https://")) for url in self._urls):
            raise BadRequest(f"a server's address starts with http:// or https://, unlike {urls!r}")
        self._current, self._reached, self._repeat_for = 0, False, min(retry_for, REPEAT_SECONDS)
        token = token and token.strip()  # one that was read from a file ends in a newline
        if token and not (token.isascii() and token.isprintable()):  # or httpx's error would quote it
            raise BadRequest("the token holds characters that no token has; copy it again")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        secure = any(url.startswith("https") for url in self._urls)
        self._tls = tls or (ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        timeout = httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
        try:
            # The environment's proxy cannot reach this machine's loopback, and would be handed the token.
            self._proxied = {url: not _is_local(url) for url in self._urls}
        except httpx.InvalidURL as error:
            raise BadRequest(f"a server's address cannot be read: {error}") from None
        self._http = {
            url: httpx.AsyncClient(headers=self._headers, timeout=timeout, verify=self._tls, trust_env=proxied)
            for url, proxied in self._proxied.items()
        }

    async def close(self) -> None:
        for http in self._http.values():
            await http.aclose()

    async def request(
        self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None, repeatable: bool = False
    ) -> Any:
        """The decoded reply. A GET or a PUT is always repeatable."""
        content = body if body is None or isinstance(body, bytes) else encode(body)
        backoff = Backoff(self._repeat_for if method in ("GET", "PUT") or repeatable else 0)
        while True:
            try:
                async with self._response(method, path, lambda: content, query) as (url, response):
                    reply = await self._unless_hung(url, response.aread())
                return msgspec.json.decode(reply) if reply else None
            except msgspec.DecodeError:
                raise SensorfitError(f"{url} does not answer with JSON; is that a sensorfit server?") from None
            except _Interrupted as error:
                if not self._reached and backoff.waited > CHECK_SECONDS:  # more likely a wrong address
                    raise
                await backoff.after(error)

    async def download(self, path: str, query: Mapping[str, Any] | None, file: IO[bytes]) -> None:
        async with self._response("GET", path, lambda: None, query) as (_, response):
            async for chunk in response.aiter_bytes():
                file.write(chunk)

    async def upload(self, path: str, file: IO[bytes]) -> None:
        start = file.tell()

        async def chunks() -> AsyncIterator[bytes]:
            file.seek(start)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

        async with self._response("PUT", path, chunks, None):
            pass

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, content: Callable[[], Any], query: Mapping[str, Any] | None
    ) -> AsyncIterator[tuple[str, httpx.Response]]:
        """The first address that answers, and its response, of which the body is still to come."""
        for attempts_left in reversed(range(len(self._urls))):
            answered = False
            try:
                with self._address() as url:
                    request = self._http[url].build_request(method, url + path, content=content(), params=query)
                    sending = self._http[url].send(request, stream=True)
                    async with aclosing(await self._unless_hung(url, sending)) as response:
                        if not response.is_success:
                            raise _refusal(response.status_code, await response.aread())
                        answered = self._reached = True
                        yield url, response
                        return
            except Unavailable:
                if answered or not attempts_left:
                    raise

    @asynccontextmanager
    async def socket(self, path: str, query: Mapping[str, Any] | None = None) -> AsyncIterator[Socket]:
        with self._address(OSError, EOFError) as url:
            opening = connect(
                str(httpx.URL(url.replace("http", "ws", 1) + path, params=query)),
                additional_headers=self._headers,
                ssl=self._tls if url.startswith("https") else None,
                compression=None,
                max_size=None,
                open_timeout=OPEN_SECONDS,
                close_timeout=1,
                write_limit=2**20,
                ping_interval=PING_SECONDS if len(self._urls) == 1 else CHECK_SECONDS,
                ping_timeout=None,
                proxy=self._proxied[url] or None,
                create_connection=Socket,
            )
            async with cast(Socket, await self._unless_hung(url, opening)) as socket:
                watch = asyncio.create_task(self._watch(url, socket))
                try:
                    yield socket
                finally:
                    watch.cancel()

    async def _watch(self, url: str, socket: Socket) -> None:
        several, silent = len(self._urls) > 1, 0.0
        while silent < SILENT_SECONDS:
            heard = socket.heard
            await asyncio.sleep(CHECK_SECONDS)
            silent = silent + CHECK_SECONDS if socket.heard == heard else 0  # by steps, since the loop may be held up
            if several and silent >= 3 * CHECK_SECONDS and await self._hung(url) and socket.heard == heard:
                break
        socket.transport.abort()

    async def _unless_hung(self, url: str, work: Awaitable[T]) -> T:
        if len(self._urls) == 1:
            return await work
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=CHECK_SECONDS))[0]:
                if await self._hung(url) and not task.done():
                    raise Unavailable(f"cannot reach {url}: it has stopped answering")
            return task.result()
        finally:
            task.cancel()

    async def _hung(self, url: str) -> bool:
        """A paused server keeps its connections open, and would hold the client although another could answer."""
        try:
            await self._http[url].get(f"{url}/healthz", timeout=httpx.Timeout(HUNG_SECONDS, pool=None))
        except httpx.RequestError:
            return True
        return False

    @contextmanager
    def _address(self, *own: type[Exception]) -> Iterator[str]:
        """The address to use. If it proves unavailable, the next use gets the next one.

        `own` are further errors that can only be the connection's.
        """
        if self._http[self._urls[0]].is_closed:
            raise SensorfitError(CLOSED)
        index = self._current
        failures: tuple[type[Exception], ...] = (SensorfitError, WebSocketException, httpx.RequestError, *own)
        try:
            yield self._urls[index]
        except failures as cause:
            error = _translate(cause, self._urls[index])
            # A server that closes a socket because the network has moved is alive, and the next may be the cause.
            moved = isinstance(cause, ConnectionClosed) and cause.rcvd and cause.rcvd.code == 4000 + Unavailable.status
            if isinstance(error, Unavailable) and not moved:
                self._current = (index + 1) % len(self._urls)
            raise error from None


def _translate(cause: Exception, url: str) -> SensorfitError:
    if isinstance(cause, SensorfitError):
        return cause
    if isinstance(cause, InvalidStatus):
        refusal = _refusal(cause.response.status_code, bytes(cause.response.body))
        if cause.response.status_code in (200, 400, 405, 426):
            return SensorfitError(f"cannot open a websocket to {url} ({refusal}); a proxy has to pass `Upgrade` on")
        return refusal
    if isinstance(cause, ConnectionClosed) and cause.rcvd and cause.rcvd.code in _CLOSES:
        return _CLOSES[cause.rcvd.code](cause.rcvd.reason)
    if _refused(cause):
        return Unavailable(f"cannot reach {url}: nothing listens there; start `sensorfit serve`, or give its address")
    kind = (
        _Interrupted
        if isinstance(cause, httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError)
        else Unavailable
    )
    return kind(f"cannot reach {url}: {str(cause) or type(cause).__name__}")


def _refused(cause: BaseException | None) -> bool:
    """httpx says only that all attempts failed, and keeps the reason some causes down."""
    if isinstance(cause, BaseExceptionGroup):  # one for each address of the host
        return all(map(_refused, cause.exceptions))
    return isinstance(cause, ConnectionRefusedError) or bool(cause and _refused(cause.__cause__ or cause.__context__))
