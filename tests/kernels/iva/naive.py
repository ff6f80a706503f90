"""Slow, obvious twins of the kernels. Signals are (nodes, sources, samples)."""

import numpy as np

from sensorfit_kernels.iva import newton, score
from sensorfit_kernels.iva.axes import BLOCK


def penalty(w, r, threshold, multiplier, gamma):
    """The last term of equation (6) in Vu's corrections."""
    return (max(0, gamma * (threshold - abs(w @ r)) + multiplier) ** 2 - multiplier**2) / (2 * gamma)


def decoupled_rows(w, z, r, threshold, source_score, gamma=3.0, rate=0.2, sweeps=1500):
    """Descend (6) row by row, with the gradient (8). Row 0 of node k is held to r[k]; z is white."""
    w, multiplier = w.copy(), np.zeros(len(w))
    for _ in range(sweeps):
        for k, n in np.ndindex(w.shape[:2]):
            decoupling = np.linalg.svd(np.delete(w[k], n, axis=0))[2][-1]
            gradient = z[k] @ source_score(w[:, n, None] @ z)[k, 0] / z.shape[2] - decoupling / (decoupling @ w[k, n])
            if n == 0:
                multiplier[k] = max(0, multiplier[k] + gamma * (threshold - abs(w[k, n] @ r[k])))
                gradient -= multiplier[k] * np.sign(w[k, n] @ r[k]) * r[k]
            w[k, n] -= rate * gradient
            w[k, n] /= np.linalg.norm(w[k, n])
    return w, multiplier


def correlations(y):
    return np.einsum("kit,ljt->klij", y, y) / y.shape[2]


def score_derivatives(y, shape, overlap):
    """E[ψᵢ yⱼ] and E[φᵢ yⱼ²], over E[ψᵢ yᵢ]. `shape` is (nodes, sources, 3) and `overlap` (sources,)."""

    def level(power):
        power = power + score.QUIET
        return np.clip(1, power / score.BAND, power * score.BAND)

    a, b, c = np.moveaxis(shape[..., None], 2, 0)
    gradient = curvature = 0
    for block in np.split(y, y.shape[2] // BLOCK, axis=2):
        variance = np.mean(block**2, axis=2, keepdims=True)
        deviation, plain = np.sqrt(level(variance)), score.PLAIN / level(variance.mean(axis=1, keepdims=True))
        u = block / deviation
        radial = 1 / (score.CORE * overlap[:, None] + np.mean(u**2, axis=0))
        psi = a * u / np.sqrt(1 + u**2) + b * u * radial + (1 + c) * u
        slope = a * (1 + u**2) ** -1.5 + b * (radial - 2 * overlap[:, None] * (u * radial) ** 2) + 1 + c
        phi = (1 - score.PLAIN) * slope.mean(axis=2, keepdims=True) / deviation**2 + plain
        gradient += ((1 - score.PLAIN) * psi / deviation + plain * block) @ block.swapaxes(1, 2)
        curvature += BLOCK * phi * variance.swapaxes(1, 2)
    own = np.diagonal(gradient, axis1=1, axis2=2)[:, :, None]
    return gradient / own, curvature / own


def gaussian_term(y, ridge):
    psi = [np.linalg.solve(s @ s.T / y.shape[2] + ridge * np.eye(len(y)), s) for s in y.swapaxes(0, 1)]
    return np.stack(psi, axis=1) @ y.swapaxes(1, 2) / y.shape[2]


def newton_step(gradient, curvature, stiffness, correlations, ridge, damping):
    nodes, sources = gradient.shape[:2]
    precision = np.linalg.inv(np.einsum("klnn->nkl", correlations) + ridge * np.eye(nodes))
    result, own = np.zeros(gradient.shape), correlations[range(nodes), range(nodes)]
    for i, j in zip(*np.tril_indices(sources, -1), strict=True):
        least = [np.linalg.eigvalsh([[h[i, j], 1], [1, h[j, i]]])[0] for h in curvature]
        lift = np.maximum(np.negative(least), 0) + damping
        blocks, sides = [], []
        for a, b in (i, j), (j, i):
            multiplier = gradient[:, a, a] - 1
            diagonal = curvature[:, a, b] + lift + stiffness[:, a] - multiplier
            blocks.append(precision[a] * correlations[:, :, b, b] + np.diag(diagonal))
            sides.append(gradient[:, a, b] - multiplier * own[:, a, b])
        solution = np.linalg.solve(np.block([[blocks[0], np.eye(nodes)], [np.eye(nodes), blocks[1]]]), np.ravel(sides))
        result[:, i, j], result[:, j, i] = np.split(solution * min(1, newton.LARGEST_ENTRY / abs(solution).max()), 2)
    return result


def envelopes(y):
    """The mean over blocks of the correlation of |y|, for every pair of outputs."""
    nodes, sources, samples = y.shape
    blocks = np.split(np.abs(y).reshape(nodes * sources, samples), samples // BLOCK, axis=1)
    return np.mean([np.corrcoef(block) for block in blocks], axis=0).reshape(2 * (nodes, sources)).swapaxes(1, 2)
