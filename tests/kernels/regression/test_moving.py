import numpy as np
import pytest

from sensorfit_kernels import Diffusion
from sensorfit_kernels.regression import arrays


@pytest.mark.parametrize("slice_bytes", [2**14, 2**22])
def test_rows_keep_their_values_though_large_arrays_are_spent_as_they_move(monkeypatch, slice_bytes):
    monkeypatch.setattr(arrays, "_SLICE_BYTES", slice_bytes)
    rng, held = np.random.default_rng(0), arrays.NodeArrays(500, x=(77,))
    held["x"][:] = expected = rng.standard_normal((500, 77))
    held.add(1)
    held.move(rows := rng.integers(-1, 501, 600))
    np.testing.assert_array_equal(held["x"], np.vstack([expected, np.zeros((2, 77))])[rows])


def test_a_network_of_many_parts_keeps_its_lines_and_health_when_nodes_move(monkeypatch):
    monkeypatch.setattr(arrays, "_SLICE_BYTES", 2**14)
    rng, nodes, features = np.random.default_rng(0), 5000, 61
    model, x = Diffusion(nodes, features, [0]), rng.standard_normal((3, nodes, features))
    model.update(x[:, :, 0] + np.arange(nodes) / nodes, x)
    model.read(np.arange(nodes).repeat(np.arange(nodes) % 3), x[0].repeat(np.arange(nodes) % 3, axis=0))
    before, rows = model.estimates(np.arange(nodes)).nodes, rng.permutation(nodes)[100:]
    model.reconfigure(np.append(rows, -1), {"features": features, "shared": [0]})
    after = model.estimates(np.arange(len(rows))).nodes
    for name in "w", "intercept", "readings":
        np.testing.assert_allclose(after[name], before[name][rows], atol=1e-9)
