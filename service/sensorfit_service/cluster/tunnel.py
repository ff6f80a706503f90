"""A request or websocket carried through a pipe as its ASGI messages, so that no route knows of the cluster."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.access.guard import TOKEN_SUBPROTOCOL
from sensorfit_service.api.errors import refusal_response
from sensorfit_service.cluster.pipes import Broken, Pipe

_CARRIED = ("type", "asgi", "http_version", "method", "scheme", "path", "raw_path", "query_string", "extensions")
_SECRET_HEADERS = (b"authorization", b"cookie", b"sec-websocket-protocol")


async def forward(scope: Scope, receive: Receive, send: Send, pipe: Pipe) -> None:
    """The end that has the client's socket, and has checked its token, which goes no further."""
    carried = {key: scope[key] for key in _CARRIED if key in scope} | {
        "headers": [header for header in scope["headers"] if header[0] not in _SECRET_HEADERS],
        "subprotocols": [offer for offer in scope.get("subprotocols", ()) if not offer.startswith(TOKEN_SUBPROTOCOL)],
    }

    async def upstream() -> None:
        with suppress(Broken):
            await pipe.send(carried)
            while not (message := await receive())["type"].endswith(".disconnect"):
                await pipe.send(message)
            await pipe.send(message)

    sending, last = asyncio.create_task(upstream()), None
    # A client that has left makes `send` raise one of these.
    with suppress(OSError, RuntimeError):
        try:
            while (message := await pipe.receive()) is not None:
                await send(message)
                last = message["type"]
        except Broken:
            error = Unavailable("the server that runs this network was lost; try again")
            if last is None:
                await refusal_response(error, numbered=scope["path"].endswith("/samples"))(scope, receive, send)
            elif last in ("websocket.accept", "websocket.send"):
                await send({"type": "websocket.close", "code": 4000 + error.status, "reason": str(error)})
        finally:
            sending.cancel()


async def serve(app: ASGIApp, pipe: Pipe) -> None:
    """The end that runs the network."""
    scope = await pipe.receive()

    async def receive() -> Message:
        try:
            message: Message = await pipe.receive()
        except Broken:
            return {"type": f"{scope['type']}.disconnect", "code": 1006}
        return message

    await app(scope, receive, pipe.send)
    await pipe.send(None)
