"""Progress and the files' accounts on standard error, and results on standard output."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import typer

from sensorfit.tables.account import Account, Progress, counted
from sensorfit.tables.results import estimate_rows
from sensorfit.tables.spreadsheet import csv_lines
from sensorfit_service.cli.file_options import FileOptions

Ask = Callable[[Sequence[str] | None, Sequence[str] | None], dict[str, Any]]
"""Gives the estimates object with only these nodes and these fields of each, where None is all."""

MOST_NODES = 60
_FIELDS = ("intercept", "rank", "similarity", "removed", "left", "samples", "holdout_rmse", "status")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)


def printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    )


def tell(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line), err=True)


def print_accounts(accounts: Iterable[Account]) -> None:
    tell(line for account in accounts for line in account.lines())


def show(lines: Iterable[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))


def print_data(result: dict[str, Any], rows: Iterable[Sequence[object]], options: FileOptions) -> None:
    text = csv_lines(rows) if options.csv else f"{msgspec.json.encode(result).decode()}\n"
    if sys.stdout.isatty():
        text = "".join(f"{printable(line)}\n" for line in text.splitlines())
    typer.echo(text.encode(), nl=False)


def print_estimates(ask: Ask, features: Sequence[str], options: FileOptions) -> None:
    if options.json or options.csv:
        estimates = ask(None, None)
        print_data(estimates, estimate_rows(estimates, features), options)
        return
    names = list(ask(None, [])["nodes"])
    estimates = ask(names[:MOST_NODES] if len(names) > MOST_NODES else None, None)
    show(["", *_table(estimates["nodes"], features), *more_nodes(len(names)), "", _summary(estimates)])


def more_nodes(count: int) -> list[str]:
    return [f"and {counted(count - MOST_NODES, 'more node')}; --csv or --json gives all"] if count > MOST_NODES else []


def aligned(rows: list[list[str]], words: int = 0) -> Iterator[str]:
    """A name, then numbers, and in the last columns so many words."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = ((str.rjust if 0 < i < len(row) - words else str.ljust)(cell, widths[i]) for i, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def _table(nodes: dict[str, dict[str, Any]], features: Sequence[str]) -> Iterator[str]:
    first = next(iter(nodes.values()))
    fields = [name for name in _FIELDS if name in first]
    rows = [["node", *(features if "w" in first else ()), *fields]]
    for name, node in nodes.items():
        rows.append([name, *map(_shown, [*node.get("w", ()), *map(node.get, fields)])])
    yield from aligned(rows, words=1)
    yield from (f"{name}: {node['detail']}" for name, node in nodes.items() if node.get("detail"))


def _shown(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value)) or "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _summary(estimates: dict[str, Any]) -> str:
    parts = [
        f"{estimates['kind']}: {counted(estimates['samples'], 'sample')} in {counted(estimates['round'], 'round')}"
    ]
    if "holdout_rmse" in estimates:
        error = estimates["holdout_rmse"]
        parts.append(f"holdout_rmse {'needs more rows' if error is None else format(error, '.4g')}")
    if estimates.get("curve"):
        parts.append("with a curve for the fleet (--csv gives it)")
    if msd := estimates.get("msd"):
        parts.append(f"MSD {msd['db']:.1f} dB ({msd['source']})")
    return ", ".join(parts)
