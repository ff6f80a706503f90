"""The arrays that the checks share. A label is watched as one more column, after the features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import LARGEST_VALUE, Arrays, Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros, padded
from sensorfit_kernels.regression.arrays import NodeArrays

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


PADDED = ("labelled.last", "readings.last", "sums", "offset")


def node_arrays(nodes: int, features: int) -> NodeArrays:
    """The tables that have a row for each node."""
    row = (padded(features),)
    stream: dict[str, Any] = {"sources": SOURCE, "last": row, "runs": np.dtype((np.uint16, (features + 1,)))}
    streams = {f"{which}.{name}": each for which in ("labelled", "readings") for name, each in stream.items()}
    return NodeArrays(nodes, **streams, nodes=NODE, sums=row, offset=np.dtype((np.float32, (3, *row))))


def of_stream(arrays: NodeArrays, which: str) -> Arrays:
    return {name: arrays[f"{which}.{name}"] for name in ("sources", "last", "runs")}


def of_fleet(arrays: NodeArrays) -> Arrays:
    return {name: arrays[name] for name in ("nodes", "sums", "offset")}


def new_stream(features: int, by_node: Arrays) -> Stream:
    columns, bounds = np.zeros(features + 1, COLUMN), aligned_zeros(4, features)
    bounds[0, features:], bounds[1:, features:] = -1, 1
    columns["low"] = columns["seen_high"] = -LARGEST_VALUE
    columns["high"] = columns["seen_low"] = LARGEST_VALUE
    return Stream(np.zeros(1, COUNTS), columns, bounds, np.empty((KEPT_ROWS, features)), **by_node)


def new_fleet(features: int, by_node: Arrays) -> Fleet:
    none = np.empty(0, np.int64)
    return Fleet(np.zeros(1, TIMES), none, none, aligned_zeros(MOST_PEERS, features), **by_node)


def named(tables: Stream | Fleet) -> Arrays:
    """A view of each thing that was learnt. Padding is kept, so that a large state loads without a copy."""
    arrays: Arrays = {}
    for name, table in tables._asdict().items():
        if table.dtype.names:
            arrays |= {f"{name}.{field}": table[field] for field in table.dtype.names}
        elif name in ("last", "runs", "sums", "offset"):
            arrays[name] = table
    return arrays
