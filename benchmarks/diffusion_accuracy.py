"""How accurate `Diffusion` is: on the paper's network, on simulated fleets and on public recordings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measure import public_data, table
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Diffusion
from tests.fleets import FLEETS, NodeRls, block_score, load_fleet, newcomer_score

ROUNDS = 6000
SEEDS = range(6)


def two_groups(seed: int = 0) -> Fleet:
    fleet = paper_fleet(seed=seed)
    return replace(fleet, weights=fleet.weights + np.outer(np.arange(fleet.nodes) < 6, fleet.basis.sum(axis=1)))


def correlated(seed: int = 0) -> Fleet:
    fleet = paper_fleet(seed=seed)
    return replace(fleet, input_covariance=fleet.input_covariance @ (0.2 * np.eye(4) + 0.8))


def wrong_basis(seed: int = 0) -> Fleet:
    return replace(paper_fleet(seed=seed), basis=np.eye(4)[:, :3])


def model_of(fleet: Fleet, **options: Any) -> Diffusion:
    return Diffusion(fleet.nodes, len(fleet.features), fleet.basis, **{"links": fleet.links, **options})


def second_half(fleet: Fleet, seed: int, rounds: int = ROUNDS, **options: Any) -> float:
    """The MSD, averaged over the second half of a run."""
    model, figures = model_of(fleet, intercept=False, **options), []
    d, x, _ = FleetStream(fleet, seed=seed).take(rounds)
    for first in range(0, rounds, 100):
        model.update(d[first : first + 100], x[first : first + 100])
        if first >= rounds // 2:
            figures.append(model.measures(fleet.weights)["msd"])
    return float(np.mean(figures))


def decibels(make: Any, seeds: Any = SEEDS, **options: Any) -> float:
    return float(10 * np.log10(np.mean([second_half(make(seed=seed), seed, **options) for seed in seeds])))


def coverage(fleet: Fleet, rounds: int, **options: Any) -> float:
    """The share of fresh labels within 1.96 standard deviations of their predictions."""
    model, stream = model_of(fleet, **options), FleetStream(fleet, seed=1)
    model.update(*stream.take(rounds)[:2])
    d, x, _ = stream.take(500)
    predicted = model.predict(np.tile(np.arange(fleet.nodes), len(d)), x.reshape(d.size, -1))
    return float(np.mean(np.abs(predicted["value"] - d.reshape(-1)) < 1.96 * predicted["std"]))


def cooperation() -> Iterator[list[object]]:
    spreads = (0, CASE_2_SPREAD, 0.05, 1)
    fleets = {f"spread {spread}": partial(paper_fleet, spread) for spread in spreads} | {"two groups": two_groups}
    variants = [{"combination": "none"}, {"combination": "uniform"}, {}, {"links": None}]
    for step_size in (0.01, "auto"):
        for name, make in fleets.items():
            yield [name, step_size, *(decibels(make, step_size=step_size, **each) for each in variants)]


def main() -> None:
    table(
        "MSD in dB on the paper's network", ["Fleet", "Step", "Solo", "uniform", "adaptive", "No links"], cooperation()
    )
    if folder := public_data():
        make, rows = partial(Diffusion, shared="all"), []
        for name in FLEETS:
            fleet = load_fleet(folder, name)
            ours, peer = block_score(make, fleet), block_score(NodeRls, fleet)
            rows.append([name, ours, peer, ours / peer, *(newcomer_score(make, fleet, m) for m in (0, 7, 30))])
        rows.append(["geometric mean", "", "", np.exp(np.mean(np.log([row[3] for row in rows]))), "", "", ""])
        header = ["Fleet", "Block score", "RLS per node", "Ratio", "Newcomer, 0 labels", "7 labels", "30 labels"]
        table("RMSE on public fleets, with default settings", header, rows)


if __name__ == "__main__":
    main()
