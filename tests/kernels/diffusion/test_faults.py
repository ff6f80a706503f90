"""With links, other rules or a numeric step too, bad data harms neither the state nor the neighbours."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensorfit_kernels import Diffusion
from tests.kernels.breakages import garble, stick_label, stick_temperature
from tests.kernels.diffusion.naive import air, errors, fields, gaussian, ring

AUTO = [{"links": ring(8)}, {"combination": "uniform"}, {"links": ring(8), "combination": "relative-variance"}]
FIXED = [
    {"step_size": 0.02, "combination": rule, "links": links}
    for rule in ("uniform", "adaptive")
    for links in (None, ring(8))
]


def assert_finite(model):
    for name, array in model.state().items():
        assert np.isfinite(array).all(), name
    assert np.isfinite(model.weights).all()


def stream_for(options, rounds, seed=0):
    """Raw units for "auto". A numeric step needs them standardised."""
    d, x = air(rounds, seed=seed)
    return (d, x) if "step_size" not in options else (d - 13, (x - [16, 60, 20]) / [8, 17, 5])


@pytest.mark.parametrize("options", AUTO + FIXED, ids=str)
@pytest.mark.parametrize("at", [0, 3, 400])
@pytest.mark.parametrize(("column", "value"), [(None, 1e100), (None, 5e4), (2, -1e100), (2, -10000.99)])
def test_one_wild_sample_leaves_no_trace(options, at, column, value):
    d, x = stream_for(options, at + 40)
    clean, hit = Diffusion(8, 3, "all", **options), Diffusion(8, 3, "all", **options)
    wild_d, wild_x = d.copy(), x.copy()
    if column is None:
        wild_d[at, 2] = value
    else:
        wild_x[at, 2, column] = value
    d[at, 2] = np.nan
    clean.update(d, x)
    hit.update(wild_d, wild_x)
    test = stream_for(options, 300, seed=1)
    assert errors(hit, *test).max() < 1.1 * errors(clean, *test).max()


@pytest.mark.parametrize("seed", range(3))
def test_rare_events_with_large_effects_are_learnt(seed):
    random = np.random.default_rng(seed)
    x, w = 1.0 * (random.random((6000, 10, 12)) < 0.01), random.normal(0, 5, 12)
    model = Diffusion(10, 12, "all", curve="none")
    model.update(x @ w + random.normal(0, 0.1, (6000, 10)), x)
    np.testing.assert_allclose(model.weights, np.tile(w, (10, 1)), atol=0.2)


@pytest.mark.parametrize("options", AUTO + FIXED, ids=str)
@pytest.mark.parametrize("start", [0, 500])
@pytest.mark.parametrize("fault", [stick_label, stick_temperature, garble])
def test_a_broken_node_is_flagged_spares_its_neighbours_and_comes_back(options, start, fault):
    d, x = stream_for(options, 3500)
    fault(d[start:1000], x[start:1000])
    model, test = Diffusion(8, 3, "all", **options), stream_for(options, 300, seed=1)
    for first in range(0, 1000, 100):
        model.update(d[first : first + 100], x[first : first + 100])
        assert first < 300 or np.delete(errors(model, *test), 2).max() < 0.6
    assert [status != "ok" for status in fields(model)["status"]] == [k == 2 for k in range(8)]
    assert fields(model)["detail"][2]
    model.update(d[1000:], x[1000:])
    assert errors(model, *test).max() < 0.6
    assert set(fields(model)["status"]) <= ({"ok", "noisy"} if start == 0 and model.plain else {"ok"})


@pytest.mark.parametrize("options", AUTO + FIXED, ids=str)
@pytest.mark.parametrize(("changed", "gain", "offset"), [(slice(2, 3), 1, 300), (slice(8), 50, 0), (slice(8), 1.5, 0)])
def test_a_real_change_is_followed(options, changed, gain, offset):
    d, x = stream_for(options, 3300)
    d[2000:, changed] = gain * d[2000:, changed] + offset
    model = Diffusion(8, 3, "all", **options)
    model.update(d[:3000], x[:3000])
    assert errors(model, d[3000:], x[3000:]).max() < 0.6 * gain
    assert set(fields(model)["status"]) <= {"ok", "changed", "noisy" if model.plain else "ok"}


@pytest.mark.parametrize("options", FIXED, ids=str)
@pytest.mark.parametrize("step_size", [0.01, 1e100])
def test_too_large_a_step_stays_finite_and_names_a_safe_one(options, step_size):
    d, x = air(1000)
    model = Diffusion(8, 3, "all", **options | {"step_size": step_size})
    model.update(d, x)
    assert_finite(model)
    assert fields(model)["status"] == ["diverging"] * 8
    assert model.mse < d.var()
    safe = float(re.search(r"use (\S+) or", fields(model)["detail"][0])[1])
    model.reconfigure(np.arange(8), {"features": 3, "shared": "all", **options, "step_size": safe})
    model.update(d, x)
    assert fields(model)["status"] == ["ok"] * 8
    assert errors(model, d, x).max() < 2


@pytest.mark.parametrize("options", [{"step_size": 0.02}, {"step_size": 0.02, "combination": "uniform"}], ids=str)
@pytest.mark.parametrize("before", [0, 500])
@pytest.mark.parametrize("stuck", ["everything", "one feature"])
def test_a_long_dead_stretch_winds_nothing_up(options, before, stuck):
    d, x, w = gaussian(before + 101_500, 2, 3, noise=0.1)
    dead = slice(before, before + 100_000)
    if stuck == "everything":
        d[dead] = x[dead] = 0
    else:
        d[dead] += (0.7 - x[dead, :, 1]) * w[:, 1]
        x[dead, :, 1] = 0.7
    model = Diffusion(2, 3, [0, 1], **options)
    model.update(d[: dead.stop], x[: dead.stop])
    assert np.abs(model.weights).max() < 3
    model.update(d[dead.stop :], x[dead.stop :])
    np.testing.assert_allclose(model.weights, w, atol=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_calibration_in_steps_is_learnt_from(seed):
    d, x = air(4000, seed=seed)
    model = Diffusion(8, 3, "all")
    model.update(np.repeat(d[:40], 100, axis=0), np.repeat(x[:40], 100, axis=0) + (x - x.mean(axis=(0, 1))) / 100)
    assert fields(model)["status"] == ["ok"] * 8
    assert errors(model, d, x).max() < 1.5


EXTREMES = st.sampled_from([0, 1e-300, 1e-99, 1e-8, 1, 1e8, 1e50, 1e100])


@given(
    options=st.sampled_from(
        [*AUTO, *FIXED, {"step_size": 1e100}, {"step_size": 1e-9, "data_sharing": np.full((8, 8), 0.125)}]
    ),
    shared=st.sampled_from(["all", [0], np.array([[1.0], [2.0], [0.0]])]),
    stretches=st.lists(st.tuples(st.integers(1, 60), EXTREMES, EXTREMES, EXTREMES, st.integers(1, 8)), max_size=6),
)
def test_nothing_that_is_not_finite_enters_the_state(options, shared, stretches):
    model, random = Diffusion(8, 3, shared, **options), np.random.default_rng(0)
    for rounds, label, first, rest, nodes in stretches:
        d, x = random.uniform(-1, 1, (rounds, 8)), random.uniform(-1, 1, (rounds, 8, 3))
        d[:, :nodes] *= label
        x[:, :nodes] *= [first, rest, rest]
        model.update(d, x)
        assert_finite(model)
        assert np.isfinite(model.intercepts).all()
        fields(model)


@pytest.mark.parametrize("nodes", [1, 2, 3])
@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("column", [None, 2])
@pytest.mark.parametrize("combination", ["uniform", "adaptive"])
def test_a_numeric_step_gets_over_a_wild_start_in_the_smallest_fleets(nodes, at, column, combination):
    d, x, w = gaussian(400, nodes, 3, noise=0.1)
    if column is None:
        d[at, 0] = 1e90
    else:
        x[at, 0, column] = -1000.99
    model = Diffusion(nodes, 3, [0, 1], step_size=0.02, combination=combination)
    model.update(d, x)
    np.testing.assert_allclose(model.weights, w, atol=0.05)
    assert model.mse < 1


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize("start", [1, 5, 20])
@pytest.mark.parametrize("column", [None, 2])
def test_a_node_that_sticks_early_spares_the_smallest_fleets(nodes, start, column):
    d, x = air(400, nodes)
    broken_d, broken_x = d.copy(), x.copy()
    if column is None:
        broken_d[start:, 0] = 1e90
    else:
        broken_x[start:, 0, column] = -1000.99
    model = Diffusion(nodes, 3, "all")
    model.update(broken_d, broken_x)
    assert fields(model)["status"] == ["faulty", "ok", "ok"][:nodes]
    assert errors(model, d, x)[1:].max() < 0.55


@pytest.mark.parametrize("before", [0, 500])
def test_raw_units_are_learnt_soon_after_a_stretch_of_zeros(before):
    d, x = air(before + 31_000, 3)
    d[before:-1000] = x[before:-1000] = 0
    model = Diffusion(3, 3, "all")
    model.update(d, x)
    assert errors(model, d[-1000:], x[-1000:]).max() < 0.6
    assert fields(model)["status"] == ["ok"] * 3
