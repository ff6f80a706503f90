"""What every kind of network has in common, and all that the engine needs to know of a kind."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, Strict

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.limits import MAX_FEATURES, MAX_NAME_LENGTH, MAX_NODES, NAME_PATTERN
from sensorfit_kernels.estimator import LARGEST_VALUE, Estimator, Floats


def distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError(f"{Counter(names).most_common(1)[0][0]!r} is listed more than once")
    return names


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=NAME_PATTERN)]
Number = Annotated[float, Strict(), Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
NodeNames = Annotated[list[Name], Field(max_length=MAX_NODES), AfterValidator(distinct)]
ColumnNames = Annotated[list[Name], Field(min_length=1, max_length=MAX_FEATURES), AfterValidator(distinct)]
ColumnCount = Annotated[int, Strict(), Field(ge=1, le=MAX_FEATURES)]


def column_names(columns: int | Sequence[str], prefix: str) -> tuple[str, ...]:
    """Columns given as a count are called x0, x1 and so on."""
    return tuple(f"{prefix}{i}" for i in range(columns)) if isinstance(columns, int) else tuple(columns)


@dataclass(frozen=True)
class Layout:
    """The shape of a network's samples."""

    x: tuple[str, ...]
    """Names of the values in `x`, for the widest node."""
    d: tuple[str, ...]
    """Names of the values in `d`."""
    labelled: bool
    """Whether `d` is a label: a sample without one is a reading, and is only answered."""
    node_x: dict[str, tuple[str, ...]]
    """The nodes whose `x` has other names, or fewer."""
    low: Floats
    """The least valid value of each of `x`, then of each of `d`."""
    high: Floats
    gaps: bool
    """Whether any sample may lack values of `x`. A reading always may."""

    @classmethod
    def of(
        cls,
        x: tuple[str, ...],
        d: tuple[str, ...],
        *,
        labelled: bool,
        node_x: dict[str, tuple[str, ...]],
        gaps: bool = False,
    ) -> Self:
        """A layout in which any value that a kernel can take is valid."""
        high = np.full(len(x) + len(d), LARGEST_VALUE)
        return cls(x, d, labelled, node_x, -high, high, gaps)


class BaseSpec(Body):
    """A kind of network adds its fields, and says how they become an estimator."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    changeable: ClassVar[frozenset[str]] = frozenset(
        {"nodes", "frozen", "max_wait", "keep_days", "keep_mib", "expire_after"}
    )
    """The fields that may change while the network runs."""

    kind: str
    nodes: NodeNames | None = None
    """The nodes' names, whose order fixes the rows of arrays. Without them, a node joins with its first sample."""
    max_wait: Annotated[float, Strict(), Field(ge=0, le=1e9)] = 0.1
    """Seconds that a round waits for a silent node."""
    frozen: Annotated[bool, Strict()] = False
    """Stop learning. Samples are still stored and answered."""
    keep_days: Annotated[float, Strict(), Field(ge=0, le=1e6)] | None = None
    """How long samples and answers are kept; 0 keeps none. By default 366 days for regression, and 0 for signals."""
    keep_mib: Annotated[float, Strict(), Field(ge=0, le=1e9)] = 4096
    """How much of them is kept."""
    expire_after: Annotated[float, Strict(), Field(gt=0, le=1e10)] | None = None
    """Seconds of silence after which a node that the spec does not name is removed, with what it learnt."""

    @classmethod
    @abstractmethod
    def estimator_class(cls) -> type[Estimator]:
        """The estimator, imported here and not before, since that loads Numba."""

    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def options(self, nodes: Sequence[str]) -> dict[str, Any]:
        """The estimator's options for a network of these nodes, with names turned into indices."""

    @abstractmethod
    def state_bytes(self, nodes: int) -> int:
        """About how much memory the estimator takes with this many nodes, worked out without allocating it."""

    @abstractmethod
    def truth_row(self, node: str, truth: dict[str, Any]) -> Floats:
        """One node's entry of a supplied truth, as the row that the estimator's `measures` takes.

        Every node's row has the same shape. Raises ValueError, with the cause, for an entry that does not fit.
        """

    def named_nodes(self) -> list[str]:
        """The nodes that the spec names, which exist before any sample."""
        return list(self.nodes or [])

    def without_features(self, removed: set[str]) -> dict[str, Any]:
        """The fields that change when these features go, other than `features`."""
        return {}

    def without_nodes(self, removed: set[str]) -> dict[str, Any]:
        """The fields that change when these nodes leave, other than `nodes`."""
        return {}
