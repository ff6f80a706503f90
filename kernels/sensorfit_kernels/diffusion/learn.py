"""The loop over rounds."""

from sensorfit_kernels.diffusion.adapt import adapt_auto, adapt_fixed
from sensorfit_kernels.diffusion.combine import combine_groups, combine_links, lend_samples, move_to_common
from sensorfit_kernels.diffusion.newcomers import average_fleet
from sensorfit_kernels.diffusion.review import review
from sensorfit_kernels.diffusion.rows import assign, entry
from sensorfit_kernels.diffusion.state import State
from sensorfit_kernels.estimator import Floats, Indices

_SCORED_PER_NODE = 100.0
_SURPRISES = 32


@entry
def learn(state: State, starts: Indices, who: Indices, x: Floats, d: Floats, first: int, values: Floats) -> int:
    """Learn rounds from `first` until a survey is due, and return where that was, or the number of rounds plus one.

    Algorithm 1 combines in every round. Anything else does so once in as many samples as there are nodes, which is the
    same for full rounds, and lets sparse ones cost what they hold.
    """
    settings, network, nodes = state.settings[0], state.network[0], len(state.nodes)
    lending = len(state.loans.node) > 0
    if network.review_due == 0:
        review(state)
    for r in range(first, len(starts) - 1):
        start, stop = starts[r], starts[r + 1]
        if lending:
            for k in range(nodes):
                assign(state.spare, k, 1.0, state.w, k)
        if settings.auto:
            present, learnt, squares, solo_squares = adapt_auto(state, who, x, d, start, stop, values)
        else:
            present, learnt, squares, solo_squares = adapt_fixed(state, who, x, d, start, stop, values)
        if present == 0:
            continue
        network.seen += present
        if learnt:
            network.scored = min(network.scored + learnt, max(_SCORED_PER_NODE * max(network.labelled, 1), learnt))
            network.mse += (squares - learnt * network.mse) / network.scored
            network.solo_mse += (solo_squares - learnt * network.solo_mse) / network.scored
        if lending:
            lend_samples(state, who, x, d, start, stop)

        if network.seen >= network.review_due:
            review(state)
        exact = settings.literal and not network.isolated
        if settings.alone:
            pass
        elif exact and settings.everyone:
            if network.lazy and not lending:
                for row in range(start, stop):
                    if d[row] == d[row]:
                        move_to_common(state, who[row])
            else:
                for k in range(nodes):
                    move_to_common(state, k)
                average_fleet(state)
            network.lazy = True
        elif network.seen >= network.combine_due or (settings.literal and (lending or not settings.everyone)):
            if settings.everyone:
                combine_groups(state)
            else:
                combine_links(state)
            network.combine_due = network.seen + min(nodes, 1 + network.seen // 8)
        if network.seen >= network.survey_due or network.surprises > _SURPRISES + network.scattered / 16:
            return r + 1
    return len(starts)
