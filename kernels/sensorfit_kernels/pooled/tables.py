"""What `Pooled` keeps, laid out for kernels.

A sample is the vector z = [1, x − o, d − o_d] about an origin o, so every matrix has `features + 2` rows, and the
coefficients of d − o_d are w = [offset, slopes]. Rows are padded to whole vectors. Units are the user's.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.vectors import aligned_zeros, padded

HEALTHY, WILD_LABELS, STUCK_LABEL, FAR_FEATURE, NOISY, STUCK_FEATURES = range(6)

NODE = np.dtype(
    [
        ("samples", "i8"),
        ("ignored", "i8"),
        ("pending", "i8"),  # samples learnt since the last refit
        ("due", "i8"),  # `pending` at the next refit; 0 before the first
        ("grace", "i8"),  # labels still to be taken on trust after a restart
        ("run", "i8"),  # samples ignored in a row; below 0, those learnt since the last that was
        ("run_fault", "i8"),
        ("fault", "i8"),  # what the last refit found wrong
        ("feature", "i8"),  # the feature that a fault concerns
        ("apart", "i8"),  # whether it was fitted without the fleet
        ("clueless", "i8"),  # whether its features, over ample samples, explain no more of d than chance would
        ("varied", "i8"),  # whether it has learnt from more than one label
        ("repeats", "i8"),  # samples in a row whose label stayed while x changed
        ("stills", "i8"),  # judged samples in a row whose x stayed
        ("habit", "i8"),  # the longest run of repeats that has ended, within bounds
        ("waking", "i8"),  # samples for which a feature that had never varied is still watched
        ("label", "f8"),  # the last one
        ("fingerprint", "f8"),  # of the last x that was judged
        ("squares", "f8"),  # Σ weight² of its samples
        ("residual", "f8"),  # the sum of squares that its own least squares leaves, and its degrees of freedom
        ("freedom", "f8"),
        ("noise", "f8"),  # σ²
        ("inflation", "f8"),  # how many of its samples are worth one independent sample
        ("spread", "f8"),  # σ², times what autocorrelation and forgetting do to the variance of a mean
        ("misfit", "f8"),  # χ² of its data under the fleet's prior, over the most that chance gives
        ("reach", "f8"),  # how far its features lie from the fleet's, squared, in standard deviations
        ("mse", "f8"),
        ("scored", "f8"),  # the samples that `mse` averages
        ("surprise", "f8"),  # the last standardised error, and Σ of its lagged product and of its square
        ("lag", "f8"),
        ("power", "f8"),
        ("score_count", "f8"),  # Σ weight² of the samples in its SCORE
        ("drift", "f8"),  # the CUSUM of squared standardised errors
        ("lull", "f8"),  # the CUSUM of errors or features far smaller than it is used to
        ("slept", "f8"),  # the value at which a waking feature stood
        ("suspect", "f8"),  # the value for which the last sample was ignored
        ("former_noise", "f8"),
    ]
)
FLEET = np.dtype(
    [
        ("seen", "i8"),
        ("due", "i8"),  # `seen` at the next refresh
        ("check", "i8"),  # `seen` when `due` is next looked at, and the samples between such times
        ("pace", "i8"),
        ("opening", "i8"),  # whether the first samples are still kept
        ("memory", "f8"),
        ("mse", "f8"),
        ("scored", "f8"),  # the samples that `mse` averages
        ("active", "f8"),  # nodes with samples
        ("informed", "f8"),  # the same, counting those with few samples in part
        ("noise", "f8"),
        ("correlation", "f8"),  # of successive errors
        ("tolerance", "f8"),  # the misfit beyond which a node has no say in the prior
    ]
)

ORIGIN, WEIGHTS, SCORE, FORMER = range(4)
"""A node's vectors. SCORE is Σ z · standardised error, of late. FORMER holds the coefficients of d on [1, x] from
before its last restart, or else the fleet's."""

CENTRE, SCALE, LIVE, INVERSE_SCALE = range(4)
"""The fleet's vectors. A column is LIVE (1) if it has varied."""

MEAN, PRECISION, DOUBT, ESTIMATE, RESOLUTION = range(5)
"""The fleet's matrices, which hold its prior N(m, Σ). The first row of MEAN is m, about CENTRE. PRECISION is Q = Σ⁻¹
and DOUBT is Q Cov(m) Q, both times d's SCALE². The others are standardised: Σ without its allowance for having seen
only so many nodes, and the covariance of a usual node's own least squares."""

MANY = 24.0
"""Nodes, from which on the doubt about the fleet's mean is small enough to be simply added to the prior."""


class Nodes(NamedTuple):
    records: NDArray[Any]
    vectors: Floats  # (nodes, 4, padded)
    grams: Floats  # (nodes, features + 2, padded): Σ weight · z zᵀ, in the lower triangle
    inverses: Floats  # (nodes, features + 1, padded): the posterior covariance over `spread`

    @classmethod
    def empty(cls, count: int, features: int) -> "Nodes":
        return cls(
            np.zeros(count, NODE), *(matrices(count, rows, features) for rows in (4, features + 2, features + 1))
        )


class Fleet(NamedTuple):
    records: NDArray[Any]
    vectors: Floats
    matrices: Floats

    @classmethod
    def empty(cls, features: int, intercept: bool, memory: float) -> "Fleet":
        fleet = cls(np.zeros(1, FLEET), aligned_zeros(4, features + 2), matrices(5, features + 2, features))
        record = fleet.records[0]
        record["opening"], record["memory"], record["noise"], record["tolerance"] = True, memory, 1, 1
        fleet.vectors[SCALE, : features + 2] = fleet.vectors[INVERSE_SCALE, : features + 2] = 1
        fleet.vectors[LIVE, 0] = intercept
        fleet.matrices[PRECISION, 0, 0] = 1
        return fleet


def matrices(count: int, rows: int, features: int) -> Floats:
    return aligned_zeros(count * rows, features + 2).reshape(count, rows, padded(features + 2))
