"""A `Fleet` as named arrays and back, and with its nodes and features rearranged."""

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.regression.arrays import as_matrix, checked
from sensorfit_kernels.regression.curve import AGED, COLUMN, PRESENT, TERMS, moved_curve
from sensorfit_kernels.regression.fleet import Fleet
from sensorfit_kernels.regression.kept import Scales
from sensorfit_kernels.regression.screening import FIRST_RATE, LEAST_RATE
from sensorfit_kernels.regression.seasons import MEAN, TERM, Filter
from sensorfit_kernels.regression.sizes import capacity
from sensorfit_kernels.regression.state import FLEET, HIGH, LOW, ROW_NODE, ROW_X

NODE_FIELDS = ("samples", "skipped", "sweep", "noise", "mse", "holdout", "audits", "changed", "offset")
FLEET_FIELDS = ("seen", "rounds", "sweep", "noise", "inflation", "growth", "drift", "carry")
"""The fields that last across releases."""


def model(fleet: Fleet) -> Arrays:
    s = fleet.screening
    return {
        **{f"node.{name}": s.nodes[name] for name in NODE_FIELDS},
        **{f"fleet.{name}": s.fleet[name] for name in FLEET_FIELDS},
        "node.seeded": fleet.arrays["seeded"],
        "node.tick": fleet.arrays["tick"],
        "fleet.scales": np.array(fleet.scales),
        "fleet.covered": s.covered[: HIGH + 1, : fleet.features + 1],
        "fleet.curve": s.curves[PRESENT],
        "fleet.kept": fleet.kept,
    }


def working(fleet: Fleet) -> Arrays:
    s, seasons = fleet.screening, fleet.filter
    arrays = {"node.records": as_matrix(s.nodes), "node.aged": s.aged, "node.answered": fleet.arrays["answered"]}
    arrays |= {
        "fleet.record": as_matrix(s.fleet),
        "fleet.aged_curve": s.curves[AGED],
        "fleet.variances": fleet.variances,
    }
    if seasons is not None:
        parts = seasons._replace(states=seasons.states[: MEAN + 1])._asdict()
        arrays |= {f"seasons.{name}": array for name, array in parts.items()}
    return arrays


def restored(nodes: int, features: int, model: Arrays, working: Arrays | None) -> Fleet:
    fleet = Fleet(nodes, features)
    s, record = fleet.screening, fleet.record
    fleet.scales = Scales(*checked(model, "fleet.scales", 2, features + 1))
    fleet.cover(*checked(model, "fleet.covered", 2, features + 1))
    fleet.arrays["seeded"][:] = checked(model, "node.seeded", nodes)
    fleet.arrays.take("tick", model.get("node.tick", np.zeros(nodes, np.int64)))
    s.curves[PRESENT] = checked(model, "fleet.curve", *s.curves.shape[1:])
    kept = checked(model, "fleet.kept", None, ROW_X + features + 1)
    _check_indices("the kept rows' nodes", kept[:, ROW_NODE], nodes)
    fleet.keep(kept)
    if working is None:
        for name in NODE_FIELDS:
            s.nodes[name] = checked(model, f"node.{name}", nodes)
        for name in FLEET_FIELDS:
            s.fleet[name] = checked(model, f"fleet.{name}", 1)
        s.nodes["rate"] = np.maximum(1 / (np.abs(s.nodes["samples"]) + 1 / FIRST_RATE), LEAST_RATE)
        record["counted"], record["curved"], record["whole"] = (
            record["seen"],
            s.curves[PRESENT].any(),
            not record["seen"],
        )
        _resume(fleet)
    else:
        for name in ("records", "aged", "answered"):
            fleet.arrays.take(name, checked(working, f"node.{name}", nodes, None))
        as_matrix(s.fleet)[:] = checked(working, "fleet.record", 1, FLEET.itemsize // 8)
        fleet.variances[:] = checked(working, "fleet.variances", len(fleet.variances))
        s.curves[AGED] = checked(working, "fleet.aged_curve", *s.curves.shape[1:])
        if record["kept"] != len(kept) or not 0 <= record["most_kept"] <= 2 * capacity(2**62, features) + 2**22:
            raise ValueError("the count of kept rows does not fit them")
        fleet.make_room()
        if "seasons.states" in working:
            fleet.filter = _filter(working)
    _check_indices("the curve's columns", s.curves[: AGED + 1, COLUMN], features)
    return fleet


def _filter(working: Arrays) -> Filter:
    size = len(checked(working, "seasons.covariance", None, None))
    seasons = Filter.empty(size)
    for name, array in seasons._replace(states=seasons.states[: MEAN + 1])._asdict().items():
        array[:] = checked(working, f"seasons.{name}", *array.shape)
    _check_indices("the seasons' terms", seasons.states[TERM], TERMS)
    return seasons


def _check_indices(name: str, indices: Floats, count: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"{name} must be from 0 to {count - 1}")


def _resume(fleet: Fleet) -> None:
    """Go on without a schedule: keep every row until there are enough for a refit."""
    record = fleet.record
    fleet.adopt(fleet.scales)
    fleet.schedule(wait=1 if record["whole"] else min(record["seen"], max(256, 8 * fleet.features)), stride=1)


def rearranged(fleet: Fleet, rows: Indices, columns: Indices) -> Fleet:
    """With the nodes `rows` and the features `columns`, of which -1 is a new one."""
    same_features = np.array_equal(columns, np.arange(fleet.features))
    if same_features and np.array_equal(rows, np.arange(len(fleet.screening.nodes))):
        return fleet
    new_row = np.full(len(fleet.screening.nodes), -1)
    new_row[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    kept = fleet.kept.copy()
    kept[:, ROW_NODE] = new_row[kept[:, ROW_NODE].astype(np.int64)]
    kept = kept[kept[:, ROW_NODE] >= 0]
    fleet.arrays.move(rows)
    if not same_features:
        return _with_features(fleet, kept, columns)
    fleet.keep(kept)
    fleet.record["gathering"] = np.count_nonzero(fleet.screening.nodes["gathered"])
    return fleet


def _with_features(old: Fleet, kept: Floats, columns: Indices) -> Fleet:
    """A removed feature is taken to stand at its centre. The kept rows do not hold a new one, so they go."""
    fleet, source = Fleet(len(old.arrays["records"]), len(columns)), np.append(columns, old.features)
    for name in ("records", "answered", "seeded", "tick"):
        fleet.arrays[name][:] = old.arrays[name]
    s, known = fleet.screening, source >= 0
    s.fleet[:], s.nodes["gathered"] = old.screening.fleet, 0
    fleet.record["kept"] = fleet.record["gathering"] = fleet.record["aged"] = fleet.record["auditing"] = 0
    fleet.scales = Scales(*(known * each[source] for each in old.scales))
    low, high = old.screening.covered[[LOW, HIGH]][:, source]
    fleet.cover(np.where(known, low, 0), np.where(known, high, 0))
    s.curves[PRESENT] = moved_curve(old.screening.curves[PRESENT], columns)
    fleet.keep(np.hstack([kept[:, :ROW_X], kept[:, ROW_X + source]])[: len(kept) * known.all()])
    fleet.record["whole"] = not fleet.record["seen"]
    _resume(fleet)
    return fleet
