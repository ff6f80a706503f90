"""What a node without labels goes by: the mean model of its sound neighbours, or else of the fleet."""

from typing import Any

from sensorfit_kernels.diffusion.compact import entry, inline, routine
from sensorfit_kernels.diffusion.guard import FEWEST, WILD
from sensorfit_kernels.diffusion.rows import add, assign, clear, dot
from sensorfit_kernels.diffusion.state import CHANGE, COMMON, FLEET_CENTRE, FLEET_W, PRODUCT, State, open_state
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import LANES, load_first, store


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
    if has_learnt(node) or node.strikes:
        return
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
def locate(state: State, k: int, x: Floats, row: int, d: float, error: float, solo_error: float) -> None:
    """With "auto" and an intercept, a first sample only says where the node is."""
    node = state.nodes[k]
    for j in range(0, x.shape[1], LANES):
        store(state.centre, (k, j), load_first(x, (row, j), x.shape[1] - j))
    node.centred, node.level_age, node.last_label = 1.0, node.level_age + 1, d
    kept = 1 - 1 / min(node.level_age, state.settings[0].memory / 2)
    node.level, node.solo_level = d - kept * error, d - kept * solo_error
    if node.count < FEWEST:
        node.label_mean = d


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
def read_models(table: Indices, width: int, chosen: Indices, borrowing: bool, out: Floats) -> bool:
    """Write w and then the intercept of each chosen node to a row of `out`. Returns whether they all exist."""
    state = open_state(table, width)
    vectors, features = state.vectors, out.shape[1] - 1
    for i in range(len(chosen)):
        k = chosen[i]
        if not -1 <= k < len(state.nodes):
            return False
        if k < 0 or (borrowing and not has_learnt(state.nodes[k])):
            level = borrow(state, k)
            level -= dot(vectors, CHANGE, vectors, PRODUCT)
        else:
            assign(vectors, CHANGE, 1.0, state.w, k)
            level = state.nodes[k].level - (dot(state.w, k, state.centre, k) if state.settings[0].auto else 0.0)
        for j in range(features):
            out[i, j] = vectors[CHANGE, j] + vectors[COMMON, j]
        out[i, features] = level
    return True
