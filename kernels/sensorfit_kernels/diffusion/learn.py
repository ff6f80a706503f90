"""The loop over rounds: each sample is screened and adapted to, and then the nodes combine."""

from typing import Any, Literal, NamedTuple

from sensorfit_kernels.diffusion import algorithm1, normalised
from sensorfit_kernels.diffusion.combination import combine_groups, take_shared
from sensorfit_kernels.diffusion.preconditioner import BLOCK, Transform, transform
from sensorfit_kernels.diffusion.review import review
from sensorfit_kernels.diffusion.stability import ALWAYS_STABLE, stable_step
from sensorfit_kernels.diffusion.state import MEANS, SCRATCH, SHARED, UNVARIED, Filters, Graph, Records
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.jit.rows import AHEAD, add, assign, clear, dot, entry, inline, inner, natural, part
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, prefetch, rarely, splat, store, total
from sensorfit_kernels.regression.arrays import floats
from sensorfit_kernels.regression.screening import Screening, is_due, screen

_PENDING = MEANS + 1
"""In a lazy network, the first of two rows of `vectors` that sum a round's changes to the shared part."""
_SETTLED = 32  # samples, from which a level or a variance is as good as known

WORK = floats("value", "solo_value", "power", "target", "weight", "gain")
"""What one stage leaves of a sample for the next."""

Batch = tuple[Indices, Indices, Floats, Floats, Records, Floats]
"""The starts, nodes, x and d of `Rounds`, the health checks' verdicts, and the outputs."""
Chosen = Literal[True] | None


class Network(NamedTuple):
    """What the options make of a network. An array that they do not need has no rows."""

    links: Graph  # whom each node listens to besides itself, and the weights in use
    rule: Floats  # those weights before trust
    loans: Graph  # whom each node lends its samples to: the rows of C − I
    own: Floats  # I − P in the filters' coordinates, for leakage
    spare: Floats  # scratch like `w`, for links and loans
    work: Records  # scratch: BLOCK records of WORK


@inner
def _leak(joint: Floats, solo: Floats, k: int, share: float, own: Floats, vectors: Floats) -> None:
    """wₖ −= share (I − P) wₖ"""
    keep_loops_rolled()
    for w in (joint, solo):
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
        k = natural(loans.node[loan])
        step, miss = filters.nodes[k].step * loans.weight[loan], target - dot(before, k, vectors, SCRATCH)
        if abs(miss) < LARGEST_VALUE and filters.nodes[k].blow_ups == filters.nodes[lender].blow_ups == 0:
            add(filters.w, k, min(step, 25 / size) * miss, vectors, SCRATCH)


@inline
def _adapt_fixed(
    filters: Filters, network: Network, screening: Screening, batch: Batch, z: Floats, shift: int, first: int, stop: int
) -> None:
    """Samples of one round, with a numeric step. In the filters' coordinates, x[row] is z[row − shift]."""
    keep_loops_rolled()
    (_, who, x, d, verdict, out), settings, w, vectors = batch, filters.settings[0], filters.w, filters.vectors
    lazy, lending, work = filters.network[0].lazy != 0, len(network.loans.node) > 0, network.work
    literal, intercept, before = settings.literal != 0, settings.intercept, network.spare if lending else w
    for i in range(stop - first):
        k, row = natural(who[natural(first + i)]), first + i - shift
        if lazy and d[natural(first + i)] == d[natural(first + i)]:
            take_shared(w, k, vectors, MEANS)
        products = squares = splat(0.0)
        for j in range(0, w.shape[1], LANES):
            prefetch(z, (row, j + AHEAD))
            values = part(z, row, j)
            products, squares = products + values * load(before, (k, j)), squares + values * values
        work[i].value, work[i].power = total(products), total(squares) + intercept

    for i in range(stop - first):
        row, each = natural(first + i), work[i]
        k, label, refused, each.gain = natural(who[row]), d[row], verdict[row] != 0, 0.0
        if rarely(label != label):
            continue
        node = filters.nodes[k]
        line, step = each.value + node.level, node.step
        if rarely(step * each.power > ALWAYS_STABLE) and not refused:
            step, blown_up = stable_step(node, each.power, (label - line) ** 2, label * label, filters.network[0])
            refused = not step
            if blown_up:
                clear(w, k)
                clear(filters.solo, k)
                clear(vectors, MEANS)
                line = node.level = node.solo_level = 0.0
        if screen(screening, out, row, k, x, label, refused, line, 0.0)[1]:
            each.gain, each.value = step, label - line
            node.level += intercept * step * (label - line)
            node.age += literal

    plain = literal and not (lending or settings.leakage)
    for i in range(stop - first):
        k, row, step, error = natural(who[natural(first + i)]), first + i - shift, work[i].gain, work[i].value
        if step:
            if not plain:
                _go_beyond(filters, network, k, z, row, d[first + i], work[i])
            algorithm1.adapt(w, k, step, z, row, error)
            if lazy:
                algorithm1.adapt(vectors, _PENDING + (k & 1), step, z, row, error)


