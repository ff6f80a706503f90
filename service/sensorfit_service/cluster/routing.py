"""Takes each request for a network to the server that runs it, and waits while the network moves."""

import asyncio
import re
import time
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.limits import NETWORK_NAME
from sensorfit_service.api.errors import refusal_response
from sensorfit_service.api.requests import PREFIX
from sensorfit_service.cluster import tunnel
from sensorfit_service.cluster.membership import Membership
from sensorfit_service.cluster.ownership import Ownership
from sensorfit_service.cluster.pipes import Speaker, Switchboard

WAIT_SECONDS = 8.0
"""Long enough for a dead server's lease to run out and another to replay its log."""
POLL_SECONDS = 0.05

_NETWORK = re.compile(rf"{PREFIX}/({NETWORK_NAME.strip('^$')})(/|\Z)")


class Routing:
    def __init__(self, app: ASGIApp, membership: Membership, ownership: Ownership, switchboard: Switchboard) -> None:
        self._app, self._membership, self._ownership, self._switchboard = app, membership, ownership, switchboard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (match := _NETWORK.match(scope["path"])):
            return await self._app(scope, receive, send)
        name, creates = match[1], scope.get("method") == "PUT"
        forward = partial(tunnel.forward, scope, receive, send)
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            if server := await self._membership.locate(name, creates):
                if server != self._membership.server:
                    if await self._switchboard.call(server, name, forward):
                        return
                elif self._ownership.answers_for(name):
                    return await self._app(scope, receive, send)
            if time.monotonic() > deadline or self._membership.offline:
                error: SensorfitError = self._ownership.excuse(name)
                return await refusal_response(error, numbered=scope["path"].endswith("/samples"))(scope, receive, send)
            await asyncio.sleep(POLL_SECONDS)

    async def speaker_for(self, name: str) -> Speaker | None:
        """For a request that another server has taken. It is never passed on again."""
        here = await self._membership.locate(name, False) == self._membership.server
        return partial(tunnel.serve, self._app) if here and self._ownership.answers_for(name) else None
