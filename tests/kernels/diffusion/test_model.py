"""The estimator's contract: the same state however it is driven, and nothing lost when it changes."""

import copy
import doctest
from itertools import pairwise

import numpy as np
import pytest

from sensorfit_kernels import Diffusion
from sensorfit_kernels.diffusion import model as model_module
from tests.kernels.diffusion.naive import AIR_SLOPES, air, as_rounds, errors, fields, gaussian, mixing, ring

VARIANTS = [
    {"step_size": step_size, "combination": rule, "links": links}
    for step_size in ("auto", 0.02)
    for rule in ("adaptive", "uniform")
    for links in (None, ring(8))
]


def assert_same_state(one, other):
    for name, array in one.state().items():
        assert array.tobytes() == other.state()[name].tobytes(), name


def test_the_example():
    assert doctest.testmod(model_module) == (0, 4)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(("features", "missing"), [(3, 0.0), (11, 0.02), (20, 0.7)])
def test_cuts_reads_and_restarts_change_nothing(options, features, missing):
    d, x, _ = gaussian(600, 8, features, missing=missing)
    d[300:340, 1] += 1e3
    whole, pieces = (Diffusion(8, features, [0, 1], **options) for _ in range(2))
    whole.update(d, x)
    cuts = np.r_[0:20, 20:600:7, 600]
    for first, stop in pairwise(cuts):
        pieces.advance(as_rounds(d[first:stop], x[first:stop]), outputs=first % 3 == 0)
        if first % 5 == 0:
            pieces.predict(np.array([0, -1]), np.full((2, features), 1e9))
            fields(pieces)
            saved = {name: array.copy() for name, array in pieces.state().items()}
            pieces = Diffusion(8, features, [0, 1], **options)
            pieces.load(saved)
    assert_same_state(whole, pieces)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_outputs_are_the_predictions_before_learning(options):
    d, x, _ = gaussian(101, 8, 3)
    model = Diffusion(8, 3, [0, 1], **options)
    model.update(d[:100], x[:100])
    expected = model.predict(np.arange(8), x[100])["value"]
    np.testing.assert_allclose(model.advance(as_rounds(d[100:], x[100:]), outputs=True)["value"], expected)


@pytest.mark.parametrize("shared", ["all", [0, 2]])
@pytest.mark.parametrize("links", [None, ring(8)], ids=["everyone", "ring"])
def test_units_and_offsets_do_not_change_predictions(shared, links):
    d, x = air(600)
    moved = x * [1e-6, 1e4, 1.8] + [0, -3e5, 1e6]
    plain, other = (Diffusion(8, 3, shared, links=links) for _ in range(2))
    plain.update(d[:-1], x[:-1])
    other.update(d[:-1], moved[:-1])
    expected, found = plain.predict(np.arange(8), x[-1]), other.predict(np.arange(8), moved[-1])
    for name in "value", "std":
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)
    np.testing.assert_allclose(plain.weights, np.tile(AIR_SLOPES, (8, 1)), atol=0.015)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_node_without_labels_predicts_from_others_offset_included(options):
    d, x, _ = gaussian(1000, 8, 3, noise=0.1)
    d += 50
    model = Diffusion(8, 3, [0, 1], **options)
    model.update(np.where(np.arange(8) == 5, np.nan, d), x)
    assert fields(model)["status"][5] == "unlabelled"
    for row in (5, -1):
        predicted = model.predict(np.full(len(d), row), x[:, 5])
        assert np.abs(predicted["value"] - d[:, 5]).mean() < 0.5
        assert np.mean(np.abs(predicted["value"] - d[:, 5]) < 2 * predicted["std"]) > 0.8


def test_a_node_without_labels_goes_by_its_own_neighbours():
    d, x = air(200, nodes=6)
    d[:, :3] += 20
    model = Diffusion(6, 3, "all", links=[(0, 1), (1, 2), (3, 4), (4, 5)])
    model.update(np.where(np.arange(6) % 3 == 1, np.nan, d), x)
    assert errors(model, d, x).max() < 0.6


