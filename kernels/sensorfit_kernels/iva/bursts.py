"""Blinks, found as bursts that have a blink's length and a pattern that repeats, and subtracted while they last.

With a the pattern and R the covariance between blinks, the row w = R⁻¹a / aᵀR⁻¹a passes a blink whole and as little
else as it can. It is the top generalised eigenvector of the bursts' covariance against R. `cleaned` loses g a wᵀx,
where the gate g is 1 during a blink and 0 between blinks. The pattern is also the reference of the blinks' IVA row.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import Codes, Flags
from sensorfit_kernels.iva.channels import FLAT
from sensorfit_kernels.jit.compiling import REORDER, kernel

BEFORE, AFTER, HOP = 0.6, 0.5, 0.25
"""Seconds: what a burst is judged by, either side of its peak, and the least that is searched at a time."""

SHORTEST, LONGEST = 0.05, 0.5
"""Seconds that a blink lasts, at half its height."""

BURST, CLEAR, TALLEST = 5.0, 8.0, 16.0
"""Heights in robust standard deviations of the slow band: of a burst, of one that the brain does not make and some
blink must reach unless nearly all bursts are alike, and beyond which a burst counts no more."""

SLOWEST = 2.8
"""The slow band is taken to be at most this many times the lower quartile of its bends, or drift and incessant blinks
would hide the blinks. For the brain alone it is about twice."""

TREND, APART = 0.8, 0.3
"""Seconds: over which the level is taken that a burst stands out from, and within which it is the tallest."""

OPENING, OPEN = 2.0, 3.5
"""The gate's ramp, in its unit: the standard deviation of the row's slow band."""

LEAST_UNITS, MOST_UNITS = 8.0, 20.0
"""That unit is bounded so that a usual blink has between these. One that has not yet repeated has the least."""

LOADING = 0.4
"""R's diagonal gains this share of its median. No two blinks are quite alike, and a sharper row would miss them."""

RIVAL = 3.5
"""A channel fades out of the row as it alone explains a sample better than a blink does, wholly by this many units."""

ATTACK, RELEASE, BASELINE, QUIET_MEMORY = 0.015, 0.25, 1.0, 20.0
"""Time constants in seconds: of the gate, of the level that a blink departs from, and of R."""

EPISODE = 2.0
"""Seconds within which other bursts than blinks count once, so that a bout of chewing does not pass for them."""

ALIKE = 0.9
"""The least cosine between two patterns of one source."""

SHOWN = 0.4
"""A reference shows the blinks if it has this mean correlation with them."""

UNJUDGED = 2.0
"""Stands for the share that passed of a burst which came before there was a row."""

EVENTS, JUDGED, FADING = 48, 5, 3.0
"""Bursts: that are kept, that `left` is taken over, and that make an earlier one fade by a factor of e."""

HISTORY, HISTORY_RATE, STRETCH = 384, 24, 16
"""Samples of the slow band: that are kept, in a second, and in a stretch."""


class Pace(NamedTuple):
    """The time constants as shares per sample. Bursts are sought in every `stride`-th sample, `rate` a second."""

    attack: float
    release: float
    baseline: float
    stride: int
    rate: float

    @classmethod
    def of(cls, sample_rate: float, high_pass: float) -> "Pace":
        attack, release, baseline = (-math.expm1(-1 / (sample_rate * time)) for time in (ATTACK, RELEASE, BASELINE))
        stride = math.ceil(sample_rate / 260)
        return cls(attack, release, baseline * (high_pass < 0.5), min(stride, 2**62), sample_rate / stride)

    @property
    def least(self) -> int:
        """How many samples a search needs."""
        return math.ceil((BEFORE + AFTER + HOP) * self.rate)


class Blinks(NamedTuple):
    """What is known of a node's blinks."""

    events: Annotated[Floats, "node event channel"]  # the last bursts' patterns, of length 1, newest first
    shown: Annotated[Floats, "node event signal"]  # by each reference: its correlation, less if it is faint
    heights: Annotated[Floats, "node event"]
    sizes: Annotated[Floats, "node event"]  # in the channels' units
    passed: Annotated[Floats, "node event"]  # the share that got through, less than 0 if too much was taken
    members: Annotated[Flags, "node event"]  # which of them are blinks
    likeness: Annotated[Floats, "node signal"]  # the mean of `shown` over those
    pattern: Annotated[Floats, "node channel"]  # a, scaled to suit the row; zero until a blink has been seen
    row: Annotated[Floats, "node channel"]  # w, in the gate's unit
    rivals: Annotated[Floats, "node channel channel"]  # the like rows, as noisy, for a fault in each one channel
    quiet: Annotated[Floats, "node channel channel"]  # R, as a fading sum


