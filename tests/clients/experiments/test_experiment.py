import numpy as np
import pytest

from sensorfit.experiments.experiment import run
from sensorfit.experiments.scenario import Scenario, load_scenario
from sensorfit.simulators.fleet import projector
from sensorfit_kernels.theory import decibels


@pytest.mark.parametrize(
    ("step_size", "runs", "rounds"), [(0.01, 200, 1600), (0.02, 200, 1000), (0.05, 400, 400), (0.2, 2000, 100)]
)
def test_the_exact_theory_matches_the_simulation_of_both_cases(step_size, runs, rounds):
    scenario = load_scenario("figure1", step_sizes=[step_size], combinations=["uniform"], runs=runs, rounds=rounds)
    for result in run(scenario):
        settled = decibels(result.simulated[rounds // 2 :].mean())
        assert settled == pytest.approx(decibels(result.theory.steady_state), abs=0.1)
        np.testing.assert_allclose(decibels(result.simulated), decibels(result.theory.curve), atol=0.5)


def test_the_small_step_form_falls_short_at_a_large_step():
    scenario = Scenario(step_sizes=[0.2], combinations=["uniform"], runs=300, rounds=100, form="small-step")
    (result,) = run(scenario)
    assert decibels(result.simulated_level) - decibels(result.theory.steady_state) > 0.8


def test_cooperation_beats_solo_filters_at_the_papers_steps():
    results = run(load_scenario("figure1", runs=20, rounds=600))
    level = {(result.case, result.step_size, result.combination): result.simulated_level for result in results}
    gains = [decibels(level[case, step, "none"] / level[case, step, "uniform"]) for case, step, _ in level]
    assert len(gains) == 12
    assert min(gains) > 1.5


def test_the_theory_covers_lost_samples_a_skewed_basis_and_a_given_matrix():
    network = {"nodes": 3, "basis": [[1, 1], [0, 0.5], [0.3, 0]], "input_variance": [0.5, 1, 2], "noise_variance": 0.1}
    matrix = [[0.7, 0.0, 0.5], [0.3, 0.4, 0.0], [0.0, 0.6, 0.5]]
    scenario = Scenario(
        network=network,
        combinations=[{"matrix": matrix}],
        cases=[{"name": "lossy", "loss": 0.4, "spread": 0.05}],
        step_sizes=[0.05],
        runs=1200,
        rounds=200,
    )
    (result,) = run(scenario)
    np.testing.assert_allclose(decibels(result.simulated), decibels(result.theory.curve), atol=0.5)


def test_results_follow_the_seed_and_not_the_threads():
    def curves(threads, seed):
        scenario = Scenario(runs=250, rounds=20, seed=seed, cases=[{"name": "rough", "link_loss": 0.3, "drift": 0.01}])
        return [result.simulated.tolist() for result in run(scenario, threads=threads)]

    assert curves(1, 0) == curves(3, 0) != curves(3, 1)


def test_failing_links_leave_a_network_between_cooperation_and_none():
    cases = [{"name": "whole"}, {"name": "failing", "link_loss": 0.9}]
    whole, solo, failing, _ = run(Scenario(step_sizes=[0.05], runs=30, rounds=300, cases=cases))
    assert 1.1 * whole.simulated_level < failing.simulated_level < solo.simulated_level / 1.1
    assert failing.theory == "the theory does not cover link_loss"


def test_settings_that_follow_the_data_are_simulated_without_a_prediction():
    fixed, automatic = run(Scenario(step_sizes=[0.05, "auto"], combinations=["adaptive"], runs=2, rounds=200))
    assert "combination that follows the data" in fixed.theory
    assert "'auto'" in automatic.theory
    assert max(fixed.simulated_level, automatic.simulated_level) < 0.05


@pytest.mark.parametrize("options", [{}, {"combinations": ["adaptive"]}, {"leakage": 0.01}], ids=str)
def test_a_run_that_diverges_is_reported_as_diverged(options):
    stable, unstable = run(
        Scenario(**{"combinations": ["uniform"]} | options, step_sizes=[0.1, 1.5], runs=3, rounds=99)
    )
    assert stable.diverged_in is None
    assert np.isfinite(unstable.simulated[: unstable.diverged_in - 1]).all()
    assert np.isnan(unstable.simulated[unstable.diverged_in - 1 :]).all()


def adapt(w, x, d, run):
    return w + run.step_size[:, None] * np.nan_to_num(d - (w * x).sum(axis=1))[:, None] * x @ gain(run.basis)


def gain(basis):
    return basis @ basis.T + np.eye(len(basis)) - projector(basis)


def combine(w, a, run):
    return w + (a.T @ w - w) @ projector(run.basis)


STRATEGIES = {
    "uniform": lambda w, x, d, run: combine(adapt(w, x, d, run), run.combination, run),
    "no-cooperation": adapt,
    "combine-then-adapt": lambda w, x, d, run: adapt(combine(w, run.combination, run), x, d, run),
    "centralised": lambda w, x, d, run: combine(adapt(w, x, d, run), np.full((12, 12), 1 / 12), run),
}


def test_each_baseline_equals_a_strategy_that_spells_it_out():
    cases, steps = [{"name": "lossy", "loss": 0.2}], [np.linspace(0.02, 0.1, 12).tolist()]
    scenario = load_scenario("baselines", runs=3, rounds=40, cases=cases, step_sizes=steps)
    results = run(scenario, strategies={f"my {name}": strategy for name, strategy in STRATEGIES.items()})
    curves = {result.combination: result.simulated for result in results}
    for name in STRATEGIES:
        np.testing.assert_allclose(curves[name], curves[f"my {name}"], rtol=1e-9)


def test_the_baselines_bound_algorithm_1_as_the_theory_says():
    uniform, alone, later, central = run(load_scenario("baselines", cases=[{"name": "ideal"}], runs=60))
    assert central.simulated_level < uniform.simulated_level < later.simulated_level < alone.simulated_level
    for result in alone, central:
        assert decibels(result.simulated_level) == pytest.approx(decibels(result.theory.steady_state), abs=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"shared": [0]},
        {"intercept": True},
        {"leakage": 0.5},
        {"data_sharing": {"matrix": [[0.9, 0.1], [0.6, 0.4]]}},
        {"memory": 5},
    ],
    ids=str,
)
def test_a_scenario_takes_the_options_of_the_library(options):
    steps = ["auto" if "memory" in options else 0.05]
    common = {
        "network": {"links": [[0, 1]]},
        "combinations": [{"matrix": [[0.9, 0.1], [0.1, 0.9]]}],
        "step_sizes": steps,
        "runs": 2,
        "rounds": 50,
    }
    (plain,), (changed,) = run(Scenario(**common)), run(Scenario(**common, **options))
    assert changed.diverged_in is None
    assert changed.simulated_level != pytest.approx(plain.simulated_level, rel=1e-3)
