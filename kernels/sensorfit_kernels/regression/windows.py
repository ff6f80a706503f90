"""The MSD probe's window: the samples of a small panel of nodes, gathered as they pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.compiled import REORDER, kernel
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.linear import INNER, add_outer_lower

WINDOW = np.dtype(
    [
        ("seen", "i8"),  # samples of the whole network
        ("opened", "i8"),  # `seen` when this window opened
        ("due", "i8"),  # `seen` at the next review
        ("stopped", "i8"),  # whether that review waits
        ("all_heard", "i8"),
        ("turn", "i8"),  # windows so far
        ("credit", "f8"),  # nanoseconds, roughly, that the probe may still spend
        ("allowance", "f8"),  # the most credit that it can save
        ("toll", "f8"),  # what each sample of a round that is taken pays towards the next review
        ("urgent", "i8"),  # `seen` up to which the reserve may be spent, after an alarm
        ("offered", "f8"),  # the panel's samples in this window, and those that the credit allowed
        ("taken", "f8"),
        ("surprise", "f8"),  # the running mean of the panel's squared residuals, each over its usual size
        ("before", "f8", 3),  # the network's `Figure` when the window opened
        ("reviewed", "f8", 3),  # the same at the last review
        (
            "shortfalls",
            "f8",
            (8, 2),
        ),  # by how much the next samples found the last few of those too low, and the errors
        ("lag", "f8"),  # what is believable of that
    ]
)

SURPRISED = 2.0
_RESERVE = 1e6
_SURPRISE_CAP = 9.0
_SURPRISE_SAMPLES = 48
_SETTLED = 32
_CREDIT_PER_ROUND = 40.0
_CREDIT_PER_SAMPLE = 0.3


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
    cost = 15 + 0.08 * panel.recent.shape[1] ** 2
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
        window.credit = min(window.credit + _CREDIT_PER_ROUND + _CREDIT_PER_SAMPLE * present, window.allowance)
        affordable = window.credit >= (0.0 if window.seen <= window.urgent else _RESERVE)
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
        if not affordable:
            window.due += present
        else:
            window.taken += offered
            window.credit -= offered * cost + present * window.toll
            if window.seen >= window.due or window.surprise > SURPRISED:
                window.stopped = True
                return r + 1, rounds, window.seen - seen
    return len(starts) - 1, rounds, window.seen - seen
