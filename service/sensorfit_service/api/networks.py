"""Creating, listing, changing and deleting networks."""

import asyncio
from functools import partial

from fastapi import APIRouter, Request, Response

from sensorfit.protocol.changes import Changes, Retraction, Truth
from sensorfit.protocol.specs import KINDS, parse_spec
from sensorfit_service.access.guard import may_see
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, as_model, as_object, networks_of, read_body
from sensorfit_service.api.schemas import Listing, Withdrawn, gives, json_of, takes
from sensorfit_service.engine.entries import Retracted
from sensorfit_service.engine.network import Engine, wall_clock
from sensorfit_service.engine.reports import to_json
from sensorfit_service.engine.requests import plan_change, plan_retraction, plan_truth

MAX_SPEC_BYTES = 64 * 2**20
"""Of a spec, a change or a truth, which unlike samples cannot be split."""

router = APIRouter(prefix=PREFIX, tags=["networks"])

_SPECS = tuple(KINDS.values())
_EXAMPLES = [
    {"kind": "diffusion", "nodes": ["a", "b", "c"], "features": ["pm", "rh", "temp"], "shared": "all"},
    {"kind": "pooled", "features": ["pm", "rh", "temp"]},
    {"kind": "iva", "nodes": ["left", "right"], "channels": 8, "references": ["eog"]},
]


def _spec_json(engine: Engine) -> str:
    return engine.spec.model_dump_json()


@router.get("", responses=gives(Listing))
async def list_networks(request: Request) -> Response:
    """Every network that the token covers, with its size and running figures."""
    lines = await networks_of(request).listing()
    token, visible = request.state.token, [line for line in lines if may_see(request, line["network"])]
    access = {"right": token.right, "network": token.network}
    return Json(to_json({"networks": visible, "now": wall_clock(), "access": access}))


@router.put(
    "/{name}",
    responses=gives(*_SPECS, statuses=(200, 201)),
    openapi_extra=takes(json_of(*_SPECS, examples=_EXAMPLES)),
)
async def create_network(name: NetworkName, request: Request) -> Response:
    """Create a network. The spec that it was created with is a no-op; another one is a 409."""
    body = await read_body(request, MAX_SPEC_BYTES)
    networks = networks_of(request)
    created = await networks.create(name, await asyncio.to_thread(lambda: parse_spec(as_object(body))))
    return Json(await networks[name].read(_spec_json), status_code=201 if created else 200)


@router.get("/{name}", responses=gives(*_SPECS))
async def get_spec(name: NetworkName, request: Request) -> Response:
    """The spec as it stands, with its defaults filled in."""
    return Json(await networks_of(request)[name].read(_spec_json))


@router.patch("/{name}", responses=gives(*_SPECS), openapi_extra=takes(json_of(Changes)))
async def change_network(name: NetworkName, request: Request) -> Response:
    """Change a running network. Nothing else that it has learnt is lost."""
    networks = networks_of(request)
    changes = await asyncio.to_thread(as_model, Changes, await read_body(request, MAX_SPEC_BYTES))
    await networks[name].write(lambda engine: plan_change(engine, changes, partial(networks.budget.check, name)))
    return Json(await networks[name].read(_spec_json))


@router.delete("/{name}", status_code=204, responses=gives())
async def delete_network(name: NetworkName, request: Request) -> None:
    """Remove a network and all that is stored of it."""
    await networks_of(request).delete(name)


@router.post("/{name}/retract", responses=gives(Withdrawn), openapi_extra=takes(json_of(Retraction)))
async def retract(name: NetworkName, request: Request) -> Response:
    """Learn again without the labels in a span of ticks, while samples keep coming. `flush` waits for it."""
    retraction = await asyncio.to_thread(as_model, Retraction, await read_body(request, MAX_SPEC_BYTES))
    entry = Retracted(0, 0, None)

    def plan(engine: Engine) -> Retracted:
        nonlocal entry
        return (entry := plan_retraction(engine, retraction))

    await networks_of(request)[name].write(plan)
    return Json(to_json({"retracted": entry.withdrawn}))


@router.put("/{name}/truth", status_code=204, responses=gives(), openapi_extra=takes(json_of(Truth)))
async def put_truth(name: NetworkName, request: Request) -> None:
    """Supply the true values, which make MSD exact. The estimator never learns from them."""
    truth = await asyncio.to_thread(as_model, Truth, await read_body(request, MAX_SPEC_BYTES))
    await networks_of(request)[name].write(lambda engine: plan_truth(engine, truth))
