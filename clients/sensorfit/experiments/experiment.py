"""A whole experiment: the simulated and the predicted learning curve of every case and setting."""

import csv
import os
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np

from sensorfit.experiments.monte_carlo import Variant, batches, build, summed_msd, variants
from sensorfit.experiments.scenario import Case, GivenMatrix, Scenario
from sensorfit_kernels import Diffusion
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
    step_size: float | str
    simulated: Floats
    """The MSD after each round, averaged over the runs."""
    theory: Prediction | str
    """What the theory predicts, or why it predicts nothing."""

    @property
    def simulated_level(self) -> float:
        """The mean MSD over the last quarter of the rounds."""
        return float(self.simulated[3 * len(self.simulated) // 4 :].mean())


def run(
    scenario: Scenario, *, threads: int | None = None, advanced: Callable[[float], None] = lambda share: None
) -> list[Result]:
    """On a thread for each core, unless told otherwise. `advanced` hears of each further share of the runs done."""
    stopped = Event()

    def report(work: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advanced(work / (len(scenario.cases) * scenario.runs * scenario.rounds))

    compared, results = variants(scenario), []
    totals = {case.name: np.zeros((len(compared), scenario.rounds)) for case in scenario.cases}
    work = [batch for case in scenario.cases for batch in batches(scenario, case)]
    Diffusion.warm_up()  # here, where Ctrl-C can reach the compiler
    pool = ThreadPoolExecutor(threads or os.cpu_count())
    try:
        simulated = pool.map(lambda batch: summed_msd(scenario, batch, report), work)
        predictions = [[_predict(scenario, case, variant) for variant in compared] for case in scenario.cases]
        for batch, sums in zip(work, simulated, strict=True):
            totals[batch.case.name] += sums
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    for case, predicted in zip(scenario.cases, predictions, strict=True):
        for variant, total, theory in zip(compared, totals[case.name], predicted, strict=True):
            name = _combination_name(scenario, variant)
            results.append(Result(case.name, name, variant.step_size, total / scenario.runs, theory))
    return results


def write_csv(results: list[Result], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "combination", "step_size", "round", "simulated_db", "theory_db"])
        for result in results:
            theory = result.theory.curve if isinstance(result.theory, Prediction) else result.simulated * np.nan
            for index, levels in enumerate(zip(decibels(result.simulated), decibels(theory), strict=True), start=1):
                cells = (f"{level:.4f}" if np.isfinite(level) else "" for level in levels)
                writer.writerow([result.case, result.combination, result.step_size, index, *cells])


def _predict(scenario: Scenario, case: Case, variant: Variant) -> Prediction | str:
    fleet = scenario.fleet(case)
    point = build(fleet, variant).operating_point()
    if broken := [name for name in ("link_loss", "absence", "colour", "drift") if getattr(case, name)]:
        return f"the theory does not cover {' or '.join(broken)}"
    try:
        combination, step_size = point.combination_matrix(), point.fixed_step_size()
        setting = Setting(
            combination,
            fleet.basis,
            fleet.input_covariance,
            fleet.noise_variance,
            fleet.weights,
            presence=1 - case.loss,
        )
        theory = Theory(setting, scenario.form)
        return Prediction(theory.curve(step_size, scenario.rounds), theory.steady_state(step_size))
    except (NotCovered, TooLarge) as error:
        return str(error)


def _combination_name(scenario: Scenario, variant: Variant) -> str:
    if isinstance(variant.combination, GivenMatrix):
        return f"matrix {scenario.combinations.index(variant.combination) + 1}"
    return variant.combination
