"""Which nodes drift away from their peers: an EWMA control chart for each feature.

An epoch is a dozen samples of each node. With x̄ a node's mean over it and m the median of its peers' means,

    r = (x̄ − m) / max(|x̄| + |m|, the feature's usual size)

is half the log of their ratio for a quantity such as dust, and a scaled difference for one that passes zero. A node
drifts while the recent mean of r is far from its long mean: by a factor that matters, and by more than r has wandered
at that node. What most nodes see at once cancels, and what many see is excused.
"""

import numpy as np

from sensorfit_kernels.estimator import NO_TICK, Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.jit.rows import magnitude
from sensorfit_kernels.jit.vectors import LANES, exceeds, load, maximum, minimum, splat, store, total
from sensorfit_kernels.regression.health.tables import NO_COLUMN, Fleet

EPOCH = 12
RECENT_EPOCHS = 4
USUAL_EPOCHS = 128
FIRST_EPOCHS = 6
LEAST_CHANGE = 0.15
"""In r: a factor of 1.35."""
DEVIATIONS = 3.5
"""In mean absolute steps of r, which a slow drift hardly raises."""
MANY_NODES, MANY_SHARE = 4, 0.3
LATELY, USUAL, STEP = range(3)


@kernel(**INNER, forceinline=True)
def _median(fleet: Fleet, own: int) -> bool:
    """Leave in `fleet.sorted[0]` each column's median over a node's peers that took part, if there are three."""
    nodes, rows, linked, count = fleet.nodes, fleet.sorted, len(fleet.peer_starts) > 0, 0
    for place in range(fleet.peer_starts[own] if linked else 0, fleet.peer_starts[own + 1] if linked else len(nodes)):
        k = fleet.peers[place] if linked else place * 1_000_003 % len(nodes)  # a prime, to spread the first over all
        if nodes[k].in_epoch:
            for j in range(0, rows.shape[1], LANES):  # an insertion sort of all columns at once
                carried = load(fleet.sums, (k, j)) * (1 / nodes[k].in_epoch)
                for row in range(count):
                    held = load(rows, (row, j))
                    store(rows, (row, j), minimum(held, carried))
                    carried = maximum(held, carried)
                store(rows, (count, j), carried)
            count += 1
            if count == len(rows):
                break
    for j in range(0, rows.shape[1] if count else 0, LANES):
        store(rows, (0, j), 0.5 * (load(rows, ((count - 1) // 2, j)) + load(rows, (count // 2, j))))
    return count >= 3


@kernel(**INNER, forceinline=True)
def _chart(fleet: Fleet, usual_size: Floats, k: int) -> None:
    node, sums, median, offset = fleet.nodes[k], fleet.sums[k], fleet.sorted[0], fleet.offset[k]
    node.epochs = min(node.epochs + 1, USUAL_EPOCHS)
    share, recent_rate, usual_rate = 1 / node.in_epoch, 1 / min(node.epochs, RECENT_EPOCHS), 1 / node.epochs
    least = LEAST_CHANGE if node.epochs > FIRST_EPOCHS else np.inf
    widening, step_rate = DEVIATIONS * np.sqrt(1 + FIRST_EPOCHS * usual_rate), usual_rate * (node.epochs > 1)
    labelled = node.labelled_at > 0 and node.samples - node.labelled_at < node.in_epoch
    changed_rate = 1.0 if labelled else 1 / (8 * USUAL_EPOCHS)  # with labels, its calibration follows a change
    changes = splat(0.0)
    for j in range(0, len(sums), LANES):
        own, peers = share * load(sums, j), load(median, j)
        lately, usual, usual_step = load(offset, (LATELY, j)), load(offset, (USUAL, j)), load(offset, (STEP, j))
        step = (own - peers) / maximum(magnitude(own) + magnitude(peers), load(usual_size, j)) - lately
        change, limit = lately + recent_rate * step - usual, maximum(widening * usual_step, least)
        changed = exceeds(magnitude(change), limit)
        steady, changes = 1.0 - changed, changes + changed
        store(offset, (LATELY, j), lately + recent_rate * step)
        store(offset, (USUAL, j), usual + (changed * changed_rate + steady * usual_rate) * change)
        store(offset, (STEP, j), usual_step + steady * step_rate * (minimum(magnitude(step), limit) - usual_step))
    node.drifting, worst = NO_COLUMN, 0.0
    for i in range(len(sums) if not labelled and total(changes) else 0):
        excess = abs(offset[LATELY, i] - offset[USUAL, i]) / max(widening * offset[STEP, i], least)
        if excess > worst:
            node.drifting, worst = i, excess


@kernel(**INNER, forceinline=True)
def _excuse_weather(fleet: Fleet, many: float) -> None:
    """A plume may reach under half of the nodes, and so leave their median where it was."""
    counts = fleet.sorted  # by direction and column
    for j in range(0, counts.shape[1], LANES):
        store(counts, (0, j), splat(0))
        store(counts, (1, j), splat(0))
    for counting in (True, False):
        for k in range(len(fleet.nodes)):
            i = fleet.nodes[k].drifting
            if i != NO_COLUMN:
                way = int(fleet.offset[k, LATELY, i] > fleet.offset[k, USUAL, i])
                counts[way, i] += counting
                if not counting and counts[way, i] >= many:
                    fleet.nodes[k].drifting = NO_COLUMN


@kernel(**INNER)
def close_epoch(fleet: Fleet, usual_size: Floats, tick: int) -> None:
    """Compare the nodes that are in step with this tick, and start the next epoch."""
    nodes, heard, enough = fleet.nodes, 0, False
    for k in range(len(nodes)):
        node = nodes[k]
        heard += node.samples > 0
        lag = abs(float(tick) - float(node.tick)) if tick != NO_TICK and node.tick != NO_TICK else 0.0
        if 4 * node.in_epoch < EPOCH or 2 * lag > EPOCH * node.tick_gap:
            node.in_epoch = 0
    for k in range(len(nodes)):
        if len(fleet.peer_starts) or not k:
            enough = _median(fleet, k)
        if enough and nodes[k].in_epoch:
            _chart(fleet, usual_size, k)
    _excuse_weather(fleet, max(MANY_NODES, MANY_SHARE * heard))
    for k in range(len(nodes)):
        nodes[k].in_epoch = 0
        for j in range(0, fleet.sums.shape[1], LANES):
            store(fleet.sums, (k, j), splat(0))
    fleet.times[0].epoch_left = max(EPOCH * heard, len(nodes) // 8)  # closing it is a pass over all nodes
