"""Reading a network: estimates, history, labels and predictions."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response, WebSocket

from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.messages import Batch, Sample
from sensorfit.protocol.times import parse_time
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, networks_of, read_body
from sensorfit_service.api.schemas import Calibrations, Estimates, History, Labels, Predictions, gives, json_of, takes
from sensorfit_service.api.sockets import publish
from sensorfit_service.engine import past
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.reports import to_json
from sensorfit_service.engine.requests import predict
from sensorfit_service.runtime.runner import Runner

router = APIRouter(prefix=PREFIX, tags=["estimates"])

T = TypeVar("T")

_LOOKING_BACK = ThreadPoolExecutor(2, thread_name_prefix="record")
"""Few, since each may hold a second estimator."""

Nodes = Annotated[list[str] | None, Query(description="Only these nodes: repeated, or with commas. Empty for none.")]
Fields = Annotated[list[str] | None, Query(description="Only these fields of each node, given likewise.")]
Interval = Annotated[float, Query(ge=0, le=86400, description="The least seconds between two messages.")]
At = Annotated[str | None, Query(description="The calibration in force then: ISO 8601, or a count since 1970.")]
Node = Annotated[str | None, Query(description="This node's calibration over time, in place of the figures.")]
Since = Annotated[int | None, Query(alias="from", gt=-(2**63), lt=2**63, description="The first tick.")]
Until = Annotated[int | None, Query(alias="to", gt=-(2**63), lt=2**63, description="The tick after the last.")]
Last = Annotated[int, Query(ge=1, le=100_000, description="How many of the newest.")]


def named(engine: Engine, nodes: list[str] | None) -> list[str] | None:
    known = engine.admission.roster.row  # a node's own name may hold a comma
    return nodes and [name for item in nodes for name in ([item] if item in known else item.split(",")) if name]


def selection(nodes: list[str] | None, fields: list[str] | None) -> Callable[[Engine], bytes]:
    return lambda engine: engine.estimates(named(engine, nodes), fields and ",".join(fields).split(","))


async def estimates_of(
    runner: Runner, nodes: list[str] | None, fields: list[str] | None, at: str | None
) -> tuple[bytes, tuple[str, ...]]:
    """As JSON, with the names of the features that they are in."""
    if at is None:
        return await runner.read(lambda engine: (selection(nodes, fields)(engine), engine.admission.layout.x))
    try:
        then, _ = parse_time(at.replace(" ", "+") if "T" in at else at)  # a bare + arrives as a space
    except ValueError as error:
        raise BadRequest(f"at: {error}") from None
    wanted = fields and ",".join(fields).split(",")
    return await _from_the_record(runner, lambda engine: past.estimates_at(engine, then, named(engine, nodes), wanted))


async def history_of(runner: Runner, node: str | None) -> dict[str, Any]:
    if node is None:
        return await runner.read(Engine.curves)
    return await _from_the_record(runner, lambda engine: past.calibrations(engine, node))


async def _from_the_record(runner: Runner, ask: Callable[[Engine], Callable[[], T]]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_LOOKING_BACK, await runner.read(ask))


@router.get("/{name}/estimates", responses=gives(Estimates))
async def get_estimates(
    name: NetworkName, request: Request, nodes: Nodes = None, fields: Fields = None, at: At = None
) -> Response:
    """The current estimates. The websocket at this address sends them on every change, paced by `interval`."""
    return Json((await estimates_of(networks_of(request)[name], nodes, fields, at))[0])


@router.post("/{name}/flush", responses=gives(Estimates))
async def flush(name: NetworkName, request: Request, nodes: Nodes = None, fields: Fields = None) -> Response:
    """Close the rounds that wait, and return the estimates once all that was acked is applied."""
    runner = networks_of(request)[name]
    await runner.write(Engine.flushing)
    await runner.relearn()
    return Json(await runner.read(selection(nodes, fields)))


@router.get("/{name}/history", responses=gives(History, Calibrations))
async def get_history(name: NetworkName, request: Request, node: Node = None) -> Response:
    """The running figures by round and time, from the first."""
    return Json(to_json(await history_of(networks_of(request)[name], node)))


@router.get("/{name}/labels", responses=gives(Labels))
async def get_labels(
    name: NetworkName,
    request: Request,
    nodes: Nodes = None,
    since: Since = None,
    until: Until = None,
    last: Last = 1000,
) -> Response:
    """The kept labels as they stand after corrections, with the mean readings that references labelled."""
    runner = networks_of(request)[name]
    found = await _from_the_record(runner, lambda engine: past.labels(engine, named(engine, nodes), since, until, last))
    return Json(await runner.read(lambda engine: to_json(past.with_values(engine, found))))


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

    rendering = partial(runner.read, render, brief=True)
    await publish(websocket, runner.fanout.estimates(repr((nodes, fields)), rendering, interval))
