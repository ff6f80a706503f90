"""How precise the filters are by their own account. Alone, LMS leaves the variance μσ²/2 in each coordinate."""

from typing import Any

import numpy as np

from sensorfit_kernels.diffusion.bank import TRANSIENT_POINTS, Bank
from sensorfit_kernels.diffusion.state import SHARED
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.rows import entry, fetch_ahead, part
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load_first, splat, total
from sensorfit_kernels.regression.arrays import indices
from sensorfit_kernels.regression.kept import Rows, Scales

_CENTRE, _INVERSE = indices(2)
_TIMES = np.append(0, np.geomspace(0.1, 1e12, TRANSIENT_POINTS - 1))


def _left_by_combining(bank: Bank, node: Indices) -> Floats:
    """The share of the solo variance that is left in the shared coordinates."""
    nodes = bank.nodes
    if bank.settings["everyone"] and bank.literal:
        return np.full(len(node), 1 / max(len(nodes), 1))
    left = nodes["weight" if bank.settings["everyone"] else "mixing"][node]
    return left if bank.literal else np.where(nodes["group"][node] < 0, 1.0, left)


def _solo_variance(bank: Bank, node: Indices) -> Floats:
    """In each coordinate, over σ². A step that still falls leaves a third more than a steady one."""
    age, memory = bank.nodes["age"][node], bank.settings["memory"]
    if not bank.auto:
        return np.asarray(bank.nodes["step"][node] / 2)
    return np.asarray((1 + (memory / np.maximum(age, memory)) ** 4 / 3) / (2 * bank.features + np.minimum(age, memory)))


def measure_mixing(bank: Bank, noise: Floats) -> None:
    """With links, the nodes that hear one another, however indirectly, average their noise. Where they do not mix well,
    what is left of it shows in how they disagree."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    links, count, weight = bank.plan.links, len(bank.nodes), bank.graphs.links.weight
    used = weight > 0
    starts = links.target[used].searchsorted(np.arange(count + 1))
    graph: Any = csr_array((weight[used], links.source[used], starts), shape=(count, count))
    part = connected_components(graph, directed=False)[1]
    size, shared = np.bincount(part), bank.filters.w * bank.vectors[SHARED]
    means = np.add.reduceat(shared[part.argsort(kind="stable")], size.cumsum() - size) / size[:, None]
    apart = np.square(shared - means[part]).sum(axis=1)
    alone = np.bincount(part, _solo_variance(bank, np.arange(count)) * noise) * bank.settings["shared"]
    bank.nodes["mixing"] = np.fmin(1 / size + np.bincount(part, apart) / alone, 1)[part]


def measure_transient(bank: Bank, rows: Rows) -> None:
    """With a numeric step: what is left of the start from zero at `_TIMES`, which are μ E[zᵀz] times the samples.

    Along an eigenvector of E[z zᵀ] with the eigenvalue λ, the error shrinks by μλ for each sample.
    """
    matrix, chosen = bank.coordinates.matrix, slice(None, None, 1 + len(rows.x) // (16 * bank.features + 128))
    z = np.column_stack([rows.x[chosen] @ matrix.T, np.full(len(rows.x[chosen]), bank.settings["intercept"])])
    if np.isfinite(gram := z.T @ z).all():
        values, vectors = np.linalg.eigh(gram)
        values = np.maximum(values, 0) + 1e-12 * values[-1]
        errors = (vectors.T @ (z.T @ rows.target[chosen]) / values) * np.exp(-np.outer(_TIMES, values / values.sum()))
        bank.transient[:] = np.nan_to_num(np.square(errors @ vectors[:-1].T @ matrix).sum(axis=1))


def expected_msd(bank: Bank, node: Indices, noise: Floats) -> Floats:
    network, age, (own, shared) = bank.network, bank.nodes["age"][node], bank.coordinates.traces
    with np.errstate(all="ignore"):
        left = _left_by_combining(bank, node)
        if bank.auto:  # a young node's step is short since it leans on the others, which their mean cannot do
            left = np.minimum(left * (1 + 2 * bank.features / age), 1)
        msd = noise * _solo_variance(bank, node) * (own + shared * left)
        if not bank.auto:
            times = bank.nodes["step"][node] * age * network["power"]
            msd += np.exp(np.interp(times, _TIMES, np.log(bank.transient + 1e-300)))
    msd = np.where(age > 0, msd, network["weight_variance"])
    return np.where((msd > 1e-299) & (msd < np.inf), msd, np.nan)


def table(bank: Bank, node: Indices, usual_noise: float) -> Floats:
    """Rows [w, intercept, a, b]. A line's variance over σ² is a + b times x's squared distance from the centre."""
    network, leverage, known = bank.network, np.zeros((len(node), 2)), np.flatnonzero(node >= 0)
    known = known[bank.nodes["age"][node[known]] > 0]
    between = np.minimum([network["level_variance"], network["slope_variance"]], 1e30 * usual_noise)
    leverage[:] = between / (usual_noise or 1) + [1, 0]
    leverage[known] = 0  # with a numeric step, the running error holds all of it
    if bank.auto:
        shared, chosen = bank.settings["shared"] / bank.features, node[known]
        leverage[known, 0] = bank.settings["intercept"] / bank.nodes["age"][chosen].clip(1e-6, bank.settings["memory"])
        leverage[known, 1] = _solo_variance(bank, chosen) * (1 - shared + shared * _left_by_combining(bank, chosen))
    return np.hstack([bank.lines(node, borrowing=True), leverage])


@entry
def _evaluate(lines: Floats, rows: Indices, x: Floats, scales: Floats, out: Floats) -> None:
    keep_loops_rolled()
    last = x.shape[1]
    for i in range(len(rows)):
        k, value, distance = rows[i] if rows[i] >= 0 else len(lines) - 1, splat(0.0), splat(0.0)
        fetch_ahead(x, i)
        for j in range(0, last, LANES):
            apart = (part(x, i, j) - part(scales, _CENTRE, j)) * part(scales, _INVERSE, j)
            value += part(x, i, j) * load_first(lines, (k, j), last - j)
            distance += apart * apart
        out[0, i] = total(value) + lines[k, last]
        out[1, i] = lines[k, last + 1] + lines[k, last + 2] * min(total(distance), 1e100)


def evaluate(lines: Floats, rows: Indices, x: Floats, scales: Scales) -> tuple[Floats, Floats]:
    """Each x's value by its row of a `table`, and that value's variance over σ²."""
    out = np.empty((2, len(rows)))
    _evaluate(lines, rows, x, np.array([scales.centre[:-1], scales.inverse[:-1]]), out)
    return out[0], out[1]
