"""A network's folder, for what is too large to share a commit: the pages of its record, and a long snapshot."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.engine.records import CHUNK_BYTES
from sensorfit_service.store import StoreError

SNAPSHOT = "snapshot."
"""No key of a page has a dot."""
CHUNKS_PER_SYNC = 16
"""Other networks' commits wait for the disk to take whatever is synced at once."""


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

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
        try:
            await asyncio.to_thread(self._write, name, chunks)
        except OSError as error:
            await self.drop([name])
            raise Unavailable(f"the store cannot write ({error.strerror}), so nothing was stored") from None

    async def read(self, name: str) -> AsyncIterator[bytes]:
        try:
            with (self.folder / name).open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise StoreError(f"cannot read {self.folder / name}: {error.strerror}") from None

    def _write(self, name: str, chunks: Iterable[bytes]) -> None:
        for folder in (self.folder.parent, self.folder):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                _sync_folder(folder.parent)
        with (self.folder / name).open("wb") as file:
            for count, chunk in enumerate(chunks, 1):
                file.write(chunk)
                if not count % CHUNKS_PER_SYNC:
                    os.fsync(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self.folder)


def _sync_folder(folder: Path) -> None:
    """Make the names in it durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
