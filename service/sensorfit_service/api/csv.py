"""Estimates and history as CSV that is safe to open in a spreadsheet."""

import asyncio
import json
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from sensorfit.tables.results import estimate_rows, history_rows
from sensorfit.tables.spreadsheet import csv_lines
from sensorfit_service.api.estimates import Nodes, selection
from sensorfit_service.api.requests import PREFIX, NetworkName, networks_of
from sensorfit_service.api.schemas import gives

router = APIRouter(prefix=PREFIX, tags=["estimates"])

_GIVES_CSV = gives() | {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


def _download(file_name: str, rows: Iterable[Iterable[object]]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(csv_lines(rows), media_type="text/csv", headers=headers)


@router.get("/{name}/estimates.csv", response_class=Response, responses=_GIVES_CSV)
async def get_estimates_csv(name: NetworkName, request: Request, nodes: Nodes = None) -> Response:
    """A row for each node."""
    select = selection(nodes, None)
    estimates, features = await networks_of(request)[name].read(
        lambda engine: (select(engine), engine.admission.layout.x)
    )
    return await asyncio.to_thread(
        lambda: _download(f"{name}-estimates.csv", estimate_rows(json.loads(estimates), features))
    )


@router.get("/{name}/history.csv", response_class=Response, responses=_GIVES_CSV)
async def get_history_csv(name: NetworkName, request: Request) -> Response:
    """A row for each point of the history."""
    columns = await networks_of(request)[name].read(lambda engine: engine.curves())
    return _download(f"{name}-history.csv", history_rows(columns))
