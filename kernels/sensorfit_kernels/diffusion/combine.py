"""The combine step: wₖ = ψₖ + Π (Σₗ aₗₖ ψₗ − ψₖ), where Π keeps the shared part."""

from sensorfit_kernels.diffusion.adapt import HOPELESS, LARGEST_SQUARE
from sensorfit_kernels.diffusion.rows import add, assign, clear, dot, inline, multiply, routine, subtract
from sensorfit_kernels.diffusion.state import (
    ALONE,
    CHANGE,
    COMMON,
    DIRECTION,
    GROUP_MEANS,
    GROUPS,
    INPUT,
    MASK,
    PRODUCT,
    State,
)
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.vectors import LANES, load, load_first, splat, store


@inline
def _project(state: State, plain: bool, array: Floats, row: int) -> None:
    """vectors[PRODUCT] = Π array[row]"""
    vectors = state.vectors
    if plain:
        for j in range(0, vectors.shape[1], LANES):
            store(vectors, (PRODUCT, j), load(array, (row, j)) * load(vectors, (MASK, j)))
    else:
        multiply(vectors, PRODUCT, array, row, state.projector)


@routine
def combine_links(state: State) -> None:
    w, spare, links, plain = state.w, state.spare, state.links, state.settings[0].plain_projector != 0
    for k in range(len(w)):
        for j in range(0, w.shape[1], LANES):
            mean = splat(0.0)
            for link in range(links.starts[k], links.starts[k + 1]):
                mean += links.weight[link] * load(w, (links.node[link], j))
            store(spare, (k, j), mean - load(w, (k, j)))
    for k in range(len(w)):
        _project(state, plain, spare, k)
        add(w, k, 1.0, state.vectors, PRODUCT)


@routine
def combine_groups(state: State) -> None:
    """Without links, all the nodes of a group take one mean, in which each counts by its voice."""
    w, nodes, vectors, plain = state.w, state.nodes, state.vectors, state.settings[0].plain_projector != 0
    for group in range(GROUPS):
        clear(vectors, GROUP_MEANS + group)
        vectors[INPUT, group] = 0.0
    for k in range(len(w)):
        if nodes[k].group != ALONE:
            vectors[INPUT, nodes[k].group] += nodes[k].voice
            add(vectors, GROUP_MEANS + nodes[k].group, nodes[k].voice, w, k)
    for group in range(GROUPS):
        if vectors[INPUT, group] > 0:
            assign(vectors, GROUP_MEANS + group, 1 / vectors[INPUT, group], vectors, GROUP_MEANS + group)
    for k in range(len(w)):
        if nodes[k].group != ALONE and vectors[INPUT, nodes[k].group] > 0:
            subtract(vectors, CHANGE, vectors, GROUP_MEANS + nodes[k].group, w, k)
            _project(state, plain, vectors, CHANGE)
            add(w, k, 1.0, vectors, PRODUCT)


@inline
def move_to_common(state: State, k: int) -> None:
    """With aₗₖ = 1/N the shared part is kept once, in `common`, so only nodes that have adapted need to combine."""
    w, vectors = state.w, state.vectors
    _project(state, state.settings[0].plain_projector != 0, w, k)
    add(w, k, -1.0, vectors, PRODUCT)
    add(vectors, COMMON, 1 / len(w), vectors, PRODUCT)


@routine
def lend_samples(state: State, who: Indices, x: Floats, d: Floats, first: int, stop: int) -> None:
    """The paper's (15), after each node has adapted alone, with the weights from before that in `spare`:

    ψₖ += μₖ Σₗ (C − I)ₗₖ ΘΘᵀxₗ (eₗ + (wₗ − wₖ)ᵀP xₗ)
    """
    nodes, loans, vectors, before = state.nodes, state.loans, state.vectors, state.spare
    for row in range(first, stop):
        lender = nodes[who[row]]
        if d[row] != d[row] or lender.error != lender.error or lender.isolated or lender.diverging:
            continue
        for j in range(0, vectors.shape[1], LANES):
            store(vectors, (INPUT, j), load_first(x, (row, j), x.shape[1] - j))
        multiply(vectors, PRODUCT, vectors, INPUT, state.projector)
        multiply(vectors, DIRECTION, vectors, PRODUCT, state.gain)
        power = dot(vectors, DIRECTION, vectors, INPUT)
        own_value = dot(before, who[row], vectors, PRODUCT)
        for loan in range(loans.starts[who[row]], loans.starts[who[row] + 1]):
            k = int(loans.node[loan])
            error = lender.error + own_value - dot(before, k, vectors, PRODUCT)
            step = nodes[k].step * loans.weight[loan]
            if not (nodes[k].isolated or nodes[k].diverging) and step * power < HOPELESS and error**2 < LARGEST_SQUARE:
                add(state.w, k, step * error, vectors, DIRECTION)
