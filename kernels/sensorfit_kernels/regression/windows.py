"""The kernels of the MSD probe: filling a window of residuals, and reading an estimate from it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.linear import sweep

Records = NDArray[Any]

WINDOW = np.dtype(
    [
        ("seen", "i8"),  # samples of the whole network
        ("opened", "i8"),  # `seen` when this window opened
        ("due", "i8"),  # `seen` at the next reading
        ("closed", "i8"),
        ("resting", "i8"),
        ("all_heard", "i8"),
        ("cursor", "i8"),  # the node from which the next panel is drawn
        ("credit", "f8"),  # multiplications that the probe may still spend
        ("surprise", "f8"),
        ("level", "f8"),  # the network's MSD from closed windows, and its standard error
        ("level_error", "f8"),
        ("value", "f8"),  # the same with the open window
        ("value_error", "f8"),
    ]
)
SLOT = np.dtype([("node", "i8"), ("count", "f8"), ("power", "f8"), ("value", "f8"), ("error", "f8"), ("noise", "f8")])

ALLOWANCE = 5e7
_CREDIT_PER_ROUND = 100.0
_CREDIT_PER_SAMPLE = 4.0
_SPARE_SAMPLES = 3  # beyond one for each unknown, before a slot can be read
_LONGEST = 2000.0  # samples per node in a window
_PRECISE = 0.2  # the relative error at which a window has said enough
_GROWTH = 1.5
_DRIFT = 0.25  # how much the MSD is taken to change, relatively, from one window to the next
_SURPRISE_RATE = 1 / 48
_SURPRISE_CAP = 9.0
_SURPRISED = 2.0


@kernel(fastmath=REORDER)
def _take(
    slot: Any, frozen: Floats, origin: Floats, gram: Floats, z: Floats, x: Floats, d: float, resting: bool
) -> float:
    """Add z = [1, x, d − xᵀw̄ − b̄], less the slot's origin, to its Gram matrix. Returns how surprising it was."""
    features = len(x)
    residual = d - frozen[features]
    for i in range(features):
        residual -= frozen[i] * x[i]
    square = residual * residual
    settled = slot.count >= 16
    surprise = min(square / slot.power, _SURPRISE_CAP) if settled and slot.power > 0 else 1.0
    if resting:
        return surprise
    if slot.count == 0 and z[0] != 0:
        for i in range(features):
            origin[i] = x[i]
    slot.count += 1
    slot.power += ((surprise * slot.power if settled and slot.power > 0 else square) - slot.power) / slot.count
    for i in range(features):
        z[i + 1] = x[i] - origin[i]
    z[features + 1] = residual
    for i in range(features + 2):
        row, factor = gram[i], z[i]
        for j in range(len(z)):
            row[j] += factor * z[j]
    return surprise


@kernel
def _read_slot(slot: Any, gram: Floats, a: Floats) -> None:
    """With G = XᵀX and v the regression of the residuals on x, ‖v‖² − σ² tr G⁻¹ is unbiased for ‖w* − w̄‖².

    Its variance is 2σ⁴ tr G⁻² + 4σ² vᵀG⁻¹v. Features that did not vary on their own are left out.
    """
    last = len(a) - 1
    slot.noise = math.inf
    if slot.count < last + _SPARE_SAMPLES:
        return
    for i in range(last + 1):
        for j in range(last + 1):
            a[i, j] = gram[i, j]
    freedom = slot.count
    for i in range(last):
        if a[i, i] > 1e-10 * gram[i, i]:
            sweep(a, i)
            freedom -= 1
        else:
            for j in range(last + 1):
                a[i, j] = a[j, i] = 0.0
    noise = max(a[last, last], 1e-14 * gram[last, last]) / freedom
    value = squares = cross = 0.0
    for i in range(1, last):
        value += a[i, last] ** 2 + noise * a[i, i]
        for j in range(1, last):
            squares += (noise * a[i, j]) ** 2
            cross -= noise * a[i, j] * a[i, last] * a[j, last]
    error = math.sqrt(max(2 * squares, 4 * cross - 2 * squares))
    if freedom < slot.count - (gram[0, 0] > 0) and abs(value) + error < 1e150:
        slot.value, slot.error, slot.noise = value, error + 1e-150, math.sqrt(2 * squares) + 1e-150


