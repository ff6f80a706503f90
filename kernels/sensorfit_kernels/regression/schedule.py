"""When the cold path of both regression kinds runs. Counts of samples and sweeps fix that, never the clock."""

import math

import numpy as np

from sensorfit_kernels.regression import changes
from sensorfit_kernels.regression.fleet import RECENT, Fleet, Kind
from sensorfit_kernels.regression.kept import thinned
from sensorfit_kernels.regression.refit import LASTING, is_mature, refit
from sensorfit_kernels.regression.screening import POOR
from sensorfit_kernels.regression.sizes import capacity

CURVED_GROWTH, YOUNG_GROWTH, GROWTH = 0.2, 1.0, 3.0
"""The samples between refits, as a share of those so far. A fleet is young while a good share of its rows are kept."""
TRACKED_PER_SWEEP = 32


def attend(fleet: Fleet, kind: Kind) -> None:
    """Do whatever made the kernel return."""
    record, nodes = fleet.record, fleet.screening.nodes
    with np.errstate(all="ignore"):
        if record["due"] == 0 and record["gathering"]:
            changes.review_nodes(fleet, kind)
        due = record["seen"] >= record["refit_due"]
        if due and is_mature(fleet) and fleet.mostly_doubted() and nodes["doubted"].max() < record["window"]:
            record["refit_due"], due = record["seen"] + 2 * fleet.labelled().sum() + 1, False  # it may blow over
        if due or (record["whole"] and record["kept"] >= record["most_kept"]):
            before = fleet.scales.spread
            refit(fleet, kind)
            moved = np.maximum(before, fleet.scales.spread) > 3 * np.minimum(before, fleet.scales.spread)
            _reschedule(fleet, kind.memory, unsettled=bool(record["sweep"] > 8 and moved.any()))
        else:
            fleet.track()
        if record["kept"] >= record["most_kept"]:
            most = capacity(len(nodes), fleet.features)
            fleet.keep(thinned(fleet.kept, most, fleet.scales, nodes["sweep"], fleet.gathered()))
            record["whole"] = False
    pace = record["stride"] * TRACKED_PER_SWEEP if fleet.filter is not None else math.inf
    record["due"] = min(record["refit_due"], record["seen"] + pace)


def _gather_poor(fleet: Fleet) -> bool:
    """A node whose line tells nothing, as after a start on nonsense, can raise no alarm. So it is reviewed unasked.

    Returns whether there is one.
    """
    record, nodes, variance = fleet.record, fleet.screening.nodes, fleet.scales.spread[-1] ** 2
    worst = min(0.8 * variance, max(POOR / 2 * record["noise"], 0.2 * variance))
    poor = np.flatnonzero((nodes["noise"] > worst) & (nodes["samples"] > record["window"]))
    if not len(poor) or not variance or record["plain"]:
        return False
    chosen = np.roll(poor[nodes["gathered"][poor] == 0], int(record["seen"]))[:8]
    nodes["gathered"][chosen], nodes["gathered_from"][chosen] = 1, nodes["samples"][chosen] + 1
    record["gathering"] = np.count_nonzero(nodes["gathered"])
    return True


def _reschedule(fleet: Fleet, memory: float, *, unsettled: bool) -> None:
    record, labelled = fleet.record, max(int(fleet.labelled().sum()), 1)
    most = capacity(len(fleet.screening.nodes), fleet.features)
    age = min(record["seen"], (record["sweep"] + 1) * labelled)  # in samples, at their present pace
    watchful = _gather_poor(fleet) or unsettled or record["curved"] or record["carry"] > LASTING
    growth = CURVED_GROWTH if watchful else YOUNG_GROWTH if age < 8 * most else GROWTH
    growth = max(growth, min(fleet.features**2 / max(age, 1), GROWTH))  # a refit costs about that many samples
    longest = max(memory * labelled, 8 * most) * (0.5 if record["curved"] else 8)
    wait = max(min(growth * age, max(2 * record["kept"], 256) if unsettled else longest), 1)
    record["whole"] *= record["seen"] < most
    record["refit_sweep"] = record["sweep"] + math.ceil(1.25 * (record["sweep"] + 1) * wait / max(age, 1)) + RECENT
    stride = labelled / TRACKED_PER_SWEEP if record["curved"] else 2 * wait / most
    fleet.schedule(wait, 1 if record["whole"] else max(stride, 1))
