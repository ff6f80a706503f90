"""What is usual for a channel, where following it block by block will not do: at first, and after a lasting change."""

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.axes import BLOCK, Flags
from sensorfit_kernels.iva.channels import ALONE, CALM, FLAT_AFTER, JUMP, NOISY, NOTICE_BLOCKS, Filling, Guard


def _deviation(values: Floats) -> Floats:
    """Of each column, from its eighth decile, which a short fault does not move. Failing that, its RMS."""
    size = np.partition(np.abs(values), 4 * len(values) // 5, axis=0)[4 * len(values) // 5] / 1.28
    return np.asarray(size if size.all() else np.where(size, size, np.sqrt(np.mean(values**2, axis=0))))


def _is_shared(bends: Floats, c: int, sound: Flags, usual: float) -> bool:
    """Whether the likest sound channels explain more of channel c than its `usual` part and chance would."""
    units = bends / np.maximum(np.linalg.norm(bends, axis=0), 1e-300)
    others = units[:, sound & (np.arange(len(sound)) != c)]
    others = others[:, np.argsort(-np.abs(units[:, c] @ others))[:8]]
    explained = units[:, c] @ others @ np.linalg.lstsq(others, units[:, c])[0]
    return bool(explained > usual**2 + 12 * (others.shape[1] + 2) / len(bends))


def calibrate(guard: Guard, filling: Filling, k: int, width: int, alike: bool) -> Indices:
    """Before a troubled block is closed: acquit channels that have changed for good, and learn the size of new ones.

    Returns the new channels that had a jump. The block is then dropped, and their filters should start again.
    With `alike`, channels are taken to share their units, so that one can be noisy from its first sample.
    """
    rounds = np.flatnonzero(filling.present[k] == 1)
    if len(rounds) < FLAT_AFTER // 2:
        return rounds[:0]
    x, faults = filling.x[k, rounds, :width], filling.faults[k, rounds, :width]
    bend, mean, spread, hold = (each[k, :width] for each in (guard.bend, guard.mean, guard.spread, guard.hold))
    bends, sound, new = np.diff(x, 2, axis=0), np.asarray(~faults.any(axis=0)), spread == 0
    for c in np.flatnonzero(faults.max(axis=0) == NOISY).tolist():
        power = np.sqrt(np.mean(bends[:, c] ** 2))
        louder = power > CALM / 2 * bend[c]
        if _is_shared(bends, c, sound, bend[c] / power) if louder else guard.run[k, c] <= -NOTICE_BLOCKS:
            bend[c], mean[c], spread[c], hold[c] = power, x[:, c].mean(), x[:, c].std(), 0
            guard.notice[k, c] *= not louder
    unknown = bend == 0
    for group in [new & sound, *np.eye(width, dtype=np.bool_)[new & ~sound]] if new.any() else ():
        if group.any() and len(own := x[~faults[:, group].any(axis=1)][:, group]) >= FLAT_AFTER // 2:
            mean[group] = middle = np.partition(own, len(own) // 2, axis=0)[len(own) // 2]
            bend[group], spread[group] = _deviation(np.diff(own, 2, axis=0)), _deviation(own - middle)
            guard.bends[k, :width][group] = len(x) * bend[group] ** 2
    if not (unknown := unknown & sound & (bend > 0)).any():
        return rounds[:0]
    typical = np.median(bend[sound]) if alike and sound.sum() > 2 else np.inf
    for c in np.flatnonzero(unknown & (bend > 2 * CALM * typical)).tolist():
        if not _is_shared(bends, c, sound, typical / bend[c]):
            bend[c], spread[c], hold[c] = typical, np.median(spread[sound]), BLOCK
            filling.faults[k, :, c], guard.alert[k] = NOISY, True
    peaks = np.abs(bends).max(axis=0) / np.where(bend > 0, bend, np.inf)
    jumped = np.flatnonzero(unknown & (hold == 0) & (peaks > max(JUMP, ALONE * np.sort(peaks)[(width - 1) // 2])))
    if len(jumped):
        guard.notice[k, jumped], guard.fault[k, jumped], guard.alert[k] = NOTICE_BLOCKS, NOISY, True
        guard.spikes[k] += len(jumped)
        spread[jumped] = guard.bends[k] = filling.present[k] = 0
    return jumped
