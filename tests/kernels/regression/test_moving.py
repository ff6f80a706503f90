import numpy as np
import pytest

from sensorfit_kernels.regression import arrays


@pytest.mark.parametrize("slice_bytes", [2**14, 2**22])
def test_rows_keep_their_values_though_large_arrays_are_spent_as_they_move(monkeypatch, slice_bytes):
    monkeypatch.setattr(arrays, "_SLICE_BYTES", slice_bytes)
    rng, held = np.random.default_rng(0), arrays.NodeArrays(500, x=(77,))
    held["x"][:] = expected = rng.standard_normal((500, 77))
    held.add(1)
    held.move(rows := rng.integers(-1, 501, 600))
    np.testing.assert_array_equal(held["x"], np.vstack([expected, np.zeros((2, 77))])[rows])
