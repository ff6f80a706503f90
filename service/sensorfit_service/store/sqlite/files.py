"""A network's folder, for what is too large to share a commit: the pages of its record, and a long snapshot."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.engine.records import CHUNK_BYTES
from sensorfit_service.store import Fenced, StoreError

SNAPSHOT = "snapshot."
"""No key of a page has a dot."""
CHUNKS_PER_SYNC = 16
"""Other networks' commits wait for the disk to take whatever is synced at once."""


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsynced: set[str] = set()

    async def keys(self) -> set[str]:
        return {name for name in await asyncio.to_thread(self.names) if not name.startswith(SNAPSHOT)}

    async def put(self, key: str, page: bytes) -> None:
        await self.write(key, [page])

    def fetch(self, key: str) -> bytes:
        try:
            return (self.folder / key).read_bytes()
        except FileNotFoundError:
            raise KeyError(key) from None
        except OSError as error:
            raise Unavailable(f"cannot read {self.folder / key}: {error.strerror}") from None

    async def drop(self, keys: Collection[str]) -> None:
        def unlink() -> None:
            for key in keys:
                with suppress(OSError):  # it is found again when the network is next loaded
                    (self.folder / key).unlink()

        if keys:
            await asyncio.to_thread(unlink)

    def names(self) -> list[str]:
        return os.listdir(self.folder) if self.folder.is_dir() else []

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    async def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """The file is durable after the next `sync`."""
        try:
            await asyncio.to_thread(self._write, name, chunks)
        except OSError as error:
            await self.drop([name])
            raise Unavailable(f"the store cannot write ({error.strerror}), so nothing was stored") from None
        self._unsynced.add(name)

    async def sync(self) -> None:
        """Syncing files together, once they are on their way to the disk, is several times faster than one by one."""
        if names := list(self._unsynced):
            paths = [self.folder / name for name in names]
            try:
                await asyncio.to_thread(_sync, [*paths, self.folder, self.folder.parent, self.folder.parent.parent])
            except OSError as error:
                raise Unavailable(f"the store cannot sync its files ({error.strerror})") from None
            self._unsynced.difference_update(names)

    async def read(self, name: str) -> AsyncIterator[bytes]:
        try:
            with (self.folder / name).open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise StoreError(f"cannot read {self.folder / name}: {error.strerror}") from None

    def _write(self, name: str, chunks: Iterable[bytes]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("wb") as file:
            for count, chunk in enumerate(chunks, 1):
                file.write(chunk)
                if not count % CHUNKS_PER_SYNC:
                    os.fsync(file.fileno())
                    _release(file.fileno())
            file.flush()
            _release(file.fileno())


def _sync(paths: list[Path]) -> None:
    for path in paths:
        if not path.exists() or (os.name != "posix" and path.is_dir()):  # a page may have been dropped
            continue
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
            _release(descriptor)
        except OSError as error:  # the system has let go of what it could not write, and would not say so again
            raise Fenced(f"the disk has lost a write to {path} ({error.strerror})") from None
        finally:
            os.close(descriptor)


def _release(descriptor: int) -> None:
    """Start writing a file to the disk, and take what is there already out of the system's cache."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
