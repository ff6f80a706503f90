"""The server's process: its socket, its store, and the order in which they start and stop."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import uvicorn

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from sensorfit_service.access.guard import Guard
from sensorfit_service.access.keyring import Keyring
from sensorfit_service.access.sqlite import SqliteTokens
from sensorfit_service.access.tls import server_context
from sensorfit_service.access.tokens import TokenTable
from sensorfit_service.api.app import create_app
from sensorfit_service.api.connections import Http, WebSockets
from sensorfit_service.api.shortcut import with_shortcut
from sensorfit_service.runtime.budget import Budget
from sensorfit_service.runtime.networks import Networks
from sensorfit_service.runtime.warming import warm_all
from sensorfit_service.settings import Settings
from sensorfit_service.store.sqlite import SqliteStore

DEAF_PEER_SECONDS = 120
"""A peer that takes none of what it is sent for this long is dropped."""
_MALLOC = [(-8, 1), (-3, 32 * 2**20), (-1, 64 * 2**20)]
"""M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD of mallopt(3). An arena for each thread would hoard memory, and
fresh pages for each group of samples cost more to fault in than all its copies."""

logger = logging.getLogger("sensorfit")

Companion = Callable[[str], Coroutine[Any, Any, None]]
"""Work that runs beside the server, given its address, until the server stops. If it ends, so does the server."""


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, networks: Networks, url: str, companion: Companion | None) -> None:
        super().__init__(config)
        self._networks, self._url, self._companion = networks, url, companion
        self.beside: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        logger.info("serving on %s", self._url)
        if self._companion:
            self.beside = asyncio.create_task(self._companion(self._url))
            self.beside.add_done_callback(lambda _: setattr(self, "should_exit", True))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.beside:
            self.beside.cancel()
            await asyncio.wait([self.beside])
        await self._networks.drain()  # first, since uvicorn closes websockets at once and the last acks would be lost
        await super().shutdown(sockets)

    def take_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again on its way out, before the store is closed


def _listen(host: str, port: int, scheme: str) -> tuple[socket.socket, str]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SensorfitError(f"cannot listen on {host} port {port}: {error}; give another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # uvicorn's close waits for a peer to read, which one may never do
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAF_PEER_SECONDS * 1000)
    return listener, f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def _storage(settings: Settings, ready: threading.Event) -> tuple[Networks, TokenTable]:
    budget, disk_bytes = Budget(settings.memory_mib * 2**20), settings.disk_mib * 2**20
    if not settings.nats:
        return Networks(SqliteStore(settings.data), budget, disk_bytes), SqliteTokens(settings.data)
    from sensorfit_service.cluster.networks import ClusterNetworks  # it needs an extra

    networks = ClusterNetworks(settings.nats, budget, disk_bytes, ready.is_set)
    return networks, networks.tokens


def _tune_process() -> None:
    sys.setswitchinterval(0.001)  # a thread that comes back from a kernel or a commit waits this long for the GIL
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOC:
            ctypes.CDLL(None).mallopt(parameter, value)


def run(settings: Settings, companion: Companion | None = None, tidy: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGINT or SIGTERM. `tidy` is called where the process has to end without returning."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    # Giving up on a socket that is not read, with no request left running, is a clean stop.
    logging.getLogger("uvicorn.error").addFilter(lambda line: not line.getMessage().startswith("Cancel 0 running"))
    _tune_process()
    ready, cores = threading.Event(), os.cpu_count() or 1
    networks, tokens = _storage(settings, ready)
    keyring = Keyring(tokens, settings.host, settings.admin_token)
    tls = server_context(settings.tls_cert, settings.tls_key)
    config = uvicorn.Config(
        Guard(networks.routed(with_shortcut(create_app(networks, ready))), keyring),
        ssl_context_factory=(lambda *_: tls) if tls else None,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=Http,
        ws=WebSockets,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # compressing samples is thirty times slower than sending them
        timeout_graceful_shutdown=1,  # or a subscriber that does not read would hold the process
    )

    def prepare() -> None:
        try:
            warm_all(at_once=cores)
        except Exception as error:  # the other kinds are served, and networks of this one give the cause
            logger.error("%s", error)
        gc.freeze()  # or each full collection would stop the server to visit all of Numba's objects
        ready.set()
        logger.info("all kernels are ready")

    async def serve() -> None:
        # These mostly wait for the disk. The networks' own work has other threads.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(cores + 16, thread_name_prefix="files"))
        try:
            await networks.connect()
            async with keyring.following():  # before listening, since it may refuse the address
                listener, url = _listen(settings.host, settings.port, "https" if tls else "http")
                server = _Server(config, networks, url, companion)
                server.take_signals()  # before any replay, which a signal must not seem to have crashed
                await networks.start()
                threading.Thread(target=prepare, name="warming", daemon=True).start()
                await server.serve([listener])
        finally:
            await networks.close()
        if server.beside and not server.beside.cancelled():
            server.beside.result()

    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(serve())
        # Neither the compiler nor a replay's kernel can be interrupted, or survive the interpreter's shutdown.
        if not ready.is_set() or networks.recovery.interrupted:
            tidy()
            sys.stdout.flush()
            os._exit(0)