class Gate(NamedTuple):
    baseline: Annotated[Floats, "node column"]
    smooth: Annotated[Floats, "node"]
    envelope: Annotated[Floats, "node"]
    seen: Annotated[Indices, "node"]  # samples
    kept: Annotated[Indices, "node"]  # of those, how many are in `recent`
    recent: Annotated[Floats, "node recent column"]
    taken: Annotated[Floats, "node recent"]  # g ‖a‖ wᵀx
    searched: Annotated[Indices, "node"]  # samples that have left `recent`
    resting: Annotated[Indices, "node"]  # `searched` at the end of the last burst
    history: Annotated[Floats, "node history column"]  # the slow band, thinned out, newest first


@kernel(_nrt=False, fastmath=REORDER)
def subtract(
    blinks: Blinks, gated: Flags, gate: Gate, pace: Pace, node: Indices, x: Floats, faults: Codes, cleaned: Floats
) -> None:
    """Run the gate over the samples, take the blinks out of `cleaned`, and keep what `search` needs."""
    (pattern, row, rivals), (baseline, smooth, envelope, seen, kept, recent, taken) = blinks[7:10], gate[:7]
    for i in range(len(node)):
        k, y = node[i], 0.0
        for c in range(row.shape[1]):
            y += row[k, c] * (x[i, c] - baseline[k, c])
        plain, best = y, y * y
        for other in range(row.shape[1] if max(abs(y), envelope[k]) > OPENING else 0):
            rival = overlap = 0.0
            for c in range(row.shape[1]):
                rival += rivals[k, other, c] * (x[i, c] - baseline[k, c])
                overlap += rivals[k, other, c] * pattern[k, c]
            if rival * rival > best:
                best, without = rival * rival, (plain - overlap * rival) / (1.01 - overlap * overlap)
                y = plain + min((best - plain * plain) / (RIVAL * RIVAL), 1.0) * (without - plain)
        smooth[k] += pace.attack * (y - smooth[k])
        envelope[k] = max(min(abs(smooth[k]), 4 * OPEN), (1 - pace.release) * envelope[k], 1e-9)
        gain = min(max((envelope[k] - OPENING) / (OPEN - OPENING), 0.0), 1.0) * gated[k]
        size = 0.0
        for c in range(row.shape[1] if gain else 0):
            size += pattern[k, c] * pattern[k, c]
            cleaned[i, c] -= gain * y * pattern[k, c] * (faults[i, c] != FLAT)
        keep = seen[k] % pace.stride == 0 and kept[k] < recent.shape[1]
        share = max(pace.baseline * (1.1 - gain), 1 / (seen[k] + 1)) if pace.baseline else 0.0
        for c in range(x.shape[1]):
            departure = 0.0 if math.isnan(x[i, c]) else x[i, c] - baseline[k, c]
            baseline[k, c] += share * departure
            if keep:
                recent[k, kept[k], c] = departure * (1 - share)
        if keep:
            taken[k, kept[k]] = gain * y * math.sqrt(size)
        seen[k], kept[k] = seen[k] + 1, kept[k] + keep


def _mean(x: Floats, samples: float) -> Floats:
    return np.asarray(uniform_filter1d(x, round(samples) | 1, axis=0))


