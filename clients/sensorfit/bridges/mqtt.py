"""The MQTT bridge: its parts, and the order in which they start and stop."""

import asyncio
import logging
import math
import sqlite3
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, TypeVar

from sensorfit.bridges.broker import Broker
from sensorfit.bridges.discovery import publish_discovery
from sensorfit.bridges.plan import Plan
from sensorfit.bridges.publishing import publish_estimates, publish_predictions
from sensorfit.bridges.relay import Relay
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.upgrades import upgrade
from sensorfit.client import AsyncClient, AsyncNetwork
from sensorfit.protocol.errors import Conflict, NotFound, SensorfitError, Unavailable

T = TypeVar("T")

REPORT_SECONDS = 60
STOP_SECONDS = 5

logger = logging.getLogger("sensorfit")


class Bridge:
    def __init__(self, plan: Plan, network: AsyncNetwork, state: State) -> None:
        self._plan, self._network, self._state, self._tally = plan, network, state, Tally()
        self._broker = Broker(plan, state, self._tally)
        self._relay = Relay(plan, network, self._broker, state, self._tally)
        self._listening = asyncio.Event()

    async def run(self, stop: asyncio.Event) -> None:
        plan, broker = self._plan, self._broker
        work: list[Coroutine[Any, Any, object]] = [self._relay.run(), self._connect(), self._predict(), self._report()]
        if plan.estimates:
            work.append(self._estimate())
        if plan.discovery_prefix and plan.predictions and self._network.spec.layout().labelled:
            work.append(self._discover())
        tasks = list(map(asyncio.create_task, [*work, stop.wait()]))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
            broker.inbox.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS if broker.connections else 0):
                    await tasks[0]
                    for task in tasks[2:]:
                        task.cancel()
                    await broker.leave()
            self._state.commit()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._tally.report()

    async def _connect(self) -> None:
        await self._listening.wait()  # or the first samples' predictions could pass unseen
        await self._broker.run()

    async def _predict(self) -> None:
        if not self._plan.predictions:
            self._state.put("cursor", None)
            self._listening.set()
            await asyncio.Future()
        cursor = self._state.get("cursor")
        if cursor is None:
            await self._relay.caught_up.wait()
        newest = (await _patiently(lambda: self._network.read_outputs(limit=1)))["last"]
        cursor = newest if cursor is None else min(cursor, newest)  # a network that was made again counts anew
        self._state.put("cursor", cursor)
        async with self._network.outputs(cursor, live=True) as outputs:
            self._listening.set()
            await publish_predictions(outputs, self._broker, self._plan.prefix, self._state, self._tally)

    async def _estimate(self) -> None:
        async with self._network.watch(interval=self._plan.interval) as updates:
            await publish_estimates(updates, self._broker, self._plan.prefix)

    async def _discover(self) -> None:
        async with self._network.watch(fields=["status"], interval=self._plan.interval) as statuses:
            await publish_discovery(statuses, self._plan, self._network, self._broker, self._state, self._tally)

    async def _report(self) -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            self._tally.report()


async def _patiently(request: Callable[[], Awaitable[T]]) -> T:
    told = False
    while True:
        try:
            return await request()
        except Unavailable as error:
            if not told:
                logger.warning("%s; trying again", error)
            told = True
            await asyncio.sleep(0.5)


async def _open_network(client: AsyncClient, plan: Plan) -> AsyncNetwork:
    try:
        network = await client.network(plan.network)
    except NotFound:
        if not plan.mapping.x:
            raise NotFound(f"there is no network {plan.network!r}; name features with --x to create it") from None
        network = await client.create(plan.network, plan.mapping.new_spec(plan.kind))
    if plan.kind not in (None, network.spec.kind):
        raise Conflict(f"network {plan.network!r} is {network.spec.kind}; leave --kind out, or choose another")
    return network


async def run_bridge(plan: Plan, url: str, token: str | None, stop: asyncio.Event) -> None:
    """Bridge until `stop` is set. Waits for the server and the broker however long they are away."""
    async with AsyncClient(url, token, retry_for=math.inf) as client:
        opening = asyncio.create_task(_patiently(lambda: _open_network(client, plan)))
        await asyncio.wait([opening, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
        if opening.cancel():
            return
        network = opening.result()
        try:
            with closing(State(plan.state_file)) as state:
                upgrade(plan, network.spec.layout(), state)
                await Bridge(plan, network, state).run(stop)
        except (sqlite3.Error, OSError) as error:
            raise SensorfitError(
                f"cannot keep the bridge's state in {plan.state}: {error}; "
                "give another --state, or stop the other bridge that uses it"
            ) from None
