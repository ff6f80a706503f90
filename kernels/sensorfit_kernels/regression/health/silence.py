"""Which nodes are silent: those that have missed many of their usual reports, by ticks or by the clock."""

import numpy as np

from sensorfit_kernels.estimator import NO_TICK
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.jit.rows import inline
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


@inline
def deadline(node: Records) -> float:
    """The time by the clock from which a node is silent; infinite if the clock has not seen it."""
    least = LEAST_SILENCE_MS if node.clock_gaps >= GAPS_FOR_A_RHYTHM else SILENCE_WITHOUT_RHYTHM_MS
    return float(node.last_seen + np.ceil(max(MISSED_REPORTS * node.clock_gap, least))) if node.last_seen else np.inf


@inline
def fleet_tick(nodes: Records) -> float:
    """The latest tick or, of three or more, the one before it, so that one node's wrong clock does not count."""
    latest, second, count = NO_TICK, NO_TICK, 0
    for k in range(len(nodes)):
        latest, second = max(latest, nodes[k].tick), max(second, min(latest, nodes[k].tick))
        count += nodes[k].tick != NO_TICK
    return float(second if count > 2 else latest)


@inline
def is_behind(node: Records, tick: float) -> bool:
    return bool(node.tick_gaps >= GAPS_FOR_A_RHYTHM and tick - node.tick > MISSED_REPORTS * node.tick_gap)
