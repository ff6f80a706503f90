"""The review, every so many rounds, of each node's standing in the network."""

from typing import Any

from sensorfit_kernels.diffusion.combination import blend, form_groups, judge_solo, take_shared, tighten, weigh_links
from sensorfit_kernels.diffusion.normalised import inverse_step
from sensorfit_kernels.diffusion.stability import forgive
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    CARRIED_OVER,
    FLEET_CENTRE,
    FLEET_W,
    MEANS,
    RELATIVE_VARIANCE,
    UNKNOWN,
    Filters,
    Graph,
    Records,
)
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.rows import assign, dot, inline, inner, natural
from sensorfit_kernels.jit.vectors import keep_loops_rolled

_ROUNDS, _AUTO_ROUNDS, _LITERAL_ROUNDS = 32, 64, 128
_PRIOR = 8.0  # samples for which a typical node's noise stands in
_MUTED = 400.0  # times the usual noise, beyond which even Algorithm 1 stops listening to a node
_ABSURD = 10.0  # spreads of the labels
_TINY = 1e-250


@inline
def _weigh(filters: Filters, k: int, screened: Any, usual_noise: float) -> None:
    """How much others listen to node k: relative to a typical node, and within bounds, so that sums stay finite."""
    settings, network, node = filters.settings[0], filters.network[0], filters.nodes[k]
    node.weight, node.variance, node.tolerance = 0.0, UNKNOWN, UNKNOWN
    if settings.literal:
        node.weight = not screened.noise > _MUTED * usual_noise > 0
        network.muted += 1 - node.weight
    if settings.auto:
        node.step = 1 / inverse_step(settings, node)
    if settings.literal or not node.age:
        return
    typical = network.noise if network.noise else node.solo_mse
    noise = (node.age * node.solo_mse + _PRIOR * typical) / (node.age + _PRIOR)
    variance = (noise + _TINY) / (typical + _TINY)
    if settings.rule == ADAPTIVE:  # an unusually quiet node is as likely dead as good
        judge_solo(filters, k, noise)
        variance = max(variance, 1.0) * (node.step if settings.auto else 1.0)
    elif settings.rule == RELATIVE_VARIANCE:
        variance *= (node.power + _TINY) / (network.power + _TINY) if network.power else 1.0
    else:
        variance = 1.0
    node.weight, node.reviewed = 0.0 if screened.noisy else 1 / min(max(variance, 1e-12), 1e30), node.age


@inner
def _is_sound(filters: Filters, k: int, screened: Records) -> bool:
    """Whether others may borrow its line. One that has seen only an error code is absurd for usual inputs."""
    node, network = filters.nodes[k], filters.network[0]
    usual = node.level - dot(filters.w, k, filters.centre, k) - network.label_centre
    absurd = filters.settings[0].auto and abs(usual) > _ABSURD * network.label_spread > 0
    return node.age > 0 and not (screened[k].noisy or absurd)


@inner
def _average_fleet(filters: Filters, screened: Records) -> None:
    """The mean line of the sound nodes."""
    keep_loops_rolled()
    network, vectors, count = filters.network[0], filters.vectors, 0
    for k in range(len(filters.nodes)):
        if _is_sound(filters, k, screened):
            count += 1
            network.level = (network.level * (count - 1) + filters.nodes[k].level) / count
            blend(vectors, FLEET_W, 1 / count, filters.w, k)
            blend(vectors, FLEET_CENTRE, 1 / count, filters.centre, k)


@inline
def _borrow(filters: Filters, k: int, links: Graph, screened: Records) -> None:
    """Give a node without labels the mean line of its sound neighbours, or else of the fleet."""
    keep_loops_rolled()
    nodes, solo, centre, count = filters.nodes, filters.solo, filters.centre, 0
    assign(solo, k, 1.0, filters.vectors, FLEET_W)
    assign(centre, k, 1.0, filters.vectors, FLEET_CENTRE)
    nodes[k].solo_level = filters.network[0].level
    for link in range(links.spans[k].first, links.spans[k].stop):
        peer = natural(links.node[link])
        if _is_sound(filters, peer, screened):
            count += 1
            nodes[k].solo_level = (nodes[k].solo_level * (count - 1) + nodes[peer].level) / count
            blend(solo, k, 1 / count, filters.w, peer)
            blend(centre, k, 1 / count, centre, peer)


@inner
def review(filters: Filters, links: Graph, rule: Floats, screened: Records, usual_noise: float) -> None:
    """`screened` holds the nodes' noise, and says which are noisy."""
    keep_loops_rolled()
    settings, network, nodes = filters.settings[0], filters.network[0], filters.nodes
    muted, network.muted = network.muted, 0.0
    for k in range(len(nodes)):
        _weigh(filters, k, screened[k], usual_noise)
        forgive(nodes[k])
    if settings.rule == ADAPTIVE:
        tighten(filters, links)
    for k in range(len(nodes) if network.lazy and network.muted else 0):
        take_shared(filters.w, k, filters.vectors, MEANS)
    network.lazy *= not network.muted
    if settings.everyone and not network.lazy:
        form_groups(filters)
    elif not settings.everyone and (muted or network.muted or not settings.literal):
        weigh_links(filters, links, rule)
    if network.review_due != CARRIED_OVER:
        _average_fleet(filters, screened)
    for k in range(len(nodes)):
        node = nodes[k]
        if not node.age:
            _borrow(filters, k, links, screened)
        # What a node took from others that it no longer trusts is given up, but not for a mere change of options.
        distrusts = settings.rule == ADAPTIVE and node.group < 0 and network.review_due > 0
        if not settings.literal and (distrusts or not node.age):
            assign(filters.w, k, 1.0, filters.solo, k)
            node.level = node.solo_level
    rounds = _LITERAL_ROUNDS if settings.literal else _AUTO_ROUNDS if settings.auto else _ROUNDS
    network.review_due = network.seen + min(rounds * len(nodes), 1 + network.seen // 4)