def test_few_labelled_nodes_in_a_large_network_learn_at_full_speed():
    d, x = air(300, nodes=2)
    model = Diffusion(10_000, 3, "all")
    model.advance(as_rounds(d, x))
    np.testing.assert_allclose(model.weights, np.tile(AIR_SLOPES, (10_000, 1)), atol=0.02)


@pytest.mark.parametrize("before", VARIANTS, ids=str)
@pytest.mark.parametrize("after", VARIANTS[::3], ids=str)
def test_new_options_keep_what_was_learnt(before, after):
    d, x, _ = gaussian(1000, 8, 3, noise=0.1)
    d, x = d + np.arange(8), x + 0.5
    model = Diffusion(8, 3, [0, 1], **before)
    model.update(d[:800], x[:800])
    learnt = model.coefficients(np.arange(8))
    model.reconfigure(np.arange(8), {"features": 3, "shared": [0, 1], "memory": 300, **after})
    np.testing.assert_allclose(model.coefficients(np.arange(8)), learnt, rtol=0, atol=1e-12)
    for first in range(800, 1000, 10):
        model.update(d[first : first + 10], x[first : first + 10])
        assert errors(model, d, x).max() < 0.13
    assert fields(model)["status"] == ["ok"] * 8


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_the_same_options_again_change_no_bit_and_a_copy_stands_alone(options):
    d, x, _ = gaussian(200, 8, 3)
    model, twin = (Diffusion(8, 3, [0, 1], **options) for _ in range(2))
    for each in (model, twin):
        each.update(d[:100], x[:100])
    model.reconfigure(np.arange(8), {"features": 3, "shared": [0, 1], **options})
    copied = copy.deepcopy(model)
    copied.update(d[100:], x[100:])
    assert_same_state(model, twin)
    twin.update(d[100:], x[100:])
    np.testing.assert_array_equal(copied.weights, twin.weights)


