"""`sensorfit experiment`."""

from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sensorfit.protocol.errors import BadRequest

if TYPE_CHECKING:
    from sensorfit.experiments.experiment import Result


def experiment(
    scenario: Annotated[str, typer.Argument(help="figure1, mismatch, rough, or a TOML or JSON file.")] = "figure1",
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the plot and the CSV.")] = Path(),
    runs: Annotated[int | None, typer.Option(help="Runs to average, instead of the scenario's.")] = None,
    rounds: Annotated[int | None, typer.Option(help="Rounds in a run, instead of the scenario's.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed, instead of the scenario's.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the scenario's file, to start your own from.")] = False,
) -> None:
    """Simulate learning curves beside the theory, and write them as a plot and a CSV."""
    from rich.console import Console
    from rich.progress import Progress

    from sensorfit.experiments.scenario import load_scenario, scenario_path

    overrides = {"runs": runs, "rounds": rounds, "seed": seed}
    loaded = load_scenario(scenario, **{name: value for name, value in overrides.items() if value is not None})
    source = scenario_path(scenario)
    if show:
        typer.echo(source.read_text(encoding="utf-8-sig"), nl=False)
        return

    from sensorfit.experiments.experiment import run, write_csv

    written = [out / f"{source.stem}.csv"]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with Progress(
            console=(console := Console(stderr=True)), transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("Simulating (a first run also compiles)", total=1)
            results = run(loaded, advanced=lambda share: bar.advance(task, share))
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


def _print_levels(results: "list[Result]") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from sensorfit.experiments.experiment import Prediction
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
        table.add_row(result.case, result.combination, str(result.step_size), simulated, theory)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    if any(isinstance(result.theory, Prediction) and result.theory.steady_state == inf for result in results):
        console.print("Where LMS is unstable, the estimator shortens its steps, so the simulation stays finite.")
    for number, reason in enumerate(reasons, start=1):
        console.print(f"({number}) {reason}")
