"""The theory's slow twin: the second moment of [w − w*, 1] under the full Kronecker matrix, in the user's units."""

import numpy as np
from scipy.linalg import block_diag


def fourth_moment(mean, covariance):
    """E[x xᵀ ⊗ x xᵀ] of a Gaussian, by Isserlis' theorem."""
    moment = covariance + np.outer(mean, mean)
    pairs = sum(np.einsum(f"{pair}->ikjl", moment, moment) for pair in ("ij,kl", "ik,jl", "il,jk"))
    return pairs - 2 * np.einsum("i,j,k,l->ikjl", mean, mean, mean, mean)


class Kronecker:
    def __init__(self, setting, step_size, form="exact"):
        nodes, extra = setting.nodes, int(setting.intercepts is not None)
        width = setting.features + extra
        basis = np.pad(setting.basis, ((0, extra), (0, 0)))
        shared = basis @ np.linalg.pinv(basis)
        gain = step_size * (basis @ basis.T + np.eye(width) - shared)
        combine = np.kron(setting.combination.T, shared) + np.kron(np.eye(nodes), np.eye(width) - shared)
        means = np.pad(setting.input_mean, ((0, 0), (0, extra)), constant_values=1)
        covariances = np.pad(setting.input_covariance, ((0, 0), (0, extra), (0, extra)))
        moments = [c + np.outer(m, m) for m, c in zip(means, covariances, strict=True)]
        truth = (np.column_stack([setting.weights, setting.intercepts]) if extra else setting.weights).ravel()
        size, presence = nodes * width, setting.presence

        self.transition = combine @ block_diag(*(np.eye(width) - presence[k] * gain @ moments[k] for k in range(nodes)))
        self.pull = combine @ truth - truth
        spread = np.zeros((size,) * 4)
        for k in range(nodes if form == "exact" else 0):
            own = slice(k * width, (k + 1) * width)
            expected = presence[k] ** 2 * np.einsum("ij,kl->ikjl", moments[k], moments[k])
            varying = presence[k] * fourth_moment(means[k], covariances[k]) - expected
            spread[own, own, own, own] = np.einsum("ai,bk,ikjl->abjl", gain, gain, varying)
        self.matrix = np.kron(self.transition, self.transition) + np.kron(combine, combine) @ spread.reshape(
            size**2, -1
        )
        noises = (presence[k] * setting.noise_variance[k] * gain @ moments[k] @ gain for k in range(nodes))
        self.noise = combine @ block_diag(*noises) @ combine.T
        self.start = -truth
        self.importance = np.diag(np.tile(np.arange(width) < setting.features, nodes) / nodes).ravel()

    def driving(self, mean):
        cross = np.outer(self.transition @ mean, self.pull)
        return (self.noise + np.outer(self.pull, self.pull) + cross + cross.T).ravel()

    def bias(self):
        return np.linalg.solve(np.eye(len(self.pull)) - self.transition, self.pull)

    def steady_state(self):
        return self.importance @ np.linalg.solve(np.eye(len(self.matrix)) - self.matrix, self.driving(self.bias()))

    def curve(self, rounds):
        mean, moment, curve = self.start, np.outer(self.start, self.start).ravel(), []
        for _ in range(rounds):
            mean, moment = self.transition @ mean + self.pull, self.matrix @ moment + self.driving(mean)
            curve.append(self.importance @ moment)
        return np.array(curve)

    def is_stable(self):
        return np.abs(np.linalg.eigvals(self.matrix)).max() < 1
