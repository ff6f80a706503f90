"""What runs when: the start, the steps that follow it, and the restart after a change."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva.alignment import align
from sensorfit_kernels.iva.constraints import constrain
from sensorfit_kernels.iva.intake import BLOCK, Blocks
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.references import Signals, Targets, add_signals, aim, track_levels
from sensorfit_kernels.iva.score import Score, add_scores, derivatives, fit_overlaps, fit_shapes, rescale
from sensorfit_kernels.iva.screening import CHANGED, EMPTY, NOTICE_BLOCKS, SUSPECT_BLOCKS, Watch, screen
from sensorfit_kernels.iva.start import fit_basis, orthonormalise
from sensorfit_kernels.iva.statistics import Sums, add_envelopes, add_products, output_correlations
from sensorfit_kernels.iva.step import add_gaussian_term, newton_step, take_step
from sensorfit_kernels.iva.whitening import Basis, Batch

STEP_SHARE = 1 / 16
"""A step is taken once this share of a node's statistics is new."""

REFIT_GROWTH = 1.4
"""The start refits whenever its blocks have grown by this factor."""

REFIT_STEPS = 8
RIDGE = 0.3


@dataclass
class Progress:
    slot: int = 0  # of the block that is being filled; while starting, the slots before it hold the start's blocks
    filled: int = 0  # rounds in that block
    next_refit: int = 1  # blocks; 0 once the start is over
    restarts: int = 0
    steps: int = 0


