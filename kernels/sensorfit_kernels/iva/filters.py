"""The causal filters that samples pass through, each with a state for every column of every node."""

import math
from typing import NamedTuple, Self

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel

GLITCH_RATIO, GLITCH_LENGTH = 300.0, 8
"""A glitch leaps GLITCH_RATIO times as far as its column usually moves. One that lasts longer is a step."""

FEWEST_MOVES, MOST_MOVES = 4, 256
"""How many moves the usual one is averaged over."""

NEGLIGIBLE = 1e-200
"""A state below this becomes zero, or it would go on decaying in slow subnormal numbers."""


class Filters(NamedTuple):
    """The states of `high_pass` and `emphasise`, for the outputs, and for the channels and references that teach."""

    output_high_pass: Floats
    x_high_pass: Floats
    d_high_pass: Floats
    x_emphasis: Floats
    d_emphasis: Floats

    @classmethod
    def zeros(cls, nodes: int, channels: int, references: int) -> Self:
        shapes = (channels, 8), (channels, 8), (references, 8), (channels, 2), (references, 2)
        return cls._make(np.zeros((nodes, *shape)) for shape in shapes)


@kernel(inline="always")
def _is_glitch(past: Floats, c: int, move: float) -> bool:
    """Judge a column's move, and follow its usual one: `past[c, 5:]` is the count, the mean and the glitch's length."""
    limit = GLITCH_RATIO * past[c, 6]
    glitch = move > limit > 0 and past[c, 5] >= FEWEST_MOVES and past[c, 7] < GLITCH_LENGTH
    past[c, 5] = min(past[c, 5] + past[c, 0], MOST_MOVES)
    usual = past[c, 6] + ((limit if glitch else move) - past[c, 6]) / max(past[c, 5], 1.0)
    past[c, 6] = usual if usual > NEGLIGIBLE else 0.0
    past[c, 7] = past[c, 7] + 1 if glitch else 0.0
    return bool(glitch)


@kernel
def high_pass(cutoff: float, state: Floats, node: Indices, values: Floats, guarded: bool) -> Floats:
    """A second-order Butterworth high-pass on each column of each node, with `cutoff` in cycles per sample.

        yₜ = b (Δxₜ − Δxₜ₋₁) − a₁ yₜ₋₁ − a₂ yₜ₋₂

    It starts as if the first value had always been there, so an offset causes no transient. NaN passes through.
    `state` is (nodes, columns, 8): whether it has started, xₜ₋₁, Δxₜ₋₁, yₜ₋₁, yₜ₋₂, and what `_is_glitch` keeps.

    If `guarded`, a glitch goes round the filter: it shows in the result, but does not ring for seconds afterwards.
    """
    warped = math.tan(math.pi * cutoff)
    b = 1 / (1 + math.sqrt(2.0) * warped + warped * warped)
    a1, a2 = 2 * b * (warped * warped - 1), b * (1 - math.sqrt(2.0) * warped + warped * warped)
    filtered = np.empty(values.shape)
    for row in range(len(node)):
        past = state[node[row]]
        for c in range(values.shape[1]):
            value = filtered[row, c] = values[row, c]
            if not math.isnan(value):
                change = past[c, 0] * (value - past[c, 1])
                glitch = 0.0
                if guarded and _is_glitch(past, c, abs(change)):
                    glitch, change, value = change, 0.0, past[c, 1]
                y = b * (change - past[c, 2]) - a1 * past[c, 3] - a2 * past[c, 4]
                if abs(y) + abs(past[c, 3]) < NEGLIGIBLE:
                    y = past[c, 3] = 0.0
                past[c, 0], past[c, 1], past[c, 2], past[c, 3], past[c, 4] = 1.0, value, change, y, past[c, 3]
                filtered[row, c] = y + glitch
    return filtered


@kernel
def emphasise(pole: float, state: Floats, node: Indices, values: Floats) -> Floats:
    """(xₜ − pole xₜ₋₁) / √(1 − pole²) on each column of each node. It undoes smoothing, and leaves the mixing alone.

    It starts and treats NaN as `high_pass` does. `state` is (nodes, columns, 2): whether it has started, and xₜ₋₁.
    """
    filtered, gain = np.empty(values.shape), 1 / math.sqrt(1 - pole * pole)
    for row in range(len(node)):
        past = state[node[row]]
        for c in range(values.shape[1]):
            value = values[row, c]
            filtered[row, c] = gain * (value - pole * (past[c, 1] if past[c, 0] else value))
            if not math.isnan(value):
                past[c, 0], past[c, 1] = 1.0, value
    return filtered
