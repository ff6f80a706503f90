"""What may lie between a client and a server, on the loopback: a poor link, or nginx."""

import asyncio
import getpass
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.mosquitto import listens, reserved_port
from tests.servers import Process

NGINX = shutil.which("nginx", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))

needs_nginx = pytest.mark.skipif(not NGINX, reason="needs nginx on the PATH")

CHUNK_BYTES = 2048


class Nginx(Process):
    """deploy/nginx.conf in front of a port. `url` has the path prefix. The server needs a token."""

    def __init__(self, folder, port):
        self._holder = reserved_port()
        self.port = self._holder.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/sensorfit"
        super().__init__(folder / "nginx.log", [NGINX, "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"])
        site = (Path(__file__).parent.parent / "deploy" / "nginx.conf").read_text()
        site = site.replace("listen 8080", f"listen 127.0.0.1:{self.port}").replace(":8000/", f":{port}/")
        places = [f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; user {getpass.getuser()}; pid {folder}/nginx.pid; events {{}}\n"
            f"http {{ access_log off; {' '.join(places)}\n{site}}}\n"
        )

    def start(self):
        super().start().until(lambda: listens(self.port), "nginx")
        return self

    def __exit__(self, *_):
        self.kill()
        self._holder.close()


class Link:
    """Relays TCP from `url` to a port. Each attribute below may be changed while it runs.

    `rate` is in bytes a second for each direction, shared by all connections, and `delay` in seconds each way.
    A connection is cut once it is `cut_after` seconds old. With a `status`, every request gets that from a "proxy",
    and without `websockets`, every upgrade gets a 400. While `silent`, nothing passes and nothing is closed.
    """

    def __init__(self, port, rate=None, delay=0.0, cut_after=None, websockets=True):
        self.rate, self.delay, self.cut_after, self.websockets = rate, delay, cut_after, websockets
        self.status, self.silent = None, False
        self.connections = self.refusals = self.bytes_up = 0
        self._target, self._relays, self._free_at = port, set(), {True: 0.0, False: 0.0}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        listening = asyncio.start_server(self._relay, "127.0.0.1", 0)
        self._listener = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._listener.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Break every connection, and lose what is on its way."""

        async def cut():
            for relay in self._relays:
                relay.cancel()
            await asyncio.gather(*self._relays, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    async def _relay(self, reader, writer):
        self._relays.add(relay := asyncio.current_task())
        self.connections += 1
        ends = [writer]
        try:
            async with asyncio.timeout(self.cut_after):
                first = await reader.read(CHUNK_BYTES)
                if status := self.status or (not self.websockets and b"upgrade: websocket" in first.lower() and 400):
                    self.refusals += 1
                    writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 5\r\nConnection: close\r\n\r\nproxy" % status)
                    await reader.read()
                    return
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                ends.append(far_writer)
                async with asyncio.TaskGroup() as group:
                    for way in [(reader, far_writer, True, first), (far_reader, writer, False, b"")]:
                        on_the_way = asyncio.Queue(256)
                        group.create_task(self._take(way[0], on_the_way, *way[2:]))
                        group.create_task(self._give(way[1], on_the_way))
        except (OSError, ExceptionGroup, asyncio.CancelledError):
            pass
        finally:
            self._relays.discard(relay)
            for end in ends:
                end.transport.abort()

    async def _take(self, reader, on_the_way, up, chunk):
        now = self._loop.time
        while chunk := chunk or await reader.read(CHUNK_BYTES if self.rate else 2**16):
            if self.rate:
                self._free_at[up] = max(self._free_at[up], now()) + len(chunk) / self.rate
                await asyncio.sleep(self._free_at[up] - now())
            self.bytes_up += up * len(chunk)
            await on_the_way.put((now() + self.delay, chunk))
            chunk = b""
        await on_the_way.put((now() + self.delay, b""))

    async def _give(self, writer, on_the_way):
        while True:
            due, chunk = await on_the_way.get()
            await asyncio.sleep(due - self._loop.time())
            while self.silent:
                await asyncio.sleep(0.05)
            if not chunk:
                with suppress(OSError):
                    writer.write_eof()
                return
            writer.write(chunk)
            await writer.drain()
