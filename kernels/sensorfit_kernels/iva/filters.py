"""One causal chain of second-order sections on every column, tapped at three places.

    raw → high-pass, notch, low-pass → shown → mains that was found → separated → pre-emphasis → learnt

The chain is fed the running sum of each column's moves. So it starts as if the first value had always been there, and
a move that is no part of the signal, such as the step to today's electrode offsets, is left out and does not ring.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.attendance import LONG_GAP
from sensorfit_kernels.iva.axes import Flags
from sensorfit_kernels.jit.compiling import kernel

MAINS = (50, 60)
NOTCH_QUALITY = 15
NOTCH_HARMONICS, FOUND_HARMONICS = 20, 4

MAINS_SHARE = 0.15
"""Mains is found once it explains this share of some channel's moves."""

BREAK, GLITCH = 8.0, 300.0
"""A move is left out if it is this many times the column's largest of late: in most channels, or in this one alone."""

NEGLIGIBLE = 1e-200
"""A state below this becomes zero, or it would go on decaying in slow subnormal numbers."""


class Chain(NamedTuple):
    sections: Floats  # (sections, 5): b₀, b₁, b₂, a₁, a₂
    taps: Indices  # how many sections lie before each of the distinct taps
    dc_gains: Floats  # at those taps
    places: tuple[int, ...]  # which of them are shown, separated and learnt


class Filters(NamedTuple):
    last: Annotated[Floats, "node column"]  # the last value that was not missing
    before: Annotated[Floats, "node column"]  # the value before the last move that was left out
    level: Annotated[Floats, "node column"]  # the sum of the moves
    largest: Annotated[Floats, "node column"]  # move, fading
    moves: Annotated[Indices, "node column"]  # their count or, before the first, minus that of the samples
    joined: Annotated[Indices, "node column"]  # for how many more missing samples the next value is joined to `last`
    memory: Annotated[Floats, "node section 2 column"]  # of the transposed direct form II


def _butterworth(cutoff: float, high: bool) -> list[float]:
    """Of second order, by the bilinear transform, with `cutoff` in cycles per sample."""
    warped = math.tan(math.pi * cutoff)
    scale = 1 / (1 + math.sqrt(2) * warped + warped**2)
    b = scale if high else scale * warped**2
    return [
        b,
        -2 * b if high else 2 * b,
        b,
        2 * scale * (warped**2 - 1),
        scale * (1 - math.sqrt(2) * warped + warped**2),
    ]


def _notches(frequency: float, harmonics: int) -> list[list[float]]:
    """Equally wide, at the harmonics below half the sample rate."""
    gain = 1 / (1 + math.tan(math.pi * frequency / NOTCH_QUALITY))
    cosines = [math.cos(2 * math.pi * n * frequency) for n in range(1, harmonics + 1) if n * frequency < 0.495]
    return [[gain, -2 * gain * cosine, gain, -2 * gain * cosine, 2 * gain - 1] for cosine in cosines]


def design(high_pass: float, notch: float, low_pass: float, mains: list[float], pre_emphasis: float) -> Chain:
    """Frequencies are in cycles per sample, and 0 for none."""
    shown = [_butterworth(high_pass, True)] if high_pass else []
    shown += _notches(notch, NOTCH_HARMONICS) if notch else []
    shown += [_butterworth(low_pass, False)] if low_pass else []
    separated = shown + [section for frequency in mains for section in _notches(frequency, FOUND_HARMONICS)]
    gain = 1 / math.sqrt(1 - pre_emphasis**2)
    learnt = separated + ([[gain, -gain * pre_emphasis, 0, 0, 0]] if pre_emphasis else [])
    dc_gains = {len(learnt): gain * (1 - pre_emphasis), len(separated): 1.0, len(shown): 1.0}
    taps = sorted(dc_gains)
    places = tuple(taps.index(len(sections)) for sections in (shown, separated, learnt))
    gains = np.array([0.0 if high_pass else dc_gains[tap] for tap in taps])
    return Chain(np.array(learnt, np.float64).reshape(-1, 5), np.array(taps), gains, places)


def has_line(x: Floats, frequency: float) -> bool:
    """Whether a sinusoid stands out in some column of x, (samples, channels), which may hold NaN."""
    moves = np.nan_to_num(np.diff(x, axis=0))
    phases = 2 * np.pi * frequency * np.arange(len(moves))
    along = np.square([np.cos(phases), np.sin(phases)] @ moves).sum(axis=0)
    return frequency < 0.495 and bool((2 * along > MAINS_SHARE * len(moves) * np.square(moves).sum(axis=0)).any())


@kernel
def run_chain(
    sections: Floats, taps: Indices, dc_gains: Floats, state: Filters, node: Indices, resumed: Flags, raw: Floats
) -> Floats:
    """The columns at each tap, as (taps, samples, columns). NaN passes through, and a glitch shows for one sample."""
    last, before, level, largest, moves, joined, memory = state
    columns = raw.shape[1]
    tapped, signal, bypass = np.empty((len(taps), len(node), columns)), np.empty(columns), np.empty(columns)
    for row in range(len(node)):
        k, known, breaks = node[row], 0, 0
        for c in range(columns):
            known += moves[k, c] > 3
            breaks += moves[k, c] > 3 and abs(raw[row, c] - last[k, c]) > BREAK * largest[k, c]
        broken = resumed[row] or 2 * breaks > max(known, 2)
        for c in range(columns):
            value, bypass[c] = raw[row, c], 0.0
            if math.isnan(value):
                joined[k, c] = max(joined[k, c] - 1, 0)
            else:
                move = value - last[k, c] if joined[k, c] else 0.0
                if moves[k, c] <= 0:  # boards send zeros, or any one value, until they begin to measure
                    idle = moves[k, c] < -LONG_GAP or last[k, c] == 0
                    moves[k, c], move = 0 if move else moves[k, c] - 1, 0.0 if idle else move
                usual = largest[k, c] if moves[k, c] > 3 else abs(move)
                if move:
                    largest[k, c] = max(0.9995 * largest[k, c], min(abs(move), 2 * usual))
                    moves[k, c] += 1
                if not (broken or abs(move) > GLITCH * usual):
                    level[k, c] += move
                elif not resumed[row] and abs(value - before[k, c]) < BREAK * usual:  # it was only a spike
                    level[k, c] += value - before[k, c]
                else:
                    before[k, c], bypass[c] = last[k, c], 0.0 if broken else move
                last[k, c], joined[k, c] = value, LONG_GAP
            signal[c] = level[k, c]
        for tap in range(len(taps)):
            for s in range(taps[tap - 1] if tap else 0, taps[tap]):
                b0, b1, b2, a1, a2 = sections[s, 0], sections[s, 1], sections[s, 2], sections[s, 3], sections[s, 4]
                for c in range(columns):
                    y = b0 * signal[c] + memory[k, s, 0, c]
                    y = y if abs(y) > NEGLIGIBLE else 0.0
                    memory[k, s, 0, c] = b1 * signal[c] - a1 * y + memory[k, s, 1, c]
                    memory[k, s, 1, c] = b2 * signal[c] - a2 * y
                    signal[c] = y
            gain = dc_gains[tap]
            for c in range(columns):
                filtered = signal[c] + gain * (raw[row, c] - level[k, c]) + (0.0 if gain else bypass[c])
                tapped[tap, row, c] = filtered if taps[tap] else raw[row, c]
    return tapped
