"""The arrays that the diffusion kernels work on.

Node k predicts levelₖ + wₖᵀ(z − centreₖ), where z is x in the coordinates of `preconditioner`. With a numeric step
there is no centre, and the level is the intercept. Rows are padded to whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.arrays import floats

Records = NDArray[Any]

# Two cache lines, of which a sample touches the first.
NODE = floats(
    "level",
    "step",  # μ; with "auto", as of the last review
    "age",  # the weight of the samples that it has learnt from
    "solo_level",
    "mse",  # running squared errors, taken alike so that their ratio is precise
    "solo_mse",
    "power",  # the running mean of zᵀz, with a numeric step
    "heard",  # the network's `seen` at its last sample
    "reviewed",  # `age` at the last review
    "variance",  # of the shared part of `smooth`, summed; UNKNOWN where that is no evidence
    "tolerance",  # its part of the squared distance up to which two nodes cooperate
    "weight",  # how much others listen to it; without links, its share of its group's mean
    "group",  # whom it combines with, or ALONE; with links, 0 stands for its neighbours
    "mixing",  # with links, the share of its solo variance that combining leaves
    "overshoots",  # this and the next: see `stability`
    "blow_ups",
)

NETWORK = floats(
    "seen",  # samples; the next two are the values of it at which something is due
    "combine_due",
    "review_due",
    "groups",
    "combined",  # whether the groups' means are those of the groups as they are
    "lazy",  # whether the shared part of every w is the first group's mean, whatever the rows hold
    "level",  # of the fleet's mean line
    "noise",  # of a typical node
    "power",  # the mean of zᵀz
    "label_centre",
    "label_spread",
    "muted",  # nodes that Algorithm 1 does not listen to
    "unvaried",  # features, and the samples in which they have moved since the last whitening
    "moved",
    "whitened",  # `seen` at the last whitening
    "level_variance",  # between the nodes: of their values at the centre, what a spread of x adds to that, and of w
    "slope_variance",
    "weight_variance",
)

SETTINGS = np.dtype(
    [
        ("features", "i8"),
        ("shared", "i8"),
        ("intercept", "f8"),
        ("auto", "i8"),
        ("literal", "i8"),  # a numeric step and a static combination: Algorithm 1 to the letter
        ("rule", "i8"),
        ("everyone", "i8"),  # no links: everyone hears everyone
        ("alone", "i8"),  # nothing is shared, or no node has a neighbour
        ("memory", "f8"),
        ("leakage", "f8"),
    ]
)

SPAN = np.dtype([("first", "u4"), ("stop", "u4")])

STATIC, RELATIVE_VARIANCE, ADAPTIVE = range(3)

CARRIED_OVER = -1
"""As `review_due`: due now, but nothing has been learnt, so no line is to change."""

UNKNOWN = 1e300
ALONE = -1
GROUPS = 8
BANKS = 4
"""The partial sums behind a group's mean, so that one node's addition need not wait for the last one's."""

_ROWS: list[Any] = list(np.arange(7))  # for plain integers, Numba would compile a callee once for each value
SHARED, EVERY, UNVARIED, FLEET_W, FLEET_CENTRE, SCRATCH, MEANS = _ROWS
"""The rows of `Filters.vectors`. The first two are masks of coordinates, UNVARIED sums the features that have never
varied, and MEANS is the first of GROUPS · BANKS."""


class Graph(NamedTuple):
    """Node k's entries run from `spans[k].first` to `spans[k].stop`."""

    spans: Records
    node: NDArray[np.uint32]
    weight: Floats


class Filters(NamedTuple):
    settings: Records  # one record, like the next
    network: Records
    nodes: Records
    w: Floats  # (nodes, features), like the next three
    solo: Floats  # a filter that never combines; for a node without labels, the line that it borrows
    smooth: Floats  # its running mean
    centre: Floats
    vectors: Floats
