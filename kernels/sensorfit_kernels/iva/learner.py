"""What runs when: the start, the steps that follow it, and the restart after a change."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.iva import clocks
from sensorfit_kernels.iva.axes import BLOCK, Flags, adopt, copy, zeros
from sensorfit_kernels.iva.channels import Blocks
from sensorfit_kernels.iva.fit import Fit, add_moments, descend, forget, judge_matches, lost, patterns
from sensorfit_kernels.iva.options import LONGEST_PERIOD, SHORTEST_START, Options
from sensorfit_kernels.iva.references import aim
from sensorfit_kernels.iva.score import add_scores, fit_shapes, rescale
from sensorfit_kernels.iva.screening import ARTEFACT_SECONDS, SUSPECT_BLOCKS, screen
from sensorfit_kernels.iva.start import ALIGN_EVERY, Refit
from sensorfit_kernels.iva.statistics import add_envelopes
from sensorfit_kernels.iva.whitening import Batch, whiten

STEP_SHARE = 1 / 6
"""A step on the running sums is taken once they have grown by this share."""

DAMPING = 4.0
"""Its Hessian's diagonal gains this × sources / samples."""

UNSETTLED = 0.08
"""The start goes on while some leak is thought to exceed this. Running sums date when their rows move that far."""

CALM_BLOCKS = 2
"""A restart is taken back when this many blocks in a row suit the fit from before it."""


@dataclass
class Progress:
    """Counts of blocks. Slots before `learnt` hold those of the start, and the ones from there on wait for a step."""

    learnt: int = 0
    screened: int = 0
    held: int = 0
    period: int = 1  # from one step to the next
    next_refit: int = 1  # 0 once the start is over
    refitting: int = 0  # how many blocks the refit that is under way fits; 0 if there is none
    arrived: int = 0  # 1 if the last refit converged so early that the start may end before the next
    probation: int = 0  # calm blocks that would still be needed to take the restart back; 0 if it cannot be
    time: int = 0  # all blocks that were ever screened
    next_clock: int = clocks.BLOCKS
    restarts: int = 0
    steps: int = 0


class Nodes(NamedTuple):
    settled: Annotated[Flags, "node"]  # its start is over
    changed: Annotated[Flags, "node"]  # the next refit is its first since a change
    restarted: Annotated[Flags, "node"]  # its start follows a change
    cues: Annotated[Floats, "node target channel"]  # the `Targets.patterns` for the next step
    clocks: clocks.Clocks


