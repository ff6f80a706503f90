"""The answers to readings, from any cursor: by the page, as CSV, and as they come."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response, WebSocket

from sensorfit.tables.spreadsheet import csv_lines
from sensorfit_service.api.downloads import download
from sensorfit_service.api.estimates import Nodes, Since, Until, named
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, networks_of
from sensorfit_service.api.schemas import gives
from sensorfit_service.api.sockets import publish
from sensorfit_service.engine.record.readings import Readings
from sensorfit_service.engine.reports import to_json
from sensorfit_service.runtime.fanout import Backlog
from sensorfit_service.runtime.runner import Runner

PAGE_ROWS = 10_000
MAX_PAGE_ROWS = 100_000
MESSAGE_BYTES = 100_000
"""Of kept rows in one message, whose text is then under the 1 MiB that websocket libraries take by default."""

router = APIRouter(prefix=PREFIX, tags=["estimates"])

Cursor = Annotated[int, Query(ge=0, lt=2**63, description="Only the answers after this cursor.")]
Rows = Annotated[int | None, Query(ge=1, le=MAX_PAGE_ROWS)]

_ENDS = ("next", "last", "gap")
_GIVES_CSV = gives() | {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


async def _kept(runner: Runner, after: int) -> Readings:
    kept = await runner.read(lambda engine: engine.record.answers(), brief=True)
    if after > kept.count and runner.failed:  # it has gone back to its snapshot, and the cursor may well be right
        raise runner.failed.with_traceback(None)
    return kept


@router.get("/{name}/outputs", responses=gives())
async def get_outputs(
    name: NetworkName,
    request: Request,
    after: Cursor = 0,
    nodes: Nodes = None,
    since: Since = None,
    until: Until = None,
    limit: Rows = None,
    last: Rows = None,
) -> Response:
    """A page of kept answers, or the `last` so many. The websocket at this address goes on as new ones come."""
    runner = networks_of(request)[name]
    kept = await _kept(runner, after)
    page = partial(kept.page, after, last or limit or PAGE_ROWS, named(runner.engine, nodes), since, until, bool(last))
    return Json(await asyncio.to_thread(lambda: to_json(page())))


@router.get("/{name}/outputs.csv", response_class=Response, responses=_GIVES_CSV)
async def get_outputs_csv(
    name: NetworkName,
    request: Request,
    after: Cursor = 0,
    nodes: Nodes = None,
    since: Since = None,
    until: Until = None,
) -> Response:
    """A row for each kept answer. The header `Sensorfit-Gap` says how many before the first are no longer kept."""
    runner = networks_of(request)[name]
    kept = await _kept(runner, after)
    page = partial(kept.page, limit=PAGE_ROWS, nodes=named(runner.engine, nodes), since=since, until=until)
    first = await asyncio.to_thread(page, after)

    async def lines() -> AsyncGenerator[bytes]:
        rows, header = first, None
        while True:
            columns = dict(_flat(rows))
            if header != list(columns) and (len(rows["cursor"]) or (header is None and rows["next"] == kept.count)):
                yield csv_lines([header := list(columns)]).encode()  # again, where the number of signals has changed
            yield (await asyncio.to_thread(csv_lines, zip(*columns.values(), strict=True))).encode()
            if rows["next"] >= kept.count:
                return
            rows = await asyncio.to_thread(page, rows["next"])

    response = await download(lines(), "text/csv", f"{name}-outputs.csv")
    if "gap" in first:
        response.headers["Sensorfit-Gap"] = str(first["gap"])
    return response


def _flat(page: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """A column for each signal, and one of ids whether or not there are any."""
    for name, column in page.items():
        if np.ndim(column) == 2:
            yield from ((f"{name}_{index}", signal) for index, signal in enumerate(column.T.tolist()))
        elif name not in (*_ENDS, "id"):
            yield name, np.asarray(column).tolist()
    yield "id", list(page.get("id", [None] * len(page["cursor"])))


@router.websocket("/{name}/outputs")
async def stream_outputs(
    name: NetworkName,
    websocket: WebSocket,
    after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    live: bool = False,
) -> None:
    runner = networks_of(websocket)[name]
    with runner.fanout.outputs() as backlog:  # first, so that whatever `kept` lacks is in it
        kept = await _kept(runner, after or 0)
        cursor = kept.count if after is None else after
        if cursor > kept.count:
            kept.page(cursor)  # refuses
        messages = _follow(runner, backlog, kept, cursor, live or after is None)
        await publish(websocket, messages, {"sensorfit-cursor": str(cursor)})


async def _follow(runner: Runner, backlog: Backlog, kept: Readings, cursor: int, live: bool) -> AsyncGenerator[str]:
    """Each answer after the cursor once, from the record while the reader is behind. `live` adds uncounted rows."""
    while True:
        while cursor < kept.count:
            page = await asyncio.to_thread(kept.page, cursor, max(1, MESSAGE_BYTES // kept.tail.itemsize))
            cursor = page["next"]
            if "gap" in page:
                yield f'{{"gap":{page["gap"]}}}'
            if len(page["cursor"]):
                yield to_json({name: page[name] for name in page if name not in (*_ENDS, "time")}).decode()
        while message := await backlog.next():
            if message.cursors is None:
                if live:
                    yield message.text
            elif message.cursors.start > cursor:
                cursor = message.cursors[-1]
                yield message.text
        if (gap := backlog.resume()) and live:
            yield f'{{"gap":{gap}}}'
        kept = await _kept(runner, cursor)
