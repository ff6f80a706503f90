"""The one interface between the engine and an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]

LARGEST_VALUE = 1e100
"""No admitted value is larger in magnitude, so that sums of squares stay finite."""

NO_TICK = np.iinfo(np.int64).min

QUALITIES = ("ok", "extrapolated", "imputed", "suspect", "invalid")
"""What a calibrated value is worth, from best to worst. A quality's code is its place here."""
OK, EXTRAPOLATED, IMPUTED, SUSPECT, INVALID = range(len(QUALITIES))


class Rounds(NamedTuple):
    """Consecutive rounds as sparse columns, so that a round costs what it holds.

    Round r is the rows `starts[r]:starts[r + 1]`. It holds at least one row, and its nodes are distinct and
    ascending. All arrays are C-contiguous and writable, and values are finite and within `LARGEST_VALUE`, except
    that NaN in `d` stands for a value that was not sent. Estimators neither change nor keep them.
    """

    starts: Indices  # (rounds + 1,), from 0
    node: Indices  # (samples,)
    x: Floats  # (samples, width); a node with fewer channels is padded with zeros
    d: Floats  # (samples, targets): one label, or the references
    tick: Indices  # (rounds,), NO_TICK where the round has none

    def part(self, first: int, stop: int) -> "Rounds":
        """The rounds `first:stop`, without copying their samples."""
        starts = self.starts[first : stop + 1]
        rows = slice(starts[0], starts[-1])
        return Rounds(starts - starts[0], self.node[rows], self.x[rows], self.d[rows], self.tick[first:stop])


class Links(NamedTuple):
    """Node `target[i]` gives weight `weight[i]` to node `source[i]`. Sorted by target."""

    target: Indices
    source: Indices
    weight: Floats


@dataclass(frozen=True)
class Estimates:
    """What an estimator publishes, in the user's units. It shares no memory with the estimator.

    `nodes` maps a field to one value per selected node, as an array or a list. `network` holds the fields of the
    whole network. Values are numbers, text, arrays, None, or lists and dicts of those; NaN is published as null.
    """

    network: dict[str, Any]
    nodes: dict[str, Any]
    links: Links | None = None


class Estimator(ABC):
    """An online algorithm over the nodes of one network, which it knows by row.

    The state after a stream of rounds is the same, bit for bit, however the stream is cut into calls of `advance`,
    whatever is read in between, and across `state` and `load`. A constructor takes `nodes`, a count that may be 0,
    and options; it raises ValueError, with the cause, for options that it cannot run.
    """

    kind: ClassVar[str]

    revision: ClassVar[int] = 1
    """Raised whenever the working state changes its layout or meaning."""

    rounds: int
    """Rounds learnt from."""

    samples: int
    """Samples learnt from."""

    @classmethod
    @abstractmethod
    def warm_up(cls) -> None:
        """Compile every kernel, or load it from the cache, so that no later call compiles."""

    @abstractmethod
    def advance(self, rounds: Rounds, outputs: bool = False) -> Arrays:
        """Learn from rounds. With `outputs`, return arrays with a row per sample, made before learning from it."""

    @abstractmethod
    def predict(self, node: Indices, x: Floats) -> Arrays:
        """Outputs for samples, a row each, without changing any state. Node -1 is one that has not joined."""

    def answer(self, node: Indices, x: Floats, tick: Indices) -> Arrays:
        """Outputs for readings, which count towards their nodes' health and never change a weight.

        NaN in `x` is a missing value. Here and from `advance`, `quality` holds codes, where `predict` gives words.
        A further column, `impossible`, marks readings that no label should be joined to.
        """
        return self.predict(node, x) | {"impossible": np.zeros(len(node), np.bool_)}

    def set_clock(self, milliseconds: int) -> None:  # noqa: B027 (a kind may have no use for it)
        """The time since 1970 at which the samples that follow arrived. It never goes back."""

    def inherit_health(self, live: Self) -> None:  # noqa: B027
        """Having learnt again from labels alone, take over what readings, the clock and rejections told `live`."""

    def next_silence(self) -> int | None:
        """The earliest time at which the clock alone would change a node's status."""
        return None

    def count_rejected(self, node: Indices, column: Indices) -> None:  # noqa: B027
        """Samples that were refused, each for its value in this column of x, and then d."""

    @abstractmethod
    def estimates(self, node: Indices) -> Estimates:
        """The current estimates of these nodes."""

    @abstractmethod
    def measures(self, truth: Floats | None) -> dict[str, float]:
        """The running figures of the network: `msd`, `mse` and any others, NaN while one cannot be given.

        The keys never vary. `truth` has a row per node, all NaN where it is unknown; given one, `msd` is exact
        over the known nodes, and otherwise it is an estimate. History calls this often, so it is cheap.
        """

    @abstractmethod
    def add_nodes(self, count: int) -> None:
        """Append nodes that have no links of their own."""

    @abstractmethod
    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        """Take new options (the constructor's, without `nodes`) and keep what was learnt.

        New row i continues old row `rows[i]`, or starts afresh where that is -1. That adds, removes, resets and
        reorders nodes.
        """

    def state(self) -> Arrays:
        """Everything that was learnt, as named numeric arrays. They may be views, valid until the next change."""
        parts = {"model": self._model(), "working": self._working()}
        arrays = {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}
        return {"version": np.array([len(self._upgrades()) + 1, self.revision]), **arrays}

    def load(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Continue from the `state` of an estimator with the same nodes and options. Takes over the arrays.

        A state of an earlier release opens too. Raises ValueError for one that does not fit or is of a later release.
        """
        from sensorfit_kernels.upgrades import versioned

        state, upgrades = versioned(state), self._upgrades()
        version, revision = state["version"].tolist()
        if not 1 <= version <= len(upgrades) + 1:
            raise ValueError(f"the model has version {version}, and this sensorfit reads up to {len(upgrades) + 1}")
        model, working = (
            {name.removeprefix(part): array for name, array in state.items() if name.startswith(part)}
            for part in ("model.", "working.")
        )
        for upgrade in upgrades[version - 1 :]:
            model = upgrade(model, self)
        self._restore(model, working if (version, revision) == (len(upgrades) + 1, self.revision) else None)

    def _upgrades(self) -> Sequence[Callable[[Arrays, Any], Arrays]]:
        """Upgrade i turns a model of version i + 1 into the next, given the estimator that will hold it."""
        module = import_module(f"sensorfit_kernels.upgrades.{self.kind}")
        return list(module.UPGRADES)

    @abstractmethod
    def _model(self) -> Arrays:
        """What lasts across releases: named, unpadded arrays in the user's units."""

    @abstractmethod
    def _working(self) -> Arrays:
        """All else that this revision needs to go on bit for bit."""

    @abstractmethod
    def _restore(self, model: Arrays, working: Arrays | None) -> None:
        """Take over both or, given no working state, rebuild one from the model.

        Kernels check no bounds, so raise ValueError unless every shape and every index fits.
        """
