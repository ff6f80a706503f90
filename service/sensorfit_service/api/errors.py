"""Every refusal has one form: `{"error": {"code", "message", "retryable"}}`."""

from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response

from sensorfit.protocol.errors import BadRequest, SensorfitError, describe
from sensorfit.protocol.messages import Refusal
from sensorfit_service.api.requests import Json
from sensorfit_service.engine.reports import to_json
from sensorfit_service.instruments import REFUSALS


def refusal_response(error: SensorfitError, *, numbered: bool = False) -> Response:
    """`numbered` is for the answer to a message, which has its `seq`."""
    REFUSALS.labels(error.code).inc()
    refusal = Refusal.of(error)
    headers = {"Retry-After": "1"} if error.status in (429, 503) else None
    return Json(to_json(refusal if numbered else {"error": refusal.error}), error.status, headers)


async def _refuse(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        body = {"code": code, "message": f"{error.detail}; /docs lists the routes", "retryable": False}
        return Json(to_json({"error": body}), error.status_code, error.headers)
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
        app.add_exception_handler(kind, _refuse)
