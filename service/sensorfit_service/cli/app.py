"""The `sensorfit` command."""

import os
import sys
from typing import Annotated

import typer

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.cli.archives import backup, export, import_, restore
from sensorfit_service.cli.bridge import bridge
from sensorfit_service.cli.compile import compile_
from sensorfit_service.cli.demo import demo
from sensorfit_service.cli.experiment import experiment
from sensorfit_service.cli.fit import apply, evaluate, fit
from sensorfit_service.cli.lsl import lsl
from sensorfit_service.cli.send import send
from sensorfit_service.cli.serve import serve
from sensorfit_service.cli.simulate import simulate
from sensorfit_service.cli.token import token
from sensorfit_service.cli.watch import watch

app = typer.Typer(
    name="sensorfit",
    help="Streaming estimation for sensor networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, tokens among them
    rich_markup_mode=None,  # importing rich would double the time to `--help`
)
app.command()(fit)
app.command()(evaluate)
app.command()(apply)
app.command()(send)
app.command()(simulate)
app.command()(watch)
app.command()(experiment)
app.add_typer(bridge)
bridge.command()(lsl)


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
app.command()(serve)
app.command("compile")(compile_)
app.command()(demo)
app.add_typer(token)


def main() -> None:
    # Our matrices are small and networks run side by side, so a BLAS pool would only spin. NumPy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="sensorfit")
    except SensorfitError as error:
        sys.exit(f"error: {error}")
