"""What each producer has sent, so that a resend is applied once and gets the first ack, and a reused number is caught.

A message's receipt is 64 bits: how many of its samples were rejected, and below that a 32-bit digest of them all.
"""

from array import array
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sensorfit.protocol.errors import OutOfOrder, SeqReused
from sensorfit_kernels.estimator import Arrays

MAX_PRODUCERS = 100_000
"""Past this, the producer that has been silent longest is forgotten."""
MAX_RECEIPTS = 2**20
"""Past this, the producers with the most receipts lose their oldest."""
MAX_REASONS = 2**16
"""Past this, the oldest messages keep only their count of rejections."""
REASONS_PER_MESSAGE = 1000

DIGEST_BITS = 32
_DIGEST = 2**DIGEST_BITS - 1
_ANY_DIGEST = 0
GIVEN_UP = (2**31 - 1) << DIGEST_BITS
"""Marks the receipt of a message that was stored and then skipped."""

Reasons = list[tuple[int, str]]


class Producers:
    def __init__(self) -> None:
        # By name, least recently heard first: the last seq, and the receipts of the latest messages.
        self._heard: OrderedDict[str, tuple[int, array[int]]] = OrderedDict()
        self._reasons: OrderedDict[tuple[str, int], Reasons] = OrderedDict()
        self._receipt_count = self._reason_count = 0

    def __len__(self) -> int:
        return len(self._heard)

    def has_room(self, count: int) -> bool:
        return len(self._heard) + count <= MAX_PRODUCERS

    def last_seq(self, producer: str) -> int:
        return self._heard.get(producer, (0,))[0]

    def receipt(self, producer: str, seq: int, digest: int, pending: Sequence[int]) -> int | None:
        """None for the next message, and for a resend its receipt. `pending` are those about to be stored."""
        stored, receipts = self._heard.get(producer, (0, ()))
        expected = stored + len(pending) + 1
        if seq == expected:
            return None
        if seq > expected:
            why = f"expected seq {expected}" if expected > 1 else "it is not known here, so its seq starts at 1"
            raise OutOfOrder(f"producer {producer!r} sent seq {seq}, but {why}", expected=expected)
        way_out = "a sender that starts again from 1 needs a new producer name"
        if seq <= stored - len(receipts):
            raise SeqReused(
                f"producer {producer!r} used seq {seq} too long ago to compare; {way_out}", expected=expected
            )
        receipt = pending[seq - stored - 1] if seq > stored else receipts[seq - stored - 1]
        if receipt & _DIGEST not in (digest, _ANY_DIGEST):
            raise SeqReused(
                f"producer {producer!r} already used seq {seq} for other samples; {way_out}", expected=expected
            )
        return receipt

    def reasons(self, producer: str, seq: int) -> Reasons:
        return self._reasons.get((producer, seq), [])

    def record(
        self,
        receipts: Mapping[str, Sequence[int]],
        reasons: Sequence[tuple[str, int, Reasons]] = (),
        retaken: Sequence[tuple[str, int, int]] = (),
    ) -> None:
        for producer, seq, receipt in retaken:
            stored, kept = self._heard[producer]
            kept[seq - stored - 1] = receipt
        for producer, new in receipts.items():
            stored, kept = self._heard.pop(producer) if producer in self._heard else (0, array("q"))
            kept.extend(new)
            self._heard[producer] = stored + len(new), kept
            self._receipt_count += len(new)
        for producer, seq, rejections in reasons:
            self._reason_count += len(rejections) - len(self._reasons.pop((producer, seq), ()))
            self._reasons[producer, seq] = rejections
        while self._reason_count > MAX_REASONS:
            self._reason_count -= len(self._reasons.popitem(last=False)[1])
        while len(self._heard) > MAX_PRODUCERS:
            self._receipt_count -= len(self._heard.popitem(last=False)[1][1])
        if self._receipt_count > MAX_RECEIPTS:
            lengths = np.array([len(kept) for _, kept in self._heard.values()])
            keep = MAX_RECEIPTS
            while (total := int(np.minimum(lengths, keep).sum())) > MAX_RECEIPTS * 3 // 4:
                keep = keep * 3 // 4
            for _, kept in self._heard.values():
                del kept[:-keep]
            self._receipt_count = total

    def forget_digests(self) -> None:
        """Samples are digested in the network's layout, so once that changes a resend is taken on trust."""
        for _, kept in self._heard.values():
            np.frombuffer(kept, np.int64)[:] &= ~_DIGEST

    def state(self) -> tuple[Any, Arrays]:
        fields = {
            "heard": [(producer, stored, len(kept)) for producer, (stored, kept) in self._heard.items()],
            "reasons": [(*key, rejections) for key, rejections in self._reasons.items()],
        }
        return fields, {"receipts": np.frombuffer(b"".join(kept for _, kept in self._heard.values()), np.int64)}

    def load(self, fields: Any, arrays: Arrays) -> None:
        for producer, stored, count in fields["heard"]:
            kept = arrays["receipts"][self._receipt_count : self._receipt_count + count]
            self._heard[producer] = int(stored), array("q", kept.astype(np.int64).tobytes())
            self._receipt_count += len(kept)
        self.record({}, fields["reasons"])
