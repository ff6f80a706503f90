"""Telling a wild sample, a stuck label and a real change apart.

`square` is a sample's squared error over the variance that its node expected.
"""

from typing import Any

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER, scale_into
from sensorfit_kernels.pooled.refit import FAR
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    FAR_FEATURE,
    FORMER,
    HEALTHY,
    INVERSE_SCALE,
    LIVE,
    ORIGIN,
    SCALE,
    SCORE,
    STUCK_FEATURES,
    STUCK_LABEL,
    WEIGHTS,
    WILD_LABELS,
)

WILD = 64.0
DRIFT_CAP = 16.0
TAKE, IGNORE, RESTART = range(3)

_DRIFT_SLACK = 2.5
_LEAST_ALARM, _ALARM = 20.0, 120.0
_QUIET, _LULL = 1 / 30, 40.0  # squares mostly under the first, for about as many samples as the second
_WAKING, _LEAP = 8, 10.0  # so many steps of a feature, each so many times smaller than its first
_NONSENSE = 100.0  # times the former noise
_STUCK_FEATURE_SAMPLES = 200
_ODD_REPEATS, _STUCK_REPEATS = 4, 64  # beyond twice the node's habit


@kernel(**INNER, forceinline=True)
def add_drift(node: Any, square: float, inflation: float) -> None:
    """Page's CUSUM. Autocorrelated errors are large for long by chance, so they count for less."""
    node.drift = max(node.drift + min(square - _DRIFT_SLACK, (square - _DRIFT_SLACK) / inflation), 0.0)


@kernel(**INNER)
def _has_calmed(node: Any, square: float, reach: float) -> bool:
    """Whether nonsense has ended: it left no fit, and errors or features now stay far within the range that it set.

    A node that has a fit keeps it through a lull, since real noise comes and goes too.
    """
    size = square if node.stills else min(square, reach)
    node.lull = max(node.lull + 1 - size / _QUIET, 0.0) if node.clueless and size < DRIFT_CAP else 0.0
    return bool(node.lull > _LULL + node.inflation)


@kernel(**INNER, forceinline=True)
def is_calm(node: Any, d: float, square: float) -> bool:
    """The quick test. A sample that fails it must be judged."""
    settled = node.drift < _LEAST_ALARM and node.noise < _NONSENSE * node.former_noise
    watched = node.grace | node.waking | node.clueless | node.stills | node.repeats | node.fault
    return bool(settled and square < DRIFT_CAP and d != node.label and not watched)


@kernel(**INNER)
def _was_stuck(node: Any, value: float) -> bool:
    """Whether a feature that had never varied has gone on varying, far from where it stood. A switch does not."""
    step, node.suspect = abs(value - node.suspect), value
    if not _LEAP * step < abs(value - node.slept):
        node.waking = 0
    elif step:
        node.waking -= 1
        return bool(not node.waking)
    return False


@kernel(**INNER)
def _count_repeats(node: Any, x: Floats, d: float) -> int:
    """By how much the run of one label, while x changed, outlasts the node's habit; also if this sample ends it.

    A reference that is slower than its sensor repeats as a habit, and is not stuck.
    """
    fingerprint = 0.0
    for i in range(len(x)):
        fingerprint += x[i] / (i + 1)
    node.repeats += d == node.label and fingerprint != node.fingerprint
    node.stills = node.stills + 1 if fingerprint == node.fingerprint else 0
    node.fingerprint, excess = fingerprint, node.repeats - 2 * node.habit
    if d != node.label:
        node.habit = max(node.habit, min(node.repeats, _STUCK_REPEATS + 2 * node.habit))
        node.repeats = 0
    return int(excess)


