"""A POST of samples goes straight to its route. FastAPI's way there takes longer than storing and learning one."""

import re

from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.limits import NETWORK_NAME
from sensorfit_service.api.errors import refuse
from sensorfit_service.api.requests import PREFIX
from sensorfit_service.api.samples import post_samples

_SAMPLES = re.compile(rf"{PREFIX}/({NETWORK_NAME.strip('^$')})/samples")


def with_shortcut(app: FastAPI) -> ASGIApp:
    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["query_string"] or not (match := _SAMPLES.fullmatch(scope["path"])):
            return await app(scope, receive, send)
        scope["app"] = app
        request = Request(scope, receive)
        try:
            response = await post_samples(match[1], request)
        except (SensorfitError, ClientDisconnect) as error:
            response = await refuse(request, error)
        await response(scope, receive, send)

    return route
