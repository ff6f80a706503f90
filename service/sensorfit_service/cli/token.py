"""`sensorfit token`. It works on the table of tokens itself, whether or not a server is running."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, TypeVar

import typer

from sensorfit.protocol.errors import NotFound
from sensorfit.protocol.limits import MAX_NAME_LENGTH, NETWORK_NAME
from sensorfit_service.access.tokens import Right, TokenTable, digest, new_token
from sensorfit_service.cli.groups import with_group
from sensorfit_service.cli.serve import Place

T = TypeVar("T")

token = typer.Typer(name="token", help="Make, list and revoke access tokens.", no_args_is_help=True)


def _on_table(place: Place, work: Callable[[TokenTable], Awaitable[T]]) -> T:
    import asyncio

    from sensorfit_service.access.sqlite import SqliteTokens

    async def run() -> T:
        if not place.cluster:
            return await work(SqliteTokens(place.data))
        from sensorfit_service.cluster.tokens import cluster_tokens  # it needs an extra

        async with cluster_tokens(place.cluster) as table:
            return await work(table)

    return asyncio.run(run())


@token.command()
@with_group(Place)
def create(
    place: Place,
    right: Annotated[Right, typer.Option(help="`write` includes `read`, and `admin` includes both.")],
    network: Annotated[str | None, typer.Option(help="The only network that it is for. Otherwise, all.")] = None,
    label: Annotated[str, typer.Option(help="Who holds it, for `token list`.")] = "",
) -> None:
    """Make a token and print it, this once. From the first token on, every caller of the server needs one."""
    if network is not None and not re.fullmatch(NETWORK_NAME, network):
        raise typer.BadParameter("a name is up to 128 letters, digits, '_', '-' and '.'", param_hint="--network")
    if len(label) > MAX_NAME_LENGTH or not label.isprintable():
        raise typer.BadParameter(f"a label is up to {MAX_NAME_LENGTH} printable characters", param_hint="--label")
    made, secret = new_token(right, network, label)
    _on_table(place, lambda table: table.put(made))
    typer.echo(f"Made token {made.id}: {right} for {network or 'all networks'}. It cannot be shown again.", err=True)
    typer.echo(secret)


@token.command("list")
@with_group(Place)
def list_tokens(place: Place) -> None:
    """Show every token, without its secret."""
    rows = [("ID", "RIGHT", "NETWORK", "CREATED", "STATE", "LABEL")]
    for one in _on_table(place, lambda table: table.tokens()):
        state = "revoked" if one.revoked else "valid"
        rows.append((one.id, one.right, one.network or "(all)", one.created, state, one.label))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@token.command()
@with_group(Place)
def revoke(
    place: Place,
    which: Annotated[str, typer.Argument(metavar="ID", help="The token's id, or the token itself.")],
) -> None:
    """Revoke a token. Within a second a running server refuses it and closes its sockets."""

    async def work(table: TokenTable) -> str:
        for one in await table.tokens():
            if which == one.id or (which.isascii() and digest(which) == one.digest):
                await table.put(replace(one, revoked=True))
                return one.id
        raise NotFound("there is no such token; `sensorfit token list` shows their ids")

    typer.echo(f"Revoked token {_on_table(place, work)}.")
