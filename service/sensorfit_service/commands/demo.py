"""`sensorfit demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.commands.serve import DEFAULTS, Host, Port
from sensorfit_service.settings import Settings

_WARM_START_SECONDS = 4


def demo(host: Host = DEFAULTS.host, port: Port = DEFAULTS.port) -> None:
    """Run a server with simulated networks of every kind, to watch on its dashboard. Nothing is kept."""
    from sensorfit_service.server import run

    scratch = TemporaryDirectory(prefix="sensorfit-demo-")
    with scratch as folder:
        run(Settings(host=host, port=port, data=Path(folder)), _feed, scratch.cleanup)


async def _feed(url: str) -> None:
    import asyncio

    from sensorfit.client import AsyncClient, AsyncNetwork
    from sensorfit.simulators.gateways import Schedule, play
    from sensorfit.simulators.scenes import Scene, SignalScene, fleet_scene

    # Each truth jumps about twice a minute, and each memory is short enough to catch up well before the next.
    shows: dict[str, tuple[Scene, Schedule]] = {
        "paper": (fleet_scene("case1"), Schedule(50, change_every=1000)),
        "air": (fleet_scene("air", memory=100), Schedule(30, change_every=900)),
        "air-pooled": (fleet_scene("air", "pooled", memory=100), Schedule(30, change_every=900)),
        "heartbeat": (SignalScene(), Schedule(250, change_every=10_000, backlog=4500)),
    }
    typer.echo(f"The dashboard is at {url}/ and Ctrl-C stops the demo.")
    compiling = asyncio.get_running_loop().call_later(
        _WARM_START_SECONDS,
        typer.echo,
        "Compiling the kernels, which only a first run does. Networks appear one by one.",
    )

    async def show(network: AsyncNetwork, scene: Scene, schedule: Schedule) -> None:
        try:
            await play(network, scene, schedule, gateways=2)
        except SensorfitError as error:  # the viewer may delete a network, and the others go on
            typer.echo(f"No longer feeding {network.name}: {error}", err=True)

    async with AsyncClient(url, DEFAULTS.admin_token) as client, asyncio.TaskGroup() as playing:
        for name, (scene, schedule) in shows.items():
            playing.create_task(show(await client.create(name, scene.spec), scene, schedule))
        compiling.cancel()
        typer.echo(f"Feeding {', '.join(shows)}. Every half minute or so their truth jumps: watch the MSD recover.")
        await asyncio.Future()  # until the server stops
