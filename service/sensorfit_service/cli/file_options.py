"""The options that the commands which read files share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

from sensorfit.tables.selection import DateOrder, Decimal, Stamp
from sensorfit_service.cli.groups import Command, with_group
from sensorfit_service.cli.tuning import tuned_for_one_pass


def _option(metavar: str | None, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, **more)


@dataclass(frozen=True)
class FileOptions:
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="Text, XLSX, Parquet, EDF, BrainVision, XDF, WAV or NPZ. - is a pipe."),
    ]
    d: Annotated[
        list[str] | None,
        _option(
            "COL", "The target's column, by name or by number from 1. For iva, a reference signal; repeat for more."
        ),
    ] = None
    x: Annotated[list[str] | None, _option("COL", "A feature; repeat for more. For iva, a channel (default: all).")] = (
        None
    )
    node: Annotated[str | None, _option("COL", "The sensor's name. Without it, each file is a node.")] = None
    time: Annotated[list[str] | None, _option("COL", "The time; repeat if it spans several columns.")] = None
    series: Annotated[str | None, _option("COL", "In a long table, the name that --x and --d then go by.")] = None
    value: Annotated[str | None, _option("COL", "In a long table, the value.")] = None
    sheet: Annotated[
        list[str] | None,
        _option("NAME", "A workbook's sheet or an XDF stream; repeat for more.", "--sheet", "--stream"),
    ] = None

    kind: Annotated[
        Literal["diffusion", "pooled", "iva"] | None,
        _option(None, "The estimator (default: pooled, if it has the fields given)."),
    ] = None
    shared: Annotated[
        list[str] | None,
        _option("COL", "A feature whose slope the nodes share; repeat for more, or none (default: all)."),
    ] = None
    high_pass: Annotated[float | None, _option("HZ", "For iva, a filter's cutoff.", min=1e-6)] = None
    low_pass: Annotated[float | None, _option("HZ", "For iva, a filter's cutoff.", min=1e-6)] = None
    notch: Annotated[int | None, _option("50|60", "For iva, the mains to filter out, with its harmonics.", min=50)] = (
        None
    )
    blinks: Annotated[bool, typer.Option("--blinks", help="For iva, find the blinks and remove them.")] = False
    spec: Annotated[Path | None, _option("FILE", "A JSON file with more fields of the network's spec.")] = None
    settings: Annotated[
        list[str] | None, _option("FIELD=VALUE", "One field of the spec, such as memory=500.", "--set")
    ] = None

    missing: Annotated[list[str] | None, _option("VALUE", "A value that means missing, such as -200.")] = None
    decimal: Annotated[Decimal | None, _option(None, "The decimal mark.")] = None
    dates: Annotated[DateOrder | None, _option(None, "The order of day, month and year.")] = None
    time_format: Annotated[
        str | None, _option("FORMAT", "A strptime pattern, or the unit of numbers: s, ms, us, ns or days.")
    ] = None
    timezone: Annotated[str | None, _option("ZONE", "The zone of times that state none: Europe/Paris, -05:00.")] = None
    encoding: Annotated[str, _option("NAME", "The text encoding (default: UTF-8).")] = "utf-8-sig"

    reference: Annotated[Path | None, _option("FILE", "Take --d from this file, joined by time.")] = None
    reference_time: Annotated[list[str] | None, _option("COL", "The reference's time (default: as --time).")] = None
    reference_node: Annotated[
        str | None,
        _option("COL", "The sensor that each of its rows is for, or none (default: as --node, if it has that)."),
    ] = None
    reference_stamp: Annotated[
        Stamp, _option(None, "Which point of an interval the reference's time marks (default: start).")
    ] = "start"
    reference_interval: Annotated[
        float | None,
        _option("SECONDS", "The length to average over (default: the reference's usual step).", min=0.001, max=1e9),
    ] = None
    reference_series: Annotated[str | None, _option("COL", "If the reference is a long table, its series.")] = None
    reference_value: Annotated[str | None, _option("COL", "And its values (default: as --value).")] = None
    reference_sheet: Annotated[list[str] | None, _option("NAME", "The reference's sheet.")] = None
    reference_dates: Annotated[DateOrder | None, _option(None, "The reference's date order (default: as --dates).")] = (
        None
    )
    reference_time_format: Annotated[str | None, _option("FORMAT", "The reference's time format.")] = None
    reference_encoding: Annotated[str | None, _option("NAME", "Its text encoding (default: as --encoding).")] = None
    reference_timezone: Annotated[str | None, _option("ZONE", "The reference's zone (default: as --timezone).")] = None

    json: Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")] = False
    csv: Annotated[bool, typer.Option("--csv", help="Print only the result, as CSV.")] = False


class Destinations(NamedTuple):
    predictions: Path | None
    signals: Path | None
    cleaned: Path | None


def file_options(without: str = "") -> Callable[[Command], Command]:
    """For a command whose first parameter is the `FileOptions`."""
    return lambda command: with_group(FileOptions, without)(tuned_for_one_pass()(command))
