"""The kernels of the MSD probe: gathering a panel's samples, and comparing weights with their least squares."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.linear import INNER, add_into, add_outer_lower, apply_lower, drop, is_independent, mirror, sweep

WINDOW = np.dtype(
    [
        ("seen", "i8"),  # samples of the whole network
        ("opened", "i8"),  # `seen` when this window opened
        ("due", "i8"),  # `seen` at the next review
        ("stopped", "i8"),  # whether that review waits
        ("all_heard", "i8"),
        ("turn", "i8"),  # windows so far
        ("credit", "f8"),  # nanoseconds, roughly, that the probe may still spend
        ("offered", "f8"),  # the panel's samples in this window, and those that the credit allowed
        ("taken", "f8"),
        ("surprise", "f8"),  # the running mean of the panel's squared residuals, each over its usual size
        ("before", "f8", 2),  # the network's MSD when the window opened, and its standard error
        ("reviewed", "f8", 2),  # the same at the last review
    ]
)

ALLOWANCE = 2e7
SURPRISED = 2.0
_SURPRISE_CAP = 9.0
_SURPRISE_SAMPLES = 48
_SETTLED = 32
_CREDIT_PER_ROUND = 40.0
_CREDIT_PER_SAMPLE = 0.3
_SPARE_SAMPLES = 3  # beyond one for each unknown, before a slot can be read

DISTANCE, VARIANCE, OWN_VARIANCE, NOISE, ERROR, COUNT = range(6)
"""The columns of a reading."""


class Panel(NamedTuple):
    """A slot holds one node's Σ z zᵀ, in the lower triangle, for z = [1, x, d] less the slot's origin."""

    window: NDArray[Any]
    node: Indices  # (slots,), -1 where free
    origins: Floats
    frozen: Floats  # [w, intercept] at the last review
    usual: Floats  # how many residuals from those there have been, and their running mean square
    older: Floats  # from the window's opening to the last review
    recent: Floats  # since then
    slot: NDArray[np.int8]  # (nodes,), -1 outside the panel
    heard: NDArray[np.bool_]  # (nodes,): whether it has sent since the window opened


@kernel(**INNER, forceinline=True)
def _take(panel: Panel, slot: int, intercept: bool, z: Floats, x: Floats, d: float) -> None:
    origin, last = panel.origins[slot], len(x) + 1
    if not origin[0]:
        origin[0], origin[last] = 1.0, intercept * d
        for i in range(len(x)):
            origin[i + 1] = intercept * x[i]
    z[0], z[last] = 1.0, d - origin[last]
    for i in range(len(x)):
        z[i + 1] = x[i] - origin[i + 1]
    add_outer_lower(panel.recent[slot], z, 1.0)


@kernel(**INNER, fastmath=REORDER)
def _surprise(frozen: Floats, usual: Floats, x: Floats, d: float) -> float:
    residual = d - frozen[len(x)]
    for i in range(len(x)):
        residual -= frozen[i] * x[i]
    square = min(residual * residual, 1e300)
    if usual[0] < _SETTLED or not usual[1]:
        usual[0] += 1
        usual[1] += (square - usual[1]) / usual[0]
        return 1.0
    surprise = min(square / usual[1], _SURPRISE_CAP)
    usual[1] *= 1 + (surprise - 1) / (4 * _SETTLED)
    return surprise


@kernel(_nrt=False)
def watch(
    panel: Panel, intercept: bool, z: Floats, starts: Indices, node: Indices, x: Floats, d: Floats, first: int
) -> tuple[int, int, int]:
    """Take rounds from `first` until a review is due. Returns the stop, and the rounds and samples before it."""
    window, seen, rounds = panel.window[0], panel.window[0].seen, 0
    cost = 15 + 0.2 * panel.recent.shape[1] ** 2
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
        affordable = window.credit >= 0
        # In a full round the panel's rows are known, so the other nodes cost nothing.
        full = present == len(panel.slot)
        window.all_heard |= full
        offered = 0
        for i in range(len(panel.node) if full else len(labels)):
            if full:
                slot, row = i if panel.node[i] >= 0 else -1, start + panel.node[i]
            else:
                slot, row = panel.slot[node[start + i]] if labels[i] == labels[i] else -1, start + i
                panel.heard[node[row]] |= labels[i] == labels[i]
            if slot >= 0:
                offered += 1
                if affordable:
                    _take(panel, slot, intercept, z, x[row], d[row])
                    surprise = _surprise(panel.frozen[slot], panel.usual[slot], x[row], d[row])
                    window.surprise += (surprise - window.surprise) / _SURPRISE_SAMPLES
        window.offered += offered
        if affordable:
            window.taken += offered
            window.credit -= offered * cost
            if window.seen >= window.due or window.surprise > SURPRISED:
                window.stopped = True
                return r + 1, rounds, window.seen - seen
    return len(starts) - 1, rounds, window.seen - seen


@kernel(**INNER)
def _regress(a: Floats, gram: Floats, intercept: bool) -> float:
    """Sweep `a`, which starts as `gram`, and return σ². It is NaN if no feature has varied on its own."""
    last, freedom, slopes = len(a) - 1, gram[0, 0], 0
    for i in range(last):
        if (i or intercept) and is_independent(a[i, i], gram[i, i]):
            sweep(a, i)
            freedom -= 1
            slopes += i > 0
        else:
            drop(a, i)
    return max(a[last, last], 1e-14 * gram[last, last]) / freedom if slopes else math.nan


@kernel(_nrt=False)
def compare(panel: Panel, with_older: bool, intercept: bool, w: Floats, shared: Floats, work: Floats, out: Floats) -> None:
    """Read each slot that has enough samples, and leave a NaN in the others.

    With ŵ the slot's least squares, C its covariance and v = w − ŵ, a reading holds ‖v‖², tr C, tr C given the shared
    part of w, and the standard error of ‖v‖² from noise alone, √(2 tr C²), and in all, √(4 vᵀC v − 2 tr C²).
    `shared` has a row [0, θ] for each shared direction.
    """
    gram, a, v, product = work[0], work[1], work[2, 0], work[2, 1]
    last = len(a) - 1
    for slot in range(len(out)):
        out[slot, NOISE] = math.nan
        add_into(gram, panel.recent[slot], panel.older[slot], 1.0 * with_older)
        if panel.node[slot] < 0 or gram[0, 0] < last + _SPARE_SAMPLES:
            continue
        mirror(gram)
        add_into(a, gram, gram, 0.0)
        noise = _regress(a, gram, intercept)
        for i in range(1, last):
            v[i] = w[slot, i - 1] - a[i, last] if a[i, i] else 0.0
        drop(a, 0)
        drop(a, last)
        apply_lower(product, a, v)
        distance = variance = squares = cross = 0.0
        for i in range(1, last):
            distance += v[i] * v[i]
            variance -= noise * a[i, i]
            cross -= noise * v[i] * product[i]
            for j in range(1, last):
                squares += (noise * a[i, j]) ** 2
        for theta in shared:
            apply_lower(product, a, theta)
            length = 0.0
            for i in range(1, last):
                length -= theta[i] * product[i]
            if noise * length > 1e-10 * variance:
                add_outer_lower(a, product, 1 / length)
        own = 0.0
        for i in range(1, last):
            own -= noise * a[i, i]
        error = math.sqrt(max(2 * squares, 4 * cross - 2 * squares))
        if distance + variance + error < 1e150:
            out[slot, DISTANCE], out[slot, VARIANCE], out[slot, OWN_VARIANCE] = distance, variance, max(own, 0.0)
            out[slot, NOISE], out[slot, ERROR] = math.sqrt(2 * squares) + 1e-150, error + 1e-150
            out[slot, COUNT] = gram[0, 0]
