"""The review of a node: a new line is fitted to its latest samples, to see what became of the old one."""

from enum import Enum, auto
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.fleet import USUAL, Fleet, Kind
from sensorfit_kernels.regression.kept import Rows, samples_of
from sensorfit_kernels.regression.screening import FIRST_RATE, GROSS, POOR
from sensorfit_kernels.regression.state import ROW_BEND, ROW_NODE, ROW_WEIGHT

WEATHER_REVIEWS = 8
"""Unusual conditions that most nodes see at once, or that a node's labels bear out, are taken for weather until they
have lasted this many reviews."""


class Finding(Enum):
    SAME = auto()  # the old line is as good as any, though the noise may have grown
    CHANGED = auto()  # another line explains the labels
    BROKEN = auto()  # the features no longer tell of the labels


def _left_by_new_line(x: Floats, error: Floats, intercept: bool) -> float:
    centred, left = (x - x.mean(axis=0), error - error.mean()) if intercept else (x, error)
    centred = centred / np.maximum(np.abs(centred).max(axis=0), 1e-300)
    slopes = np.linalg.solve(centred.T @ centred + 1e-9 * np.eye(x.shape[1]), centred.T @ left)
    return float(np.sum((left - centred @ slopes) ** 2) / (len(x) - x.shape[1] - 1))


def _review(
    node: Any, x: Floats, target: Floats, line: Floats, scale: Floats, intercept: bool, usual: float
) -> Finding:
    """Judge a node by its latest samples, whose noise is `scale` times its own, and bring its record up to date."""
    error, noise, usual = target - line, float(node["noise"] * scale.mean()), usual * scale.mean()
    old, new = float(np.mean(error**2)), _left_by_new_line(x, error, intercept)
    (swing, shared), (_, variance) = np.cov(line, target)
    strict = 2 if node["broken"] else 1  # of many windows of nonsense, one would pass by chance
    follows = shared / swing * abs(shared) > variance * (1 - 0.4 / strict)
    # A line that swings far more than any that explains the labels is reading nonsense, however well the rest fits.
    fits = new < max(min(2 * noise, variance / 4 / strict), variance / 16) and swing < 3 * (variance - new)
    explained, better = follows or fits or error.var() < 2 * noise, new < min(old, 1e250) / 2
    if not node["doubted"]:
        if not (better and new < min(max(2 * usual, noise / 4), variance / 2)):
            return Finding.SAME
        finding, found = Finding.CHANGED, new
    elif np.mean(error[-8:] ** 2 / scale[-8:]) < node["noise"] * min(max(old / noise / 4, 2), 4) / strict:
        finding, found = Finding.SAME, None  # the trouble is over
    elif explained and better:
        finding, found = Finding.CHANGED, new
    elif old < (1e250 if explained else min(variance / strict, GROSS * noise)):
        finding, found = Finding.SAME, old
    else:
        node["broken"] = True
        return Finding.BROKEN
    if found is not None:
        node["noise"], node["rate"] = found / scale.mean(), FIRST_RATE / 4
    node["mse"] = node["noise"]
    node["doubted"] = node["evidence"] = node["misfit"] = node["broken"] = node["offset"] = 0
    if finding is Finding.CHANGED:
        node["changed"] = node["samples"]
    return finding


def review_nodes(fleet: Fleet, kind: Kind) -> None:
    """Review the nodes that have gathered enough rows, and start those that changed again from these."""
    record, nodes, kept = fleet.record, fleet.screening.nodes, fleet.kept
    if not (nodes["gathered"] >= record["window"]).any():
        return
    ripe, owner = nodes["gathered"] >= 0.75 * record["window"], kept[:, ROW_NODE].astype(np.int64)
    places = np.flatnonzero(fleet.gathered() & ripe[owner])
    places = places[owner[places].argsort(kind="stable")]
    (node, x), mostly = samples_of(kept[places]), fleet.mostly_doubted()
    line, target = kind._evaluate(node, x)[0], kept[places, -1] - kept[places, ROW_BEND]
    distances = np.array(fleet.scales.distances(kept[places]))
    far, apart = distances * fleet.may_curve > USUAL / 2, distances.max(axis=0).clip(1, 1e30)
    unusual = mostly and far.any(axis=0).mean() > 0.2
    scale, changed, stays = (
        fleet.noise_scale(line, kept[places, -1]),
        np.zeros(len(nodes), np.bool_),
        np.ones(len(kept), np.bool_),
    )
    for k in np.flatnonzero(ripe):
        own, each = slice(*node.searchsorted([k, k + 1])), nodes[k]
        each["gathered"] = 0
        weather = (unusual or far[:, own].all(axis=0).mean() > 0.2) and 0 < each["doubted"] < WEATHER_REVIEWS * record[
            "window"
        ]
        if weather or len(x[own]) <= fleet.features + 2:
            continue
        finding = _review(each, x[own], target[own], line[own], scale[own], kind.intercept, record["noise"])
        changed[k], stays[places[own]] = finding is Finding.CHANGED, finding is not Finding.BROKEN
        if changed[k]:  # the first rows may be from before it was mended
            near = np.minimum(max(USUAL, 2 * apart[own][-1]) / apart[own], 1) ** 6
            kept[places[own], ROW_WEIGHT] = near / fleet.noise_scale(kept[places[own], -1])
        if changed[k] and record["plain"]:  # no new line is fitted, so the gate must let the old one's errors through
            each["noise"] = min(np.mean((target[own] - line[own]) ** 2), 1e250)
        each["noise"] = max(each["noise"], record["least_noise"])
        if finding is Finding.SAME and each["noise"] > POOR / 2 * record["noise"]:
            each["gathered"], each["gathered_from"] = 1, each["samples"] + 1
    record["gathering"] = np.count_nonzero(nodes["gathered"])
    fresh = places[changed[node]]
    rows, stays[changed[owner]], stays[fresh] = Rows.of(kept[fresh]), False, True
    fleet.track()
    fleet.keep(kept[stays])
    if changed.any() and not record["plain"]:
        kind._start(np.flatnonzero(changed), rows)
        fleet.arrays["aged"][changed], fleet.arrays["seeded"][changed] = kind._lines(np.flatnonzero(changed)), False
    if mostly and (changed.any() or unusual):
        record["refit_due"] = record["soonest_refit"]
