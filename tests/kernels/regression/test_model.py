"""What both regression kinds give a user."""

import numpy as np
import pandas as pd
import pytest

from sensorfit_kernels.regression.dense import dense_parts
from tests.kernels.regression.air import FLEET, NODES, NOISE, air, errors, fields, predictions, trained

NAMES = ["pm", "rh", "temp"]
TEST = air(400, seed=1)


def bent(rounds, seed=0):
    d, x = air(rounds, seed)
    return d + 0.03 * np.maximum(x[:, :, 0] - 16, 0) ** 2 + 0.006 * (x[:, :, 0] - 16) * (x[:, :, 1] - 60), x


def options(model, **changes):
    shared = {"shared": "all"} if model.kind == "diffusion" else {}
    return {"features": len(changes.get("feature_names", NAMES)), **shared, **changes}


@pytest.mark.parametrize("stream", [air, bent])
def test_outputs_are_the_predictions_before_learning(make, stream):
    d, x = stream(120)
    (rounds,), stepwise = dense_parts(d, x), make(NODES, 3)
    outputs = make(NODES, 3).advance(rounds, outputs=True)["value"].reshape(d.shape)
    for r in range(len(d)):
        if r > 20:  # a node's line may move in mid-round, once its neighbours' have
            np.testing.assert_allclose(outputs[r], predictions(stepwise, x[r : r + 1])[0], atol=0.1)
        stepwise.update(d[r], x[r])


