"""The last stretch of a node's signals, which the dashboard draws."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from sensorfit.protocol.errors import BadRequest, NotFound
from sensorfit_service.api.requests import PREFIX, NetworkName, networks_of
from sensorfit_service.api.schemas import gives
from sensorfit_service.engine.network import Engine
from sensorfit_service.runtime.stretch import MAX_SAMPLES

MEDIA_TYPE = "application/octet-stream"

router = APIRouter(prefix=PREFIX, tags=["estimates"])


@router.get(
    "/{name}/signals",
    response_class=Response,
    responses=gives() | {200: {"content": {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def get_signals(
    name: NetworkName,
    request: Request,
    node: str,
    after: Annotated[int, Query(ge=0, description="The number of the first sample that is wanted.")] = 0,
    last: Annotated[int, Query(ge=1, description="At most this many, the newest.")] = MAX_SAMPLES,
) -> Response:
    """The newest samples of a node of an `iva` network, from memory, in little-endian numbers.

    Four doubles come first: the number of the first sample, the most samples that are held, and the counts of channels
    and of sources. Each sample is then a row of floats: its tick less the one before (0 without ticks), the channels,
    the cleaned channels and the sources.
    """
    runner = networks_of(request)[name]

    def look(engine: Engine) -> bytes:
        if runner.stretch is None:
            raise BadRequest(f"network {name!r} has no signals; its answers are at /outputs")
        if node not in engine.nodes:
            raise NotFound(f"network {name!r} has no node {node!r}")
        return runner.stretch.read(node, after, last)

    return Response(await runner.read(look), media_type=MEDIA_TYPE)
