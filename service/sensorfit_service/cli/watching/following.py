"""Following a server through its restarts, into JSON lines or onto a screen."""

import asyncio
import json
import math
import sys
import time
from collections.abc import AsyncIterator, Sequence

from rich.console import Console
from rich.live import Live

from sensorfit.client import AsyncClient, Json
from sensorfit.protocol.errors import SensorfitError, Unavailable
from sensorfit_service.cli.watching.screen import NODE_FIELDS, Screen

_REDRAW_SECONDS = 0.25
_SILENT_SECONDS = 10


async def print_lines(
    url: str, token: str | None, network: str | None, nodes: Sequence[str] | None, interval: float
) -> None:
    """A line for each change: the estimates object, or without a network the list of networks."""
    async with AsyncClient(url, token, retry_for=math.inf) as client:
        if network is not None:
            async with (await client.network(network)).watch(nodes, interval=interval) as updates:
                async for estimates in updates:
                    print(json.dumps(estimates), flush=True)
            return
        last: object = None
        async for listing in _listings(client, interval):
            if isinstance(listing, list) and listing != last:
                print(json.dumps({"networks": listing}), flush=True)
            elif isinstance(listing, SensorfitError) and isinstance(last, list):
                print(f"{listing}; trying again", file=sys.stderr)
            last = listing


async def show_screen(
    url: str, token: str | None, network: str | None, nodes: Sequence[str] | None, interval: float
) -> None:
    screen = Screen(network)

    async def follow_listing() -> None:
        async for listing in _listings(client, max(interval, 1) if network else interval):
            screen.take_listing(listing, time.monotonic())

    async def follow_estimates(name: str) -> None:
        version = None
        async with (await client.network(name)).watch(nodes, NODE_FIELDS, interval) as updates:
            async for estimates in updates:
                if version != (version := (estimates["id"], estimates["revision"])):
                    opened = await client.network(name)
                    screen.take_start(opened.spec.layout(), await opened.history())
                screen.take_estimates(estimates)

    async def draw() -> None:
        with Live(console=(console := Console()), auto_refresh=False, vertical_overflow="crop") as live:
            while True:
                live.update(screen.render(console.width, console.height, time.monotonic()), refresh=True)
                await asyncio.sleep(_REDRAW_SECONDS)

    async with AsyncClient(url, token, retry_for=math.inf) as client:
        # Not a TaskGroup, which would hide the error that ends the watch inside an ExceptionGroup.
        await asyncio.gather(follow_listing(), draw(), *([] if network is None else [follow_estimates(network)]))


async def _listings(client: AsyncClient, interval: float) -> AsyncIterator[list[Json] | SensorfitError]:
    """The networks again and again, or why the server is away. One that is away from the start is an error."""
    yield await client.networks()
    while True:
        await asyncio.sleep(interval)
        try:
            yield await asyncio.wait_for(client.networks(), _SILENT_SECONDS)
        except TimeoutError:
            yield Unavailable(f"the server has not answered for {_SILENT_SECONDS} s")
        except SensorfitError as error:
            if not error.retryable:
                raise
            yield error
