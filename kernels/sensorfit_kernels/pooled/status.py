"""What is wrong with a node, in words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.pooled.tables import FAR_FEATURE, NOISY, STUCK_FEATURES, STUCK_LABEL, WILD_LABELS

_FAULTS = {
    WILD_LABELS: ("faulty", "its latest labels lay far from its predictions, and were set aside"),
    STUCK_LABEL: ("faulty", "d sticks at one value; check the reference"),
    STUCK_FEATURES: ("faulty", "x sticks at one value while d moves; check the sensor"),
    FAR_FEATURE: ("faulty", "x[{feature}] has been far outside the fleet's range; check the sensor"),
    NOISY: ("noisy", "its errors are over ten times the fleet's, so it is fitted alone"),
}
_UNLABELLED = "it has had no label, and predicts from the fleet"
_APART = "it is unlike the rest of the fleet, so it is fitted alone"
_RUN = 2  # one wild label is no fault
_LINGERING = 64  # samples for which a far feature stays in the status


def describe(records: NDArray[Any]) -> tuple[list[str], list[str | None]]:
    """Each node's status and its detail."""
    unjudged, run = records["samples"] == records["ignored"], records["run"]
    recent = (run >= _RUN) | (records["run_fault"] == FAR_FEATURE) & (run > -_LINGERING)
    fault = np.where(recent | unjudged, records["run_fault"], records["fault"])
    status = ["ok"] * len(records)
    detail: list[str | None] = [None] * len(records)
    for k in np.flatnonzero(fault | records["apart"] | unjudged).tolist():
        if fault[k]:
            status[k], sentence = _FAULTS[fault[k]]
            detail[k] = sentence.format(feature=records["feature"][k])
        elif unjudged[k]:
            status[k], detail[k] = "unlabelled", _UNLABELLED
        else:
            detail[k] = _APART
    return status, detail
