"""Each kernel against its twin, or against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal

from sensorfit.simulators.mixtures import recording
from sensorfit_kernels.iva import newton, references, score, statistics
from sensorfit_kernels.iva.alignment import align
from sensorfit_kernels.iva.axes import BLOCK, saved, zeros
from sensorfit_kernels.iva.channels import NOISY, Blocks, impute
from sensorfit_kernels.iva.filters import Filters, design, run_chain
from sensorfit_kernels.iva.fit import Fit, assume, descend, forget, reorder
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.quality import joint_isi, squared_deviation
from sensorfit_kernels.iva.whitening import Batch, orthonormal, principal_axes, whiten
from tests.kernels.iva import naive

NODES, SOURCES, BLOCKS = 3, 5, 6
SAMPLES = BLOCKS * BLOCK
SIZES = Options(NODES, SOURCES, 1).sizes | {"slot": BLOCKS}
ALL = np.ones(NODES, bool)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Whitened:
    """A recording whitened, with its sums, and rows `w` that nearly separate it into `y`."""

    def __init__(self, kind="bursty"):
        self.data = data = recording(kind, NODES, SOURCES, SAMPLES, references=1)
        self.blocks, self.batch, self.fit = (zeros(kind, SIZES) for kind in (Blocks, Batch, Fit))
        columns = np.concatenate([3 + data.x, np.repeat(7 + 2 * data.d[:, None], NODES, axis=1)], axis=2)
        self.blocks.x[:] = columns.reshape(BLOCKS, BLOCK, NODES, -1).transpose(0, 2, 3, 1)
        self.blocks.usable[:] = self.blocks.sent[:] = 1
        self.basis, self.sums = self.fit.basis, self.fit.sums
        self.basis.mean[:] = 3 + data.x.mean(axis=0)
        principal_axes(np.array([np.cov(x.T, bias=True) for x in data.x.swapaxes(0, 1)]), self.basis, ALL)
        whiten(self.blocks, 0, self.basis, self.batch)
        statistics.add_products(self.batch, self.sums)
        self.z = np.concatenate(self.batch.z, axis=2, dtype=float)
        self.w = np.linalg.inv(self.basis.whitening @ data.mixing)
        self.w /= np.linalg.norm(self.w, axis=2, keepdims=True)
        self.y = self.w @ self.z


def filtered(chain, node, values, resumed=()):
    state = zeros(Filters, {"node": 2, "column": values.shape[1], "section": len(chain.sections)})
    tapped = run_chain(*chain[:3], state, node, np.isin(np.arange(len(node)), resumed), values)
    return tapped[list(chain.places)]


@pytest.mark.parametrize("high_pass", [0, 1])
def test_the_chain_is_scipy_s_filters_from_their_steady_state(rng, high_pass):
    node, values = rng.integers(2, size=900), 1e4 + rng.normal(size=(900, 2)).cumsum(axis=0)
    taps = filtered(design(high_pass / 250, 60 / 250, 40 / 250, [50 / 250], 0.6), node, values)

    def notches(mains):
        return [np.concatenate(signal.iirnotch(n * mains, 15 * n, 250))[None] for n in (1, 2)]

    shown = [signal.butter(2, 1, "high", fs=250, output="sos")][:high_pass]
    shown += [*notches(60), signal.butter(2, 40, fs=250, output="sos")]
    chains = shown, shown + notches(50), [*shown, *notches(50), [[1 / 0.8, -0.6 / 0.8, 0, 1, 0, 0]]]
    for tap, sections in zip(taps, map(np.concatenate, chains), strict=True):
        for own in (node == 0, node == 1):
            steady = signal.sosfilt_zi(sections)[:, :, None] * values[own][0]
            assert_allclose(tap[own], signal.sosfilt(sections, values[own], axis=0, zi=steady)[0], atol=1e-6)


@pytest.mark.parametrize("cause", ["zeros", "spike", "one step", "all step", "gap in ticks", "missing values"])
def test_a_move_that_is_no_part_of_the_signal_does_not_ring(rng, cause):
    sound, chain, node = 50 + rng.normal(size=(900, 3)), design(0.004, 0, 0, [], 0), np.zeros(900, np.int64)
    values, at = sound.copy(), 1 if cause == "zeros" else 600
    if cause == "zeros":
        values[0] = 0
    elif cause == "spike":
        values[597:600, 0] = 1e90
    else:
        values[600:] += {"one step": [1e4, 0, 0], "all step": [100, -200, 3]}.get(cause, 20)
    values[550:600] *= np.nan if cause == "missing values" else 1
    after = filtered(chain, node, values, [600] * (cause == "gap in ticks"))[0, at + 1 :]
    assert_allclose(after, filtered(chain, node, sound)[0, at + 1 :], atol=0.5 if cause == "spike" else 4)


def test_bad_values_become_their_regression_on_the_others(rng):
    root, mean, x = rng.normal(size=(9, 12)), rng.normal(size=(1, 9)), rng.normal(size=(1, 9))
    covariance, bad = root @ root.T, np.isin(range(9), [1, 4, 8])
    expected = mean[0, bad] + covariance[bad][:, ~bad] @ np.linalg.solve(covariance[~bad][:, ~bad], (x - mean)[0, ~bad])
    impute(mean, np.linalg.inv(covariance)[None], np.zeros(1, np.int64), bad[None] * np.uint8(NOISY), x)
    assert_allclose(x[0, bad], expected, atol=1e-6)


def test_reordering_and_forgetting_match_sums_that_were_made_that_way(rng):
    def summed(w):
        fit = zeros(Fit, SIZES)
        fit.w[:], fit.score.overlap[:] = w, 1
        statistics.add_products(case.batch, fit.sums)
        statistics.add_envelopes(case.batch, w, fit.envelopes, 1.0)
        fit.score.shape[:] = [0.5, 0, 0, 0]
        score.add_scores(case.batch, w, fit.score)
        fit.score.moments[:, :, [2, 4, 6, 7]] = 0  # those of g depend on which rows share a source
        return fit

    case, order = Whitened(), np.array([rng.permutation(SOURCES) for _ in range(NODES)])
    signs, fit = rng.choice([-1.0, 1.0], order.shape), summed(case.w)
    reorder(fit, order, signs)
    forget(fit, SAMPLES / 4)
    expected = summed(np.take_along_axis(case.w, order[:, :, None], axis=1) * signs[:, :, None])
    for sums in (expected.sums.count, expected.sums.products, *expected.score.sums):
        sums /= 4
    for name, array in saved(fit).items():
        assert_allclose(array, saved(expected)[name], atol=1e-3, err_msg=name)


def test_whitening_and_second_order_sums():
    case = Whitened()
    centred = (3 + case.data.x - case.basis.mean).transpose(1, 2, 0)
    assert_allclose(case.z, case.basis.whitening @ centred, atol=1e-5)
    assert_allclose(case.basis.colouring.swapaxes(1, 2) @ case.z, centred, atol=1e-5)
    assert_allclose(case.z @ case.z.swapaxes(1, 2) / SAMPLES, [np.eye(SOURCES)] * NODES, atol=1e-5)
    assert_allclose(statistics.output_correlations(case.w, case.sums), naive.correlations(case.y), atol=1e-5)

    envelopes, others = np.zeros(case.sums.products.shape), ~np.eye(NODES, dtype=bool)
    statistics.add_envelopes(case.batch, case.w, envelopes, 1.0)
    assert_allclose(envelopes[others], naive.envelopes(case.y)[others], atol=1e-3)


def test_orthonormalising_fills_in_lost_rows_up_to_the_rank(rng):
    w = rng.normal(size=(2, 4, 4))
    w[1, 1:3] = w[1, :, 3] = 0
    q, r = np.linalg.qr(w[0].T)
    w = orthonormal(w, np.array([4, 3]))
    assert_allclose(w[0], (q * np.sign(np.diag(r))).T)
    assert_allclose(w[1].T @ w[1], np.diag([1, 1, 1, 0]), atol=1e-12)


def test_the_score_and_the_step(rng):
    case, model = Whitened(), zeros(score.Score, SIZES)
    model.shape[:], model.overlap[:] = rng.uniform(0, 1, model.shape.shape), rng.uniform(0.4, 1, SOURCES)
    score.add_scores(case.batch, case.w, model)
    expected = naive.score_derivatives(case.y, model.shape[..., :3], model.overlap[0])
    correlations = statistics.output_correlations(case.w, case.sums)
    gradient, curvature = score.derivatives(case.w, model, case.sums.count, correlations)
    assert_allclose([gradient, curvature], expected, atol=1e-4)

    rest = curvature, rng.uniform(0, 1, (NODES, SOURCES)), correlations, 0.3, np.full(NODES, 0.01)
    expected = naive.newton_step(gradient + naive.gaussian_term(case.y, 0.3), *rest)
    direction = newton.newton_step(gradient, *rest)
    assert_allclose(direction, expected, atol=1e-5)
    expected = linalg.expm(-direction) @ case.w
    assert newton.take_step(case.w, direction) == np.abs(direction).max()
    assert_allclose(case.w, expected, atol=1e-4)


def test_a_long_step_is_shortened(rng):
    w, turn = np.eye(20)[None].copy(), rng.normal(size=(1, 20, 20))
    newton.take_step(w, turn - turn.swapaxes(1, 2))
    assert 0.4 < np.linalg.norm(w[0] - np.eye(20), 2) < newton.LARGEST_NORM
    assert_allclose(w[0] @ w[0].T, np.eye(20), atol=0.02)


@pytest.mark.parametrize(("kind", "weight"), [("uniform", -1), ("shared", 1), ("gaussian", 0)])
def test_the_fitted_score_follows_the_tails(kind, weight):
    case, model = Whitened(kind), zeros(score.Score, SIZES)
    model.overlap[:] = 1
    score.add_scores(case.batch, case.w, model)
    score.fit_shapes(model)
    assert np.clip(np.trunc(np.median(model.shape[..., :2].sum(axis=2)) * 3), -1, 1) == weight


def test_the_three_forms_of_a_reference(rng):
    case, given = Whitened(), rng.normal(size=(NODES, 2, SOURCES))
    signals, targets = case.fit.signals, case.fit.targets
    references.add_signals(case.batch, case.blocks.x[:, :, SOURCES:], case.blocks.sent, signals)
    references.aim(signals, references.Templates(given, np.array([False, True])), case.basis, case.sums, targets)
    for k, x in enumerate(case.data.x.swapaxes(0, 1)):
        implied = [case.data.d[:, 0], x @ given[k, 0], x @ np.linalg.solve(np.cov(x.T), given[k, 1])]
        assert_allclose(targets.vectors[k, :3] @ case.w[k].T, np.corrcoef(implied, case.y[k])[:3, 3:], atol=1e-4)


def test_alignment_undoes_a_shuffle_of_rows_and_signs(rng):
    case = Whitened("shared")
    w = np.array([rng.permutation(rows) * rng.choice([-1, 1], (SOURCES, 1)) for rows in case.w])
    targets = case.fit.targets
    targets.vectors[:, 0], targets.reach[:, 0] = -0.5 * case.w[:, 3], 1
    correlations = statistics.output_correlations(w, case.sums)
    order, signs = align(w, correlations, np.zeros(correlations.shape), targets, case.sums.count, ALL, True)
    found = np.take_along_axis(w, order[:, :, None], axis=1) * signs[:, :, None] @ np.linalg.inv(case.w)
    assert_allclose(found, found[[0] * NODES], atol=1e-9)
    assert found[0, 0, 3] == pytest.approx(-1)


def test_sums_that_are_made_up_for_a_demixing_lead_back_to_it(rng):
    fit = (case := Whitened()).fit
    fit.w[:] = case.w
    assume(fit, ALL)
    fit.w[:] += 0.02 * rng.normal(size=fit.w.shape)
    for _ in range(20):
        descend(fit, None, np.zeros(NODES), False, None, False)
    assert_allclose(fit.w, case.w, atol=1e-4)


def test_measures_overlook_order_sign_and_scale(rng):
    mixing = rng.normal(size=(2, 3, 3))
    perfect = np.linalg.inv(mixing)[:, ::-1] * [[2], [-3], [0.1]]
    assert (joint_isi(perfect, mixing), squared_deviation(perfect, mixing)) == pytest.approx((0, 0), abs=1e-12)
    leaky, plain = np.array([[[1, 0.1], [0, 1]]]), np.eye(2)[None]
    assert joint_isi(leaky, plain) == pytest.approx((0.1 + 0.1 / np.hypot(1, 0.1)) / 4)
    assert squared_deviation(leaky, plain) == pytest.approx(0.01 / 1.01)
    assert joint_isi(np.array([np.eye(2), np.eye(2)[::-1]]), plain) == 1
