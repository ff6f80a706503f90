"""Runs of a scenario, averaged."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sensorfit.experiments.learners import Bare, Custom, Learner, Library, Strategy
from sensorfit.experiments.scenario import Case, Combination, GivenMatrix, Scenario, StepSize
from sensorfit.protocol.errors import BadSpec
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.stream import FleetStream, side_by_side
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.graph import LEARNT_RULES

_BATCH_NODES = 1200
_BLOCK_ROUNDS = 10
"""Rounds drawn at a time, and for which a failed link stays down."""
_DIVERGED = 1e8
"""A run's MSD over that of a filter which has learnt nothing or only noise."""


class Variant(NamedTuple):
    name: str
    combination: Combination
    step_size: StepSize
    baseline: str | None = None
    strategy: Strategy | None = None

    @property
    def is_static(self) -> bool:
        return self.step_size != "auto" and self.combination not in LEARNT_RULES


class Batch(NamedTuple):
    """Runs that share one learner, as a network in several unconnected parts. That spreads the cost of a call."""

    case: Case
    first_run: int
    runs: int


def variants(scenario: Scenario, strategies: Mapping[str, Strategy]) -> list[Variant]:
    """Baselines and strategies take each numeric step, and the first static combination that cooperates."""
    compared = [
        Variant(rule if isinstance(rule, str) else f"matrix {place}", rule, step)
        for place, rule in enumerate(scenario.combinations, start=1)
        for step in scenario.step_sizes
    ]
    cooperating = [rule for rule in scenario.combinations if rule not in (*LEARNT_RULES, "none")]
    static: Combination = cooperating[0] if cooperating else "uniform"
    steps = [step for step in scenario.step_sizes if step != "auto"]
    if (scenario.baselines or strategies) and not steps:
        raise BadSpec("baselines and strategies need a number among step_sizes")
    compared += [Variant(name, static, step, baseline=name) for name in scenario.baselines for step in steps]
    return compared + [Variant(name, static, step, None, strategies[name]) for name in strategies for step in steps]


def batches(scenario: Scenario, case: Case) -> Iterator[Batch]:
    """They follow from the scenario alone, so results do not depend on how many cores run them."""
    # An automatic step is worked out over the whole network, which would tie the runs of a batch together.
    size = 1 if "auto" in scenario.step_sizes else max(1, _BATCH_NODES // scenario.network.nodes)
    for first in range(0, scenario.runs, size):
        yield Batch(case, first, min(size, scenario.runs - first))


def options(scenario: Scenario, fleet: Fleet, variant: Variant, runs: int) -> dict[str, Any]:
    """The library's options for that many runs side by side."""

    def for_each_run(value: Any) -> Any:
        return np.kron(np.eye(runs), value.matrix) if isinstance(value, GivenMatrix) else value

    step = variant.step_size
    return scenario.model_dump(include={"intercept", "memory", "leakage", "curve", "ranges"}) | {
        "features": len(fleet.features),
        "feature_names": fleet.features,
        "shared": fleet.basis if scenario.shared is None else scenario.shared,
        "links": side_by_side(fleet, runs),
        "step_size": step * runs if isinstance(step, list) else step,
        "combination": for_each_run(variant.combination),
        "data_sharing": for_each_run(scenario.data_sharing),
    }


def _learner(scenario: Scenario, fleet: Fleet, variant: Variant, runs: int) -> Learner:
    given = fleet.nodes, runs, options(scenario, fleet, variant, runs)
    if variant.strategy:
        return Custom(*given, variant.name, variant.strategy)
    if variant.baseline or (variant.is_static and not scenario.extensions):
        return Bare(*given, variant.baseline)
    return Library(*given)


def summed_msd(scenario: Scenario, compared: list[Variant], batch: Batch, advanced: Callable[[int], None]) -> Floats:
    """The MSD after each round, summed over a batch's runs, as (variants, rounds). All variants see the same data.

    It is NaN from the round in which a run diverges. `advanced` hears of the runs × rounds done, and stops the batch
    by raising.
    """
    fleet = scenario.fleet(batch.case)
    stream = FleetStream(fleet, batch.case.conditions, seed=(scenario.seed, 2, batch.first_run), copies=batch.runs)
    learners = {place: _learner(scenario, fleet, variant, batch.runs) for place, variant in enumerate(compared)}
    sums = np.full((len(compared), scenario.rounds), np.nan)
    noise = np.mean(fleet.noise_variance / fleet.input_covariance[:, 0, 0])
    for first in range(0, scenario.rounds, _BLOCK_ROUNDS):
        d, x, truth = stream.take(min(_BLOCK_ROUNDS, scenario.rounds - first))
        live = {"links": stream.live_links()} if batch.case.link_loss else {}
        limit = _DIVERGED * (np.mean(truth[0] ** 2) + noise) * fleet.weights.size
        for place, learner in list(learners.items()):
            if live:
                learner.configure(options(scenario, fleet, compared[place], batch.runs) | live)
            with np.errstate(over="ignore", invalid="ignore"):
                errors = (learner.learn(d, x) - truth).reshape(len(d), batch.runs, -1)
                squares = np.einsum("rci,rci->rc", errors, errors)
            sound = int((squares <= limit).all(axis=1).cumprod().sum())
            sums[place, first : first + sound] = squares[:sound].sum(axis=1)
            if sound < len(d):
                del learners[place]
        advanced(batch.runs * len(d))
    sums /= fleet.nodes
    return sums
