"""Bad channels: which values of a sample cannot be trusted, judged as it arrives, and what stands in for them.

A channel is bad while it is missing, while it is flat, and from a jump that the others do not share until it has been
calm for a while. A jump is judged by the bend xₜ − 2xₜ₋₁ + xₜ₋₂, in which a blink hardly shows. Samples with a bad
channel teach nothing, unless the channel has been bad for so long that it is excluded.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import BLOCK, Codes, Flags, Singles
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER, sweep
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, maximum, minimum, splat, total

Feed = tuple[Indices, Indices, Floats]
"""The starts, nodes and columns of `Rounds`."""

SOUND, NOISY, FLAT, MISSING = range(4)

HINDSIGHT = 4
"""Added to the fault of a value that turned out later to begin a flat stretch."""

JUMP, CALM, WILD = 12.0, 4.0, 50.0
"""In standard deviations: the bend that is a jump, the bend and level that are calm, and a level that is not learnt."""

ALONE = 4.0
"""A jump is a channel's own if it is this many times the largest bend of those that did not jump, which are most."""

FLAT_AFTER = 32
"""Repeats of one value. After a fault, a channel must be calm for as many samples."""

PENALTY = 8
"""And for this many more, for each sample in which it is not."""

NOTICE_BLOCKS = 8
"""How long a fault is reported, and how long a channel may stay at a new level before that becomes its usual one."""

EXCLUDE_BLOCKS, RETURN_BLOCKS = 32, 4
"""A channel is excluded once it has been bad for longer than it was ever sound, or for the first of these."""


class Guard(NamedTuple):
    last_raw: Annotated[Floats, "node channel"]
    last: Annotated[Floats, "node channel"]
    forecast: Annotated[Floats, "node channel"]  # of the next value, by a straight line
    bend: Annotated[Floats, "node channel"]  # its usual size; 0 until that is known
    bends: Annotated[Floats, "node channel"]  # Σ bend² in this block
    mean: Annotated[Floats, "node channel"]
    spread: Annotated[Floats, "node channel"]
    repeats: Annotated[Indices, "node channel"]  # of the raw value; negative just after a missing one
    hold: Annotated[Indices, "node channel"]  # calm samples that it still needs
    age: Annotated[Indices, "node channel"]  # blocks in which it was sound
    run: Annotated[Indices, "node channel"]  # blocks in a row in which it was sound or, if negative, bad
    notice: Annotated[Indices, "node channel"]  # blocks for which its last fault is still reported
    fault: Annotated[Codes, "node channel"]  # that fault
    excluded: Annotated[Flags, "node channel"]
    alert: Annotated[Flags, "node"]  # whether the next sample needs a close look, whatever it holds
    spikes: Annotated[Indices, "node"]


class Filling(NamedTuple):
    """The block that is being filled."""

    x: Annotated[Floats, "node round column"]  # zero where missing
    faults: Annotated[Codes, "node round column"]
    present: Annotated[Codes, "node round"]  # 1 for a sample, 2 for one that repeats the last or is so repeated
    troubled: Annotated[Flags, "node"]  # whether it has a fault, or a channel whose usual size is not known


class Blocks(NamedTuple):
    """Blocks that wait to be learnt from."""

    x: Annotated[Floats, "slot node column round"]
    usable: Annotated[Singles, "slot node round"]  # 0 or 1
    sent: Annotated[Flags, "slot node signal round"]
    excluded: Annotated[Flags, "slot node channel"]
    ignored: Annotated[Flags, "slot node"]  # too unlike the blocks before it


@kernel(**INNER)
def _judge(guard: Guard, k: int, width: int, patience: int, raw: Floats, x: Floats, faults: Codes) -> bool:
    """Find the `faults` of one sample. Returns whether all of it repeats the last one."""
    jumps = calm = repeated = 0
    others = 0.0
    for c in range(width):
        size = abs(x[c] - guard.forecast[k, c]) / guard.bend[k, c]
        if guard.repeats[k, c] >= 0 and guard.hold[k, c] == 0 and size < math.inf:
            jumps += size > JUMP
            calm += size <= JUMP
            others = max(others, size if size <= JUMP else 0.0)
    limit = max(JUMP, ALONE * others) if jumps <= calm else math.inf
    guard.alert[k] = False
    for c in range(width):
        usual, repeats, hold = guard.bend[k, c], guard.repeats[k, c], guard.hold[k, c]
        bend = abs(x[c] - guard.forecast[k, c]) if repeats >= 0 else 0.0
        if math.isnan(x[c]):
            fault, repeats = MISSING, -2
        else:
            repeats = repeats + 1 if repeats < 0 or raw[c] == guard.last_raw[k, c] else 0
            if hold == 0 and bend > limit * usual > 0:
                guard.spikes[k] += 1
                hold = FLAT_AFTER
            elif repeats >= FLAT_AFTER:
                hold = FLAT_AFTER
            elif hold:
                restless = bend > CALM * usual or abs(x[c] - guard.mean[k, c]) > CALM * guard.spread[k, c]
                hold = 0 if guard.spread[k, c] == 0 else min(hold + PENALTY, patience) if restless else hold - 1
            fault = FLAT if repeats >= FLAT_AFTER else NOISY if hold else SOUND
            guard.forecast[k, c], guard.last[k, c], guard.last_raw[k, c] = 2 * x[c] - guard.last[k, c], x[c], raw[c]
        bend = usual if fault or repeats < 0 else min(bend, JUMP * usual)
        guard.bends[k, c] += bend * bend
        guard.repeats[k, c], guard.hold[k, c], faults[c] = repeats, hold, fault
        if fault:
            if fault != NOISY or guard.notice[k, c] < NOTICE_BLOCKS:
                guard.fault[k, c] = fault
            guard.notice[k, c] = NOTICE_BLOCKS + 1
        guard.alert[k] |= hold != 0 or repeats != 0 or guard.spread[k, c] == 0
        repeated += repeats > 0
    return repeated == width


