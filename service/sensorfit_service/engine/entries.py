"""Log entries. A network's state is its spec and these, applied in order; nothing else reaches it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np

from sensorfit.protocol.samples import SampleId
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_service.engine.narrowing import narrowed, widen
from sensorfit_service.engine.records import pack, unpack

NARROWED_ROWS = 512
"""Fewer take less time to store than to narrow."""


class Span(NamedTuple):
    """A reference that was accepted."""

    start: int
    stop: int
    d: float | None
    nodes: list[int] | None


@dataclass(kw_only=True)
class _Entry:
    time: int = 0
    """Milliseconds since 1970 by the server's clock, or 0 where there is none."""


@dataclass
class Admitted(_Entry):
    """The accepted samples and references of one or more messages."""

    joined: list[str]  # nodes that they bring into the network
    receipts: dict[str, list[int]]  # by producer, a receipt for each of its next messages
    ids: list[tuple[int, SampleId]]  # by row
    message_ends: Indices
    node: Indices
    tick: Indices
    x: Floats
    d: Floats
    references: list[Span] = field(default_factory=list)
    refused: list[tuple[int, int, int]] = field(default_factory=list)  # node, column at fault, accepted rows before
    reasons: list[tuple[str, int, list[tuple[int, str]]]] = field(default_factory=list)  # producer, seq, rejections
    retaken: list[tuple[str, int, int]] = field(default_factory=list)  # producer, seq, receipt: given up, now resent
    replacing: dict[int, int] | None = None  # by row, the arrival number of the label that it replaces


@dataclass
class Forced(_Entry):
    """Rounds close until the first `arrivals` samples that ever entered the queues have left them."""

    arrivals: int
    wait_ran_out: bool  # if so, the nodes that were silent become idle


@dataclass
class Changed(_Entry):
    spec: dict[str, Any]
    nodes: list[str]
    reset: list[str]
    seeds: dict[str, list[float]] = field(default_factory=dict)  # w, then the intercept
    expiry: bool = False


@dataclass
class TruthGiven(_Entry):
    nodes: list[str]
    rows: Floats


@dataclass
class Clocked(_Entry):
    """Time has passed, and nothing else."""


@dataclass
class Retracted(_Entry):
    start: int
    stop: int
    nodes: list[int] | None
    serials: list[int] | None = None  # all that their names have had, before a reset or a removal too
    withdrawn: int = 0  # how many labels, once it is applied


@dataclass
class Relearnt(_Entry):
    """The estimator gives way to one that has learnt with the first `amendments` of the record from the start."""

    amendments: int
    checkpoint: int | None  # the round at which it leaves one on its way
    relearning: Any = None  # the work done so far, which a replay does again


@dataclass
class Trimmed(_Entry):
    """The oldest of the record goes, to make room."""

    most_bytes: int


Entry = Admitted | Forced | Changed | TruthGiven | Clocked | Retracted | Relearnt | Trimmed

_TYPES: dict[str, type[Entry]] = {kind.__name__: kind for kind in get_args(Entry)}
_WORKED_OUT = ("replacing", "withdrawn", "relearning")
"""These follow from the state, and are not stored."""


def encode_entry(entry: Entry) -> bytes:
    fields: dict[str, Any] = {"type": type(entry).__name__}
    arrays = {}
    for name, value in vars(entry).items():
        if isinstance(value, np.ndarray):
            arrays[name] = value
        elif name not in _WORKED_OUT:
            fields[name] = value
    if isinstance(entry, Admitted) and len(entry.node) >= NARROWED_ROWS:
        fields["narrowed"], arrays = narrowed(arrays)
    return pack(fields, arrays)


def decode_entry(record: bytes) -> Entry:
    fields, arrays = unpack(record)
    arrays |= {name: widen(recipe, arrays[name]) for name, recipe in fields.pop("narrowed", {}).items()}
    return _TYPES[fields.pop("type")](**{**fields, **arrays})
