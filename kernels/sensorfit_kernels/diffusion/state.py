"""The arrays that the diffusion kernels work on.

Node k predicts levelₖ + (wₖ + common)ᵀ(x − centreₖ), all in the user's units. With a numeric step there is no centre,
and the level is the intercept. `common` is zero except in Algorithm 1 without links, where it holds the shared
part. While that network is `lazy`, no wₖ has a shared part of its own between rounds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.guard import GUARD

Records = NDArray[Any]

NODE = np.dtype(
    [
        ("level", "f8"),
        ("step", "f8"),  # μ; with "auto", in whitened coordinates and as of the last review
        ("samples", "i8"),
        *GUARD,
        ("solo_level", "f8"),
        ("solo_noise", "f8"),
        ("centred", "f8"),  # samples behind the centre
        ("age", "f8"),  # samples behind the slopes
        ("error", "f8"),  # in this round, for those who borrow the sample; NaN if it was set aside
        ("reviewed", "i8"),  # `samples` at the last review
        ("tolerance", "f8"),  # the squared distance between solo estimates that this node's noise explains
        ("voice", "f8"),  # how much others listen to it, before their weights are scaled to sum to one
        ("group", "i8"),  # without links: whom it combines with, or ALONE
        ("skipped", "i8"),
        ("fault", "i8"),  # the guard's last verdict other than FINE
        ("fault_at", "i8"),  # `samples` at that time
        ("culprit", "i8"),  # the feature that made x wild, and its value
        ("culprit_value", "f8"),
        ("isolated", "i8"),  # `samples` when it began to learn alone, or 0
        ("diverging", "i8"),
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
        ("plain_gain", "i8"),  # the gain is the identity
        ("plain_projector", "i8"),  # the projector is its diagonal, `vectors[MASK]`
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
        ("labelled", "i8"),  # nodes
        ("isolated", "i8"),
        ("unusable", "i8"),  # whether a value was met that admission would have refused
        ("surprises", "i8"),  # inputs since the last survey that the whitening did not expect
        ("scattered", "f8"),  # samples in `scatter`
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

COMMON, FLEET_W, FLEET_CENTRE, MASK, INPUT, DIRECTION, CHANGE, PRODUCT, GROUP_MEANS = range(9)
"""The rows of `State.vectors`. Those from INPUT on are scratch, and GROUP_MEANS is the first of GROUPS."""


class Graph(NamedTuple):
    """Node k's entries are `starts[k]:starts[k + 1]`."""

    starts: Indices
    node: NDArray[np.uint32]
    weight: Floats


class State(NamedTuple):
    """Rows are padded to whole vectors. An array that the options do not need has no rows."""

    settings: Records  # (1,)
    network: Records  # (1,)
    nodes: Records
    w: Floats  # (nodes, features), like the next four
    spare: Floats  # scratch
    centre: Floats
    solo: Floats  # the filter that never combines
    smooth: Floats  # its running mean
    vectors: Floats
    gain: Floats  # (features, features): S, or with "auto" the inverse covariance of x
    inverse_gain: Floats
    projector: Floats  # Πᵀ, where Π keeps the shared part of a change in w
    metric: Floats  # takes w to shared coordinates in which a filter's noise is white
    own: Floats  # I − P, for leakage
    scatter: Floats  # Σ (x − centre)(x − centre)ᵀ since the last survey
    links: Graph  # whom each node listens to, and the weights in use
    rule_weight: Floats  # the weights before faults and trust
    loans: Graph  # whom each node lends its samples to: the rows of C − I
