"""A whole experiment: the simulated and the predicted learning curve of every case and setting."""

import csv
import os
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from sensorfit.experiments.learners import Strategy
from sensorfit.experiments.monte_carlo import Variant, batches, options, summed_msd, variants
from sensorfit.experiments.scenario import Case, Scenario, StepSize
from sensorfit_kernels.diffusion.options import Options
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory import NotCovered, Setting, Theory, TooLarge, decibels


@dataclass(frozen=True)
class Prediction:
    curve: Floats
    steady_state: float


@dataclass(frozen=True)
class Result:
    case: str
    combination: str
    """Or the name of a baseline or a strategy."""
    step_size: float | str
    simulated: Floats
    """The MSD after each round, averaged over the runs. NaN from the round in which one of them diverged."""
    theory: Prediction | str
    """What the theory predicts, or why it predicts nothing."""

    @property
    def diverged_in(self) -> int | None:
        """The round, from 1, in which the first run diverged."""
        lost = np.isnan(self.simulated)
        return int(lost.argmax()) + 1 if lost.any() else None

    @property
    def simulated_level(self) -> float:
        """The mean MSD over the last quarter of the rounds."""
        return float(self.simulated[3 * len(self.simulated) // 4 :].mean())


def run(
    scenario: Scenario,
    *,
    strategies: Mapping[str, Strategy] | None = None,
    threads: int | None = None,
    advanced: Callable[[float], None] = lambda share: None,
) -> list[Result]:
    """On a thread for each core, unless told otherwise. `advanced` hears of each further share of the runs done."""
    stopped = Event()

    def report(work: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advanced(work / (len(scenario.cases) * scenario.runs * scenario.rounds))

    compared, results = variants(scenario, strategies or {}), []
    totals = {case.name: np.zeros((len(compared), scenario.rounds)) for case in scenario.cases}
    work = [batch for case in scenario.cases for batch in batches(scenario, case)]
    # One round on this thread first, where Ctrl-C can reach the compiler.
    summed_msd(scenario.model_copy(update={"rounds": 1}), compared, work[0], lambda work: None)
    pool = ThreadPoolExecutor(threads or os.cpu_count())
    try:
        simulated = pool.map(lambda batch: summed_msd(scenario, compared, batch, report), work)
        predictions = [[_predict(scenario, case, variant) for variant in compared] for case in scenario.cases]
        for batch, sums in zip(work, simulated, strict=True):
            totals[batch.case.name] += sums
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    for case, predicted in zip(scenario.cases, predictions, strict=True):
        for variant, total, theory in zip(compared, totals[case.name], predicted, strict=True):
            step = _step_name(scenario, variant.step_size)
            results.append(Result(case.name, variant.name, step, total / scenario.runs, theory))
    return results


def write_csv(results: list[Result], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "combination", "step_size", "round", "simulated_db", "theory_db", "diverged"])
        for result in results:
            theory = result.theory.curve if isinstance(result.theory, Prediction) else result.simulated * np.nan
            for index, levels in enumerate(zip(decibels(result.simulated), decibels(theory), strict=True), start=1):
                cells = (f"{level:.4f}" if np.isfinite(level) else "" for level in levels)
                writer.writerow(
                    [result.case, result.combination, result.step_size, index, *cells, int(np.isnan(levels[0]))]
                )


def _predict(scenario: Scenario, case: Case, variant: Variant) -> Prediction | str:
    fleet = scenario.fleet(case)
    beyond = [name for name in ("link_loss", "absence", "colour", "drift") if getattr(case, name)]
    if variant.strategy or variant.baseline == "combine-then-adapt":
        beyond.append(variant.name)
    if beyond := beyond + ([] if variant.baseline or variant.strategy else scenario.extensions):
        return f"the theory does not cover {' or '.join(beyond)}"
    graphs: dict[str | None, dict[str, Any]] = {
        "no-cooperation": {"combination": "none"},
        "centralised": {"combination": "uniform", "links": None},
    }
    given = options(scenario, fleet, variant, 1) | graphs.get(variant.baseline, {}) | {"data_sharing": None}
    point = Options.among(given | {"leakage": 0.0}).plan(fleet.nodes).operating_point(fleet.weights, None)
    try:
        combination, step_size = point.combination_matrix(), point.fixed_step_size()
        data = fleet.input_covariance, fleet.noise_variance, fleet.weights
        theory = Theory(Setting(combination, point.basis, *data, presence=1 - case.loss), scenario.form)
        return Prediction(theory.curve(step_size, scenario.rounds), theory.steady_state(step_size))
    except (NotCovered, TooLarge) as error:
        return str(error)


def _step_name(scenario: Scenario, step: StepSize) -> float | str:
    return f"list {scenario.step_sizes.index(step) + 1}" if isinstance(step, list) else step
