"""What runs when: the start, the steps that follow it, and the restart after a change."""

import math
from dataclasses import dataclass

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.iva.alignment import align
from sensorfit_kernels.iva.constraints import constrain
from sensorfit_kernels.iva.fit import Fit
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import add_signals, aim, track_levels
from sensorfit_kernels.iva.score import add_scores, derivatives, fit_overlaps, fit_shapes, rescale
from sensorfit_kernels.iva.screening import CHANGED, EMPTY, NOTICE_BLOCKS, SUSPECT_BLOCKS, screen
from sensorfit_kernels.iva.start import distrust_ringing, fit_basis, orthonormalise
from sensorfit_kernels.iva.statistics import add_envelopes, add_products, output_correlations
from sensorfit_kernels.iva.step import add_gaussian_term, newton_step, take_step
from sensorfit_kernels.iva.whitening import Batch

STEP_SHARE = 1 / 16
"""A step is taken once this share of a node's statistics is new."""

REFIT_STEPS = 8
LAST_REFIT_STEPS = 32
"""Steps on running sums cannot take the rows far, so the last refit has to arrive."""

RIDGE, EARLY_RIDGE = 0.1, 0.3
"""Of the Gaussian term. A smaller one is more exact, but from few samples it finds the sources less often."""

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


def _next_refit(held: int, last: int) -> int:
    """Refits come at growing intervals, and sooner while they are cheap."""
    following = math.ceil(1.4 * held) if held < 16 else 2 * held
    return following if 1.3 * following < last else last


class Learner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.progress = Progress()
        self.blocks = Blocks.zeros(options.nodes, options.start_blocks, options.channels, options.references)
        self.fit = Fit(options)
        self.former = Fit(options)
        """The fit from before a restart, while that is on probation."""
        self._newest = Batch.empty(1, options.nodes, options.sources)

    @property
    def starting(self) -> bool:
        return self.progress.next_refit > 0

    def resume(self, progress: Progress) -> None:
        self.progress = progress
        self._make_room()

    def _make_room(self) -> None:
        self.blocks = self.blocks.resized(
            max(self.progress.next_refit, self.options.start_blocks) if self.starting else 2
        )

    def close_block(self) -> None:
        """Learn from the block that has just been filled."""
        progress, slot, fit = self.progress, self.progress.slot, self.fit
        progress.filled = 0
        if progress.probation and self._take_back():
            return
        verdict = self._screen(fit, self.starting)
        if verdict == EMPTY:
            return
        if self.options.references:
            track_levels(self.blocks, slot, fit.signals.level, self.options.memory)
        if verdict == CHANGED:
            self._restart()
        elif slot + 1 == progress.next_refit:
            self._refit(slot + 1)
        else:
            fresh = self._add(self._newest, slot)
            add_scores(self._newest, fit.w, fit.score)
            if fresh >= STEP_SHARE:
                self._follow(fresh)
            progress.slot = slot + 1 if self.starting else 1 - slot

    def _screen(self, fit: Fit, starting: bool) -> int:
        slot = self.progress.slot
        return screen(self.blocks, slot, fit.basis, fit.w, fit.sums.count, fit.watch, self._newest, starting)

    def _add(self, batch: Batch, first_slot: int) -> float:
        if self.options.references:
            add_signals(batch, self.blocks, first_slot, self.fit.signals)
        return add_products(batch, self.fit.sums)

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
        progress = self.progress
        if self._screen(self.former, starting=False) != EMPTY:
            progress.probation = CALM_BLOCKS if self.former.watch.suspects.any() else progress.probation - 1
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
        last = options.start_blocks
        if held >= last and fit.jitter.max() > UNSETTLED**2:
            last = options.longest_start_blocks
        if options.cutoff and held > 4:
            distrust_ringing(self.blocks, held)
        self._fit_basis(batch)
        for sums in (*fit.sums, fit.signals.cross, fit.signals.power):
            sums.fill(0)
        self._add(batch, 0)
        self._aim()
        if afresh.any():
            facing = afresh[:, None] & (fit.targets.reach > 0) & (count > 0)[:, None]
            fit.w[:, : facing.shape[1]][facing] = fit.targets.vectors[:, :, 0][facing]
            fit.multipliers[afresh] = fit.jitter[:] = 0
            fit.score.overlap.fill(1)
        orthonormalise(fit.w, fit.basis.rank, count)

        if afresh.any():
            self._rescore(batch)
        settled, last_length = 1 / math.sqrt(held * BLOCK), 0.0
        for step in range(LAST_REFIT_STEPS if held >= last else REFIT_STEPS):
            self._rescore(batch)
            if options.nodes > 1 and step % 4 == 0:
                add_envelopes(batch, fit.w, fit.envelopes, 1.0)
            length = take_step(fit.w, self._direction(realign=step % 4 == 0))
            if length < min(settled, last_length):  # short steps that grow are leaving a saddle
                break
            last_length = length
            self._rescale()
        self._finish_step()

        if held >= last:
            for part in self.blocks:  # from now on slots 0 and 1 take turns, and a restart needs the block before
                part[:, 1] = part[:, held - 1]
            progress.slot = progress.next_refit = progress.probation = 0
        else:
            progress.slot, progress.next_refit = held, _next_refit(held, last)
        self._make_room()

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

    def _follow(self, fresh: float) -> None:
        """One step on the running statistics, of which the share `fresh` is new."""
        fit = self.fit
        self._rescale()
        self._aim()
        fit_shapes(fit.score, fit.sums.count)
        if self.options.nodes > 1:
            add_envelopes(self._newest, fit.w, fit.envelopes, 0.1)
        step = self._direction(realign=True)
        take_step(fit.w, step)
        # A running mean moves by √fresh times its own error, whatever the signal's spectrum.
        fit.jitter *= 1 - fresh * self.starting  # each block of the start adds much to what is known
        fit.jitter += (0.25 if np.count_nonzero(fit.jitter) else 1) * (step * step / fresh - fit.jitter)
        if max(fit.sums.count.tolist()) > self.options.memory:
            fit.forget(self.options.memory)
        self._finish_step()

    def _direction(self, realign: bool) -> Floats:
        fit, count = self.fit, self.fit.sums.count
        correlations = output_correlations(fit.w, fit.sums)
        if realign:
            changed, order, signs = align(fit.w, correlations, fit.envelopes, fit.targets, count, self.starting)
            if changed:
                fit.reorder(order, signs)
                correlations = output_correlations(fit.w, fit.sums)
        fit_overlaps(fit.score, correlations)
        gradient, curvature = derivatives(fit.w, fit.score, count)
        ridge = EARLY_RIDGE if self.starting and count.max() < 8 * BLOCK else RIDGE
        precision = add_gaussian_term(gradient, correlations, ridge)
        stiffness = constrain(fit.w, fit.targets, self.options.thresholds, fit.multipliers, count, gradient)
        return newton_step(gradient, curvature, stiffness, precision, correlations, count)

    def _finish_step(self) -> None:
        self._rescale()
        self.fit.sums.stepped[:] = self.fit.sums.count
        self.progress.steps += 1

    def _rescale(self) -> None:
        fit = self.fit
        rescale(fit.w, fit.score, fit.sums.products, fit.sums.count)

    def _aim(self) -> None:
        fit = self.fit
        if fit.multipliers.size:
            aim(fit.signals, self.options.templates, fit.basis, fit.sums, fit.targets)
