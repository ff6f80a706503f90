"""The review, every so many rounds, of each node's standing in the network."""

from sensorfit_kernels.diffusion.adapt import auto_span
from sensorfit_kernels.diffusion.compact import routine
from sensorfit_kernels.diffusion.guard import WILD
from sensorfit_kernels.diffusion.newcomers import average_fleet, has_learnt
from sensorfit_kernels.diffusion.rows import assign, dot, multiply, subtract
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    ALONE,
    CHANGE,
    PRODUCT,
    RELATIVE_VARIANCE,
    STATIC,
    State,
)
from sensorfit_kernels.diffusion.trust import count_peers, follow_solo, form_groups, peer, tighten, weigh_links

_ROUNDS = 16
_LITERAL_ROUNDS = 128
_PROBATION = 32  # samples that an isolated node takes before it may come back
_TINY = 1e-250


@routine
def _may_rejoin(state: State, k: int) -> bool:
    """A static rule has no test of its own, so most of the peers that went on learning must agree with the node."""
    settings, nodes, vectors = state.settings[0], state.nodes, state.vectors
    node = nodes[k]
    if node.samples < node.isolated + _PROBATION:
        return False
    if settings.rule == ADAPTIVE or settings.alone:
        return True
    if node.noise > WILD * state.network[0].noise > 0:
        return False
    votes = 0
    for i in range(count_peers(state, k)):
        other = peer(state, k, i)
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
def review(state: State) -> None:
    settings, network, nodes = state.settings[0], state.network[0], state.nodes
    network.labelled = network.isolated = 0
    for k in range(len(nodes)):
        if nodes[k].isolated and _may_rejoin(state, k):
            nodes[k].isolated = 0
    changed = settings.rule != STATIC
    for k in range(len(nodes)):
        node = nodes[k]
        if settings.auto:
            node.step = 1 / auto_span(node.age, settings.memory, settings.features)
        if not settings.literal and has_learnt(node):
            follow_solo(state, k)
        network.labelled += has_learnt(node)
        network.isolated += node.isolated > 0
        voice = _voice(state, k)
        changed |= voice != node.voice or node.isolated > 0
        node.voice, node.reviewed = voice, node.samples
        if settings.everyone:
            node.group = ALONE if node.isolated or settings.rule == ADAPTIVE else 0

    if settings.rule == ADAPTIVE:
        tighten(state)
    if settings.everyone:
        form_groups(state)
    elif changed:
        weigh_links(state)
    if settings.rule == ADAPTIVE:
        for k in range(len(nodes)):
            if nodes[k].group == ALONE and has_learnt(nodes[k]) and not settings.alone:
                assign(state.w, k, 1.0, state.solo, k)  # what it took from others is no longer trusted
                nodes[k].level = nodes[k].solo_level
    average_fleet(state)
    period = (_LITERAL_ROUNDS if settings.literal else max(_ROUNDS, settings.features // 2)) * len(nodes)
    network.review_due = network.seen + min(
        period, 1 + (network.seen if settings.literal and not network.isolated else network.seen // 4)
    )
