"""The loop over rounds."""

from typing import Any

import numpy as np

from sensorfit_kernels.diffusion.adapt import adapt_auto, adapt_fixed, is_bare
from sensorfit_kernels.diffusion.combine import combine_groups, combine_into_common, combine_links, lend_samples
from sensorfit_kernels.diffusion.compact import entry, inline
from sensorfit_kernels.diffusion.review import review
from sensorfit_kernels.diffusion.rows import add, assign, clear, is_diagonal
from sensorfit_kernels.diffusion.state import COMMON, PENDING, open_state
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import LANES

_SCORED_PER_NODE = 100.0
_VECTOR: Any = np.int64(LANES)  # not a literal, for which Numba would compile `_learn` again


@inline
def _learn(
    table: Indices, width: int, starts: Indices, who: Indices, x: Floats, d: Floats, first: int, values: Floats
) -> int:
    """Algorithm 1 combines in every round. Anything else does so once in as many samples as there are nodes, which is
    the same for full rounds, and lets sparse ones cost what they hold. A wide, dense projector is applied more seldom.

    With links, a combine reads one array and writes the other, so `w` and `spare` change places each time.
    """
    state, other = open_state(table, width), open_state(table[len(table) // 2 :], width)
    exchanged = False
    settings, network, nodes = state.settings[0], state.network[0], len(state.nodes)
    lending, bare = len(state.loans.node) > 0, is_bare(state)
    period = nodes if is_diagonal(state.projector) else nodes * max(settings.features // 16, 1)
    if network.review_due == 0:
        review(state)
    reached = len(starts)
    for r in range(first, len(starts) - 1):
        start, stop, lazy = starts[r], starts[r + 1], network.lazy
        for k in range(nodes * lending):
            assign(state.spare, k, 1.0, state.w, k)
        if settings.auto:
            present, scored, squares, solo_squares = adapt_auto(state, who, x, d, start, stop, values)
        elif bare:
            present, scored, squares, solo_squares = adapt_fixed(state, True, who, x, d, start, stop, values)
        else:
            present, scored, squares, solo_squares = adapt_fixed(state, False, who, x, d, start, stop, values)
        if present == 0:
            continue
        network.seen += present
        if scored:
            network.scored = min(network.scored + scored, max(_SCORED_PER_NODE * max(network.labelled, 1), scored))
            network.mse += (squares - scored * network.mse) / network.scored
            network.solo_mse += (solo_squares - scored * network.solo_mse) / network.scored
        if lending:
            lend_samples(state, who, x, d, start, stop)
        if lazy:
            add(state.vectors, COMMON, 1 / nodes, state.vectors, PENDING)
            clear(state.vectors, PENDING)

        if network.seen >= network.review_due:
            review(state)
        if settings.alone or network.lazy:
            pass
        elif settings.literal and settings.everyone and not network.isolated:
            combine_into_common(state)
            network.lazy = not lending
        elif network.seen >= network.combine_due or (settings.literal and not settings.everyone):
            if settings.everyone:
                combine_groups(state)
            else:
                state, other, exchanged = other, state, not exchanged
                combine_links(state)
            network.combine_due = network.seen + min(period, 1 + network.seen // 8)
        if network.seen >= network.survey_due:
            reached = r + 1
            break
    for k in range(nodes * exchanged):
        assign(other.w, k, 1.0, state.w, k)
    return reached


@entry
def learn(table: Indices, starts: Indices, who: Indices, x: Floats, d: Floats, first: int, values: Floats) -> int:
    """Learn rounds from `first` until a survey is due, and return where that was, or the number of rounds plus one."""
    # The same code three times, so that rows of one or two vectors stay in registers.
    if x.shape[1] <= LANES:
        return _learn(table, _VECTOR, starts, who, x, d, first, values)
    if x.shape[1] <= 2 * LANES:
        return _learn(table, 2 * _VECTOR, starts, who, x, d, first, values)
    return _learn(table, -(-x.shape[1] // LANES) * LANES, starts, who, x, d, first, values)
