import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from sensorfit.simulators.mixtures import recording
from sensorfit.sklearn import ConstrainedIva, FleetRegressor
from sensorfit_kernels import Pooled

FEATURES, NODES, ROUNDS = ["pm", "rh", "temp"], 6, 200


@pytest.mark.parametrize("estimator", [FleetRegressor(), FleetRegressor("diffusion"), ConstrainedIva()], ids=str)
def test_scikit_learn_accepts_them(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert len(results) > 40
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {"check_array_api_input"}


@pytest.fixture(scope="module")
def fleet():
    """A long table, its labels, and each node's true weights."""
    rng = np.random.default_rng(0)
    w = rng.normal([0.52, -0.09, 0.04], [0.1, 0, 0], (NODES, 3))
    x = rng.normal([30, 60, 20], [6, 12, 4], (ROUNDS, NODES, 3))
    d = (x * w).sum(axis=2) + 5.7 + rng.normal(0, 0.3, (ROUNDS, NODES))
    table = pd.DataFrame(x.reshape(-1, 3), columns=FEATURES).assign(node=np.tile(list("fedcba"), ROUNDS))
    return table, d.ravel(), w


def test_a_long_table_gives_what_the_kernel_does_in_one_part_or_several(fleet):
    table, d, w = fleet
    kernel = Pooled(NODES, 3)
    kernel.update(d.reshape(ROUNDS, NODES), table[FEATURES].to_numpy().reshape(ROUNDS, NODES, 3))
    whole = FleetRegressor().fit(table, d)
    parts = pickle.loads(pickle.dumps(FleetRegressor().partial_fit(table[:600], d[:600]))).partial_fit(
        table[600:], d[600:]
    )
    assert (list(whole.nodes_), whole.features_) == (list("fedcba"), FEATURES)
    np.testing.assert_array_equal(whole.coef_, kernel.weights)
    np.testing.assert_array_equal(parts.coef_, kernel.weights)
    np.testing.assert_allclose(whole.coef_, w, atol=0.02)


def test_columns_go_by_name_and_rows_by_time(fleet):
    table, d, _ = fleet
    timed = table.rename(columns={"node": "sensor"}).assign(at=pd.to_datetime(np.arange(len(d)) // NODES, unit="h"))
    order = np.r_[np.arange(NODES), NODES + np.random.default_rng(0).permutation(len(d) - NODES)]
    shuffled = FleetRegressor(node="sensor", time="at").fit(timed.iloc[order], d[order])
    expected = FleetRegressor().fit(table, d).predict(table)
    np.testing.assert_array_equal(shuffled.predict(timed[timed.columns[::-1]]), expected)
    np.testing.assert_array_equal(FleetRegressor(node=-1).fit(table.to_numpy(), d).predict(table.to_numpy()), expected)
    with pytest.raises(ValueError, match="node='box' is not a column of X, which has pm, rh, temp, node"):
        FleetRegressor(node="box").fit(table, d)


def test_holes_and_strangers_widen_the_std(fleet):
    table, d, _ = fleet
    holed = table.assign(rh=table.rh.mask(table.index % 7 == 0))
    model = FleetRegressor().fit(holed, np.where(table.index % 5 == 0, np.nan, d))
    asked = pd.DataFrame({"pm": 30.0, "rh": [60, np.nan, 60], "temp": 20.0, "node": ["a", "a", "new"]})
    value, std = model.predict(asked, return_std=True)
    assert value[1] == pytest.approx(value[0], abs=0.3)
    assert 0.25 < std[0] < 0.45 < min(std[1:])
    assert list(model.quality(asked)[:2]) == ["ok", "imputed"]


@pytest.mark.parametrize("kind", ["pooled", "diffusion"])
def test_a_pipeline_is_scored_on_later_rows(fleet, kind):
    table, d, _ = fleet
    regressor = FleetRegressor(kind, shared=["rh", "temp"])
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.assign(temp=1.8 * rows.temp + 32)), regressor)
    assert cross_val_score(clone(pipeline), table, d, cv=TimeSeriesSplit(3)).min() > 0.98


def test_a_reference_picks_the_first_source_of_one_recording():
    data = recording("mixed", nodes=1, channels=4, rounds=5000, references=1)
    pipeline = clone(make_pipeline(StandardScaler(), ConstrainedIva(references=1)))
    for early, late in TimeSeriesSplit(2).split(data.x):
        sources = pipeline.fit(data.x[early, 0], data.d[early]).transform(data.x[late, 0])
        assert np.corrcoef(sources[:, 0], data.sources[late, 0, 0])[0, 1] > 0.97
        np.testing.assert_allclose(pipeline.inverse_transform(sources), data.x[late, 0], atol=1e-8)


def test_several_recordings_share_their_rows():
    data = recording("mixed", nodes=3, channels=4, rounds=8000, references=1)
    recordings = list(data.x.swapaxes(0, 1))
    model = ConstrainedIva(references=1).fit(recordings, data.d)
    for k, (sources, cleaned) in enumerate(zip(model.transform(recordings), model.clean(recordings), strict=True)):
        assert np.corrcoef(sources[:, 0], data.sources[:, k, 0])[0, 1] > 0.99
        assert abs(np.corrcoef(cleaned[:, 0], data.sources[:, k, 0])[0, 1]) < 0.1
    stacked = np.stack(recordings)
    np.testing.assert_allclose(model.inverse_transform(model.transform(stacked)), stacked, atol=1e-8)
    with pytest.raises(ValueError, match="X holds 1 recordings, but 3 were fitted"):
        model.transform(recordings[0])


def test_a_node_is_the_same_whether_its_number_was_read_as_text_or_not(fleet):
    table, d, _ = fleet
    numbered = table.assign(node=table.node.map(ord))
    model = FleetRegressor().fit(numbered, d)
    mixed = numbered.node.astype(object).mask(table.index % 4 == 0, numbered.node.astype(str))
    for node in (numbered.node.astype(str), numbered.node.astype(float), mixed):
        np.testing.assert_array_equal(model.predict(table.assign(node=node)), model.predict(numbered))
    assert len(model.partial_fit(table.assign(node=mixed), d).nodes_) == NODES
    assert len(FleetRegressor().fit(table.assign(node=mixed), d).nodes_) == NODES


def test_the_node_and_the_time_may_be_in_the_index(fleet):
    table, d, _ = fleet
    timed = table.assign(time=pd.date_range("2025", periods=len(table), freq="h"))
    indexed = timed.set_index(["time", "node"])
    expected = FleetRegressor(time="time").fit(timed, d).predict(timed)
    model = FleetRegressor(time="time").fit(indexed, d)
    np.testing.assert_array_equal(model.predict(indexed), expected)
    np.testing.assert_array_equal(model.predict(timed), expected)


def test_a_column_that_is_no_feature_is_named_with_the_way_out(fleet):
    table, d, _ = fleet
    with pytest.raises(ValueError, match=r"text in \['sensor'\].*node="):
        FleetRegressor().fit(table.rename(columns={"node": "sensor"}), d)
    with pytest.raises(ValueError, match=r"'when' of X holds times.*time="):
        FleetRegressor().fit(table.assign(when=pd.Timestamp("2025", tz="UTC")), d)
    with pytest.raises(ValueError, match="'pooled' or 'diffusion'"):
        FleetRegressor("iva").fit(table, d)


def test_signals_of_the_wrong_shape_are_refused():
    x = np.random.default_rng(0).laplace(size=(600, 3))
    with pytest.raises(ValueError, match=r"600 channels.*\(samples, channels\)"):
        ConstrainedIva().fit(x.T)
    with pytest.raises(ValueError, match=r"\[3\] sources.*\[2\] were fitted"):
        ConstrainedIva(2).fit(x).inverse_transform(x)
