"""The relative Newton step, W ← exp(−E) W, under the constraint that every output has unit variance."""

import math

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.products import dot, inner, multiply
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.linear import sweep
from sensorfit_kernels.jit.vectors import LANES

LARGEST_ENTRY = 0.3
LARGEST_NORM = 0.7

LEAST_PIVOT = 1e-4
"""Raising smaller pivots makes an indefinite Hessian positive definite, so that the step is a descent."""


@kernel(fastmath=REORDER)
def newton_step(
    gradient: Floats, curvature: Floats, stiffness: Floats, correlations: Floats, ridge: float, damping: Floats
) -> Floats:
    """The step E, (nodes, sources, sources), from G = E[ψ yᵀ] with the penalty in it.

    G gains the score Pₙ yₙ of a source that is Gaussian across nodes, with Pₙ the inverse of Σₙ + `ridge` I.

    Unit variance takes λᵢ = Gᵢᵢ − 1 as its multiplier, which leaves the equations Gᵢⱼ − λᵢ E[yᵢ yⱼ] = 0. Near
    independence, their Jacobian couples only Eᵢⱼ and Eⱼᵢ, over all nodes. So each pair of sources has its own system,

        [[Pᵢ ∘ Σⱼ + diag(hᵢⱼ − λᵢ), I], [I, Pⱼ ∘ Σᵢ + diag(hⱼᵢ − λⱼ)]],

    with Σⱼ the correlation of source j across nodes. h is the `curvature`, lifted until [[hᵢⱼ, 1], [1, hⱼᵢ]] is
    positive definite, plus the penalty's `stiffness`, (nodes, sources), and each node's `damping`.
    """
    nodes, sources = gradient.shape[:2]
    step, across = np.zeros(gradient.shape), np.empty((sources, nodes, nodes))
    negated = np.zeros((sources, nodes, (nodes + LANES - 1) // LANES * LANES))  # −P
    for n in range(sources):
        for k in range(nodes):
            for other in range(nodes):
                across[n, k, other] = negated[n, k, other] = correlations[k, other, n, n]
            negated[n, k, k] += ridge
        for k in range(nodes):
            sweep(negated[n], k)
        for k in range(nodes):
            for other in range(nodes):
                for j in range(sources):
                    gradient[k, n, j] -= negated[n, k, other] * correlations[other, k, n, j]
    last = 2 * nodes
    system = np.zeros((last, (last + LANES) // LANES * LANES))  # the Hessian, and then the right-hand side
    for i in range(sources):
        for j in range(i):
            for k in range(nodes):
                for other in range(nodes):
                    system[k, other] = -negated[i, k, other] * across[j, k, other]
                    system[nodes + k, nodes + other] = -negated[j, k, other] * across[i, k, other]
                    system[k, nodes + other] = system[nodes + k, other] = k == other
                upper, lower = curvature[k, i, j], curvature[k, j, i]
                lift = max(math.sqrt((upper - lower) * (upper - lower) / 4 + 1) - (upper + lower) / 2, 0.0) + damping[k]
                for row, a, b in ((k, i, j), (nodes + k, j, i)):
                    multiplier = gradient[k, a, a] - 1
                    system[row, row] += curvature[k, a, b] + lift + stiffness[k, a] - multiplier
                    system[row, last] = gradient[k, a, b] - multiplier * correlations[k, k, a, b]
            largest = LARGEST_ENTRY
            for row in range(last):
                system[row, row] = max(system[row, row], LEAST_PIVOT)
                sweep(system, row)
            for row in range(last):
                largest = max(largest, abs(system[row, last]))
            for k in range(nodes):
                step[k, i, j] = system[k, last] * LARGEST_ENTRY / largest
                step[k, j, i] = system[nodes + k, last] * LARGEST_ENTRY / largest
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
        power = 0.0
        for i in range(sources):
            power += dot(product[i], product[i])
        length = LARGEST_NORM / max(math.sqrt(math.sqrt(math.sqrt(power))), LARGEST_NORM)
        for order in range(3, 0, -1):
            multiply(step[k], w[k] if order == 3 else moved, product)
            target = w[k] if order == 1 else moved
            for i in range(sources):
                for j in range(sources):
                    target[i, j] = w[k, i, j] - length / order * product[i, j]
                    largest = max(largest, abs(step[k, i, j]))
    return largest
