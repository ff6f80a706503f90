"""A record as compressed parts. The brokers' work on three copies of a byte costs several times its compression."""

import asyncio
import sys
from collections.abc import AsyncIterator

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LEVEL = 1
INLINE_BYTES = 2**15
"""Up to this size, compressing takes less time than handing over to a thread."""


async def split(record: bytes, size: int) -> AsyncIterator[tuple[bytes, bool]]:
    """Each `size` bytes compressed, and whether they are the last. The next part is made while one is being sent.

    A part that does not compress grows by less than 100 bytes.
    """
    if len(record) <= min(size, INLINE_BYTES):
        yield zstd.compress(record, LEVEL), True
        return
    loop = asyncio.get_running_loop()

    def begin(at: int) -> asyncio.Future[bytes]:
        return loop.run_in_executor(None, zstd.compress, memoryview(record)[at : at + size], LEVEL)

    coming = begin(0)
    for at in range(size, len(record), size):
        part, coming = await coming, begin(at)
        yield part, False
    yield await coming, True


async def join(parts: list[bytes]) -> bytes:
    try:
        if len(parts) == 1:
            return zstd.decompress(parts[0])
        return await asyncio.to_thread(lambda: b"".join(map(zstd.decompress, parts)))
    except zstd.ZstdError:
        return b"".join(parts)  # the record's own checksum then reports the damage, and lets an admin skip it
