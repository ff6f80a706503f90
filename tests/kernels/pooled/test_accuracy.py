"""Quick versions of benchmarks/pooled_accuracy.py."""

import numpy as np
import pytest

from benchmarks.pooled_accuracy import CASES, coverage, gain_db, pooled, sharing_fleet
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Pooled
from tests.fleets import FLEETS, NodeRls, block_score, least_squares_newcomer_score, load_fleet, newcomer_score


@pytest.mark.parametrize(
    ("nodes", "features", "shared", "rounds", "least"),
    [
        (100, 16, 14, 200, 7),
        (100, 16, 14, 25, 7),
        (100, 16, 0, 200, -0.3),
        (100, 16, 0, 25, -0.3),
        (3, 4, 0, 200, -0.3),
    ],
)
def test_pooling_gains_and_never_hurts(nodes, features, shared, rounds, least):
    assert gain_db(nodes, features, shared, rounds, range(10, 13)) > least


def test_nodes_with_fewer_samples_than_weights_are_fitted_well():
    fleet = sharing_fleet(100, 16, 14)
    model = pooled(fleet)
    model.update(*FleetStream(fleet).take(16)[:2])
    true, estimated = (model.measures(truth)["msd"] for truth in (fleet.weights, None))
    assert true < 0.1
    assert 0.5 < estimated / true < 2


@pytest.mark.parametrize("fleet", [*(make() for make in CASES.values()), sharing_fleet(100, 16, 14)])
@pytest.mark.parametrize("rounds", [30, 500])
def test_intervals_cover(fleet, rounds):
    assert 0.92 < coverage(fleet, rounds) < 0.98


def test_a_week_beside_the_reference_beats_a_month_alone(public_data):
    fleet = load_fleet(public_data, "purpleair_aqs")
    assert newcomer_score(Pooled, fleet, 7) <= 2.0 < least_squares_newcomer_score(fleet, 30, alone=True)
    assert newcomer_score(Pooled, fleet, 0) < least_squares_newcomer_score(fleet, 0, alone=False)


@pytest.mark.parametrize("name", FLEETS)
@pytest.mark.parametrize("labels", [7, 30])
def test_a_newcomer_does_about_as_well_as_the_better_of_alone_and_in_common(public_data, name, labels):
    fleet = load_fleet(public_data, name)
    peer = min(least_squares_newcomer_score(fleet, labels, alone=alone) for alone in (True, False))
    assert newcomer_score(Pooled, fleet, labels) <= 1.15 * peer


def test_defaults_match_an_rls_per_node(public_data):
    fleets = [load_fleet(public_data, name) for name in FLEETS]
    assert np.prod([block_score(Pooled, fleet) / block_score(NodeRls, fleet) for fleet in fleets]) <= 1


def test_a_large_fleet_that_shares_everything_is_nearly_one_model():
    assert gain_db(300, 4, 4, 600, range(3)) > 19  # of 24.8, were it told so
