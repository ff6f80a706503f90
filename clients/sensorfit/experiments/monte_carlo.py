"""Runs of a scenario on `Diffusion`, averaged."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sensorfit.experiments.scenario import Case, Combination, GivenMatrix, Scenario, StepSize
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.stream import FleetStream, side_by_side
from sensorfit_kernels import Diffusion
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.dense import dense_parts

_BATCH_NODES = 1200
_BLOCK_ROUNDS = 10
"""Rounds drawn at a time, and for which a failed link stays down."""


class Variant(NamedTuple):
    combination: Combination
    step_size: StepSize


class Batch(NamedTuple):
    """Runs that share one estimator, as a network in several unconnected parts. That spreads the cost of a call."""

    case: Case
    first_run: int
    runs: int


def variants(scenario: Scenario) -> list[Variant]:
    return [Variant(combination, step) for combination in scenario.combinations for step in scenario.step_sizes]


def batches(scenario: Scenario, case: Case) -> Iterator[Batch]:
    """They follow from the scenario alone, so results do not depend on how many cores run them."""
    # An automatic step is worked out over the whole network, which would tie the runs of a batch together.
    size = 1 if "auto" in scenario.step_sizes else max(1, _BATCH_NODES // scenario.network.nodes)
    for first in range(0, scenario.runs, size):
        yield Batch(case, first, min(size, scenario.runs - first))


def options(fleet: Fleet, variant: Variant, runs: int) -> dict[str, Any]:
    combination: Any = variant.combination
    if isinstance(combination, GivenMatrix):
        combination = {"matrix": np.kron(np.eye(runs), combination.matrix)}
    return {
        "features": len(fleet.features),
        "shared": {"basis": fleet.basis},
        "links": side_by_side(fleet, runs),
        "step_size": variant.step_size,
        "combination": combination,
        "intercept": False,
    }


def build(fleet: Fleet, variant: Variant, runs: int = 1) -> Diffusion:
    return Diffusion(nodes=runs * fleet.nodes, **options(fleet, variant, runs))


def summed_msd(scenario: Scenario, batch: Batch, advanced: Callable[[int], None]) -> Floats:
    """The MSD after each round, summed over a batch's runs, as (variants, rounds). All variants see the same data.

    `advanced` hears of the runs × rounds done, and stops the batch by raising.
    """
    fleet, compared = scenario.fleet(batch.case), variants(scenario)
    stream = FleetStream(fleet, batch.case.conditions, seed=(scenario.seed, 2, batch.first_run), copies=batch.runs)
    models = [build(fleet, variant, batch.runs) for variant in compared]
    everyone = np.arange(batch.runs * fleet.nodes)
    sums = np.empty((len(models), scenario.rounds))
    for first in range(0, scenario.rounds, _BLOCK_ROUNDS):
        d, x, truth = stream.take(min(_BLOCK_ROUNDS, scenario.rounds - first))
        if batch.case.link_loss:
            live = {"links": stream.live_links()}
            for model, variant in zip(models, compared, strict=True):
                model.reconfigure(everyone, options(fleet, variant, batch.runs) | live)
        truth = np.pad(truth, ((0, 0), (0, 0), (0, 1)))  # `coefficients` end with an intercept, which is 0 here
        errors = np.empty_like(truth)
        rounds = [part.part(index, index + 1) for part in dense_parts(d, x) for index in range(len(part.tick))]
        for model, row in zip(models, sums, strict=True):
            for error, one_round in zip(errors, rounds, strict=True):
                model.advance(one_round)
                error[:] = model.coefficients(everyone)
            errors -= truth
            row[first : first + len(d)] = np.einsum("rkf,rkf->r", errors, errors)
        advanced(batch.runs * len(d))
    return sums / fleet.nodes