class Learner:
    """The demixing `w`, (nodes, sources, sources), of each node's whitened channels, and all that it is learnt from.

    A node whose rank is lower than the number of sources has rows of zeros.
    """

    def __init__(self, options: Options) -> None:
        nodes, channels, sources = options.nodes, options.channels, options.sources
        self.options = options
        self.progress = Progress()
        self.blocks = Blocks.zeros(nodes, options.start_blocks, channels, options.references)
        self.watch = Watch.zeros(nodes)
        self.basis = Basis.zeros(nodes, channels, sources)
        self.sums = Sums.zeros(nodes, sources)
        self.score = Score.zeros(nodes, sources)
        self.signals = Signals.zeros(nodes, options.references, sources)
        self.targets = Targets.zeros(nodes, len(options.thresholds), sources)
        self.w = np.zeros((nodes, sources, sources))
        self.envelopes = np.zeros((nodes, nodes, sources, sources))
        self.multipliers = np.zeros((nodes, len(options.thresholds)))
        self.jitter = np.zeros((nodes, sources, sources))
        """The estimated variance of each source's leak into each output; zero until it is known."""
        self._newest = Batch.empty(1, nodes, sources)

    def parts(self) -> dict[str, Any]:
        """All that was learnt but `progress`: arrays, and named tuples of arrays."""
        names = "blocks watch basis sums score signals targets w envelopes multipliers jitter"
        return {name: getattr(self, name) for name in names.split()}

    @property
    def starting(self) -> bool:
        return self.progress.next_refit > 0

    def close_block(self) -> None:
        """Learn from the block that has just been filled."""
        progress, slot = self.progress, self.progress.slot
        progress.filled = 0
        verdict = screen(
            self.blocks, slot, self.basis, self.w, self.sums.count, self.watch, self._newest, self.starting
        )
        if verdict == EMPTY:
            return
        if self.options.references:
            track_levels(self.blocks, slot, self.signals.level, self.options.memory)
        if verdict == CHANGED:
            self._restart()
        elif slot + 1 == progress.next_refit:
            self._refit(slot + 1)
        else:
            fresh = self._add(self._newest, slot)
            add_scores(self._newest, self.w, self.score)
            if fresh >= STEP_SHARE:
                self._follow(fresh)
            progress.slot = slot + 1 if self.starting else 1 - slot

    def _add(self, batch: Batch, first_slot: int) -> float:
        if self.options.references:
            add_signals(batch, self.blocks, first_slot, self.signals)
        return add_products(batch, self.sums)

    def _restart(self) -> None:
        """Start again from the last two blocks. The suspect one before them may straddle the change."""
        slot, watch = self.progress.slot, self.watch
        last_two = [slot - 1 if self.starting else 1 - slot, slot]
        changed = watch.suspects >= SUSPECT_BLOCKS
        for part in self.blocks:
            part[:, :2] = part[:, last_two]
        self.blocks.trusted[changed, :2] = True
        watch.spikes[changed & (watch.notice == NOTICE_BLOCKS)] -= 1  # it was loud because it had changed
        watch.notice[changed] = watch.excess[changed] = watch.suspects[:] = 0
        # A signal that is never steady must not keep the start from finishing.
        watch.usual[changed] *= 2 if self.starting else 1
        self.progress.restarts += 1
        self._refit(2, afresh=changed)

    def _refit(self, held: int, afresh: np.ndarray | None = None) -> None:
        """Fit the first `held` blocks as a batch, with the statistics worked out anew before each step."""
        options, score, count = self.options, self.score, self.sums.count
        afresh = count == 0 if afresh is None else afresh
        batch = Batch.empty(held, options.nodes, options.sources)
        spiked = fit_basis(self.blocks, self.basis, self.w, batch) > 0
        self.watch.spikes[spiked] += 1
        self.watch.notice[spiked] = NOTICE_BLOCKS
        for sums in (*self.sums, self.signals.cross, self.signals.power, self.jitter):
            sums.fill(0)
        self._add(batch, 0)
        self._aim()
        if afresh.any():
            facing = afresh[:, None] & (self.targets.reach > 0) & (count > 0)[:, None]
            self.w[:, : facing.shape[1]][facing] = self.targets.vectors[:, :, 0][facing]
            self.multipliers[afresh] = 0
            score.overlap.fill(1)
        orthonormalise(self.w, self.basis.rank, count)

        if afresh.any():
            self._rescore(batch)
        settled = 1 / np.sqrt(held * BLOCK)
        for step in range(REFIT_STEPS):
            self._rescore(batch)
            if options.nodes > 1 and step % 4 == 0:
                add_envelopes(batch, self.w, self.envelopes, 1.0)
            if take_step(self.w, self._direction(realign=step % 4 == 0)) < settled:
                break
            self._rescale()
        self._finish_step()

        last = held == options.start_blocks
        self.progress.slot = 0 if last else held
        self.progress.next_refit = 0 if last else min(int(np.ceil(REFIT_GROWTH * held)), options.start_blocks)

    def _rescore(self, batch: Batch) -> None:
        for sums in (self.score.linear, self.score.rest, self.score.moments):
            sums.fill(0)
        add_scores(batch, self.w, self.score)
        fit_shapes(self.score, self.sums.count)

    def _follow(self, fresh: float) -> None:
        """One step on the running statistics, of which the share `fresh` is new."""
        self._rescale()
        self._aim()
        fit_shapes(self.score, self.sums.count)
        if self.options.nodes > 1:
            add_envelopes(self._newest, self.w, self.envelopes, 0.1)
        step = self._direction(realign=True)
        take_step(self.w, step)
        # A running mean moves by √fresh times its own error, whatever the signal's spectrum.
        self.jitter += (0.25 if self.jitter.any() else 1) * (step * step / fresh - self.jitter)
        if self.sums.count.max() > self.options.memory:
            self._forget()
        self._finish_step()

    def _direction(self, realign: bool) -> Floats:
        count = self.sums.count
        correlations = output_correlations(self.w, self.sums)
        if realign:
            changed, order, signs = align(self.w, correlations, self.envelopes, self.targets, count, self.starting)
            if changed:
                self._reorder(order, signs)
                correlations = output_correlations(self.w, self.sums)
        fit_overlaps(self.score, correlations)
        gradient, curvature = derivatives(self.w, self.score, count)
        precision = add_gaussian_term(gradient, correlations, RIDGE)
        stiffness = constrain(self.w, self.targets, self.options.thresholds, self.multipliers, count, gradient)
        return newton_step(gradient, curvature, stiffness, precision, correlations, count)

    def _finish_step(self) -> None:
        self._rescale()
        self.sums.stepped[:] = self.sums.count
        self.progress.steps += 1

    def _rescale(self) -> None:
        rescale(self.w, self.score, self.sums.products, self.sums.count)

    def _aim(self) -> None:
        if self.multipliers.size:
            aim(self.signals, self.options.templates, self.basis, self.sums, self.targets)

    def _reorder(self, order: Indices, signs: Floats) -> None:
        node = np.arange(len(order))[:, None]
        for rows in (self.w, *self.score):
            rows[:] = rows[node, order]
        self.w *= signs[:, :, None]
        self.score.rest[:] *= signs[:, :, None]
        self.jitter[:] = self.jitter[node[:, :, None], order[:, :, None], order[:, None]]
        for k in np.flatnonzero((order != np.arange(order.shape[1])).any(axis=1)):
            self.envelopes[k] = self.envelopes[k][:, order[k]]
            self.envelopes[:, k] = self.envelopes[:, k][:, :, order[k]]
        referenced = self.multipliers.shape[1]
        self.multipliers *= order[:, :referenced] == np.arange(referenced)

    def _forget(self) -> None:
        """Scale each node's sums down to `memory` samples."""
        keep = self.options.memory / np.maximum(self.sums.count, self.options.memory)
        score, signals = self.score, self.signals
        for sums in (self.sums.count, score.linear, score.rest, score.moments, signals.cross, signals.power):
            sums.T[:] *= keep
        self.sums.products.T[:] *= np.sqrt(np.outer(keep, keep))
