"""The relative Newton step, W ← exp(−E) W, under the constraint that every output has unit variance."""

import math

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.matrices import dot, inner, invert_positive, multiply, solve_positive
from sensorfit_kernels.jit.compiling import REORDER, kernel

LARGEST_ENTRY = 0.3
LARGEST_NORM = 0.7


@kernel(fastmath=REORDER)
def add_gaussian_term(gradient: Floats, correlations: Floats, ridge: float) -> Floats:
    """Add the score Pₙ yₙ of a source that is Gaussian across nodes, and return P as (sources, nodes, nodes).

    Pₙ is the inverse of source n's correlation across nodes. The `ridge` keeps it finite when nodes agree exactly.
    """
    nodes, sources = gradient.shape[:2]
    precision = np.empty((sources, nodes, nodes))
    for n in range(sources):
        for k in range(nodes):
            for other in range(nodes):
                precision[n, k, other] = correlations[k, other, n, n]
            precision[n, k, k] += ridge
        invert_positive(precision[n])
        for k in range(nodes):
            for other in range(nodes):
                for j in range(sources):
                    gradient[k, n, j] += precision[n, k, other] * correlations[other, k, n, j]
    return precision


@kernel(fastmath=REORDER)
def newton_step(
    gradient: Floats, curvature: Floats, stiffness: Floats, precision: Floats, correlations: Floats, damping: Floats
) -> Floats:
    """The step E, (nodes, sources, sources), from G = E[ψ yᵀ] with every term of the score and the penalty in it.

    Unit variance takes λᵢ = Gᵢᵢ − 1 as its multiplier, which leaves the equations Gᵢⱼ − λᵢ E[yᵢ yⱼ] = 0. Near
    independence, their Jacobian couples only Eᵢⱼ and Eⱼᵢ, over all nodes. So each pair of sources has its own system,

        [[Pᵢ ∘ Σⱼ + diag(hᵢⱼ − λᵢ), I], [I, Pⱼ ∘ Σᵢ + diag(hⱼᵢ − λⱼ)]],

    with Σⱼ the correlation of source j across nodes. h is the `curvature`, lifted until [[hᵢⱼ, 1], [1, hⱼᵢ]] is
    positive definite, plus the penalty's `stiffness`, (nodes, sources), and each node's `damping`.
    """
    nodes, sources = gradient.shape[:2]
    step, across = np.zeros(gradient.shape), np.empty(precision.shape)
    hessian, solution = np.empty((2 * nodes, 2 * nodes)), np.empty(2 * nodes)
    for k in range(nodes):
        for other in range(nodes):
            for n in range(sources):
                across[n, k, other] = correlations[k, other, n, n]
    for i in range(sources):
        for j in range(i):
            for k in range(nodes):
                for other in range(nodes):
                    hessian[k, other] = precision[i, k, other] * across[j, k, other]
                    hessian[nodes + k, nodes + other] = precision[j, k, other] * across[i, k, other]
                    hessian[k, nodes + other] = k == other
                mean, half = (
                    (curvature[k, i, j] + curvature[k, j, i]) / 2,
                    (curvature[k, i, j] - curvature[k, j, i]) / 2,
                )
                lift = max(math.sqrt(half * half + 1) - mean, 0.0) + damping[k]
                for row, a, b in ((k, i, j), (nodes + k, j, i)):
                    multiplier = gradient[k, a, a] - 1
                    hessian[row, row] += curvature[k, a, b] + lift + stiffness[k, a] - multiplier
                    solution[row] = gradient[k, a, b] - multiplier * correlations[k, k, a, b]
            solve_positive(hessian, solution, 1e-4)
            largest = LARGEST_ENTRY
            for row in range(2 * nodes):
                largest = max(largest, abs(solution[row]))
            for k in range(nodes):
                step[k, i, j] = solution[k] * LARGEST_ENTRY / largest
                step[k, j, i] = solution[nodes + k] * LARGEST_ENTRY / largest
    return step


@kernel(fastmath=REORDER)
def take_step(w: Floats, step: Floats) -> float:
    """W ← exp(−E) W to third order, so that a rotation stays one. Returns the largest entry of E.

    E is first shortened until ‖(E Eᵀ)²‖^¼, a close bound on its spectral norm, is at most LARGEST_NORM.
    """
    sources, largest = w.shape[1], 0.0
    moved, product = np.empty((sources, sources)), np.empty((sources, sources))
    for k in range(len(w)):
        inner(step[k], step[k], moved)
        inner(moved, moved, product)
        norm = dot(product.reshape(-1), product.reshape(-1)) ** 0.125
        length = LARGEST_NORM / max(norm, LARGEST_NORM)
        for order in range(3, 0, -1):
            multiply(step[k], w[k] if order == 3 else moved, product)
            target = w[k] if order == 1 else moved
            for i in range(sources):
                for j in range(sources):
                    target[i, j] = w[k, i, j] - length / order * product[i, j]
                    largest = max(largest, abs(step[k, i, j]))
    return largest
