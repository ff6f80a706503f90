"""The networks that a server runs."""

import asyncio
import logging
from functools import partial
from typing import Any

from starlette.types import ASGIApp

from sensorfit.protocol.errors import BadRequest, Conflict, NetworkFailed, NotFound, SensorfitError, Unavailable
from sensorfit.protocol.specs import BaseSpec
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import DamagedRecord
from sensorfit_service.engine.reports import summary
from sensorfit_service.runtime.budget import Budget
from sensorfit_service.runtime.recovery import recover
from sensorfit_service.runtime.runner import Runner
from sensorfit_service.runtime.warming import warming
from sensorfit_service.store import Log, Store

logger = logging.getLogger("sensorfit")


def blank_summary(name: str, failure: SensorfitError) -> dict[str, Any]:
    """The line of a network that cannot be read."""
    counts = dict.fromkeys(("nodes", "round", "samples", "accepted", "rejected"), 0)
    return {"network": name, "kind": "unknown", "mse": None, "msd": None, "failure": str(failure), **counts}


class Networks:
    """Those of a single server. One of a cluster has `ClusterNetworks`, which fills in the empty methods."""

    def __init__(self, store: Store, budget: Budget) -> None:
        self.store, self.budget = store, budget
        self.runners: dict[str, Runner] = {}
        self.unreadable: dict[str, tuple[NetworkFailed, Log]] = {}
        """The networks whose snapshot is damaged. They can only be deleted."""
        self._creating = asyncio.Lock()
        self._draining = False

    def routed(self, app: ASGIApp) -> ASGIApp:
        """The application, made to take requests for every network."""
        return app

    async def connect(self) -> None:
        """Reach the store."""

    def check_ready(self) -> None:
        """Raise `Unavailable` if the store cannot be reached."""

    async def start(self) -> None:
        for name in await self.store.names():
            await self.load(name)

    async def load(self, name: str, skip: str | None = None) -> None:
        log = await self.store.open(name)
        try:
            engine, failed = await recover(name, log, skip)
        except NetworkFailed as error:
            self.unreadable[name] = error, log
        else:
            self.runners[name] = Runner(engine, log, self.budget, failed)

    def __getitem__(self, name: str) -> Runner:
        if name in self.unreadable:
            raise self.unreadable[name][0].with_traceback(None)
        if name not in self.runners:
            raise NotFound(f"there is no network {name!r}; create it with a PUT of its spec")
        return self.runners[name]

    async def listing(self) -> list[dict[str, Any]]:
        """A line for each network that this server takes requests for."""
        return await self.summaries()

    async def summaries(self) -> list[dict[str, Any]]:
        """A line for each network that this server runs."""

        async def one(runner: Runner) -> dict[str, Any] | None:
            def look(engine: Engine) -> dict[str, Any]:
                head = {"network": engine.name, "kind": engine.spec.kind, "nodes": len(engine.nodes)}
                return head | summary(engine.measures())

            try:
                line = await runner.read(look)
            except NotFound:  # deleted meanwhile
                return None
            except Unavailable as error:
                return blank_summary(runner.engine.name, error)
            failure = str(runner.failed) if runner.failed else None
            return line | {"accepted": runner.accepted, "rejected": runner.rejected, "failure": failure}

        lines = await asyncio.gather(*(one(runner) for _, runner in sorted(self.runners.items())))
        unreadable = [blank_summary(name, error) for name, (error, _) in self.unreadable.items()]
        return [line for line in lines if line] + unreadable

    async def create(self, name: str, spec: BaseSpec) -> bool:
        """Start a network. False if it exists already with this spec, now or when it was created."""
        nodes = len(spec.named_nodes())
        if name not in self.runners:
            self.budget.check(name, spec, nodes)
            await self._wait_for_kernels(spec)
        async with self._creating:
            if name in self.runners or name in self.unreadable:
                engine = self[name].engine
                if spec.model_dump(mode="json") not in (
                    s.model_dump(mode="json") for s in (engine.first_spec, engine.spec)
                ):
                    raise Conflict(f"network {name!r} exists with another spec; change it with PATCH, or delete it")
                return False
            self.budget.check(name, spec, nodes)
            await self._begin(await asyncio.to_thread(Engine, name, spec))
        return True

    async def restore(self, name: str, snapshot: bytes) -> None:
        """Start a network from an export."""
        try:
            engine = await asyncio.to_thread(Engine.restore, name, snapshot, partial(self.budget.check, name))
        except DamagedRecord as error:
            raise BadRequest(f"this is not a whole export of a network: {error}") from None
        await self._wait_for_kernels(engine.spec)
        async with self._creating:
            if name in self.runners or name in self.unreadable:
                raise Conflict(f"network {name!r} exists; delete it first, or import under another name")
            await self._begin(engine)

    async def _wait_for_kernels(self, spec: BaseSpec) -> None:
        compiled = warming(spec.kind)
        while not compiled.done() and not self._draining:
            await asyncio.sleep(0.01)
        if self._draining:
            raise Unavailable("the server is stopping")
        compiled.result()

    async def _begin(self, engine: Engine) -> None:
        log = await self.store.create(engine.name, await asyncio.to_thread(engine.snapshot))
        self.runners[engine.name] = Runner(engine, log, self.budget)
        logger.info("network %r created: %s", engine.name, engine.spec.kind)

    async def skip(self, name: str) -> None:
        """Replay a failed network without the entry that it failed on."""
        async with self._creating:
            if not (failed := self[name].failed):
                raise Conflict(f"network {name!r} has not failed, so there is no entry to skip")
            await self[name].close(Unavailable(f"network {name!r} is being replayed"))
            logger.warning("network %r: skipping log entry %s", name, failed.details["entry"])
            await self.load(name, skip=failed.details["entry"])
        if failed := self[name].failed:
            raise failed

    async def delete(self, name: str) -> None:
        async with self._creating:
            if name in self.unreadable:
                await self.unreadable[name][1].delete()
                del self.unreadable[name]
            else:
                await self[name].close(NotFound(f"network {name!r} was deleted"), delete=True)
                del self.runners[name]
        logger.info("network %r deleted", name)

    async def drain(self) -> None:
        """Answer every message that was taken, and leave a snapshot of each network."""
        self._draining = True
        await asyncio.gather(*(runner.close(Unavailable("the server is stopping")) for runner in self.runners.values()))

    async def close(self) -> None:
        await self.store.close()
