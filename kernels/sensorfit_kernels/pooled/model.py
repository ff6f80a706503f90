"""The `Pooled` estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays, Estimates, Floats, Indices, Rounds
from sensorfit_kernels.pooled import rls
from sensorfit_kernels.pooled.posteriors import Posteriors
from sensorfit_kernels.regression.base import Codes, Regression
from sensorfit_kernels.regression.dense import dense_parts
from sensorfit_kernels.regression.kept import Rows
from sensorfit_kernels.regression.options import Ranges
from sensorfit_kernels.regression.sizes import pooled_bytes

DEFAULT_MEMORY = 1000
LEAST_MEMORY = 10


def _checked(memory: float) -> float:
    if not LEAST_MEMORY <= memory <= 1e15:
        raise ValueError(f"memory is {memory}, but must be from {LEAST_MEMORY} to 1e15 samples")
    return memory


class Pooled(Regression):
    """A calibration for each node, in which nodes borrow from each other as far as they prove to be alike.

    Each node's weights and intercept are taken to be drawn from one normal distribution, which is learnt from the
    fleet (empirical Bayes; Laird and Ware, "Random-effects models for longitudinal data", 1982). It needs no graph,
    basis or step size, and the units and offsets of the features do not matter.

    `memory` is about how many samples each node remembers, and a `frozen` model learns nothing. `curve="none"` keeps
    to straight lines. `ranges` gives the least and greatest valid value of "d" or of one of the `feature_names`.

    >>> x = np.random.default_rng(0).normal(size=(50, 3, 2))
    >>> model = Pooled(nodes=3, features=2)
    >>> model.update(x @ [2.0, -1.0] + [4.0, 5.0, 6.0], x)
    >>> model.weights[0].round(3).tolist(), model.intercepts.round(3).tolist()
    ([2.0, -1.0], [4.0, 5.0, 6.0])
    """

    kind = "pooled"
    state_bytes = staticmethod(pooled_bytes)

    def __init__(
        self,
        nodes: int,
        features: int,
        *,
        intercept: bool = True,
        memory: float = DEFAULT_MEMORY,
        frozen: bool = False,
        feature_names: Sequence[str] | None = None,
        ranges: Ranges | None = None,
        curve: str = "auto",
    ) -> None:
        common: dict[str, Any] = {"feature_names": feature_names, "ranges": ranges, "curve": curve}
        super().__init__(nodes, features, intercept=intercept, memory=_checked(memory), frozen=frozen, **common)
        self._posteriors = Posteriors(nodes, features, intercept, memory)

    @classmethod
    def warm_up(cls) -> None:
        model, x = cls(nodes=2, features=1), np.random.default_rng(0).normal(size=(40, 2, 1))
        model.update(x[:, :, 0] ** 2, x)
        model.advance(next(dense_parts(x[:, :, 0], x)))
        model.read([0], x[0, :1])
        model.estimates(np.arange(1))

    def _learn(self, rounds: Rounds, verdict: Codes, first: int, out: Floats) -> int:
        stop = rls.learn(self._posteriors.tables, self._screening, *rounds[:4], verdict, first, out)
        record = self._fleet.record
        if self._posteriors.record["due"] <= record["seen"] < record["refit_due"]:
            self._fit_prior()
        return stop

    def _evaluate(self, node: Indices, x: Floats) -> tuple[Floats, Floats]:
        line, leverage = np.empty(len(node)), np.empty(len(node))
        rls.evaluate(self._posteriors.tables, node, x, line, leverage)
        return line, leverage

    def _lines(self, node: Indices) -> Floats:
        return self._posteriors.published(node)[0]

    def _live(self) -> Indices:
        """The columns of w that samples can tell of."""
        varies = self.scales.spread[:-1] > 0
        return np.flatnonzero(
            np.append(varies if self.intercept else varies | (self.scales.centre[:-1] != 0), self.intercept)
        )

    def _start(self, node: Indices, rows: Rows) -> None:
        self._posteriors.start(node, rows, self.scales)

    def _refresh(self, rows: Rows) -> None:
        self._posteriors.reframe(self.scales)
        self._fit_prior()

    def _fit_prior(self) -> None:
        self._posteriors.record["inflation"] = self._fleet.record["inflation"]
        self._posteriors.fit_prior(self.sound(), self._live(), self.samples)

    def _seed(self, node: Indices, lines: Floats) -> None:
        self._posteriors.seed(node, lines)

    def expected_msd(self, node: Indices) -> Floats:
        """The trace of the slopes' posterior covariance."""
        slopes = (self.scales.spread if self.intercept else np.hypot(*self.scales))[:-1].nonzero()[0]
        if not len(slopes) or not self._fleet.record["noise"]:
            return np.full(len(node), np.nan)
        return np.asarray(self._posteriors.published(node)[1].take(slopes, axis=1).sum(axis=1))

    @property
    def shared_basis(self) -> Floats | None:
        """Orthonormal columns that span the part of w which the nodes share; None until there are nodes to compare."""
        return self._posteriors.shared_basis()

    def _describe(self, node: Indices) -> Estimates:
        basis, alone = self.shared_basis, "it is unlike the fleet, and is fitted alone"
        detail = [alone if apart else None for apart in self._posteriors.tables.nodes["apart"][node].tolist()]
        shared = None if basis is None else {"basis": basis} if basis.size else []
        return Estimates({"shared": shared}, {"status": ["ok"] * len(node), "detail": detail})

    def _add_nodes(self, count: int) -> None:
        self._posteriors.add_nodes(count)

    def _reconfigure(self, rows: Indices, columns: Indices, options: Mapping[str, Any]) -> None:
        self.memory = self._posteriors.record["memory"] = _checked(options.get("memory", DEFAULT_MEMORY))
        self._posteriors.move_nodes(rows)
        if not np.array_equal(columns, np.arange(self.features)):
            self._posteriors = self._posteriors.with_features(columns)

    def _kind_model(self) -> Arrays:
        return self._posteriors.model()

    def _kind_working(self) -> Arrays:
        return self._posteriors.working()

    def _kind_restore(self, model: Arrays, working: Arrays | None) -> None:
        self._posteriors = Posteriors(self.nodes, self.features, self.intercept, self.memory)
        self._posteriors.load(model, working)
