"""`sensorfit send`."""

from contextlib import ExitStack, closing
from typing import Annotated

import typer

from sensorfit.protocol.errors import BadRequest
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url
from sensorfit_service.cli.file_options import FileOptions, file_options


@file_options()
def send(
    options: FileOptions,
    network: Annotated[str, typer.Option(metavar="NAME", help="The network. It is created if there is none.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
    speed: Annotated[
        float | None, typer.Option(min=1e-6, max=1e12, help="Replay at this multiple of the recorded pace.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also send the rows that were sent before.")] = False,
) -> None:
    """Stream files to a server. Run it again to send what is left or new."""
    from sensorfit.blocking import Client
    from sensorfit.tables.replay import Replay
    from sensorfit_service.cli.destination import existing_network, open_ledger, prepare_network
    from sensorfit_service.cli.file_inputs import given_fields, implied_kind, read_files, with_features
    from sensorfit_service.cli.report import print_accounts, print_estimates, progress_bar

    given = given_fields(options)
    with Client(url, token) as client, ExitStack() as resources:
        existing = existing_network(client, network, given)
        given = given if existing else implied_kind(options) | given
        kind = existing.spec.kind if existing else given.get("kind")
        options = with_features(options, existing.spec) if existing and kind != "iva" else options
        with progress_bar() as progress:
            recording = read_files(options, kind == "iva", resources, progress, needs_target=kind is None)
        print_accounts(recording.accounts)
        if speed and not recording.ticks_per_second:
            raise BadRequest("--speed needs the recorded pace: name the time column with --time")
        destination, recording = prepare_network(client, network, existing, given, recording)
        with progress_bar() as progress, closing(open_ledger(client, url, network)) as ledger:
            account = Replay(recording, destination, ledger, speed).run(again, progress)
        print_accounts([account])
        print_estimates(destination.flush, destination.spec.layout().x, options)
