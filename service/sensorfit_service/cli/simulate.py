"""`sensorfit simulate`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sensorfit.protocol.errors import BadRequest, Conflict, Forbidden
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url
from sensorfit_service.cli.stopping import run_until_stopped

if TYPE_CHECKING:
    from sensorfit.simulators.gateways import Schedule
    from sensorfit.simulators.scenes import Scene


def simulate(
    scene: Annotated[
        Literal["case1", "case2", "air", "signals"],
        typer.Argument(help="The paper's two cases, a drifting fleet of air sensors, or mixed signals for iva."),
    ] = "case1",
    network: Annotated[
        str | None, typer.Option(help="The network to create or go on with. [default: the scene]")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Stop after this many. [default: never]")] = None,
    rate: Annotated[float | None, typer.Option(min=0, max=1e9, help="Rounds a second; 0 is flat out.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, max=100_000, help="How many nodes.")] = None,
    gateways: Annotated[int, typer.Option(min=1, max=500, help="Sockets, among which the nodes are shared.")] = 12,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the network and its samples.")] = 0,
    change_every: Annotated[int | None, typer.Option(min=1, help="Rounds between abrupt changes of the truth.")] = None,
    kind: Annotated[Literal["diffusion", "pooled"] | None, typer.Option(help="The estimator for a fleet.")] = None,
    step_size: Annotated[float | None, typer.Option(help="A fixed step for diffusion.")] = None,
    combination: Annotated[str | None, typer.Option(help="The combination rule for diffusion.")] = None,
    loss: Annotated[float | None, typer.Option(help="The share of samples that are lost.")] = None,
    link_loss: Annotated[float | None, typer.Option(help="The share of links between nodes that are down.")] = None,
    absence: Annotated[float | None, typer.Option(help="The share of the time for which a node is away.")] = None,
    colour: Annotated[float | None, typer.Option(help="The correlation of inputs from round to round.")] = None,
    drift: Annotated[float | None, typer.Option(help="The deviation of the true weights' step in a round.")] = None,
) -> None:
    """Feed a server from simulated gateways, and supply the truth so that its MSD is exact."""
    from sensorfit.simulators.gateways import Schedule
    from sensorfit.simulators.scenes import SignalScene, fleet_scene

    conditions = _given(loss=loss, link_loss=link_loss, absence=absence, colour=colour, drift=drift)
    fields = _given(kind=kind, step_size=step_size, combination=combination)
    played: Scene
    if scene == "signals":
        if unused := [*conditions, *fields]:
            raise BadRequest(f"--{unused[0].replace('_', '-')} is for a fleet, and does not apply to signals")
        played = SignalScene(seed=seed, **_given(nodes=nodes))
    else:
        try:
            played = fleet_scene(scene, nodes=nodes, seed=seed, conditions=conditions, **fields)
        except ValueError as error:
            raise BadRequest(str(error)) from None
    schedule = Schedule(played.rate if rate is None else rate, rounds, change_every)
    run_until_stopped(_feed(url, token, network or scene, played, schedule, gateways))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


async def _feed(url: str, token: str | None, name: str, scene: "Scene", schedule: "Schedule", gateways: int) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from sensorfit.client import AsyncClient
    from sensorfit.simulators.gateways import play

    async with AsyncClient(url, token) as client:
        try:
            network = await client.create(name, scene.spec)
        except Conflict:
            raise Conflict(f"network {name!r} exists with another spec; choose a new name with --network") from None
        except Forbidden:  # a token that may only write can still feed a network that exists
            if name not in [line["network"] for line in await client.networks()]:
                raise
            network = await client.network(name)
        until = f"for {schedule.rounds:,} rounds" if schedule.rounds else "until Ctrl-C"
        typer.echo(f"Feeding {len(scene.spec['nodes']):,} nodes to network {name!r} {until}.", err=True)
        console = Console(stderr=True)
        columns = ("rounds", BarColumn(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("", total=schedule.rounds)
            await play(network, scene, schedule, gateways, lambda done: bar.update(task, completed=done))
        estimates = await network.flush(fields=[])
    level = (estimates["msd"] or {}).get("db")
    msd = "is not known yet" if level is None else f"is {level:.1f} dB"
    typer.echo(f"Network {name!r} has learnt from {estimates['samples']:,} samples, and its MSD {msd}.")
