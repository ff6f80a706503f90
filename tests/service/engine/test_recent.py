import numpy as np
import pytest

from sensorfit_kernels import Diffusion
from sensorfit_kernels.regression.dense import dense_parts
from sensorfit_service.engine.recent import RecentSamples


@pytest.mark.parametrize("cuts", [[], [1, 2, 700, 1400, 1401], list(range(7, 3000, 7))])
def test_the_newest_samples_are_kept_in_order_however_they_came(cuts):
    d = np.arange(9000.0).reshape(3000, 3)
    recent = RecentSamples(Diffusion(3, 2, "all", combination="uniform"))
    for part in np.split(d, cuts):
        (rounds,) = dense_parts(part, np.stack([part, -part], axis=2))
        recent.add(rounds, 3)
    round_index, node, x, labels = recent.columns(2)
    newest = np.arange(9000 - 4096, 9000)
    np.testing.assert_array_equal(np.column_stack([labels, x]), newest[:, None] * [1, 1, -1])
    np.testing.assert_array_equal(node, newest % 3)
    np.testing.assert_array_equal(np.diff(round_index), np.diff(newest // 3))


@pytest.mark.parametrize(("nodes", "combination"), [(200, "uniform"), (2, "adaptive")])
def test_a_network_that_the_theory_would_decline_keeps_none(nodes, combination):
    recent = RecentSamples(Diffusion(nodes, 8, "all", combination=combination))
    recent.add(*dense_parts(np.ones((2, nodes)), np.ones((2, nodes, 8))), nodes)
    assert not len(recent.columns(8)[0])
