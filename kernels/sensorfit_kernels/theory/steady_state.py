"""Where the recursion settles, found without forming the Kronecker matrix B ⊗ B."""

from collections.abc import Callable

import numpy as np
import scipy

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory.recursion import Recursion
from sensorfit_kernels.theory.setting import NotCovered

_TOLERANCE = 1e-5
_MAX_DOUBLINGS = 40
_MAX_ITERATIONS = 60


def doubled_powers(transition: Floats) -> list[Floats] | None:
    """B, B², B⁴ and so on, for as long as they matter. None where they grow, and so the mean diverges."""
    powers: list[Floats] = []
    power = transition
    for _ in range(_MAX_DOUBLINGS):
        energy = np.vdot(power, power)
        if energy < _TOLERANCE:
            return powers
        if not energy < 1e30:
            return None
        powers.append(power)
        # Entries far below rounding would otherwise turn subnormal, on which products are a hundred times slower.
        power = power @ power
        power[np.abs(power) < 1e-100] = 0
    raise NotCovered("so small a step, for these inputs, would take over 10¹¹ rounds to settle")


def settled_mean(recursion: Recursion) -> Floats:
    """m = (I − B)⁻¹ r."""
    return np.linalg.solve(np.eye(recursion.shape[1]) - recursion.transition, recursion.pull).astype(np.float64)


def settled_msd(recursion: Recursion) -> float:
    """The limit of the MSD, which is infinite where the recursion is unstable.

    Let L(D) be the blocks of Σₙ Bⁿ 𝒞 D 𝒞ᵀ Bⁿᵀ, whose terms double in number with each power of B. The blocks of the
    covariance then solve C = L(N + F(m mᵀ)) + L(F(C)), which GMRES does in a few steps. L(F(·)) keeps matrices
    positive, so the solution is positive exactly when the recursion is stable.
    """
    powers = doubled_powers(recursion.transition)
    if powers is None:
        return np.inf

    def accumulated(added: Floats) -> Floats:
        total = recursion.combined_on_both_sides(recursion.diagonal(added))
        for power in powers:
            total += power @ total @ power.swapaxes(1, 2)
        return recursion.blocks(total).copy()

    bias = recursion.mean_blocks(settled_mean(recursion))
    driving = recursion.noise + recursion.feedback(bias)
    if not recursion.exact:
        return recursion.msd(accumulated(driving) + bias)

    # With nothing to drive it, even an unstable recursion has the solution zero. So a trace of noise is always there.
    scale = np.abs(driving).max()
    driving = driving / (scale or 1) + 1e-12 * recursion.feedback(np.broadcast_to(np.eye(bias.shape[-1]), bias.shape))
    start = accumulated(driving)
    covariance = _solve_feedback(lambda blocks: accumulated(recursion.feedback(blocks)), start)
    variances = np.linalg.eigvalsh(covariance)
    if not variances.min() > -_TOLERANCE * variances.max():
        return np.inf
    return recursion.msd(scale * covariance + bias)


def _solve_feedback(loop: Callable[[Floats], Floats], start: Floats) -> Floats:
    """C with C = start + loop(C)."""
    operator = scipy.sparse.linalg.LinearOperator(
        (start.size, start.size), lambda flat: flat - loop(flat.reshape(start.shape)).ravel(), dtype=np.float64
    )
    solution, unfinished = scipy.sparse.linalg.gmres(
        operator, start.ravel(), rtol=_TOLERANCE, restart=_MAX_ITERATIONS, maxiter=1
    )
    if unfinished:
        raise NotCovered("this step size is too near the edge of stability to tell where the error settles")
    return solution.reshape(start.shape)
