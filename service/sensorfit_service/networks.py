"""The networks that a server runs."""

import asyncio
import logging

from sensorfit.protocol.errors import Conflict, NotFound, Unavailable
from sensorfit.protocol.specs import BaseSpec
from sensorfit_service.budget import Budget
from sensorfit_service.engine.network import Engine
from sensorfit_service.recovery import recover
from sensorfit_service.runner import Runner
from sensorfit_service.store import Store
from sensorfit_service.warming import warm

logger = logging.getLogger("sensorfit")


class Networks:
    def __init__(self, store: Store, budget: Budget) -> None:
        self.store, self.budget = store, budget
        self.runners: dict[str, Runner] = {}
        self._creating = asyncio.Lock()

    async def start(self) -> None:
        for name in await self.store.names():
            await self.load(name)

    async def load(self, name: str) -> None:
        log = await self.store.open(name)
        engine, failed = await recover(name, log)
        await asyncio.to_thread(warm, type(engine.spec))
        self.runners[name] = Runner(engine, log, self.budget, failed)

    def __getitem__(self, name: str) -> Runner:
        if name not in self.runners:
            raise NotFound(f"there is no network {name!r}; create it with a PUT of its spec")
        return self.runners[name]

    async def create(self, name: str, spec: BaseSpec) -> bool:
        """Start a network. False if it exists already with this spec, now or when it was created."""
        nodes = len(spec.named_nodes())
        if name not in self.runners:
            self.budget.check(name, spec, nodes)
            await asyncio.to_thread(warm, type(spec))
        async with self._creating:
            if name in self.runners:
                engine = self.runners[name].engine
                if spec.model_dump(mode="json") not in (
                    s.model_dump(mode="json") for s in (engine.first_spec, engine.spec)
                ):
                    raise Conflict(f"network {name!r} exists with another spec; change it with PATCH, or delete it")
                return False
            self.budget.check(name, spec, nodes)
            engine = await asyncio.to_thread(Engine, name, spec)
            log = await self.store.create(name, await asyncio.to_thread(engine.snapshot))
            self.runners[name] = Runner(engine, log, self.budget)
        logger.info("network %r created: %s", name, spec.kind)
        return True

    async def delete(self, name: str) -> None:
        async with self._creating:
            await self[name].close(NotFound(f"network {name!r} was deleted"), delete=True)
            del self.runners[name]
        logger.info("network %r deleted", name)

    async def drain(self) -> None:
        """Answer every message that was taken, and leave a snapshot of each network."""
        await asyncio.gather(*(runner.close(Unavailable("the server is stopping")) for runner in self.runners.values()))
