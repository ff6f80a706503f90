"""What happens to each sample on arrival: it is filtered, judged, put into a block and, if wanted, separated."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.iva import bursts
from sensorfit_kernels.iva.attendance import Attendance
from sensorfit_kernels.iva.axes import BLOCK, Codes, Flags
from sensorfit_kernels.iva.calibration import calibrate
from sensorfit_kernels.iva.channels import (
    HINDSIGHT,
    MISSING,
    Blocks,
    Feed,
    Filling,
    Guard,
    close_block,
    gather,
    gather_blocks,
    impute,
)
from sensorfit_kernels.iva.filters import MAINS, Chain, Filters, has_line, run_chain
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.jit.compiling import REORDER, kernel

MAINS_BLOCKS = 16
"""The longest interval between two searches for mains."""


class Streams(NamedTuple):
    """What the arriving samples leave behind, and lasts across releases."""

    attendance: Attendance
    filters: Filters
    blinks: bursts.Blinks
    samples: Annotated[Indices, "node"]
    mains: Annotated[Flags, "2"]  # which of MAINS were found


class Working(NamedTuple):
    guard: Guard
    filling: Filling
    gate: bursts.Gate


class Separation(NamedTuple):
    """The demixing of the moment, and what follows from it."""

    mean: Floats  # (nodes, channels)
    demixing: Floats  # (nodes, sources, channels), like the next two
    patterns: Floats  # the columns of the mixing
    removed: Floats  # those of the sources that are removed throughout, and zero for the others
    precision: Floats  # (nodes, channels, channels), the inverse covariance
    gated: Flags  # (nodes,): whether blinks are removed


@kernel(_nrt=False, fastmath=REORDER)
def separate(
    mean: Floats, demixing: Floats, removed: Floats, node: Indices, x: Floats, y: Floats, cleaned: Floats
) -> None:
    """y = demixing (x − mean), and cleaned −= removedᵀ y."""
    for row in range(len(node)):
        k = node[row]
        for n in range(y.shape[1]):
            source = 0.0
            for c in range(mean.shape[1]):
                source += demixing[k, n, c] * (x[row, c] - mean[k, c])
            y[row, n] = source
            for c in range(mean.shape[1]):
                cleaned[row, c] -= removed[k, n, c] * source


@dataclass
class Intake:
    options: Options
    streams: Streams
    working: Working
    filled: int = 0
    """Rounds in the block that is being filled."""
    closed: int = 0
    """Blocks so far."""

    def __post_init__(self) -> None:
        self.chain: Chain = self.options.chain(self.streams.mains)

    def filter(self, filters: Filters, node: Indices, resumed: Flags, raw: Floats) -> list[Floats]:
        """The columns as they are shown, separated and learnt from."""
        if not len(self.chain.sections):
            return [raw] * 3
        tapped = run_chain(*self.chain[:3], filters, node, resumed, raw)
        return [tapped[place] for place in self.chain.places]

    def take(self, starts: Indices, node: Indices, raw: Floats, learnt: Floats) -> int:
        """Add rounds for which the block has room. Returns how many samples had a fault."""
        options, (guard, filling, _) = self.options, self.working
        faulty = gather(guard, filling, self.filled, options.widths, options.patience, starts, node, raw, learnt)
        self.filled += len(starts) - 1
        return faulty

    def take_blocks(self, feed: Feed, blocks: Blocks, slot: int) -> tuple[int, int]:
        """Add whole blocks that need no filter, and leave the last one full. Returns their rounds and the free slot."""
        options, (guard, filling, _) = self.options, self.working
        closed, slot = gather_blocks(guard, filling, options.widths, options.patience, feed, blocks, slot)
        self.filled, self.closed = BLOCK, self.closed + closed
        return (closed + 1) * BLOCK, slot

    def last_faults(self, starts: Indices, node: Indices) -> Codes:
        """Of the rounds that were just taken, as they were judged on arrival."""
        rounds = np.repeat(np.arange(self.filled + 1 - len(starts), self.filled), np.diff(starts))
        return self.working.filling.faults[node, rounds] % HINDSIGHT

    def answer(
        self, view: Separation, gate: bursts.Gate, node: Indices, faults: Codes | None, shown: Floats, x: Floats
    ) -> Arrays:
        """The outputs. A bad value stays in `cleaned`, unless it is missing, and reaches no other channel or source."""
        channels = self.options.channels
        sources, cleaned = np.empty((len(x), self.options.sources)), shown[:, :channels].copy()
        if faults is not None:
            impute(view.mean, view.precision, node, faults, x := x.copy())
            np.copyto(cleaned, x[:, :channels], where=faults[:, :channels] == MISSING)
        separate(view.mean, view.demixing, view.removed, node, x, sources, cleaned)
        if pace := self.options.pace:
            codes = np.zeros(x.shape, np.uint8) if faults is None else faults
            bursts.subtract(self.streams.blinks, view.gated, gate, pace, node, x, codes, cleaned)
        return {"sources": sources, "cleaned": cleaned}

    def search(self) -> bool:
        """Look for blinks. Returns whether a node had a burst."""
        options, blinks, gate, found = self.options, self.streams.blinks, self.working.gate, False
        assert options.pace
        for k in np.flatnonzero(gate.kept >= options.pace.least).tolist():
            used = ~self.working.guard.excluded[k] & (np.arange(options.channels) < options.widths[k])
            if used.any():
                found |= bursts.search(blinks, gate, k, options.pace.rate, used, not options.blinks, not options.frozen)
        return found

    @property
    def mains_due(self) -> bool:
        """Whether the block that is being filled will be searched for mains."""
        closed = self.closed
        return self.options.seeks_mains and (closed < 4 or closed % MAINS_BLOCKS == 0) and not self.streams.mains.any()

    def close(self, blocks: Blocks, slot: int) -> bool:
        """Move the block into its slot. Returns whether it has anything to learn from."""
        options, (guard, filling, _) = self.options, self.working
        if self.mains_due and self._find_mains():
            filling.present[:] = guard.bend[:] = guard.spread[:] = guard.bends[:] = guard.hold[:] = guard.age[:] = 0
        if True in filling.troubled.tolist():
            for k in np.flatnonzero(filling.troubled).tolist():
                if len(jumped := calibrate(guard, filling, k, options.widths[k], options.blinks)):
                    for part in self.streams.filters:
                        part[k][..., jumped] = 0
        self.filled, self.closed = 0, self.closed + 1
        return close_block(guard, filling, options.widths, blocks, slot) > 0

    def _find_mains(self) -> bool:
        filling, channels = self.working.filling, self.options.channels
        sound = (filling.present[..., None] > 0) & (filling.faults[..., :channels] != MISSING)
        x = np.where(sound, filling.x[..., :channels], np.nan).swapaxes(0, 1).reshape(sound.shape[1], -1)
        self.streams.mains[:] = [has_line(x, frequency / self.options.sample_rate) for frequency in MAINS]
        self.chain = self.options.chain(self.streams.mains)
        return bool(self.streams.mains.any())
