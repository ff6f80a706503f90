"""An admin's routes: a network as a file, and the way out for one that has failed."""

from fastapi import APIRouter, Request, Response

from sensorfit.protocol.frames import MEDIA_TYPE
from sensorfit_service.api.requests import PREFIX, NetworkName, networks_of, read_body
from sensorfit_service.api.schemas import BINARY, gives, takes
from sensorfit_service.engine.network import Engine

router = APIRouter(prefix=PREFIX, tags=["operations"])


@router.get("/{name}/export", response_class=Response, responses=gives() | {200: {"content": BINARY}})
async def export_network(name: NetworkName, request: Request) -> Response:
    """The whole network, with all that was acked, as a file that any server or cluster imports."""
    runner = networks_of(request)[name]
    snapshot = await runner.read(Engine.snapshot)
    if runner.failed:  # its snapshot lacks samples that were acked
        raise runner.failed.with_traceback(None)
    return Response(snapshot, media_type=MEDIA_TYPE)


@router.put("/{name}/import", status_code=204, responses=gives(), openapi_extra=takes(BINARY))
async def import_network(name: NetworkName, request: Request) -> None:
    """Create a network from an export, under a name that is free."""
    networks = networks_of(request)
    await networks.restore(name, await read_body(request, networks.budget.limit_bytes))


@router.post("/{name}/skip", status_code=204, responses=gives())
async def skip_entry(name: NetworkName, request: Request) -> None:
    """Give up the log entry that a network failed on, and its samples, and replay the rest."""
    await networks_of(request).skip(name)
