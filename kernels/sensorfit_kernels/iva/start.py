"""A refit, which learns from the blocks of the start as a batch, with the statistics worked out anew before each step.

It works on a copy, a slice of work for each block that arrives, so that it never holds up the outputs for long.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sensorfit_kernels.iva.axes import BLOCK, Flags, copy, zeros
from sensorfit_kernels.iva.channels import Blocks
from sensorfit_kernels.iva.fit import Fit, add_moments, descend, judge_matches
from sensorfit_kernels.iva.options import SHORTEST_START, Options
from sensorfit_kernels.iva.references import aim
from sensorfit_kernels.iva.score import add_scores, fit_shapes
from sensorfit_kernels.iva.statistics import add_envelopes
from sensorfit_kernels.iva.whitening import Batch, orthonormal, principal_axes, whiten

FEWEST_SAMPLES = 16

STEPS, LATE_STEPS, FINAL_STEPS = 8, 32, 200
"""Steps on running sums cannot take the rows far, so a refit that may be the last has to arrive."""

DAMPING = 0.25
"""The Hessian's diagonal gains this × sources / samples. A refit can be bold, as it sees where each step led."""

ALIGN_EVERY = 4
"""Steps between two looks at the order of the rows, where they are not expected to move."""

CHUNK, SLICE = 16, 48
"""Passes over a block: at a time, and in a slice of work at 64 channels or more. Smaller networks get more."""

RECENT_BLOCKS = 8
"""How many of the newest blocks are searched for sources that are loud together."""


