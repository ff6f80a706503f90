"""Estimates and history as rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sensorfit.protocol.times import is_date, written_times


def estimate_rows(estimates: Mapping[str, Any], features: Sequence[str]) -> Iterator[Sequence[object]]:
    """A header, then a row for each node. Arrays are spread over columns, and links are left out.

    Coefficients come with their date and the range in which they hold. The fleet's curve is in the first row.
    """
    limits = (estimates.get("range") or {}).get("features", {})
    shared = {
        f"{end}_{name}": limit for name in limits for end, limit in zip(("min", "max"), limits[name], strict=True)
    }
    nodes = {name: dict(_spread(node, features)) | shared for name, node in estimates["nodes"].items()}
    if estimates.get("curve") and nodes:
        next(iter(nodes.values()))["curve"] = curve_formula(estimates["curve"], features)
    header = list(dict.fromkeys(column for node in nodes.values() for column in node))
    yield ["node", *header]
    for name, node in nodes.items():
        yield [name, *map(node.get, header)]


def curve_formula(curve: Mapping[str, Any], features: Sequence[str]) -> str:
    """The calibrated value as an expression in C, of the features `x` and the node's own line `v`."""

    def factor(of: str | None, low: float | None, high: float | None, centre: float) -> str:
        text = "v" if of is None else f"x[{features.index(of)}]"
        text = text if low is None else f"fmax({text}, {low:.9g})"
        text = text if high is None else f"fmin({text}, {high:.9g})"
        return f" * ({text} {'+' if centre < 0 else '-'} {abs(centre):.9g})"

    return "v" + "".join(
        f" {'-' if term['coefficient'] < 0 else '+'} {abs(term['coefficient']):.9g}"
        + "".join(factor(**each) for each in term["factors"])
        for term in curve["terms"]
    )


def _spread(node: Mapping[str, Any], features: Sequence[str]) -> Iterator[tuple[str, object]]:
    for field, value in node.items():
        if field in ("w", "line"):
            names = [*features, "intercept"]
            yield from ((f"{field}_{name}", weight) for name, weight in zip(names, value or (), strict=False))
        elif field == "last_label":
            yield "date", written_times(np.array([value]))[0] if value and is_date(value) else None
        elif field != "links":
            yield from _cells(field, value)


def _cells(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _cells(f"{name}_{key}", item)
    else:
        yield name, value


def history_rows(columns: Mapping[str, Any]) -> Iterator[Sequence[object]]:
    """A header, then a row for each point of the arrays."""
    yield list(columns)
    yield from zip(*(column.tolist() for column in columns.values()), strict=True)
