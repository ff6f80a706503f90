"""How accurate `Pooled` is on simulated fleets, and for a newcomer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.diffusion_accuracy import correlated, wrong_basis
from benchmarks.measure import public_data, table
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Pooled
from sensorfit_kernels.regression.base import Regression
from tests.fleets import least_squares_newcomer_score, load_fleet, newcomer_score

SEEDS = range(4)
CASES = {
    "case 1": paper_fleet,
    "case 2": partial(paper_fleet, CASE_2_SPREAD),
    "correlated features": correlated,
    "wrong basis": wrong_basis,
}


def pooled(fleet: Fleet) -> Regression:
    return Pooled(fleet.nodes, len(fleet.features))


def sharing_fleet(nodes: int, features: int, shared: int, seed: int = 0) -> Fleet:
    """The nodes have a random subspace in common, and differ with unit variance in the other directions."""
    random = np.random.default_rng(seed)
    directions = np.linalg.qr(random.normal(size=(features, features)))[0]
    own = random.normal(size=(nodes, features - shared)) @ directions[:, shared:].T
    return replace(
        paper_fleet(nodes=nodes, seed=seed),
        features=tuple(f"x{i}" for i in range(features)),
        basis=directions[:, :shared],
        weights=random.normal(size=features) + own,
        intercepts=random.normal(size=nodes),
        input_mean=np.zeros(features),
        input_covariance=random.uniform(0.8, 1.2, (nodes, 1, 1)) * np.eye(features),
    )


def gain_db(nodes: int, features: int, shared: int, rounds: int, seeds: range = SEEDS) -> float:
    """How far the MSD lies below that of least squares on each node."""
    errors = np.zeros(2)
    for seed in seeds:
        fleet = sharing_fleet(nodes, features, shared, seed)
        d, x, _ = FleetStream(fleet, seed=seed).take(rounds)
        model = pooled(fleet)
        model.update(d, x)
        alone = np.array([np.linalg.lstsq(np.c_[x[:, k], np.ones(rounds)], d[:, k])[0][:-1] for k in range(nodes)])
        errors += [np.sum((weights - fleet.weights) ** 2) for weights in (alone, model.weights)]
    return float(10 * np.log10(errors[0] / errors[1]))


def coverage(fleet: Fleet, rounds: int, seed: int = 0) -> float:
    """The share of fresh labels within 1.96 standard deviations of their predictions."""
    model, stream = pooled(fleet), FleetStream(fleet, seed=seed)
    model.update(*stream.take(rounds)[:2])
    d, x, _ = stream.take(300)
    predicted = model.predict(np.tile(np.arange(fleet.nodes), len(d)), x.reshape(d.size, -1))
    return float(np.mean(np.abs(predicted["value"] - d.reshape(-1)) < 1.96 * predicted["std"]))


def gains() -> Iterator[list[object]]:
    for nodes, features, shared in (
        (100, 16, 14),
        (100, 16, 6),
        (100, 16, 0),
        (300, 4, 4),
        (12, 4, 3),
        (12, 4, 0),
        (3, 4, 4),
        (3, 4, 0),
    ):
        yield [nodes, f"{shared} of {features}", *(gain_db(nodes, features, shared, rounds) for rounds in (25, 200))]


def intervals() -> Iterator[list[object]]:
    for name, case in (CASES | {"100 nodes, 16 features": partial(sharing_fleet, 100, 16, 14)}).items():
        shares = (np.mean([coverage(case(seed=seed), rounds, seed) for seed in SEEDS]) for rounds in (5, 30, 1000))
        yield [name, *(f"{share:.1%}" for share in shares)]


def newcomers(folder: Path) -> Iterator[list[object]]:
    fleet = load_fleet(folder, "purpleair_aqs")
    for labels in 0, 7, 30:
        peer = min(least_squares_newcomer_score(fleet, labels, alone=alone) for alone in (True, False))
        yield [labels, newcomer_score(Pooled, fleet, labels), peer]


def main() -> None:
    table("Gain over least squares per node, in dB", ["Nodes", "Shared", "25 samples each", "200 each"], gains())
    table("Labels within the 95% interval", ["Fleet", "After 5 rounds", "After 30", "After 1,000"], intervals())
    if folder := public_data():
        table("A newcomer's RMSE on purpleair_aqs", ["Labels", "Pooled", "Least squares"], newcomers(folder))


if __name__ == "__main__":
    main()
