"""Sending a recording to a network: each row once, however often the sending is started."""

import time
import uuid
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import xxhash

from sensorfit.blocking import Network
from sensorfit.tables.account import Account, Progress
from sensorfit.tables.ledger import Ledger, Prints, fingerprints
from sensorfit.tables.recording import Recording
from sensorfit.tables.spool import Rows

_BEAT_SECONDS = 0.02
"""A paced replay sends what falls in each such stretch as one message."""


def replay(
    recording: Recording, network: Network, ledger: Ledger, speed: float | None, again: bool, progress: Progress
) -> Account:
    """With a `speed`, at that multiple of the recorded pace. With `again`, whether or not rows were sent before."""
    producer, earlier = (f"send-{uuid.uuid4().hex}", {}) if again else _resume(recording, network, ledger, speed)
    stored = network.last_seq(producer)
    ticks_per_second = speed * recording.ticks_per_second if speed and recording.ticks_per_second else None
    account, done, origin = Account("sent"), 0, None
    with network.stream(producer, first_seq=stored + 1) as stream:
        for seq, (rows, prints) in enumerate(_messages(recording, ledger, earlier, ticks_per_second), 1):
            ledger.note(producer, seq, rows, prints)
            if seq > stored:
                if ticks_per_second:
                    due = int(rows["tick"][-1]) / ticks_per_second
                    origin = time.monotonic() - due if origin is None else origin
                    time.sleep(max(0.0, origin + due - time.monotonic()))
                stream.send_samples(recording.samples(rows))
                account.rows += len(rows)
            done += len(rows)
            progress("Sending", done, recording.spool.rows)
    account.skip("the network has them already (--again sends them anyway)", recording.spool.rows - account.rows)
    account.reject(stream.rejected_count, stream.rejected)
    return account


def _resume(recording: Recording, network: Network, ledger: Ledger, speed: float | None) -> tuple[str, dict[str, int]]:
    """This run's producer, and how far the earlier ones got.

    The name follows from all that decides the messages. So the same command goes on under the same name, even on
    another machine, and whatever a killed run still has in flight arrives as a duplicate.
    """
    content = xxhash.xxh3_128(repr((speed, recording.nodes)).encode())
    for rows in recording.windows():
        content.update(len(rows).to_bytes(8) + rows.tobytes())

    def name(last_seqs: list[tuple[str, int]]) -> str:
        return f"send-{xxhash.xxh3_128_hexdigest(repr((content.hexdigest(), sorted(last_seqs))).encode())}"

    producers = ledger.producers(*recording.spool.span())
    earlier = [(producer, seq) for producer in producers if (seq := network.last_seq(producer))]
    if earlier and name(earlier[:-1]) == earlier[-1][0]:
        earlier.pop()
    return name(earlier), dict(earlier)


def _messages(
    recording: Recording, ledger: Ledger, earlier: dict[str, int], ticks_per_second: float | None
) -> Iterator[tuple[Rows, Prints]]:
    for rows, prints in fingerprints(recording):
        if (sent := ledger.sent(rows, prints, earlier)).any():
            rows, prints = rows[~sent], prints[~sent]
        beats = rows["tick"] // (ticks_per_second * _BEAT_SECONDS) if ticks_per_second else np.zeros(0)
        for first, stop in pairwise([0, *(np.flatnonzero(np.diff(beats)) + 1).tolist(), len(rows)]):
            for part in recording.messages(rows[first:stop]):
                yield rows[first:stop][part], prints[first:stop][part]
