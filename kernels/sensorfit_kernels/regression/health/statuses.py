"""The one table of what health can say of a node. The first row that holds is its status."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Indices
from sensorfit_kernels.jit.rows import entry
from sensorfit_kernels.regression.health.drift import LATELY, USUAL
from sensorfit_kernels.regression.health.inspection import refusals
from sensorfit_kernels.regression.health.silence import deadline, fleet_tick, is_behind
from sensorfit_kernels.regression.health.tables import IMPOSSIBLE, MISSING, NO_COLUMN, REJECTED, Fleet, Records, Stream

REPEATED_REFUSALS = 1.5
"""Two within a few samples."""
LABEL_LASTS = 64
"""Samples for which a stuck label is held against a node that then has none."""

STATUSES = (
    ("silent", "its ticks have fallen behind the other nodes'"),
    ("silent", "nothing has come from it for much longer than usual"),
    ("faulty", "{refused} {cause}"),
    ("faulty", "{stuck} is stuck at one value"),
    ("faulty", "the label d is stuck at one value"),
    ("drifting", "{drifting} reads {way} than it used to, compared with its peers"),
    ("ok", "a sample was set aside: {refused} {cause}"),
    ("ok", ""),
)
SOUND = 6
"""The first row that is no trouble."""
CAUSES = {MISSING: "is missing", IMPOSSIBLE: "has an impossible value", REJECTED: "is rejected as outside its range"}


@entry
def _judge(nodes: Records, sources: Records, clock: int, rows: NDArray[np.uint8]) -> float:
    tick, soonest = fleet_tick(nodes), np.inf
    for k in range(len(nodes)):
        node, silent_from = nodes[k], deadline(nodes[k])
        holds = (
            is_behind(node, tick),
            silent_from <= clock,
            (refusals(node) >= REPEATED_REFUSALS) | ((node.rejected > 0) & (node.samples == 0)),
            node.stuck != NO_COLUMN,
            sources[k].label_stuck & (node.samples - node.labelled_at < LABEL_LASTS),
            node.drifting != NO_COLUMN,
            node.cause > 0,
            True,
        )
        while not holds[rows[k]]:
            rows[k] += 1
        if clock < silent_from < soonest:
            soonest = silent_from
    return soonest


def conditions(fleet: Fleet, labelled: Stream) -> tuple[NDArray[np.uint8], float]:
    """Each node's row of `STATUSES`, and the earliest time at which the clock alone would change one."""
    rows = np.zeros(len(fleet.nodes), np.uint8)
    return rows, _judge(fleet.nodes, labelled.sources, fleet.times["clock"][0], rows)


def describe(fleet: Fleet, labelled: Stream, names: Sequence[str], node: Indices) -> dict[str, Any]:
    rows, records = conditions(fleet, labelled)[0][node], fleet.nodes.take(node)
    details: list[str | None] = [None] * len(node)
    for place in (rows < len(STATUSES) - 1).nonzero()[0]:
        record, offset = records[place], fleet.offset[node[place], :, records[place]["drifting"]]
        details[place] = STATUSES[rows[place]][1].format(
            refused=(*names, "d")[record["refused"]],
            cause=CAUSES.get(record["cause"]),
            stuck=(*names, "every feature")[record["stuck"]],
            drifting=names[record["drifting"]],
            way="higher" if offset[LATELY] > offset[USUAL] else "lower",
        )
    return {
        "status": [STATUSES[row][0] for row in rows.tolist()],
        "detail": details,
        "last_seen": [time or None for time in records["last_seen"].tolist()],
        "rejected": records["rejected"],
    }
