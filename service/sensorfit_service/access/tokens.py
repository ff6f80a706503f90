"""Tokens, and the interface of the table that keeps them."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Protocol


class Right(StrEnum):
    """Each includes those before it."""

    READ = "read"
    WRITE = "write"
    ADMIN = "admin"

    def includes(self, other: "Right") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {right: rank for rank, right in enumerate(Right)}


@dataclass(frozen=True)
class Token:
    """All that is kept of a token. The secret cannot be worked out from it."""

    id: str
    digest: str
    right: Right
    network: str | None = None
    """The only network that it is for, or None for all."""
    label: str = ""
    created: str = ""
    revoked: bool = False
    """A revoked token stays in its table, so that revoking the last one does not leave the server open."""


class TokenTable(Protocol):
    """Shared by running servers and `sensorfit token`. A call that fails raises a `SensorfitError`."""

    async def revision(self) -> int:
        """A number that changes with every `put`. Servers ask twice a second, and when they meet an unknown token."""

    async def tokens(self) -> list[Token]: ...

    async def put(self, token: Token) -> None:
        """Store a token durably, in place of any with the same id."""


def digest(secret: str) -> str:
    # A secret is random and long, so unlike a password it needs no salt and no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()


def new_token(right: Right, network: str | None = None, label: str = "") -> tuple[Token, str]:
    """A token and its secret, which starts with its id and needs no quoting in a header, subprotocol or shell."""
    token_id = secrets.token_hex(6)
    secret = f"sf_{token_id}_{secrets.token_hex(24)}"
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Token(token_id, digest(secret), right, network, label, created), secret
