"""The command line, with the commands that need only a client."""

import sys
from typing import Annotated

import typer

from sensorfit.commands.archives import backup, export, import_, restore
from sensorfit.commands.bridge import bridge
from sensorfit.commands.experiment import experiment
from sensorfit.commands.send import send
from sensorfit.commands.simulate import simulate
from sensorfit.commands.watch import watch
from sensorfit.protocol.errors import SensorfitError

app = typer.Typer(
    name="sensorfit",
    help="Streaming estimation for sensor networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, tokens among them
    rich_markup_mode=None,  # importing rich would double the time to `--help`
)
app.command()(send)
app.command()(simulate)
app.command()(watch)
app.command()(experiment)
app.add_typer(bridge)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"sensorfit {version('sensorfit')}")
        raise typer.Exit


@app.callback()
def _group(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Streaming estimation for sensor networks."""


app.command()(backup)
app.command()(restore)
app.command()(export)
app.command("import")(import_)


def run() -> None:
    try:
        app(prog_name="sensorfit")
    except SensorfitError as error:
        sys.exit(f"error: {error}")