@kernel(_nrt=False)
def gather(
    guard: Guard,
    filling: Filling,
    filled: int,
    widths: Indices,
    patience: int,
    starts: Indices,
    node: Indices,
    raw: Floats,
    x: Floats,
) -> int:
    """Judge the rounds of `starts`, and append them to the `filled` ones. The other arrays begin at its first row.

    Returns how many samples had a fault in some channel.
    """
    last_raw, last, forecast, usual, bends = guard[:5]
    block, faults, present, troubled = filling
    faulty = 0
    keep_loops_rolled()  # rows are short, and vectorising them would cost more in checks than it saves
    for r in range(len(starts) - 1):
        t = np.uint64(filled + r)
        for row in range(np.uint64(starts[r] - starts[0]), np.uint64(starts[r + 1] - starts[0])):
            k = np.uint64(node[row])
            width, plain = np.uint64(widths[k]), not guard.alert[k]
            for c in range(width):
                plain &= (abs(x[row, c] - forecast[k, c]) < JUMP * usual[k, c]) & (raw[row, c] != last_raw[k, c])
            present[k, t] = 1
            if plain:
                for c in range(width):
                    value = block[k, t, c] = x[row, c]
                    bends[k, c] += (value - forecast[k, c]) * (value - forecast[k, c])
                    forecast[k, c], last[k, c], last_raw[k, c] = 2 * value - last[k, c], value, raw[row, c]
            else:
                if _judge(guard, node[row], widths[k], patience, raw[row], x[row], faults[k, t]):
                    present[k, t], before = 2, max(filled + r - 1, 0)
                    present[k, before] = 2 if present[k, before] else 0
                bad = False
                for c in range(width):
                    block[k, t, c] = 0.0 if faults[k, t, c] == MISSING else x[row, c]
                    bad |= faults[k, t, c] != SOUND
                    troubled[k] |= bad or guard.spread[k, c] == 0
                    if guard.repeats[k, c] == FLAT_AFTER:
                        for back in range(max(filled + r - FLAT_AFTER, 0), filled + r):
                            faults[k, back, c] |= HINDSIGHT
                faulty += bad
            for c in range(np.uint64(usual.shape[1]), np.uint64(x.shape[1])):
                faults[k, t, c] = MISSING if math.isnan(x[row, c]) else SOUND
                block[k, t, c] = 0.0 if math.isnan(x[row, c]) else x[row, c]
    return faulty


