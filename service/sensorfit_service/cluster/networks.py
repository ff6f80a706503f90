"""The networks that one server of a cluster runs, and the tasks that keep it a member."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.types import ASGIApp

from sensorfit.protocol.errors import SensorfitError, Unavailable
from sensorfit_service.cluster.lease import Lease
from sensorfit_service.cluster.membership import Membership
from sensorfit_service.cluster.ownership import Ownership
from sensorfit_service.cluster.pipes import Broken, Pipe, Speaker, Switchboard
from sensorfit_service.cluster.routing import Routing
from sensorfit_service.cluster.tokens import ClusterTokens
from sensorfit_service.engine.reports import to_json
from sensorfit_service.runtime.budget import Budget
from sensorfit_service.runtime.networks import Networks, blank_summary
from sensorfit_service.runtime.runner import Runner
from sensorfit_service.settings import Nats
from sensorfit_service.store import StoreError
from sensorfit_service.store.jetstream import JetStreamStore, Listing
from sensorfit_service.store.jetstream.broker import Broker

SURVEY_SECONDS = 0.5
REPLICATE_SECONDS = 5.0

_SUMMARIES = ""  # what a call is about when it is about no one network

logger = logging.getLogger("sensorfit")


class ClusterNetworks(Networks):
    store: JetStreamStore

    def __init__(self, settings: Nats, budget: Budget, disk_bytes: int, is_ready: Callable[[], bool]) -> None:
        # Three connections, so that a lease never queues behind samples, nor a log behind forwarded requests.
        self._control, self._logs, calls = (Broker(settings, purpose) for purpose in ("leases", "logs", "requests"))
        self._membership = Membership(self._control, Lease(self._control, is_ready))
        store = JetStreamStore(self._logs, self._membership.catalogue, self._membership.server)
        super().__init__(store, budget, disk_bytes)
        self.tokens = ClusterTokens(self._control)
        self._ownership = Ownership(self, self.store, self._membership)
        self._switchboard = Switchboard(calls, self._membership.server)

    def routed(self, app: ASGIApp) -> ASGIApp:
        self._routing = Routing(app, self._membership, self._ownership, self._switchboard)
        return self._routing

    async def connect(self) -> None:
        await self._control.connect()
        await self._logs.connect()
        try:
            await self.tokens.register.open()
        except Unavailable as error:
            raise StoreError(
                f"NATS is reached, but JetStream does not answer ({error}). Enable it, and start a majority of the "
                "brokers; a new cluster of nats-server 2.12 or later needs all of them once"
            ) from None
        if doubt := await self._logs.doubt_about_syncs():
            logger.warning("%s, so a power cut may lose acked samples", doubt)

    async def start(self) -> None:
        await self._switchboard.open(self._speaker_for)
        await self._membership.join()
        duties = (self._membership.lease.keep, self._survey, self._replicate, self._retain)
        self._duties = [asyncio.create_task(duty()) for duty in duties]
        logger.info("joined the cluster as %s", self._membership.server)

    def check_ready(self) -> None:
        if not self._membership.in_standing:
            raise self._ownership.excuse(_SUMMARIES)

    def __getitem__(self, name: str) -> Runner:
        if name in self.store.catalogue.rows and name not in self.runners and name not in self.unreadable:
            raise self._ownership.excuse(name)
        return super().__getitem__(name)

    async def retry(self, name: str, skip: bool = False) -> None:
        with self._ownership.working_on([name]):
            await super().retry(name, skip)

    async def delete(self, name: str) -> None:
        with self._ownership.working_on([name]):
            await super().delete(name)

    async def listing(self) -> list[dict[str, Any]]:
        lines = {}

        async def ask(server: str) -> None:
            async def hear(pipe: Pipe) -> None:
                await pipe.send(None)
                lines[server] = {line["network"]: line for line in json.loads(await pipe.receive())}

            if server == self._membership.server:
                lines[server] = {line["network"]: line for line in await self._own_summaries()}
            else:
                with suppress(Broken):
                    await self._switchboard.call(server, _SUMMARIES, hear)

        await self._control.insist(self.store.catalogue.refresh)
        owners = self._membership.owners
        await asyncio.gather(*map(ask, set(owners.values())))
        return [
            (lines.get(server, {}).get(name) or blank_summary(name, self._ownership.excuse(name))) | {"server": server}
            for name, server in sorted(owners.items())
        ]

    async def drain(self) -> None:
        self.recovery.stopping.set()
        await self._ownership.stop()
        await super().drain()
        self._duties[0].cancel()
        await asyncio.wait(self._duties[:1])
        await self._membership.leave()

    async def close(self) -> None:
        await asyncio.gather(super().close(), self._switchboard.close(), self._control.close())

    async def _own_summaries(self) -> list[dict[str, Any]]:
        return [line for line in await self.summaries() if self._ownership.answers_for(line["network"])]

    async def _speaker_for(self, about: str) -> Speaker | None:
        async def tell_summaries(pipe: Pipe) -> None:
            await pipe.receive()
            await pipe.send(to_json(await self._own_summaries()))

        return tell_summaries if about == _SUMMARIES else await self._routing.speaker_for(about)

    async def _survey(self) -> None:
        while True:
            self._membership.stirred.clear()
            try:
                if await self._membership.survey():
                    self._switchboard.cut_all_but(self._membership.holders)
                    self._ownership.even_out()
            except Unavailable:  # the lease reports an outage
                pass
            except Exception as error:  # a server that kept its lease but stopped looking would strand networks
                logger.error("the survey failed: %s", error, exc_info=not isinstance(error, SensorfitError))
            self._ownership.settle()
            with suppress(TimeoutError):
                async with asyncio.timeout(SURVEY_SECONDS):
                    await self._membership.stirred.wait()

    async def _replicate(self) -> None:
        """See that every stream which this server uses gets its third copy once there is a broker for it."""
        shared = [self._membership.lease.stream, self.store.catalogue.stream, self.tokens.register.stream]
        done: set[tuple[str, Listing, bool]] = set()
        while True:
            await asyncio.sleep(REPLICATE_SECONDS)
            logs = {(name, listing, False) for name, listing in self.store.opened.items()}
            paged = {name for name, runner in self.runners.items() if runner.journal.stored}
            used = logs | {(name, listing, True) for name, listing, _ in logs if name in paged}
            done &= used
            with suppress(Unavailable):
                shared = [stream for stream in shared if not await stream.replicate()]
                for which in used - done:
                    if not await self.store.stream(*which).replicate():
                        break
                    done.add(which)
