"""Air sensors in raw units, and short ways to look at a model of them."""

from dataclasses import replace

import numpy as np

from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.stream import FleetStream

NODES = 8
FLEET = replace(air_fleet(nodes=NODES), noise_variance=np.full(NODES, 0.25))
NOISE = 0.5


def air(rounds, seed=0):
    return FleetStream(FLEET, seed=seed).take(rounds)[:2]


def predictions(model, x, name="value"):
    rounds, nodes, features = x.shape
    return model.predict(np.tile(np.arange(nodes), rounds), x.reshape(-1, features))[name].reshape(rounds, nodes)


def errors(model, d, x):
    """Each node's RMSE. A rare negative reading is taken for an error code, and has no value."""
    return np.sqrt(np.nanmean((predictions(model, x) - d) ** 2, axis=0))


def fields(model):
    return model.estimates(np.arange(model.nodes)).nodes


def trained(make, d, x, **options):
    model = make(*x.shape[1:], **options)
    model.update(d, x)
    return model
