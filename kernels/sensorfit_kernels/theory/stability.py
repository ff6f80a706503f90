"""The step size at which the mean square of the error starts to grow."""

from collections.abc import Callable

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory.recursion import Recursion

_TOLERANCE = 1e-3
_MAX_TRIALS = 60
_ARNOLDI_STEPS = 12


def edge_of_stability(recursion_at: Callable[[float], Recursion], guess: float) -> float:
    """The step at which a round multiplies the covariance's strongest mode by one, to about a part in a thousand.

    For a fixed mode, the factor is a parabola in the step. Each trial finds the mode, and moves to where its parabola
    rises through one. Where that would leave what earlier trials have bracketed, it halves the bracket instead.
    """
    stable, unstable, step_size = 0.0, np.inf, guess
    at_rest = recursion_at(0.0)
    loudness = at_rest.coordinates.input_moment / at_rest.coordinates.input_moment.max()
    start = growing = every_mode = at_rest.diagonal(loudness / np.linalg.norm(loudness))
    for _ in range(_MAX_TRIALS):
        recursion = recursion_at(step_size)
        mode, residual = _strongest_mode(recursion, start)
        trials = (at_rest, recursion_at(step_size / 2), recursion)
        growth = [np.vdot(mode, _after_round(trial, mode)) - 1 for trial in trials]
        if residual > max(_TOLERANCE, abs(growth[-1]) / 2):
            start = mode  # too rough yet to tell on which side of the edge this step lies
            continue
        roots = np.roots(np.polyfit([0, 0.5, 1], growth, 2))
        proposal = step_size * roots.real.max() if np.isreal(roots).all() else np.nan
        if abs(proposal - step_size) < _TOLERANCE * step_size:
            return float(proposal)
        if growth[-1] < 0:
            stable = step_size
        else:
            unstable, growing = step_size, mode * np.sign(np.vdot(mode, every_mode))
        # Another mode may lead at the next step, and Arnoldi's method finds only those that its start contains.
        start = growing + 0.3 * every_mode
        if unstable - stable < _TOLERANCE * stable:
            break
        ceiling = min(unstable, 3 * step_size)
        step_size = proposal if stable < proposal < ceiling else (stable + ceiling) / 2
    return float(stable)


def _after_round(recursion: Recursion, covariance: Floats) -> Floats:
    return recursion.advance(covariance, recursion.feedback(recursion.blocks(covariance)))


def _strongest_mode(recursion: Recursion, start: Floats) -> tuple[Floats, float]:
    """A pass of Arnoldi's method: the unit mode whose eigenvalue is greatest, and the norm of its residual."""
    basis = np.empty((_ARNOLDI_STEPS + 1, start.size))
    basis[0] = start.ravel() / np.linalg.norm(start)
    projected = np.zeros((_ARNOLDI_STEPS + 1, _ARNOLDI_STEPS))
    for size in range(1, _ARNOLDI_STEPS + 1):
        image = _after_round(recursion, basis[size - 1].reshape(start.shape)).ravel()
        projected[:size, size - 1] = overlaps = basis[:size] @ image
        image -= overlaps @ basis[:size]
        projected[size, size - 1] = rest = np.linalg.norm(image)
        values, vectors = np.linalg.eig(projected[:size, :size])
        best = vectors[:, values.real.argmax()]
        residual = rest * abs(best[-1])
        if residual < _TOLERANCE**2:
            break
        basis[size] = image / rest
    mode = (best.real @ basis[:size]).reshape(start.shape)
    return mode / np.linalg.norm(mode), float(residual)
