"""`sensorfit watch`."""

import sys
from typing import Annotated

import typer

from sensorfit.protocol.errors import BadRequest
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url
from sensorfit_service.cli.stopping import run_until_stopped


def watch(
    network: Annotated[str | None, typer.Argument(help="The network to follow. Without it, all are listed.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    node: Annotated[list[str] | None, typer.Option(help="Only this node; repeat for more.")] = None,
    interval: Annotated[float, typer.Option(min=0.01, max=86400, help="The least seconds between updates.")] = 0.5,
    json: Annotated[bool, typer.Option("--json", help="Print JSON lines, as it does when piped.")] = False,
) -> None:
    """Follow a network's estimates live in the terminal, or as JSON lines when piped."""
    if node and network is None:
        raise BadRequest("--node needs a network, as in: sensorfit watch air --node a")

    from sensorfit_service.cli.watching.following import print_lines, show_screen

    follow = show_screen if sys.stdout.isatty() and not json else print_lines
    run_until_stopped(follow(url, token, network, node, interval))
