import numpy as np
import pytest

from sensorfit.experiments.experiment import run
from sensorfit.experiments.scenario import Scenario, load_scenario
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
