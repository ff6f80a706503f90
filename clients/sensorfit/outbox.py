"""A stream's messages from `send` to ack: sizing, sequence numbers and resends, without I/O."""

import threading
import time
import uuid
from collections import deque
from typing import Any, NamedTuple

import msgspec

from sensorfit.batches import Message, numbered, split_frame
from sensorfit.protocol.errors import Conflict, OutOfOrder, SensorfitError
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from sensorfit.protocol.messages import Rejection
from sensorfit.protocol.specs.base import Layout
from sensorfit.singles import Singles

MAX_BYTES = 8 * 2**20
MAX_MESSAGES = 1024
"""When this much is not yet acked, `send` waits."""
MAX_REJECTIONS = 1000

LEAST_BYTES = 2**14
MESSAGE_SECONDS = 0.5
"""A message is as large as the link carries in this time, so that one that is often cut still gets some through."""
MESSAGES_IN_FLIGHT = 8
"""Of that size."""


class _Reply(msgspec.Struct, gc=False):
    accepted: int = 0
    rejected: tuple[Rejection, ...] = ()
    duplicate: bool = False
    error: dict[str, Any] | None = None


class _Departure(NamedTuple):
    time: float
    delivered: int  # bytes that had been acked by then


_decode = msgspec.json.Decoder(_Reply).decode


class Outbox:
    """Samples may be added from other threads than the one that sends them."""

    def __init__(self, layout: Layout, producer: str | None = None, first_seq: int = 1) -> None:
        self.producer = producer or uuid.uuid4().hex
        self.singles = Singles(layout)
        self.accepted = self.duplicates = self.rejected_count = self.answered = 0
        self.rejected: list[Rejection] = []
        self.message_bytes = LEAST_BYTES
        self._named = producer is not None  # then the caller counts the messages, so none may be split
        self._lock = threading.Lock()
        self._waiting: deque[Message] = deque()
        self._numbered: deque[Message] = deque()  # these went out at least once, and stay as they are
        self._departures: deque[_Departure] = deque()  # of those that went out on this connection
        self._seq = first_seq  # of the oldest message
        self._in_doubt = 0  # how many went out on an earlier connection, and may have been stored
        self._sealed = self._bytes = self._bytes_in_flight = self._delivered = 0

    @property
    def added(self) -> int:
        with self._lock:
            return self._sealed + len(self.singles)

    @property
    def full(self) -> bool:
        return self._bytes >= MAX_BYTES or len(self._waiting) + len(self._numbered) >= MAX_MESSAGES

    def add(self, *messages: Message) -> None:
        """Queue the singles so far, and then these."""
        with self._lock:
            self._queue(*self.singles.take(), *messages)

    def next_message(self) -> bytes | None:
        """The next message to write to the socket, if there is one and the link has room."""
        with self._lock:
            sent = len(self._departures)
            if not self._named and self._bytes_in_flight >= MESSAGES_IN_FLIGHT * self.message_bytes:
                return None  # the rest is cut later, when more is known of the link
            if sent == len(self._numbered):
                if not self._waiting and sent < 2:  # with more in flight, an ack is about to come: let singles gather
                    self._queue(*self.singles.take())
                if not self._waiting:
                    return None
                self._numbered.append(self._sized(self._waiting.popleft()))
            body = self._numbered[sent].body
            self._departures.append(_Departure(time.monotonic(), self._delivered))
            self._bytes_in_flight += len(body)
        return numbered(body, self.producer, self._seq + sent)

    def take_reply(self, text: str | bytes) -> None:
        """Retire the oldest message, or raise the error that it got. After a retryable one, `rewind`."""
        reply = _decode(text)
        if reply.error is not None:
            raise self._explain(SensorfitError.from_body(reply.error))
        with self._lock:
            body, size = self._numbered.popleft()
            self._bytes -= len(body)
        self._bytes_in_flight -= len(body)
        self._seq += 1
        self._in_doubt = max(0, self._in_doubt - 1)
        self._measure(self._departures.popleft(), len(body))
        self.accepted += reply.accepted
        self.duplicates += reply.accepted if reply.duplicate else 0
        self.rejected_count += len(reply.rejected)
        kept = reply.rejected[: MAX_REJECTIONS - len(self.rejected)]
        self.rejected += [Rejection(self.answered + rejection.index, rejection.reason) for rejection in kept]
        self.answered += size

    def rewind(self) -> None:
        """The connection is gone: whatever was not acked goes out again."""
        self._in_doubt, self._bytes_in_flight = max(self._in_doubt, len(self._departures)), 0
        self._departures.clear()

    def _queue(self, *messages: Message) -> None:
        self._waiting += messages
        for body, size in messages:
            self._bytes += len(body)
            self._sealed += size

    def _sized(self, message: Message) -> Message:
        if self._named or len(message.body) <= 2 * self.message_bytes:
            return message
        parts = split_frame(message, self.message_bytes)
        self._bytes += sum(len(part.body) for part in parts) - len(message.body)
        self._waiting.extendleft(parts[1:])
        return parts[0]

    def _measure(self, departure: _Departure, size: int) -> None:
        """Follow the delivery rate: the bytes that were acked while this message was on its way."""
        self._delivered += size
        seconds = max(time.monotonic() - departure.time, 1e-6)
        suited = int((self._delivered - departure.delivered) / seconds * MESSAGE_SECONDS)
        if suited > self.message_bytes:  # a short burst says little, so growth is by steps
            self.message_bytes = max(self.message_bytes, min(suited, 4 * size, MAX_MESSAGE_BYTES))
        elif seconds > 2 * MESSAGE_SECONDS:  # a quick ack shows only that there was little to send
            self.message_bytes = max(suited, LEAST_BYTES)

    def _explain(self, error: SensorfitError) -> SensorfitError:
        if not isinstance(error, OutOfOrder):
            return error
        # The oldest message follows an acked one, so the server has forgotten this producer.
        if self._named or self._in_doubt or error.details["expected"] != 1:
            return Conflict(f"{error}. The network was replaced or restored, or forgot a producer that was long silent")
        self.producer, self._seq = uuid.uuid4().hex, 1
        self._departures.clear()
        return error
