"""Samples and references that are given one at a time, gathered into messages."""

import math
import struct
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from msgspec import Raw

from sensorfit.batches import Message, encoder, json_messages
from sensorfit.protocol.errors import TooLarge
from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from sensorfit.protocol.messages import Sample
from sensorfit.protocol.samples import NO_TICK, SampleId, Samples
from sensorfit.protocol.specs.base import Layout

GATHERED_BYTES = 2**19
MAX_NAMES = 2**20
FRAME_ROWS = 16
"""Fewer rows than this cost both ends less as JSON."""


class _ReferenceText(bytes):
    """Told from a packed row, and from a sample's JSON, by its type."""


class Singles:
    """A sample of plain numbers is packed as a row of a frame. Any other goes as JSON, for the server to judge.

    Threads share it without a lock: each `add` is one append to a list, and `take` removes only what it has seen.
    """

    def __init__(self, layout: Layout) -> None:
        self._encode = encoder(layout)
        self._row = struct.Struct(f"<qqd{len(layout.x)}d")
        self._columns = np.dtype([("node", "<i8"), ("tick", "<i8"), ("d", "<f8", 1), ("x", "<f8", len(layout.x))])
        self._pack, self._one_target = self._row.pack, len(layout.d) == 1
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self._items: list[bytes | Raw] = []
        self._room = self._most = max(1, GATHERED_BYTES // self._row.size)

    def __len__(self) -> int:
        return len(self._items)

    def add_sample(self, node: str, d: Any, x: Any, tick: int | None, sample_id: SampleId | None) -> bool:
        """True when it is time to `take`."""
        kind, items = type(x), self._items
        if (
            sample_id is None
            and (kind is list or kind is tuple or kind is np.ndarray)
            and (self._one_target or d is None)
        ):
            try:
                values = x.tolist() if kind is np.ndarray else x
                label = math.nan if d is None else d
                items.append(self._pack(self._numbers[node], NO_TICK if tick is None else tick, label, *values))
                return len(items) >= self._room
            except KeyError:
                if self._number(node):
                    return self.add_sample(node, d, x, tick, None)
            except (struct.error, TypeError):
                pass
        return self._add_text(Raw(self._json(Sample(node, x, d, tick, sample_id))))

    def add_reference(self, reference: dict[str, Any]) -> bool:
        return self._add_text(_ReferenceText(self._encode(reference)))

    def take(self) -> Iterator[Message]:
        """All so far, in their order. For one thread at a time."""
        taken = self._items[:]
        del self._items[: len(taken)]
        self._room = self._most
        texts: list[Any] = []
        for kind, alike in groupby(taken, type):
            run: list[Any] = list(alike)
            if kind is Raw or (kind is bytes and len(run) < FRAME_ROWS):
                texts += run if kind is Raw else map(self._as_text, run)
                continue
            yield from json_messages("samples", texts)
            yield from [self._frame(run)] if kind is bytes else json_messages("references", run)
            texts = []
        yield from json_messages("samples", texts)

    def _number(self, node: Any) -> bool:
        """Give a node a number, if a frame can carry its name."""
        names = self._names
        if (
            not (isinstance(node, str) and node.isprintable() and len(node) <= MAX_NAME_LENGTH)
            or len(names) > MAX_NAMES
        ):
            return False
        first = len(names)
        names.append(node)
        self._numbers[node] = names.index(node, first)  # another thread may have appended meanwhile
        return True

    def _add_text(self, text: bytes | Raw) -> bool:
        if len(text) > MAX_MESSAGE_BYTES // 2:  # the server would close the socket on it, and on the samples behind it
            raise TooLarge(f"one sample takes {len(text):,} bytes; send arrays of many with send_rounds")
        self._items.append(text)
        self._room -= len(text) // self._row.size
        return len(self._items) >= self._room

    def _json(self, sample: Sample) -> bytes:
        if isinstance(sample.d, float | np.floating) and math.isinf(sample.d):  # null would mean unlabelled
            sample.d = str(sample.d)  # type: ignore[assignment]
        return self._encode(sample)

    def _as_text(self, row: bytes) -> bytes:
        node, tick, d, *x = self._row.unpack(row)
        return self._json(Sample(self._names[node], tuple(x), None if d != d else d, None if tick == NO_TICK else tick))

    def _frame(self, run: list[bytes]) -> Message:
        rows = np.frombuffer(b"".join(run), self._columns)
        d = rows["d"] if self._one_target else rows["d"][:, :0]
        used, node = np.unique(rows["node"], return_inverse=True)
        names = [self._names[number] for number in used.tolist()]
        return Message(encode_frame(Samples(names, node, rows["x"], d, rows["tick"])), len(rows))
