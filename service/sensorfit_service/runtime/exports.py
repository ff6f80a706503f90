"""A network as a file: its snapshot, and then a record for each page that the snapshot names."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from sensorfit.protocol.errors import Unavailable
from sensorfit_kernels.estimator import Arrays
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import CHUNK_BYTES, Check, DamagedRecord, Unpacker, chunks
from sensorfit_service.runtime.retention import READINGS
from sensorfit_service.runtime.runner import Runner
from sensorfit_service.store import Pages

SPOOL_BYTES = 32 * 2**20
"""A longer snapshot waits for its reader in a temporary file, so that the network need not."""

_KEY = re.compile(r"[a-z]{1,32}-[0-9]{1,20}")


async def export(runner: Runner, record: bool, scratch: str | None) -> AsyncGenerator[bytes]:
    """In chunks. Whatever refuses the export is raised before the first."""
    if not record:
        await runner.relearn()  # it could not do so without
    with SpooledTemporaryFile(SPOOL_BYTES, dir=scratch) as spool, runner.journal.reading_pages():

        def take(engine: Engine) -> tuple[list[str], Callable[[str], bytes]]:
            if runner.failed:  # its snapshot lacks samples that were acked
                raise runner.failed.with_traceback(None)
            try:
                for chunk in chunks(*engine.state(record)):
                    spool.write(chunk)
                spool.seek(0)
            except OSError as error:
                raise Unavailable(f"there is no room to prepare the export: {error.strerror}") from None
            unsaved, fetch = engine.record.shelf.unsaved.copy(), engine.record.shelf.fetch
            return sorted(engine.record.keys()) if record else [], lambda key: unsaved.get(key) or fetch(key)

        keys, fetch = await runner.read(take)
        while chunk := await asyncio.to_thread(spool.read, CHUNK_BYTES):
            yield chunk
        for key in keys:
            try:
                page = await asyncio.to_thread(fetch, key)
            except KeyError:
                if not key.startswith(READINGS):
                    raise Unavailable(f"page {key} of the record has been given up meanwhile; try again") from None
                page = b""
            for chunk in chunks({"page": key}, {"bytes": np.frombuffer(page, np.uint8)}):
                yield chunk


class Import:
    """Reads an export as it arrives. Raises `DamagedRecord` for one that is not whole."""

    def __init__(self, body: AsyncIterator[bytes]) -> None:
        self._body, self._rest = body, memoryview(b"")

    async def record(self, check: Check) -> tuple[dict[str, Any], Arrays]:
        unpacker = Unpacker(check)
        self._rest = unpacker.feed(self._rest)
        while not unpacker.done and (chunk := await anext(self._body, None)) is not None:
            self._rest = unpacker.feed(chunk)
        return unpacker.result()

    async def copy_pages(self, keys: set[str], pages: Pages, check: Check) -> None:
        for key in sorted(keys):
            fields, arrays = await self.record(check)
            if fields != {"page": key} or not _KEY.fullmatch(key) or "bytes" not in arrays:
                raise DamagedRecord("its pages are not those of its snapshot")
            if arrays["bytes"].size:
                await pages.put(key, arrays["bytes"].tobytes())
        while not self._rest and (chunk := await anext(self._body, None)) is not None:
            self._rest = memoryview(chunk)
        if self._rest:
            raise DamagedRecord("something follows its end")
