"""The combine step: wₖ = ψₖ + Π (Σₗ aₗₖ ψₗ − ψₖ), where Π keeps the shared part."""

from sensorfit_kernels.diffusion.compact import inline, routine
from sensorfit_kernels.diffusion.faults import HOPELESS, LARGEST_SQUARE
from sensorfit_kernels.diffusion.newcomers import average_fleet
from sensorfit_kernels.diffusion.rows import add, clear, dot, is_diagonal, multiply, natural, product, subtract
from sensorfit_kernels.diffusion.state import (
    ALONE,
    BANKS,
    CHANGE,
    COMMON,
    DIRECTION,
    GROUP_MEANS,
    INPUT,
    PRODUCT,
    State,
)
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import LANES, load, load_first, splat, store


@inline
def _move(state: State, k: int, psi: Floats, diagonal: bool) -> None:
    """wₖ = psi[k] + Π vectors[CHANGE]"""
    for j in range(0, psi.shape[1], LANES):
        store(state.w, (k, j), load(psi, (k, j)) + product(state.vectors, CHANGE, state.projector, diagonal, j))


@inline
def _combine_node(state: State, k: int, diagonal: bool) -> None:
    psi, (starts, source, weight) = state.spare, state.links
    for j in range(0, psi.shape[1], 2 * LANES):  # two vectors for each pass over the links; the last may be one
        next_j = min(j + LANES, psi.shape[1] - LANES)
        left, right = splat(0.0) - load(psi, (k, j)), splat(0.0) - load(psi, (k, next_j))
        for link in range(starts[k], starts[natural(k + 1)]):
            other, share = source[natural(link)], weight[natural(link)]
            left += share * load(psi, (other, j))
            right += share * load(psi, (other, next_j))
        store(state.vectors, (CHANGE, j), left)
        store(state.vectors, (CHANGE, next_j), right)
    _move(state, k, psi, diagonal)


@inline
def combine_links(state: State) -> None:
    """Write `w` from the ψ of all nodes, which are in `spare`."""
    diagonal = is_diagonal(state.projector)
    for k in range(len(state.w)):
        _combine_node(state, k, diagonal)


@inline
def combine_groups(state: State) -> None:
    """Without links, all the nodes of a group take one mean, in which each counts by its voice."""
    w, nodes, vectors = state.w, state.nodes, state.vectors
    last, diagonal = GROUP_MEANS + BANKS * state.network[0].groups, is_diagonal(state.projector)
    for row in range(GROUP_MEANS, last):
        clear(vectors, row)
    for k in range(len(w)):
        if nodes[k].group != ALONE:
            add(vectors, GROUP_MEANS + BANKS * nodes[k].group + (k & (BANKS - 1)), nodes[k].voice, w, k)
    for row in range(GROUP_MEANS, last, BANKS):
        for bank in range(1, BANKS):
            add(vectors, row, 1.0, vectors, row + bank)
    for k in range(len(w)):
        if nodes[k].group != ALONE:
            subtract(vectors, CHANGE, vectors, GROUP_MEANS + BANKS * nodes[k].group, w, k)
            _move(state, k, w, diagonal)


@routine
def combine_into_common(state: State) -> None:
    """With aₗₖ = 1/N all nodes end with the same shared part, which is then kept once."""
    w, vectors = state.w, state.vectors
    for k in range(len(w)):
        multiply(vectors, PRODUCT, w, k, state.projector)
        add(w, k, -1.0, vectors, PRODUCT)
        add(vectors, COMMON, 1 / len(w), vectors, PRODUCT)
    average_fleet(state)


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