@kernel(**INNER)
def judge(
    node: Any, own: Floats, weight: float, fleet: Any, vectors: Floats, x: Floats, d: float, square: float
) -> int:
    """Ignore a sample that is out of the ordinary, unless there have been so many that the node must have changed.

    A value that merely repeats is a stuck sensor, not a change.
    """
    fault, suspect, novel, former_error = WILD_LABELS, d, False, d - own[FORMER, 0]
    usually_varies, reach = False, 0.0
    for i in range(len(x)):
        usually_varies |= x[i] != own[ORIGIN, i + 1] and vectors[LIVE, i + 1] > 0
        former_error -= own[FORMER, i + 1] * x[i]
        distance = ((x[i] - vectors[CENTRE, i + 1]) * vectors[INVERSE_SCALE, i + 1]) ** 2
        reach = max(reach, distance)
        if distance > FAR * FAR * node.reach:
            if vectors[LIVE, i + 1]:
                fault, suspect, node.feature = FAR_FEATURE, x[i], i
            else:
                novel = True
                if not node.waking and weight > _WAKING:
                    node.waking, node.feature, node.suspect, node.slept = _WAKING, i, x[i], vectors[CENTRE, i + 1]
    if novel:  # a feature has varied for the first time, so nothing is known of its effect
        fleet.due = 0
    repeats, held = _count_repeats(node, x, d), d == node.label
    if held and (repeats > _STUCK_REPEATS or (repeats > _ODD_REPEATS and square > 2 * _DRIFT_SLACK)):
        node.run_fault = STUCK_LABEL
        return IGNORE
    if (
        node.stills > _ODD_REPEATS
        and not held
        and fault != FAR_FEATURE
        and node.drift > _LEAST_ALARM
        and usually_varies
    ):
        node.run_fault = STUCK_FEATURES
        return IGNORE
    if repeats > _ODD_REPEATS and not held and not node.varied and fault != FAR_FEATURE:
        return RESTART  # all that it has learnt is one label
    if node.waking and _was_stuck(node, x[node.feature]):
        return RESTART
    if not held and _has_calmed(node, square, reach):
        return RESTART
    if node.grace or (novel and fault != FAR_FEATURE):
        node.grace = max(node.grace - (not held), 0)
        return TAKE
    wild = fault == FAR_FEATURE or not square < WILD
    repeated = wild and node.run > 0 and suspect == node.suspect
    if not repeated or (fault == FAR_FEATURE and node.run > _STUCK_FEATURE_SAMPLES):
        # After a spell of nonsense the noise is so large that nothing surprises, but the former fit is right again.
        gross = wild or (not held and node.noise > _NONSENSE * max(node.former_noise, 4 * former_error * former_error))
        if node.fault == FAR_FEATURE:  # and a feature that was far off may be back
            gross |= abs(x[node.feature] - vectors[CENTRE, node.feature + 1]) < 2 * vectors[SCALE, node.feature + 1]
        add_drift(node, DRIFT_CAP if gross else min(square, DRIFT_CAP), 1.0 if gross else node.inflation)
    if node.drift > min(max(4 * weight, _LEAST_ALARM), _ALARM):
        if not wild and node.noise > _NONSENSE * node.former_noise:
            node.former_noise = 0.0  # the former fit has had its turn
        return RESTART
    if wild:
        node.run_fault, node.suspect = STUCK_LABEL if repeats > 0 and held and fault == WILD_LABELS else fault, suspect
        return IGNORE
    return TAKE


@kernel(**INNER)
def keep_former(node: Any, own: Floats, noise: float, origin: Floats, w: Floats, features: int) -> None:
    """Note a fit, about its origin, that the node may come back to."""
    node.former_noise = noise
    own[FORMER, 0] = origin[features + 1] + w[0]
    for i in range(1, features + 1):
        own[FORMER, i] = w[i]
        own[FORMER, 0] -= w[i] * origin[i]


@kernel(**INNER)
def restart(node: Any, own: Floats, gram: Floats, centred: float, x: Floats, d: float) -> None:
    """Forget the node's samples, and put its origin at this one."""
    if node.varied and node.noise < _NONSENSE * node.former_noise:
        keep_former(node, own, node.noise, own[ORIGIN], own[WEIGHTS], len(x))
    scale_into(gram, gram, 0.0)
    node.grace, node.pending, node.varied, node.run_fault = len(x) + 9, 0, False, HEALTHY
    node.lull = node.waking = node.clueless = 0
    node.score_count = node.squares = node.residual = node.freedom = node.lag = node.power = node.drift = 0.0
    own[SCORE, 0] = 0.0
    for i in range(len(x)):
        own[ORIGIN, i + 1], own[SCORE, i + 1] = centred * x[i], 0.0
    own[ORIGIN, len(x) + 1] = centred * d
