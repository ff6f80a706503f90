"""Replies that are sent as they are made."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send


class _Download(StreamingResponse):
    chunks: AsyncGenerator[bytes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.chunks):  # what they hold is let go as soon as the reader leaves
            await super().__call__(scope, receive, send)


async def download(chunks: AsyncGenerator[bytes], media_type: str, file_name: str | None = None) -> StreamingResponse:
    """An error before the first chunk is an ordinary refusal. A later one breaks the connection."""
    first = await anext(chunks)

    async def whole() -> AsyncGenerator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else None
    response = _Download(whole(), media_type=media_type, headers=headers)
    response.chunks = chunks
    return response
