"""The augmented Lagrangian that keeps row m similar to reference m (Vu, "Corrections", 2024, equations 6 and 8)."""

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.references import Targets

PULL = 2.0
"""Without a threshold, a reference attracts its row with the force PULL / √samples, which fades as the data speak."""

FIRMNESS = 8.0
"""γ is chosen so that the penalty's curvature along the way to the reference is this."""

RELAXATION = 0.3
"""The share of a multiplier's update that is kept for the next step, while the gradient gets all of it.

The method of multipliers minimises between updates. With a single step between them, keeping all of the update makes
a row swing about its threshold wherever the cost is not convex, as it is midway between two sources.
"""

RELEASED = 0.01
"""An inactive constraint's multiplier drops to zero from here."""

NEARLY = 0.995
"""A threshold is cut to this share of the reach, where the multiplier would otherwise grow without bound."""


def penalty_gradient(
    w: Floats, r: Floats, threshold: Floats, multiplier: Floats, gamma: Floats
) -> tuple[Floats, Floats]:
    """The gradient of (max(0, γh + μ)² − μ²) / 2γ, where h = ρ − |wᵀr| ≤ 0 is the constraint, and the new μ.

    The multiplier is updated first, μ′ = max(0, μ + γh). The gradient at the old μ is then −μ′ sign(wᵀr) r.
    """
    similarity = np.sum(w * r, axis=-1)
    multiplier = np.maximum(0, multiplier + gamma * (threshold - np.abs(similarity)))
    return -np.copysign(multiplier, similarity)[..., None] * r, multiplier


def constrain(w: Floats, targets: Targets, thresholds: Floats, count: Floats, gradient: Floats) -> Floats:
    """Update the multipliers, add the penalties to the relative `gradient`, and return their stiffness by row.

    `thresholds` is (nodes, rows). NaN there asks for the fading pull alone.
    """
    r, reach, multipliers = targets.vectors, targets.reach, targets.multipliers
    similarity, active = np.sum(w * r, axis=2), reach > 0
    pull = active * PULL / np.sqrt(np.maximum(count, 1))[:, None] / np.where(active, reach, 1)
    force, firm = -np.copysign(pull, similarity)[..., None] * r, active & ~np.isnan(thresholds) & (similarity != 0)
    stiffness, old = np.zeros(reach.shape), multipliers[firm]
    multipliers[:] = 0
    if firm.any():
        threshold = np.minimum(thresholds[firm], NEARLY * reach[firm])
        gamma = FIRMNESS / (reach[firm] ** 2 - np.minimum(np.abs(similarity[firm]), threshold) ** 2)
        force[firm], updated = penalty_gradient(w[firm], r[firm], threshold, old, gamma)
        kept = old + RELAXATION * (updated - old)
        stiffness[firm], multipliers[firm] = FIRMNESS * (updated + old > 0), kept * ((updated > 0) | (kept > RELEASED))
    gradient += force @ w.swapaxes(1, 2)
    return stiffness
