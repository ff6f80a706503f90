"""The review, every so many rounds, of who listens to whom.

With `adaptive`, two nodes cooperate only while their solo estimates, smoothed, agree in the shared part about as well
as noise allows. A solo filter with step μ and error variance σ² has the variance μσ²/2 in each coordinate of `metric`.
"""

import math

from sensorfit_kernels.diffusion.adapt import auto_span
from sensorfit_kernels.diffusion.compact import routine
from sensorfit_kernels.diffusion.newcomers import average_fleet, has_learnt
from sensorfit_kernels.diffusion.rows import add, assign, clear, dot, multiply, squared_distance, subtract
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    ALONE,
    CHANGE,
    GROUP_MEANS,
    GROUPS,
    PRODUCT,
    RELATIVE_VARIANCE,
    State,
)
from sensorfit_kernels.regression.guard import WILD, WINDOW

_ROUNDS = 16
_LITERAL_ROUNDS = 128
_PROBATION = 32  # samples that an isolated node takes before it may come back
_PEERS = 8  # without links, the nodes that are asked
_BIAS = 0.4  # the squared difference that is put up with, over the solo variance
_OFFSET = 25 / (2 * WINDOW)  # a squared mean error, over the variance, that is five deviations from chance
_TINY = 1e-250


@routine
def _chi_square_limit(freedom: int, deviations: float) -> float:
    return freedom + deviations * math.sqrt(2.0 * freedom)


@routine
def _follow_solo(state: State, k: int) -> None:
    """Smooth a node's solo estimate, and put its shared coordinates in `spare`."""
    settings, node, vectors = state.settings[0], state.nodes[k], state.vectors
    pace = node.step if settings.auto else node.step * node.power / (settings.features + settings.intercept)
    variance = node.step * node.solo_noise / 2
    subtract(vectors, CHANGE, state.solo, k, state.smooth, k)
    multiply(vectors, PRODUCT, vectors, CHANGE, state.inverse_gain)
    moved, noise = dot(vectors, CHANGE, vectors, PRODUCT), variance * _chi_square_limit(settings.features, 5.0)
    if node.samples > node.reviewed:
        share = 1 - math.exp((node.reviewed - node.samples) * max(pace / 4, 3 / max(node.age, 1.0)))
        if node.solo_bias**2 > _OFFSET * node.solo_noise and node.level_age > WINDOW / 2:
            node.level_age = min(node.level_age, settings.memory / 2) / 2
        if moved > noise:  # a real move, which neither the mean nor the step should lag behind
            share = max(share, 1 - math.sqrt(noise / moved))
            if settings.auto:
                node.age = min(node.age, settings.memory) / 2
        add(state.smooth, k, share, vectors, CHANGE)
    # Smoothing leaves a fifth of the variance, but a young filter has too little past to average over.
    left = 0.2 + 1 / (1 + (node.age * pace / 6) ** 2)
    node.tolerance = variance * (_BIAS * settings.shared + left * _chi_square_limit(settings.shared, 2.0))
    multiply(state.spare, k, state.smooth, k, state.metric)


@routine
def _may_rejoin(state: State, k: int) -> bool:
    """A static rule has no test of its own, so most of the peers that went on learning must agree with the node."""
    settings, nodes, links, vectors = state.settings[0], state.nodes, state.links, state.vectors
    node = nodes[k]
    if node.samples < node.isolated + _PROBATION:
        return False
    if settings.rule == ADAPTIVE or settings.alone:
        return True
    if node.noise > WILD * state.network[0].noise > 0:
        return False
    votes = 0
    for i in range(min(_PEERS, len(nodes)) if settings.everyone else links.starts[k + 1] - links.starts[k]):
        other = (k + i) % len(nodes) if settings.everyone else int(links.node[links.starts[k] + i])
        if not nodes[other].isolated and nodes[other].samples > nodes[other].reviewed:
            subtract(vectors, CHANGE, state.w, k, state.w, other)
            multiply(vectors, PRODUCT, vectors, CHANGE, state.metric)
            scale = 1.0 if settings.auto else nodes[other].power / settings.features
            votes += 1 if scale * dot(vectors, PRODUCT, vectors, PRODUCT) <= 4 * nodes[other].noise else -1
    return votes >= 0


@routine
def _voice(state: State, k: int) -> float:
    settings, network, node = state.settings[0], state.network[0], state.nodes[k]
    if node.isolated or not (settings.literal or has_learnt(node)):
        return 0.0
    # Relative to a typical node and within bounds, so that sums of weights stay finite.
    noise = (node.solo_noise + _TINY) / (network.noise + _TINY) if network.noise > 0 and node.count else 1.0
    if settings.rule == ADAPTIVE:  # an unusually quiet node is as likely dead as good
        return float(1 / min(max(noise, 1.0) * (node.step if settings.auto else 1.0), 1e30))
    if settings.rule == RELATIVE_VARIANCE:
        power = (node.power + _TINY) / (network.power + _TINY) if network.power > 0 and node.count else 1.0
        return float(1 / min(max(noise, 1e-4) * max(power, 1e-4), 1e30))
    return 1.0


