"""What a fleet says of itself: its figures, its curve, and each node's status."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import NO_TICK, Indices
from sensorfit_kernels.jit.rows import entry
from sensorfit_kernels.regression.curve import PRESENT, published_terms
from sensorfit_kernels.regression.fleet import Fleet
from sensorfit_kernels.regression.screening import CAP, TOLERANCE
from sensorfit_kernels.regression.state import HIGH, LOW, Records

CHANGE_SHOWN = 200
"""Samples for which a node that changed says so."""

STATUSES = (
    ("unlabelled", None),
    ("faulty", "its labels no longer agree with its features, so its samples are set aside; its calibration is kept"),
    ("noisy", "its errors are far larger than those of a usual node"),
    ("changed", "its response changed, and it was calibrated again from the samples since"),
    ("ok", None),
)


def _blamed(fleet: Fleet) -> NDArray[np.bool_]:
    """Nodes whose samples are being set aside, unless that is happening to most of several at once."""
    nodes = fleet.screening.nodes
    refused: NDArray[np.bool_] = (
        (nodes["misfit"] > TOLERANCE) & (nodes["doubted"] > 4) & (nodes["evidence"] > CAP)
    ) | (nodes["broken"] > 0)
    if np.count_nonzero(nodes["evidence"] > CAP) > 1 and fleet.mostly_doubted():
        return np.asarray(nodes["broken"] > 0)
    return refused


@entry
def _mean_errors(nodes: Records, unsound: NDArray[np.bool_]) -> tuple[float, float]:
    mse = holdout = counts = audits = 0.0
    for everyone in (False, True):
        for k in range(0 if counts else len(nodes)):
            node = nodes[k]
            if node.mse > 0 and (everyone or not (unsound[k] or node.noisy)):
                count, audited = min(node.samples, 50.0), min(node.audits, 1000.0)
                mse, holdout = mse + count * node.mse, holdout + audited * node.holdout
                counts, audits = counts + count, audits + audited
    return mse / counts, holdout / audits


def network_figures(fleet: Fleet, troubled: NDArray[np.bool_]) -> dict[str, float]:
    """Means over the sound nodes, or over all if none is sound. NaN without any."""
    mse, holdout = _mean_errors(fleet.screening.nodes, troubled | _blamed(fleet))
    return {"mse": mse, "holdout_rmse": holdout**0.5}


def node_fields(fleet: Fleet, node: Indices, health: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Health's status comes first, then the kind's `own`, then the first row of `STATUSES` that holds."""
    records = fleet.screening.nodes.take(node)
    changed = (records["changed"] > 0) & (records["samples"] < records["changed"] + CHANGE_SHOWN)
    unlabelled = (records["samples"] == 0) & (fleet.arrays["seeded"][node] == 0)
    rows = np.array([unlabelled, _blamed(fleet)[node], records["noisy"] > 0, changed, node >= 0]).argmax(axis=0)
    status, detail = health["status"], health["detail"]
    for place, row in enumerate(rows.tolist()):
        if status[place] == "ok":
            word, text = (own["status"][place], own["detail"][place]) if "status" in own else ("ok", None)
            word, text = (STATUSES[row][0], STATUSES[row][1] or text) if word == "ok" else (word, text)
            status[place], detail[place] = word, text or detail[place]
    return health | {
        "last_label": [tick ^ NO_TICK if tick else None for tick in fleet.arrays["tick"][node].tolist()],
        "samples": records["samples"].astype(np.int64),
        "skipped": records["skipped"].astype(np.int64),
        "mse": np.where(records["mse"] > 0, records["mse"], np.nan),
        "holdout_rmse": np.where(records["audits"] > 0, np.sqrt(records["holdout"]), np.nan),
    }


def network_fields(fleet: Fleet, names: Sequence[str], troubled: NDArray[np.bool_]) -> dict[str, Any]:
    *features, labels = fleet.screening.covered[LOW : HIGH + 1, : len(names) + 1].T.tolist()
    covered = {"value": labels, "features": dict(zip(names, features, strict=True))} if fleet.record["noise"] else None
    terms = published_terms(fleet.screening.curves[PRESENT], names) if fleet.record["curved"] else []
    return {
        "holdout_rmse": network_figures(fleet, troubled)["holdout_rmse"],
        "range": covered,
        "curve": {"terms": terms, "range": covered} if terms else None,
    }