class Refit:
    """Fits the `moving` nodes to the first `held` blocks, beside the others. Those `afresh` have had a change.

    It depends on nothing but its arguments and the slots that are full, so a restored learner can run it again.
    """

    def __init__(
        self, options: Options, fit: Fit, blocks: Callable[[], Blocks], held: int, moving: Flags, afresh: Flags
    ) -> None:
        self.fit, self.held, self.moving = copy(fit), held, moving
        self.arrived = False
        """Whether the rows moved less, in the end, than the batch can resolve."""
        self._options, self._blocks, self._afresh = options, blocks, afresh
        self._spent, self._slices = 0.0, 0
        self._budget = SLICE * max(1, 64 * 112 / (options.nodes * options.sources * (options.channels + 48)))

    def _chunks(self, first: int, stop: int, passes: float = 1) -> Iterator[tuple[int, int] | None]:
        """Spans of blocks, with None wherever a slice of work is used up."""
        for low in range(first, stop, CHUNK):
            if self._spent >= self._budget:
                self._spent, self._slices = 0, self._slices + 1
                yield None
            self._spent += passes * min(CHUNK, stop - low)
            yield low, min(low + CHUNK, stop)

    def _each(self, work: Callable[[int, int], object], passes: float = 1) -> Iterator[None]:
        for span in self._chunks(0, self.held, passes):
            if span:
                work(*span)
            else:
                yield

    def run(self, final: bool = False) -> Iterator[None]:
        """Yields after each slice of work, and ends by adding the blocks that came in the meantime, one a slice."""
        fit, options = self.fit, self._options
        batch = zeros(Batch, options.sizes | {"slot": self.held})
        yield from self._fit_basis()
        for sums in (*fit.sums, *fit.signals):
            sums.fill(0)
        yield from self._each(lambda first, stop: self._add(batch.part(first, stop), first), 1.5)
        self._first_guess()
        late = self.held * BLOCK >= SHORTEST_START
        yield from self._converge(batch, FINAL_STEPS if final else LATE_STEPS if late else STEPS, 0.1 if final else 1)
        if options.constrained:
            judge_matches(fit, options)
        taken = self.held
        while not final and taken < self.held + self._slices:
            for span in self._chunks(taken, self.held + self._slices, 2.5):
                if span:
                    self._add(part := batch.part(0, min(span[1] - taken, self.held)), taken)
                    add_scores(part, fit.w, fit.score)
                    taken += len(part.z)
                else:
                    yield

    def _add(self, batch: Batch, first: int) -> None:
        whiten(self._blocks(), first, self.fit.basis, batch)
        add_moments(batch, self._blocks(), first, self.fit)

    def _fit_basis(self) -> Iterator[None]:
        fit, basis, blocks, channels = self.fit, self.fit.basis, self._blocks(), self._options.channels
        excluded = blocks.excluded[self.held - 1]
        trusted = ~blocks.ignored[: self.held] & (blocks.excluded[: self.held] == excluded).all(axis=2)
        weights = blocks.usable[: self.held] * trusted[..., None].astype(np.float64)
        count, mean, covariance = weights.sum(axis=(0, 2)), np.zeros(basis.mean.shape), np.zeros(basis.whitening.shape)
        share = 1 / np.maximum(count, 1)[:, None]

        def add_mean(first: int, stop: int) -> None:
            mean[:] += (
                share * (blocks.x[first:stop, :, :channels] @ weights[first:stop, :, :, None]).sum(axis=0)[..., 0]
            )

        def add_covariance(first: int, stop: int) -> None:
            centred = blocks.x[first:stop, :, :channels] - mean[..., None]
            centred *= weights[first:stop, :, None]
            covariance[:] += share[..., None] * (centred @ centred.swapaxes(2, 3)).sum(axis=0)

        yield from self._each(add_mean, 0.25)
        yield from self._each(add_covariance)
        self.moving = nodes = self.moving & (count >= FEWEST_SAMPLES)
        on_channels = [rows @ basis.whitening[:, : fit.w.shape[1]] for rows in (fit.w, fit.watch.w)]
        returned = basis.excluded & ~excluded
        for k in np.flatnonzero(nodes & returned.any(axis=1)):  # patterns lack a channel that is back
            back, known, own = returned[k], ~(basis.excluded | excluded)[k], fit.targets.patterns[k]
            own[:, back] = own[:, known] @ np.linalg.lstsq(*(covariance[k, known][:, c] for c in (known, back)))[0]
        basis.mean[nodes], basis.excluded[nodes] = mean[nodes], excluded[nodes]
        principal_axes((covariance * ~(excluded[:, None] | excluded[..., None]))[nodes], basis, nodes)
        for rows, old in zip((fit.w, fit.watch.w), on_channels, strict=True):
            rows[nodes] = (old @ basis.colouring.swapaxes(1, 2))[nodes]

    def _first_guess(self) -> None:
        fit, targets, afresh = self.fit, self.fit.targets, self._afresh & self.moving
        if self._options.constrained:
            aim(fit.signals, self._options.templates, fit.basis, fit.sums, targets)
        if afresh.any():
            facing = afresh[:, None] & (targets.reach > 0)
            fit.w[afresh] /= np.maximum(np.abs(fit.w[afresh]).max(axis=(1, 2), keepdims=True), 1e-300)
            fit.w[facing] = targets.vectors[facing] / targets.reach[facing, None] * math.sqrt(2 * fit.w.shape[1])
            targets.multipliers[afresh] = fit.jitter[afresh] = 0
            fit.score.overlap.fill(1)
        fit.w[self.moving] = orthonormal(fit.w[self.moving], fit.basis.rank[self.moving])

    def _score(self, batch: Batch) -> Iterator[None]:
        for sums in self.fit.score.sums:
            sums.fill(0)
        yield from self._each(lambda first, stop: add_scores(batch.part(first, stop), self.fit.w, self.fit.score))
        fit_shapes(self.fit.score)

    def _converge(self, batch: Batch, most_steps: int, tolerance: float) -> Iterator[None]:
        fit, options, last_length = self.fit, self._options, 0.0
        count, ending = fit.sums.count, most_steps > STEPS
        damping = np.where(self.moving, DAMPING * options.sources / np.maximum(count, 1), 1e9)
        thresholds, early = options.row_thresholds(fit.targets, not ending), bool(count.max() < 8 * BLOCK)
        if (self._afresh & self.moving).any():
            yield from self._score(batch)
        for step in range(most_steps):
            yield from self._score(batch)
            free = self.moving if step % ALIGN_EVERY == 0 and options.ordered(fit.basis.rank) else None
            if free is not None and options.nodes > 1:
                add_envelopes(batch.part(-RECENT_BLOCKS, self.held), fit.w, fit.envelopes, 1.0)
            _, length = descend(fit, thresholds, damping, early, free, True)
            self._spent += 8
            if length < min(tolerance / math.sqrt(self.held * BLOCK), last_length):  # if they grow, it is a saddle
                self.arrived = True
                return
            last_length = length
