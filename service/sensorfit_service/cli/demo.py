"""`sensorfit demo`."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.cli.serve import DEFAULTS, Host, Port
from sensorfit_service.settings import Settings

_WARM_START_SECONDS = 3


def demo(host: Host = DEFAULTS.host, port: Port = DEFAULTS.port) -> None:
    """Run a server with simulated networks of every kind, to watch on its dashboard. Nothing is kept."""
    from sensorfit_service.server import run

    logging.disable(logging.INFO)  # it would bury the dashboard's address
    scratch = TemporaryDirectory(prefix="sensorfit-demo-")
    with scratch as folder:
        run(Settings(host=host, port=port, data=Path(folder)), _feed, scratch.cleanup)


async def _feed(url: str) -> None:
    import asyncio

    from sensorfit.client import AsyncClient, AsyncNetwork
    from sensorfit.simulators import field
    from sensorfit.simulators.gateways import Schedule, play
    from sensorfit.simulators.headset import HeadsetScene
    from sensorfit.simulators.scenes import Scene, SignalScene, fleet_scene
    from sensorfit_service.runtime.warming import warming

    async def compiled(spec: dict[str, Any]) -> None:
        # Not in the request, which a slow machine could time out and Ctrl-C would have to cut short.
        await asyncio.shield(asyncio.wrap_future(warming(spec["kind"])))

    async def show(
        name: str, about: str, spec: dict[str, Any], feed: Callable[[AsyncNetwork], Awaitable[None]]
    ) -> None:
        await compiled(spec)
        network = await client.create(name, spec)
        compiling.cancel()
        typer.echo(f"  {url}/#/{name:<11}{about}")
        try:
            await feed(network)
        except SensorfitError as error:  # the viewer may delete a network, and the others go on
            typer.echo(f"No longer feeding {name}: {error}", err=True)

    typer.echo(f"The dashboard is at {url}/ and Ctrl-C stops the demo.")
    compiling = asyncio.get_running_loop().call_later(
        _WARM_START_SECONDS,
        typer.echo,
        "Compiling the estimators, which only a first run does. Each network appears as soon as its kind is ready.",
    )
    scenes: dict[str, tuple[str, Scene, Schedule]] = {
        "paper": ("diffusion LMS beside its theory", fleet_scene("case1"), Schedule(50, change_every=1000)),
        "headset": ("EEG, with the blinks found and removed", HeadsetScene(), Schedule(250, backlog=7500)),
        "heartbeat": ("mixed signals, separated", SignalScene(sample_rate=250), Schedule(250, backlog=4500)),
    }
    async with AsyncClient(url, DEFAULTS.admin_token) as client, asyncio.TaskGroup() as playing:
        about = "air sensors in the field: one sticks, one goes silent, and both are mended"
        playing.create_task(show("air", about, field.SPEC, partial(field.play_field, hours_per_second=4)))
        await compiled(field.SPEC)  # before the others are asked for, which would take its share of the cores
        for name, (about, scene, schedule) in scenes.items():
            playing.create_task(show(name, about, scene.spec, partial(play, scene=scene, schedule=schedule)))
        await asyncio.Future()  # until the server stops