def _quartile(x: Floats) -> Floats:
    return np.asarray(np.partition(x, len(x) // 4, axis=0)[len(x) // 4])


def _spread(history: Floats) -> Floats:
    """The standard deviation between bursts, however frequent those are: from the lower quartile of its stretches."""
    count = max(len(history) // STRETCH, 1)
    powers = np.square(history[: count * STRETCH]).reshape(count, -1, *history.shape[1:]).mean(axis=1)
    return np.asarray(1.3 * np.sqrt(_quartile(powers)))


def search(blinks: Blinks, gate: Gate, k: int, rate: float, used: Flags, guided: bool, learning: bool) -> bool:
    """Look for bursts in what node k has lately sent, on the channels `used`. Returns whether there was one.

    If `guided`, only bursts that a reference shows can be blinks.
    """
    before, after, channels = round(BEFORE * rate), round(AFTER * rate), len(used)
    count, searched = gate.kept[k] - before - after, gate.searched[k]
    x, new = gate.recent[k, : gate.kept[k]], slice(before, before + count)
    slow, every = _mean(_mean(x, 0.04 * rate), 0.04 * rate), max(round(rate / HISTORY_RATE), 1)
    gate.history[k] = np.concatenate([slow[new][-searched % every :: every][::-1], gate.history[k]])[:HISTORY]
    history, trend = gate.history[k, : math.ceil((searched + count) / every)], _mean(slow, TREND * rate)
    bends = np.abs(history[2:] - 2 * history[1:-1] + history[:-2])
    spread, band, found = np.minimum(_spread(history), SLOWEST * _quartile(bends)) + 1e-200, slow - trend, False
    height = (np.abs(band) / spread)[:, :channels][:, used].max(axis=1)
    peaks = (height > BURST) & (height == maximum_filter1d(height, round(2 * APART * rate) | 1))
    for t in before + np.flatnonzero(peaks[new]):
        span, c = slice(t - before, t + after), int(np.argmax(np.abs(band[t, :channels]) * used))
        burst = _describe(x[span] - trend[span], band[span], c, used, spread, rate)
        if burst and not (searched + t < gate.resting[k] + EPISODE * rate and _echoes(blinks, k, burst[0])):
            core = slice(t - before // 8, t + before // 8 + 1)
            taken = gate.taken[k, core] * blinks.pattern[k, c] / (np.linalg.norm(blinks.pattern[k]) + 1e-300)
            passed = np.clip(1 - taken @ slow[core, c] / (x[core, c] @ slow[core, c] + 1e-300), -1, 1)
            _remember(blinks, k, *burst, abs(band[t, c]) / spread[c], passed if blinks.row[k].any() else UNJUDGED)
            gate.resting[k], found = searched + t + after, True
    if found:
        _choose(blinks, k, guided, learning)
    if learning:
        calm = x[new, :channels][max(gate.resting[k] - searched - before, 0) if not found else count :]
        _follow_quiet(blinks.quiet[k], calm, count / rate)
        if blinks.members[k].any() and blinks.quiet[k].any():
            _aim(blinks, k, used, history[:, :channels])
    gate.recent[k, : before + after], gate.taken[k, : before + after] = x[count:], gate.taken[k, count : len(x)]
    gate.kept[k], gate.searched[k] = before + after, searched + count
    return found


def _describe(
    x: Floats, slow: Floats, c: int, used: Flags, spread: Floats, rate: float
) -> tuple[Floats, Floats, float] | None:
    """Of a burst that peaks in channel c after BEFORE seconds: its pattern, how each reference shows it, its size.

    None unless it is like a blink: of the right length, slow, and in more than one channel.
    """
    peak, channels = round(BEFORE * rate), len(used)
    core, wave = slice(peak - round(0.15 * rate), peak + round(0.3 * rate)), slow[:, c] / slow[peak, c]
    low = np.flatnonzero(wave < 0.5)
    length = (low[low > peak].min(initial=len(wave)) - low[low < peak].max(initial=0) - 1) / rate
    smooth = np.square(x[core, c] - slow[core, c]).sum() < 0.5 * np.square(slow[core, c]).sum()
    gradual = np.abs(np.diff(x[core, c])).max() < abs(slow[peak, c])
    along = wave[core] @ slow[core] / np.linalg.norm(wave[core])
    correlation = along / (np.linalg.norm(slow[core], axis=0) + 1e-300)
    shared = np.count_nonzero(np.abs(correlation[:channels][used]) > 0.7) >= min(2, used.sum())
    if not (SHORTEST <= length <= LONGEST and smooth and gradual and shared):
        return None
    stands_out = np.minimum(slow[core].std(axis=0) / (2 * spread), 1)
    size = float(np.linalg.norm(slow[peak, :channels][used]))
    return along[:channels] * used, (correlation * stands_out)[channels:], size


def _echoes(blinks: Blinks, k: int, pattern: Floats) -> bool:
    """Whether a pattern repeats that of the last burst, which was no blink."""
    stranger = blinks.members[k].any() and not blinks.members[k, 0]
    return bool(stranger and pattern @ blinks.events[k, 0] > ALIKE * np.linalg.norm(pattern))


def _remember(
    blinks: Blinks, k: int, pattern: Floats, shown: Floats, size: float, height: float, passed: float
) -> None:
    others = np.flatnonzero(~blinks.members[k])  # however many they are, they do not crowd out the blinks
    oldest = others[-1] if 2 * len(others) > EVENTS else EVENTS - 1
    news: tuple[Floats | float, ...] = pattern, shown, min(height, TALLEST), size, passed, False
    for past, latest in zip(blinks[:6], news, strict=True):
        past[k, 1 : oldest + 1], past[k, 0] = past[k, :oldest].copy(), latest


def _freshness(heights: Floats) -> Floats:
    """A burst's weight fades with each later one that is clear or as tall, so that a new pattern takes over."""
    later = np.tril(np.minimum(heights / np.clip(heights[:, None], 1e-9, CLEAR), 1) ** 4, -1).sum(axis=1)
    return np.asarray(np.exp(-later / FADING))


def _choose(blinks: Blinks, k: int, guided: bool, learning: bool) -> None:
    """Blinks are the bursts that repeat, and most agree in pattern and in sign, which eye movements do not."""
    units, heights = blinks.events[k], blinks.heights[k]
    units /= np.linalg.norm(units, axis=1, keepdims=True) + 1e-300
    cosines = units @ units.T
    votes = np.sign(cosines) * (np.abs(cosines) > ALIKE) * heights**2
    likeness = votes @ blinks.shown[k] / (np.abs(votes).sum(axis=1, keepdims=True) + 1e-300)
    support = votes.sum(axis=1)
    enough = blinks.members[k] | (votes.max(axis=1) > CLEAR**2) | (support > max(CLEAR**2, 0.7 * heights @ heights))
    support = enough * (votes @ _freshness(heights)) * np.minimum((votes > 0).sum(axis=1), 3)
    support *= np.abs(likeness).max(axis=1) > SHOWN if guided else 1
    best = np.argmax(support)
    if learning:
        blinks.members[k], blinks.likeness[k] = (votes[best] > 0) & (support[best] > 0), likeness[best]
        blinks.row[k] = blinks.pattern[k] = 0
    else:
        blinks.members[k] = units @ blinks.pattern[k] > ALIKE * np.linalg.norm(blinks.pattern[k])


def _follow_quiet(quiet: Floats, x: Floats, seconds: float) -> None:
    """Each stretch counts by its length, or less where most channels are louder than usual."""
    if len(x):
        keep, product = math.exp(-seconds / QUIET_MEMORY), x.T @ x / len(x)
        typical = np.median(product.diagonal())
        quiet[:] = keep * quiet + (1 - keep) * product / (typical + 1e-6 * product.trace() + 1e-300)


def _aim(blinks: Blinks, k: int, used: Flags, history: Floats) -> None:
    weights = blinks.heights[k] * blinks.sizes[k] * np.sqrt(_freshness(blinks.heights[k])) * blinks.members[k]
    usual, inside = weights / (weights.sum() + 1e-300) * blinks.sizes[k] @ blinks.events[k], np.ix_(used, used)
    quiet, precision = blinks.quiet[k][inside], np.zeros(blinks.quiet[k].shape)
    precision[inside] = np.linalg.inv(quiet + (LOADING * np.median(quiet.diagonal()) + 1e-9) * np.eye(len(quiet)))
    if (power := usual @ precision @ usual) > 1e-200:
        row, most = precision @ usual / power, min(LEAST_UNITS * blinks.members[k].sum(), MOST_UNITS)
        unit = np.clip(_spread(history @ row), 1 / most, 1 / LEAST_UNITS)
        blinks.row[k], blinks.pattern[k] = row / unit, usual * unit
        blinks.rivals[k] = precision / np.sqrt(power * (precision.diagonal() + ~used))[:, None] / unit


def left(blinks: Blinks, k: int) -> float:
    """The median share of the last few blinks that got through, each judged before it was learnt from.

    The shares have signs, so that the brain's part in them cancels.
    """
    passed = blinks.passed[k, blinks.members[k] & (blinks.passed[k] != UNJUDGED)][:JUDGED]
    strange = (~blinks.members[k, :2] & (blinks.heights[k, :2] > CLEAR)).all()
    if strange and blinks.events[k, 0] @ blinks.events[k, 1] > ALIKE and len(passed):  # blinks with a new pattern
        passed = blinks.passed[k, :2]
    return abs(float(np.median(passed))) if len(passed) else math.nan
