"""What a node does about a sample that does not look usual.

A wild sample is set aside. A run of them means that the node has changed: it is then isolated, and follows the change
alone, where it can harm no neighbour. A wild value that merely repeats is a sensor's error code more often than news.
"""

from typing import Any

from sensorfit_kernels.diffusion.compact import routine
from sensorfit_kernels.diffusion.guard import (
    FEWEST,
    FINE,
    REPEATED_LABEL,
    STUCK_LABEL,
    WILD,
    WILD_INPUT,
    WILD_LABEL,
    judge,
    restart,
    youth,
)
from sensorfit_kernels.diffusion.rows import assign, clear
from sensorfit_kernels.diffusion.state import ALL_SAMPLED, ALONE, COMMON, INPUT, State
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats

STUCK_INPUT, CHANGED = range(REPEATED_LABEL + 1, REPEATED_LABEL + 3)
"""Faults beyond the guard's verdicts."""

ALWAYS_STABLE = 2 / 3
"""LMS on Gaussian inputs is mean-square stable while μ E[xᵀSx] is below this."""
SAFE = 0.5
AMPLIFYING = 2.0
"""From this μ xᵀSx on, an update leaves a larger error than it found."""
HOPELESS = 200.0
"""No stable filter meets a sample with μ xᵀSx this large."""
LARGEST_SQUARE = (1e5 * LARGEST_VALUE) ** 2

_BLOWN_UP = 1e6  # e² over the mean of d²
_STRIKES = 12.0
_NEWCOMER_STRIKES = 3.0
_REPEATED_STRIKE = 1 / 8
_HELD = 16
_LARGEST_EVENT = 1e6  # e² over its mean
_LONGEST_TAIL = 1e5  # e² over its mean: some 300 standard deviations
_HARMFUL = 25.0  # μ xᵀSx


@routine
def isolate(network: Any, node: Any) -> None:
    if not node.isolated:
        network.review_due = network.lazy = 0
    node.isolated, node.group = node.samples, ALONE


@routine
def _repeats_culprit(state: State, node: Any, x: Floats, row: int) -> bool:
    """Note the feature that lies furthest out, and say whether it is the last such feature with the same value."""
    culprit, furthest = 0, -1.0
    for j in range(x.shape[1]):
        size = state.vectors[INPUT, j] ** 2 * state.gain[j, j]
        if size > furthest:
            culprit, furthest = j, size
    same = node.culprit == culprit and node.culprit_value == x[row, culprit]
    node.culprit, node.culprit_value = culprit, x[row, culprit]
    return bool(same)


@routine
def has_woken(state: State) -> bool:
    """Whether a feature of the input has moved that the whitening holds to be constant."""
    woken = False
    for j in range(len(state.scatter)):
        woken |= state.gain[-2, j] == 0 and abs(state.vectors[INPUT, j]) > 1e-75
    return woken


@routine
def _is_event(state: State, node: Any, d: float, square: float, power: float) -> bool:
    """Whether x and d are unusual together, as when a feature that is mostly zero is not, and the error is bounded."""
    if not (
        WILD * node.noise < square <= _LARGEST_EVENT * node.noise and (d - node.label_mean) ** 2 > node.label_spread
    ):
        return False
    if has_woken(state):
        state.network[0].sampling = ALL_SAMPLED
        return True
    return bool(power > 3 * node.power)


@routine
def _may_be_tail(node: Any, d: float, square: float, power: float) -> bool:
    """Whether a sound stream with heavy tails or rare events could hold this sample. There, d follows a large x."""
    moved, reach = (d - node.label_mean) ** 2, min(power / node.power, _LARGEST_EVENT) if power > node.power else 1.0
    if square > _LONGEST_TAIL * youth(node) * reach * node.noise and moved > WILD * node.label_spread > 0:
        return False
    if reach <= WILD or moved > 9 * node.label_spread:
        return bool(node.step * power < HOPELESS)
    return bool(node.step * power < _HARMFUL and square <= WILD * (node.label_spread + node.noise))


@routine
def _pardon(network: Any, node: Any, verdict: int, d: float, square: float, power: float) -> int:
    """Algorithm 1 learns from whatever a sound stream could hold. If the same comes again, it was a fault after all.

    By then the first has widened the running figures, so the guard would not notice.
    """
    if node.pardoned == WILD_LABEL and node.repeats:
        return STUCK_LABEL
    if node.pardoned == WILD_LABEL and min(square, (d - node.label_mean) ** 2) > 4 * WILD * node.calm:
        isolate(network, node)
        node.pardoned = FINE
        return WILD_LABEL
    if node.pardoned == WILD_INPUT and node.step * power > AMPLIFYING and (node.strikes or power > 8 * node.power):
        return WILD_INPUT
    node.pardoned = FINE
    if verdict in (WILD_INPUT, WILD_LABEL) and node.strikes == 0 and _may_be_tail(node, d, square, power):
        node.pardoned = verdict if verdict == WILD_INPUT or power <= 3 * node.power else FINE
        node.calm = max(node.noise, node.label_spread)
        return FINE
    return verdict


