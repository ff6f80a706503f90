import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.fleet import projector
from sensorfit.simulators.paper import BASIS, CASE_2_SPREAD, SHARED_WEIGHTS, paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream

ROUGH = Conditions(loss=0.1, absence=0.2, absence_rounds=20, colour=0.6, drift=0.01)


@pytest.mark.parametrize("nodes", [1, 2, 3, 5, 12, 13, 1000])
def test_the_graph_is_connected_and_has_no_link_twice(nodes):
    links = paper_fleet(nodes=nodes).links
    assert connected_components(coo_array((np.ones(len(links)), links.T), shape=(nodes, nodes)))[0] == 1
    assert len({frozenset(link) for link in links.tolist() if link[0] != link[1]}) == len(links)


def test_the_cases_differ_only_within_the_shared_subspace():
    first, second = paper_fleet(), paper_fleet(CASE_2_SPREAD)
    np.testing.assert_allclose(first.weights @ projector(BASIS), np.tile(BASIS @ SHARED_WEIGHTS, (12, 1)))
    difference = second.weights - first.weights
    np.testing.assert_allclose(difference @ projector(BASIS), difference, atol=1e-14)
    assert np.std(difference @ BASIS) == pytest.approx(CASE_2_SPREAD, rel=0.3)
    np.testing.assert_array_equal(first.noise_variance, second.noise_variance)


@pytest.mark.parametrize("colour", [0.0, 0.8])
def test_samples_have_the_statistics_of_their_fleet(colour):
    fleet = air_fleet(nodes=3)
    d, x, _ = FleetStream(fleet, Conditions(colour=colour)).take(30_000)
    for k in range(3):
        np.testing.assert_allclose(np.cov(x[:, k].T), fleet.input_covariance[k], rtol=0.06, atol=0.8)
        np.testing.assert_allclose(x[:, k].mean(axis=0), fleet.input_mean, rtol=0.02)
        noise = d[:, k] - x[:, k] @ fleet.weights[k] - fleet.intercepts[k]
        assert np.mean(noise**2) == pytest.approx(fleet.noise_variance[k], rel=0.04)
        assert np.corrcoef(x[1:, k, 0], x[:-1, k, 0])[0, 1] == pytest.approx(colour, abs=0.02)


def test_a_stream_does_not_depend_on_how_it_is_taken():
    whole = FleetStream(air_fleet(), ROUGH, seed=3, copies=2).take(50)
    stream = FleetStream(air_fleet(), ROUGH, seed=3, copies=2)
    for expected, parts in zip(whole, zip(stream.take(1), stream.take(42), stream.take(7), strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(parts), expected, rtol=1e-12)


def test_samples_and_links_are_lost_at_the_given_rates():
    stream = FleetStream(paper_fleet(), Conditions(loss=0.3, link_loss=0.4), copies=200)
    assert np.isnan(stream.take(20).d).mean() == pytest.approx(0.3, abs=0.01)
    links = stream.live_links()
    assert len(links) / (200 * len(stream.fleet.links)) == pytest.approx(0.6, abs=0.03)
    np.testing.assert_array_equal(links[:, 0] // 12, links[:, 1] // 12)


def test_nodes_are_away_as_often_and_as_long_as_asked():
    away = np.isnan(FleetStream(paper_fleet(), Conditions(absence=0.25, absence_rounds=20), copies=20).take(2000).d)
    assert away.mean() == pytest.approx(0.25, abs=0.02)
    assert away.sum() / (away[1:] & ~away[:-1]).sum() == pytest.approx(20, rel=0.06)


def test_drift_and_jumps_keep_the_shared_part_shared():
    stream = FleetStream(paper_fleet(), Conditions(drift=0.01))
    assert np.diff(stream.take(2000).weights, axis=0).std() == pytest.approx(0.01, rel=0.03)
    before = stream.weights
    stream.jump(0.5)
    assert np.sqrt(np.mean((stream.weights - before) ** 2)) == pytest.approx(0.5)
    assert np.ptp(stream.weights @ projector(BASIS), axis=0).max() < 1e-12


@pytest.mark.parametrize("condition", [{"loss": 1}, {"colour": -0.1}, {"drift": np.nan}, {"absence_rounds": 0}])
def test_impossible_conditions_are_refused_by_name(condition):
    with pytest.raises(ValueError, match=next(iter(condition))):
        Conditions(**condition)
