import numpy as np
import pytest
from scipy.spatial.distance import pdist

from sensorfit.experiments.layout import laid_out


def test_a_ring_is_untangled_whatever_its_numbering():
    order = np.random.default_rng(0).permutation(10)
    links = np.column_stack([order, np.roll(order, 1)])
    positions = laid_out(10, links)
    lengths = np.linalg.norm(positions[links[:, 0]] - positions[links[:, 1]], axis=1)
    np.testing.assert_allclose(np.sort(lengths), np.sort(pdist(positions))[:10])


@pytest.mark.parametrize("links", [[], [[0, 0]], [[0, 1], [2, 3]], [[0, k] for k in range(1, 6)]])
def test_no_two_nodes_share_a_spot(links):
    assert pdist(laid_out(6, np.array(links, np.int64).reshape(-1, 2))).min() > 0.3
