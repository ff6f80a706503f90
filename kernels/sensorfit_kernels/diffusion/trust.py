"""Who listens to whom.

With `adaptive`, two nodes cooperate only while their solo estimates, smoothed, agree in the shared part about as well
as noise allows. A solo filter with step μ and error variance σ² has the variance μσ²/2 in each coordinate of `metric`.
"""

import math
from typing import Any

from sensorfit_kernels.diffusion.compact import inline, routine
from sensorfit_kernels.diffusion.guard import WINDOW
from sensorfit_kernels.diffusion.newcomers import has_learnt
from sensorfit_kernels.diffusion.rows import add, assign, clear, dot, multiply, natural, squared_distance, subtract
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    ALONE,
    CHANGE,
    GROUP_MEANS,
    GROUPS,
    PRODUCT,
    State,
)

_BIAS = 0.65  # the squared difference that is put up with, over the solo variance
_GAIN = 0.8  # what cooperation takes off that variance
_OFFSET = 25 / (2 * WINDOW)  # a squared mean error, over the variance, that is five deviations from chance
_YOUNG = 16  # samples for each weight
_FAR = 8.0  # times the distance that noise explains
_ROUNDING = 1e-6  # so that a node still agrees with itself
_POLLED = 128  # nodes that stand for a larger network
_PEERS = 8  # without links, the nodes that each is compared with


@routine
def _chi_square_limit(freedom: int, deviations: float) -> float:
    return freedom + deviations * math.sqrt(2.0 * freedom)


@routine
def follow_solo(state: State, k: int) -> None:
    """Smooth a node's solo estimate, and put its shared coordinates in `spare`."""
    settings, node, vectors = state.settings[0], state.nodes[k], state.vectors
    pace = node.step if settings.auto else node.step * node.power / (settings.features + settings.intercept)
    variance = node.step * node.solo_noise / 2
    subtract(vectors, CHANGE, state.solo, k, state.smooth, k)
    multiply(vectors, PRODUCT, vectors, CHANGE, state.inverse_gain)
    moved, noise = dot(vectors, CHANGE, vectors, PRODUCT), variance * _chi_square_limit(settings.features, 5.0)
    if node.samples > node.reviewed:
        share = 1 - math.exp((node.reviewed - node.samples) * max(pace / 4, 3 / max(node.age, 1.0)))
        fresh = settings.auto > 0 and node.repeats == 0  # errors against a held label persist without any change
        if fresh and node.solo_bias**2 > _OFFSET * node.solo_noise and node.level_age > WINDOW / 2:
            node.level_age = min(node.level_age, settings.memory / 2) / 2
        if moved > noise:  # a real move, which neither the mean nor the step should lag behind
            share = max(share, 1 - math.sqrt(noise / moved))
            if fresh:
                node.age = min(node.age, settings.memory) / 2
        add(state.smooth, k, share, vectors, CHANGE)
    # Smoothing leaves a fifth of the variance, but a young filter has less past to average over, and has not settled.
    past = node.age * pace / 3
    left = 1 / (1 + min(past, 4.0)) + 0.6 / (1 + past * past)
    node.doubt = left * variance * settings.shared
    node.tolerance = variance * max((_BIAS + left) * settings.shared, left * _chi_square_limit(settings.shared, 2.0))
    if node.samples == node.reviewed and node.samples - node.skipped < _YOUNG * (settings.features + 1):
        # A few samples from one short spell say less than their errors suggest. Such a node, while it has no more
        # labels, joins others unless it is far from them, and then follows wherever they go.
        follows = node.group != ALONE and not (settings.everyone > 0 and node.voice == 1)
        variance = node.step * max(node.solo_noise, state.network[0].noise) / 2
        node.doubt = math.inf
        node.tolerance = math.inf if follows else _FAR * variance * _chi_square_limit(settings.shared, 2.0)
    multiply(state.spare, k, state.smooth, k, state.metric)


@inline
def _is_witness(node: Any) -> bool:
    """Whether its solo estimate counts as evidence."""
    return bool(node.voice > 0 and node.doubt < math.inf)


@inline
def count_peers(state: State, k: int) -> int:
    if state.settings[0].everyone:
        return min(_PEERS + 1, len(state.nodes))
    return int(state.links.starts[k + 1] - state.links.starts[k])


@inline
def peer(state: State, k: int, i: int) -> int:
    """Node k's i-th peer. One of them is k itself."""
    if state.settings[0].everyone:
        return (k + i) % len(state.nodes)
    return natural(state.links.node[state.links.starts[k] + i])


@routine
def tighten(state: State) -> None:
    """One pair cannot tell a small true difference from noise, but the network can.

    The distances between near peers show how much nodes really differ, and so the share s of a node's distances that
    is real. A pair at the distance D, of which noise explains N on average, truly differs by s²D + sN on average.
    That must stay within what cooperation gains.
    """
    nodes, excess, weights = state.nodes, 0.0, 0.0
    for k in range(0, len(nodes), 1 + len(nodes) // _POLLED):
        for i in range(count_peers(state, k) if _is_witness(nodes[k]) else 0):
            other = peer(state, k, i)
            distance = squared_distance(state.spare, k, state.spare, other)
            if (
                other != k
                and _is_witness(nodes[other])
                and distance < 4 * (nodes[k].tolerance + nodes[other].tolerance)
            ):
                weight = 1 / (nodes[k].doubt + nodes[other].doubt)
                excess += weight * distance - 1
                weights += weight
    if excess > 0:
        for k in range(len(nodes)):
            real = 1 / (1 + 2 * nodes[k].doubt * weights / excess)
            gain = _GAIN * state.settings[0].shared * nodes[k].step * nodes[k].solo_noise / 2
            if _is_witness(nodes[k]):
                allowed = max(gain - real * nodes[k].doubt, _ROUNDING * gain)
                nodes[k].tolerance = min(nodes[k].tolerance, allowed / real**2)


@routine
def weigh_links(state: State) -> None:
    nodes, links, adaptive = state.nodes, state.links, state.settings[0].rule == ADAPTIVE
    for k in range(len(nodes)):
        summed, heard, own_link = 0.0, 0, 0
        for link in range(links.starts[k], links.starts[k + 1]):
            other = int(links.node[link])
            weight = 0.0 if nodes[k].isolated else state.rule_weight[link] * nodes[other].voice
            if other == k:
                own_link = link
            elif adaptive and has_learnt(nodes[k]) and nodes[k].tolerance < math.inf:
                distance = squared_distance(state.spare, k, state.spare, other)
                weight *= _is_witness(nodes[other]) and distance <= nodes[k].tolerance + nodes[other].tolerance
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
        if near and _is_witness(node):
            voices += node.voice
            add(vectors, CHANGE, node.voice, state.spare, k)
    if voices:
        assign(vectors, GROUP_MEANS, 1 / voices, vectors, CHANGE)


@routine
def form_groups(state: State) -> None:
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
