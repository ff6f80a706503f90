"""How well the regression kinds calibrate the public fleets, at the station and in the field.

A fleet is cut into 50 blocks by time. Each block's rows are answered as readings, and only then get labels. At the
station every row is labelled. In the field a third of the nodes stay at the reference; the others have labels for the
first quarter of their rows and are scored on the rest, over the three choices of who stays. A withheld value is scored
as the median of the labels so far.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.measure import public_data, table
from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.estimator import Floats, Indices, Rounds
from sensorfit_kernels.regression import seasons
from sensorfit_kernels.regression.base import Regression

BLOCKS = 50
FLEETS = (
    "airsenseur_no2_ec",
    "birmingham_pm25",
    "captor_o3_mox",
    "purpleair_aqs",
    "purpleair_deq",
    "senseurcity_pm25",
    "ulb_motes",
)
Maker = Callable[[int, int], Regression]
KINDS: dict[str, Maker] = {"pooled": Pooled, "diffusion": partial(Diffusion, shared="all")}


class Recording(NamedTuple):
    """Complete rows, by time and then by node."""

    tick: Indices
    node: Indices
    x: Floats
    d: Floats

    def rounds(self, rows: Indices) -> Rounds:
        ticks, starts = np.unique(self.tick[rows], return_index=True)
        return Rounds(np.append(starts, len(rows)), self.node[rows], self.x[rows], self.d[rows, None], ticks)


class Score(NamedTuple):
    mae: float
    covered: float  # the share of labels within two std of their values
    covered_top_tenth: float
    withheld: float


@cache
def read_fleet(folder: Path, name: str) -> Recording:
    rows = pd.read_csv(next((folder / "fleets").glob(f"{name}.csv*")), dtype={"node": str})
    rows = rows.dropna().drop_duplicates(["time", "node"])
    rows["time"] = pd.to_datetime(rows.time, utc=True, format="ISO8601").dt.as_unit("ms").astype("int64")
    rows = rows.sort_values(["time", "node"], kind="stable")
    node, x = pd.factorize(rows.node, sort=True)[0], rows.iloc[:, 3:].to_numpy(float).copy(order="C")
    return Recording(rows.time.to_numpy(copy=True), node, x, rows.target.to_numpy(float, copy=True))


def replay(model: Regression, fleet: Recording, labelled: NDArray[np.bool_]) -> Floats:
    """Each row's absolute error and std before its block's labels. The error is NaN until its node has had a label."""
    tick, node, x, d = fleet
    edges = [*tick.searchsorted(tick[np.arange(BLOCKS) * len(d) // BLOCKS]), len(d)]
    found, known = np.full((2, len(d)), np.nan), np.zeros(model.nodes, np.bool_)
    for rows in map(np.arange, edges, edges[1:]):
        answers = model.answer(node[rows], x[rows], tick[rows])
        value, taught = answers["value"], rows[labelled[rows]]
        if known.any() and np.isnan(value).any():
            value[np.isnan(value)] = np.median(d[: rows[0]][labelled[: rows[0]]])
        found[:, rows] = np.where(known[node[rows]], np.abs(d[rows] - value), np.nan), answers["std"]
        model.advance(fleet.rounds(taught))
        known[node[taught]] = True
    return found


def summary(d: Floats, error: Floats, std: Floats) -> Score:
    scored = ~np.isnan(error)
    given = scored & ~np.isnan(std)
    covered, high = (error <= 2 * std)[given], d[given] >= np.quantile(d[given], 0.9)
    return Score(error[scored].mean(), covered.mean(), covered[high].mean(), 1 - given.sum() / scored.sum())


def at_station(make: Maker, fleet: Recording) -> Score:
    model = make(fleet.node.max() + 1, fleet.x.shape[1])
    return summary(fleet.d, *replay(model, fleet, np.ones(len(fleet.d), np.bool_)))


def in_field(make: Maker, fleet: Recording) -> Score:
    nodes, by_node = fleet.node.max() + 1, pd.Series(fleet.node).groupby(fleet.node)
    early, parts = (by_node.cumcount() < by_node.transform("size") // 4).to_numpy(), []
    for fold in range(min(3, nodes)):
        labelled = early | (fleet.node % 3 == fold)
        parts.append(np.vstack([fleet.d, replay(make(nodes, fleet.x.shape[1]), fleet, labelled)])[:, ~labelled])
    return summary(*np.hstack(parts))


def rows(make: Maker, folder: Path) -> Iterator[list[object]]:
    for name in FLEETS:
        station, field = (score(make, read_fleet(folder, name)) for score in (at_station, in_field))
        yield [name, f"{station.mae:.3f}", f"{field.mae:.3f}", *(f"{share:.1%}" for share in field[1:])]


def field_errors(folder: Path, swing: float, steady: float, restraint: float) -> list[float]:
    """With the seasons' constants multiplied by these. Those that a kernel uses are compiled in, and cannot vary."""
    changed = {"SWING": np.multiply(seasons.SWING, swing), "STEADY": np.multiply(seasons.STEADY, steady)}
    with patch.multiple(seasons, **changed, RESTRAINT=seasons.RESTRAINT * restraint):
        return [in_field(Pooled, read_fleet(folder, name)).mae for name in FLEETS]


def left_out(folder: Path) -> Iterator[list[object]]:
    """Each fleet's field MAE with the constants that suit the other fleets best, beside that with the present ones."""
    choices = list(product((1, 1 / 3, 3), repeat=3))
    errors = np.array([field_errors(folder, *choice) for choice in choices])
    assert len(np.unique(errors, axis=0)) == len(choices), "a constant had no effect"
    for i, name in enumerate(FLEETS):
        best = np.log(np.delete(errors, i, axis=1)).sum(axis=1).argmin()
        factors = ", ".join(f"{factor:.2g}" for factor in choices[best])
        yield [name, factors, f"{errors[best, i]:.3f}", f"{errors[0, i]:.3f}"]


def main() -> None:
    if (folder := public_data()) and sys.argv[1:] == ["constants"]:
        table("Leaving each fleet out", ["Fleet", "Factors chosen", "Field MAE", "At present"], left_out(folder))
    elif folder:
        for kind, make in KINDS.items():
            header = ["Fleet", "Station MAE", "Field MAE", "Covered", "In the top tenth", "Withheld"]
            table(f"{kind} on the public fleets", header, rows(make, folder))


if __name__ == "__main__":
    main()
