"""The spec of a network that separates its nodes' channels into independent sources."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, Strict, model_validator

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.specs.base import (
    BaseSpec,
    ColumnCount,
    ColumnNames,
    Layout,
    Name,
    NodeNames,
    Number,
    column_names,
)
from sensorfit_kernels.estimator import Estimator, Floats

MAX_NODES = 256
MAX_CHANNELS = 512
MAX_SOURCES = 256
MAX_OUTPUTS = 4096
"""Of nodes × sources. Every output is correlated with every other."""

Similarity = Annotated[float, Strict(), Field(ge=0, le=1)] | Literal["auto"]
Positive = Annotated[Number, Field(gt=0)]
Vector = Annotated[list[Number], Field(min_length=1, max_length=MAX_CHANNELS)]


class Template(Body):
    """A reference that is not streamed: one vector over the channels for all nodes, or one for each node named."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    mixing: Vector | dict[Name, Vector] | None = None
    """The source's known pattern over the channels, in any scale."""
    demixing: Vector | dict[Name, Vector] | None = None
    """A guess at the row that extracts the source, in any scale."""

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        if (self.mixing is None) == (self.demixing is None):
            raise ValueError("a template has either 'mixing' or 'demixing'")
        return self

    @property
    def form(self) -> str:
        return "demixing" if self.mixing is None else "mixing"

    def by_node(self, nodes: Sequence[str]) -> dict[str, list[float]]:
        given = getattr(self, self.form)
        return given if isinstance(given, dict) else dict.fromkeys(nodes, given)


class TrueMixing(Body):
    model_config = ConfigDict(extra="forbid")

    mixing: list[Vector]


