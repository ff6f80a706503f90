"""The options of `Iva`, checked and put into the form that the kernels take."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import LARGEST_VALUE, Floats
from sensorfit_kernels.iva.intake import BLOCK
from sensorfit_kernels.iva.references import Templates

Similarity = float | Literal["auto"]

SHORTEST_START, LONGEST_START = 4096, 32768
LONGER_START_VALUES = 2**21
"""A start is not made longer than the buffer for this many values."""


class Options:
    """
    Args:
        nodes: How many nodes there are.
        channels: How many values a sample has at the widest node.
        references: How many reference signals are streamed as `d`.
        templates: References that are not streamed. Each is `{"mixing": a}`, a source's known pattern over the
            channels, or `{"demixing": r}`, a guess at its row. A vector is (channels,) or (nodes, channels).
        similarity: The least similarity ρ of row m to reference m, signals first: one for all, or one each. "auto"
            finds the reference's source without bending it.
        sources: The most sources to separate at a node. By default, as many as there are channels.
        node_channels: How many of the channels each node has, if not all.
        remove: The rows that `cleaned` leaves out. "references" is those whose reference shows in the channels.
        high_pass: The cutoff of a causal filter on channels and references, in the units of `sample_rate`.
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
        templates: Sequence[Mapping[str, ArrayLike]] = (),
        similarity: Similarity | Sequence[Similarity] = "auto",
        sources: int | None = None,
        node_channels: Sequence[int] | None = None,
        remove: Sequence[int] | Literal["references"] = "references",
        high_pass: float | None = None,
        sample_rate: float | None = None,
        pre_emphasis: float = 0.0,
        memory: float = 100_000,
        frozen: bool = False,
    ) -> None:
        self.nodes, self.channels, self.references = nodes, channels, references
        self.sources = channels if sources is None else sources
        self.node_channels = [channels] * nodes if node_channels is None else list(node_channels)
        self.pre_emphasis, self.memory, self.frozen = float(pre_emphasis), float(memory), frozen
        referenced = references + len(templates)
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
        self.cutoff = _cutoff(high_pass, sample_rate)
        self.thresholds = _thresholds(similarity, referenced)
        self.templates = _templates(templates, nodes, channels)
        self.settling = 3 / self.cutoff if self.cutoff else 0.0
        """Samples in which the high-pass's answer to a step falls to a millionth."""
        self.start_blocks = min(max(SHORTEST_START, 8 * self.sources**2), LONGEST_START) // BLOCK
        longest = min(4 * self.start_blocks * BLOCK, LONGEST_START, LONGER_START_VALUES // max(nodes * channels, 1))
        self.longest_start_blocks = max(self.start_blocks, longest // BLOCK)
        """The start goes on up to here while sources are hard to tell apart."""


def _cutoff(high_pass: float | None, sample_rate: float | None) -> float | None:
    """In cycles per sample."""
    if high_pass is None:
        return None
    if sample_rate is None or not 0 < high_pass < sample_rate / 2:
        raise ValueError("high_pass needs a sample_rate, and must lie between 0 and half of it")
    return high_pass / sample_rate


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
