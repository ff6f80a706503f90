"""The `sensorfit` command: the client's commands and the server's."""

from sensorfit.commands.app import app, run
from sensorfit_service.commands.serve import serve

app.command()(serve)


def main() -> None:
    run()