@routine
def admit(state: State, k: int, x: Floats, row: int, d: float, square: float, power: float) -> bool:
    """Whether node k should learn from this sample, whose x less the centre is in `vectors[INPUT]`."""
    settings, network, node = state.settings[0], state.network[0], state.nodes[k]
    fingerprint, usable = 0.0, abs(d) <= LARGEST_VALUE
    for j in range(x.shape[1]):
        fingerprint += x[row, j] * (j + 1)
        usable &= abs(x[row, j]) <= LARGEST_VALUE
    if not usable:
        network.unusable = True
        return False
    if node.count >= FEWEST and node.label_spread == node.step_spread == 0 and d != node.last_label:
        if not settings.auto or node.age == 0:
            restart(node)  # a stream that has only now begun to vary has no scale to judge by, and no centre
            node.centred = node.level_age = 0.0
        node.step_spread = network.label_spread

    held = node.repeats >= _HELD and d != node.last_label
    verdict = judge(node, d, square, power, fingerprint)
    if not settings.auto and node.count >= FEWEST and power > max(WILD * node.power, _HARMFUL / node.step):
        verdict = WILD_INPUT  # however young the figures are
    if settings.literal:
        verdict = _pardon(network, node, verdict, d, square, power)
    if held and verdict == FINE:  # the errors while d was held say nothing of this one, so it must not be clipped
        node.noise = node.solo_noise = max(node.noise, min(square, LARGEST_SQUARE) / _HELD)
    if verdict == WILD_INPUT and settings.auto and square <= WILD * node.noise:
        verdict = FINE  # it was predicted well, and the step is normalised
    elif settings.auto and verdict in (FINE, WILD_LABEL) and _is_event(state, node, d, square, power):
        verdict = FINE
        node.noise = node.solo_noise = 16 * node.noise  # so that it is clipped less
    strike = 0.0 if verdict == STUCK_LABEL else 1.0
    if verdict == WILD_INPUT and _repeats_culprit(state, node, x, row):
        verdict, strike = STUCK_INPUT, _REPEATED_STRIKE
    learn = verdict == FINE or (verdict == REPEATED_LABEL and not settings.auto)

    if verdict in (FINE, REPEATED_LABEL):
        node.strikes = 0.0
        if verdict == REPEATED_LABEL and (d - network.label_mean) ** 2 > WILD * network.label_spread > 0:
            isolate(network, node)
        elif node.isolated and node.fault == STUCK_INPUT and x[row, node.culprit] == node.culprit_value:
            verdict, node.isolated = STUCK_INPUT, node.samples
    else:
        node.strikes += strike
        newcomer = node.samples == node.skipped + 1 and verdict != STUCK_INPUT
        if node.strikes >= (_NEWCOMER_STRIKES if newcomer else _STRIKES):
            jump = (d - node.label_mean) ** 2
            if settings.auto and verdict == WILD_INPUT and not newcomer and jump > WILD * node.label_spread:
                # x and d have left their range together, as in a stepped calibration: that is news of the slopes.
                node.noise = node.solo_noise = max(node.noise, min(square, LARGEST_SQUARE))
                node.label_spread, node.strikes = jump, 0.0
            else:
                restart(node)
                node.centred = node.level_age = node.solo_noise = 0.0
            isolate(network, node)
            node.pardoned = FINE
            node.age, verdict, learn = 0.0, STUCK_INPUT if verdict == STUCK_INPUT else CHANGED, True
    if verdict != FINE:
        node.fault, node.fault_at = verdict, node.samples
    node.skipped += not learn
    node.alert = verdict != FINE or node.repeats > 0 or node.diverging != 0 or node.pardoned != FINE
    return bool(learn)


@routine
def start_afresh(state: State, k: int) -> None:
    """Forget the node's model."""
    node = state.nodes[k]
    assign(state.w, k, -1.0, state.vectors, COMMON)
    if len(state.solo):
        clear(state.solo, k)
    node.level = node.solo_level = node.solo_noise = node.solo_bias = 0.0
    if state.settings[0].auto:
        restart(node)
        node.centred = node.age = node.level_age = 0.0


@routine
def tame(state: State, k: int, d: float, square: float, power: float) -> bool:
    """Notice that a numeric step is too large, or no longer is. Returns whether the node had to start from zero."""
    node = state.nodes[k]
    unstable = node.step * max(node.power, power) > ALWAYS_STABLE
    label_power = max(node.label_mean**2 + node.label_spread, d * d, state.network[0].label_spread)
    blown_up = unstable and node.count >= 1 and square > (WILD if node.diverging else _BLOWN_UP) * label_power > 0
    blown_up |= not square <= LARGEST_SQUARE
    node.diverging = unstable and (node.diverging != 0 or blown_up or node.step * power > HOPELESS)
    node.alert |= node.diverging
    if blown_up:
        start_afresh(state, k)
        node.noise = label_power
        state.network[0].scored = 0.0  # or the errors on the way up would be all that `mse` shows for long
        isolate(state.network[0], node)
    return bool(blown_up)
