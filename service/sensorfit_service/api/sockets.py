"""The life of a websocket."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from starlette.datastructures import Headers
from starlette.websockets import WebSocket, WebSocketDisconnect

from sensorfit.protocol.errors import SensorfitError

SUBPROTOCOL = "sensorfit"
"""A browser that offers subprotocols, to pass its token, drops the socket unless one of them is chosen."""
_REASON_BYTES = 123  # what a close frame has room for


async def converse(
    websocket: WebSocket, *halves: Callable[[], Coroutine[Any, Any, None]], headers: dict[str, str] | None = None
) -> None:
    """Run both directions until one ends. An error closes the socket with 4000 plus its HTTP status."""
    chosen = SUBPROTOCOL if SUBPROTOCOL in websocket.scope["subprotocols"] else None
    await websocket.accept(chosen, Headers(headers).raw)
    tasks = [asyncio.create_task(half()) for half in halves]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    # uvicorn raises RuntimeError for a send on a socket that it has closed itself, as after a ping timeout.
    with suppress(WebSocketDisconnect, RuntimeError):
        try:
            done.pop().result()
        except SensorfitError as error:
            await websocket.close(4000 + error.status, str(error).encode()[:_REASON_BYTES].decode(errors="ignore"))


async def publish(websocket: WebSocket, messages: AsyncGenerator[str], headers: dict[str, str] | None = None) -> None:
    """Send messages to a subscriber until it leaves."""

    async def speak() -> None:
        async with aclosing(messages):
            async for text in messages:
                await websocket.send_text(text)

    async def listen() -> None:
        while (await websocket.receive())["type"] == "websocket.receive":
            pass

    await converse(websocket, speak, listen, headers=headers)
