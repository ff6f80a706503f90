"""The US EPA's performance targets for air sensors, with the figures of its `sensortoolkit`."""

from typing import Any, NamedTuple

import numpy as np

from sensorfit.evaluation.scores import HeldOut, by_group, means, metrics
from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.times import DAY_MS
from sensorfit_kernels.estimator import Floats, Indices

COMPLETE = 0.75
MOST_CV = 0.3
_FEWEST_PERIODS = 3
"""A line goes through any two points."""


class Target(NamedTuple):
    pollutant: str
    unit: str
    period: str
    slope: float
    """How far it may be from 1."""
    intercept: float
    r2: float
    rmse: float
    nrmse: float | None
    """Where there is one, meeting it stands in for `rmse`."""
    sd: float = 5


TARGETS = {
    "pm2.5": Target("PM2.5", "µg/m³", "day", 0.35, 5, 0.7, 7, 0.3),
    "pm10": Target("PM10", "µg/m³", "day", 0.35, 10, 0.7, 14, 0.3),
    "o3": Target("O₃", "ppb", "hour", 0.2, 5, 0.8, 5, None),
    "no2": Target("NO₂", "ppb", "hour", 0.35, 5, 0.7, 15, None),
}


def judge(held: HeldOut, name: str, zone_offset_ms: int) -> dict[str, Any]:
    """Each node's figures on the means of its complete days or hours, and which of them miss the target."""
    target, count = TARGETS[name], len(held.nodes)
    length = DAY_MS if target.period == "day" else DAY_MS // 24
    steps = _steps(held)
    usual = np.median(steps[steps > 0]) if steps.any() else length
    if usual > 1.5 * length:
        raise BadRequest(f"the target for {target.pollutant} needs a row each {target.period}, or more")
    keys, group = np.unique((held.tick + zone_offset_ms) // length * count + held.node, return_inverse=True)
    period, node = np.divmod(keys, count)
    needed = COMPLETE * np.maximum(1, np.rint(length / np.where(steps > 0, steps, usual)))[node]
    new_time = np.zeros(len(group), bool)  # a repeated row does not make a period more complete
    new_time[np.unique(held.tick * count + held.node - held.tick[0] * count, return_index=True)[1]] = True
    one_site = bool(((np.diff(held.tick) != 0) | (np.diff(held.reference) == 0)).all() and not np.diff(held.tick).all())
    verdict: dict[str, Any] = {"name": name, "limits": target._asdict(), "nodes": {}, "precision": {}}
    present = np.flatnonzero(np.bincount(held.node)).tolist()
    for side, values in (("calibrated", held.value), ("raw", held.raw)):
        if values is None:
            continue
        given = ~np.isnan(values)
        complete = np.bincount(group, given & new_time) >= needed
        ours, theirs = (
            means(group, len(keys), each)[complete] for each in (values, np.where(given, held.reference, np.nan))
        )
        figures = by_group(metrics(node[complete], count, ours, theirs))
        for i in present:
            verdict["nodes"].setdefault(held.nodes[i], {})[side] = figures[i] | _outcome(figures[i], target)
        verdict["precision"][side] = _precision(period[complete], ours, target) if one_site else None
    return verdict


def _steps(held: HeldOut) -> Floats:
    """Each node's median time between rows, or 0."""
    order = np.argsort(held.node, kind="stable")
    ends = np.bincount(held.node, minlength=len(held.nodes)).cumsum()[:-1]
    steps = (np.diff(ticks) for ticks in np.split(held.tick[order], ends))
    return np.array([np.median(each[each > 0]) if each.any() else 0.0 for each in steps])


def _outcome(figures: dict[str, Any], target: Target) -> dict[str, Any]:
    if figures["rows"] < _FEWEST_PERIODS or figures["slope"] is None:
        return {"met": None, "missed": []}
    met = {
        "slope": abs(figures["slope"] - 1) <= target.slope,
        "intercept": abs(figures["intercept"]) <= target.intercept,
        "r2": (figures["r2"] or 0) >= target.r2,
        "rmse": figures["rmse"] <= target.rmse or (figures["nrmse"] or np.inf) <= (target.nrmse or 0),
    }
    return {"met": all(met.values()), "missed": [name for name in met if not met[name]]}


def _precision(period: Indices, values: Floats, target: Target) -> dict[str, Any] | None:
    """How well the sensors of one site agree, over the periods in which two or more are complete."""
    _, group, sensors = np.unique(period, return_inverse=True, return_counts=True)
    if not (shared := sensors[group] > 1).any():
        return None
    deviations = (values - means(group, len(sensors), values)[group])[shared]
    sd, level = float(np.sqrt(deviations @ deviations / (len(deviations) - 1))), abs(float(values[shared].mean()))
    return {"sd": sd, "cv": sd / level if level else None, "met": sd <= target.sd or sd <= MOST_CV * level}
