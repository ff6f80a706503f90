"""The networks that a server runs."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from starlette.types import ASGIApp, Receive, Scope, Send

from sensorfit.protocol.errors import (
    BadRequest,
    BadSpec,
    Conflict,
    NetworkFailed,
    NotFound,
    OverBudget,
    SensorfitError,
    TooLarge,
    Unavailable,
)
from sensorfit.protocol.specs import BaseSpec
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import DamagedRecord, chunks
from sensorfit_service.runtime.budget import Budget, size_of
from sensorfit_service.runtime.exports import Import
from sensorfit_service.runtime.journal import Journal
from sensorfit_service.runtime.recovery import Recovery, pardon
from sensorfit_service.runtime.retention import keep_within
from sensorfit_service.runtime.runner import Runner
from sensorfit_service.runtime.workers import Threads
from sensorfit_service.store import Log, Pages, Store

BUFFERS_BYTES = 2**29
"""The most that a snapshot holds beside its estimator: waiting samples, producers, awaited labels and the like."""
REVIVE_SECONDS = 1.0

_NETWORKS = re.compile(r"/v1/networks(?:/([^/]+)|\Z)")

logger = logging.getLogger("sensorfit")


def blank_summary(name: str, failure: SensorfitError) -> dict[str, Any]:
    """The line of a network that cannot be read."""
    counts = dict.fromkeys(("nodes", "round", "samples", "readings", "revision", "accepted", "rejected"), 0)
    unknown = dict.fromkeys(("id", "mse", "msd", "holdout_rmse", "last_seen", "unit"))
    return {"network": name, "kind": "unknown", "statuses": {}, "failure": str(failure), **unknown, **counts}


class Networks:
    """Those of a single server. One of a cluster has `ClusterNetworks`, which fills in the empty methods."""

    def __init__(self, store: Store, budget: Budget, disk_bytes: int) -> None:
        self.store, self.budget, self.recovery = store, budget, Recovery()
        self.runners: dict[str, Runner] = {}
        self.unreadable: dict[str, NetworkFailed] = {}
        """The networks that could not be loaded. They can only be tried again or deleted."""
        self._disk_bytes, self._threads = disk_bytes, Threads()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._duties: list[asyncio.Task[None]] = []

    def routed(self, app: ASGIApp) -> ASGIApp:
        """The application, made to take requests for every network. Here they wait for one that is being loaded."""

        async def patient(scope: Scope, receive: Receive, send: Send) -> None:
            about = _NETWORKS.match(scope["path"]) if self._loading else None
            if about and (loads := [load for name, load in self._loading.items() if about[1] in (name, None)]):
                await asyncio.wait(loads)
            await app(scope, receive, send)

        return patient

    async def connect(self) -> None:
        """Reach the store."""

    def check_ready(self) -> None:
        """Raise `Unavailable` if requests would have to wait."""
        if self._loading:
            raise Unavailable(f"{len(self._loading):,} networks are still being loaded")

    async def start(self) -> None:
        """Begin to load the networks, without waiting for them."""
        self._loading = {name: asyncio.create_task(self._load_or_fail(name)) for name in await self.store.names()}
        for name, load in self._loading.items():
            load.add_done_callback(partial(self._loading.pop, name))
        self._duties = [asyncio.create_task(duty()) for duty in (self._retain, self._revive)]

    async def load(self, name: str, within_budget: bool = False) -> None:
        """Raises `Unavailable` or `OverBudget` if it may work later. Any other cause fails this network alone."""
        try:
            journal = Journal(name, await self.store.open(name))
            engine, failed = await self.recovery.recover(
                journal, partial(self.budget.claim, name) if within_budget else None
            )
            self.runners[name] = Runner(engine, journal, self.budget, self._threads, failed)
            self.unreadable.pop(name, None)
        except Exception as error:
            self.budget.release(name)
            if isinstance(error, Unavailable | OverBudget):
                raise
            self._cannot_load(name, error)

    def __getitem__(self, name: str) -> Runner:
        if runner := self.runners.get(name):
            return runner
        if name in self.unreadable:
            raise self.unreadable[name].with_traceback(None)
        if self.recovery.stopping.is_set():
            raise Unavailable("the server is stopping")
        if name in self._loading:
            raise Unavailable(f"network {name!r} is being loaded; try again")
        raise NotFound(f"there is no network {name!r}; create it with a PUT of its spec")

    async def listing(self) -> list[dict[str, Any]]:
        """A line for each network that this server takes requests for."""
        if self.recovery.stopping.is_set():  # a backup must not take those that were loaded for all there are
            raise Unavailable("the server is stopping")
        return await self.summaries()

    async def summaries(self) -> list[dict[str, Any]]:
        """A line for each network that this server runs."""

        async def one(runner: Runner) -> dict[str, Any] | None:
            try:
                line = await runner.read(Engine.summary, brief=True)
            except NotFound:  # deleted meanwhile
                return None
            except Unavailable as error:
                return blank_summary(runner.engine.name, error)
            failure = str(runner.failed) if runner.failed else None
            return line | {"accepted": runner.accepted, "rejected": runner.rejected, "failure": failure}

        lines = await asyncio.gather(*(one(runner) for _, runner in sorted(self.runners.items())))
        unreadable = [blank_summary(name, error) for name, error in self.unreadable.items()]
        return [line for line in lines if line] + unreadable

    async def create(self, name: str, spec: BaseSpec) -> bool:
        """Start a network. False if it exists already with this spec, now or when it was created."""
        async with self._working_on(name):
            if name in self.runners or name in self.unreadable:
                engine = self[name].engine
                if spec.model_dump(mode="json") not in (
                    s.model_dump(mode="json") for s in (engine.first_spec, engine.spec)
                ):
                    raise Conflict(f"network {name!r} exists with another spec; change it with PATCH, or delete it")
                return False
            self.budget.claim(name, spec, len(spec.named_nodes()))
            await self.recovery.kernels(spec.kind)
            await self._begin(await asyncio.to_thread(Engine, name, spec))
        return True

    async def restore(self, name: str, body: AsyncIterator[bytes]) -> None:
        """Start a network from an export."""

        def bound(_: dict[str, Any], size: int) -> None:
            if size > 2 * self.budget.claimed(name) + BUFFERS_BYTES:
                raise TooLarge("the export holds more than a network of its spec can")

        def claim(fields: dict[str, Any], size: int) -> None:
            self.budget.claim(name, *size_of(fields))
            bound(fields, size)

        async with self._working_on(name):
            if name in self.runners or name in self.unreadable:
                raise Conflict(f"network {name!r} exists; delete it first, or import under another name")
            source = Import(body)
            try:
                state = await source.record(claim)
                await self.recovery.kernels(state[0]["spec"]["kind"])
                engine = await asyncio.to_thread(Engine.from_state, name, *state)
                del state
                engine.renew()
                await self._begin(engine, partial(source.copy_pages, engine.record.keys(), check=bound))
            except (DamagedRecord, BadSpec, ValueError) as error:
                raise BadRequest(f"this is not a whole export of a network: {error}") from None

    async def retry(self, name: str, skip: bool = False) -> None:
        """Load a network that has failed afresh, perhaps without the entry that it failed on."""
        async with self._working_on(name):
            runner = None if name in self.unreadable and not skip else self[name]
            if runner:
                if not runner.failed:
                    raise Conflict(f"network {name!r} has not failed, so there is no entry to skip or try again")
                entry = runner.failed.details["entry"] if skip else None
                await pardon(runner.journal.log, entry)
                await runner.close(Unavailable(f"network {name!r} is being replayed"))
                if entry:
                    logger.warning("network %r: skipping log entry %s", name, entry)
            await self._load_or_fail(name)
        if failed := self[name].failed:
            raise failed

    async def delete(self, name: str) -> None:
        async with self._working_on(name):
            if name in self.unreadable or self[name].task.done():
                await (await self.store.open(name)).delete()
            else:
                await self[name].close(NotFound(f"network {name!r} was deleted"), delete=True)
            self.runners.pop(name, None)
            self.unreadable.pop(name, None)
        logger.info("network %r deleted", name)

    async def drain(self) -> None:
        """Answer every message that was taken, and leave a snapshot of each network."""
        self.recovery.stopping.set()
        await asyncio.gather(*self._loading.values())
        await asyncio.gather(*(runner.close(Unavailable("the server is stopping")) for runner in self.runners.values()))

    async def close(self) -> None:
        for duty in self._duties:
            duty.cancel()
        await self.store.close()

    async def _retain(self) -> None:
        await keep_within(self._disk_bytes, self.store, self.runners)

    async def _revive(self) -> None:
        """Load afresh each network that has stopped because its store failed for a moment."""
        while True:
            await asyncio.sleep(REVIVE_SECONDS)
            for name in [name for name, runner in self.runners.items() if runner.task.done()]:
                with suppress(SensorfitError):
                    async with self._working_on(name):
                        if self[name].task.done():
                            await self.load(name)

    async def _load_or_fail(self, name: str) -> None:
        try:
            await self.load(name)
        except Unavailable as error:
            if not self.recovery.stopping.is_set():
                self._cannot_load(name, error)

    def _cannot_load(self, name: str, error: Exception) -> None:
        expected = isinstance(error, SensorfitError | DamagedRecord)
        logger.error("network %r cannot be loaded: %s", name, error, exc_info=not expected)
        self.runners.pop(name, None)
        self.unreadable[name] = NetworkFailed(
            f"network {name!r} cannot be loaded: {error or repr(error)}. Mend the cause and "
            f"POST /v1/networks/{name}/retry, or delete the network and import a backup"
        )

    @asynccontextmanager
    async def _working_on(self, name: str) -> AsyncIterator[None]:
        """Creating, importing, loading and deleting take turns for each name, and hold up no other."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            if self.recovery.stopping.is_set():
                raise Unavailable("the server is stopping")
            try:
                yield
            finally:
                if name not in self.runners:
                    self.budget.release(name)

    async def _begin(self, engine: Engine, put_pages: Callable[[Pages], Awaitable[None]] | None = None) -> None:
        journals = []

        async def fill(log: Log) -> None:
            journals.append(journal := Journal(engine.name, log))
            if put_pages:
                await put_pages(log.pages)
                journal.stored = engine.record.keys()
            await log.compact(chunks(*await asyncio.to_thread(journal.attach(engine).state)))

        await self.store.create(engine.name, fill)
        self.runners[engine.name] = Runner(engine, journals[0], self.budget, self._threads)
        logger.info("network %r created: %s", engine.name, engine.spec.kind)
