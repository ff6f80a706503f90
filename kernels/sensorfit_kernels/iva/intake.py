"""What happens to each sample on arrival: its tick is checked, and it is separated and put into a block."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Floats, Indices
from sensorfit_kernels.iva.matrices import LEAF, Singles, dot
from sensorfit_kernels.jit.compiling import REORDER, kernel

BLOCK = 256
"""Rounds that are learnt from at a time."""

STUCK_AFTER = 32
"""A sample that has been repeated this often is a stuck sensor's, and teaches nothing."""

SENT, CHECKSUM, REPEATS, STUCK_AT, RINGING = TALLY = range(5)
"""The columns of a node's tally: its samples, a checksum of the last one, how often that has been repeated, the
checksum at which it was last stuck, and for how many more samples the filter rings from that."""


class Attendance(NamedTuple):
    """When each node was heard. Every field is (nodes,)."""

    ticks: Indices  # samples that had a tick
    last_tick: Indices
    spacing: Floats  # the usual difference of ticks
    gaps: Indices
    gap_at: Indices  # `ticks` at the last gap
    jump: Indices  # the difference of ticks there
    adrift: Indices  # 1 from a gap until the node shares a round with most others
    last_round: Indices
    missed: Indices  # rounds without this node since it last shared one with most others

    @classmethod
    def zeros(cls, nodes: int) -> Self:
        return cls._make(np.zeros(nodes, np.float64 if name == "spacing" else np.int64) for name in cls._fields)


class Blocks(NamedTuple):
    """Filtered samples, in slots of one block each. A round that a node missed is not usable."""

    x: Floats  # (nodes, slots, BLOCK, channels)
    d: Floats  # (nodes, slots, references, BLOCK)
    usable: Singles  # (nodes, slots, BLOCK), 0 or 1
    trusted: NDArray[np.bool_]  # (nodes, slots), False for a block that is set aside as a whole

    @classmethod
    def zeros(cls, nodes: int, slots: int, channels: int, references: int) -> Self:
        return cls(
            np.zeros((nodes, slots, BLOCK, channels)),
            np.zeros((nodes, slots, references, BLOCK)),
            np.zeros((nodes, slots, BLOCK), np.float32),
            np.zeros((nodes, slots), np.bool_),
        )

    def resized(self, slots: int) -> Self:
        nodes, old, _, channels = self.x.shape
        if slots == old:
            return self
        blocks = self.zeros(nodes, slots, channels, self.d.shape[2])
        for name in self._fields:
            getattr(blocks, name)[:, :old] = getattr(self, name)[:, :slots]
        return blocks


@kernel(**LEAF)
def is_bounded(values: Floats) -> bool:
    """Whether none is NaN or beyond LARGEST_VALUE, in one pass."""
    within = 0
    for i in range(len(values)):
        within += abs(values[i]) <= LARGEST_VALUE
    return within == len(values)


@kernel(**LEAF)
def attend(seen: Attendance, clock: int, starts: Indices, node: Indices, tick: Indices) -> int:
    """Note gaps and absences, and return the new `clock`, which counts rounds.

    A round that holds only nodes whose ticks have jumped is not counted: the others are not to blame for missing it.
    """
    ticks, last_tick, spacing, gaps, gap_at, jump, adrift, last_round, missed = seen
    for r in range(len(tick)):
        if tick[r] == NO_TICK and r + 2 < len(starts) and starts[r + 2] - starts[r] == 2 * len(ticks):
            clock += 1  # all nodes are here, and the next round will say the same of them
            continue
        together = 2 * (starts[r + 1] - starts[r]) > len(ticks)
        counted = together
        for row in range(starts[r], starts[r + 1]):
            k = node[row]
            if tick[r] != NO_TICK:
                step = tick[r] - last_tick[k]
                if ticks[k] > 0 and step != spacing[k]:
                    if step < 0 or step > 1.9 * spacing[k] > 0:
                        gaps[k] += 1
                        gap_at[k], jump[k], adrift[k] = ticks[k], step, 1
                    if spacing[k] == 0:
                        spacing[k] = max(step, 0)
                    elif step > 0:
                        spacing[k] += (min(step, 2 * spacing[k]) - spacing[k]) / 32
                ticks[k] += 1
                last_tick[k] = tick[r]
            counted |= adrift[k] == 0
        for row in range(starts[r], starts[r + 1]):
            k = node[row]
            missed[k] = 0 if together else missed[k] + clock - last_round[k]
            adrift[k] *= not together
            last_round[k] = clock + counted
        clock += counted
    return clock


