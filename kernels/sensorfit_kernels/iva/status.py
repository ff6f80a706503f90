"""A word and a sentence on each node: the most pressing thing that its operator should know."""

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.intake import BLOCK, REPEATS, RINGING, STUCK_AFTER, Attendance
from sensorfit_kernels.iva.learner import Learner
from sensorfit_kernels.iva.references import LEAST_REACH
from sensorfit_kernels.iva.screening import NOTICE_BLOCKS

ABSENT_ROUNDS = 16
"""Missing fewer rounds than this is not worth a word."""

SHORTFALL = 0.02
"""A similarity within this of its threshold has met it."""

Status = tuple[str, str | None]


def attendance_status(seen: Attendance, clock: int, k: int) -> Status | None:
    recent_gap = seen.gaps[k] and seen.ticks[k] - seen.gap_at[k] <= NOTICE_BLOCKS * BLOCK
    if seen.adrift[k] or (recent_gap and clock - seen.last_round[k] < ABSENT_ROUNDS):
        since = "; it has been out of step since" if seen.adrift[k] else ""
        return "gap", f"its ticks jumped by {seen.jump[k]}, where {seen.spacing[k]:.3g} is usual{since}"
    if clock - seen.last_round[k] >= ABSENT_ROUNDS:
        return "silent", f"missing from the last {clock - seen.last_round[k]} rounds: stopped, or out of step"
    if seen.missed[k] >= ABSENT_ROUNDS:
        return "unaligned", "its ticks are out of step with the other nodes', so it is separated on its own"
    return None


def learning_status(learner: Learner, tally: Floats, similarity: Floats, k: int) -> Status:
    options, rank = learner.options, learner.fit.basis.rank[k]
    if (repeats := tally[REPEATS]) >= STUCK_AFTER:
        return "flat", f"its last {repeats + 1:.0f} samples were all the same, and nothing is learnt from them"
    if tally[RINGING] > 0:
        return "flat", f"it was stuck; learning resumes when the high-pass has settled, in {tally[RINGING]:.0f} samples"
    if learner.fit.watch.notice[k]:
        return "spike", "a spike or a burst was left out of learning"
    if rank == 0:
        return "warming", f"no demixing yet: it needs a block of {BLOCK} rounds in which its channels vary"
    if (ignored := np.flatnonzero(learner.fit.targets.significant[k] == 0)).size:
        return "unmatched", f"reference {ignored[0]} is constant, absent or unrelated to the channels, and is ignored"
    if learner.starting and learner.progress.slot < options.start_blocks:
        progress = f"{learner.progress.slot * BLOCK} of {options.start_blocks * BLOCK} rounds"
        if options.frozen:
            return "warming", f"frozen after {progress}, so the demixing is rough; unfreeze it to finish the start"
        if learner.progress.restarts:
            return "restarted", f"the mixing or the nodes changed, and rows may still move: {progress}"
        return "warming", f"rows may still move: {progress}"
    if (unmet := np.flatnonzero(similarity < options.thresholds - SHORTFALL)).size:
        m = unmet[0]
        return "unmet", (
            f"the similarity to reference {m} is {similarity[m]:.2f}, short of {options.thresholds[m]:.2f}; "
            f"no row can have more than {learner.fit.targets.reach[k, m]:.2f}"
        )
    if (weak := np.flatnonzero(similarity < LEAST_REACH)).size:
        return "ok", f"row {weak[0]} is hardly like its reference; if the signals drift, they need a high_pass"
    if rank < min(options.sources, options.node_channels[k]):
        return (
            "ok",
            f"its {options.node_channels[k]} channels have rank {rank}: some are flat, copies or sums of others",
        )
    return "ok", None
