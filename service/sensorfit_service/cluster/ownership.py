"""Keeps the networks that a server runs in step with the catalogue: loads, drops and hands them over."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sensorfit.protocol.errors import OverBudget, SensorfitError, Unavailable
from sensorfit_service.cluster.membership import Membership
from sensorfit_service.cluster.placement import evening_out
from sensorfit_service.runtime.networks import Networks
from sensorfit_service.store.jetstream import JetStreamStore

LOADS_AT_ONCE = 8
HANDOVERS_AT_ONCE = 16
RELOAD_SECONDS = 1.0
STOP_SECONDS = 2.0
CUT_OFF_SECONDS = 8.0
"""This long after its lease ran out, a server closes its networks and their sockets. An election is over sooner."""
SLACK = 8
"""Creating and deleting networks moves others only when two servers differ by more than this many."""

logger = logging.getLogger("sensorfit")


class Ownership:
    def __init__(self, networks: Networks, store: JetStreamStore, membership: Membership) -> None:
        self._networks, self._store, self._membership = networks, store, membership
        self._busy: Counter[str] = Counter()
        self._loads: set[asyncio.Task[None]] = set()
        self._exits: set[asyncio.Task[None]] = set()
        self._load_slots = asyncio.Semaphore(LOADS_AT_ONCE)
        self._troubles: dict[str, str] = {}
        self._evened_among: set[str] = set()
        self._stopping = False

    def answers_for(self, name: str) -> bool:
        """Whether this server runs the network, or may say that there is none."""
        if self._stopping or not self._membership.in_standing:
            return False
        return name not in self._store.catalogue.rows or self._is_current(name)

    def excuse(self, name: str) -> Unavailable:
        if not self._membership.in_standing:
            return Unavailable("this server cannot reach a majority of the NATS servers; try again, or try another")
        if name in self._troubles:
            return Unavailable(f"network {name!r} cannot be loaded: {self._troubles[name]}")
        return Unavailable(f"network {name!r} is moving to another server; try again")

    @contextmanager
    def working_on(self, names: Collection[str]) -> Iterator[None]:
        """Keep `settle` away from these networks."""
        self._busy += Counter(names)
        try:
            yield
        finally:
            self._busy -= Counter(names)

    def settle(self) -> None:
        """Start to drop each network that is no longer this server's, and to load each that is."""
        if self._stopping:
            return
        membership, networks = self._membership, self._networks
        here = networks.runners.keys() | networks.unreadable.keys()
        mine = {name for name, owner in membership.owners.items() if owner == membership.server}
        cut_off = membership.lease.overdue_seconds > CUT_OFF_SECONDS
        for name in (here | mine) - self._busy.keys() - self._store.creating:
            if name not in here:
                if membership.in_standing:
                    self._begin(self._loads, [name], self._load(name))
            elif cut_off or not self._is_current(name):
                self._begin(self._exits, [name], self._drop(name))
        for name in self._troubles.keys() - mine:
            del self._troubles[name]
        for name in self._store.opened.keys() - here - self._busy.keys():
            del self._store.opened[name]

    def even_out(self) -> None:
        """Start to hand over this server's share of the moves that spread the networks."""
        if (servers := self._membership.ready_servers) != self._evened_among:
            self._evened_among = set()  # also while it is busy, or it would miss a server that leaves and comes back
        if self._stopping or self._exits:
            return
        moves = evening_out(self._membership.owners, servers, SLACK if servers == self._evened_among else 1)
        if not moves:
            self._evened_among = servers
        mine = [name for name in moves if self._is_current(name) and name not in self._busy][:HANDOVERS_AT_ONCE]
        if mine:
            self._begin(self._exits, mine, self._hand_over({name: moves[name] for name in mine}))

    async def stop(self) -> None:
        self._stopping = True
        if self._loads:  # a replay ends by itself, and leaves word that it did not crash
            await asyncio.wait(self._loads, timeout=STOP_SECONDS)
        for task in self._loads:
            task.cancel()
        await asyncio.gather(*self._loads, *self._exits, return_exceptions=True)

    def _is_current(self, name: str) -> bool:
        """Whether the network is loaded here, and has had no other owner since."""
        listing = self._store.catalogue.rows.get(name)
        if not listing or listing.owner != self._membership.server or listing != self._store.opened.get(name):
            return False
        runner = self._networks.runners.get(name)
        return not runner.task.done() if runner else name in self._networks.unreadable

    def _begin(self, tasks: set[asyncio.Task[None]], names: list[str], work: Coroutine[Any, Any, None]) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            tasks.discard(task)
            self._busy -= Counter(names)
            self._membership.stirred.set()

        self._busy += Counter(names)
        tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)

    async def _load(self, name: str) -> None:
        try:
            async with self._load_slots:
                listing = self._store.catalogue.rows.get(name)
                if listing and listing.owner == self._membership.server:
                    await self._networks.load(name, within_budget=True)
                    self._troubles.pop(name, None)
                    logger.info("network %r runs here now", name)
        except Exception as error:
            if self._troubles.get(name) != str(error):
                expected = isinstance(error, SensorfitError)
                logger.warning("network %r cannot be loaded yet: %s", name, error, exc_info=not expected)
            self._troubles[name] = str(error)
            if isinstance(error, OverBudget):
                await self._membership.decline(name)
            await asyncio.sleep(0 if self._stopping else RELOAD_SECONDS)

    async def _drop(self, name: str) -> None:
        self._networks.unreadable.pop(name, None)
        if runner := self._networks.runners.pop(name, None):
            await runner.close(self.excuse(name))
        logger.info("network %r no longer runs here", name)

    async def _hand_over(self, moves: dict[str, str]) -> None:
        await asyncio.gather(*map(self._drop, moves))
        with suppress(Unavailable):  # they stay this server's, and are loaded again
            await self._membership.give(moves)
