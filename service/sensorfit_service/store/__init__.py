"""Each network's latest snapshot, the log that follows it, and the pages of its record, behind one interface.

A write to the log returns once it is durable. One that raises `Unavailable` stored nothing and may be tried again.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from typing import Protocol

from sensorfit.protocol.errors import SensorfitError, Unavailable


class StoreError(SensorfitError):
    """The store cannot be opened or read."""

    code, status = "store_error", 500


class Fenced(Unavailable):
    """The log may hold what this writer does not know of. It has to be opened and replayed afresh."""


class Pages(Protocol):
    """Bytes under keys of letters, digits and hyphens. They are written beside the log, and never hold it up."""

    async def keys(self) -> set[str]: ...

    async def put(self, key: str, page: bytes) -> None:
        """It is durable by the next snapshot. Until then a crash may cut it short, and the replay puts it again."""

    def fetch(self, key: str) -> bytes:
        """Blocks, so it is for worker threads. Raises KeyError if there is no such page."""

    async def drop(self, keys: Collection[str]) -> None: ...


class Log(Protocol):
    """One network's records. It has one writer, with one call in flight."""

    @property
    def pages(self) -> Pages: ...

    def snapshot(self) -> AsyncIterator[bytes]:
        """In chunks."""

    def entries(self) -> AsyncIterator[bytes]:
        """The entries after the snapshot, in order."""

    async def append(self, entry: bytes) -> None: ...

    def mark(self) -> int | None:
        """Where the log ends now, if this store can `compact` up to there while more is appended."""

    async def compact(self, snapshot: Iterable[bytes], mark: int | None = None) -> None:
        """Replace the snapshot and the entries, all or up to a mark, with these chunks, wholly or not at all."""

    async def note(self) -> str:
        """A short text that recovery keeps beside the log. It starts empty."""

    async def set_note(self, text: str) -> None: ...

    async def delete(self) -> None: ...


Fill = Callable[[Log], Awaitable[None]]
"""Puts a new network's pages, if it has any, and then its first snapshot."""


class Store(Protocol):
    scratch: str | None
    """The folder for large temporary files, if not the system's."""

    async def names(self) -> list[str]: ...

    async def create(self, name: str, fill: Fill) -> Log:
        """Start the log of a new network, which exists only if `fill` returns."""

    async def open(self, name: str) -> Log: ...

    async def room(self) -> float:
        """The bytes that pages may still take, less than none once they should give way. Infinite if unknown."""

    async def close(self) -> None: ...
