"""The one door to the application. It looks at a request or a handshake, and never at a websocket's messages."""

import asyncio
from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from sensorfit.protocol.errors import Forbidden, Unauthorized
from sensorfit_service.access.keyring import ANYONE, Keyring
from sensorfit_service.access.origins import check_origin
from sensorfit_service.access.rules import SOCKET, need_of
from sensorfit_service.access.tokens import Token
from sensorfit_service.api.errors import refusal_response

TOKEN_SUBPROTOCOL = "token."
"""A browser cannot give a websocket a header, and a URL ends up in logs, so it offers its token after this prefix."""
CLOSE_SECONDS = 1


def may_see(connection: HTTPConnection, network: str) -> bool:
    """For a route that speaks of several networks: whether the caller's token covers this one."""
    return connection.state.token.network in (None, network)


def _presented_secret(scope: Scope, headers: dict[str, str]) -> str | None:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return secret.strip()
    offers: list[str] = scope.get("subprotocols", [])
    return next((o.removeprefix(TOKEN_SUBPROTOCOL) for o in offers if o.startswith(TOKEN_SUBPROTOCOL)), None)


class Guard:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app, self._keyring = app, keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            token = await self._admit(scope)
        except (Unauthorized, Forbidden) as error:
            response = refusal_response(error)
            if isinstance(error, Unauthorized):
                response.headers["WWW-Authenticate"] = "Bearer"
            await response(scope, receive, send)
            return
        scope.setdefault("state", {})["token"] = token
        if token and scope["type"] == "websocket":
            await self._hold_socket(token, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _admit(self, scope: Scope) -> Token | None:
        """The caller's token, or None on a public route."""
        need = need_of(scope.get("method", SOCKET), scope["path"])
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"][::-1]}
        token = await self._keyring.identify(_presented_secret(scope, headers)) if need.right else None
        # A browser never adds a token by itself, so only a server without them has to ask where a page came from.
        if token is ANYONE or not self._keyring.required:
            check_origin(headers, public=token is None)
        if token:
            need.check(token)
        return token

    async def _hold_socket(self, token: Token, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with self._keyring.lease(token):
                await self._app(scope, receive, send)
        except Unauthorized as error:
            # The socket may be closed already, or its peer may not be reading. Either way, returning drops it.
            with suppress(OSError, RuntimeError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await send({"type": "websocket.close", "code": 4000 + error.status, "reason": str(error)})
