"""Every refusal has one form: `{"error": {"code", "message", "retryable"}}`."""

from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sensorfit.protocol.complaints import describe
from sensorfit.protocol.errors import BadRequest, SensorfitError
from sensorfit.protocol.messages import Refusal
from sensorfit_service.access.rules import SOCKET, methods_of
from sensorfit_service.api.requests import Json
from sensorfit_service.engine.reports import to_json
from sensorfit_service.runtime.instruments import REFUSALS


def refusal_response(error: SensorfitError, *, numbered: bool = False) -> Response:
    """`numbered` is for the answer to a message, which has its `seq`."""
    REFUSALS.labels(error.code).inc()
    refusal = Refusal.of(error)
    headers = {"Retry-After": "1"} if error.status in (429, 503) else None
    return Json(to_json(refusal if numbered else {"error": refusal.error}), error.status, headers)


def _no_route(connection: HTTPConnection) -> tuple[str, dict[str, str]]:
    """What the path takes instead, as a sentence and as headers. Starlette's `Allow` knows one route of several."""
    method, path = connection.scope.get("method", SOCKET), connection.scope["path"]
    if not (methods := methods_of(path)) or method in methods:
        return f"there is nothing at {path[:200]}; /docs lists the routes", {}
    taken = " or ".join(methods).replace(SOCKET, "a websocket")
    return f"{path[:200]} takes {taken}", {"Allow": ", ".join(known for known in methods if known != SOCKET)}


async def refuse(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        message, headers = _no_route(connection)
        body = {"code": code, "message": message, "retryable": False}
        return Json(to_json({"error": body}), error.status_code, headers)
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        error = BadRequest(describe(error.errors()))
    if not isinstance(error, SensorfitError):
        error = BadRequest("the request was cut short")
    return refusal_response(error, numbered=connection.scope["path"].endswith("/samples"))


def handle_errors(app: FastAPI) -> None:
    for kind in (
        SensorfitError,
        HTTPException,
        RequestValidationError,
        WebSocketRequestValidationError,
        ClientDisconnect,
    ):
        app.add_exception_handler(kind, refuse)
    not_found = app.router.default

    async def default(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # Starlette would answer with a bare 403, as if a token were lacking
            raise HTTPException(HTTPStatus.NOT_FOUND)
        await not_found(scope, receive, send)

    app.router.default = default
