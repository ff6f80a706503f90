"""Who listens to whom, and the combine step of a network without links.

With `adaptive`, two nodes cooperate only while their solo estimates, smoothed, agree in the shared part about as well
as noise allows. A solo filter with the step μ and the error variance σ² has the variance μσ²/2 in each coordinate.
"""

import math

from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    ALONE,
    BANKS,
    EVERY,
    GROUPS,
    MEANS,
    SCRATCH,
    SHARED,
    UNKNOWN,
    Filters,
    Graph,
)
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.rows import add, assign, clear, inline, inner, natural
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, splat, store, total

_FREE = -2  # a group, while they are formed
_BIAS = 0.65  # the squared difference that is put up with, over the solo variance
_GAIN = 0.8  # what cooperation takes off that variance
_YOUNG = 16  # samples for each weight
_IDLE = 16  # rounds
_FAR = 5.0  # times the distance that noise explains
_POLLED = 128  # nodes that stand for a larger network
_PEERS = 8  # without links, the nodes that each is compared with


@inline
def take_shared(w: Floats, k: int, vectors: Floats, row: int) -> None:
    """wₖ += P (vectors[row] − wₖ)"""
    keep_loops_rolled()
    for j in range(0, w.shape[1], LANES):
        own = load(w, (k, j))
        store(w, (k, j), own + load(vectors, (SHARED, j)) * (load(vectors, (row, j)) - own))


@inline
def blend(a: Floats, i: int, share: float, b: Floats, k: int) -> None:
    """a[i] = (1 − share) a[i] + share b[k]"""
    keep_loops_rolled()
    for j in range(0, a.shape[1], LANES):
        store(a, (i, j), (1 - share) * load(a, (i, j)) + share * load(b, (k, j)))


@inline
def combine_groups(filters: Filters) -> None:
    """(22) without links: all the nodes of a group take one mean, which is left in its first bank."""
    keep_loops_rolled()
    w, nodes, vectors, last = filters.w, filters.nodes, filters.vectors, MEANS + BANKS * int(filters.network[0].groups)
    for row in range(MEANS, last):
        clear(vectors, row)
    for k in range(len(w)):
        if nodes[k].group >= 0:
            add(vectors, MEANS + BANKS * int(nodes[k].group) + (k & (BANKS - 1)), nodes[k].weight, w, k)
    for row in range(MEANS, last, BANKS):
        for bank in range(1, BANKS):
            add(vectors, row, 1.0, vectors, row + bank)
    for k in range(len(w)):
        if nodes[k].group >= 0:
            take_shared(w, k, vectors, MEANS + BANKS * int(nodes[k].group))
    filters.network[0].combined = True


@inline
def _distance(a: Floats, i: int, b: Floats, k: int, masks: Floats, mask: int) -> float:
    keep_loops_rolled()
    summed = splat(0.0)
    for j in range(0, a.shape[1], LANES):
        difference = load(masks, (mask, j)) * (load(a, (i, j)) - load(b, (k, j)))
        summed += difference * difference
    return float(total(summed))


@inline
def _chi_square_limit(freedom: int, odds: float) -> float:
    """Laurent and Massart's bound, which is passed less than once in `odds` times."""
    return freedom + 2 * math.sqrt(freedom * math.log(odds)) + 2 * math.log(odds)


@inline
def judge_solo(filters: Filters, k: int, noise: float) -> None:
    """Smooth a node's solo estimate, and work out how far from another's it may lie."""
    settings, network, node, smooth = filters.settings[0], filters.network[0], filters.nodes[k], filters.smooth
    pace = node.step if settings.auto else node.step * node.power / (settings.features + settings.intercept)
    variance = node.step * noise / 2
    if node.age > node.reviewed:
        share = -math.expm1((node.reviewed - node.age) * max(pace / 4, 3 / node.age))
        moved = _distance(filters.solo, k, smooth, k, filters.vectors, EVERY)
        by_chance = variance * _chi_square_limit(settings.features, 50.0)
        if moved > by_chance:  # a real move, which the mean should not lag behind
            share = max(share, 1 - math.sqrt(by_chance / moved))
        blend(smooth, k, share, filters.solo, k)
    # Smoothing leaves a fifth of the variance, but a young filter has less past to average over, and has not settled.
    past, limit = node.age * pace / 3, _chi_square_limit(settings.shared, max(len(smooth), 10.0))
    left = 1 / (1 + min(past, 4.0)) + 0.6 / (1 + past * past)
    node.variance = left * variance * settings.shared
    node.tolerance = variance * max((_BIAS + left) * settings.shared, left * limit)
    if node.age < _YOUNG * (settings.features + 1) and network.seen - node.heard > _IDLE * len(smooth):
        # A few samples from one short spell say less than their errors suggest. Such a node, while it has no more
        # labels, joins others unless it is far from them, and then follows wherever they go.
        node.variance, node.tolerance = UNKNOWN, UNKNOWN if node.group >= 0 else _FAR * variance * limit


