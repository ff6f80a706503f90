"""The paper's equations as written, slow and obvious, and streams to run them on."""

import numpy as np

from sensorfit_kernels.estimator import NO_TICK, Rounds


def ring(nodes):
    """A ring with one chord, so that neighbourhoods differ in size."""
    return [(k, (k + 1) % nodes) for k in range(nodes)] + [(0, nodes // 2)]


def combination_matrix(rule, nodes, links):
    near = np.ones((nodes, nodes)) if links is None else np.eye(nodes)
    for one, other in links or ():
        near[one, other] = near[other, one] = 1
    size = near.sum(axis=0)
    if rule == "none":
        return np.eye(nodes)
    if rule == "metropolis":
        a = (near - np.eye(nodes)) / np.maximum.outer(size, size)
        return a + np.diag(1 - a.sum(axis=0))
    a = near * size[:, None] if rule == "relative-degree" else near
    return a / a.sum(axis=0)


def algorithm_1(d, x, basis, a, step_size, *, intercept=False, leakage=0.0):
    """Equations (21) and (22). Returns the weights, with the intercept last, and each prediction."""
    _, nodes, features = x.shape
    leaks = np.r_[np.ones(features), 0]
    x = np.concatenate([x, np.full((*d.shape, 1), float(intercept))], axis=2)
    basis = np.vstack([basis, np.zeros(basis.shape[1])])
    shared = basis @ np.linalg.inv(basis.T @ basis) @ basis.T
    own = np.eye(features + 1) - shared
    s = basis @ basis.T + own
    w, values, steps = np.zeros((nodes, features + 1)), np.zeros(d.shape), np.broadcast_to(step_size, nodes)
    for n in np.flatnonzero(~np.isnan(d).all(axis=1)):
        half = w.copy()
        for k in np.flatnonzero(~np.isnan(d[n])):
            values[n, k] = w[k] @ x[n, k]
            half[k] += steps[k] * (s @ x[n, k] * (d[n, k] - values[n, k]) - leakage * leaks * (own @ w[k]))
        w = half @ own + a.T @ half @ shared
    return w, values


def general_form(d, x, basis, a, c, step_size):
    """Equations (15), (17) and (18), in which nodes lend their samples."""
    _, nodes, features = x.shape
    rest = np.linalg.svd(basis)[0][:, basis.shape[1] :]
    u, own = np.zeros((nodes, basis.shape[1])), np.zeros((nodes, features - basis.shape[1]))
    for labels, inputs in zip(d, x, strict=True):
        half, next_own = u.copy(), own.copy()
        for lender in np.flatnonzero(~np.isnan(labels)):
            errors = labels[lender] - (u @ basis.T + rest @ own[lender]) @ inputs[lender]
            half += step_size * np.outer(c[lender] * errors, basis.T @ inputs[lender])
            next_own[lender] += step_size * rest.T @ inputs[lender] * errors[lender]
        u, own = a.T @ half, next_own
    return u @ basis.T + own @ rest.T


def gaussian(rounds, nodes, features, *, seed=0, missing=0.0, noise=0.3):
    """d, x and the weights, which differ between nodes in the last feature only."""
    random = np.random.default_rng(seed)
    w = np.tile(random.normal(size=features), (nodes, 1))
    w[:, -1] += random.normal(0, 0.3, nodes)
    x = random.normal(size=(rounds, nodes, features))
    d = (x * w).sum(axis=2) + random.normal(0, noise, (rounds, nodes))
    d[random.random(d.shape) < missing] = np.nan
    return d, x, w


AIR_SLOPES = np.array([0.52, -0.09, 0.2])


def air(rounds, nodes=8, *, seed=0):
    """Raw units: PM near 16, humidity from 30 to 90, temperature near 20. Offsets differ, and the noise is 0.5."""
    random = np.random.default_rng(seed)
    shape = (rounds, nodes)
    x = np.stack([random.gamma(4, 4, shape), random.uniform(30, 90, shape), random.normal(20, 5, shape)], axis=2)
    return x @ AIR_SLOPES + np.linspace(5, 7, nodes) + random.normal(0, 0.5, shape), x


def as_rounds(d, x):
    present = ~np.isnan(d)
    counts = present.sum(axis=1)
    starts = np.r_[0, counts[counts > 0].cumsum()]
    return Rounds(
        starts, np.nonzero(present)[1].copy(), x[present], d[present, None], np.full(len(starts) - 1, NO_TICK)
    )


def errors(model, d, x):
    """Each node's RMSE on these samples."""
    value = model.predict(np.tile(np.arange(d.shape[1]), len(d)), x.reshape(d.size, -1))["value"]
    return np.sqrt(np.mean((value.reshape(d.shape) - d) ** 2, axis=0))


def fields(model):
    return model.estimates(np.arange(model.nodes)).nodes


def mixing(kind, features):
    """M, such that white samples times M are correlated in the way named, and in units that differ widely."""
    random, index = np.random.default_rng(1), np.arange(features)
    matrices = {
        "factors": np.vstack([np.eye(features), random.normal(0, 2, (3, features))]),
        "band": np.triu(0.95 ** np.abs(index[:, None] - index)),
        "dense": random.normal(size=(features + 10, features)),
    }
    return matrices[kind] * 10 ** random.uniform(-3, 3, features)
