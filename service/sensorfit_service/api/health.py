"""Whether the server is alive, and whether it is ready."""

from fastapi import APIRouter, Request

from sensorfit.protocol.errors import Unavailable
from sensorfit_service.api.requests import networks_of
from sensorfit_service.api.schemas import gives

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", responses=gives())
async def readyz(request: Request) -> dict[str, str]:
    """Every network is loaded, any kind can be created without a wait for the compiler, and NATS, if used, answers."""
    if not request.app.state.ready.is_set():
        raise Unavailable("the kernels are being compiled, which happens once on a machine")
    networks_of(request).check_ready()
    return {"status": "ready"}
