"""What `Pooled` keeps, laid out for kernels.

A sample is the vector z = [x, 1, target], less the frame's centre and over its scale, so that every column has about
unit variance. Without an intercept nothing is centred, and the 1 is a 0. Rows are padded to whole vectors.
"""

from typing import NamedTuple

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.vectors import padded
from sensorfit_kernels.regression.arrays import NodeArrays, floats, indices
from sensorfit_kernels.regression.state import Records

NODE = floats(
    "weight",  # Σ weight of its samples, as forgetting leaves it, and Σ of the squares of what forgetting leaves
    "squares",
    "pending",  # the weight learnt since its posterior was last solved for, and that at which it next is
    "due",  # 0 while it has no posterior of its own
    "residual",  # the sum of squares that its own least squares leaves, and its degrees of freedom
    "freedom",
    "noise",
    "inflation",  # what persistent errors and forgetting do to the variance of a mean
    "apart",  # whether its samples contradict the fleet's prior
    "seeded",
)
FLEET = floats("memory", "noise", "inflation", "informed", "due")

CENTRE, INVERSE, SCALE, LABEL, MEAN = indices(5)
"""The rows of `frame`. LABEL is the unit vector of the target's column, and MEAN is the prior's."""
PRECISION, NEWCOMER, SOLVED, SCRATCH = indices(4)
"""The fleet's matrices: the prior's precision, a posterior covariance before any sample, and room to work."""


class Tables(NamedTuple):
    nodes: Records
    grams: Floats  # (nodes, features + 2, padded): Σ weight · z zᵀ, in the lower triangle
    inverses: Floats  # (nodes, features + 1, padded): the posterior covariance over noise · inflation, likewise
    w: Floats  # (nodes, padded): the posterior mean
    seeds: Floats  # (nodes, features + 1): a user's line, in the user's units
    fleet: Records
    frame: Floats
    matrices: Floats  # (4, features + 2, padded)


def node_arrays(nodes: int, features: int) -> NodeArrays:
    width = padded(features + 2)
    return NodeArrays(
        nodes,
        records=NODE,
        grams=(features + 2, width),
        inverses=(features + 1, width),
        w=(width,),
        seeds=(features + 1,),
    )
