"""The loop over rounds: each sample is screened and adapted to, and then the nodes combine."""

from typing import NamedTuple

from sensorfit_kernels.diffusion import algorithm1, normalised
from sensorfit_kernels.diffusion.combination import combine_groups, take_shared
from sensorfit_kernels.diffusion.preconditioner import BLOCK, Transform, transform
from sensorfit_kernels.diffusion.review import review
from sensorfit_kernels.diffusion.stability import ALWAYS_STABLE, stable_step
from sensorfit_kernels.diffusion.state import MEANS, SCRATCH, SHARED, Filters, Graph, Records
from sensorfit_kernels.estimator import INVALID, LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.jit.rows import add, assign, clear, dot, entry, fetch_ahead, inline, inner, natural, part
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, rarely, splat, store, total
from sensorfit_kernels.regression.screening import Screening, is_due, screen

_PENDING = MEANS + 1
"""In a lazy network, the first of two rows of `vectors` that sum a round's changes to the shared part."""
_SETTLED = 32  # samples, from which a node's level is as good as known

Sample = tuple[int, int, Floats, float, int]
"""A row, its node, all of x, its d and its verdict."""
Batch = tuple[Indices, Indices, Floats, Floats, Records, Floats]
"""The starts, nodes, x and d of `Rounds`, the health checks' verdicts, and the outputs."""


class Network(NamedTuple):
    """What the options make of a network. An array that they do not need has no rows."""

    links: Graph  # whom each node listens to besides itself, and the weights in use
    rule: Floats  # those weights before trust
    loans: Graph  # whom each node lends its samples to: the rows of C − I
    own: Floats  # I − P in the filters' coordinates, for leakage
    spare: Floats  # scratch like `w`, for links and loans


@inner
def _leak(w: Floats, k: int, share: float, own: Floats, vectors: Floats) -> None:
    """wₖ −= share (I − P) wₖ"""
    keep_loops_rolled()
    clear(vectors, SCRATCH)
    for i in range(len(own)):
        add(vectors, SCRATCH, w[k, i], own, i)
    add(w, k, -min(share, 1.0), vectors, SCRATCH)


@inner
def _lend(filters: Filters, loans: Graph, before: Floats, lender: int, z: Floats, row: int, error: float) -> None:
    """The paper's (15): ψₖ += μₖ (C − I)ₗₖ P z (eₗ + (wₗ − wₖ)ᵀP z), with the weights from `before` the round."""
    keep_loops_rolled()
    vectors = filters.vectors
    for j in range(0, vectors.shape[1], LANES):
        store(vectors, (SCRATCH, j), load(vectors, (SHARED, j)) * part(z, row, j))
    target, size = error + dot(before, lender, vectors, SCRATCH), dot(vectors, SCRATCH, vectors, SCRATCH)
    for loan in range(loans.spans[lender].first, loans.spans[lender].stop):
        k = int(loans.node[loan])
        step, miss = filters.nodes[k].step * loans.weight[loan], target - dot(before, k, vectors, SCRATCH)
        if abs(miss) < LARGEST_VALUE and filters.nodes[k].blow_ups == filters.nodes[lender].blow_ups == 0:
            add(filters.w, k, min(step, 25 / size) * miss, vectors, SCRATCH)


@inline
def _adapt_fixed(
    filters: Filters, network: Network, screening: Screening, out: Floats, sample: Sample, z: Floats, i: int
) -> None:
    """One sample with a numeric step, whose x is z[i] in the filters' coordinates."""
    (row, k, x, d, verdict), settings, w, vectors = sample, filters.settings[0], filters.w, filters.vectors
    node, lazy, lending = filters.nodes[k], filters.network[0].lazy, len(network.loans.node) > 0
    if lazy:
        take_shared(w, k, vectors, MEANS)
    products = squares = splat(0.0)
    for j in range(0, w.shape[1], LANES):
        products += part(z, i, j) * load(w, (k, j))
        squares += part(z, i, j) * part(z, i, j)
    line, power, step = total(products) + node.level, total(squares) + settings.intercept, node.step
    if rarely(lending):
        line = dot(network.spare, k, z, i) + node.level
    if rarely(step * power > ALWAYS_STABLE) and not verdict:
        step, blown_up = stable_step(node, power, (d - line) ** 2, d * d, filters.network[0].label_power)
        verdict = 0 if step else INVALID
        if blown_up:
            clear(w, k)
            clear(filters.solo, k)
            clear(vectors, MEANS)
            line = node.level = node.solo_level = 0.0
    if not screen(screening, out, row, k, x, d, verdict, line, 0.0)[1]:
        return
    error = d - line
    if rarely(settings.leakage > 0):
        _leak(w, k, step * settings.leakage, network.own, vectors)
        _leak(filters.solo, k, step * settings.leakage, network.own, vectors)
    algorithm1.adapt(w, k, step, z, i, error)
    node.level += settings.intercept * step * error
    if lazy:
        add(vectors, _PENDING + (k & 1), step * error, z, i)
    if rarely(lending):
        _lend(filters, network.loans, network.spare, k, z, i, error)
    if settings.literal:
        node.age += 1
        return
    solo_error = d - node.solo_level - dot(filters.solo, k, z, i)
    algorithm1.adapt(filters.solo, k, step, z, i, solo_error)
    node.solo_level += settings.intercept * step * solo_error
    node.power += normalised.score(node, 1.0, error * error, solo_error * solo_error) * (power - node.power)
    node.heard = filters.network[0].seen


