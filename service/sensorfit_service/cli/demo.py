"""`sensorfit demo`."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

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
    from sensorfit.simulators.gateways import Schedule, play
    from sensorfit.simulators.scenes import Scene, SignalScene, fleet_scene
    from sensorfit_service.runtime.warming import warming

    # Each truth jumps about twice a minute, and each memory is short enough to catch up well before the next.
    shows: dict[str, tuple[str, Scene, Schedule]] = {
        "paper": ("diffusion LMS, beside its theory", fleet_scene("case1"), Schedule(50, change_every=1000)),
        "air": ("air sensors in raw units", fleet_scene("air", memory=100), Schedule(30, change_every=900)),
        "air-pooled": (
            "the same, learning what they share",
            fleet_scene("air", "pooled", memory=100),
            Schedule(30, change_every=900),
        ),
        "heartbeat": ("mixed signals, separated", SignalScene(), Schedule(250, change_every=10_000, backlog=4500)),
    }
    typer.echo(f"The dashboard is at {url}/ and Ctrl-C stops the demo.")
    compiling = asyncio.get_running_loop().call_later(
        _WARM_START_SECONDS,
        typer.echo,
        "Compiling the estimators, which only a first run does. Each network appears as soon as its kind is ready.",
    )

    async def show(network: AsyncNetwork, scene: Scene, schedule: Schedule) -> None:
        try:
            await play(network, scene, schedule, gateways=2)
        except SensorfitError as error:  # the viewer may delete a network, and the others go on
            typer.echo(f"No longer feeding {network.name}: {error}", err=True)

    async with AsyncClient(url, DEFAULTS.admin_token) as client, asyncio.TaskGroup() as playing:
        for name, (about, scene, schedule) in shows.items():
            # Not in the request, which a slow machine could time out and Ctrl-C would have to cut short.
            await asyncio.shield(asyncio.wrap_future(warming(scene.spec["kind"])))
            playing.create_task(show(await client.create(name, scene.spec), scene, schedule))
            typer.echo(f"  {url}/#/{name:<12}{about}")
        compiling.cancel()
        typer.echo("Every half minute or so their truth jumps: watch the MSD recover.")
        await asyncio.Future()  # until the server stops
