"""`sensorfit fit`, `apply` and `evaluate`: the commands that need no server."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sensorfit_service.cli.file_options import Destinations, FileOptions, file_options

File = Path | None
Predictions = Annotated[File, typer.Option(metavar="FILE", help="Write each row's value, std and quality, as CSV.")]
Signals = Annotated[File, typer.Option(metavar="FILE", help="For iva: write the sources, as CSV, NPZ, WAV or EDF.")]
Cleaned = Annotated[File, typer.Option(metavar="FILE", help="For iva: write the channels without the artefacts.")]


@file_options()
def fit(
    options: FileOptions,
    predictions: Predictions = None,
    signals: Signals = None,
    cleaned: Cleaned = None,
    history: Annotated[File, typer.Option(metavar="FILE", help="Write the learning curve, as CSV.")] = None,
    model: Annotated[File, typer.Option(metavar="FILE", help="Save what was learnt, for apply or import.")] = None,
    start: Annotated[File, typer.Option("--from", metavar="MODEL", help="Go on from a model or an export.")] = None,
    seed: Annotated[File, typer.Option(metavar="FILE", help="Start from a table of coefficients.")] = None,
) -> None:
    """Estimate from files, with no server."""
    from sensorfit_service.cli.fitting import fit_files

    fit_files(options, Destinations(predictions, signals, cleaned), history, model, start, seed)


@file_options(without=r"kind|shared|spec|settings|notch|.*_pass|blinks|reference.*|json|csv")
def apply(
    options: FileOptions,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What fit --model or export wrote.")],
    predictions: Predictions = None,
    signals: Signals = None,
    cleaned: Cleaned = None,
) -> None:
    """Apply a saved model to files. It learns nothing, and --x defaults to the model's columns."""
    from sensorfit_service.cli.fitting import apply_model

    apply_model(model, options, Destinations(predictions, signals, cleaned))


@file_options(without=r"notch|.*_pass|blinks")
def evaluate(
    options: FileOptions,
    train_share: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of the rows with a reference to learn from.")
    ] = 0.7,
    split: Annotated[str | None, typer.Option(metavar="TIME", help="Or the time at which learning ends.")] = None,
    raw: Annotated[
        str | None, typer.Option(metavar="COL", help="The uncalibrated value, or none. [default: the first --x]")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also score the other kind.")] = False,
    target: Annotated[
        Literal["pm2.5", "pm10", "o3", "no2"] | None,
        typer.Option(case_sensitive=False, help="Judge against this target of the US EPA's."),
    ] = None,
    report: Annotated[File, typer.Option(metavar="FILE", help="Write a report with charts, as HTML.")] = None,
) -> None:
    """Learn from the early rows, and score the later ones."""
    from sensorfit_service.cli.evaluating import Plan, evaluate_files

    evaluate_files(options, Plan(train_share, split, raw, compare, target, report))
