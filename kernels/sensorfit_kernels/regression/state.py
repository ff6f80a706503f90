"""What both regression kinds keep beside their lines, laid out for kernels. Units are the user's.

Time is counted in sweeps: a sweep ends when a node gives its second label in it. So it needs no ticks, and passes at
the same pace whether or not the nodes' timestamps coincide.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.arrays import floats

Records = NDArray[Any]

# A usual sample touches only the first fourteen.
NODE = floats(
    "samples",
    "sweep",  # of its last label
    "noise",  # the variance of its errors at an ordinary level; 0 until it is known
    "rate",  # the weight of the next sample in its running figures
    "mse",
    "evidence",  # the CUSUM of its squared standardised errors
    "error",  # the last one
    "persistence",  # the running mean of the sign of successive errors' product
    "label",  # the last one, and how often it has come again
    "repeats",
    "offset",  # the running mean of its errors
    "doubted",  # samples since the CUSUM's alarm, or 0
    "gathered",  # rows kept for its next review
    "gathered_from",  # `samples` at the first of them
    "former_offset",  # `offset` as it was up to HORIZON sweeps ago, and when that was
    "former_sweep",
    "misfit",  # while it is doubted, the running mean of its squared standardised errors, each up to GROSS
    "skipped",
    "broken",  # whether its last review found that x no longer tells of d
    "noisy",
    "changed",  # `samples` when a change was last followed, or 0
    "holdout",  # the running squared error of the aged model
    "audits",  # the samples behind that
)

FLEET = floats(
    "seen",  # labelled samples
    "rounds",  # that held any, and `seen` after the last
    "counted",
    "sweep",
    "plain",  # whether a sample is learnt from whole or not at all
    "blank",  # whether there has been neither a label nor a seed
    "curved",
    "tolerance",  # the squared standardised error beyond which a sample counts for less
    "noise",  # of a usual node; 0 until it is known
    "least_noise",
    "inflation",  # how many samples of a node are worth one independent sample
    "centre",  # of the labels, like the next
    "spread",
    "growth",  # the noise is 1 + growth · (line − centre)² times as large above the centre
    "drift",  # how much worse the aged model is, as a share of the noise
    "carry",  # the share of a node's offset that lasts, from Σ error · former offset, Σ former offset² and their count
    "carried",
    "offsets",
    "trials",
    "due",  # `seen` when the kernel must next return, and when the next refit is
    "refit_due",
    "refit_sweep",  # at the latest, should most nodes lose their labels
    "hurry",  # by how much a surprise brings that forward, and how far at most
    "soonest_refit",
    "kept",  # rows in use, those of them that the seasons have seen, and how many there may be
    "tracked",
    "most_kept",
    "next_kept",  # `seen` at the next row to be kept, and the mean step
    "stride",
    "whole",  # whether the kept rows are still all that was learnt from
    "started",  # the sweep at which the lines were last started again for being misled
    "auditing",  # whether this sweep scores the aged model, the next that does, and the step
    "next_audit",
    "audit_stride",
    "aged",  # whether there is an aged model
    "window",  # rows that a review needs, nodes that are gathering them, and how many may
    "gathering",
    "most_gathering",
)

ROW_NODE, ROW_SERIAL, ROW_LOT, ROW_SWEEP, ROW_LINE, ROW_BEND, ROW_WEIGHT, ROW_AGED, ROW_X = range(9)
"""The columns of a kept row, which ends with x and d. Its serial is the node's count of samples, its bend is what the
curve added to the line, and a weight of 0 marks a row that is kept only for its node's review. ROW_AGED is the aged
model's squared standardised error, or 0. The rows whose lots lie below any bound are a fair sample of the stream."""

LOW, HIGH, INVERSE_SPREAD = range(3)


class Screening(NamedTuple):
    nodes: Records
    fleet: Records  # one
    aged: Floats  # (nodes, features + 1): the lines as they were at the last refit
    kept: Floats  # (rows, ROW_X + features + 1)
    covered: Floats  # (3, padded): the LOW and HIGH of x and then d among trusted samples, with a margin
    curves: Floats  # the present curve and the aged one, as `curve.py` lays them out