class Learner:
    """Works through the blocks in its slots. The result does not depend on how many wait there at a time."""

    def __init__(self, options: Options) -> None:
        self.options, self.progress = options, Progress()
        self.fit, self.nodes = zeros(Fit, options.sizes), zeros(Nodes, options.sizes)
        self.former: Fit | None = None
        """The fit from before a restart, while that is on probation."""
        self.blocks = zeros(Blocks, options.sizes | {"slot": 2})
        self._batch = zeros(Batch, options.sizes | {"slot": LONGEST_PERIOD})
        self._refit: tuple[Refit, Iterator[None]] | None = None

    @property
    def starting(self) -> bool:
        return self.progress.next_refit > 0

    @property
    def due(self) -> int:
        """How many blocks are held when there is next more to do than screening."""
        progress = self.progress
        if progress.refitting or progress.probation:
            return progress.screened + 1
        return max(min(progress.learnt + progress.period, progress.next_refit or 2**62), progress.screened + 1)

    def free_slot(self, count: int = 1) -> int:
        """The first of so many. A start gets all its room at once, since moving it would hold up the outputs."""
        held = self.progress.held
        if held + count > len(self.blocks.x):
            self._resize(max(2 * held + count, 2 * self.options.longest_start_blocks * self.starting))
        return held

    def _resize(self, slots: int) -> None:
        old, self.blocks = self.blocks, zeros(Blocks, self.options.sizes | {"slot": slots})
        for name in Blocks._fields:
            getattr(self.blocks, name)[: self.progress.held] = getattr(old, name)[: self.progress.held]

    def _drop(self, count: int) -> None:
        """Free the first slots."""
        progress = self.progress
        for part in self.blocks:
            part[: progress.held - count] = part[count : progress.held]
        progress.held, progress.screened = progress.held - count, progress.screened - count
        progress.learnt = max(progress.learnt - count, 0)

    def resume(self) -> None:
        """Work out again what is not saved: the blocks that wait as whitened, and the refit that is under way."""
        progress = self.progress
        self._refit = None
        if progress.refitting:
            _, slices = self._refit = self._new_refit(progress.refitting, False)
            for _ in range(progress.screened - progress.refitting + 1):
                next(slices, None)
        else:
            waiting = self._batch.part(0, progress.screened - progress.learnt)
            whiten(self.blocks, progress.learnt, self.fit.basis, waiting)

    def replan(self) -> None:
        """Go on under new options, with a step at the next block, and any refit begun anew."""
        self.progress.period, self.progress.refitting = 1, self.progress.refitting and self.progress.screened
        if self.progress.refitting:
            self._begin_refit()
        else:
            self.resume()

    def learn(self) -> None:
        progress = self.progress
        while progress.screened < progress.held:
            if self._refit or not (progress.probation and self._take_back()):
                self._screen(self.due)

    def finish(self) -> None:
        """Learn from every block now, and end the start."""
        progress = self.progress
        if self.starting and progress.held:
            refit, slices = self._new_refit(progress.held, True)
            for _ in slices:
                pass
            progress.screened = progress.held
            self._adopt(refit)
            self._end_start()
        else:
            self.learn()
            if progress.screened > progress.learnt and not self._refit:
                self._follow()

    def _screen(self, due: int) -> None:
        progress, fit, first = self.progress, self.fit, self.progress.screened
        waiting = 0 if self._refit else first - progress.learnt
        batch = self._batch.part(waiting, waiting + min(due, progress.held) - first)
        whiten(self.blocks, first, fit.basis, batch)
        limits = self._suspect_limits()
        judged = screen(batch, fit.basis.rank, fit.sums.count, fit.watch, limits, self.starting)
        progress.screened, progress.time = first + judged, progress.time + judged
        self.blocks.ignored[first : first + judged] = (batch.unfit[:judged] > 0) & (fit.sums.count > 0)
        if (changed := fit.watch.suspects >= limits).any():
            self._restart(changed)
        elif self._refit:
            self._continue_refit(*self._refit)
        elif progress.screened < due:
            return
        elif self.starting and progress.screened >= progress.next_refit:
            self._begin_refit()
        else:
            self._follow()
            if progress.arrived and self._steady():  # another refit would change nothing
                self._end_start()

    def _suspect_limits(self) -> Indices:
        options = self.options
        limits = np.full(options.nodes, SUSPECT_BLOCKS)
        if options.pace:
            heads = (self.nodes.cues[:, : options.referenced].any(axis=(1, 2)) | options.blinks) & (
                self.fit.sums.count > 0
            )
            limits[heads] = max(SUSPECT_BLOCKS, min(ARTEFACT_SECONDS * options.sample_rate / BLOCK, 2**31))
        return limits

    def _steady(self) -> bool:
        return bool(self.fit.jitter[~self.nodes.settled].max(initial=0) <= UNSETTLED**2)

    def _follow(self) -> None:
        """Add the blocks that wait to the running sums, and take one step on those."""
        options, progress, fit, count = self.options, self.progress, self.fit, self.fit.sums.count
        batch, starting = self._batch.part(0, progress.screened - progress.learnt), self.starting
        fresh = add_moments(batch, self.blocks, progress.learnt, fit)
        known = np.maximum(count, 1)
        fit.basis.mean[:] += batch.shift.sum(axis=0) / known[:, None]
        add_scores(batch, fit.w, fit.score)
        rescale(fit.w, fit.score, fit.sums.products, count)
        fit_shapes(fit.score)
        if options.constrained:
            fit.targets.patterns[:] = self.nodes.cues
            aim(fit.signals, options.templates, fit.basis, fit.sums, fit.targets)
        free = None
        if (progress.period == 1 and options.constrained) or progress.steps % ALIGN_EVERY == 0:
            free = count > 0 if options.ordered(fit.basis.rank) else None
        if free is not None and options.nodes > 1:
            add_envelopes(batch.part(-1, len(batch.z)), fit.w, fit.envelopes, 0.1)
            free &= ~self.nodes.settled | (not starting)
        thresholds, early = options.row_thresholds(fit.targets, starting), starting and count.max() < 8 * BLOCK
        step, _ = descend(fit, thresholds, DAMPING * options.sources / known, early, free, starting)
        self._track_jitter(step, fresh / known)
        if options.constrained:
            judge_matches(fit, options)
            self.hold_picks(self.nodes.settled)
        if count.max() > options.memory:
            forget(fit, options.memory)
        np.copyto(fit.watch.w, fit.w, where=fit.watch.suspects[:, None, None] == 0)
        fewest = count.min(initial=options.memory, where=fresh > 0)
        progress.period = min(max(round(STEP_SHARE * fewest / BLOCK), 1), LONGEST_PERIOD)
        progress.learnt, progress.steps = progress.screened, progress.steps + 1
        if options.nodes > 1 and progress.time >= progress.next_clock:
            self._compare_clocks()
        if not starting:
            soon = options.nodes > 1 and progress.time + progress.period >= progress.next_clock - clocks.BLOCKS
            self._drop(max(progress.learnt - (clocks.BLOCKS if soon else 1), 0))

    def _compare_clocks(self) -> None:
        progress = self.progress
        batch = self._batch.part(0, min(clocks.BLOCKS, progress.learnt))
        whiten(self.blocks, progress.learnt - len(batch.z), self.fit.basis, batch)
        clocks.measure(batch.z, progress.time, self.nodes.clocks)
        astray = np.abs(self.nodes.clocks.offset).max() > 0.5
        progress.next_clock = progress.time + min(2 * progress.time, clocks.INTERVAL // (1 + int(astray)))

    def _track_jitter(self, step: Floats, fresh: Floats) -> None:
        """A running mean moves by √fresh times its own error, whatever the signal's spectrum."""
        jitter, stepped = self.fit.jitter, fresh > 0
        keep = 1 - fresh * (self.fit.sums.count < self.options.memory)  # while the sums grow, the error shrinks
        gain = stepped * np.where(jitter.any(axis=(1, 2)), 0.25, 1.0)
        jitter *= (keep * (1 - gain))[:, None, None]
        jitter += step * step * (gain / (fresh + ~stepped))[:, None, None]

    def hold_picks(self, nodes: Flags) -> None:
        """Note the patterns that the picked sources now have at these nodes, unless their rows have lost them."""
        if self.options.picked:
            found = nodes[:, None] & ~lost(self.fit) & np.isin(range(self.options.sources), self.options.picked)
            self.nodes.cues[found] = patterns(self.fit)[found]

    def _restart(self, changed: Flags) -> None:
        """Start these nodes again from the last two blocks. The suspect one before them may straddle the change."""
        progress, watch, nodes = self.progress, self.fit.watch, self.nodes
        known = changed & (self.fit.sums.count > 0)
        if known.any():
            progress.restarts += 1
            if not self.starting:
                self.former, progress.probation = copy(self.fit), CALM_BLOCKS
        # A signal that is never steady must not keep the start from finishing.
        for usual in (watch.usual, watch.usual_sizes):
            usual[changed & ~nodes.settled] *= 2
        nodes.changed[changed], nodes.restarted[known], nodes.settled[changed] = True, True, False
        self._drop(max(progress.screened - 2, 0))
        self.blocks.ignored[: progress.screened, changed] = False
        watch.suspects[changed | ~nodes.settled] = 0
        progress.next_refit, progress.arrived = progress.screened, 0
        self._begin_refit()

    def _take_back(self) -> bool:
        """Return to the former fit if what looked like a change was a disturbance that has passed."""
        progress, former, moving = self.progress, self.former, ~self.nodes.settled
        assert former
        batch = self._batch.part(LONGEST_PERIOD - 1, LONGEST_PERIOD)
        whiten(self.blocks, progress.screened, former.basis, batch)
        screen(batch, former.basis.rank, former.sums.count, former.watch, self._suspect_limits(), False)
        progress.probation = CALM_BLOCKS if former.watch.suspects[moving].any() else progress.probation - 1
        if progress.probation:
            return False
        adopt(self.fit, former, moving)
        progress.learnt, progress.steps = progress.screened, progress.steps + 1
        self._end_start()
        return True

    def _new_refit(self, held: int, final: bool) -> tuple[Refit, Iterator[None]]:
        afresh = self.nodes.changed | (self.fit.sums.count == 0)
        refit = Refit(self.options, self.fit, lambda: self.blocks, held, ~self.nodes.settled, afresh)
        return refit, refit.run(final)

    def _begin_refit(self) -> None:
        self.progress.refitting, self.fit.targets.patterns[:] = self.progress.screened, self.nodes.cues
        self._refit = self._new_refit(self.progress.screened, False)
        self._continue_refit(*self._refit)

    def _continue_refit(self, refit: Refit, slices: Iterator[None]) -> None:
        if next(slices, True) is None:
            return
        options, progress, held, steady = self.options, self.progress, refit.held, self._steady()
        last = options.longest_start_blocks if held >= options.start_blocks and not steady else options.start_blocks
        arrived = refit.arrived and held * BLOCK >= SHORTEST_START
        self._adopt(refit)
        if held >= last or (arrived and steady):
            late = refit.moving & ~self.blocks.usable[: held // 2].any(axis=(0, 2))
            self._end_start()
            if late.any():  # it joined during the start, and gets one of its own
                self.nodes.settled[late], progress.next_refit = False, 4
        else:  # refits come at growing intervals, and sooner after a change
            following = math.ceil(1.4 * held) if held < 16 and self.nodes.restarted.any() else 2 * held
            progress.next_refit = following if 1.3 * following < last else last
            progress.arrived = int(arrived and held < options.start_blocks)

    def _adopt(self, refit: Refit) -> None:
        progress, watch = self.progress, refit.fit.watch
        for name in ("suspects", "usual", "usual_sizes", "pooled"):  # screening went on meanwhile
            getattr(watch, name)[:] = getattr(self.fit.watch, name)
        watch.w[watch.suspects == 0] = refit.fit.w[watch.suspects == 0]
        if refit.moving.all():
            self.fit = refit.fit
        else:  # the sums across nodes must not outweigh those that the other nodes keep
            forget(refit.fit, np.maximum(np.where(refit.moving, refit.fit.sums.count, self.fit.sums.count), 1))
            adopt(self.fit, refit.fit, refit.moving)
        self.nodes.cues[:, self.options.picked] = self.fit.targets.patterns[:, self.options.picked]
        self.nodes.changed[refit.moving], self._refit = False, None
        progress.learnt, progress.refitting, progress.period = progress.screened, 0, 1
        progress.steps += 1

    def _end_start(self) -> None:
        progress = self.progress
        self.nodes.settled[:], self.nodes.restarted[:], self.former = self.fit.sums.count > 0, False, None
        progress.next_refit = progress.probation = progress.arrived = 0
        self._drop(progress.learnt - 1)
        self._resize(progress.held + 2 * LONGEST_PERIOD)
        self.hold_picks(self.nodes.settled)
