"""The augmented Lagrangian that keeps row m similar to reference m (Vu, "Corrections", 2024, equations 6 and 8)."""

import math

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.matrices import LEAF, dot
from sensorfit_kernels.iva.references import Targets
from sensorfit_kernels.jit.compiling import kernel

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


@kernel(**LEAF)
def penalty_gradient(w: Floats, r: Floats, threshold: float, multiplier: float, gamma: float, out: Floats) -> float:
    """The gradient of (max(0, γh + μ)² − μ²) / 2γ, where h = ρ − |wᵀr| ≤ 0 is the constraint. Returns the new μ.

    The multiplier is updated first, μ′ = max(0, μ + γh). The gradient at the old μ is then −μ′ sign(wᵀr) r.
    """
    similarity = dot(w, r)
    multiplier = max(0.0, multiplier + gamma * (threshold - abs(similarity)))
    for j in range(len(r)):
        out[j] = -multiplier * math.copysign(1.0, similarity) * r[j]
    return multiplier


@kernel
def constrain(
    w: Floats, targets: Targets, thresholds: Floats, multipliers: Floats, count: Floats, gradient: Floats
) -> Floats:
    """Update the `multipliers`, add the penalties to the relative `gradient`, and return their stiffness by row.

    A threshold of NaN asks for the fading pull alone.
    """
    stiffness, force = np.zeros(w.shape[:2]), np.empty(w.shape[1])
    for k in range(len(w)):
        for m in range(len(thresholds)):
            if not (targets.significant[k, m] and count[k]):
                multipliers[k, m] = 0
                continue
            row, r, reach = w[k, m], targets.vectors[k, m, 0], targets.reach[k, m]
            similarity = dot(row, r)
            if math.isnan(thresholds[m]) or similarity == 0:
                multipliers[k, m] = 0
                for j in range(len(r)):
                    force[j] = -math.copysign(PULL, similarity) / math.sqrt(count[k]) * r[j] / reach
            else:
                threshold = min(thresholds[m], NEARLY * reach)
                nearest = min(abs(similarity), threshold)
                gamma = FIRMNESS / (reach * reach - nearest * nearest)
                updated = penalty_gradient(row, r, threshold, multipliers[k, m], gamma, force)
                stiffness[k, m] = FIRMNESS if updated or multipliers[k, m] else 0.0
                kept = multipliers[k, m] + RELAXATION * (updated - multipliers[k, m])
                multipliers[k, m] = kept if updated or kept > RELEASED else 0.0
            for j in range(len(r)):
                gradient[k, m, j] += dot(force, w[k, j])
    return stiffness
