"""Estimates and history as CSV that is safe to open in a spreadsheet."""

import asyncio
import json
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from sensorfit.tables.results import estimate_rows, history_rows
from sensorfit.tables.spreadsheet import csv_lines
from sensorfit_service.api.estimates import At, Node, Nodes, estimates_of, history_of
from sensorfit_service.api.requests import PREFIX, NetworkName, networks_of
from sensorfit_service.api.schemas import gives

router = APIRouter(prefix=PREFIX, tags=["estimates"])

_GIVES_CSV = gives() | {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


def _download(file_name: str, rows: Iterable[Iterable[object]]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(csv_lines(rows), media_type="text/csv", headers=headers)


@router.get("/{name}/estimates.csv", response_class=Response, responses=_GIVES_CSV)
async def get_estimates_csv(name: NetworkName, request: Request, nodes: Nodes = None, at: At = None) -> Response:
    """A row for each node."""
    estimates, features = await estimates_of(networks_of(request)[name], nodes, None, at)
    return await asyncio.to_thread(
        lambda: _download(f"{name}-estimates.csv", estimate_rows(json.loads(estimates), features))
    )


@router.get("/{name}/history.csv", response_class=Response, responses=_GIVES_CSV)
async def get_history_csv(name: NetworkName, request: Request, node: Node = None) -> Response:
    """A row for each point of the history."""
    runner = networks_of(request)[name]
    columns = await history_of(runner, node)
    if node is not None:
        features = runner.engine.spec.layout().x
        columns |= {f"w_{feature}": w for feature, w in zip(features, columns.pop("w").T, strict=False)}
    return _download(f"{name}-history.csv", history_rows(columns))
