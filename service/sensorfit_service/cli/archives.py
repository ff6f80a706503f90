"""`sensorfit backup`, `restore`, `export` and `import`, all on a running server."""

import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated

import typer

from sensorfit.protocol.errors import Conflict, NetworkFailed, NotFound, SensorfitError
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url

Network = Annotated[str, typer.Argument(help="The network's name.")]
Source = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
Target = Annotated[Path, typer.Argument(dir_okay=False)]

SUFFIX = ".sensorfit"


def export(
    network: Network,
    file: Target,
    record: Annotated[bool, typer.Option("--record", help="Include its kept samples and answers.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Write one network to a file."""
    from sensorfit import Client
    from sensorfit.tables.outputs import created

    with Client(url, token) as client, created(file) as stored:
        client.network(network).export_to(stored, record=record)
    typer.echo(f"exported {network} to {file}")


def import_(network: Network, file: Source, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Create a network from an exported file."""
    from sensorfit import Client

    with Client(url, token) as client, file.open("rb") as stored:
        client.restore(network, stored)
    typer.echo(f"imported {network}")


def backup(file: Target, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Write every network, with its kept samples and answers, to a zip file."""
    from sensorfit import Client
    from sensorfit.tables.outputs import created

    left_out = []
    with Client(url, token) as client, created(file) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name in (line["network"] for line in client.networks()):
            try:
                with TemporaryFile(dir=file.parent) as part:  # a member that breaks off could not be taken out again
                    client.network(name).export_to(part, record=True)
                    part.seek(0)
                    with archive.open(name + SUFFIX, "w", force_zip64=True) as member:
                        shutil.copyfileobj(part, member)
            except NotFound:
                typer.echo(f"left out {name}, which was deleted meanwhile", err=True)
            except NetworkFailed as error:
                left_out.append(str(error))
        count = len(archive.namelist())
    typer.echo(f"backed up {count} networks to {file}")
    if left_out:
        raise SensorfitError(f"the backup is not complete: {'; '.join(left_out)}")


def restore(file: Source, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Create the networks of a backup. One that exists already is left as it is."""
    from sensorfit import Client

    existing = []
    try:
        with Client(url, token) as client, zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                name = member.removesuffix(SUFFIX)
                try:
                    with archive.open(member) as stored:
                        client.restore(name, stored)
                    typer.echo(f"restored {name}")
                except Conflict:
                    existing.append(name)
    except zipfile.BadZipFile as error:
        raise SensorfitError(f"{file} is not a whole backup: {error}") from None
    if existing:
        raise SensorfitError(f"left as they are, since they exist: {', '.join(existing)}; delete one to restore it")