@pytest.mark.parametrize("stream", [air, bent])
@pytest.mark.parametrize("rounds", [30, 1500])
def test_units_and_offsets_do_not_change_predictions(make, stream, rounds):
    (d, x), test = stream(rounds), TEST[1][:50].clip(5)
    scale, offset = np.array([1e-9, 1e6, 1.8]), np.array([0, 3e8, 1.7e9])
    plain, other = trained(make, d, x.clip(0.1)), trained(make, 1e3 * d - 7e4, x.clip(0.1) * scale + offset)
    moved = test * scale + offset
    np.testing.assert_allclose((predictions(other, moved) + 7e4) / 1e3, predictions(plain, test), atol=2e-3)
    np.testing.assert_allclose(predictions(other, moved, "std") / 1e3, predictions(plain, test, "std"), 2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_change_predictions(make, seed):
    d, x = air(25, seed)
    nudged = x.round() * (1 + 1e-15 * np.random.default_rng(seed).integers(-1, 2, x.shape))
    first, second = (predictions(trained(make, d, each), TEST[1]) for each in (x.round(), nudged))
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("nodes", [1, NODES])
def test_straight_data_get_no_curve(make, nodes):
    (d, x), model = air(3000), make(nodes, 3)
    for first in range(0, 3000, 100):
        model.update(d[first : first + 100, :nodes], x[first : first + 100, :nodes])
        assert model.estimates(np.arange(1)).network["curve"] is None


def test_the_published_terms_give_the_values(make):
    model, (d, x) = trained(make, *bent(1000), feature_names=NAMES), bent(300, seed=1)
    assert errors(model, d, x).mean() < 0.8 * errors(trained(make, *bent(1000), curve="none"), d, x).mean()
    estimates, x = model.estimates(np.arange(NODES)), x * [2, 1, 1]
    line = (x * estimates.nodes["line"][:, :-1]).sum(axis=2) + estimates.nodes["line"][:, -1]
    inputs, value = {None: line} | dict(zip(NAMES, np.moveaxis(x, 2, 0), strict=True)), line.copy()
    for term in estimates.network["curve"]["terms"]:
        factors = [inputs[each["of"]].clip(each["low"], each["high"]) - each["centre"] for each in term["factors"]]
        value += term["coefficient"] * np.prod(factors, axis=0)
    whole = np.isin(predictions(model, x, "quality"), ["ok", "extrapolated"])
    np.testing.assert_allclose(value[whole], predictions(model, x)[whole], atol=1e-9)
    low, high = estimates.network["curve"]["range"]["features"]["rh"]
    assert 0 < low < 40 < 80 < high < 120


def test_the_weights_of_a_curved_model_are_the_best_straight_line(make):
    model, (d, x) = trained(make, *bent(1000)), bent(2000, seed=1)
    best = np.sqrt([np.linalg.lstsq(np.c_[x[:, k], np.ones(2000)], d[:, k])[1][0] / 2000 for k in range(NODES)])
    published = np.sqrt(np.mean(((x * model.weights).sum(axis=2) + model.intercepts - d) ** 2, axis=0))
    assert np.mean(published / best) < 1.1


def test_the_holdout_error_does_not_reward_copying_the_last_label(make):
    d, x = air(2000)
    assert trained(make, d, x).measures(None)["holdout_rmse"] == pytest.approx(NOISE, rel=0.1)
    model = trained(make, d + 2 * np.sin(np.arange(2000) / 40)[:, None], x)
    assert model.mse < 1 < 1.1 < model.measures(None)["holdout_rmse"]
    assert (fields(model)["holdout_rmse"] > 1).all()


@pytest.mark.parametrize("rounds", [0, 300])
def test_a_seed_is_used_until_labels_move_it(make, rounds):
    model = trained(make, *bent(300)) if rounds else make(NODES, 3)
    model.seed(2, [0.7, 0, 0], 1.5)
    np.testing.assert_allclose(model.coefficients([2]), [[0.7, 0, 0, 1.5]], atol=1e-6)
    model = trained(make, *air(rounds)) if rounds else make(NODES, 3)
    model.seed([2], [[0.7, 0, 0]], [1.5])
    d, x = air(400, seed=2)
    model.update(np.where(np.arange(NODES) == 2, np.nan, d), x)
    if model.kind == "pooled":
        assert model.predict([2], [[10, 60, 20]])["value"] == pytest.approx(8.5)
    model.update(d, x)
    assert errors(model, *TEST).max() < 1.2 * NOISE
    with pytest.raises(ValueError, match="expected 3 values"):
        model.seed(2, [1, 2])


@pytest.mark.parametrize("stream", [air, bent])
def test_features_come_and_go_by_name(make, stream):
    (d, x), (test_d, test_x) = stream(1500), stream(400, seed=1)
    model, everyone = trained(make, d[:500], x[:500, :, :2].copy(), feature_names=NAMES[:2]), np.arange(NODES)
    before = predictions(model, test_x[:, :, :2].copy())
    model.reconfigure(everyone, options(model, feature_names=NAMES[::-1]))
    np.testing.assert_allclose(predictions(model, test_x[:, :, ::-1].copy()), before, atol=1e-6)
    model.update(d[500:] + 0.2 * (x[500:, :, 2] - 20), x[500:, :, ::-1])
    np.testing.assert_allclose(model.weights[:, 0], FLEET.weights[:, 2] + 0.2, atol=0.03)
    model.reconfigure(everyone, options(model, feature_names=NAMES[:2]))
    assert errors(model, test_d, test_x[:, :, :2].copy()).max() < 2 * NOISE
    restored = make(NODES, 2, feature_names=NAMES[:2])
    restored.load({name: array.copy() for name, array in model.state().items()})
    np.testing.assert_array_equal(restored.weights, model.weights)


@pytest.mark.parametrize("stream", [air, bent])
def test_another_revision_goes_on_from_the_model_alone(make, stream):
    model, later, (d, x) = trained(make, *stream(600)), make(NODES, 3), stream(600, seed=1)
    state = {name: array.copy() for name, array in model.state().items() if not name.startswith("working.")}
    later.load(state | {"version": state["version"] + [0, 1]})
    np.testing.assert_allclose(predictions(later, x), predictions(model, x), atol=1e-9)
    for each in model, later:
        each.update(d, x)
    np.testing.assert_allclose(errors(later, d, x), errors(model, d, x), rtol=0.1)


@pytest.mark.parametrize(
    ("name", "value"), [("model.fleet.kept", 1e9), ("model.fleet.curve", 99), ("working.seasons.states", -1)]
)
def test_a_state_that_points_outside_its_arrays_is_refused(make, name, value):
    state = trained(make, *bent(300)).state()
    with pytest.raises(ValueError, match="must be from 0"):
        make(NODES, 3).load(state | {name: np.full_like(state[name], value)})


@pytest.mark.parametrize("names", [None, NAMES])
def test_a_data_frame_is_matched_by_name(make, names):
    (d, x), model, everyone = air(30), make(NODES, 3, feature_names=names), np.arange(NODES)
    for r in range(30):
        model.update(d[r], pd.DataFrame(x[r], columns=NAMES)[NAMES[::-1] if r else NAMES])
    np.testing.assert_array_equal(model.weights, trained(make, d, x).weights)
    frame = pd.DataFrame(x[0], columns=NAMES)
    np.testing.assert_equal(model.predict(everyone, frame[NAMES[::-1]]), model.predict(everyone, x[0]))
    with pytest.raises(ValueError, match="columns pm, hr, temp, but the features are pm, rh, temp"):
        model.predict(everyone, frame.rename(columns={"rh": "hr"}))


def test_complex_values_are_refused(make):
    d, x = air(3)
    for labels, inputs in (d + 1j, x), (d, x + 1j):
        with pytest.raises(ValueError, match="complex"):
            make(NODES, 3).update(labels, inputs)
    with pytest.raises(ValueError, match="complex"):
        make(NODES, 3).predict([0], [[1j, 2, 3]])
