"""A record as compressed parts. The brokers' work on three copies of a byte costs several times its compression."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterable
from itertools import chain

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LEVEL = 1
INLINE_BYTES = 2**15
"""Up to this size, compressing takes less time than handing over to a thread."""


async def split(chunks: Iterable[bytes], size: int) -> AsyncIterator[tuple[bytes, bool]]:
    """Up to `size` bytes compressed, and whether they are the last. The next part is made while one is being sent.

    A part that does not compress grows by less than 100 bytes.
    """
    pieces = (memoryview(chunk)[at : at + size] for chunk in chunks for at in range(0, len(chunk), size))
    first, second = next(pieces, memoryview(b"")), next(pieces, None)
    if second is None and len(first) <= INLINE_BYTES:
        yield zstd.compress(first, LEVEL), True
        return
    loop = asyncio.get_running_loop()
    coming = loop.run_in_executor(None, zstd.compress, first, LEVEL)
    for piece in chain([second] if second else [], pieces):
        part, coming = await coming, loop.run_in_executor(None, zstd.compress, piece, LEVEL)
        yield part, False
    yield await coming, True


async def join(parts: list[bytes]) -> bytes:
    try:
        if len(parts) == 1:
            return zstd.decompress(parts[0])
        return await asyncio.to_thread(lambda: b"".join(map(zstd.decompress, parts)))
    except zstd.ZstdError:
        return b"".join(parts)  # the record's own checksum then reports the damage, and lets an admin skip it
