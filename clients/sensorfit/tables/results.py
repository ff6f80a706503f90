"""Estimates and history as rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def estimate_rows(estimates: Mapping[str, Any], features: Sequence[str]) -> Iterator[Sequence[object]]:
    """A header, then a row for each node. Arrays are spread over columns, and links are left out."""
    nodes = {name: dict(_spread(node, features)) for name, node in estimates["nodes"].items()}
    header = list(dict.fromkeys(column for node in nodes.values() for column in node))
    yield ["node", *header]
    for name, node in nodes.items():
        yield [name, *map(node.get, header)]


def _spread(node: Mapping[str, Any], features: Sequence[str]) -> Iterator[tuple[str, object]]:
    for field, value in node.items():
        if field == "w":
            yield from ((f"w_{feature}", weight) for feature, weight in zip(features, value, strict=False))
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
