"""What runs when: the start, the steps that follow it, and the restart after a change."""

import math
from dataclasses import dataclass

import numpy as np

from sensorfit_kernels.iva.fit import Fit
from sensorfit_kernels.iva.intake import BLOCK, Blocks, gather
from sensorfit_kernels.iva.options import SHORTEST_START, Options
from sensorfit_kernels.iva.references import add_signals, aim
from sensorfit_kernels.iva.routine import ALIGN_EVERY, REFIT_DAMPING, Feed, Rules, descend, learn_blocks
from sensorfit_kernels.iva.score import add_scores, fit_shapes, rescale
from sensorfit_kernels.iva.screening import CHANGED, EMPTY, NOTICE_BLOCKS, SUSPECT_BLOCKS, screen
from sensorfit_kernels.iva.start import distrust_ringing, fit_basis, orthonormalise, untangle_tones
from sensorfit_kernels.iva.statistics import add_envelopes, add_products
from sensorfit_kernels.iva.whitening import Batch

REFIT_STEPS, LATE_REFIT_STEPS = 8, 32
"""Steps on running sums cannot take the rows far, so a refit that may be the last has to arrive."""

UNSETTLED = 0.08
"""The start goes on while some leak is thought to exceed this. Running sums date when their rows move that far."""

CALM_BLOCKS = 2
"""A restart is taken back when this many blocks in a row suit the fit from before it."""


@dataclass
class Progress:
    slot: int = 0  # of the block that is being filled; while starting, the slots before it hold the start's blocks
    filled: int = 0  # rounds in that block
    next_refit: int = 1  # blocks; 0 once the start is over
    restarts: int = 0
    steps: int = 0
    probation: int = 0  # calm blocks that would still be needed to take the restart back; 0 if it cannot be
    arrived: int = 0  # 1 if the last refit converged so early that the next one may not be needed


def _next_refit(held: int, last: int) -> int:
    """Refits come at growing intervals, and sooner while they are cheap."""
    following = math.ceil(1.4 * held) if held < 16 else 2 * held
    return following if 1.3 * following < last else last


