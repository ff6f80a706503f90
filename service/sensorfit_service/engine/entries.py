"""Log entries. A network's state is its spec and these, applied in order; nothing else reaches it."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from sensorfit.protocol.samples import SampleId
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_service.engine.records import pack, unpack


@dataclass
class Admitted:
    """The accepted samples of one or more messages."""

    joined: list[str]  # nodes that these samples bring into the network
    receipts: dict[str, list[int]]  # by producer, a digest of each of its next messages
    ids: list[tuple[int, SampleId]]  # by row: a sample that awaits its label, or the one that brings it
    message_ends: Indices
    node: Indices
    tick: Indices
    x: Floats
    d: Floats


@dataclass
class Forced:
    """Rounds close until the first `arrivals` samples that ever entered the queues have left them."""

    arrivals: int
    wait_ran_out: bool  # if so, the nodes that were silent become idle


@dataclass
class Changed:
    spec: dict[str, Any]
    nodes: list[str]
    reset: list[str]


@dataclass
class TruthGiven:
    nodes: list[str]
    rows: Floats


Entry = Admitted | Forced | Changed | TruthGiven

_TYPES: dict[str, type[Entry]] = {kind.__name__: kind for kind in get_args(Entry)}


def encode_entry(entry: Entry) -> bytes:
    arrays = {name: value for name, value in vars(entry).items() if isinstance(value, np.ndarray)}
    fields = {name: value for name, value in vars(entry).items() if name not in arrays}
    return pack({"type": type(entry).__name__, **fields}, arrays)


def decode_entry(record: bytes) -> Entry:
    fields, arrays = unpack(record)
    return _TYPES[fields.pop("type")](**{**fields, **arrays})
