"""Which rows `cleaned` leaves out, and how much of each gets through all the same."""

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva import bursts
from sensorfit_kernels.iva.axes import Flags
from sensorfit_kernels.iva.fit import Fit, lost, patterns
from sensorfit_kernels.iva.intake import Separation
from sensorfit_kernels.iva.options import Options


def blink_rows(options: Options, blinks: bursts.Blinks) -> Indices:
    """Each node's row for blinks: their own, or that of the reference which shows them best. -1 while it has none."""
    found = blinks.members.any(axis=1)
    if options.blinks or not options.pace:
        return np.where(found, options.referenced - 1, -1)
    likeness = np.abs(blinks.likeness) * options.doubted[: options.references]
    return np.where(found & (likeness.max(axis=1) > bursts.SHOWN), likeness.argmax(axis=1), -1)


def cue_blinks(options: Options, blinks: bursts.Blinks, cues: Floats) -> None:
    """Make the blinks' pattern the reference of their row, with the sign of the signal whose row that is.

    A row of their own keeps its sign, since a filtered blink may be found by either of its lobes.
    """
    rows, before = blink_rows(options, blinks), cues.copy()
    cues[:, : options.referenced] = 0
    for k in np.flatnonzero(rows >= 0):
        agreement = before[k, rows[k]] @ blinks.pattern[k] if options.blinks else blinks.likeness[k, rows[k]]
        cues[k, rows[k]] = -blinks.pattern[k] if agreement < 0 else blinks.pattern[k]


def removed_rows(options: Options, fit: Fit, blinks: bursts.Blinks) -> tuple[Flags, Flags]:
    """The rows that are removed throughout, and those removed during blinks. Each is (nodes, sources)."""
    rows = np.arange(options.sources)
    gated, referenced = rows == blink_rows(options, blinks)[:, None], rows < options.referenced - options.blinks
    if options.remove is None:
        return fit.targets.matched & referenced & ~gated, gated
    listed, held = np.isin(rows, options.remove), (rows >= options.referenced) & ~lost(fit)
    return listed & ~gated & (referenced | held) & fit.w.any(axis=2), listed & gated


def separation(options: Options, fit: Fit, blinks: bursts.Blinks) -> Separation:
    basis, columns, (throughout, gated) = fit.basis, patterns(fit), removed_rows(options, fit, blinks)
    pole = options.pre_emphasis
    return Separation(
        mean=basis.mean * np.sqrt((1 + pole) / (1 - pole)),
        demixing=fit.w @ basis.whitening[:, : options.sources],
        patterns=columns,
        removed=columns * throughout[..., None],
        precision=basis.whitening.swapaxes(1, 2) @ basis.whitening,
        gated=np.asarray(gated.any(axis=1)),
    )


def left(fit: Fit, blinks: bursts.Blinks, columns: Floats, k: int, row: int, gated: bool) -> float:
    """The share of a removed source that stays in node k's channels, or NaN until it has been judged.

    Blinks are measured. Any other source stays as far as it leaks into the other rows, which new samples show by how
    far they move the demixing.
    """
    if gated:
        return bursts.left(blinks, k)
    powers = np.square(columns[k]).sum(axis=1)
    return (
        float(np.sqrt(powers @ fit.jitter[k, :, row] / powers[row])) if fit.jitter[k].any() and powers[row] else np.nan
    )
