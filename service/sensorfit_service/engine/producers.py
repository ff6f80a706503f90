"""What each producer has sent, so that a resend is applied once and a reused number is caught."""

from array import array
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sensorfit.protocol.errors import OutOfOrder, SeqReused
from sensorfit_kernels.estimator import Arrays

MAX_PRODUCERS = 100_000
"""Past this, the producer that has been silent longest is forgotten."""
MAX_DIGESTS = 2**20
"""Past this, the producers with the most digests lose their oldest."""


class Producers:
    def __init__(self) -> None:
        # By name, least recently heard first: the last seq, and a 32-bit digest of each of the latest messages.
        self._heard: OrderedDict[str, tuple[int, array[int]]] = OrderedDict()
        self._digests = 0

    def __len__(self) -> int:
        return len(self._heard)

    def has_room(self, count: int) -> bool:
        return len(self._heard) + count <= MAX_PRODUCERS

    def last_seq(self, producer: str) -> int:
        return self._heard.get(producer, (0,))[0]

    def is_new(self, producer: str, seq: int, digest: int, pending: Sequence[int]) -> bool:
        """True for the next message and False for a resend. `pending` are the digests of those about to be stored."""
        stored, digests = self._heard.get(producer, (0, ()))
        expected = stored + len(pending) + 1
        if seq == expected:
            return True
        if seq > expected:
            why = f"expected seq {expected}" if expected > 1 else "it is not known here, so its seq starts at 1"
            raise OutOfOrder(f"producer {producer!r} sent seq {seq}, but {why}", expected=expected)
        way_out = "a sender that starts again from 1 needs a new producer name"
        if seq <= stored - len(digests):
            raise SeqReused(
                f"producer {producer!r} used seq {seq} too long ago to compare; {way_out}", expected=expected
            )
        if digest != (pending[seq - stored - 1] if seq > stored else digests[seq - stored - 1]):
            raise SeqReused(
                f"producer {producer!r} already used seq {seq} for other samples; {way_out}", expected=expected
            )
        return False

    def record(self, receipts: Mapping[str, Sequence[int]]) -> None:
        for producer, new in receipts.items():
            stored, digests = self._heard.pop(producer, (0, array("I")))
            digests.extend(new)
            self._heard[producer] = stored + len(new), digests
            self._digests += len(new)
        while len(self._heard) > MAX_PRODUCERS:
            self._digests -= len(self._heard.popitem(last=False)[1][1])
        if self._digests > MAX_DIGESTS:
            lengths = np.array([len(digests) for _, digests in self._heard.values()])
            keep = MAX_DIGESTS
            while (total := int(np.minimum(lengths, keep).sum())) > MAX_DIGESTS * 3 // 4:
                keep = keep * 3 // 4
            for _, digests in self._heard.values():
                del digests[:-keep]
            self._digests = total

    def state(self) -> tuple[list[Any], Arrays]:
        listing = [(producer, stored, len(digests)) for producer, (stored, digests) in self._heard.items()]
        return listing, {"digests": np.frombuffer(b"".join(digests for _, digests in self._heard.values()), np.uint32)}

    def load(self, listing: list[Any], arrays: Arrays) -> None:
        for producer, stored, count in listing:
            digests = arrays["digests"][self._digests : self._digests + count]
            self._heard[producer] = stored, array("I", digests.tobytes())
            self._digests += count
