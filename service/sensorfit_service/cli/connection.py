"""The options of every command that talks to a server."""

from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:8000"

Url = Annotated[str, typer.Option(envvar="SENSORFIT_URL", help="The server's address, or several with commas.")]
Token = Annotated[str | None, typer.Option(envvar="SENSORFIT_TOKEN", help="An access token, if the server needs one.")]
