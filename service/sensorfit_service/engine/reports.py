"""What a network publishes, as JSON. NaN and infinity become null."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from sensorfit.protocol.errors import NotFound
from sensorfit_kernels.estimator import Estimates, Indices
from sensorfit_kernels.theory import decibels
from sensorfit_service.engine.learner import Learner
from sensorfit_service.engine.roster import Roster

NODES_AT_ONCE = 1000
"""Encoding holds the GIL, so a large network is encoded in pieces, between which the event loop runs."""
_HEALTH = ("status", "detail", "last_seen", "readings", "rejected")

to_json = msgspec.json.Encoder(enc_hook=lambda value: value.tolist()).encode


def as_rows(columns: dict[str, Any], rows: slice = slice(None)) -> list[dict[str, Any]]:
    lists = [column[rows].tolist() if isinstance(column, np.ndarray) else column[rows] for column in columns.values()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]


def summary(measures: dict[str, float]) -> dict[str, Any]:
    """The running figures in their published form."""
    figures: dict[str, Any] = dict(measures)
    msd, source = figures["msd"], "truth" if figures.pop("exact") else "estimated"
    figures["msd"] = {"value": msd, "db": decibels(msd), "source": source} if math.isfinite(msd) else None
    return figures


def render_estimates(
    head: dict[str, Any],
    learner: Learner,
    roster: Roster,
    nodes: Sequence[str] | None,
    fields: Sequence[str] | None,
    activity: Callable[[Indices], dict[str, Any]] | None,
) -> bytes:
    """Without the nodes' `activity` it is their calibration alone, since readings have a part in their health."""
    names = roster.names if nodes is None else list(dict.fromkeys(nodes))
    rows = np.arange(len(roster)) if nodes is None else roster.rows(names)
    if (rows < 0).any():
        raise NotFound(f"network {head['network']!r} has no node {names[rows.argmin()]!r}")
    estimates = learner.estimator.estimates(rows)
    if activity:
        columns = estimates.nodes | {name: each for name, each in activity(rows).items() if name not in estimates.nodes}
    else:
        columns = {name: column for name, column in estimates.nodes.items() if name not in _HEALTH}
    columns = {name: column for name, column in columns.items() if fields is None or name in fields}
    pieces = []
    for first in range(0, len(names), NODES_AT_ONCE):
        piece = slice(first, first + NODES_AT_ONCE)
        entries = as_rows(columns, piece) or [{} for _ in names[piece]]
        if fields is None or "links" in fields:
            _add_links(entries, estimates, rows[piece], roster.names)
        pieces.append(to_json(dict(zip(names[piece], entries, strict=True)))[1:-1])
    first_fields = {"network": head["network"], "kind": head["kind"]} | summary(learner.measures())
    network = to_json(first_fields | head | estimates.network)
    return b"".join([network[:-1], b',"nodes":{', b",".join(pieces), b"}}"])


def _add_links(entries: list[dict[str, Any]], estimates: Estimates, rows: Indices, names: list[str]) -> None:
    if estimates.links is None:
        return
    target, source, weight = estimates.links
    firsts, stops = target.searchsorted(rows).tolist(), target.searchsorted(rows, side="right").tolist()
    for entry, first, stop in zip(entries, firsts, stops, strict=True):
        neighbours = map(names.__getitem__, source[first:stop].tolist())
        entry["links"] = dict(zip(neighbours, weight[first:stop].tolist(), strict=True))
