"""An admin's routes: a network as a file, and the ways out for one that has failed."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from sensorfit.protocol.frames import MEDIA_TYPE
from sensorfit_service.api.downloads import download
from sensorfit_service.api.requests import PREFIX, NetworkName, networks_of
from sensorfit_service.api.schemas import BINARY, gives, takes
from sensorfit_service.runtime.exports import export

router = APIRouter(prefix=PREFIX, tags=["operations"])

WithRecord = Annotated[bool, Query(description="Include the kept readings and labels.")]


@router.get("/{name}/export", response_class=Response, responses=gives() | {200: {"content": BINARY}})
async def export_network(name: NetworkName, request: Request, record: WithRecord = False) -> Response:
    """The whole network, with all that was acked, as a file that any server or cluster imports."""
    networks = networks_of(request)
    return await download(export(networks[name], record, networks.store.scratch), MEDIA_TYPE)


@router.put("/{name}/import", status_code=204, responses=gives(), openapi_extra=takes(BINARY))
async def import_network(name: NetworkName, request: Request) -> None:
    """Create a network from an export, under a name that is free."""
    await networks_of(request).restore(name, request.stream())


@router.post("/{name}/retry", status_code=204, responses=gives())
async def retry_network(name: NetworkName, request: Request) -> None:
    """Load a network that has failed afresh, and replay its whole log."""
    await networks_of(request).retry(name)


@router.post("/{name}/skip", status_code=204, responses=gives())
async def skip_entry(name: NetworkName, request: Request) -> None:
    """Give up the log entry that a network failed on, and its samples, and replay the rest."""
    await networks_of(request).retry(name, skip=True)