@kernel(**LEAF)
def share_references(starts: Indices, d: Floats) -> None:
    """Within each round, the first value that was sent for a reference serves the nodes that sent none."""
    for r in range(len(starts) - 1):
        for m in range(d.shape[1]):
            sent = math.nan
            for row in range(starts[r + 1] - 1, starts[r] - 1, -1):
                sent = sent if math.isnan(d[row, m]) else d[row, m]
            for row in range(starts[r], starts[r + 1]):
                d[row, m] = sent if math.isnan(d[row, m]) else d[row, m]


@kernel(**LEAF, fastmath=REORDER)
def gather(
    blocks: Blocks,
    slot: int,
    filled: int,
    tally: Floats,
    settling: float,
    starts: Indices,
    node: Indices,
    raw: Floats,
    x: Floats,
    d: Floats,
) -> None:
    """Append the rounds of `starts` to the block in `slot`, which has `filled` rounds and room for these.

    Samples that are all zero or stuck, as judged before the filter, are not usable. Nor are the `settling` samples
    after a stuck stretch, in which the filter rings, unless the signal crosses the stuck value and so made no step.
    """
    block_x, block_d, usable, _ = blocks
    if filled == 0:
        for each in range(len(tally)):
            for place in range(BLOCK):
                usable[each, slot, place] = 0
    for r in range(len(starts) - 1):
        t = np.uint64(filled + r)
        for row in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
            k = np.uint64(node[row])
            checksum, last = 0.0, tally[k, CHECKSUM]
            for c in range(x.shape[1]):
                block_x[k, slot, t, c] = x[row, c]
                checksum += (c + math.pi) * raw[row, c]
            for m in range(d.shape[1]):
                block_d[k, slot, m, t] = d[row, m]
            repeats = tally[k, REPEATS] + 1 if checksum == last else 0.0
            tally[k, SENT], tally[k, CHECKSUM], tally[k, REPEATS] = tally[k, SENT] + 1, checksum, repeats
            usable[k, slot, t] = checksum != 0 and tally[k, RINGING] <= 0
            if tally[k, RINGING] > 0:
                crossed = (checksum - tally[k, STUCK_AT]) * (last - tally[k, STUCK_AT]) < 0
                tally[k, RINGING] = 0 if crossed else tally[k, RINGING] - 1
            if repeats >= STUCK_AFTER:
                tally[k, RINGING], tally[k, STUCK_AT] = settling, checksum
            if repeats >= STUCK_AFTER or (repeats and t == BLOCK - 1):  # a block's end cannot wait to see
                for back in range(min(int(repeats), STUCK_AFTER, filled + r) + 1):
                    usable[k, slot, filled + r - back] = 0


@kernel
def separate(
    mean: Floats, demixing: Floats, removed: Floats, node: Indices, x: Floats, sources: Floats, cleaned: Floats
) -> None:
    """y = demixing (x − mean), and cleaned = x − removedᵀ y.

    `removed` is (nodes, sources, channels): the mixing column of each source that is removed, and zero for the others.
    """
    centred = np.empty(x.shape[1])
    for row in range(len(node)):
        k = node[row]
        for c in range(len(centred)):
            centred[c] = x[row, c] - mean[k, c]
            cleaned[row, c] = x[row, c]
        for n in range(sources.shape[1]):
            y = sources[row, n] = dot(demixing[k, n], centred)
            for c in range(len(centred)):
                cleaned[row, c] -= removed[k, n, c] * y
