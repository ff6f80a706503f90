"""Going on under new options, with other nodes, channels or references, and all that was learnt of the rest."""

from collections.abc import Sequence

import numpy as np

from sensorfit_kernels.estimator import Indices
from sensorfit_kernels.iva.axes import carry, rearrange, zeros
from sensorfit_kernels.iva.channels import MISSING, Blocks
from sensorfit_kernels.iva.fit import Fit, narrow, patterns
from sensorfit_kernels.iva.intake import Intake, Streams, Working
from sensorfit_kernels.iva.learner import Learner
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.removal import cue_blinks


def _origins(old: Sequence[object], new: Sequence[object], size: int) -> Indices:
    """The old place of each new name, and -1 for one that is new and for the padding up to `size`."""
    places = {name: place for place, name in enumerate(old)}
    return np.array([places.get(name, -1) for name in new] + [-1] * (size - len(new)), np.int64)


def continued(intake: Intake, learner: Learner, rows: Indices, new: Options) -> tuple[Intake, Learner]:
    old = learner.options
    if (new.channels, new.sources) != (old.channels, old.sources):
        raise ValueError("the numbers of channels and sources cannot change; create another network")

    def origins(was: int, now: int, widths: tuple[int, int], size: int) -> Indices:
        if old.names and new.names:
            return _origins(old.names[was], new.names[now], size)
        return _origins(range(widths[0]), range(widths[1]), size)

    signals = origins(-1, -1, (old.references, new.references), new.references)
    same_signals = signals.tolist() == list(range(old.references))
    moved = not (same_signals and new.sizes == old.sizes and rows.tolist() == list(range(old.nodes)))
    if moved:
        intake, learner = _moved(intake, learner, rows, signals, new)
    intake, learner.options = Intake(new, intake.streams, intake.working, intake.filled, intake.closed), new
    for k in np.flatnonzero(rows >= 0).tolist():
        order = origins(rows[k], k, (old.widths[rows[k]], new.widths[k]), new.channels)
        if order[: new.widths[k]].tolist() != list(range(old.widths[rows[k]])):
            _follow_channels(intake, learner, k, order)
            moved = True
    aims = [(*each.templates, each.thresholds, each.picked, each.blinks) for each in (old, new)]
    if not moved and all(np.array_equal(was, now, equal_nan=True) for was, now in zip(*aims, strict=True)):
        return intake, learner

    kept = min(old.referenced - old.blinks, new.referenced - new.blinks)
    if not same_signals:
        kept = int(np.argmin(np.append(signals == np.arange(len(signals)), False)))
    for part in learner.fit.targets:
        part[:, kept:] = 0
    cues, still = learner.nodes.cues, sorted(set(old.picked) & set(new.picked))
    held, cues[:] = cues[:, still], 0
    learner.hold_picks(learner.fit.basis.rank > 0)
    cues[:, still] = held
    cue_blinks(new, intake.streams.blinks, cues)
    learner.replan()
    return intake, learner


def _moved(intake: Intake, old: Learner, rows: Indices, signals: Indices, new: Options) -> tuple[Intake, Learner]:
    columns = np.append(np.arange(new.channels), np.where(signals < 0, -1, new.channels + signals))
    streams, working, learner = zeros(Streams, new.sizes), zeros(Working, new.sizes), Learner(new)
    learner.progress, learner.blocks = old.progress, zeros(Blocks, new.sizes | {"slot": old.progress.held + 1})
    learner.former = old.former and zeros(Fit, new.sizes)
    before = intake.streams, intake.working, old.fit, old.former, old.nodes, old.blocks
    after = streams, working, learner.fit, learner.former, learner.nodes, learner.blocks
    for source, target in zip(before, after, strict=True):
        if source and target:
            carry(source, target, {"node": rows, "peer": rows, "signal": signals, "column": columns})
    working.filling.faults[:, : intake.filled, columns < 0] = MISSING
    return Intake(new, streams, working, intake.filled, intake.closed), learner


def _follow_channels(intake: Intake, learner: Learner, k: int, order: Indices) -> None:
    """Channel c of node k was its channel `order[c]`. One that is new stays out until it has caused a restart."""
    fit, blinks, node = learner.fit, intake.streams.blinks, np.arange(learner.options.nodes) == k
    columns = patterns(fit)[node][:, :, order] * (order >= 0)
    for part in (intake.streams, intake.working, fit, learner.nodes, learner.blocks):
        rearrange(part, k, order, "channel", "column")
    added = (order < 0) & (np.arange(len(order)) < learner.options.widths[k])
    fit.basis.excluded[k, added] = learner.blocks.excluded[:, k, added] = True
    intake.working.filling.present[k] *= not added.any()
    learner.former, learner.progress.probation = None, 0
    if fit.sums.count[k]:
        narrow(fit, node, columns)
    blinks.rivals[k] = 0
    blinks.pattern[k] /= max(blinks.row[k] @ blinks.pattern[k], 0.1)
