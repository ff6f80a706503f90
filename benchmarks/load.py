"""Load on loopback from messages that are framed beforehand, so that the server is what is timed."""

import asyncio
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

from websockets.frames import Frame, Opcode

HANDSHAKE = (
    "GET {} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: c2Vuc29yZml0IGxvYWQgMQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
ACK = b'"accepted"'


@contextmanager
def peer_server() -> Iterator[int]:
    """Its port."""
    with subprocess.Popen([sys.executable, "-m", "benchmarks.peer_server"], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def framed(message: str | bytes) -> bytes:
    opcode, data = (Opcode.TEXT, message.encode()) if isinstance(message, str) else (Opcode.BINARY, message)
    return Frame(opcode, data).serialize(mask=True)


async def open_socket(port: int, path: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    writer.write(HANDSHAKE.format(path).encode())
    assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def receive(reader: asyncio.StreamReader) -> bytes:
    """The start of the next message; the rest is read and dropped."""
    head = await reader.readexactly(2)
    size = head[1] if head[1] < 126 else int.from_bytes(await reader.readexactly(2 if head[1] == 126 else 8))
    start = await reader.readexactly(min(size, 125))
    while size > len(start):
        size -= len(chunk := await reader.read(size - len(start)))
        assert chunk, "the server closed the socket"
    return start if head[0] & 15 == Opcode.TEXT else await receive(reader)  # a ping


def pipelined(port: int, messages: Mapping[str, Sequence[str | bytes]]) -> float:
    """Seconds from the first message to the last ack, with a socket for each path."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, data: bytes, count: int) -> None:
        async def write() -> None:
            for at in range(0, len(data), 2**18):
                writer.write(memoryview(data)[at : at + 2**18])
                await writer.drain()

        writing, tail = asyncio.create_task(write()), b""
        while count:
            chunk = tail + await reader.read(2**20)
            assert len(chunk) > len(tail), "the server closed the socket"
            assert b'"error"' not in chunk and b'"reason"' not in chunk, chunk[:300]
            count -= chunk.count(ACK)
            tail = chunk[1 - len(ACK) :]
        await writing
        writer.close()

    async def run() -> float:
        data = [b"".join(map(framed, each)) for each in messages.values()]
        sockets = [await open_socket(port, path) for path in messages]
        start = time.perf_counter()
        talks = zip(sockets, data, messages.values(), strict=True)
        await asyncio.gather(*(converse(*socket, frames, len(each)) for socket, frames, each in talks))
        return time.perf_counter() - start

    return asyncio.run(asyncio.wait_for(run(), 600))


def posted(port: int, path: str, messages: Sequence[str | bytes]) -> float:
    """Seconds to POST the messages one after another, on one connection."""
    bodies = [message.encode() if isinstance(message, str) else message for message in messages]
    with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as http:
        start = time.perf_counter()
        for body in bodies:
            http.request("POST", path, body)
            assert ACK in http.getresponse().read()
        return time.perf_counter() - start


def posted_at_once(port: int, path: str, gateways: Sequence[Sequence[str]]) -> float:
    """Seconds for each gateway to POST its messages one after another, on a connection of its own."""
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: "
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for messages in gateways:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            requests = iter([f"{head}{len(body)}\r\n\r\n{body}".encode() for body in messages])
            selector.register(connection, selectors.EVENT_READ, requests)
        start = time.perf_counter()
        for key in selector.get_map().values():
            key.fileobj.sendall(next(key.data))
        while selector.get_map():
            ready = selector.select(600)
            assert ready
            for key, _ in ready:
                reply = key.fileobj.recv(4096)
                assert reply and b'"error"' not in reply and b'"reason"' not in reply, reply
                if reply.endswith(b"}"):
                    key.fileobj.sendall(request) if (request := next(key.data, None)) else selector.unregister(key.fd)
        return time.perf_counter() - start
