"""What every route takes from a request: the network, and a body of bounded size."""

from typing import Annotated, Any, TypeVar

from fastapi import Path
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response

from sensorfit.protocol.complaints import describe
from sensorfit.protocol.errors import BadRequest, TooLarge
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES, NETWORK_NAME
from sensorfit.protocol.messages import load_json
from sensorfit_service.runtime.networks import Networks

Model = TypeVar("Model", bound=BaseModel)

PREFIX = "/v1/networks"
NetworkName = Annotated[str, Path(pattern=NETWORK_NAME, examples=["air"])]


class Json(Response):
    """JSON that is encoded already."""

    media_type = "application/json"


def networks_of(connection: HTTPConnection) -> Networks:
    networks: Networks = connection.app.state.networks
    return networks


async def known_parameters(connection: HTTPConnection) -> None:
    """Refuse a query parameter that the route does not take, which would otherwise be passed over in silence."""
    if connection.scope["query_string"] and connection.scope["route"].path.startswith(PREFIX):
        known = [parameter.alias for parameter in connection.scope["route"].dependant.query_params]
        if unknown := connection.query_params.keys() - known:
            takes = f"it takes {', '.join(known)}" if known else "it takes none"
            raise BadRequest(f"{min(unknown)[:80]!r} is not a query parameter of this route; {takes}")


async def read_body(request: Request, limit: int = MAX_MESSAGE_BYTES) -> bytes:
    chunks, size, declared = [], 0, int(dict(request.scope["headers"]).get(b"content-length", 0))
    while max(size, declared) <= limit:
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(chunk := message.get("body", b""))
        if (size := size + len(chunk)) <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise TooLarge(f"the body is larger than {limit // 2**20} MiB; split it")


def as_object(body: bytes) -> dict[str, Any]:
    if not body:
        raise BadRequest("the body is empty; send a JSON object")
    if not isinstance(fields := load_json(body), dict):
        raise BadRequest("the body is not a JSON object")
    return fields


def as_model(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate(as_object(body))
    except ValidationError as error:
        raise BadRequest(describe(error.errors(include_input=False))) from None
