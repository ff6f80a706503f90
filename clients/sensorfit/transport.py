"""Requests and websockets to one of a service's addresses, with the libraries' errors turned into ours."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import httpx
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from sensorfit.outbox import encode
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

CLOSED = "the client is closed; use it, and its networks, inside its `with` block"

_CLOSES = {1009: TooLarge, 4401: Unauthorized, 4403: Forbidden, 4404: NotFound}


class Backoff:
    """Waits between attempts, and gives up when nothing has worked for too long."""

    def __init__(self, retry_for: float) -> None:
        self._retry_for = retry_for
        self.reset()

    def reset(self) -> None:
        self._delay, self._since = 0.02, 0.0

    async def after(self, error: SensorfitError) -> None:
        """Wait, or raise the error if it is final."""
        self._since = self._since or time.monotonic()
        if not error.retryable or time.monotonic() - self._since >= self._retry_for:
            raise error
        await asyncio.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(2 * self._delay, 1)


def _refusal(status: int, body: bytes) -> SensorfitError:
    try:
        return SensorfitError.from_body(msgspec.json.decode(body)["error"])
    except (ValueError, KeyError, TypeError):  # from a proxy, or from some other program
        return (Unavailable if status >= 500 else SensorfitError)(f"the server answered with HTTP status {status}")


class Transport:
    def __init__(self, urls: str | Sequence[str], token: str | None, tls: ssl.SSLContext | None) -> None:
        self._urls = [url.strip().rstrip("/") for url in (urls.split(",") if isinstance(urls, str) else urls)]
        if not self._urls or not all(url.startswith(("http://", "https://")) for url in self._urls):
            raise BadRequest(f"a server's address starts with http:// or https://, unlike {urls!r}")
        self._current = 0
        token = token and token.strip()  # one that was read from a file ends in a newline
        if token and not (token.isascii() and token.isprintable()):  # or httpx's error would quote it
            raise BadRequest("the token holds characters that no token has; copy it again")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        secure = any(url.startswith("https") for url in self._urls)
        self._tls = tls or (ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        timeout = httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
        self._http = httpx.AsyncClient(headers=self._headers, timeout=timeout, verify=self._tls)

    async def close(self) -> None:
        await self._http.aclose()

    async def request(self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None) -> Any:
        """The decoded reply. Each address is tried once."""
        content = body if body is None or isinstance(body, bytes) else encode(body)
        reply = await self.exchange(method, path, content, query)
        return msgspec.json.decode(reply) if reply else None

    async def exchange(self, method: str, path: str, content: bytes | None, query: Mapping[str, Any] | None) -> bytes:
        for attempts_left in reversed(range(len(self._urls))):
            try:
                with self._address() as url:
                    request = self._http.request(method, url + path, content=content, params=query)
                    response = await self._unless_hung(url, request)
                    if not response.is_success:
                        raise _refusal(response.status_code, response.content)
                    break
            except Unavailable:
                if not attempts_left:
                    raise
        return response.content

    @asynccontextmanager
    async def socket(self, path: str, query: Mapping[str, Any] | None = None) -> AsyncIterator[ClientConnection]:
        with self._address() as url:
            opening = connect(
                str(httpx.URL(url.replace("http", "ws", 1) + path, params=query)),
                additional_headers=self._headers,
                ssl=self._tls if url.startswith("https") else None,
                compression=None,
                max_size=None,
                open_timeout=OPEN_SECONDS,
                close_timeout=1,
                write_limit=2**20,
            )
            async with await self._unless_hung(url, opening) as socket:
                watch = asyncio.create_task(self._watch(url, socket))
                try:
                    yield socket
                finally:
                    watch.cancel()

    async def _watch(self, url: str, socket: ClientConnection) -> None:
        async def echo() -> None:
            await (await socket.ping())  # behind a backlog this takes long, so lateness alone proves nothing

        try:
            while len(self._urls) > 1:
                await asyncio.sleep(2 * CHECK_SECONDS)
                await self._unless_hung(url, echo())
        except (ConnectionClosed, httpx.RequestError):
            socket.transport.abort()

    async def _unless_hung(self, url: str, work: Awaitable[T]) -> T:
        """A paused server keeps its connections open, and would hold the client although another could answer."""
        if len(self._urls) == 1:
            return await work
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=CHECK_SECONDS))[0]:
                try:
                    await self._http.get(f"{url}/healthz", timeout=httpx.Timeout(HUNG_SECONDS, pool=None))
                except httpx.RequestError:
                    if not task.done():
                        raise
            return task.result()
        finally:
            task.cancel()

    @contextmanager
    def _address(self) -> Iterator[str]:
        """The address to use. If it proves unavailable, the next use gets the next one."""
        if self._http.is_closed:
            raise SensorfitError(CLOSED)
        index = self._current
        try:
            yield self._urls[index]
        except (SensorfitError, WebSocketException, httpx.RequestError, OSError, EOFError) as cause:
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
        return _refusal(cause.response.status_code, bytes(cause.response.body))
    if isinstance(cause, ConnectionClosed) and cause.rcvd and cause.rcvd.code in _CLOSES:
        return _CLOSES[cause.rcvd.code](cause.rcvd.reason)
    if _refused(cause):
        return Unavailable(f"cannot reach {url}: nothing listens there; start `sensorfit serve`, or give its address")
    return Unavailable(f"cannot reach {url}: {str(cause) or type(cause).__name__}")


def _refused(cause: BaseException | None) -> bool:
    """httpx says only that all attempts failed, and keeps the reason some causes down."""
    if isinstance(cause, BaseExceptionGroup):  # one for each address of the host
        return all(map(_refused, cause.exceptions))
    return isinstance(cause, ConnectionRefusedError) or bool(cause and _refused(cause.__cause__ or cause.__context__))
