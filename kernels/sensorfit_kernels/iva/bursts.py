"""Blinks, found as bursts that have a blink's length and a pattern that repeats, and subtracted while they last.

With a the pattern and R the covariance between blinks, the row w = R⁻¹a / aᵀR⁻¹a passes a blink whole and as little
else as it can. It is the top generalised eigenvector of the bursts' covariance against R. `cleaned` loses g a wᵀx,
where the gate g is 1 during a blink and 0 between blinks. The pattern is also the reference of the blinks' IVA row.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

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

SLOWEST = 3.0
"""Bursts are sought as if the slow band were at most this many times the rest, or incessant blinks would hide."""

OPENING, OPEN = 2.0, 3.5
"""The gate's ramp, in standard deviations of the row's slow band."""

RIVAL = 10.0
"""The gate shuts for a sample that one channel alone explains better than a blink does, by this many of those."""

ATTACK, RELEASE, BASELINE, QUIET_MEMORY = 0.015, 0.25, 1.0, 20.0
"""Time constants in seconds: of the gate, of the level that a blink departs from, and of R."""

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
    passed: Annotated[Floats, "node event"]  # the share that got through, less than 0 if too much was taken
    members: Annotated[Flags, "node event"]  # which of them are blinks
    likeness: Annotated[Floats, "node signal"]  # the mean of `shown` over those
    pattern: Annotated[Floats, "node channel"]  # a, scaled to suit the row; zero until a blink has been seen
    row: Annotated[Floats, "node channel"]  # w, scaled so that its slow band is 1 between blinks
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
    fast: Annotated[Floats, "node column"]  # the mean size of what is not in the slow band
    history: Annotated[Floats, "node history column"]  # the slow band, thinned out, newest first


@kernel(_nrt=False, fastmath=REORDER)
def subtract(
    blinks: Blinks, gated: Flags, gate: Gate, pace: Pace, node: Indices, x: Floats, faults: Codes, cleaned: Floats
) -> None:
    """Run the gate over the samples, take the blinks out of `cleaned`, and keep what `search` needs."""
    (pattern, row, rivals), (baseline, smooth, envelope, seen, kept, recent, taken) = blinks[6:9], gate[:7]
    for i in range(len(node)):
        k, y = node[i], 0.0
        for c in range(row.shape[1]):
            y += row[k, c] * (x[i, c] - baseline[k, c])
        smooth[k] += pace.attack * (y - smooth[k])
        envelope[k] = max(min(abs(smooth[k]), 4 * OPEN), (1 - pace.release) * envelope[k], 1e-9)
        gain = min(max((envelope[k] - OPENING) / (OPEN - OPENING), 0.0), 1.0)
        for other in range(row.shape[1] if gain else 0):
            rival = 0.0
            for c in range(row.shape[1]):
                rival += rivals[k, other, c] * (x[i, c] - baseline[k, c])
            gain *= gated[k] and rival * rival < y * y + RIVAL * RIVAL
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


def _slow(x: Floats, rate: float) -> Floats:
    width = max(round(0.04 * rate), 1) | 1
    return np.asarray(uniform_filter1d(uniform_filter1d(x, width, axis=0), width, axis=0))


def _spread(history: Floats) -> Floats:
    """The standard deviation between bursts, however frequent those are: from the lower quartile of its stretches."""
    count = max(len(history) // STRETCH, 1)
    powers = np.square(history[: count * STRETCH]).reshape(count, -1, *history.shape[1:]).mean(axis=1)
    return np.asarray(1.3 * np.sqrt(np.partition(powers, count // 4, axis=0)[count // 4]) + 1e-200)


def search(blinks: Blinks, gate: Gate, k: int, rate: float, used: Flags, guided: bool, learning: bool) -> bool:
    """Look for bursts in what node k has lately sent, on the channels `used`. Returns whether there was one.

    If `guided`, only bursts that a reference shows can be blinks.
    """
    before, after, channels = round(BEFORE * rate), round(AFTER * rate), len(used)
    count, searched = gate.kept[k] - before - after, gate.searched[k]
    x, new = gate.recent[k, : gate.kept[k]], slice(before, before + count)
    slow, every = _slow(x, rate), max(round(rate / HISTORY_RATE), 1)
    gate.history[k] = np.concatenate([slow[new][-searched % every :: every][::-1], gate.history[k]])[:HISTORY]
    history, share = gate.history[k, : math.ceil((searched + count) / every)], count / (min(searched, 8 * rate) + count)
    gate.fast[k] += share * (np.abs(x[new] - slow[new]).mean(axis=0) - gate.fast[k])
    spread, found = _spread(history), False
    height = (np.abs(slow) / np.minimum(spread, SLOWEST * gate.fast[k] + 1e-200))[:, :channels][:, used].max(axis=1)
    peaks = (height[1:-1] > BURST) & (height[1:-1] >= height[:-2]) & (height[1:-1] > height[2:])
    for t in before + np.flatnonzero(peaks[before - 1 : before - 1 + count]):
        span, c = slice(t - before, t + after), int(np.argmax(np.abs(slow[t, :channels]) * used))
        if searched + t >= gate.resting[k] and (burst := _describe(x[span], slow[span], c, used, spread, rate)):
            core = slice(t - before // 8, t + before // 8 + 1)
            taken = gate.taken[k, core] * blinks.pattern[k, c] / (np.linalg.norm(blinks.pattern[k]) + 1e-300)
            passed = np.clip(1 - taken @ slow[core, c] / (x[core, c] @ slow[core, c] + 1e-300), -1, 1)
            _remember(blinks, k, *burst, abs(slow[t, c]) / spread[c], passed if blinks.row[k].any() else UNJUDGED)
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
) -> tuple[Floats, Floats] | None:
    """The pattern of a burst that peaks in channel c after BEFORE seconds, and how well each reference shows it.

    None unless it is like a blink: of the right length, a first lobe out of calm, slow, and in more than one channel.
    """
    peak, channels = round(BEFORE * rate), len(used)
    core, wave = slice(peak - round(0.15 * rate), peak + round(0.3 * rate)), slow[:, c] / slow[peak, c]
    low = np.flatnonzero(wave < 0.5)
    length = (low[low > peak].min(initial=len(wave)) - low[low < peak].max(initial=0) - 1) / rate
    first = np.abs(wave[: peak // 2]).max() < 0.6 and np.abs(wave).max() < 2
    smooth = np.square(x[core, c] - slow[core, c]).sum() < 0.5 * np.square(slow[core, c]).sum()
    gradual = np.abs(np.diff(x[core, c])).max() < abs(slow[peak, c])
    along = wave[core] @ slow[core] / np.linalg.norm(wave[core])
    correlation = along / (np.linalg.norm(slow[core], axis=0) + 1e-300)
    shared = np.count_nonzero(np.abs(correlation[:channels][used]) > 0.7) >= min(2, used.sum())
    if not (SHORTEST <= length <= LONGEST and first and smooth and gradual and shared):
        return None
    stands_out = np.minimum(slow[core].std(axis=0) / (2 * spread), 1)
    return along[:channels] * used, (correlation * stands_out)[channels:]


def _remember(blinks: Blinks, k: int, pattern: Floats, shown: Floats, height: float, passed: float) -> None:
    others = np.flatnonzero(~blinks.members[k])  # however many they are, they do not crowd out the blinks
    oldest = others[-1] if 2 * len(others) > EVENTS else EVENTS - 1
    news: tuple[Floats | float, ...] = pattern, shown, min(height, TALLEST), passed, False
    for past, latest in zip(blinks[:5], news, strict=True):
        past[k, 1 : oldest + 1], past[k, 0] = past[k, :oldest].copy(), latest


def _freshness(heights: Floats) -> Floats:
    """A burst's weight fades with each later one that is clear or as tall, so that a new pattern takes over."""
    later = np.tril(np.minimum(heights / np.clip(heights[:, None], 1e-9, CLEAR), 1) ** 4, -1).sum(axis=1)
    return np.asarray(np.exp(-later / FADING))


