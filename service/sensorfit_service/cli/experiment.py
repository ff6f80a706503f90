"""`sensorfit experiment`."""

from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from sensorfit.protocol.errors import BadRequest

if TYPE_CHECKING:
    from sensorfit.experiments.experiment import Result
    from sensorfit.experiments.learners import Strategy


def experiment(
    scenario: Annotated[str, typer.Argument(help="figure1, baselines, mismatch, rough, or a file.")] = "figure1",
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the plot and the CSV.")] = Path(),
    runs: Annotated[int | None, typer.Option(help="Runs to average, instead of the scenario's.")] = None,
    rounds: Annotated[int | None, typer.Option(help="Rounds in a run, instead of the scenario's.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed, instead of the scenario's.")] = None,
    baselines: Annotated[bool, typer.Option("--baselines", help="Draw all three baselines too.")] = False,
    strategy: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Run a strategy of your own too. May be repeated."),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the scenario's file, to start your own from.")] = False,
) -> None:
    """Simulate learning curves beside the theory, and write them as a plot and a CSV."""
    from rich.console import Console
    from rich.progress import Progress

    from sensorfit.experiments.scenario import Baseline, load_scenario, scenario_path

    overrides = {"runs": runs, "rounds": rounds, "seed": seed, "baselines": get_args(Baseline) if baselines else None}
    loaded = load_scenario(scenario, **{name: value for name, value in overrides.items() if value is not None})
    source = scenario_path(scenario)
    if show:
        typer.echo(source.read_text(encoding="utf-8-sig"), nl=False)
        return

    from sensorfit.experiments.experiment import run, write_csv

    strategies = dict(map(_load_strategy, strategy or ()))
    written = [out / f"{source.stem}.csv"]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with Progress(
            console=(console := Console(stderr=True)), transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("Simulating (a first run also compiles)", total=1)
            results = run(loaded, strategies=strategies, advanced=lambda share: bar.advance(task, share))
        _print_levels(results)
        write_csv(results, written[0])
        if find_spec("matplotlib"):
            from sensorfit.experiments.figure import draw

            written.append(out / f"{source.stem}.png")
            draw(loaded, results, written[1])
        else:
            typer.echo("No plot was drawn: that needs matplotlib, which is the `plot` extra.", err=True)
    except OSError as error:
        raise BadRequest(f"cannot write {error.filename}: {error.strerror}; choose another folder with --out") from None
    typer.echo(f"Wrote {' and '.join(map(str, written))}")


def _load_strategy(source: str) -> "tuple[str, Strategy]":
    from runpy import run_path

    file, _, name = source.rpartition(":")
    if not Path(file).is_file():
        raise BadRequest(f"--strategy {source}: give a Python file and a function in it, as mine.py:sign_error")
    function = run_path(file).get(name)
    if not callable(function):
        raise BadRequest(f"--strategy: {file} has no function {name!r}")
    return name, function


def _print_levels(results: "list[Result]") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from sensorfit_kernels.theory import decibels

    reasons = list(dict.fromkeys(result.theory for result in results if isinstance(result.theory, str)))
    numbers = (Column(name, justify="right") for name in ("step", "simulated, last quarter", "theory, steady state"))
    table = Table("case", "combination", *numbers, box=None)
    for result in results:
        if isinstance(result.theory, str):
            theory = f"see ({reasons.index(result.theory) + 1})"
        else:
            level = result.theory.steady_state
            theory = f"{decibels(level):.2f} dB" if level < inf else "unstable"
        simulated = f"{decibels(result.simulated_level):.2f} dB"
        simulated = f"diverged in round {result.diverged_in}" if result.diverged_in else simulated
        table.add_row(result.case, result.combination, str(result.step_size), simulated, theory)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    for number, reason in enumerate(reasons, start=1):
        console.print(f"({number}) {reason}")
