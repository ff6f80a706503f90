"""Reading a network: estimates, history, predictions and outputs."""

import time
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, WebSocket

from sensorfit.protocol.messages import Batch, Sample
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, networks_of, read_body
from sensorfit_service.api.schemas import Estimates, History, Predictions, gives, json_of, takes
from sensorfit_service.api.sockets import publish
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.reports import to_json
from sensorfit_service.engine.requests import predict

router = APIRouter(prefix=PREFIX, tags=["estimates"])

Nodes = Annotated[list[str] | None, Query(description="Only these nodes: repeated, or with commas. Empty for none.")]
Fields = Annotated[list[str] | None, Query(description="Only these fields of each node, given likewise.")]
Interval = Annotated[float, Query(ge=0, le=86400, description="The least seconds between two messages.")]


def selection(nodes: list[str] | None, fields: list[str] | None) -> Callable[[Engine], bytes]:
    def render(engine: Engine) -> bytes:
        known = engine.admission.roster.row  # a node's own name may hold a comma
        names = nodes and [name for item in nodes for name in ([item] if item in known else item.split(",")) if name]
        return engine.estimates(names, fields and ",".join(fields).split(","))

    return render


@router.get("/{name}/estimates", responses=gives(Estimates))
async def get_estimates(name: NetworkName, request: Request, nodes: Nodes = None, fields: Fields = None) -> Response:
    """The current estimates. The websocket at this address sends them on every change, paced by `interval`."""
    return Json(await networks_of(request)[name].read(selection(nodes, fields)))


@router.post("/{name}/flush", responses=gives(Estimates))
async def flush(name: NetworkName, request: Request, nodes: Nodes = None, fields: Fields = None) -> Response:
    """Close the rounds that wait, and return the estimates once all that was acked is applied."""
    runner = networks_of(request)[name]
    await runner.write(Engine.flushing)
    return Json(await runner.read(selection(nodes, fields)))


@router.get("/{name}/history", responses=gives(History))
async def get_history(name: NetworkName, request: Request) -> Response:
    """The running MSD and MSE by round, from the first."""
    return Json(await networks_of(request)[name].read(lambda engine: to_json(engine.curves())))


@router.post(
    "/{name}/predict",
    responses=gives(Predictions),
    openapi_extra=takes(json_of(Batch, Sample, examples=[{"samples": [{"node": "a", "x": [10.6, 62.2, 27.6]}]}])),
)
async def post_predict(name: NetworkName, request: Request) -> Response:
    """Predict without storing or changing anything. The websocket at `/outputs` answers the stream's own samples."""
    body = await read_body(request)
    return Json(await networks_of(request)[name].read(lambda engine: predict(engine, body)))


@router.websocket("/{name}/estimates")
async def stream_estimates(
    name: NetworkName, websocket: WebSocket, nodes: Nodes = None, fields: Fields = None, interval: Interval = 0
) -> None:
    runner, select = networks_of(websocket)[name], selection(nodes, fields)

    def render(engine: Engine) -> tuple[str, float]:
        started = time.thread_time()
        return select(engine).decode(), time.thread_time() - started

    await publish(websocket, runner.fanout.estimates(repr((nodes, fields)), lambda: runner.read(render), interval))


@router.websocket("/{name}/outputs")
async def stream_outputs(name: NetworkName, websocket: WebSocket) -> None:
    with networks_of(websocket)[name].fanout.outputs() as messages:  # before the handshake ends, so nothing is missed
        await publish(websocket, messages)
