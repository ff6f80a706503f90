"""A fleet of low-cost air sensors, in raw units, each beside a reference monitor."""

import numpy as np

from sensorfit.simulators.fleet import Fleet, mesh
from sensorfit.simulators.stream import Conditions

AIR_CONDITIONS = Conditions(colour=0.5, drift=5e-5)
"""Weather that lingers from one reading to the next, and sensors that age."""

_MEAN = np.array([16.0, 60.0, 20.0])  # µg/m³, %, °C
_DEVIATION = np.array([4.0, 10.0, 5.0])
_CORRELATION = np.array([[1.0, 0.3, -0.1], [0.3, 1.0, -0.5], [-0.1, -0.5, 1.0]])


def air_fleet(*, nodes: int = 24, seed: int = 0) -> Fleet:
    """Humidity and temperature affect every sensor alike, while each has a gain and an offset of its own."""
    random = np.random.default_rng(seed)
    links, positions = mesh(nodes, random)
    return Fleet(
        features=("pm", "rh", "temp"),
        links=links,
        positions=positions,
        basis=np.eye(3)[:, 1:],
        weights=random.normal([0.52, -0.09, 0.04], [0.06, 0.0, 0.0], (nodes, 3)),
        intercepts=random.normal(5.7, 1.0, nodes),
        input_mean=_MEAN,
        input_covariance=random.uniform(0.7, 1.3, (nodes, 1, 1)) * _CORRELATION * np.outer(_DEVIATION, _DEVIATION),
        noise_variance=random.uniform(0.5, 1.5, nodes),
    )
