import numpy as np
import pytest

from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels.theory import NotCovered
from sensorfit_kernels.theory.measurement import measure

FLEET = air_fleet(nodes=4)


def measured(d, x):
    rounds, nodes = np.nonzero(~np.isnan(d))
    return measure(d.shape[1], rounds, nodes, x[rounds, nodes], d[rounds, nodes], intercept=True)


def test_a_stream_gives_back_the_statistics_that_made_it():
    statistics = measured(*FleetStream(FLEET, Conditions(loss=0.25)).take(20_000)[:2])
    np.testing.assert_allclose(statistics.input_mean, np.tile(FLEET.input_mean, (4, 1)), rtol=0.01)
    np.testing.assert_allclose(statistics.input_covariance, FLEET.input_covariance, rtol=0.05, atol=0.6)
    np.testing.assert_allclose(statistics.noise_variance, FLEET.noise_variance, rtol=0.04)
    np.testing.assert_allclose(statistics.presence, 0.75, atol=0.01)


def test_a_jump_in_the_truth_is_not_taken_for_noise():
    stream = FleetStream(FLEET)
    before = stream.take(1500)
    stream.jump(1.0)
    after = stream.take(1500)
    statistics = measured(np.concatenate([before.d, after.d]), np.concatenate([before.x, after.x]))
    np.testing.assert_allclose(statistics.noise_variance, FLEET.noise_variance, rtol=0.1)


@pytest.mark.parametrize(
    ("conditions", "rounds", "reason"),
    [(Conditions(), 19, "need 20 recent"), (Conditions(colour=0.7), 500, "correlate")],
)
def test_too_few_samples_and_coloured_ones_are_not_covered(conditions, rounds, reason):
    with pytest.raises(NotCovered, match=reason):
        measured(*FleetStream(FLEET, conditions).take(rounds)[:2])