@pytest.mark.parametrize("features", [9, 16, 33, 70])
@pytest.mark.parametrize("correlation", [0, 0.95])
def test_auto_is_as_precise_as_its_memory_says_however_features_correlate(features, correlation):
    random = np.random.default_rng(0)
    white, units = random.normal(size=(4000, 4, features + 1)), 10 ** random.uniform(-3, 3, features)
    x = units * (5 + (1 - correlation) ** 0.5 * white[:, :, 1:] + correlation**0.5 * white[:, :, :1])
    clean = x @ (random.normal(size=features) / units)
    model = Diffusion(4, features, range(features // 2), combination="none")
    model.update(clean[:3500] + random.normal(size=(3500, 4)), x[:3500])
    assert np.mean(errors(model, clean[3500:], x[3500:]) ** 2) < 1.6 * (features + 1) / 1000


@pytest.mark.parametrize("constant", [1.0, np.linspace(0.1, 900, 8)], ids=["ones", "one for each node"])
def test_a_constant_feature_does_no_harm_and_is_learnt_once_it_varies(constant):
    d, x, w = gaussian(9000, 8, 3, noise=0.1)
    d[:6000] -= x[:6000, :, 0] * w[:, 0]
    x[:6000, :, 0] = 0
    x[:, :, 0] += constant
    d[:200, 7] = np.nan
    model = Diffusion(8, 3, [0, 1])
    model.update(d[:6000], x[:6000])
    assert errors(model, d[200:6000], x[200:6000]).max() < 0.105
    model.update(d[6000:], x[6000:])
    np.testing.assert_allclose(model.weights, w, atol=0.03)


def test_auto_mends_a_step_that_was_too_large():
    d, x = air(600)
    model = Diffusion(8, 3, "all", step_size=0.01)
    model.update(d[:300], x[:300])
    model.reconfigure(np.arange(8), {"features": 3, "shared": "all"})
    model.update(d[300:], x[300:])
    assert errors(model, d, x).max() < 0.55


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("learnt", [3, 500])
def test_nodes_leave_move_and_are_reset(options, learnt):
    d, x, w = gaussian(1000, 8, 3, noise=0.1)
    model = Diffusion(8, 3, [0, 1], **options)
    model.update(d[:learnt], x[:learnt])
    before, order = model.weights, np.array([7, 6, 2, 1, 0])
    links = options["links"] and ring(5)
    model.reconfigure(np.array([7, 6, -1, 1, 0]), {"features": 3, "shared": [0, 1], **options, "links": links})
    np.testing.assert_allclose(model.weights[[0, 1, 3, 4]], before[[7, 6, 1, 0]], rtol=0, atol=1e-12)
    assert fields(model)["samples"].tolist() == [learnt, learnt, 0, learnt, learnt]
    model.update(d[learnt:, order], x[learnt:, order])
    np.testing.assert_allclose(model.weights, w[order], atol=0.05)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_nodes_join_one_by_one(options):
    d, x, w = gaussian(1000, 8, 3, noise=0.1)
    model = Diffusion(0, 3, [0, 1], **options | {"links": options["links"] and []})
    assert fields(model)["status"] == []
    for count in range(1, 9):
        model.add_nodes(1)
        model.update(d[count * 50 : count * 50 + 50, :count], x[count * 50 : count * 50 + 50, :count])
    model.update(d[450:], x[450:])
    np.testing.assert_allclose(model.weights, w, atol=0.05)


def test_a_frozen_model_predicts_and_learns_nothing():
    d, x = air(200)
    model = Diffusion(8, 3, "all")
    model.update(d[:100], x[:100])
    learnt = model.weights
    model.reconfigure(np.arange(8), {"features": 3, "shared": "all", "frozen": True})
    values = model.advance(as_rounds(d[100:] + 9, x[100:]), outputs=True)["value"]
    assert np.std(values - d[100:].reshape(-1)) < 0.55
    np.testing.assert_array_equal(model.weights, learnt)


@pytest.mark.parametrize(("before", "after"), [("factors", "band"), ("band", "dense")])
def test_wide_features_may_change_how_they_correlate_and_a_restart_changes_nothing(before, after):
    random, mixes = np.random.default_rng(0), [mixing(kind, 45) for kind in (before, after)]
    x = np.concatenate([random.normal(size=(3000, 4, len(mix))) @ mix for mix in mixes])
    clean = x @ (random.normal(size=45) / x.std(axis=(0, 1)))
    d = clean + random.normal(size=clean.shape)
    whole, first, second = (Diffusion(4, 45, range(30)) for _ in range(3))
    first.update(d[:250], x[:250])
    assert np.mean(errors(first, clean[250:3000], x[250:3000]) ** 2) < 0.12
    second.load(first.state())
    second.update(d[250:], x[250:])
    whole.update(d, x)
    assert_same_state(whole, second)
    assert np.mean(errors(whole, clean[-500:], x[-500:]) ** 2) < 0.2


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_seed_and_a_change_of_features_keep_the_lines(options):
    d, x, _ = gaussian(500, 8, 3, noise=0.1)
    options = options | {"features": 3, "shared": [0, 1], "feature_names": ["a", "b", "c"]}
    model = Diffusion(8, **options)
    model.seed(range(8), [1, 2, 3], 4)
    np.testing.assert_allclose(model.predict([5], [[1, 1, 1]])["value"], 10)
    model.update(d, x + np.array([0, 5, 0]))
    before = model.coefficients(range(8))
    model.reconfigure(np.arange(8), options | {"shared": [2], "feature_names": ["c", "new", "a"]})
    np.testing.assert_allclose(model.weights, before[:, [2, 1, 0]] * [1, 0, 1], atol=1e-9)
    np.testing.assert_allclose(model.intercepts, before[:, 3] + 5 * before[:, 1], atol=0.03)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_the_model_alone_gives_the_same_lines_and_goes_on(options):
    d, x, w = gaussian(600, 8, 3, noise=0.1, missing=0.1)
    model, later = (Diffusion(8, 3, [0, 1], **options) for _ in range(2))
    model.update(d[:500], x[:500])
    later.load(model.state() | {"version": model.state()["version"] + [0, 1]})
    np.testing.assert_allclose(later.coefficients(range(8)), model.coefficients(range(8)), atol=1e-12)
    for first in range(500, 600, 5):
        later.update(d[first : first + 5], x[first : first + 5])
        np.testing.assert_allclose(later.weights, w, atol=0.05)
