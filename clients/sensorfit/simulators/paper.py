"""The network of Chen, Richard, Hero and Sayed (2014), section 5.

The paper's text gives Θ and u*. It gives neither the graph nor the variances, so those are drawn from a seed.
"""

import numpy as np

from sensorfit.simulators.fleet import Fleet, mesh, projector
from sensorfit_kernels.estimator import Floats

BASIS = np.array(
    [[0.3162, 0.5573, -0.6325], [-0.6325, -0.4352, -0.3162], [0.6325, -0.4352, 0.3162], [-0.3162, 0.5573, 0.6325]]
)
"""Θ of equation (43), orthonormal to four digits."""

SHARED_WEIGHTS = np.array([0.6, -0.4, 0.3])
"""u* of equation (45)."""

OWN_SPREAD = 0.2
CASE_2_SPREAD = 0.02
STEP_SIZES = (0.01, 0.02, 0.05)


def paper_fleet(spread: float = 0.0, *, nodes: int = 12, seed: int = 0) -> Fleet:
    """Case 1, or with `spread=CASE_2_SPREAD` case 2. A seed gives both cases the same graph and variances.

    `spread` is the standard deviation by which the nodes differ in the part that they are taken to share.
    """
    random = np.random.default_rng(seed)
    links, positions = mesh(nodes, random)
    features = len(BASIS)
    return Fleet(
        features=tuple(f"x{i}" for i in range(features)),
        links=links,
        positions=positions,
        basis=BASIS,
        input_mean=np.zeros(features),
        input_covariance=random.uniform(0.8, 1.2, (nodes, 1, 1)) * np.eye(features),
        noise_variance=random.uniform(0.18, 0.22, nodes),
        weights=draw_weights(BASIS, SHARED_WEIGHTS, nodes, spread, random),
        intercepts=np.zeros(nodes),
    )


def draw_weights(basis: Floats, shared: Floats, nodes: int, spread: float, random: np.random.Generator) -> Floats:
    """wₖ = Θ (u + νₖ) + Θ⊥ ξₖ of equations (6) and (46), with νₖ of deviation `spread` and ξₖ of `OWN_SPREAD`."""
    features, width = basis.shape
    own = random.normal(0, OWN_SPREAD, (nodes, features)) @ (np.eye(features) - projector(basis))
    return (shared + spread * random.standard_normal((nodes, width))) @ basis.T + own
