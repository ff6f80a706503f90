"""Which nodes are silent: those that have missed many of their usual reports, by ticks or by the clock."""

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import NO_TICK, Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.regression.health.tables import Records

MISSED_REPORTS = 12
GAPS_REMEMBERED = 32
GAPS_FOR_A_RHYTHM = 3
BURST_MS = 50
"""Arrivals closer than this are one report."""
LEAST_SILENCE_MS = 30_000
SILENCE_WITHOUT_RHYTHM_MS = 2 * 86_400_000


@kernel(**INNER, forceinline=True)
def _usual_gap(usual: float, gap: float, gaps: int) -> float:
    """A running mean in which an outage counts as the longest gap that is not one."""
    if gap == usual:
        return usual
    if gaps > GAPS_FOR_A_RHYTHM:
        gap = min(gap, MISSED_REPORTS * usual)
    return usual + (gap - usual) / gaps


@kernel(**INNER, forceinline=True)
def hear(node: Records, tick: int, clock: int) -> bool:
    """Note a sample's arrival, and say whether it is the node's newest, and so not a label for an old reading."""
    if clock != node.last_seen:
        if node.last_seen and clock - node.last_seen >= BURST_MS:
            node.clock_gaps = min(node.clock_gaps + 1, GAPS_REMEMBERED)
            node.clock_gap = _usual_gap(node.clock_gap, float(clock - node.last_seen), node.clock_gaps)
        node.last_seen = clock
    if tick <= node.tick:
        return bool(node.tick == NO_TICK)
    if node.tick != NO_TICK:
        node.tick_gaps = min(node.tick_gaps + 1, GAPS_REMEMBERED)
        node.tick_gap = _usual_gap(node.tick_gap, float(tick) - float(node.tick), node.tick_gaps)
    node.tick = tick
    return True


def deadlines(nodes: Records) -> Floats:
    """The time by the clock from which each node is silent; infinite for one that the clock has not seen."""
    usual = np.maximum(MISSED_REPORTS * nodes["clock_gap"], LEAST_SILENCE_MS)
    patience = np.where(nodes["clock_gaps"] >= GAPS_FOR_A_RHYTHM, usual, np.maximum(usual, SILENCE_WITHOUT_RHYTHM_MS))
    return np.where(nodes["last_seen"] > 0, nodes["last_seen"] + np.ceil(patience), np.inf)


def behind(nodes: Records) -> NDArray[np.bool_]:
    """Whether each node's ticks have fallen behind the fleet's. One node's wrong clock does not set the fleet's."""
    ticks = nodes["tick"][nodes["tick"] != NO_TICK]
    if len(ticks) < 2:
        return np.zeros(len(nodes), np.bool_)
    place = len(ticks) - 1 - (len(ticks) > 2)
    lag = float(np.partition(ticks, place)[place]) - nodes["tick"].astype(float)
    late: NDArray[np.bool_] = (nodes["tick_gaps"] >= GAPS_FOR_A_RHYTHM) & (lag > MISSED_REPORTS * nodes["tick_gap"])
    return late
