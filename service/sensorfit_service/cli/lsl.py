"""`sensorfit bridge lsl`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url
from sensorfit_service.cli.file_options import FileOptions
from sensorfit_service.cli.stopping import run_until_stopped

Names = list[str] | None


def lsl(
    network: Annotated[str, typer.Option(metavar="NAME", help="The iva network. It is created if missing.")],
    stream: Annotated[Names, typer.Option(metavar="NAME", help="A stream, which is a node; repeat for more.")] = None,
    kind: Annotated[
        str, typer.Option("--type", metavar="TYPE", help="Without --stream, take all of this type.")
    ] = "EEG",
    x: Annotated[Names, typer.Option(metavar="CHANNEL", help="A channel to clean. [default: all]")] = None,
    d: Annotated[Names, typer.Option(metavar="CHANNEL", help="A channel that shows what to remove.")] = None,
    settings: Annotated[Names, typer.Option("--set", metavar="FIELD=VALUE", help="A field of the spec.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to look for the streams.")] = 30,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Clean Lab Streaming Layer streams live, and publish each as NAME-cleaned with its time stamps."""
    if not find_spec("pylsl"):
        raise SensorfitError("this needs pylsl: install sensorfit with the extra, as in pip install '.[lsl]'")
    import logging

    from sensorfit import AsyncClient, Client
    from sensorfit.bridges.lsl import carry, find_sources, spec_for
    from sensorfit_service.cli.destination import existing_network
    from sensorfit_service.cli.file_inputs import given_fields

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sensorfit").setLevel(logging.INFO)
    given, sources = given_fields(FileOptions([], settings=settings)), find_sources(stream or [], kind, wait)
    spec = spec_for(sources, x or [], d or [])
    named = {field: spec[field] for field, asked in (("channels", x), ("references", d)) if asked}
    with Client(url, token) as client:
        if not existing_network(client, network, named | given):
            client.create(network, spec | given)

    async def run() -> None:
        async with AsyncClient(url, token) as client:
            await carry(await client.network(network), sources)

    run_until_stopped(run())
