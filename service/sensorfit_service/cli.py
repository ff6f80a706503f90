"""The `sensorfit` command: the client's commands and the server's."""

import os

from sensorfit.commands.app import app, run
from sensorfit_service.commands.compile import compile_
from sensorfit_service.commands.demo import demo
from sensorfit_service.commands.fit import fit
from sensorfit_service.commands.serve import serve
from sensorfit_service.commands.token import token

app.command()(serve)
app.command("compile")(compile_)
app.command()(demo)
app.command()(fit)
app.add_typer(token)


def main() -> None:
    # Our matrices are small and networks run side by side, so a BLAS pool would only spin. NumPy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run()
