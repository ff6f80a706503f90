"""The store of a cluster, on NATS JetStream: a catalogue, and streams for each network's log and pages."""

import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec

from sensorfit.protocol.errors import NotFound, OverBudget, Unavailable
from sensorfit_service.store import Fill
from sensorfit_service.store.jetstream.broker import Broker
from sensorfit_service.store.jetstream.log import JetStreamLog
from sensorfit_service.store.jetstream.pages import StreamPages
from sensorfit_service.store.jetstream.register import Register
from sensorfit_service.store.jetstream.stream import REPLICAS, Stream

RESERVE_SHARE = 0.2
"""Of an account's limit on storage, kept free for logs and snapshots."""


class Listing(msgspec.Struct, frozen=True, array_like=True):
    stamp: str
    """Part of the stream's name, so that no old writer can reach a later network of the same name."""
    owner: str
    term: int = 0
    """How often the owner has changed."""


class Taken(Unavailable):
    """Another server has just created a network of this name."""


class JetStreamStore:
    scratch: str | None = None

    def __init__(self, broker: Broker, catalogue: Register[Listing], owner: str) -> None:
        """`owner` is listed for the networks that are created here."""
        self.catalogue = catalogue
        self.opened: dict[str, Listing] = {}
        """Each network's listing at the time when its log was last created or opened here."""
        self.creating: set[str] = set()
        self._broker, self._owner = broker, owner

    async def names(self) -> list[str]:
        await self._broker.insist(self.catalogue.refresh)
        return list(self.catalogue.rows)

    async def create(self, name: str, fill: Fill) -> JetStreamLog:
        listing = Listing(secrets.token_hex(6), self._owner)
        stream, log = self.stream(name, listing), self._log(name, listing)

        def listed(rows: Mapping[str, Listing]) -> Mapping[str, Listing]:
            if rows.get(name, listing).stamp != listing.stamp:
                raise Taken(f"network {name!r} is being created or moved by another server; try again")
            return {name: listing, **rows}

        self.creating.add(name)
        in_doubt = False
        try:
            listed(self.catalogue.rows)
            await stream.create()
            await fill(log)
            in_doubt = True
            await self.catalogue.change(listed)
        except Exception as error:
            if not in_doubt or isinstance(error, Taken | OverBudget):
                with suppress(Unavailable):
                    await log.discard()
            raise
        finally:
            self.creating.discard(name)
        self.opened[name] = listing
        return log

    async def open(self, name: str) -> JetStreamLog:
        """Become the network's only writer."""
        if name not in self.catalogue.rows and name not in await self.names():
            raise NotFound(f"there is no network {name!r}")
        listing = self.opened[name] = self.catalogue.rows[name]
        log = self._log(name, listing)
        await log.claim()
        return log

    async def room(self) -> float:
        account = await self._broker.jetstream(lambda js: js.account_info())
        limit = account.limits.max_storage
        return ((1 - RESERVE_SHARE) * limit - account.storage) / REPLICAS if limit > 0 else math.inf

    async def close(self) -> None:
        await self._broker.close()

    def stream(self, name: str, listing: Listing, pages: bool = False) -> Stream:
        return Stream(self._broker, f"{name.replace('.', '_')}_{listing.stamp}{'-pages' * pages}")

    def _log(self, name: str, listing: Listing) -> JetStreamLog:
        def unlisted(rows: Mapping[str, Listing]) -> Mapping[str, Listing]:
            return {key: row for key, row in rows.items() if (key, row.stamp) != (name, listing.stamp)}

        pages = StreamPages(self.stream(name, listing, pages=True))
        return JetStreamLog(name, self.stream(name, listing), pages, partial(self.catalogue.change, unlisted))
