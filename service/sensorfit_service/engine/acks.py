"""What each message of a group is told, and the receipts that let a resend be told the same."""

from collections.abc import Mapping, Sequence

import msgspec
import xxhash

from sensorfit.protocol.decoding import Head
from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.messages import Ack, Rejection
from sensorfit_service.engine.entries import Admitted
from sensorfit_service.engine.producers import DIGEST_BITS, GIVEN_UP, REASONS_PER_MESSAGE, Producers

Answer = Ack | SensorfitError
"""An error carries the message's `seq` among its details."""

Messages = Sequence[Head | SensorfitError]


class Acks:
    """Checks the messages' numbers, and writes the receipts of the new ones into the entry.

    `earlier` are the receipts of an entry that is about to be recorded.
    """

    def __init__(
        self,
        producers: Producers,
        entry: Admitted,
        messages: Messages,
        digests: list[int],
        earlier: Mapping[str, Sequence[int]],
    ) -> None:
        self._producers, self._entry, self._messages, self._earlier = producers, entry, messages, earlier
        self._answers: list[Answer] = []
        self._rejections: dict[int, list[Rejection]] = {}
        self._resent: dict[int, tuple[str, int, int]] = {}  # by message: producer, seq and receipt
        self.not_new: set[int] = set()
        self.with_references: list[tuple[int, Head]] = []
        """The new messages that have any."""
        answers, receipts, expected = self._answers, entry.receipts, dict[str, int]()
        for message, digest in zip(messages, digests, strict=True):
            if not isinstance(message, Head):
                self.not_new.add(len(answers))
                answers.append(message)
                continue
            producer, seq = message.producer, message.seq
            answer: Answer = Ack(seq, message.size)
            if message.references:
                digest ^= xxhash.xxh32_intdigest(msgspec.msgpack.encode(message.references))
                answer = Ack(seq, message.size + len(message.references))
            if producer is not None and seq is not None:
                if expected.get(producer) == seq:
                    receipts[producer].append(digest)
                    expected[producer] = seq + 1
                else:
                    answer = self._checked(producer, seq, digest, answer)
                    if producer in receipts:
                        expected[producer] = self._first_seq(producer) + len(receipts[producer])
            if message.references and len(answers) not in self.not_new:
                self.with_references.append((len(answers), message))
            answers.append(answer)

    def _first_seq(self, producer: str) -> int:
        """That of the producer's first receipt in the entry."""
        return self._producers.last_seq(producer) + len(self._earlier.get(producer, ())) + 1

    def _checked(self, producer: str, seq: int, digest: int, ack: Answer) -> Answer:
        entry, index = self._entry, len(self._answers)
        pending = [*self._earlier.get(producer, ()), *entry.receipts.get(producer, ())]
        try:
            receipt = self._producers.receipt(producer, seq, digest, pending)
        except SensorfitError as error:
            error.details["seq"] = seq
            self.not_new.add(index)
            return error.with_traceback(None)
        if receipt is None:
            entry.receipts.setdefault(producer, []).append(digest)
        elif receipt >= GIVEN_UP and (producer, seq, digest) not in entry.retaken:
            entry.retaken.append((producer, seq, digest))
        else:
            self.not_new.add(index)
            self._resent[index] = producer, seq, receipt
        return ack

    def reject(self, message: int, index: int, reason: str) -> None:
        self._rejections.setdefault(message, []).append(Rejection(index, reason))

    def finish(self) -> list[Answer]:
        """Put the rejections into the acks and receipts, and give each resend those of its first ack."""
        entry, here = self._entry, {}
        for index, rejections in self._rejections.items():
            message, ack = self._messages[index], self._answers[index]
            assert isinstance(message, Head) and isinstance(ack, Ack)
            ack.accepted, ack.rejected = ack.accepted - len(rejections), rejections
            if (producer := message.producer) is None or (seq := message.seq) is None:
                continue
            here[producer, seq], count = rejections, len(rejections) << DIGEST_BITS
            entry.reasons.append((producer, seq, [(one.index, one.reason) for one in rejections[:REASONS_PER_MESSAGE]]))
            if (place := seq - self._first_seq(producer)) >= 0:
                entry.receipts[producer][place] |= count
            else:
                entry.retaken = [(*each[:2], each[2] | count * (each[:2] == (producer, seq))) for each in entry.retaken]
        for index, (producer, seq, receipt) in self._resent.items():
            ack = self._answers[index]
            assert isinstance(ack, Ack)
            count, ack.duplicate = len(here.get((producer, seq), ())) or receipt % GIVEN_UP >> DIGEST_BITS, True
            if count:
                ack.accepted -= count
                stored = self._producers.reasons(producer, seq)
                ack.rejected = here.get((producer, seq)) or [Rejection(*each) for each in stored]
        return self._answers
