"""`sensorfit fit`."""

from pathlib import Path
from typing import Annotated

import typer

from sensorfit_service.cli.file_options import FileOptions, with_file_options


@with_file_options
def fit(
    options: FileOptions,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's prediction and its std, as CSV.")
    ] = None,
    signals: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For iva: write the separated sources, as CSV, NPZ or WAV.")
    ] = None,
    cleaned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For iva: write the channels without the referenced sources.")
    ] = None,
    history: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the learning curve, as CSV.")] = None,
) -> None:
    """Estimate from files, with no server."""
    from sensorfit_service.cli.fitting import Destinations, fit_files

    fit_files(options, Destinations(predictions, signals, cleaned, history))