@routine
def _weigh_links(state: State) -> None:
    nodes, links, adaptive = state.nodes, state.links, state.settings[0].rule == ADAPTIVE
    for k in range(len(nodes)):
        summed, heard, own_link = 0.0, 0, 0
        for link in range(links.starts[k], links.starts[k + 1]):
            other = int(links.node[link])
            weight = 0.0 if nodes[k].isolated else state.rule_weight[link] * nodes[other].voice
            if other == k:
                own_link = link
            elif adaptive and has_learnt(nodes[k]):
                distance = squared_distance(state.spare, k, state.spare, other)
                weight *= distance <= nodes[k].tolerance + nodes[other].tolerance
            links.weight[link] = weight
            summed += weight
            heard += weight > 0 and other != k
        for link in range(links.starts[k], links.starts[k + 1]):
            links.weight[link] = links.weight[link] / summed if summed > 0 else link == own_link
        nodes[k].group = 0 if heard else ALONE


@routine
def _gather(state: State, free: int, group: int, reach: float) -> None:
    """Give a group the free nodes near its mean, and move the mean to theirs."""
    vectors, voices = state.vectors, 0.0
    clear(vectors, CHANGE)
    for i in range(free):
        k = state.free[i]
        node = state.nodes[k]
        near = squared_distance(state.spare, k, vectors, GROUP_MEANS) <= node.tolerance + reach
        node.group = group if near else ALONE
        if near:
            voices += node.voice
            add(vectors, CHANGE, node.voice, state.spare, k)
    if voices:
        assign(vectors, GROUP_MEANS, 1 / voices, vectors, CHANGE)


@routine
def _form_groups(state: State) -> None:
    """Without links: grow each group from the free node nearest to the mean of the free ones. No state per pair."""
    network, nodes, vectors, free = state.network[0], state.nodes, state.vectors, 0
    adaptive = state.settings[0].rule == ADAPTIVE
    for k in range(len(nodes)):
        state.free[free] = k
        free += nodes[k].voice > 0 if adaptive else nodes[k].group != ALONE
    network.groups = 0
    while free and network.groups < GROUPS:
        group = network.groups
        if adaptive:
            _gather(state, free, group, math.inf)
            seed, least = state.free[0], math.inf
            for i in range(free):
                k = state.free[i]
                distance = squared_distance(state.spare, k, vectors, GROUP_MEANS) + nodes[k].tolerance
                if distance < least:
                    seed, least = k, distance
            assign(vectors, GROUP_MEANS, 1.0, state.spare, seed)
            _gather(state, free, group, nodes[seed].tolerance)
            _gather(state, free, group, 0.0)
        voices, left = 0.0, 0
        for i in range(free):
            voices += nodes[state.free[i]].voice if nodes[state.free[i]].group == group else 0.0
        for i in range(free):
            k = state.free[i]
            if nodes[k].group != group:
                state.free[left] = k
                left += 1
            elif voices:
                nodes[k].voice /= voices
            else:
                nodes[k].group = ALONE
        free, network.groups = left, group + 1


@routine
def review(state: State) -> None:
    settings, network, nodes = state.settings[0], state.network[0], state.nodes
    network.labelled = network.isolated = 0
    for k in range(len(nodes)):
        network.labelled += has_learnt(nodes[k])
    for k in range(len(nodes)):
        if nodes[k].isolated and _may_rejoin(state, k):
            nodes[k].isolated = 0
    for k in range(len(nodes)):
        node = nodes[k]
        if settings.auto:
            node.step = 1 / auto_span(node.age, settings.memory, settings.features)
        if not settings.literal and has_learnt(node):
            _follow_solo(state, k)
        network.isolated += node.isolated > 0
        node.voice, node.reviewed = _voice(state, k), node.samples
        node.group = ALONE if node.isolated or settings.rule == ADAPTIVE else 0

    if settings.everyone:
        _form_groups(state)
    else:
        _weigh_links(state)
    if settings.rule == ADAPTIVE:
        for k in range(len(nodes)):
            if nodes[k].group == ALONE and has_learnt(nodes[k]) and not settings.alone:
                assign(state.w, k, 1.0, state.solo, k)  # what it took from others is no longer trusted
                nodes[k].level = nodes[k].solo_level
    average_fleet(state)
    period = (_LITERAL_ROUNDS if settings.literal else _ROUNDS) * len(nodes)
    network.review_due = network.seen + min(period, 1 + network.seen // 4)
