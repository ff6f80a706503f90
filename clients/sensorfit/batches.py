"""Arrays cut into binary frames."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensorfit.protocol.errors import BadMessage
from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_SAMPLES, MAX_MESSAGE_VALUES
from sensorfit.protocol.samples import NO_TICK, Samples

FRAME_BYTES = 2**20
"""Large enough that a frame's own costs vanish, and small enough to stay in the processor's cache."""

Frames = Iterator[tuple[bytes, int]]
"""Each with its count of samples."""


def frames_of_samples(samples: Samples) -> Frames:
    """One frame, or as few as the limits of a message allow."""
    count = len(samples)
    values = count * (samples.x.shape[1] + samples.d.shape[1])
    if count <= MAX_MESSAGE_SAMPLES and values <= MAX_MESSAGE_VALUES:
        frame = encode_frame(samples)
        if len(frame) <= MAX_MESSAGE_BYTES - 2048 or count == 1:  # the producer's name is still to come
            yield frame, count
            return
    yield from frames_of_samples(samples[: count // 2])
    yield from frames_of_samples(samples[count // 2 :])


def _floats(values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values)
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)


class DenseRounds:
    """Turns a stream's dense arrays into samples, and keeps their rounds apart where nodes are missing."""

    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._rounds = 0
        self._gaps = False  # from the first missing sample on, only ticks can say which samples belong together

    def frames(self, d: ArrayLike | None, x: ArrayLike, ticks: ArrayLike | None, nodes: Sequence[str]) -> Frames:
        x = _floats(x)
        if x.ndim != 3 or x.shape[1] != len(nodes):
            raise BadMessage(f"x has shape {x.shape}, expected (rounds, {len(nodes)} nodes, values)")
        rounds, count, width = x.shape
        targets = self._targets(d, x)
        absent = np.isnan(targets[:, :, 0]) if self._labelled and d is not None else np.zeros((rounds, 1), bool)
        self._gaps |= bool(absent.any())
        if ticks is not None:
            tick = np.asarray(ticks)
            if tick.shape != (rounds,) or tick.dtype.kind not in "iu":
                raise BadMessage(f"ticks has shape {tick.shape} and type {tick.dtype}, expected {rounds} integers")
        else:
            tick = np.arange(self._rounds, self._rounds + rounds) if self._gaps else np.full(rounds, NO_TICK)
        self._rounds += rounds

        step = max(1, FRAME_BYTES // max(1, x[:1].nbytes + 20 * count))
        for first in range(0, rounds, step):
            part = slice(first, first + step)
            rows = len(x[part]) * count
            columns = [
                np.tile(np.arange(count), len(x[part])),
                x[part].reshape(rows, width),
                targets[part].reshape(rows, targets.shape[2]),
                np.repeat(tick[part], count),
            ]
            if absent[part].any():
                columns = [column[~absent[part].ravel()] for column in columns]
            if len(columns[0]):
                yield from frames_of_samples(Samples(nodes, *columns))

    def _targets(self, d: ArrayLike | None, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """`d` as (rounds, nodes, targets)."""
        rounds, nodes, _ = x.shape
        if d is None:
            return np.empty((rounds, nodes, 0), x.dtype)
        given = _floats(d)
        targets = given
        if given.ndim == 2:
            targets = given[:, :, None] if self._labelled else np.repeat(given[:, None], nodes, axis=1)
        if targets.ndim != 3 or targets.shape[:2] != (rounds, nodes):
            expected = f"({rounds}, {nodes})" if self._labelled else f"({rounds}, references) or one such for each node"
            raise BadMessage(f"d has shape {given.shape}, expected {expected}")
        return targets
