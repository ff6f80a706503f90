"""The arrays that the checks share. A label is watched as one more column, after the features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Arrays, Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros, padded

Records = Any

MISSING, IMPOSSIBLE, REJECTED = range(1, 4)
DOUBTED, RULED_OUT = 1, 2
"""Marks of a value that is not used. A first negative value, near zero, is only doubted."""
NO_COLUMN = -1
NO_VALUE = 2 * LARGEST_VALUE
"""Stands for a value that was missing, or not seen yet, so that the state is finite."""
KEPT_ROWS = 512
MOST_PEERS = 31

COUNTS = np.dtype([(name, "i8") for name in ("samples", "kept", "keep_at", "refit_at", "lent_samples")])
COLUMN = np.dtype(
    [
        ("centre", "f8"),
        ("spread", "f8"),
        ("low", "f8"),  # the fences
        ("high", "f8"),
        ("seen_low", "f8"),  # how far the weather has pushed them
        ("seen_high", "f8"),
        ("least", "f8"),  # the user's range
        ("most", "f8"),
        ("negative", "f8"),  # the one negative value that it has shown, or 0
        ("run_ages", "f8"),  # over the samples of finished runs, the sum of how long each had stood
        ("repeats", "f8"),
        ("lent_ages", "f8"),  # those two of the other stream
        ("lent_repeats", "f8"),
        ("floored", "?"),  # it is taken never to be negative
        ("signed", "?"),  # it has shown that it can be
    ],
    align=True,
)
SOURCE = np.dtype([("samples", "i8"), ("label", "f8"), ("label_stuck", "?"), ("repeating", "?")], align=True)
TIMES = np.dtype([("clock", "i8"), ("epoch_left", "i8")])
NODE = np.dtype(
    [
        ("samples", "i8"),
        ("rejected", "i8"),
        ("tick", "i8"),  # the latest
        ("tick_gap", "f8"),  # the usual step between ticks
        ("last_seen", "i8"),
        ("clock_gap", "f8"),  # the usual milliseconds between arrivals
        ("labelled_at", "i8"),  # `samples`, at its latest label
        ("refusals", "f8"),  # a count of refused samples that fades with each sample since `refused_at`
        ("refused_at", "i8"),
        ("in_epoch", "i8"),  # samples in `sums`
        ("tick_gaps", "i2"),
        ("clock_gaps", "i2"),
        ("epochs", "i2"),  # behind `offset`
        ("cause", "i2"),  # of the last refusal
        ("refused", "i2"),  # this and the next two are columns
        ("stuck", "i2"),
        ("drifting", "i2"),
    ],
    align=True,
)


class Stream(NamedTuple):
    """The values of the labelled samples, or of the readings.

    The two are watched apart, since a label that comes later brings its reading's features again, and since what is
    learnt must not depend on readings.
    """

    counts: Records  # (1,)
    columns: Records  # (features + 1,)
    bounds: Floats  # (4, padded features): the least and greatest possible value, 1 in the padding, the usual size
    kept: Floats  # (KEPT_ROWS, features): a uniform sample of the rows
    sources: Records  # (nodes,)
    last: Floats  # (nodes, padded features): each node's latest values
    runs: NDArray[np.uint16]  # (nodes, features + 1): how often those have been repeated


class Fleet(NamedTuple):
    """What both streams tell of the nodes."""

    times: Records  # (1,)
    peer_starts: Indices  # (nodes + 1,), or empty where all nodes are peers
    peers: Indices
    sorted: Floats  # (MOST_PEERS, padded features): room to find their medians
    nodes: Records  # (nodes,)
    sums: Floats  # (nodes, padded features), over this epoch
    offset: NDArray[np.float32]  # (nodes, 3, padded): from the peers lately, as a rule, and its usual step


BY_NODE = ("sources", "last", "runs", "nodes", "sums", "offset")


def new_stream(nodes: int, features: int) -> Stream:
    stream = Stream(
        counts=np.zeros(1, COUNTS),
        columns=np.zeros(features + 1, COLUMN),
        bounds=aligned_zeros(4, features),
        kept=np.empty((KEPT_ROWS, features)),
        sources=np.zeros(nodes, SOURCE),
        last=aligned_zeros(nodes, features),
        runs=np.zeros((nodes, features + 1), np.uint16),
    )
    stream.bounds[:, features:] = [[-1], [1], [1], [1]]
    stream.last[:, :features] = stream.sources["label"] = NO_VALUE
    stream.columns[["low", "high", "seen_low", "seen_high"]] = tuple(LARGEST_VALUE * np.array([-1, 1, 1, -1]))
    return stream


def new_fleet(nodes: int, features: int) -> Fleet:
    times, none, room = np.zeros(1, TIMES), np.empty(0, np.int64), aligned_zeros(MOST_PEERS, features)
    offset = np.zeros((nodes, 3, padded(features)), np.float32)
    fleet = Fleet(times, none, none, room, np.zeros(nodes, NODE), aligned_zeros(nodes, features), offset)
    fleet.nodes[["tick", "refused", "stuck", "drifting"]] = NO_TICK, NO_COLUMN, NO_COLUMN, NO_COLUMN
    return fleet


def table_bytes(nodes: int, features: int) -> int:
    each = NODE.itemsize + 2 * SOURCE.itemsize + 36 * padded(features) + 4 * (features + 1)
    return nodes * each + 32 * KEPT_ROWS * features


def named(tables: Stream | Fleet, features: int) -> Arrays:
    """A view of each thing that was learnt, without padding."""
    arrays: Arrays = {}
    for name, table in tables._asdict().items():
        if table.dtype.names:
            arrays |= {f"{name}.{field}": table[field] for field in table.dtype.names}
        elif name in BY_NODE:
            arrays[name] = table[..., :features] if name in ("last", "sums", "offset") else table
    return arrays
