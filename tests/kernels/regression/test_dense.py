"""The dense front: `update(d, x)`."""

import numpy as np
import pytest

from sensorfit_kernels import Pooled
from sensorfit_kernels.regression.dense import check_values, dense_parts


@pytest.mark.parametrize(
    ("d", "x", "message"),
    [((5, 2), (5, 3, 4), "a column for each node"), ((5, 3), (5, 3, 2), r"expected \(5, 3, 4\)"), ((), (4,), "d has")],
)
def test_a_wrong_shape_is_named(d, x, message):
    with pytest.raises(ValueError, match=message):
        Pooled(3, 4).update(np.zeros(d), np.zeros(x))


def test_any_layout_and_number_type_will_do():
    x = np.random.default_rng(0).integers(-9, 9, (30, 3, 2))
    d = x @ [2, -1] + x[::-1, :, 0]
    plain, other = Pooled(3, 2), Pooled(3, 2)
    plain.update(d.astype(float), x.astype(float))
    other.update(d[0].tolist(), x[0].tolist())
    other.update(d[:0], x[:0])
    other.update(np.frombuffer(d[1:].astype(float).tobytes()).reshape(-1, 3), np.asfortranarray(x[1:], np.float32))
    np.testing.assert_array_equal(other.weights, plain.weights)


def test_the_first_unusable_value_of_a_present_sample_is_named():
    d, x = np.zeros((4, 3)), np.zeros((4, 3, 2))
    d[0, 0], x[0, 0], d[2, 1], x[3, 0, 1] = np.nan, np.inf, -1e308, np.nan
    with pytest.raises(ValueError, match=r"d\[2, 1\] is -1e\+308"):
        check_values(d, x)


def test_parts_hold_every_sample_once():
    d = np.arange(300_000.0).reshape(-1, 3)
    parts = list(dense_parts(d, d[:, :, None]))
    assert len(parts) > 1
    np.testing.assert_array_equal(np.concatenate([part.x[:, 0] for part in parts]), d.ravel())
    assert all((part.node == part.d[:, 0] % 3).all() and part.starts[-1] == len(part.node) for part in parts)


@pytest.mark.parametrize("node", [[3], [-2], [[0]]])
def test_predict_refuses_rows_that_do_not_exist(node):
    with pytest.raises(ValueError, match="rows below 3"):
        Pooled(3, 2).predict(node, np.zeros((1, 2)))
