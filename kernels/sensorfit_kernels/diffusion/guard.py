"""Telling a wild sample from a usual one, by running figures that each node keeps of its own stream.

The kernels take one record that has the fields `GUARD`. With e the error of the prediction for a sample, `square` is
e² and `power` is the size of x in any squared norm. The usual way is `is_usual`, then `judge` only if that says no,
then `remember` for each sample that is learnt from.
"""

import math
from typing import Any

from sensorfit_kernels.diffusion.compact import inline, routine
from sensorfit_kernels.jit.vectors import rarely

GUARD = [
    ("count", "f8"),  # samples behind the running figures, up to WINDOW
    ("noise", "f8"),  # the mean of e²
    ("power", "f8"),
    ("label_mean", "f8"),
    ("label_spread", "f8"),  # the variance of d
    ("last_label", "f8"),
    ("alert", "i8"),  # whether the next sample must be judged, however usual it looks
    ("last_input", "f8"),
    ("repeats", "i4"),  # samples in a row whose d stayed while x changed
    ("longest_run", "i4"),  # the most repeats that have ended by themselves
    ("step_spread", "f8"),  # the mean square of the changes in d that ended repeats
    ("strikes", "f8"),  # the evidence, from wild samples in a row, that the node has really changed
]

FINE, WILD_INPUT, WILD_LABEL, STUCK_LABEL, REPEATED_LABEL = range(5)

WINDOW = 64.0
WILD = 100.0
"""A square this many times its mean is wild: ten standard deviations."""
FEWEST = 4.0
"""With fewer samples behind the running figures, nothing is wild."""

_CLIP = 16.0
_REPEATS = 64
_MOST_REPEATS = 2**30


@inline
def is_usual(node: Any, d: float, square: float, power: float) -> bool:
    """The quick test, which NaN fails."""
    return bool(square <= WILD * node.noise and power <= WILD * node.power and d != node.last_label and not node.alert)


@inline
def youth(node: Any) -> float:
    """The factor by which figures from few samples are trusted less."""
    return float(1 + 200 / max(node.count, 1.0) ** 3)


@routine
def judge(node: Any, d: float, square: float, power: float, fingerprint: float) -> int:
    """What is wrong with a sample. `fingerprint` is any number that changes when x does.

    A label is wild only if it is far from both the prediction and the node's other labels, so a filter that is merely
    wrong goes on learning.
    """
    change, limit = d - node.last_label, WILD * youth(node)
    repeated = change == 0 and fingerprint != node.last_input
    spread = max(node.label_spread, node.step_spread)
    wild = node.count >= FEWEST and square > limit * node.noise and (d - node.label_mean) ** 2 > limit * spread > 0
    if change and node.repeats:
        # A reference that is slower than its sensor repeats, and is not stuck. Its steps, unless they lead into a
        # fault or out of one, are the scale that `label_spread` forgets between them.
        if node.strikes == 0:
            node.longest_run = max(node.longest_run, node.repeats)
        if wild == (node.strikes > 0):
            node.step_spread += (min(change**2, limit * spread if spread else math.inf) - node.step_spread) / 4
        node.repeats = 0
    node.repeats = min(node.repeats + repeated, _MOST_REPEATS)
    node.last_label, node.last_input = d, fingerprint
    if node.count >= FEWEST and power > limit * node.power:
        return WILD_INPUT
    if wild:
        return STUCK_LABEL if repeated else WILD_LABEL
    return REPEATED_LABEL if node.repeats > _REPEATS + 2 * node.longest_run else FINE


@routine
def _clip(error: float, noise: float, count: float) -> float:
    return math.copysign(math.sqrt(_CLIP * noise), error) if noise > 0 and count >= 4 * FEWEST else error


@inline
def clipped(error: float, noise: float, count: float) -> float:
    """Huber's error: at most four standard deviations, once those are known."""
    return _clip(error, noise, count) if error * error > _CLIP * noise else error


@inline
def remember(node: Any, d: float, square: float, power: float) -> float:
    """Take a sample into the running figures. Returns the weight that it had."""
    rate = 1 / WINDOW
    if rarely(node.count < WINDOW):
        node.count += 1
        rate = 1 / node.count
    change = d - node.label_mean
    node.noise += rate * (square - node.noise)
    node.power += rate * (power - node.power)
    node.label_mean += rate * change
    node.label_spread = (1 - rate) * (node.label_spread + rate * change * change)
    node.last_label = d
    return rate


@routine
def restart(node: Any) -> None:
    """Forget the running figures."""
    node.count = node.noise = node.power = node.label_mean = node.label_spread = node.step_spread = node.strikes = 0.0
