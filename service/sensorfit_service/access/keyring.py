"""The tokens that a running server honours, kept in step with their table."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sensorfit.protocol.errors import SensorfitError, Unauthorized
from sensorfit_service.access.origins import is_loopback
from sensorfit_service.access.tokens import Right, Token, TokenTable, digest

POLL_SECONDS = 0.5

ANYONE = Token("anyone", "", Right.ADMIN)
"""Stands for every caller of a server that has no tokens."""

logger = logging.getLogger("sensorfit")


class Keyring:
    def __init__(self, table: TokenTable, host: str, admin_token: str | None = None) -> None:
        self._table, self._host = table, host
        self._given: dict[str, Token] = {}
        if admin_token:
            if not re.fullmatch(r"[A-Za-z0-9_.~-]{24,256}", admin_token):
                raise SensorfitError(
                    "SENSORFIT_ADMIN_TOKEN takes 24 to 256 letters, digits, '_', '.', '~' and '-'; "
                    "`openssl rand -hex 24` makes one"
                )
            self._given[digest(admin_token)] = Token("environment", digest(admin_token), Right.ADMIN)
        self._valid = self._given
        self.required = bool(admin_token) or not is_loopback(host)
        """Whether callers need a token. Nothing turns this off again while the server runs."""
        self._revision: int | None = None
        self._refreshes = 0
        self._refreshing = asyncio.Lock()
        self._failing = False
        self._leases: dict[asyncio.Timeout, Token] = {}

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Read the table and follow its changes. Refuses to start where that would let in anyone but this machine."""
        await self._read_table()
        if not self._valid and not is_loopback(self._host):
            raise SensorfitError(
                f"other machines can reach --host {self._host!r}, so it needs a token: set SENSORFIT_ADMIN_TOKEN, or "
                "for `serve` make one with `sensorfit token create --right admin` and the same --data or --nats"
            )
        if self.required:
            logger.info("callers need a token; %d are valid", len(self._valid))
        polling = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            polling.cancel()
            await asyncio.wait([polling])

    async def identify(self, secret: str | None) -> Token:
        if secret:
            # The lookup is by digest, so its timing says nothing about a secret.
            key = digest(secret)
            if key not in self._valid:
                await self._refresh()  # it may have been made a moment ago
            if key in self._valid:
                return self._valid[key]
        if not self.required:
            return ANYONE
        if secret:
            raise Unauthorized("the token is unknown or revoked; `sensorfit token create` makes a new one")
        raise Unauthorized("this server needs a token: set SENSORFIT_TOKEN, or send `Authorization: Bearer TOKEN`")

    @asynccontextmanager
    async def lease(self, token: Token) -> AsyncIterator[None]:
        """Interrupt the block with `Unauthorized` once the token is no longer honoured."""
        try:
            async with asyncio.timeout(None if self._honours(token) else 0) as lease:
                self._leases[lease] = token
                try:
                    yield
                finally:
                    self._leases.pop(lease, None)
        except TimeoutError:
            if not lease.expired():
                raise
            reason = "the server now needs a token" if token is ANYONE else "the token was revoked"
            raise Unauthorized(reason) from None

    def _honours(self, token: Token) -> bool:
        return not self.required if token is ANYONE else token.digest in self._valid

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        """All who wait share the next read, so a flood of wrong tokens costs one read at a time."""
        before = self._refreshes
        async with self._refreshing:
            if self._refreshes > before:
                return
            self._refreshes += 1
            try:
                await self._read_table()
                self._failing = False
            except SensorfitError as error:
                if not self._failing:
                    logger.warning("%s; the tokens that were last read stay in force", error)
                self._failing = True

    async def _read_table(self) -> None:
        revision = await self._table.revision()
        if revision == self._revision:
            return
        tokens = await self._table.tokens()
        self._valid = {token.digest: token for token in tokens if not token.revoked} | self._given
        self.required |= bool(tokens)
        if self._revision is not None:
            logger.info("the tokens have changed; %d are valid", len(self._valid))
        self._revision = revision
        for lease in [lease for lease, token in self._leases.items() if not self._honours(token)]:
            del self._leases[lease]
            if not lease.expired():
                lease.reschedule(0)