class Learner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.progress = Progress()
        self.blocks = Blocks.zeros(options.nodes, options.start_blocks, options.channels, options.references)
        self.fit = Fit.zeros(options)
        self.former = Fit.zeros(options)
        """The fit from before a restart, while that is on probation."""
        self._newest = Batch.empty(1, options.nodes, options.sources)
        self._rules = Rules(options.thresholds, options.templates, options.memory, options.settling)

    @property
    def starting(self) -> bool:
        return self.progress.next_refit > 0

    @property
    def _steady(self) -> bool:
        return bool(self.fit.jitter.max() <= UNSETTLED**2)

    def resume(self, progress: Progress) -> None:
        self.progress = progress
        self._make_room()

    def _make_room(self) -> None:
        self.blocks = self.blocks.resized(
            max(self.progress.next_refit, self.options.start_blocks) if self.starting else 2
        )

    def take(self, feed: Feed, first: int, stop: int) -> int:
        """Take the rounds from `first` to the block's end or further, but not past `stop`. Returns the next round."""
        progress, (tally, starts), rows = self.progress, feed[:2], feed[2:]
        end = min(first + BLOCK - progress.filled, stop)
        gather(self.blocks, progress.slot, progress.filled, tally, self._rules.settling, starts[first : end + 1], *rows)
        progress.filled = (progress.filled + end - first) % BLOCK
        if progress.filled or (progress.probation and self._take_back()):
            return end
        following = Feed(tally, starts[end : (end if progress.probation else stop) + 1], *rows)
        place = progress.slot, progress.next_refit, progress.steps
        verdict, progress.slot, progress.steps, taken = learn_blocks(
            self.fit, self._rules, self.blocks, self._newest, following, *place
        )
        if verdict == CHANGED:
            self._restart()
        elif verdict != EMPTY and progress.arrived and self._steady:  # another refit would change nothing
            self._add(self._newest, progress.slot)
            add_scores(self._newest, self.fit.w, self.fit.score)
            self._end_start(progress.slot + 1)
        elif verdict != EMPTY:
            self._refit(progress.slot + 1)
        return end + taken

    def _add(self, batch: Batch, first_slot: int) -> None:
        add_products(batch, self.fit.sums)
        if self.options.references:
            add_signals(batch, self.blocks, first_slot, self.fit.signals)

    def _restart(self) -> None:
        """Start again from the last two blocks. The suspect one before them may straddle the change."""
        slot, watch = self.progress.slot, self.fit.watch
        if not self.starting:
            self.former.copy_from(self.fit)
            self.progress.probation = CALM_BLOCKS
        last_two = [slot - 1 if self.starting else 1 - slot, slot]
        changed = watch.suspects >= SUSPECT_BLOCKS
        for part in self.blocks:
            part[:, :2] = part[:, last_two]
        self.blocks.trusted[changed, :2] = True
        watch.spikes[changed & (watch.notice == NOTICE_BLOCKS)] -= 1  # it was loud because it had changed
        watch.notice[changed] = watch.excess[changed] = watch.suspects[:] = 0
        # A signal that is never steady must not keep the start from finishing.
        for usual in (watch.usual, watch.usual_sizes):
            usual[changed] *= 2 if self.starting else 1
        self.progress.restarts += 1
        self._refit(2, afresh=changed)

    def _take_back(self) -> bool:
        """Return to the former fit if what looked like a change was a disturbance that has passed."""
        progress, former = self.progress, self.former
        known = former.basis, former.w, former.sums.count, former.watch
        if screen(self.blocks, progress.slot, *known, self._newest, False) != EMPTY:
            progress.probation = CALM_BLOCKS if former.watch.suspects.any() else progress.probation - 1
        if progress.probation:
            return False
        self.fit.copy_from(self.former)
        progress.slot = progress.next_refit = 0
        progress.steps += 1
        self._make_room()
        return True

    def _refit(self, held: int, afresh: np.ndarray | None = None) -> None:
        """Fit the first `held` blocks as a batch, with the statistics worked out anew before each step."""
        options, progress, fit, count = self.options, self.progress, self.fit, self.fit.sums.count
        afresh = count == 0 if afresh is None else afresh
        batch = Batch.empty(held, options.nodes, options.sources)
        last, steady = options.start_blocks, self._steady
        if held >= last and not steady:
            last = options.longest_start_blocks
        if options.cutoff and held > 4:
            distrust_ringing(self.blocks, held)
        self._fit_basis(batch)
        for sums in (*fit.sums, fit.signals.cross, fit.signals.power):
            sums.fill(0)
        self._add(batch, 0)
        if fit.multipliers.size:
            aim(fit.signals, options.templates, fit.basis, fit.sums, fit.targets)
        if afresh.any():
            facing = afresh[:, None] & (fit.targets.reach > 0) & (count > 0)[:, None]
            fit.w[:, : facing.shape[1]][facing] = fit.targets.vectors[:, :, 0][facing]
            fit.multipliers[afresh] = fit.jitter[:] = 0
            fit.score.overlap.fill(1)
        orthonormalise(fit.w, fit.basis.rank, count)

        if afresh.any():
            self._rescore(batch)
        elif held > 4:
            untangle_tones(batch, fit.w, fit.score.shape[:, :, 0])
        late = held * BLOCK >= SHORTEST_START
        arrived = self._converge(batch, LATE_REFIT_STEPS if late else REFIT_STEPS) and late
        progress.arrived = int(arrived and held < options.start_blocks)
        fit.sums.stepped[:] = count
        progress.steps += 1
        if held >= last or (arrived and steady):
            self._end_start(held)
        else:
            progress.slot, progress.next_refit = held, _next_refit(held, last)
            self._make_room()

    def _end_start(self, held: int) -> None:
        for part in self.blocks:  # from now on slots 0 and 1 take turns, and a restart needs the block before
            part[:, 1] = part[:, held - 1]
        self.progress.slot = self.progress.next_refit = self.progress.probation = 0
        self._make_room()

    def _converge(self, batch: Batch, most_steps: int) -> bool:
        """Step until the rows move less than the batch can resolve. Returns whether they came to that."""
        fit, settled, last_length = self.fit, 1 / math.sqrt(len(batch.z) * BLOCK), 0.0
        for step in range(most_steps):
            self._rescore(batch)
            realign = step % ALIGN_EVERY == 0
            if realign and self.options.nodes > 1:
                add_envelopes(batch, fit.w, fit.envelopes, 1.0)
            _, length = descend(fit, self.options.thresholds, REFIT_DAMPING, self.starting, realign)
            rescale(fit.w, fit.score, fit.sums.products, fit.sums.count)
            if length < min(settled, last_length):  # short steps that grow are leaving a saddle
                return True
            last_length = length
        return False

    def _fit_basis(self, batch: Batch) -> None:
        basis, w, watch = self.fit.basis, self.fit.w, self.fit.watch
        on_channels = [rows @ basis.whitening[:, : self.options.sources] for rows in (w, watch.w)]
        spiked = fit_basis(self.blocks, basis, batch) > 0
        w[:], watch.w[:] = (rows @ basis.colouring.swapaxes(1, 2) for rows in on_channels)
        watch.spikes[spiked] += 1
        watch.notice[spiked] = NOTICE_BLOCKS

    def _rescore(self, batch: Batch) -> None:
        fit = self.fit
        for sums in fit.score.sums:
            sums.fill(0)
        add_scores(batch, fit.w, fit.score)
        fit_shapes(fit.score, fit.sums.count)
