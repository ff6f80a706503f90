"""The options of `Iva`, checked and put into the form that the kernels take."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.iva import bursts
from sensorfit_kernels.iva.axes import BLOCK, Flags
from sensorfit_kernels.iva.filters import MAINS, Chain, design
from sensorfit_kernels.iva.references import Targets, Templates

Similarity = float | Literal["auto"]

SHORTEST_START, LONGEST_START = 4096, 32768
LONGER_START_VALUES = 2**21
"""A start is not made longer than the buffer for this many values."""

LONGEST_PERIOD = 16
"""The most blocks from one step to the next."""

HELD = 0.95
"""The similarity ρ that the blinks' row must keep to their pattern, and a picked source's during a start."""

LEAST_BLINK_RATE = 40


class Options:
    """
    Args:
        nodes: How many nodes there are.
        channels: How many values a sample has at the widest node.
        references: How many reference signals are streamed as `d`.
        reference_channels: For each of those, the channel that stands in where it is not sent, or None.
        blinks: Find the blinks without a reference, in the row after those of the references. It needs `sample_rate`.
        templates: References that are not streamed. Each is `{"mixing": a}`, a source's known pattern over the
            channels, or `{"demixing": r}`, a guess at its row. A vector is (channels,) or (nodes, channels).
        similarity: The least similarity ρ of row m to reference m, signals first: one for all, or one each. "auto"
            finds the reference's source without bending it.
        sources: The most sources to separate at a node. By default, as many as there are channels.
        node_channels: How many of the channels each node has, if not all.
        names: What each node's channels, and then the references, are called. `reconfigure` follows them by name.
        remove: The rows that `cleaned` leaves out. "references" is those whose reference shows in the channels.
        high_pass, low_pass: The cutoffs, in Hz, of causal filters on channels and references.
        notch: 50 or 60, to filter out the mains and its harmonics.
        sample_rate: Samples per second.
        pre_emphasis: Learn from xₜ − pre_emphasis xₜ₋₁, for sources so smooth that they are nearly Gaussian.
        memory: About how many samples per node the estimate remembers.
        frozen: Stop learning.
    """

    def __init__(
        self,
        nodes: int,
        channels: int,
        references: int = 0,
        *,
        reference_channels: ArrayLike | None = None,
        blinks: bool = False,
        templates: Sequence[Mapping[str, ArrayLike]] = (),
        similarity: Similarity | Sequence[Similarity] = "auto",
        sources: int | None = None,
        node_channels: Sequence[int] | None = None,
        names: Sequence[Sequence[str]] | None = None,
        remove: Sequence[int] | Literal["references"] = "references",
        high_pass: float | None = None,
        low_pass: float | None = None,
        notch: float | None = None,
        sample_rate: float | None = None,
        pre_emphasis: float = 0.0,
        memory: float = 100_000,
        frozen: bool = False,
    ) -> None:
        self.nodes, self.channels, self.references = nodes, channels, references
        self.sources = channels if sources is None else sources
        self.node_channels = [channels] * nodes if node_channels is None else list(node_channels)
        self.pre_emphasis, self.memory, self.frozen = float(pre_emphasis), float(memory), frozen
        self.blinks, self.sample_rate, self.names = bool(blinks), sample_rate or 0.0, names
        self.referenced = referenced = references + len(templates) + self.blinks
        if nodes < 0 or references < 0 or not 1 <= self.sources <= channels:
            raise ValueError(f"nodes and references must be counts, and sources between 1 and channels ({channels})")
        if referenced > self.sources:
            raise ValueError(f"each of {referenced} references needs a row, but there are only {self.sources} sources")
        if len(self.node_channels) != nodes or not all(1 <= count <= channels for count in self.node_channels):
            raise ValueError(f"node_channels must give each of {nodes} nodes between 1 and {channels} channels")
        if not self.memory >= 2 * BLOCK:
            raise ValueError(f"memory is {memory}; separation needs at least {2 * BLOCK} samples")
        if not 0 <= self.pre_emphasis < 1:
            raise ValueError(f"pre_emphasis is {pre_emphasis}, but must be at least 0 and less than 1")
        self.remove = None if isinstance(remove, str) and remove == "references" else list(remove)
        if not set(self.remove or ()) <= set(range(self.sources)):
            raise ValueError(f"remove must be 'references', or list rows from 0 to {self.sources - 1}")
        if notch not in (None, *MAINS):
            raise ValueError(f"notch is {notch}, but must be 50 or 60")
        if blinks and self.sample_rate < LEAST_BLINK_RATE:
            raise ValueError(f"blinks needs a sample_rate, of at least {LEAST_BLINK_RATE}")
        given = {"high_pass": high_pass, "notch": notch, "low_pass": low_pass}
        self._cutoffs = [_cutoff(name, frequency, self.sample_rate) for name, frequency in given.items()]
        if high_pass and low_pass and low_pass <= high_pass:
            raise ValueError(f"low_pass ({low_pass}) must lie above high_pass ({high_pass})")
        self.widths = np.array(self.node_channels, np.int64)
        self.own = _own_channels(reference_channels, self.widths, references)
        self.templates = _templates(templates, nodes, channels)
        self.thresholds = np.full(self.sources, np.nan)
        self.thresholds[: referenced - self.blinks] = _thresholds(similarity, referenced - self.blinks)
        self.picked = sorted({row for row in self.remove or () if row >= referenced})
        self.constrained = bool(referenced or self.picked)
        self.doubted = (np.arange(self.sources) < references) & np.isnan(self.thresholds) & (self.sample_rate > 0)
        """The signals that may be electrodes near the eyes, and so lead to blinks or to nothing."""
        seeks_blinks = blinks or (self.doubted.any() and self.sample_rate >= LEAST_BLINK_RATE)
        self.pace = bursts.Pace.of(self.sample_rate, high_pass or 0) if seeks_blinks else None
        self.hop = BLOCK if not self.pace or self.sample_rate > 600 else BLOCK // 4
        """Rounds from one search for blinks to the next."""
        self.seeks_mains = not (notch or frozen) and self.sample_rate > 2 * min(MAINS)
        self.patience = int(min(max(64, 0.5 / (self._cutoffs[0] or 1)), 8 * BLOCK))
        """Samples for which a bad channel must be calm: long enough to outlast the high-pass's swing through zero."""
        self.start_blocks = min(max(SHORTEST_START, 8 * self.sources**2), LONGEST_START) // BLOCK
        longest = min(4 * self.start_blocks * BLOCK, LONGEST_START, LONGER_START_VALUES // max(nodes * channels, 1))
        self.longest_start_blocks = max(self.start_blocks, longest // BLOCK)
        """The start goes on up to here while sources are hard to tell apart."""
        self.sizes = {
            **dict.fromkeys(("node", "peer"), nodes),
            **dict.fromkeys(("channel", "direction"), channels),
            **dict.fromkeys(("row", "peer_row", "target", "axis"), self.sources),
            "signal": references,
            "column": channels + references,
            "round": BLOCK,
            "section": len(self.chain(np.full(2, not notch and self.sample_rate > 2 * min(MAINS))).sections),
            "event": bursts.EVENTS if self.pace else 0,
            "history": bursts.HISTORY if self.pace else 0,
            "recent": self.pace.least + BLOCK if self.pace else 0,
        }

    def chain(self, mains: Flags) -> Chain:
        high_pass, notch, low_pass = self._cutoffs
        found = [frequency / self.sample_rate for frequency in np.compress(mains, MAINS)]
        return design(high_pass, notch, low_pass, found, self.pre_emphasis)

    def ordered(self, rank: Indices) -> bool:
        """Whether the order of the rows matters."""
        return self.nodes > 1 or self.constrained or rank[0] < self.sources

    def row_thresholds(self, targets: Targets, holding: bool) -> Floats | None:
        """ρ by node and row. Picked sources are `holding` only while a start has too few samples to find them."""
        if not self.constrained:
            return None
        held = targets.patterns.any(axis=2) & (holding | (np.arange(self.sources) < self.referenced))
        return np.where(held, HELD, self.thresholds)


def _cutoff(name: str, frequency: float | None, sample_rate: float) -> float:
    """In cycles per sample, and 0 for none."""
    if frequency is not None and not 0 < frequency < sample_rate / 2:
        raise ValueError(f"{name} needs a sample_rate, and must lie between 0 and half of it")
    return frequency / sample_rate if frequency else 0.0


def _own_channels(given: ArrayLike | None, widths: Indices, references: int) -> Indices:
    """(nodes, references), with -1 for none."""
    own = np.array([None] * references if given is None else given, np.float64)
    fits = own.shape in ((references,), (len(widths), references))
    if not fits or (own < 0).any() or (own >= widths[:, None]).any():
        raise ValueError(f"reference_channels must give a channel, or None, for each of {references} references")
    return np.broadcast_to(np.nan_to_num(own, nan=-1), (len(widths), references)).astype(np.int64, order="C")


def _thresholds(similarity: Similarity | Sequence[Similarity], references: int) -> Floats:
    """NaN stands for "auto"."""
    given = np.array(similarity, object)
    each = given.tolist() if given.ndim else [given.item()] * references
    if len(each) != references:
        raise ValueError(f"similarity is a list of {len(each)}, expected one for each of {references} references")
    if not all(value == "auto" if isinstance(value, str) else 0 <= value <= 1 for value in each):
        raise ValueError("a similarity is 'auto', or a number from 0 to 1")
    return np.array([np.nan if value == "auto" else value for value in each], np.float64)


def _templates(templates: Sequence[Mapping[str, ArrayLike]], nodes: int, channels: int) -> Templates:
    vectors = np.zeros((nodes, len(templates), channels))
    for index, template in enumerate(templates):
        if set(template) not in ({"mixing"}, {"demixing"}):
            raise ValueError(f"template {index} must have either 'mixing' or 'demixing'")
        vector = np.asarray(next(iter(template.values())), np.float64)
        if vector.shape not in ((channels,), (nodes, channels)) or not (np.abs(vector) <= LARGEST_VALUE).all():
            raise ValueError(f"template {index} must be {channels} finite numbers, or that many for each node")
        vectors[:, index] = vector
    return Templates(vectors, np.array(["mixing" in template for template in templates], np.bool_))
