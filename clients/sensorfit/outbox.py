"""A stream's messages from `send` to ack: batching, sequence numbers and resends, without I/O."""

import math
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sensorfit.protocol.errors import BadMessage, Conflict, OutOfOrder, SensorfitError, TooLarge
from sensorfit.protocol.frames import MAGIC, renumber_frame
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from sensorfit.protocol.messages import Rejection, Sample

BATCH_BYTES = 2**17
"""Single samples that pile up while the socket is busy go together, in messages of about this size."""
MAX_BYTES = 8 * 2**20
MAX_MESSAGES = 1024
"""When this much is not yet acked, `send` waits."""
MAX_REJECTIONS = 1000

_FLOATS = (float, np.floating)


class _Reply(msgspec.Struct, gc=False):
    accepted: int = 0
    rejected: tuple[Rejection, ...] = ()
    duplicate: bool = False
    error: dict[str, Any] | None = None


class _Message(NamedTuple):
    body: bytes  # a frame, or JSON samples with commas between them
    first: int  # its first sample's place in the stream
    size: int


def encoder(names: Iterable[str] = ()) -> Callable[[Any], bytes]:
    """To JSON, also from NumPy's and pandas's types. A pandas row with any of these column names goes by name."""
    known = frozenset(names)

    def plain(value: Any) -> Any:
        if hasattr(value, "keys") and (not hasattr(value, "tolist") or not known.isdisjoint(value.keys())):
            return dict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Sequence):
            return list(value)
        raise BadMessage(f"{type(value).__name__!r} cannot be sent; give numbers, lists, dicts or arrays")

    return msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


encode = encoder()
_decode = msgspec.json.Decoder(_Reply).decode


class Outbox:
    """Samples may be added from other threads than the one that sends them."""

    def __init__(self, producer: str | None = None, first_seq: int = 1, names: Iterable[str] = ()) -> None:
        self._encode = encoder(names)
        self.producer = producer or uuid.uuid4().hex
        self.accepted = self.duplicates = self.rejected_count = 0
        self.rejected: list[Rejection] = []
        self.added = self.answered = 0
        """Samples so far."""
        self._named = producer is not None
        self._lock = threading.Lock()
        self._loose: list[bytes] = []
        self._loose_bytes = self._bytes = 0
        self._messages: deque[_Message] = deque()
        self._seq = first_seq  # of the oldest message
        self._sent = 0  # how many messages went out on this connection
        self._in_doubt = 0  # how many went out on an earlier one, and may have been stored

    @property
    def full(self) -> bool:
        return self._bytes >= MAX_BYTES or len(self._messages) >= MAX_MESSAGES

    @property
    def in_flight(self) -> int:
        return self._sent

    def add_sample(self, node: str, x: Any, d: Any, tick: int | None, sample_id: int | str | None) -> None:
        if isinstance(d, _FLOATS) and math.isinf(d):  # JSON would make it null, which means unlabelled
            d = str(d)
        text = self._encode(Sample(node, x, d, tick, sample_id))
        if len(text) > MAX_MESSAGE_BYTES // 2:  # the server would close the socket on it, and on the samples behind it
            raise TooLarge(f"one sample takes {len(text):,} bytes; send arrays of many with send_rounds")
        with self._lock:
            self._loose.append(text)
            self._loose_bytes += len(text)
            self.added += 1
            if self._loose_bytes >= BATCH_BYTES:
                self._seal()

    def add_frame(self, frame: bytes, samples: int) -> None:
        with self._lock:
            self._seal()
            self._messages.append(_Message(frame, self.added, samples))
            self._bytes += len(frame)
            self.added += samples

    def next_message(self) -> bytes | None:
        """The next message to write to the socket, if there is one."""
        with self._lock:
            if self._sent == len(self._messages) < 2:  # with more in flight, an ack is about to come: let it fill
                self._seal()
            if self._sent == len(self._messages):
                return None
            body, seq = self._messages[self._sent].body, self._seq + self._sent
            self._sent += 1
        if body.startswith(MAGIC):
            return renumber_frame(body, self.producer, seq)
        return b'{"producer":%b,"seq":%d,"samples":[%b]}' % (encode(self.producer), seq, body)

    def take_reply(self, text: str | bytes) -> None:
        """Retire the oldest message, or raise the error that it got. After a retryable one, `rewind`."""
        reply = _decode(text)
        if reply.error is not None:
            raise self._explain(SensorfitError.from_body(reply.error))
        with self._lock:
            message = self._messages.popleft()
            self._bytes -= len(message.body)
            self._seq += 1
            self._sent -= 1
            self._in_doubt = max(0, self._in_doubt - 1)
        self.accepted += reply.accepted
        self.duplicates += reply.accepted if reply.duplicate else 0
        self.rejected_count += len(reply.rejected)
        kept = reply.rejected[: MAX_REJECTIONS - len(self.rejected)]
        self.rejected += [Rejection(message.first + rejection.index, rejection.reason) for rejection in kept]
        self.answered += message.size

    def rewind(self) -> None:
        """The connection is gone: whatever was not acked goes out again."""
        self._in_doubt, self._sent = max(self._in_doubt, self._sent), 0

    def _explain(self, error: SensorfitError) -> SensorfitError:
        if not isinstance(error, OutOfOrder):
            return error
        # The oldest message follows an acked one, so the server has forgotten this producer.
        if self._named or self._in_doubt or error.details["expected"] != 1:
            return Conflict(f"{error}. The network was replaced or restored, or forgot a producer that was long silent")
        self.producer, self._seq, self._sent = uuid.uuid4().hex, 1, 0
        return error

    def _seal(self) -> None:
        if self._loose:
            body = b",".join(self._loose)
            self._messages.append(_Message(body, self.added - len(self._loose), len(self._loose)))
            self._bytes += len(body)
            self._loose, self._loose_bytes = [], 0
