import numpy as np
import pytest

from sensorfit.simulators.mixtures import recording
from sensorfit_kernels.iva.axes import zeros
from sensorfit_kernels.iva.constraints import constrain, penalty_gradient
from sensorfit_kernels.iva.newton import newton_step, take_step
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import Targets
from tests.kernels.iva import naive
from tests.kernels.iva.scores import gains, learnt, published


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("threshold", "old", "new"),
    [(0.8, 0.0, 0.6), (0.8, 0.5, 1.1), (0.4, 0.5, 0.3), (0.1, 0.5, 0.0), (0.1, 0.0, 0.0)],
    ids=["newly broken", "broken", "met but active", "released", "inactive"],
)
def test_the_gradient_is_the_penalty_s_at_the_old_multiplier(sign, threshold, old, new):
    """Using the old μ, or updating it twice, would give other lengths than `new`; the other sign, other directions."""
    w, r = np.random.default_rng(0).normal(size=(2, 5))
    w *= sign * 0.5 / (w @ r)
    gradient, multiplier = penalty_gradient(w, r, threshold, old, 2.0)
    assert multiplier == pytest.approx(new)
    differences = [
        (naive.penalty(w + move, r, threshold, old, 2.0) - naive.penalty(w - move, r, threshold, old, 2.0)) / 2e-6
        for move in 1e-6 * np.eye(5)
    ]
    np.testing.assert_allclose(gradient, differences, atol=1e-8)
    assert np.linalg.norm(gradient) == pytest.approx(new * np.linalg.norm(r))


def smooth_laplace_score(y):
    return 2 * y / np.sqrt(0.5 + np.sum(y**2, axis=0))


@pytest.mark.parametrize(("nodes", "share", "active"), [(1, 0.97, True), (2, 0.97, True), (2, 0.5, False)])
def test_the_constrained_step_settles_where_the_decoupled_update_does(nodes, share, active):
    data = recording("shared", nodes, 3, 1000, seed=1, references=1, similarity=0.9, leak=0.6)
    x = (data.x - data.x.mean(axis=0)).transpose(1, 2, 0)
    roots = np.linalg.cholesky(x @ x.swapaxes(1, 2) / 1000)
    z = np.linalg.solve(roots, x)
    r = z @ data.d[:, 0] / (1000 * data.d.std())
    reach = np.linalg.norm(r, axis=1, keepdims=True)
    threshold = share * reach.min()
    w = np.linalg.solve(data.mixing, roots) + np.random.default_rng(0).normal(0, 0.1, (nodes, 3, 3))
    w /= np.linalg.norm(w, axis=2, keepdims=True)
    expected_w, expected_multipliers = naive.decoupled_rows(w, z, r, threshold, smooth_laplace_score, sweeps=500)

    targets = zeros(Targets, Options(nodes, 3).sizes)
    targets.vectors[:, 0], targets.reach[:, :1] = r, reach
    multipliers, count = targets.multipliers[:, :1], np.full(nodes, 1000.0)
    for _ in range(300):
        y = w @ z
        gradient = smooth_laplace_score(y) @ y.swapaxes(1, 2) / 1000
        stiffness = constrain(w, targets, np.full((nodes, 3), threshold), count, gradient)
        no_gaussian_term, curvature = 1e12, np.full(w.shape, 2.0)
        correlations = np.ascontiguousarray(naive.correlations(y))
        take_step(w, newton_step(gradient, curvature, stiffness, correlations, no_gaussian_term, 12 / count))
        w /= np.linalg.norm(w, axis=2, keepdims=True)
    np.testing.assert_allclose(w, expected_w, atol=1e-4)
    np.testing.assert_allclose(multipliers[:, 0], expected_multipliers, atol=1e-3)
    assert ((multipliers > 0.1) == active).all()


@pytest.mark.parametrize(
    ("kind", "nodes"), [("laplace", 1), ("sine", 1), ("uncorrelated", 1), ("shared", 3), ("uniform", 1)]
)
@pytest.mark.parametrize("threshold", [0.8, 0.87])
def test_an_attainable_threshold_is_met(kind, nodes, threshold):
    """The source alone has a similarity of 0.9 / √(1 + 0.7²) = 0.74, and the best row 0.9."""
    data = recording(kind, nodes, 4, 12_000, seed=2, references=1, similarity=0.9, leak=0.7)
    model = learnt(data.x, data.d, similarity=threshold)
    for x, demixing, similarity in zip(data.x.swapaxes(0, 1), model.demixing, model.similarity, strict=True):
        measured = np.corrcoef(x @ demixing[0], data.d[:, 0])[0, 1]
        assert measured == pytest.approx(threshold, abs=0.02)
        assert similarity[0] == pytest.approx(measured, abs=0.015)
    assert published(model)["status"] == ["ok"] * nodes
    assert (published(model)["multiplier"] > 0).all()


def test_a_threshold_out_of_reach_is_reported():
    data = recording("laplace", 1, 4, 8000, references=1, similarity=0.6)
    node = published(learnt(data.x, data.d, similarity=0.9))
    assert node["status"] == ["unmet"]
    assert "short of 0.90" in node["detail"][0]
    assert node["similarity"][0, 0] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("similarity", ["auto", 0.3])
def test_a_slack_constraint_bends_no_source(similarity):
    data = recording("laplace", 2, 4, 12_000, references=2, leak=0.5)
    model = learnt(data.x, data.d, similarity=similarity)
    assert (gains(model, data.mixing)[:, [0, 1], [0, 1]] > 0.999).all()
    assert not published(model)["multiplier"].any()


def test_each_form_of_reference_takes_its_row_and_gives_its_sign():
    data = recording("mixed", 2, 6, 6000, seed=3)
    rng = np.random.default_rng(3)
    d = -data.sources[:, :, 4:5] + rng.normal(size=(6000, 2, 1))
    near = np.eye(6) + rng.normal(0, 0.15, (6, 6))
    templates = [{"mixing": 1e3 * data.mixing @ near[1]}, {"demixing": -1e-3 * near[3] @ np.linalg.inv(data.mixing)}]
    found = gains(learnt(data.x, d, templates=templates), data.mixing)
    np.testing.assert_allclose(found[:, [0, 1, 2], [4, 1, 3]], [[-1, 1, -1]] * 2, atol=0.01)


def test_one_node_s_reference_serves_the_others():
    data = recording("laplace", 3, 3, 3000, references=1)
    d = np.full((3000, 3, 1), np.nan)
    d[:, 1] = data.d
    np.testing.assert_array_equal(learnt(data.x, d).demixing, learnt(data.x, data.d).demixing)
