"""The MSD probe's window: the samples of a small panel of nodes, gathered as they pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.linear import INNER, add_outer_lower

WINDOW = np.dtype(
    [
        ("seen", "i8"),  # samples of the whole network
        ("opened", "i8"),  # `seen` when this window opened
        ("due", "i8"),  # `seen` at the next review
        ("stopped", "i8"),  # whether that review waits
        ("all_heard", "i8"),
        ("former", "f8"),  # the last window's `taken`
        ("turn", "i8"),  # windows so far
        ("price", "f8"),  # of taking one sample
        ("asleep", "i8"),  # whether the probe is saving up, and only looks out for a jump
        ("credit", "f8"),  # nanoseconds, roughly, that the probe may still spend
        ("allowance", "f8"),  # the most credit that it can save
        ("reserve", "f8"),  # the part of that which is kept for readings after the start or a jump
        ("patrol", "f8"),  # the credit for looking out
        ("looks", "i8"),  # rounds in which the panel was seen in this window, asleep or awake
        ("alarm", "i8"),  # `seen` at the last jump
        ("urgent", "i8"),  # `seen` from which the reserve may be spent
        ("slept", "i8"),  # `seen` when it fell asleep
        ("gap", "f8"),  # the window's last sleep, over the time awake after it; 0 for an unbroken window
        ("taken", "f8"),  # the network's samples while awake in this window, and those of them from the panel
        ("offered", "f8"),
        ("surprise", "f8"),  # the running mean of the panel's squared residuals, each over its usual size
        ("leash", "f8"),  # the MSD of the panel's anchors, as far as it is known
        ("adrift", "f8"),  # how far w strayed from them in the last sleep, squared, for each sample; or 0
        ("before", "f8", 3),  # the network's `Figure` when the window opened
        ("reviewed", "f8", 3),  # the same at the last review
        ("standing", "f8", 3),  # its mean over the last few, which is given while there is no fresh one
        ("shortfalls", "f8", (8, 2)),  # by how much the next samples found the last few too low, and the errors
        ("lag", "f8"),  # what is believable of that
    ]
)

SURPRISED = 2.0
_SURPRISE_CAP = 9.0
_SURPRISE_SAMPLES = 48
_SETTLED = 32
_CREDIT_PER_ROUND = 20.0
_CREDIT_PER_VALUE = 0.02
_PATROL = 0.3  # of the credit


class Panel(NamedTuple):
    """A slot holds one node's Σ z zᵀ, in the lower triangle, for z = [1, x, d] less the slot's origin."""

    window: NDArray[Any]
    node: Indices  # (slots,), -1 where free
    origins: Floats
    frozen: Floats  # [w, intercept] at the last review
    anchors: Floats  # w early in the window
    usual: Floats  # how many residuals from `frozen` there have been, and their running mean square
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


@kernel(**INNER, forceinline=True)
def _look(
    panel: Panel, intercept: bool, z: Floats, node: Indices, x: Floats, d: Floats, start: int, stop: int, present: int
) -> int:
    """Check one round's samples from the panel, take them unless asleep, and count them."""
    window, count = panel.window[0], 0
    full = present == len(panel.slot)  # then the panel's rows are known, so the other nodes cost nothing
    window.all_heard |= full
    for i in range(len(panel.node) if full else stop - start):
        if full:
            slot, row = i if panel.node[i] >= 0 else -1, start + panel.node[i]
        else:
            row = start + i
            slot = panel.slot[node[row]] if d[row] == d[row] else -1
            panel.heard[node[row]] |= d[row] == d[row]
        if slot >= 0:
            count += 1
            if not window.asleep:
                _take(panel, slot, intercept, z, x[row], d[row])
            surprise = _surprise(panel.frozen[slot], panel.usual[slot], x[row], d[row])
            window.surprise += (surprise - window.surprise) / _SURPRISE_SAMPLES
    window.looks += count > 0
    return count


@kernel(_nrt=False)
def watch(
    panel: Panel, intercept: bool, z: Floats, starts: Indices, node: Indices, x: Floats, d: Floats, first: int
) -> tuple[int, int, int]:
    """Take rounds from `first` until a review is due. Returns the stop, and the rounds and samples before it."""
    window, seen, rounds, width = panel.window[0], panel.window[0].seen, 0, panel.recent.shape[1]
    for r in range(first, len(starts) - 1):
        start, present = starts[r], 0
        for row in range(start, starts[r + 1]):
            present += d[np.uint64(row)] == d[np.uint64(row)]
        if present == 0:
            continue
        rounds += 1
        window.seen += present
        income = _CREDIT_PER_ROUND + _CREDIT_PER_VALUE * width * present
        window.credit = min(window.credit + income, window.allowance)
        if window.asleep:
            # A new panel must first learn its usual residuals.
            window.patrol = min(window.patrol + _PATROL * income, 0.0) * (window.looks > _SETTLED)
            if window.patrol < 0 or window.credit < 0:
                continue
            window.patrol -= (10 + 0.3 * width) * _look(panel, intercept, z, node, x, d, start, starts[r + 1], present)
            due = window.credit >= window.reserve or window.seen >= window.urgent
        else:
            offered = _look(panel, intercept, z, node, x, d, start, starts[r + 1], present)
            window.offered += offered
            window.taken += present
            window.credit -= offered * window.price
            due = window.seen >= window.due
        if due or window.surprise > SURPRISED:
            window.stopped = True
            return r + 1, rounds, window.seen - seen
    return len(starts) - 1, rounds, window.seen - seen
