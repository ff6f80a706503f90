"""When each node was heard, and which references it has in a round."""

import math
from typing import Annotated, NamedTuple

from sensorfit_kernels.estimator import NO_TICK, Floats, Indices
from sensorfit_kernels.iva.axes import Flags
from sensorfit_kernels.jit.compiling import kernel

LONG_GAP = 32
"""After this many missing samples a signal is resumed, and the filters do not join it to what came before."""


class Attendance(NamedTuple):
    ticks: Annotated[Indices, "node"]  # samples that had a tick
    last_tick: Annotated[Indices, "node"]
    spacing: Annotated[Floats, "node"]  # the usual difference of ticks
    gaps: Annotated[Indices, "node"]
    gap_at: Annotated[Indices, "node"]  # `ticks` at the last gap
    jump: Annotated[Indices, "node"]  # the difference of ticks there
    adrift: Annotated[Indices, "node"]  # 1 from a gap until the node shares a round with most others
    last_round: Annotated[Indices, "node"]
    missed: Annotated[Indices, "node"]  # rounds without this node since it last shared one with most others


@kernel(_nrt=False)
def attend(seen: Attendance, clock: int, starts: Indices, node: Indices, tick: Indices, resumed: Flags) -> int:
    """Note gaps and absences, and return the new `clock`, which counts rounds. Marks the rows that are `resumed`.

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
                        resumed[row] = step < 0 or step > LONG_GAP * spacing[k]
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


@kernel(_nrt=False)
def join_references(starts: Indices, node: Indices, x: Floats, d: Floats, own: Indices, joined: Floats) -> None:
    """Put each sample's channels and references side by side, as its columns.

    For a reference that a node did not send, its channel `own[node, reference]` serves or, if that is -1, the first
    value that was sent in the round.
    """
    channels = x.shape[1]
    for row in range(starts[0], starts[-1]):
        for c in range(channels):
            joined[row, c] = x[row, c]
    for r in range(len(starts) - 1):
        for m in range(d.shape[1]):
            sent = math.nan
            for row in range(starts[r + 1] - 1, starts[r] - 1, -1):
                sent = sent if math.isnan(d[row, m]) else d[row, m]
            for row in range(starts[r], starts[r + 1]):
                spare = sent if own[node[row], m] < 0 else x[row, own[node[row], m]]
                joined[row, channels + m] = spare if math.isnan(d[row, m]) else d[row, m]