class IvaSpec(BaseSpec):
    changeable: ClassVar[frozenset[str]] = BaseSpec.changeable | {
        "node_channels",
        "references",
        "blinks",
        "templates",
        "similarity",
        "remove",
        "memory",
    }

    kind: Literal["iva"] = "iva"
    nodes: Annotated[NodeNames, Field(min_length=1, max_length=MAX_NODES)]
    """The nodes' names, whose order fixes the rows of arrays."""
    channels: ColumnNames | ColumnCount
    """The names of the values in `x`, or how many there are (they are then called x0, x1 and so on)."""
    node_channels: dict[Name, ColumnNames | ColumnCount] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The nodes that have other channels, or fewer."""
    references: ColumnNames | Annotated[int, Strict(), Field(ge=0, le=MAX_SOURCES)] | tuple[()] = 0
    """The names of the signals in `d`, or how many there are. Reference m's source comes out in row m.

    One that is named like a channel need not be sent.
    """
    blinks: Annotated[bool, Strict()] = False
    """Find blinks without a reference, and remove them. Their row follows the templates'. It needs `sample_rate`."""
    templates: Annotated[list[Template], Field(max_length=MAX_SOURCES)] = []  # noqa: RUF012
    """References that are vectors over the channels. Their rows follow those of the signals."""
    similarity: Similarity | Annotated[list[Similarity], Field(max_length=MAX_SOURCES)] = "auto"
    """The least similarity ρ of a row to its reference: one for all, or one each. "auto" bends no source."""
    sources: Annotated[int, Strict(), Field(ge=1)] | None = None
    """The most sources to separate at a node. By default, as many as there are channels."""
    remove: Literal["references"] | Annotated[list[Annotated[int, Strict()]], Field(max_length=MAX_SOURCES)] = (
        "references"
    )
    """The rows that the cleaned channels leave out. "references" is those whose reference shows in the channels."""
    high_pass: Positive | None = None
    """The cutoff, in Hz, of a causal filter on channels and references. It needs `sample_rate`."""
    low_pass: Positive | None = None
    """The same, for a low-pass filter."""
    notch: Literal[50, 60] | None = None
    """The frequency of the mains, to filter it out with its harmonics. It needs `sample_rate`."""
    sample_rate: Positive | None = None
    """Samples per second at each node."""
    pre_emphasis: Annotated[Number, Field(ge=0, lt=1)] = 0
    """Learn from xₜ − pre_emphasis xₜ₋₁, for sources so smooth that they are nearly Gaussian."""
    memory: Annotated[Number, Field(ge=512)] = 100_000
    """About how many samples per node the estimate remembers."""
    max_wait: Annotated[float, Strict(), Field(ge=0, le=1e9)] = 1.0
    """Seconds that a round waits for a silent node."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        return column_names(self.channels, "x")

    @property
    def reference_names(self) -> tuple[str, ...]:
        return column_names(self.references, "d")

    @property
    def source_count(self) -> int:
        return self.sources or len(self.channel_names)

    def channels_of(self, node: str) -> tuple[str, ...]:
        return column_names(self.node_channels.get(node, self.channels), "x")

    def _names_at(self, node: str) -> tuple[str, ...]:
        """A node that gives only a count has the first of the network's channels."""
        own = self.node_channels.get(node, self.channels)
        return self.channel_names[:own] if isinstance(own, int) else tuple(own)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        channels, sources = len(self.channel_names), self.source_count
        if channels > MAX_CHANNELS:
            raise ValueError(f"channels: {channels} is more than the limit of {MAX_CHANNELS}")
        if sources > (most := min(channels, MAX_SOURCES, MAX_OUTPUTS // len(self.nodes))):
            raise ValueError(
                f"sources: {sources} is too many for {len(self.nodes)} nodes of {channels} channels; "
                f"set it to {most} or fewer"
            )
        for node in self.node_channels:
            if node not in self.nodes:
                raise ValueError(f"node_channels: {node!r} is not one of the nodes")
            if len(self.channels_of(node)) > channels:
                raise ValueError(
                    f"node_channels: {node!r} has more than {channels}; give the widest node's as channels"
                )
        if isinstance(self.remove, list) and not all(0 <= row < sources for row in self.remove):
            raise ValueError(f"remove: rows run from 0 to {sources - 1}")
        for name in ("high_pass", "low_pass", "notch"):
            if (frequency := getattr(self, name)) and frequency >= (self.sample_rate or 0) / 2:
                raise ValueError(f"{name} needs a sample_rate, and must be less than half of it")
        if self.high_pass and self.low_pass and self.low_pass <= self.high_pass:
            raise ValueError("low_pass must lie above high_pass")
        if self.blinks and (self.sample_rate or 0) < 40:
            raise ValueError("blinks needs a sample_rate, of at least 40")
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = len(self.reference_names) + len(self.templates)
        if (rows := references + self.blinks) > self.source_count:
            raise ValueError(f"each of {rows} references needs a row, but there are {self.source_count} sources")
        if isinstance(self.similarity, list) and len(self.similarity) != references:
            raise ValueError(f"similarity lists {len(self.similarity)}, expected one per reference ({references})")
        widths = {node: len(self.channels_of(node)) for node in self.nodes}
        for index, template in enumerate(self.templates):
            for node, vector in template.by_node(self.nodes).items():
                if node not in widths:
                    raise ValueError(f"templates[{index}]: {node!r} is not one of the nodes")
                if len(vector) != widths[node]:
                    raise ValueError(
                        f"templates[{index}] has {len(vector)} values, but node {node!r} has {widths[node]} channels"
                    )
        return self

    @classmethod
    def estimator_class(cls) -> type[Estimator]:
        from sensorfit_kernels.iva import Iva

        return Iva

    def layout(self) -> Layout:
        node_x = {node: self.channels_of(node) for node in self.node_channels}
        return Layout.of(self.channel_names, self.reference_names, labelled=False, node_x=node_x, gaps=True)

    def options(self, nodes: Sequence[str]) -> dict[str, Any]:
        channels = len(self.channel_names)
        templates = []
        for template in self.templates:
            given, vectors = template.by_node(nodes), np.zeros((len(nodes), channels))
            for row, node in zip(vectors, nodes, strict=True):
                row[: len(given.get(node, ()))] = given.get(node, ())
            templates.append({template.form: vectors})
        names = [self._names_at(node) for node in nodes]
        own = [[each.index(name) if name in each else None for name in self.reference_names] for each in names]
        return {
            "channels": channels,
            "names": [*names, self.reference_names],
            "reference_channels": own or None,
            "references": len(self.reference_names),
            "node_channels": [len(self.channels_of(node)) for node in nodes],
            "templates": templates,
            **self.model_dump(include={"similarity", "sources", "remove", "memory", "frozen"}),
            **self.model_dump(include={"high_pass", "low_pass", "notch", "sample_rate", "pre_emphasis", "blinks"}),
        }

    def state_bytes(self, nodes: int) -> int:
        from sensorfit_kernels.iva import Iva

        sizes = len(self.channel_names), len(self.reference_names)
        return Iva.state_bytes(nodes, *sizes, sources=self.sources, blinks=self.blinks, sample_rate=self.sample_rate)

    def truth_row(self, node: str, truth: dict[str, Any]) -> Floats:
        mixing, channels = TrueMixing.model_validate(truth).mixing, len(self.channels_of(node))
        if len(mixing) != channels or len({len(row) for row in mixing}) > 1 or len(mixing[0]) > channels:
            raise ValueError(
                f"mixing must have a row for each of {channels} channels, of at most {channels} sources each"
            )
        if not (len(mixing[0]) and np.any(mixing, axis=0).all()):
            raise ValueError("a column of mixing is empty or zero; each is a source's pattern over the channels")
        padded = np.zeros((len(self.channel_names),) * 2)
        padded[:channels, : len(mixing[0])] = mixing
        return padded.ravel()

    def without_nodes(self, removed: set[str]) -> dict[str, Any]:
        def remaining(given: Any) -> Any:
            return (
                {node: own for node, own in given.items() if node not in removed} if isinstance(given, dict) else given
            )

        templates = [{template.form: remaining(getattr(template, template.form))} for template in self.templates]
        return {"node_channels": remaining(self.node_channels), "templates": templates}
