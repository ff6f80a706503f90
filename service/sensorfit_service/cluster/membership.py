"""A server's view of the cluster: who holds a lease, and whom the catalogue lists as each network's owner.

A network leaves a server that holds its lease only by that server's own hand. So while the lease is unbroken, the
server may answer for its networks without asking anyone.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from nats.aio.msg import Msg

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.cluster.lease import Lease
from sensorfit_service.cluster.placement import adoptions, least_busy
from sensorfit_service.store.jetstream import Listing
from sensorfit_service.store.jetstream.broker import Broker, LostRace
from sensorfit_service.store.jetstream.register import Register

FULL_SECONDS = 300.0
"""A server that had no memory for a network is given no more for this long, while any other is ready."""

_CHANGED = "sensorfit.changed"

logger = logging.getLogger("sensorfit")


class Membership:
    def __init__(self, broker: Broker, lease: Lease) -> None:
        self.lease, self.server = lease, lease.server
        self.catalogue = Register(broker, "networks", Listing)
        self.holders: dict[str, bool] = {}
        """The servers with a lease at the last survey, and whether they are ready for more networks."""
        self.stirred = asyncio.Event()
        """Set when a survey is due before its time."""
        self._broker = broker
        self._confirmed: float | None = None

    @property
    def in_standing(self) -> bool:
        """Whether no other server can have taken a network that the catalogue here lists as this one's."""
        return self.lease.held and self._confirmed == self.lease.since

    @property
    def offline(self) -> bool:
        return self._broker.offline

    @property
    def owners(self) -> dict[str, str]:
        return {name: listing.owner for name, listing in self.catalogue.rows.items()}

    @property
    def ready_servers(self) -> set[str]:
        return {server for server, ready in self.holders.items() if ready}

    async def join(self) -> None:
        async def stir(_: Msg) -> None:
            self.stirred.set()

        await self.catalogue.open()
        await self._broker.listen(_CHANGED, stir)
        await self.lease.take()

    async def leave(self) -> None:
        with suppress(Unavailable):  # it runs out by itself
            await self.lease.release()
        await self._broker.tell(_CHANGED)

    async def survey(self) -> bool:
        """Bring the view up to date, and find owners for the networks that have none. False if it is too soon."""
        if self.lease.held and not self.in_standing:
            since = self.lease.since
            await self.catalogue.change(dict)  # defeats any swap by a server that saw the lease gone
            self._confirmed = since
        await self.catalogue.refresh()
        # The leases are read second, so that they are newer than the catalogue that is replaced on their word.
        revision, rows, owners = self.catalogue.revision, self.catalogue.rows, self.owners
        steady_since = self.lease.steady and self.lease.since
        holders = await self.lease.holders()
        if self.server not in holders:  # a new leader may not have caught up
            return False
        self.holders = holders
        if steady_since != self.lease.since or not self.lease.steady:
            return False
        if moves := adoptions(owners, holders, self._takers()):
            with suppress(LostRace):
                await self.catalogue.swap(revision, _moved(rows, moves))
                lost = ", ".join(sorted({owners[name] for name in moves}))
                logger.info("%d networks have new owners, since the lease of %s is gone", len(moves), lost)
                await self._broker.tell(_CHANGED)
        return True

    async def give(self, moves: Mapping[str, str]) -> None:
        """Hand networks that this server has stopped to others."""

        def edit(rows: Mapping[str, Listing]) -> Mapping[str, Listing]:
            return _moved(rows, {name: moves[name] for name in moves.keys() & rows if rows[name].owner == self.server})

        await self.catalogue.change(edit)
        await self._broker.tell(_CHANGED)

    async def decline(self, name: str) -> None:
        """Pass on a network for which there is no memory here, if another server may have some."""
        self.lease.full_until = time.monotonic() + FULL_SECONDS
        if others := self.ready_servers - {self.server}:
            with suppress(Unavailable):
                await self.give({name: least_busy(name, Counter(self.owners.values()), others)})

    async def locate(self, name: str, creates: bool) -> str | None:
        """The server that should answer for a network, or None if that cannot be known now."""
        if name not in self.catalogue.rows:
            try:
                await self.catalogue.refresh()  # it may have been created a moment ago
            except Unavailable:
                return None
        if listing := self.catalogue.rows.get(name):
            return listing.owner
        return least_busy(name, Counter(self.owners.values()), self._takers()) if creates else self.server

    def _takers(self) -> set[str]:
        return self.ready_servers or set(self.holders) or {self.server}


def _moved(rows: Mapping[str, Listing], moves: Mapping[str, str]) -> dict[str, Listing]:
    return {**rows} | {name: Listing(rows[name].stamp, owner, rows[name].term + 1) for name, owner in moves.items()}
