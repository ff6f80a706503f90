"""Each network's latest snapshot and the log that follows it, behind one interface.

A write returns once it is durable. One that raises `Unavailable` stored nothing and may be tried again.
"""

from collections.abc import AsyncIterator
from typing import Protocol

from sensorfit.protocol.errors import SensorfitError, Unavailable


class StoreError(SensorfitError):
    """The store cannot be opened or read."""

    code, status = "store_error", 500


class Fenced(Unavailable):
    """The log may hold what this writer does not know of. It has to be opened and replayed afresh."""


class Log(Protocol):
    """One network's records. It has one writer, with one call in flight."""

    async def snapshot(self) -> bytes: ...

    def entries(self) -> AsyncIterator[bytes]:
        """The entries after the snapshot, in order."""

    async def append(self, entry: bytes) -> None: ...

    async def compact(self, snapshot: bytes) -> None:
        """Replace the snapshot and all entries with this snapshot, wholly or not at all."""

    async def note(self) -> str:
        """A short text that recovery keeps beside the log. It starts empty."""

    async def set_note(self, text: str) -> None: ...

    async def delete(self) -> None: ...


class Store(Protocol):
    async def names(self) -> list[str]: ...

    async def create(self, name: str, snapshot: bytes) -> Log:
        """Start the log of a new network."""

    async def open(self, name: str) -> Log: ...

    async def close(self) -> None: ...
