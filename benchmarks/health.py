"""Faults planted in the unlabelled part of public fleets. It needs SENSORFIT_TEST_DATA.

Each node has labels for the first quarter of its rows, and readings after. A fault starts two fifths or two thirds of
the way through a node's rows, at up to eight nodes of a fleet, one at a time, and goes into the first feature.
"""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import public_data
from sensorfit_kernels.estimator import INVALID, SUSPECT, Rounds
from sensorfit_kernels.regression.health import Health

DAY, WITHIN = 86_400_000, 24


class Fleet:
    def __init__(self, path: Path) -> None:
        table = pd.read_csv(path, dtype={"node": str}).dropna().drop_duplicates(["time", "node"])
        table["time"] = pd.to_datetime(table.time, utc=True, format="ISO8601").dt.as_unit("ms").astype("int64")
        table = table.sort_values(["time", "node"])
        self.names, self.node = list(table.columns[3:]), pd.factorize(table.node, sort=True)[0]
        self.tick, self.d, self.x = table.time.to_numpy().copy(), table.target.to_numpy(), table[self.names].to_numpy()
        by_node = table.groupby("node").node
        self.labelled = (by_node.cumcount() < by_node.transform("size") // 4).to_numpy()

    def new_health(self) -> Health:
        unbounded = np.full(len(self.names), np.inf)
        return Health(self.node.max() + 1, self.names, -unbounded, unbounded)

    def play(self, health: Health, rows: Any, x: Any) -> Any:
        """The readings' qualities, with the first feature standing for the calibrated value."""

        def evaluate(_: Any, x: Any) -> dict[str, Any]:
            return {"value": x[:, 0].copy(), "std": np.ones(len(x)), "quality": np.zeros(len(x), np.uint8)}

        def coefficients(node: Any) -> Any:
            return np.tile(np.eye(len(self.names) + 1)[0], (len(node), 1))

        quality = np.zeros(len(self.node), np.uint8)
        for run in np.split(rows, 1 + np.flatnonzero(np.diff(self.labelled[rows]))) if len(rows) else ():
            node, values, tick = self.node[run], np.ascontiguousarray(x[run]), self.tick[run]
            if self.labelled[run[0]]:
                health.screen(Rounds(np.arange(len(run) + 1), node, values, self.d[run, None], tick))
            else:
                quality[run] = health.answer(node, values, tick, evaluate, coefficients)["quality"]
        return quality[rows]


def sound_figures(fleet: Fleet) -> tuple[int, int, float]:
    """Node-days, those that end flagged, and the share of readings withheld. Known fault codes are not sound."""
    health, days, flagged, withheld = fleet.new_health(), 0, 0, 0
    coded = np.isin(fleet.x[:, 0], (-1, 0)) | (fleet.x[:, 0] > 3000)
    for rows in np.split(np.arange(len(fleet.node)), 1 + np.flatnonzero(np.diff(fleet.tick // DAY))):
        withheld += ((fleet.play(health, rows, fleet.x) == INVALID) & ~coded[rows]).sum()
        nodes = np.setdiff1d(fleet.node[rows[~fleet.labelled[rows]]], fleet.node[rows[coded[rows]]])
        days += len(nodes)
        flagged += np.isin(health.report(nodes)["status"], ("faulty", "drifting")).sum()
    return days, flagged, withheld / (~fleet.labelled).sum()


def caught(fleet: Fleet) -> dict[str, list[bool]]:
    results: dict[str, list[bool]] = {"stuck": [], "frozen": [], "silent": [], "halved": []}
    owns = [np.flatnonzero(fleet.node == k) for k in range(0, fleet.node.max() + 1, 1 + fleet.node.max() // 8)]
    plans = [own[int(share * len(own)) :] for own in owns for share in (0.4, 0.65)]
    sound, played = fleet.new_health(), 0
    for own in sorted((own for own in plans if len(own) >= WITHIN), key=lambda own: own[0]):
        fleet.play(sound, np.arange(played, own[0]), fleet.x)
        played, soon = own[0], np.arange(own[0], own[WITHIN - 1] + 1)
        five_days = np.arange(own[0], fleet.tick.searchsorted(fleet.tick[own[0]] + 5 * DAY))
        faults: dict[str, tuple[Any, Any, Callable[[Any], Any]]] = {
            "stuck": (soon, 0, lambda values: values[0]),
            "frozen": (soon, slice(None), lambda values: values[0]),
            "halved": (five_days, 0, lambda values: values / 2),
        }
        for name, (rows, columns, spoil) in faults.items():
            x = fleet.x.copy()
            x[own, columns] = spoil(x[own, columns])
            results[name].append((fleet.play(deepcopy(sound), rows, x)[np.isin(rows, own)] >= SUSPECT).any())
        fleet.play(health := deepcopy(sound), np.setdiff1d(soon, own), fleet.x)
        results["silent"].append(health.report(fleet.node[own[:1]])["status"] == ["silent"])
    return results


def main() -> None:
    if not (folder := public_data()):
        print("set SENSORFIT_TEST_DATA to the folder of public recordings")
        return
    print("| Fleet | Stuck | Frozen | Silent | Halved gain | Sound node-days flagged | Readings withheld |")
    for path in sorted(Path(folder, "fleets").glob("*.csv*")):
        fleet = Fleet(path)
        days, flagged, withheld = sound_figures(fleet)
        shares = " | ".join(f"{sum(hits)} of {len(hits)}" for hits in caught(fleet).values())
        print(f"| {path.name.split('.')[0]} | {shares} | {flagged} of {days} ({flagged / days:.1%}) | {withheld:.2%} |")


if __name__ == "__main__":
    main()