@inline
def _adapt_auto(
    filters: Filters, network: Network, screening: Screening, out: Floats, sample: Sample, z: Floats, i: int
) -> None:
    (row, k, x, d, verdict), settings = sample, filters.settings[0]
    node, predicted = filters.nodes[k], normalised.predict(filters, k, z, i)
    rise, _, power = predicted
    leverage = power * node.step / 2
    if rarely(node.age < _SETTLED):
        leverage += settings.intercept / (node.age + 1e-6)
    target, weight = screen(screening, out, row, k, x, d, verdict, node.level + rise, leverage)
    if weight and power < LARGEST_VALUE:
        if rarely(settings.leakage > 0):
            _leak(filters.w, k, node.step * settings.leakage, network.own, filters.vectors)
            _leak(filters.solo, k, node.step * settings.leakage, network.own, filters.vectors)
        normalised.adapt(filters, k, z, i, predicted, target, weight)
        node.heard = filters.network[0].seen


@inline
def _cooperate(filters: Filters, network: Network, screened: Records) -> bool:
    """Review and combine, if that is due. Returns whether the new w is in `spare`.

    Algorithm 1 combines in every round. Anything else does so once in as many samples as there are nodes, which is the
    same for full rounds, and lets sparse ones cost what they hold.
    """
    settings, state, vectors, nodes = filters.settings[0], filters.network[0], filters.vectors, len(filters.nodes)
    if state.seen >= state.review_due:
        review(filters, network.links, network.rule, screened)
    if state.seen < state.combine_due or settings.alone:
        return False
    state.combine_due = state.seen + (1 if settings.literal else min(nodes, 1 + state.seen // 8))
    if not settings.everyone:
        algorithm1.combine(network.spare, filters.w, network.links, vectors)
        return True
    if state.lazy:  # with aₗₖ = 1/N all nodes have the same shared part, which is kept once
        add(vectors, _PENDING, 1.0, vectors, _PENDING + 1)
        add(vectors, MEANS, 1 / nodes, vectors, _PENDING)
    else:
        combine_groups(filters)
        state.lazy = settings.literal and nodes > 1 and not len(network.loans.node)
    clear(vectors, _PENDING)
    clear(vectors, _PENDING + 1)
    return False


@entry
def learn(
    filters: Filters, network: Network, coordinates: Transform, screening: Screening, batch: Batch, first: int
) -> int:
    """Learn rounds from `first` until the screening has work to do, and return where that was."""
    keep_loops_rolled()
    (starts, who, x, d, verdict, out), block, w = batch, coordinates.block, filters.w
    r, ready, due, exchanged = first, 0, False, False
    while True:
        if _cooperate(filters, network, screening.nodes):
            f, n, exchanged = filters, network, not exchanged
            filters = Filters(f.settings, f.network, f.nodes, n.spare, f.solo, f.smooth, f.centre, f.vectors)
            network = Network(n.links, n.rule, n.loans, n.own, f.w)
        if due or r == len(starts) - 1:
            break
        for k in range(len(w) if len(network.loans.node) else 0):
            assign(network.spare, k, 1.0, filters.w, k)
        for row in range(natural(starts[r]), starts[r + 1]):
            if rarely(d[row] != d[row]):
                continue
            if not len(coordinates.columns):
                fetch_ahead(x, row)
            elif row >= ready:
                transform(coordinates, x, row)
                ready = row + BLOCK
            sample, i = (row, natural(who[row]), x, d[row], int(verdict[row])), natural(row + BLOCK - ready)
            if filters.settings[0].auto:
                _adapt_auto(filters, network, screening, out, sample, block, i)
            else:
                z, i = (block, i) if len(coordinates.columns) else (x, row)
                _adapt_fixed(filters, network, screening, out, sample, z, i)
        r, due, filters.network[0].seen = r + 1, is_due(screening), screening.fleet[0].seen
    for k in range(len(w) if exchanged else 0):
        assign(w, k, 1.0, filters.w, k)
    return r
