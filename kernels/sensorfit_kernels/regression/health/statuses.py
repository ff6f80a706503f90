"""The one table of what health can say of a node. The first row that holds is its status."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Indices
from sensorfit_kernels.regression.health.drift import LATELY, USUAL
from sensorfit_kernels.regression.health.inspection import REFUSAL_FADING
from sensorfit_kernels.regression.health.silence import behind, deadlines
from sensorfit_kernels.regression.health.tables import IMPOSSIBLE, MISSING, NO_COLUMN, REJECTED, Fleet, Stream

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


def conditions(fleet: Fleet, labelled: Stream) -> NDArray[np.intp]:
    """Each node's row of `STATUSES`."""
    nodes = fleet.nodes
    refusals = nodes["refusals"] * REFUSAL_FADING ** (nodes["samples"] - nodes["refused_at"])
    holds = [
        behind(nodes),
        deadlines(nodes) <= fleet.times["clock"][0],
        (refusals >= REPEATED_REFUSALS) | ((nodes["rejected"] > 0) & (nodes["samples"] == 0)),
        nodes["stuck"] != NO_COLUMN,
        labelled.sources["label_stuck"] & (nodes["samples"] - nodes["labelled_at"] < LABEL_LASTS),
        nodes["drifting"] != NO_COLUMN,
        nodes["cause"] > 0,
        np.ones(len(nodes), np.bool_),
    ]
    rows: NDArray[np.intp] = np.argmax(holds, axis=0)
    return rows


def describe(fleet: Fleet, labelled: Stream, names: Sequence[str], node: Indices) -> dict[str, Any]:
    rows, records = conditions(fleet, labelled)[node], fleet.nodes[node]
    details: list[str | None] = [None] * len(node)
    for place in np.flatnonzero(rows < len(STATUSES) - 1):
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
