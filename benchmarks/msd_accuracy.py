"""How close the MSD that both regression kinds estimate without the truth comes to the true one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.diffusion_accuracy import correlated, model_of, wrong_basis
from benchmarks.measure import table
from benchmarks.pooled_accuracy import sharing_fleet
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels import Pooled
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.base import Regression

Maker = Callable[[Fleet], Regression]

SEEDS = range(4)
CASES = {
    "case 1": paper_fleet,
    "case 2": partial(paper_fleet, CASE_2_SPREAD),
    "correlated features": correlated,
    "wrong basis": wrong_basis,
}
MODELS: dict[str, Maker] = {
    "pooled": lambda fleet: Pooled(fleet.nodes, len(fleet.features)),
    "diffusion": model_of,
    "diffusion, step 0.01, uniform": partial(model_of, step_size=0.01, combination="uniform", intercept=False),
}


def msd_curves(model: Regression, stream: FleetStream, rounds: int, every: int = 50) -> Floats:
    """Rows of the true and the estimated MSD."""
    figures = []
    for _ in range(rounds // every):
        model.update(*stream.take(every)[:2])
        figures.append([model.measures(stream.weights)["msd"], model.measures(None)["msd"]])
    return np.array(figures)


def errors_db(make: Maker, streams: list[FleetStream], rounds: int) -> tuple[float, Floats]:
    """Estimated less true MSD over the second half of the runs: of them all, and of each."""
    true, estimated = np.array(
        [msd_curves(make(s.fleet), s, rounds, rounds // 40)[20:].mean(axis=0) for s in streams]
    ).T
    return float(10 * np.log10(estimated.sum() / true.sum())), 10 * np.log10(estimated / true)


def steady(rounds: int) -> Iterator[list[object]]:
    for name, case in CASES.items():
        runs = (
            errors_db(make, [FleetStream(case(seed=i), seed=i) for i in SEEDS], rounds)[1] for make in MODELS.values()
        )
        yield [f"{name}, {rounds:,} rounds", *(f"{db.mean():+.1f} ({db.min():+.1f} to {db.max():+.1f})" for db in runs)]


def wandering() -> Iterator[list[object]]:
    def error(make: Maker, drift: float, rounds: int) -> str:
        streams = [FleetStream(paper_fleet(seed=seed), Conditions(drift=drift), seed=seed) for seed in SEEDS]
        return f"{errors_db(make, streams, rounds)[0]:+.1f}"

    for drift in 0.001, 0.003, 0.02:
        cells = (f"{error(make, drift, 4000)} / {error(make, drift, 80_000)}" for make in MODELS.values())
        yield [f"the truth wanders by {drift} a round, 4,000 / 80,000 rounds", *cells]


def all_shared() -> Iterator[list[object]]:
    for nodes in 12, 300:
        fleets = [
            replace(sharing_fleet(nodes, 4, 4, seed), links=None, intercepts=np.zeros(nodes)) for seed in range(8)
        ]
        errors = (
            errors_db(make, [FleetStream(f, seed=i) for i, f in enumerate(fleets)], 2000) for make in MODELS.values()
        )
        yield [f"{nodes} nodes share everything, 2,000 rounds", *(f"{error[0]:+.1f}" for error in errors)]


def main() -> None:
    rows = [*steady(2000), *steady(20_000), *wandering(), *all_shared()]
    table("Estimated less true MSD in dB, over the second half of a run", ["Fleet", *MODELS], rows)


if __name__ == "__main__":
    main()