@kernel
def _read(window: Any, slots: Records, grams: Floats) -> bool:
    """Blend the panel's mean into the network's estimate. Returns whether the window has said enough."""
    scratch = np.zeros((grams.shape[1], (grams.shape[1] + 7) // 8 * 8))
    read = log_noise = count = 0.0
    for s in range(len(slots)):
        _read_slot(slots[s], grams[s], scratch)
        if slots[s].noise < math.inf:
            read += 1
            log_noise += math.log(slots[s].noise)
            count += slots[s].count
    window.credit -= read * len(scratch) ** 3
    if read == 0:
        return False
    # Equal weights keep the mean unbiased. Only a slot far noisier than the rest, as after a wild sample, gets less.
    usual = 3 * math.exp(log_noise / read)
    total = value = variance = 0.0
    for s in range(len(slots)):
        if slots[s].noise < math.inf:
            weight = min(usual / slots[s].noise, 1.0) ** 2
            total += weight
            value += weight * slots[s].value
            variance += (weight * slots[s].error) ** 2
    value, error = value / total, math.sqrt(variance) / total
    before = math.hypot(window.level_error, _DRIFT * window.level)
    apart = math.hypot(before, error)
    if abs(value - window.level) < 3 * apart:
        window.value = window.level + (before / apart) ** 2 * (value - window.level)
        window.value_error = before / apart * error
    else:
        window.value, window.value_error = value, error
    return error < _PRECISE * value or count >= _LONGEST * read


@kernel
def watch(
    windows: Records,
    slots: Records,
    frozen: Floats,
    origins: Floats,
    grams: Floats,
    slot_of: NDArray[np.int8],
    heard: NDArray[np.bool_],
    intercept: bool,
    starts: Indices,
    node: Indices,
    x: Floats,
    d: Floats,
    first: int,
) -> tuple[int, int, int]:
    """Take rounds from `first` until the window closes. Returns where it stopped, and the rounds and samples met."""
    window, seen, rounds = windows[0], windows[0].seen, 0
    z = np.zeros(grams.shape[1])
    z[0] = intercept
    cost = 0.5 * len(z) ** 2 + 30
    for r in range(first, len(starts) - 1):
        start = starts[r]
        labels = d[start : starts[r + 1]]
        present = 0
        for i in range(len(labels)):
            present += labels[i] == labels[i]
        if present == 0:
            continue
        rounds += 1
        window.seen += present
        window.credit = min(window.credit + _CREDIT_PER_ROUND + _CREDIT_PER_SAMPLE * present, ALLOWANCE)
        # In a full round the panel's rows are known, so the other nodes cost nothing.
        full = present == len(slot_of)
        window.all_heard |= full
        for i in range(len(slots) if full else len(labels)):
            if full:
                s, row = i, start + slots[i].node
            elif labels[i] == labels[i]:
                s, row = slot_of[node[start + i]], start + i
                heard[node[row]] = True
            else:
                continue
            if s >= 0 and slots[s].node >= 0:
                surprise = _take(slots[s], frozen[s], origins[s], grams[s], z, x[row], d[row], window.resting != 0)
                window.surprise += _SURPRISE_RATE * (surprise - window.surprise)
                window.credit -= 0.0 if window.resting else cost
        if window.surprise > _SURPRISED:
            window.closed = True
        elif window.resting:
            window.closed = window.credit >= 0
        elif window.seen >= window.due:
            length = window.seen - window.opened
            window.due = window.opened + int(_GROWTH * length) + 1
            # A young estimator changes fast, so no window is longer than the life before it.
            if _read(window, slots, grams) or length >= window.opened:
                window.resting = window.credit < 0
                window.closed = not window.resting
        if window.closed:
            return r + 1, rounds, window.seen - seen
    return len(starts) - 1, rounds, window.seen - seen
