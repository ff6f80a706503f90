"""How accurate `Pooled` is, and the MSD that both regression kinds estimate without the truth."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.diffusion_accuracy import correlated, wrong_basis
from benchmarks.measure import public_data, table
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels import Diffusion, Pooled
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.base import Regression
from tests.fleets import FLEETS, NodeRls, block_score, least_squares_newcomer_score, load_fleet, newcomer_score

SEEDS = range(4)
CASES = {
    "case 1": paper_fleet,
    "case 2": partial(paper_fleet, CASE_2_SPREAD),
    "correlated features": correlated,
    "wrong basis": wrong_basis,
}


def pooled(fleet: Fleet) -> Regression:
    return Pooled(fleet.nodes, len(fleet.features))


def diffusion(fleet: Fleet, **options: object) -> Regression:
    return Diffusion(fleet.nodes, len(fleet.features), fleet.basis, **{"links": fleet.links, **options})


MODELS = {
    "pooled": pooled,
    "diffusion": diffusion,
    "diffusion, step 0.01, uniform": partial(diffusion, step_size=0.01, combination="uniform", intercept=False),
}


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


def msd_curves(model: Regression, stream: FleetStream, rounds: int, every: int = 50) -> Floats:
    """Rows of the true and the estimated MSD."""
    figures = []
    for _ in range(rounds // every):
        model.update(*stream.take(every)[:2])
        figures.append([model.measures(stream.weights)["msd"], model.measures(None)["msd"]])
    return np.array(figures)


def second_half_db(make: Callable[[Fleet], Regression], fleet: Fleet, seed: int, rounds: int) -> Floats:
    curves = msd_curves(make(fleet), FleetStream(fleet, seed=seed), rounds)
    return 10 * np.log10(curves[len(curves) // 2 :].mean(axis=0))


def mean_error_db(make: Callable[[Fleet], Regression], streams: list[FleetStream], rounds: int) -> str:
    curves = [msd_curves(make(stream.fleet), stream, rounds, rounds // 40)[20:] for stream in streams]
    true, estimated = np.mean(curves, axis=(0, 1))
    return f"{10 * np.log10(estimated / true):+.1f}"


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


def estimated_msd() -> Iterator[list[object]]:
    for kind, make in MODELS.items():
        for name, case in CASES.items():
            cells = []
            for rounds in 2000, 20_000:
                runs = np.array([second_half_db(make, case(seed=seed), seed, rounds) for seed in SEEDS])
                errors = runs[:, 1] - runs[:, 0]
                cells += [runs[:, 0].mean(), f"{errors.mean():+.1f} ({errors.min():+.1f} to {errors.max():+.1f})"]
            yield [kind, name, *cells]


def wandering() -> Iterator[list[object]]:
    for kind, make in MODELS.items():
        cells = []
        for drift in 0.001, 0.003, 0.02:
            streams = [FleetStream(paper_fleet(seed=seed), Conditions(drift=drift), seed=seed) for seed in SEEDS]
            cells.append(" / ".join(mean_error_db(make, streams, rounds) for rounds in (4000, 80_000)))
        yield [kind, *cells]


def all_shared() -> Iterator[list[object]]:
    for kind, make in MODELS.items():
        cells = []
        for nodes in 12, 300:
            fleets = [replace(sharing_fleet(nodes, 4, 4, seed), links=None) for seed in range(8)]
            streams = [
                FleetStream(replace(fleet, intercepts=np.zeros(nodes)), seed=i) for i, fleet in enumerate(fleets)
            ]
            cells.append(mean_error_db(make, streams, 2000))
        yield [kind, *cells]


def intervals() -> Iterator[list[object]]:
    for name, case in (CASES | {"100 nodes, 16 features": partial(sharing_fleet, 100, 16, 14)}).items():
        shares = (np.mean([coverage(case(seed=seed), rounds, seed) for seed in SEEDS]) for rounds in (5, 30, 1000))
        yield [name, *(f"{share:.1%}" for share in shares)]


def public_fleets(folder: Path) -> Iterator[list[object]]:
    for name in FLEETS:
        fleet = load_fleet(folder, name)
        cells = [block_score(Pooled, fleet), block_score(NodeRls, fleet), newcomer_score(Pooled, fleet, 0)]
        for labels in 7, 30:
            peer = min(least_squares_newcomer_score(fleet, labels, alone=alone) for alone in (True, False))
            cells += [newcomer_score(Pooled, fleet, labels), peer]
        yield [name, *cells]


def main() -> None:
    table("Gain over least squares per node, in dB", ["Nodes", "Shared", "25 samples each", "200 each"], gains())
    header = ["Kind", "Fleet", "True after 2,000 rounds", "Estimate − true", "True after 20,000", "Estimate − true"]
    table("MSD in dB over the second half of a run: the mean and range of 4", header, estimated_msd())
    header = ["Kind", "0.001 a round", "0.003", "0.02"]
    table("Estimate − true in dB, with a wandering truth, over 4,000 / 80,000 rounds", header, wandering())
    table("Estimate − true in dB, where all is shared, without links", ["Kind", "12 nodes", "300"], all_shared())
    table("Labels within the 95% interval", ["Fleet", "After 5 rounds", "After 30", "After 1,000"], intervals())
    if folder := public_data():
        header = ["Fleet", "Block score", "RLS per node", "0 labels", "7 labels", "Peer", "30 labels", "Peer"]
        table("RMSE on public fleets", header, public_fleets(folder))


if __name__ == "__main__":
    main()