def _choose(blinks: Blinks, k: int, guided: bool, learning: bool) -> None:
    """Blinks are the bursts that most agree in pattern and in sign, which eye movements do not."""
    units, heights = blinks.events[k], blinks.heights[k]
    units /= np.linalg.norm(units, axis=1, keepdims=True) + 1e-300
    cosines = units @ units.T
    votes = np.sign(cosines) * (np.abs(cosines) > ALIKE) * heights**2
    likeness = votes @ blinks.shown[k] / (np.abs(votes).sum(axis=1, keepdims=True) + 1e-300)
    support = votes.sum(axis=1)
    enough = blinks.members[k] | (votes.max(axis=1) > CLEAR**2) | (support > max(CLEAR**2, 0.7 * heights @ heights))
    support = enough * (votes @ _freshness(heights))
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
    weights = blinks.heights[k] ** 2 * np.sqrt(_freshness(blinks.heights[k])) * blinks.members[k]
    pattern = weights @ blinks.events[k]
    quiet, precision = blinks.quiet[k][np.ix_(used, used)], np.zeros(blinks.quiet[k].shape)
    precision[np.ix_(used, used)] = np.linalg.inv(
        quiet + (0.01 * np.median(quiet.diagonal()) + 1e-9) * np.eye(len(quiet))
    )
    row = precision @ pattern
    height = weights @ blinks.heights[k] / weights.sum()  # less than BURST only if they swell the spread themselves
    spread = _spread(history @ row) * min(height / BURST, 1) ** 2
    if spread > 1e-100:
        blinks.row[k], blinks.pattern[k] = row / spread, pattern * (spread / (row @ pattern))
        blinks.rivals[k] = precision * np.sqrt(row @ pattern / (precision.diagonal() + ~used))[:, None] / spread


def left(blinks: Blinks, k: int) -> float:
    """The median share of the last few blinks that got through, each judged before it was learnt from.

    The shares have signs, so that the brain's part in them cancels.
    """
    passed = blinks.passed[k, blinks.members[k] & (blinks.passed[k] != UNJUDGED)][:JUDGED]
    strange = (~blinks.members[k, :2] & (blinks.heights[k, :2] > CLEAR)).all()
    if strange and blinks.events[k, 0] @ blinks.events[k, 1] > ALIKE and len(passed):  # blinks with a new pattern
        passed = blinks.passed[k, :2]
    return abs(float(np.median(passed))) if len(passed) else math.nan
