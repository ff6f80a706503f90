"""What `fit` and `send` show: progress and an account on standard error, and the estimates on standard output."""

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

_MOST_NODES = 60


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


def print_estimates(ask: Ask, features: Sequence[str], options: FileOptions) -> None:
    if options.json or options.csv:
        estimates = ask(None, None)
        text = csv_lines(estimate_rows(estimates, features)) if options.csv else f"{_json(estimates)}\n"
        if sys.stdout.isatty():
            text = "".join(f"{printable(line)}\n" for line in text.splitlines())
        typer.echo(text.encode(), nl=False)
        return
    names = list(ask(None, [])["nodes"])
    shown, others = names[:_MOST_NODES], len(names) - _MOST_NODES
    estimates = ask(shown if others > 0 else None, None)
    more = [f"and {counted(others, 'more node')}; --csv or --json gives all"] if others > 0 else []
    typer.echo("\n".join(["", *_table(estimates["nodes"], features), *more, "", _summary(estimates)]))


def _json(estimates: dict[str, Any]) -> str:
    return msgspec.json.encode(estimates).decode()


def _table(nodes: dict[str, dict[str, Any]], features: Sequence[str]) -> Iterator[str]:
    first = next(iter(nodes.values()))
    fields = [name for name in ("intercept", "rank", "similarity", "samples", "status") if name in first]
    rows = [["node", *(features if "w" in first else ()), *fields]]
    for name, node in nodes.items():
        rows.append([name, *map(_shown, [*node.get("w", ()), *map(node.get, fields)])])
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers, status in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), status])
    for name, node in nodes.items():
        if node.get("detail"):
            yield printable(f"{name}: {node['detail']}")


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
    if estimates.get("mse") is not None:
        parts.append(f"running prediction error (RMSE) {estimates['mse'] ** 0.5:.4g}")
    if msd := estimates.get("msd"):
        parts.append(f"MSD {msd['db']:.1f} dB ({msd['source']})")
    return ", ".join(parts)
