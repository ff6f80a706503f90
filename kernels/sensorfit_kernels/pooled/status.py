"""What is wrong with a node, in words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.pooled.tables import FAR_FEATURE, NOISY, STUCK_LABEL, WILD_LABELS

_FAULTS = {
    WILD_LABELS: "Its latest labels are far from what it predicts, and were ignored.",
    STUCK_LABEL: "Its label is stuck at one value.",
    FAR_FEATURE: "Feature {feature} (counting from 0) is far outside the fleet's range.",
    NOISY: "Its errors are over ten times the fleet's.",
}
_CONTAINED = " The other nodes do not learn from that."
_UNLABELLED = "It has had no label, so it predicts as the fleet does."
_APART = "It is unlike the rest of the fleet, so it is fitted alone."
_RUN = 2  # one ignored sample is no fault


def describe(records: NDArray[Any]) -> tuple[list[str], list[str | None]]:
    """Each node's status and its detail."""
    unjudged = records["samples"] == records["ignored"]
    fault = np.where((records["run"] >= _RUN) | unjudged, records["run_fault"], records["fault"])
    status = ["ok"] * len(records)
    detail: list[str | None] = [None] * len(records)
    for k in np.flatnonzero(fault | records["apart"] | unjudged).tolist():
        if fault[k]:
            status[k], detail[k] = "faulty", _FAULTS[fault[k]].format(feature=records["feature"][k]) + _CONTAINED
        elif unjudged[k]:
            status[k], detail[k] = "unlabelled", _UNLABELLED
        else:
            detail[k] = _APART
    return status, detail
