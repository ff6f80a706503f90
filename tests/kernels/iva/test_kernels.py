"""Each kernel against its twin, or against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal

from sensorfit.simulators.mixtures import recording
from sensorfit_kernels.iva import matrices, references, score, statistics, step
from sensorfit_kernels.iva.alignment import align, assign
from sensorfit_kernels.iva.filters import Filters, emphasise, high_pass
from sensorfit_kernels.iva.fit import Fit, forget, reorder
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.quality import joint_isi, squared_deviation
from sensorfit_kernels.iva.start import fit_basis, orthonormalise
from sensorfit_kernels.iva.whitening import Basis, Batch
from tests.kernels.iva import naive
from tests.recordings import high_passed

NODES, SOURCES, BLOCKS = 3, 5, 6
SAMPLES = BLOCKS * BLOCK


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Whitened:
    """A recording after `fit_basis`, with its sums, and rows `w` that nearly separate it into `y`."""

    def __init__(self, kind="bursty"):
        self.data = data = recording(kind, NODES, SOURCES, SAMPLES, references=1)
        self.blocks = Blocks.zeros(NODES, BLOCKS, SOURCES, 1)
        self.blocks.x[:] = 3 + data.x.swapaxes(0, 1).reshape(self.blocks.x.shape)
        self.blocks.d[:] = 7 + 2 * data.d.reshape(BLOCKS, 1, BLOCK)
        self.blocks.usable[:] = self.blocks.trusted[:] = 1
        self.basis, self.batch = Basis.zeros(NODES, SOURCES, SOURCES), Batch.empty(BLOCKS, NODES, SOURCES)
        assert not fit_basis(self.blocks, self.basis, self.batch).any()
        self.sums = statistics.Sums.zeros(NODES, SOURCES)
        statistics.add_products(self.batch, self.sums)
        self.z = np.concatenate(self.batch.z, axis=2, dtype=float)
        self.w = np.linalg.inv(self.basis.whitening @ data.mixing)
        self.w /= np.linalg.norm(self.w, axis=2, keepdims=True)
        self.y = self.w @ self.z


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 4, 256), (3, 7, 5), (9, 13, 37)])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_products(rng, shape, precision):
    a, b = rng.normal(size=shape[:2]).astype(precision), rng.normal(size=shape[1:]).astype(precision)
    product, inner = np.full(shape[::2], np.nan, precision), np.full(shape[::2], np.nan)
    matrices.multiply(a, b, product)
    matrices.inner(a, b.T.copy(), inner)
    assert_allclose([product, inner], [a @ b] * 2, atol=100 * np.finfo(precision).eps)


@pytest.mark.parametrize("size", [1, 2, 11])
def test_factorisations(rng, size):
    root, b = rng.normal(size=(size, size + 2)), rng.normal(size=size)
    a = root @ root.T
    solution, inverse, diagonal = b.copy(), a.copy(), a.copy()
    matrices.solve_positive(a.copy(), solution, 1e-9)
    matrices.invert_positive(inverse)
    vectors = matrices.diagonalise(diagonal)
    assert_allclose(solution, np.linalg.solve(a, b))
    assert_allclose(inverse, np.linalg.inv(a))
    assert_allclose(np.sort(np.diag(diagonal)), np.linalg.eigvalsh(a))
    assert_allclose(vectors.T * np.diag(diagonal) @ vectors, a, atol=1e-5)


def test_assignment(rng):
    for size in [1, 2, 3, 8, 30] * 4:
        affinity = rng.integers(0, 6, (size, size)).astype(float)
        columns = assign(affinity)
        assert sorted(columns) == list(range(size))
        assert affinity[range(size), columns].sum() == affinity[optimize.linear_sum_assignment(-affinity)].sum()


def test_filters_keep_nodes_apart_and_pass_over_missing_values(rng):
    node, values = rng.integers(2, size=900), 1e4 + rng.normal(size=(900, 1)).cumsum(axis=0)
    values[5::50] = np.nan
    filters = Filters.zeros(2, 1, 0)
    passed = high_pass(0.01, filters.x_high_pass, node, values, False)
    emphasised = emphasise(0.6, filters.x_emphasis, node, values)
    assert np.isnan(passed[5::50]).all() and np.isnan(emphasised[5::50]).all()
    for k in range(2):
        own = (node == k) & ~np.isnan(values[:, 0])
        assert_allclose(passed[own], high_passed(values[own], 1, 100), atol=1e-9)
        assert_allclose(emphasised[own][1:], signal.lfilter([1, -0.6], 0.8, values[own], axis=0)[1:])


def test_a_glitch_goes_round_the_guarded_filter_and_a_step_goes_through_late(rng):
    held = rng.normal(size=(900, 1))
    held[600:] += 1e7
    values = held.copy()
    values[200:203] = 1e9
    held[200:203], held[600:608] = held[199], held[599]
    passed = high_pass(0.01, Filters.zeros(1, 1, 0).x_high_pass, np.zeros(900, np.int64), values, True)
    assert_allclose(passed, high_passed(held, 1, 100) + (values - held), atol=1e-5)


def test_reordering_and_forgetting_match_sums_that_were_made_that_way(rng):
    def summed(w):
        fit = Fit.zeros(Options(NODES, SOURCES))
        fit.w[:], fit.score.overlap[:] = w, 1
        statistics.add_products(case.batch, fit.sums)
        statistics.add_envelopes(case.batch, w, fit.envelopes, 1.0)
        fit.score.shape[:] = [0.5, 0, 0]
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
    for name, array in fit.arrays().items():
        assert_allclose(array, expected.arrays()[name], atol=1e-3, err_msg=name)


def test_whitening_and_second_order_sums():
    case = Whitened()
    centred = (3 + case.data.x - case.basis.mean).transpose(1, 2, 0)
    assert_allclose(case.basis.mean, 3 + case.data.x.mean(axis=0))
    assert_allclose(case.z, case.basis.whitening @ centred, atol=1e-5)
    assert_allclose(case.basis.colouring.swapaxes(1, 2) @ case.z, centred, atol=1e-5)
    assert_allclose(case.z @ case.z.swapaxes(1, 2) / SAMPLES, [np.eye(SOURCES)] * NODES, atol=1e-5)
    assert_allclose(statistics.output_correlations(case.w, case.sums), naive.correlations(case.y), atol=1e-5)

    envelopes, others = np.zeros(case.sums.products.shape), ~np.eye(NODES, dtype=bool)
    statistics.add_envelopes(case.batch, case.w, envelopes, 1.0)
    assert_allclose(envelopes[others], naive.envelopes(case.y)[others], atol=1e-3)


def test_orthonormalising_fills_in_lost_rows_up_to_the_rank(rng):
    w = rng.normal(size=(2, 4, 4))
    w[1, 1], w[1, :, 3] = w[1, 0], 0
    q, r = np.linalg.qr(w[0].T)
    orthonormalise(w, np.array([4, 3]), np.ones(2))
    assert_allclose(w[0], (q * np.sign(np.diag(r))).T)
    assert_allclose(w[1].T @ w[1], np.diag([1, 1, 1, 0]), atol=1e-12)


def test_the_score_and_the_step(rng):
    case, model = Whitened(), score.Score.zeros(NODES, SOURCES)
    model.shape[:], model.overlap[:] = rng.uniform(0, 1, model.shape.shape), rng.uniform(0.3, 1, SOURCES)
    score.add_scores(case.batch, case.w, model)
    gradient, curvature = score.derivatives(case.w, model, case.sums.count)
    assert_allclose([gradient, curvature], naive.score_derivatives(case.y, model.shape, model.overlap[0]), atol=1e-4)

    correlations, before = statistics.output_correlations(case.w, case.sums), gradient.copy()
    precision = step.add_gaussian_term(gradient, correlations, 0.3)
    assert_allclose(gradient - before, naive.gaussian_term(case.y, 0.3), atol=1e-5)

    arguments = gradient, curvature, rng.uniform(0, 1, (NODES, SOURCES)), precision, correlations, np.full(NODES, 0.01)
    direction = step.newton_step(*arguments)
    assert_allclose(direction, naive.newton_step(*arguments), atol=1e-10)
    expected = linalg.expm(-direction) @ case.w
    assert step.take_step(case.w, direction) == np.abs(direction).max()
    assert_allclose(case.w, expected, atol=1e-4)


def test_a_long_step_is_shortened(rng):
    w, turn = np.eye(20)[None].copy(), rng.normal(size=(1, 20, 20))
    step.take_step(w, turn - turn.swapaxes(1, 2))
    assert 0.4 < np.linalg.norm(w[0] - np.eye(20), 2) < step.LARGEST_NORM
    assert_allclose(w[0] @ w[0].T, np.eye(20), atol=0.02)


@pytest.mark.parametrize(("kind", "weight"), [("uniform", -1), ("shared", 1), ("gaussian", 0)])
def test_the_fitted_score_follows_the_tails(kind, weight):
    case, model = Whitened(kind), score.Score.zeros(NODES, SOURCES)
    model.overlap[:] = 1
    score.add_scores(case.batch, case.w, model)
    score.fit_shapes(model, case.sums.count)
    assert np.clip(np.trunc(np.median(model.shape[..., :2].sum(axis=2)) * 3), -1, 1) == weight


def test_the_three_forms_of_a_reference(rng):
    case, signals = Whitened(), references.Signals.zeros(NODES, 1, SOURCES)
    for slot in range(BLOCKS):
        references.track_levels(case.blocks, slot, signals.level, 1e5)
    references.add_signals(case.batch, case.blocks, 0, signals)
    given, targets = rng.normal(size=(NODES, 2, SOURCES)), references.Targets.zeros(NODES, 3, SOURCES)
    references.aim(signals, references.Templates(given, np.array([False, True])), case.basis, case.sums, targets)
    for k, x in enumerate(case.data.x.swapaxes(0, 1)):
        implied = [case.data.d[:, 0], x @ given[k, 0], x @ np.linalg.solve(np.cov(x.T), given[k, 1])]
        assert_allclose(targets.vectors[k, :, 0] @ case.w[k].T, np.corrcoef(implied, case.y[k])[:3, 3:], atol=1e-4)


def test_alignment_undoes_a_shuffle_of_rows_and_signs(rng):
    case = Whitened("shared")
    w = np.array([rng.permutation(rows) * rng.choice([-1, 1], (SOURCES, 1)) for rows in case.w])
    targets = references.Targets.zeros(NODES, 1, SOURCES)
    targets.vectors[:, 0, 0], targets.significant[:] = -0.5 * case.w[:, 3], 1
    correlations = statistics.output_correlations(w, case.sums)
    changed, order, signs = align(w, correlations, np.zeros(correlations.shape), targets, case.sums.count, True)
    found = np.take_along_axis(w, order[:, :, None], axis=1) * signs[:, :, None] @ np.linalg.inv(case.w)
    assert changed
    assert_allclose(found, found[[0] * NODES], atol=1e-9)
    assert found[0, 0, 3] == pytest.approx(-1)


def test_measures_overlook_order_sign_and_scale(rng):
    mixing = rng.normal(size=(2, 3, 3))
    perfect = np.linalg.inv(mixing)[:, ::-1] * [[2], [-3], [0.1]]
    assert (joint_isi(perfect, mixing), squared_deviation(perfect, mixing)) == pytest.approx((0, 0), abs=1e-12)
    leaky, plain = np.array([[[1, 0.1], [0, 1]]]), np.eye(2)[None]
    assert joint_isi(leaky, plain) == pytest.approx((0.1 + 0.1 / np.hypot(1, 0.1)) / 4)
    assert squared_deviation(leaky, plain) == pytest.approx(0.01 / 1.01)
    assert joint_isi(np.array([np.eye(2), np.eye(2)[::-1]]), plain) == 1
