"""The arrays that the diffusion kernels work on.

Node k predicts levelₖ + (wₖ + common)ᵀ(x − centreₖ), all in the user's units. With a numeric step there is no centre,
and the level is the intercept. `common` is zero except in Algorithm 1 without links, where it holds the shared part.
While that network is `lazy`, no wₖ has a shared part of its own, and a round costs only what it holds.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.diffusion.guard import GUARD
from sensorfit_kernels.diffusion.handle import opener, table_of
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros

Records = NDArray[Any]
Rows = Annotated[Floats, np.float64, 2]

# Four cache lines, of which a usual sample touches the first two.
NODE = np.dtype(
    [
        ("solo_level", "f8"),
        ("solo_noise", "f8"),
        ("solo_bias", "f8"),  # the running mean of the solo filter's error
        ("centred", "f8"),  # samples behind the centre
        ("age", "f8"),  # samples behind the slopes
        ("level_age", "f8"),
        ("level", "f8"),
        ("step", "f8"),  # μ; with "auto", in whitened coordinates and as of the last review
        ("samples", "i8"),
        *GUARD,
        ("reviewed", "i8"),  # `samples` at the last review
        ("doubt", "f8"),  # this node's part of the squared distance between solo estimates that noise explains
        ("tolerance", "f8"),  # and of the distance up to which they cooperate
        ("voice", "f8"),  # how much others listen to it; without links, its weight in its group
        ("group", "i4"),  # whom it combines with, or ALONE; with links, 0 stands for its neighbours
        ("diverging", "i2"),
        ("pardoned", "i2"),  # the verdict on a wild sample that Algorithm 1 learnt from, while more may follow
        ("calm", "f8"),  # the variance of its labels or errors before that
        ("skipped", "i8"),
        ("isolated", "i8"),  # `samples` when it began to learn alone, or 0
        ("fault_at", "i8"),  # `samples` at the guard's last verdict other than FINE
        ("fault", "i4"),
        ("culprit", "i4"),  # the feature that made x wild, and its value
        ("culprit_value", "f8"),
        ("error", "f8"),  # on its last sample, for those who borrow that; NaN if it was set aside
    ]
)

SETTINGS = np.dtype(
    [
        ("features", "i8"),
        ("shared", "i8"),
        ("intercept", "f8"),
        ("auto", "i8"),
        ("literal", "i8"),  # a numeric step and a static combination: Algorithm 1 to the letter
        ("rule", "i8"),
        ("everyone", "i8"),
        ("alone", "i8"),  # no node has a neighbour
        ("memory", "f8"),
        ("leakage", "f8"),
    ]
)

NETWORK = np.dtype(
    [
        ("seen", "i8"),  # samples; the next three are the values of it at which something is due
        ("combine_due", "i8"),
        ("review_due", "i8"),
        ("survey_due", "i8"),
        ("whitened_since", "i8"),
        ("lazy", "i8"),
        ("factors", "i8"),  # the rows of `State.thin` in use, if they are factors
        ("banded", "i8"),  # whether they are a band
        ("groups", "i8"),
        ("labelled", "i8"),  # nodes
        ("isolated", "i8"),
        ("unusable", "i8"),  # whether a value was met that admission would have refused
        ("sampling", "i8"),  # how many in ALL_SAMPLED inputs go into `scatter`
        ("scattered", "f8"),  # how many have since the last survey
        ("surprises", "i8"),  # those of them that the whitening did not expect
        ("scored", "f8"),  # samples behind the next two
        ("mse", "f8"),
        ("solo_mse", "f8"),
        ("fleet_level", "f8"),
        ("noise", "f8"),  # this and the rest: the guard's figures for a typical node
        ("power", "f8"),
        ("label_mean", "f8"),
        ("label_spread", "f8"),
    ]
)

STATIC, RELATIVE_VARIANCE, ADAPTIVE = range(3)

ALONE = -1
GROUPS = 8
BANKS = 4
"""The partial sums behind a group's mean, so that one node's addition need not wait for the last one's."""
ALL_SAMPLED = 0x10000

_ROWS: list[Any] = list(np.arange(9))  # for plain integers, Numba would compile a callee once for each value
COMMON, FLEET_W, FLEET_CENTRE, PENDING, INPUT, DIRECTION, CHANGE, PRODUCT, GROUP_MEANS = _ROWS
"""The rows of `State.vectors`. Those from PENDING on are scratch, and GROUP_MEANS is the first of GROUPS · BANKS."""


class Graph(NamedTuple):
    """Node k's entries are `starts[k]:starts[k + 1]`."""

    starts: Annotated[Indices, np.int64, 1]
    node: Annotated[NDArray[np.uint32], np.uint32, 1]
    weight: Annotated[Floats, np.float64, 1]


class State(NamedTuple):
    """Rows are padded to whole vectors. An array that the options do not need has no rows."""

    settings: Annotated[Records, SETTINGS, 1]  # one record, like the next
    network: Annotated[Records, NETWORK, 1]
    nodes: Annotated[Records, NODE, 1]
    free: Annotated[Indices, np.int64, 1]  # scratch: the nodes that have no group yet
    w: Rows  # (nodes, features), like the next four
    spare: Rows  # scratch
    centre: Rows
    solo: Rows  # the filter that never combines
    smooth: Rows  # its running mean
    vectors: Rows
    scatter: Rows  # Σ (x − centre)(x − centre)ᵀ since the last survey, in the lower triangle
    thin: Rows  # the gain in a form that is cheaper to apply, if it has one
    gain: Rows  # a matrix, like the next four: S, or with "auto" the inverse covariance of x
    inverse_gain: Rows
    projector: Rows  # Πᵀ, where Π keeps the shared part of a change in w
    metric: Rows  # takes w to shared coordinates in which a filter's noise is white
    own: Rows  # I − P, for leakage
    links: Graph  # whom each node listens to, and the weights in use
    rule_weight: Annotated[Floats, np.float64, 1]  # the weights before faults and trust
    loans: Graph  # whom each node lends its samples to: the rows of C − I


open_state = opener(State)


def state_table(state: State) -> Indices:
    """What `open_state` takes. The second half is the same state with `w` and `spare` exchanged."""
    return table_of((state, state._replace(w=state.spare, spare=state.w)))


def new_nodes(count: int) -> Records:
    """Records that start on cache lines."""
    return aligned_zeros(count, NODE.itemsize // 8).reshape(-1).view(NODE)
