import numpy as np
import pytest

from sensorfit_kernels.theory import NotCovered, Setting, Theory, TooLarge
from tests.kernels.theory.kronecker import Kronecker


def drawn_setting(seed):
    """Small networks of every sort: one-way links, skewed bases, correlated raw inputs, intercepts, lost samples."""
    random = np.random.default_rng(seed)
    nodes, features = random.integers(1, 4), random.integers(1, 4)
    combination = random.random((nodes, nodes)) * (random.random((nodes, nodes)) < 0.7) + 0.1 * np.eye(nodes)
    root = random.normal(size=(nodes, features, features + 2)) * 10 ** random.uniform(-0.7, 0.7, (features, 1))
    correlated = seed % 2
    return Setting(
        combination / combination.sum(axis=0),
        random.normal(size=(features, random.integers(features + 1))),
        root @ root.swapaxes(1, 2) if correlated else random.uniform(0.3, 3, nodes),
        random.uniform(0.01, 1, nodes),
        random.normal(size=(nodes, features)),
        input_mean=random.normal(size=features) * correlated * (seed % 3),
        intercepts=random.normal(size=nodes) if seed % 4 < 2 else None,
        presence=random.uniform(0.3, 1, nodes) if seed % 5 < 2 else 1,
    )


@pytest.mark.parametrize("form", ["exact", "small-step"])
@pytest.mark.parametrize("seed", range(24))
def test_every_answer_matches_the_kronecker_form(seed, form):
    setting = drawn_setting(seed)
    theory = Theory(setting, form)
    edge = theory.max_step_size
    assert Kronecker(setting, 0.995 * edge, form).is_stable()
    assert not Kronecker(setting, 1.005 * edge, form).is_stable()
    for step_size in (0.02 * edge, 0.9 * edge):
        twin = Kronecker(setting, step_size, form)
        assert theory.steady_state(step_size) == pytest.approx(twin.steady_state(), rel=1e-4)
        np.testing.assert_allclose(theory.curve(step_size, 30), twin.curve(30), rtol=1e-5)
        bias = twin.bias().reshape(setting.nodes, -1)[:, : setting.features]
        np.testing.assert_allclose(theory.bias(step_size), bias, atol=1e-7)
    assert [theory.steady_state(factor * edge) for factor in (1.02, 1.5, 1e3, 1e90)] == [np.inf] * 4


@pytest.mark.parametrize("variance", [1e-60, 1.0, 1e60])
def test_one_filter_follows_the_textbook_in_any_units(variance):
    setting = Setting(np.eye(1), np.eye(4), variance, 0.2)
    step_size = 0.05 / variance
    assert Theory(setting).max_step_size == pytest.approx(2 / (6 * variance), rel=1e-3)
    assert Theory(setting).steady_state(step_size) == pytest.approx(step_size * 0.2 * 4 / (2 - 0.05 * 6), rel=1e-5)
    assert Theory(setting, "small-step").max_step_size == pytest.approx(2 / variance, rel=1e-3)


def test_without_noise_the_error_vanishes_unless_the_step_is_unstable():
    theory = Theory(Setting(np.eye(2), np.eye(4), 1.0, 0.0, np.ones(4)))
    assert theory.steady_state(0.3) == 0
    assert theory.steady_state(0.4) == np.inf
    curve = theory.curve(50.0, 200)
    assert np.isfinite(curve[0])
    assert curve[-1] == np.inf


def pair(gap):
    return Theory(Setting(np.full((2, 2), 0.5), np.eye(3)[:, :2], [1.0, 2.0], 0.1, [[0, 0, 0], [gap, 0, 0]]))


@pytest.mark.parametrize(("gap", "msd"), [(0, 1e-7), (0, 1e-3), (0, 0.5), (0.1, 0.004)])
def test_the_step_for_a_wanted_msd_reaches_it(gap, msd):
    theory = pair(gap)
    assert theory.steady_state(theory.step_size_for(msd)) == pytest.approx(msd, rel=2e-3)


def test_an_msd_below_the_bias_is_out_of_reach():
    # The shared weight settles two thirds of the way to the louder node: (1/9 + 4/9) / 2 of the squared gap.
    with pytest.raises(NotCovered, match=f"the least is {10 * np.log10(5 / 18):.1f} dB"):
        pair(1.0).step_size_for(0.01)


def test_inputs_that_never_vary_are_not_covered():
    with pytest.raises(NotCovered, match="row 1 do not vary"):
        Theory(Setting(np.eye(2), np.eye(2), [np.eye(2), np.ones((2, 2))], 0.1))


def test_uncorrelated_inputs_allow_a_larger_network():
    large, single = (Theory(Setting(np.eye(nodes), np.eye(8), 1.0, 0.1)) for nodes in (300, 1))
    np.testing.assert_allclose(large.curve(0.1, 3), single.curve(0.1, 3))
    with pytest.raises(TooLarge, match="300 nodes with 8 weights"):
        Theory(Setting(np.eye(300), np.eye(8), np.eye(8) + 0.1, 0.1))


@pytest.mark.parametrize(
    "fault",
    [
        {"combination": [[0.5, 0.5], [0.2, 0.8]]},
        {"basis": [[1, 2], [1, 2]]},
        {"input_covariance": [1, 1, 1]},
        {"input_covariance": [[1, 0.5], [0, 1]]},
        {"noise_variance": -1},
        {"weights": np.nan},
        {"presence": 0},
    ],
)
def test_a_faulty_setting_is_refused_by_name(fault):
    sound = {"combination": np.eye(2), "basis": np.eye(2), "input_covariance": 1, "noise_variance": 1}
    with pytest.raises(ValueError, match=next(iter(fault))):
        Setting(**sound | fault)
