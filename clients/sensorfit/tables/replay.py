"""Sending a recording to a network: each row once, however often the sending is started."""

import math
import time
import uuid
from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import xxhash
from msgspec.structs import replace

from sensorfit.blocking import Network, Stream
from sensorfit.protocol.messages import Reference
from sensorfit.tables.account import Account, Progress, counted
from sensorfit.tables.fingerprints import Fingerprints, Prints, node_prints
from sensorfit.tables.ledger import Ledger
from sensorfit.tables.recording import Recording
from sensorfit.tables.spool import Rows
from sensorfit.tables.turns import Turn
from sensorfit.tables.unfinished import Unfinished
from sensorfit.tables.upgrades import sent_as_means

MESSAGE_BYTES = 2**15
"""Two seconds of a poor link. It is fixed, so that the same files make the same messages on any machine."""
_BEAT_SECONDS = 0.02
"""A paced replay sends what falls in each such stretch as one message."""
_SETTLE_SECONDS = 0.5
_FOLLOWING = "send-more-"


class Replay:
    """With a `speed`, at that multiple of the recorded pace."""

    def __init__(self, recording: Recording, network: Network, ledger: Ledger, speed: float | None) -> None:
        self._recording, self._network, self._ledger, self._speed = recording, network, ledger, speed
        self._ticks_per_second = speed * recording.ticks_per_second if speed and recording.ticks_per_second else None
        self._origin: float | None = None
        self._references = deque[Reference]()
        self._account, self._references_sent = Account("sent"), 0

    def run(self, again: bool, progress: Progress) -> Account:
        """With `again`, whether or not rows were sent before."""
        recording, account = self._recording, self._account
        turn = Turn(self._ledger, recording.nodes, recording.spool.span())
        with turn.taken(lambda: progress("Waiting for another send", 0, 1)):
            self._nodes = node_prints(recording.nodes, self._network.producer(_FOLLOWING).get("resets", {}))
            earlier = {} if again else self._earlier(turn.after_a_break)
            producer, seq, stored = self._producer(turn, earlier, again)
            with self._network.stream(producer, first_seq=stored + 1) as stream:
                for messages, done in self._windows(earlier):
                    self._ledger.note(producer, seq, messages)
                    for rows, _ in messages[max(0, stored + 1 - seq) :]:
                        self._send(rows, stream)
                    seq += len(messages)
                    self._send_references(math.inf, stream)
                    progress("Sending", done, recording.spool.rows)
        account.skip("the network has them already (--again sends them anyway)", recording.spool.rows - account.rows)
        if self._references_sent:
            account.notes.append(f"{counted(self._references_sent, 'reference value')} sent, replacing any before")
        account.reject(stream.rejected_count, stream.rejected)
        return account

    def _earlier(self, unsettled: bool) -> dict[str, int]:
        """How far the producers got that may have sent some of these rows."""
        first, last = self._recording.spool.span()
        margin = self._recording.references.length if self._recording.references else 0
        producers = self._ledger.producers(first - margin, last + margin)
        before, seqs = None, {producer: self._network.last_seq(producer) for producer in producers}
        while unsettled and seqs != before:
            time.sleep(_SETTLE_SECONDS)
            before, seqs = seqs, {producer: self._network.last_seq(producer) for producer in producers}
        for producer in producers:
            if not seqs[producer]:
                self._ledger.prune(self._network.name, producer)
                del seqs[producer]
        self._ledger.adopt(seqs)
        return seqs

    def _producer(self, turn: Turn, earlier: dict[str, int], again: bool) -> tuple[str, int, int]:
        """This run's name, the seq of its first message, and the last seq that the server has under that name.

        A first sending is named after all that decides its messages, so the same command goes on where it stopped,
        even on another machine. Later ones share a name, so that a run every minute does not add one each time.
        """
        if not again and len(earlier) <= 1 and earlier.keys() <= {name := self._name_by_content()}:
            earlier.clear()
            turn.claim(name)
            return name, 1, self._network.last_seq(name)
        for name, noted in self._ledger.idle_producers(_FOLLOWING).items():
            if turn.claim(name) and self._network.last_seq(name) == noted:
                return name, noted + 1, noted
        turn.claim(name := f"{_FOLLOWING}{uuid.uuid4().hex}")
        return name, 1, 0

    def _name_by_content(self) -> str:
        content = xxhash.xxh3_128(repr((MESSAGE_BYTES, self._speed)).encode() + self._nodes.tobytes())
        for rows in self._recording.windows():
            content.update(len(rows).to_bytes(8) + rows.tobytes())
        return f"send-{content.hexdigest()}"

    def _windows(self, earlier: dict[str, int]) -> Iterator[tuple[list[tuple[Rows, Prints]], int]]:
        """The new rows of each, as messages, and the count of rows so far."""
        recording, ledger, done = self._recording, self._ledger, 0
        unfinished = Unfinished(recording, self._network, ledger, self._account)
        fingerprints = Fingerprints(recording, self._nodes)
        for rows, references in recording.batches():
            for reference in references:  # the network may have other sensors, which stand elsewhere
                self._references.append(
                    replace(reference, nodes=recording.nodes if reference.nodes is None else reference.nodes)
                )
            prints = fingerprints.of(rows)
            span, done = (int(rows["tick"][0]), int(rows["tick"][-1])), done + len(rows)
            sent = ledger.sent(span, prints, earlier)
            if recording.references and earlier:
                sent |= sent_as_means(rows, self._nodes, recording.references, ledger, earlier)
            unfinished.settle(rows, prints, sent, earlier)
            if sent.any():
                rows, prints = rows[~sent], prints[~sent]
            yield list(self._messages(rows, prints)), done

    def _messages(self, rows: Rows, prints: Prints) -> Iterator[tuple[Rows, Prints]]:
        """The rows of one tick stay together, so that a slow link does not part a round."""
        starts = np.flatnonzero(np.diff(rows["tick"])) + 1
        ends = np.diff(starts // max(1, MESSAGE_BYTES // rows.itemsize), prepend=0) > 0
        if self._ticks_per_second:
            ends |= np.diff(rows["tick"] // (self._ticks_per_second * _BEAT_SECONDS))[starts - 1] > 0
        for first, stop in pairwise([0, *starts[ends].tolist(), len(rows)]):
            for part in self._recording.messages(rows[first:stop]):
                yield rows[first:stop][part], prints[first:stop][part]

    def _send(self, rows: Rows, stream: Stream) -> None:
        if self._ticks_per_second:
            due = int(rows["tick"][-1]) / self._ticks_per_second
            self._origin = time.monotonic() - due if self._origin is None else self._origin
            time.sleep(max(0.0, self._origin + due - time.monotonic()))
            self._send_references(int(rows["tick"][0]), stream)
        stream.send_samples(self._recording.samples(rows))
        self._account.rows += len(rows)

    def _send_references(self, tick: float, stream: Stream) -> None:
        """Those that have ended, after their readings. The server passes over one that it has, so none is noted."""
        ended = []
        while self._references and self._references[0].stop <= tick:
            ended.append(self._references.popleft())
        if ended:
            stream.wait()
            self._references_sent += len(ended)
            if rejected := self._network.put_references(ended):
                self._account.notes.append(f"{counted(len(rejected), 'reference value')} rejected: {rejected[0]}")
