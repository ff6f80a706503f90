"""The tokens of a cluster, in a table on NATS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sensorfit_service.access.tokens import Token
from sensorfit_service.settings import Nats
from sensorfit_service.store.jetstream.broker import Broker
from sensorfit_service.store.jetstream.register import Register


class ClusterTokens:
    def __init__(self, broker: Broker) -> None:
        self.register = Register(broker, "tokens", Token)

    async def revision(self) -> int:
        await self.register.refresh()
        return self.register.revision

    async def tokens(self) -> list[Token]:
        return list(self.register.rows.values())

    async def put(self, token: Token) -> None:
        await self.register.change(lambda rows: {**rows, token.id: token})


@asynccontextmanager
async def cluster_tokens(settings: Nats) -> AsyncIterator[ClusterTokens]:
    """The table, for a command that is not a server."""
    broker = Broker(settings, "tokens")
    await broker.connect()
    try:
        tokens = ClusterTokens(broker)
        await tokens.register.open()
        yield tokens
    finally:
        await broker.close()