@inline
def _go_beyond(filters: Filters, network: Network, k: int, z: Floats, row: int, d: float, each: Any) -> None:
    """What a numeric step may do beyond Algorithm 1: leak, lend its sample, and run a solo filter."""
    settings, node, step, error = filters.settings[0], filters.nodes[k], each.gain, each.value
    solo_error = d - node.solo_level - dot(filters.solo, k, z, row)
    if rarely(settings.leakage > 0):
        _leak(filters.w, filters.solo, k, step * settings.leakage, network.own, filters.vectors)
    if rarely(len(network.loans.node) > 0):
        _lend(filters, network.loans, network.spare, k, z, row, error)
    if not settings.literal:
        algorithm1.adapt(filters.solo, k, step, z, row, solo_error)
        node.solo_level += settings.intercept * step * solo_error
        node.power += normalised.score(node, 1.0, error * error, solo_error * solo_error) * (each.power - node.power)
        node.heard = filters.network[0].seen


@inline
def _notice_movement(filters: Filters, fleet: Any, c: Floats, row: int) -> None:
    """A feature that has never varied has no gain. Once it moves, keep those samples and bring the refit forward."""
    network = filters.network[0]
    if abs(dot(filters.vectors, UNVARIED, c, row)) > 1e-12:
        network.moved, fleet.next_kept = network.moved + 1, 0.0
        if network.moved == _SETTLED + filters.settings[0].features:
            fleet.due = fleet.refit_due = 0.0


@inline
def _adapt_auto(
    filters: Filters, network: Network, screening: Screening, batch: Batch, z: Floats, shift: int, first: int, stop: int
) -> None:
    keep_loops_rolled()
    (_, who, x, d, verdict, out), settings, work = batch, filters.settings[0], network.work
    for i in range(stop - first):
        k, each = natural(who[natural(first + i)]), work[i]
        each.value, each.solo_value, each.power = normalised.predict(filters, k, z, first + i - shift)

    for i in range(stop - first):
        row, each = natural(first + i), work[i]
        k, each.weight = natural(who[row]), 0.0
        if rarely(d[row] != d[row]):
            continue
        node = filters.nodes[k]
        if rarely(filters.network[0].unvaried > 0) and node.age and not verdict[row]:
            _notice_movement(filters, screening.fleet[0], z, row - shift)
        leverage = each.power * node.step / 2
        if rarely(node.age < _SETTLED):
            leverage += settings.intercept / (node.age + 1e-6)
        each.target, each.weight = screen(
            screening, out, row, k, x, d[row], verdict[row] != 0, node.level + each.value, leverage
        )

    for i in range(stop - first):
        k, each = natural(who[natural(first + i)]), work[i]
        node = filters.nodes[k]
        if each.weight and each.power < LARGEST_VALUE:
            if rarely(settings.leakage > 0):
                _leak(filters.w, filters.solo, k, node.step * settings.leakage, network.own, filters.vectors)
            gain, solo_gain, rate = normalised.gains(
                settings, node, each.value, each.solo_value, each.power, each.target, each.weight
            )
            normalised.adapt(filters, k, z, first + i - shift, gain, solo_gain, rate)
            node.heard = filters.network[0].seen


@inline
def _cooperate(filters: Filters, network: Network, screening: Screening) -> bool:
    """Review and combine, if that is due. Returns whether the new w is in `spare`.

    Algorithm 1 combines in every round. Anything else does so once in as many samples as there are nodes, which is the
    same for full rounds, and lets sparse ones cost what they hold.
    """
    settings, state, vectors, nodes = filters.settings[0], filters.network[0], filters.vectors, len(filters.nodes)
    if state.seen >= state.review_due:
        state.combine_due *= state.review_due <= 0
        review(filters, network.links, network.rule, screening.nodes, screening.fleet[0].noise)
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
        state.lazy = settings.literal and nodes > 1 and not (state.muted or len(network.loans.node))
    clear(vectors, _PENDING)
    clear(vectors, _PENDING + 1)
    return False


@entry
def learn(
    filters: Filters,
    network: Network,
    coordinates: Transform,
    screening: Screening,
    batch: Batch,
    first: int,
    auto: Chosen,
    fixed: Chosen,
) -> int:
    """Learn rounds from `first` until the screening has work to do, and return where that was.

    One kind of step is chosen. Numba leaves out a branch for None, so the other is not compiled until it is used.
    """
    keep_loops_rolled()
    starts, x, w = batch[0], batch[2], filters.w
    r, shift, ready, due, exchanged = first, 0, 0, False, False
    while True:
        if _cooperate(filters, network, screening):
            f, n, exchanged = filters, network, not exchanged
            filters = Filters(f.settings, f.network, f.nodes, n.spare, f.solo, f.smooth, f.centre, f.vectors)
            network = Network(n.links, n.rule, n.loans, n.own, f.w, n.work)
        if due or r == len(starts) - 1:
            break
        for k in range(len(w) if len(network.loans.node) else 0):
            assign(network.spare, k, 1.0, filters.w, k)
        row = starts[r]
        while row < starts[r + 1]:
            if row >= ready:
                shift, ready = row, row + BLOCK
                if len(coordinates.columns):
                    transform(coordinates, x, row)
            stop = min(ready, starts[r + 1])
            if auto is not None:
                _adapt_auto(filters, network, screening, batch, coordinates.block, shift, row, stop)
            if fixed is not None:
                z, offset = (coordinates.block, shift) if len(coordinates.columns) else (x, 0)
                _adapt_fixed(filters, network, screening, batch, z, offset, row, stop)
            row = stop
        r, due, filters.network[0].seen = r + 1, is_due(screening), screening.fleet[0].seen
    for k in range(len(w) if exchanged else 0):
        assign(w, k, 1.0, filters.w, k)
    return r