@kernel(_nrt=False)
def close_block(guard: Guard, filling: Filling, widths: Indices, blocks: Blocks, slot: int) -> int:
    """Follow each channel's usual size, and move the block into its `slot`. Returns how many samples are usable."""
    nodes, channels = guard.mean.shape
    kept = 0
    for k in range(nodes):
        block, faults, present = filling.x[k], filling.faults[k], filling.present[k]
        x, usable, samples, live = blocks.x[slot, k], blocks.usable[slot, k], 0, 0
        for t in range(BLOCK):
            usable[t] = present[t] == 1
            samples += present[t] > 0
            live += present[t] == 1
        for c in range(len(x)):
            for t in range(BLOCK):
                x[c, t] = block[t, c] if c < widths[k] or c >= channels else 0.0
        for c in range(widths[k] if samples else 0):
            mean, spread = guard.mean[k, c], guard.spread[k, c]
            sound, wild, shifts, powers, extreme = live, 0, splat(0.0), splat(0.0), splat(0.0)
            for t in range(BLOCK if filling.troubled[k] or live < BLOCK else 0):
                if faults[t, c] or present[t] != 1:
                    sound, x[c, t] = sound - (present[t] == 1), mean
            for t in range(0, BLOCK, LANES):  # explicit lanes, so that the sums round alike wherever this is inlined
                deviation = load(x, (c, t)) - mean
                extreme = maximum(extreme, deviation * deviation)
                deviation = minimum(maximum(deviation, splat(-JUMP * spread)), splat(JUMP * spread))
                shifts, powers = shifts + deviation, powers + deviation * deviation
            for t in range(BLOCK if total(extreme) > WILD * WILD * spread * spread else 0):
                wild += abs(x[c, t] - mean) > WILD * spread
            run = guard.run[k, c]
            if 8 * sound > live:
                guard.age[k, c], guard.run[k, c] = guard.age[k, c] + 1, max(run, 0) + 1
                share = sound / BLOCK / min(guard.age[k, c] + 1, NOTICE_BLOCKS)
                guard.mean[k, c] += share * total(shifts) / sound
                guard.spread[k, c] = math.sqrt((1 - share) * spread * spread + share * total(powers) / sound)
                bend = math.sqrt(
                    (1 - share) * guard.bend[k, c] * guard.bend[k, c] + share * guard.bends[k, c] / samples
                )
                guard.bend[k, c] = bend
                if 2 * wild > sound:
                    guard.bend[k, c] = guard.spread[k, c] = 0.0
                guard.excluded[k, c] &= guard.run[k, c] < RETURN_BLOCKS
            elif live:
                guard.run[k, c], guard.mean[k, c] = min(run, 0) - 1, mean if spread else guard.last[k, c]
                guard.excluded[k, c] |= -guard.run[k, c] > min(guard.age[k, c], EXCLUDE_BLOCKS)
            guard.bends[k, c], guard.notice[k, c] = 0.0, max(guard.notice[k, c] - 1, 0)
            for t in range(BLOCK if wild or sound < live or guard.excluded[k, c] else 0):
                if guard.excluded[k, c]:
                    x[c, t] = guard.mean[k, c]
                elif faults[t, c] or abs(x[c, t] - mean) > WILD * spread:
                    usable[t] = 0
        for c in range(channels):
            blocks.excluded[slot, k, c] = guard.excluded[k, c]
        for m in range(len(x) - channels):
            for t in range(BLOCK):
                blocks.sent[slot, k, m, t] = faults[t, channels + m] == SOUND
        for t in range(BLOCK):
            kept += usable[t] > 0
            present[t] = 0
        flat = faults.reshape(-1)
        for i in range(len(flat)):
            flat[i] = SOUND
        blocks.ignored[slot, k] = filling.troubled[k] = False
    return kept


@kernel(_nrt=False)
def gather_blocks(
    guard: Guard, filling: Filling, widths: Indices, patience: int, feed: Feed, blocks: Blocks, slot: int
) -> tuple[int, int]:
    """Gather whole blocks and close them, up to the last one or one that is troubled, which is left full.

    Returns how many were closed, and the next free slot. For a few channels, calls from Python would cost more.
    """
    (starts, node, x), closed = feed, 0
    while True:
        span = starts[closed * BLOCK : (closed + 1) * BLOCK + 1]
        rows = x[span[0] :]
        gather(guard, filling, 0 * slot, widths, patience, span, node[span[0] :], rows, rows)
        stop = (closed + 2) * BLOCK >= len(starts)
        for troubled in filling.troubled:
            stop |= troubled
        if stop:
            return closed, slot
        closed, slot = closed + 1, slot + (close_block(guard, filling, widths, blocks, slot) > 0)


@kernel
def impute(mean: Floats, precision: Floats, node: Indices, faults: Codes, x: Floats) -> None:
    """Replace each bad value by its regression on the sound channels: x_B = m_B − P_BB⁻¹ P_BS (x_S − m_S)."""
    channels = mean.shape[1]
    bad, most = np.empty(channels, np.int64), (channels + 1) // 2
    room = np.zeros((most + 1) * (most + LANES))
    for row in range(len(node)):
        k, count = node[row], 0
        for c in range(channels):
            if faults[row, c]:
                x[row, c], bad[count] = mean[k, c], c
                count += precision[k, c, c] > 0
        if 0 < count <= most:
            stride = (count + LANES) // LANES * LANES
            system = room[: (count + 1) * stride].reshape(count + 1, stride)
            for i in range(count):
                for j in range(stride):
                    system[count, j] = 0.0
                    system[i, j] = precision[k, bad[i], bad[j]] * (1 + 1e-9 * (i == j)) if j < count else 0.0
                for c in range(channels):
                    system[i, count] += precision[k, bad[i], c] * (x[row, c] - mean[k, c])
            for i in range(count):
                sweep(system, i)
            for i in range(count):
                x[row, bad[i]] -= system[i, count]