@inner
def tighten(filters: Filters, links: Graph) -> None:
    """One pair cannot tell a small true difference from noise, but the network can (empirical Bayes).

    The distances between near peers show how much nodes really differ, and so the share s of a node's distances that
    is real. A pair at the distance D, of which noise explains N on average, truly differs by s²D + sN on average.
    That must stay within what cooperation gains.
    """
    keep_loops_rolled()
    settings, nodes, excess, weights = filters.settings[0], filters.nodes, 0.0, 0.0
    for k in range(0, len(nodes), 1 + len(nodes) // _POLLED):
        span = links.spans[k]
        for i in range(min(_PEERS, len(nodes) - 1) if settings.everyone else int(span.stop) - int(span.first)):
            peer = (k + 1 + i) % len(nodes) if settings.everyone else natural(links.node[span.first + i])
            distance = _distance(filters.smooth, k, filters.smooth, peer, filters.vectors, SHARED)
            variance = nodes[k].variance + nodes[peer].variance
            if 0 < variance < UNKNOWN and distance < 4 * (nodes[k].tolerance + nodes[peer].tolerance):
                excess += distance / variance - 1
                weights += 1 / variance
    for k in range(len(nodes) if excess > 0 else 0):
        node = nodes[k]
        if node.variance < UNKNOWN:
            real = 1 / (1 + 2 * node.variance * weights / excess)
            gain = _GAIN * settings.shared * node.step * node.solo_mse / 2
            node.tolerance = min(node.tolerance, max(gain - real * node.variance, 0.0) / real**2)


@inner
def weigh_links(filters: Filters, links: Graph, rule: Floats) -> None:
    """The weights of the `rule`, times those of the nodes, without the links that `adaptive` does not trust."""
    keep_loops_rolled()
    nodes, adaptive = filters.nodes, filters.settings[0].rule == ADAPTIVE
    for k in range(len(nodes)):
        node, span, own, others = nodes[k], links.spans[k], 1.0, 0.0
        for link in range(span.first, span.stop):
            peer = natural(links.node[link])
            trusted = True
            if adaptive and node.tolerance < UNKNOWN:
                distance = _distance(filters.smooth, k, filters.smooth, peer, filters.vectors, SHARED)
                trusted = nodes[peer].variance < UNKNOWN and distance <= node.tolerance + nodes[peer].tolerance
            links.weight[link] = rule[link] * nodes[peer].weight * trusted
            own, others = own - rule[link], others + links.weight[link]
        for link in range(span.first, span.stop if others else span.first):
            links.weight[link] /= others + max(own, 0.0) * node.weight
        node.group = 0 if others else ALONE


@inner
def form_groups(filters: Filters) -> None:
    """Without links: grow each group from the free node nearest to the mean of the free ones. No state for a pair."""
    keep_loops_rolled()
    nodes, smooth, vectors, network = filters.nodes, filters.smooth, filters.vectors, filters.network[0]
    adaptive, mean = filters.settings[0].rule == ADAPTIVE, MEANS + 1
    for k in range(len(nodes)):
        nodes[k].group = ALONE if adaptive and not nodes[k].weight else _FREE
    network.groups, network.combined, free = 0, False, len(nodes)
    while free and network.groups < GROUPS:
        group, reach, weights, members = int(network.groups), UNKNOWN, 0.0, 0
        for sweep in range(3 if adaptive else 1):  # all the free nodes, those near the seed, those near their mean
            clear(vectors, SCRATCH)
            weights, members, free = 0.0, 0, 0
            witnesses = 0.0
            for k in range(len(nodes)):
                node = nodes[k]
                if node.group == _FREE or node.group == group:
                    near = sweep == 0 or _distance(smooth, k, vectors, mean, vectors, SHARED) <= node.tolerance + reach
                    node.group = group if near else _FREE
                    weights, members, free = weights + near * node.weight, members + near, free + (not near)
                    if near and node.variance < UNKNOWN:
                        witnesses += node.weight
                        add(vectors, SCRATCH, node.weight, smooth, k)
            if witnesses:
                assign(vectors, mean, 1 / witnesses, vectors, SCRATCH)
            reach = _choose_seed(filters, group, mean) if adaptive and sweep == 0 else 0.0
        for k in range(len(nodes)):
            if nodes[k].group == group and members > 1 and weights:
                nodes[k].weight /= weights
            elif nodes[k].group == group:
                nodes[k].group = ALONE
        network.groups += 1


@inline
def _choose_seed(filters: Filters, group: int, mean: int) -> float:
    """Move the mean to the member that is nearest to it and surest. Returns that member's tolerance."""
    keep_loops_rolled()
    nodes, vectors, seed, least = filters.nodes, filters.vectors, -1, UNKNOWN
    for k in range(len(nodes)):
        if nodes[k].group == group:
            distance = _distance(filters.smooth, k, vectors, mean, vectors, SHARED) + nodes[k].tolerance
            if distance < least:
                seed, least = k, distance
    if seed < 0:
        return UNKNOWN
    assign(vectors, mean, 1.0, filters.smooth, natural(seed))
    return float(nodes[seed].tolerance)
