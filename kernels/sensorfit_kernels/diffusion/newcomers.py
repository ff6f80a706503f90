"""What a node without labels goes by: the mean model of its sound neighbours, or else of the fleet."""

from typing import Any

from sensorfit_kernels.diffusion.rows import add, assign, clear, dot, entry, inline, routine
from sensorfit_kernels.diffusion.state import CHANGE, COMMON, FLEET_CENTRE, FLEET_W, PRODUCT, State
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.guard import FEWEST, WILD


@inline
def has_learnt(node: Any) -> bool:
    return bool(node.samples > node.skipped)


@inline
def is_sound(network: Any, node: Any) -> bool:
    noisy = node.noise > WILD * network.noise > 0
    return has_learnt(node) and not node.isolated and not noisy


@routine
def borrow(state: State, k: int) -> float:
    """Put a model for node k, or -1, in `vectors`: w in CHANGE and its centre in PRODUCT. Returns its level."""
    settings, network, links, vectors = state.settings[0], state.network[0], state.links, state.vectors
    clear(vectors, CHANGE)
    clear(vectors, PRODUCT)
    level = count = 0.0
    if k >= 0 and not settings.everyone:
        for link in range(links.starts[k], links.starts[k + 1]):
            other = int(links.node[link])
            if other != k and is_sound(network, state.nodes[other]):
                count += 1
                level += state.nodes[other].level
                add(vectors, CHANGE, 1.0, state.w, other)
                if settings.auto:
                    add(vectors, PRODUCT, 1.0, state.centre, other)
    assign(vectors, CHANGE, 1 / max(count, 1.0), vectors, CHANGE if count else FLEET_W)
    assign(vectors, PRODUCT, 1 / max(count, 1.0), vectors, PRODUCT if count else FLEET_CENTRE)
    return float(level / count if count else network.fleet_level)


@routine
def welcome(state: State, k: int) -> None:
    """Before a node's first sample: the fleet's idea of a wild sample and, except in Algorithm 1, a borrowed model."""
    settings, network, node = state.settings[0], state.network[0], state.nodes[k]
    if network.label_spread > 0:
        node.count, node.noise, node.solo_noise, node.power = FEWEST, network.noise, network.noise, network.power
        node.label_mean, node.label_spread = network.label_mean, network.label_spread
    if not settings.literal:
        node.level = node.solo_level = borrow(state, k)
        for array in (state.w, state.solo, state.smooth):
            assign(array, k, 1.0, state.vectors, CHANGE)
        if settings.auto:
            assign(state.centre, k, 1.0, state.vectors, PRODUCT)


@routine
def average_fleet(state: State) -> None:
    """Renew the fleet's model. While no node is sound, as after a change in all of them, every labelled node counts."""
    network, nodes, vectors = state.network[0], state.nodes, state.vectors
    sound = 0
    for k in range(len(nodes)):
        sound += is_sound(network, nodes[k])
    if network.labelled:
        share = 1 / (sound if sound else network.labelled)
        clear(vectors, FLEET_W)
        clear(vectors, FLEET_CENTRE)
        network.fleet_level = 0.0
        for k in range(len(nodes)):
            if is_sound(network, nodes[k]) if sound else has_learnt(nodes[k]):
                network.fleet_level += share * nodes[k].level
                add(vectors, FLEET_W, share, state.w, k)
                if state.settings[0].auto:
                    add(vectors, FLEET_CENTRE, share, state.centre, k)


@entry
def read_models(state: State, chosen: Indices, borrowing: bool, out: Floats) -> None:
    """Write w and then the intercept of each chosen node to a row of `out`."""
    vectors, features = state.vectors, out.shape[1] - 1
    for i in range(len(chosen)):
        k = chosen[i]
        if k < 0 or (borrowing and not has_learnt(state.nodes[k])):
            level = borrow(state, k)
            level -= dot(vectors, CHANGE, vectors, PRODUCT)
        else:
            assign(vectors, CHANGE, 1.0, state.w, k)
            level = state.nodes[k].level - (dot(state.w, k, state.centre, k) if state.settings[0].auto else 0.0)
        for j in range(features):
            out[i, j] = vectors[CHANGE, j] + vectors[COMMON, j]
        out[i, features] = level
