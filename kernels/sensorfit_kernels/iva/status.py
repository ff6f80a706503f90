"""A word and a sentence on each node: the most pressing thing that its operator should know."""

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.attendance import Attendance
from sensorfit_kernels.iva.axes import BLOCK, Flags
from sensorfit_kernels.iva.channels import FLAT, FLAT_AFTER, MISSING, NOTICE_BLOCKS, Guard
from sensorfit_kernels.iva.fit import lost
from sensorfit_kernels.iva.learner import Learner
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import LEAST_REACH

ABSENT_ROUNDS = 16
"""Missing fewer rounds than this is not worth a word."""

SHORTFALL = 0.02
"""A similarity within this of its threshold has met it."""

LEAKING = 0.25
"""The share of an artefact that may get through."""

OFFSET = 0.75
"""Samples by which clocks may differ."""

Status = tuple[str, str | None]


def attendance_status(seen: Attendance, clock: int, offset: float, k: int) -> Status | None:
    recent_gap = seen.gaps[k] and seen.ticks[k] - seen.gap_at[k] <= NOTICE_BLOCKS * BLOCK
    if seen.adrift[k] or (recent_gap and clock - seen.last_round[k] < ABSENT_ROUNDS):
        since = "; it has been out of step since" if seen.adrift[k] else ""
        return "gap", f"its ticks jumped by {seen.jump[k]}, where {seen.spacing[k]:.3g} is usual{since}"
    if clock - seen.last_round[k] >= ABSENT_ROUNDS:
        return "silent", f"missing from the last {clock - seen.last_round[k]} rounds: stopped, or out of step"
    if seen.missed[k] >= ABSENT_ROUNDS:
        return "unaligned", "its ticks are out of step with the other nodes', so it is separated on its own"
    if abs(offset) > OFFSET:
        return (
            "unaligned",
            f"its signals are {abs(offset):.1f} samples {'behind' if offset > 0 else 'ahead of'} the first node's",
        )
    return None


def channel_status(options: Options, guard: Guard, bad: Indices, rank: int, k: int) -> Status | None:
    width = options.node_channels[k]
    if (repeats := guard.repeats[k, :width].min()) >= FLAT_AFTER:
        return "flat", f"its last {repeats + 1} samples were all the same, and nothing is learnt from them"
    if not len(bad):
        return None
    causes = {FLAT: "is or was flat", MISSING: "is or was missing"}
    names = [repr(name) for name in options.names[k]] if options.names else range(width)
    faults = [f"channel {names[c]} {causes.get(guard.fault[k, c], 'popped or is noisy')}" for c in bad[:4]]
    more = f", and {len(bad) - 4} more are bad" if len(bad) > 4 else ""
    return "degraded", f"{', '.join(faults)}{more}; bad values are left out of the separation, which has rank {rank}"


def learning_status(learner: Learner, similarity: Floats, left: dict[int, float], served: Flags, k: int) -> Status:
    """`left` is by removed row, and `served` marks the referenced rows that need no more than they have."""
    options, progress, targets, rank = learner.options, learner.progress, learner.fit.targets, learner.fit.basis.rank[k]
    if rank == 0:
        return "warming", f"no demixing yet: it needs a block of {BLOCK} rounds in which its channels vary"
    if (ignored := np.flatnonzero(~served & (targets.reach[k, : len(served)] == 0))).size:
        return "unmatched", f"reference {ignored[0]} is constant, absent or unrelated to the channels, and is ignored"
    if not learner.nodes.settled[k] and progress.screened < options.start_blocks:
        done = f"{progress.screened * BLOCK} of {options.start_blocks * BLOCK} rounds"
        if options.frozen:
            return "warming", f"frozen after {done}, so the demixing is rough; unfreeze it to finish the start"
        if learner.nodes.restarted[k]:
            return "restarted", f"its mixing or its channels changed, and rows may still move: {done}"
        return "warming", f"rows may still move: {done}"
    for row, share in left.items():
        if share > LEAKING:
            advice = "; if the signals drift, they need a high_pass" if options.pace and options.pace.baseline else ""
            return "leaking", f"{share:.0%} of the source in row {row} has lately got through{advice}"
    if gone := [row for row in options.picked if lost(learner.fit)[k, row]]:
        return "unmatched", f"the source that was picked in row {gone[0]} is gone, so that row is no longer removed"
    if (unmatched := np.flatnonzero(~served)).size:
        return (
            "unmatched",
            f"reference {unmatched[0]} has shown no blinks, nor any one source, so nothing is removed for it",
        )
    if (unmet := np.flatnonzero(similarity < options.thresholds[: len(served)] - SHORTFALL)).size:
        m = unmet[0]
        return "unmet", (
            f"the similarity to reference {m} is {similarity[m]:.2f}, short of {options.thresholds[m]:.2f}; "
            f"no row can have more than {targets.reach[k, m]:.2f}"
        )
    if unchecked := [row for row, share in left.items() if np.isnan(share)]:
        return "warming", f"row {unchecked[0]} is removed, but it is too early to say how well"
    if options.blinks and not learner.nodes.cues[k, options.referenced - 1].any():
        return "ok", "no blinks have been found, so none are removed"
    if (weak := np.flatnonzero(similarity < LEAST_REACH)).size:
        return "ok", f"row {weak[0]} is hardly like its reference; if the signals drift, they need a high_pass"
    if rank < min(options.sources, options.node_channels[k]):
        return "ok", f"its {options.node_channels[k]} channels have rank {rank}: some are copies or sums of others"
    return "ok", None
