"""The `Diffusion` estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensorfit_kernels.basis import Shared
from sensorfit_kernels.diffusion import accuracy, refits, report, storage
from sensorfit_kernels.diffusion.bank import Bank
from sensorfit_kernels.diffusion.learn import learn
from sensorfit_kernels.diffusion.options import MEMORY, Options
from sensorfit_kernels.diffusion.stability import DIVERGING
from sensorfit_kernels.diffusion.state import STATIC
from sensorfit_kernels.estimator import Arrays, Estimates, Floats, Indices, Rounds
from sensorfit_kernels.regression.base import Codes, Regression
from sensorfit_kernels.regression.dense import dense_parts
from sensorfit_kernels.regression.kept import Rows
from sensorfit_kernels.regression.options import Ranges
from sensorfit_kernels.theory.operating_point import OperatingPoint

_NO_ROUNDS = (
    np.zeros(1, np.int64),
    np.zeros(0, np.int64),
    np.zeros((0, 1)),
    np.zeros(0),
    np.zeros(0, np.uint8),
    np.zeros((3, 0)),
)
_YOUNG = 100  # samples of a node, up to which a numeric step starts again after a false start
_MISLED = 30.0  # values over the largest sound label
_SEEDED = 4.0  # samples for each weight that given coefficients count as
_FIRST_COMBINES = 8  # with links, so that a warm start reaches beyond a node's neighbours


class Diffusion(Regression):
    """Diffusion LMS for nodes whose weights have a part in common.

    Node k sees d = xᵀwₖ + bₖ + noise. In each round it adapts to its own sample, and then averages the part of wₖ that
    lies in the span of Θ with its neighbours. With a numeric step and a static combination, this is Algorithm 1 of
    Chen, Richard, Hero and Sayed, "Diffusion LMS for multitask problems with overlapping hypothesis subspaces" (2014).

    Parameters
    ----------
    nodes, features
        How many there are.
    shared
        The indices of the shared features, "all", or Θ (features × M) as an array or as {"basis": Θ}.
    links
        Undirected pairs of nodes. Without them, everyone hears everyone.
    step_size
        "auto", which works in any units; the paper's μ; or a μ for each node, of which later nodes get the least.
    combination
        "adaptive", "relative-variance", "uniform", "metropolis", "relative-degree", "none", or A as an array or as
        {"matrix": A}, whose entry [l, k] is the weight that node k gives to node l.
    intercept
        Whether each node has an offset of its own.
    memory
        With "auto", about how many samples of each node the estimate remembers.
    leakage
        Each sample shrinks the node's own part of w by this times the step.
    data_sharing
        The paper's C, whose entry [l, k] is the share of node l's sample that node k learns the shared part from.
    frozen, feature_names, ranges, curve
        As for every `Regression`. A numeric step learns no curve.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(50, 10, (200, 3, 2))
    >>> model = Diffusion(nodes=3, features=2, shared="all")
    >>> model.update(x @ [0.5, -2] + [1, 2, 3], x)
    >>> model.weights[0].round(3), model.intercepts.round(1)
    (array([ 0.5, -2. ]), array([1., 2., 3.]))
    """

    kind = "diffusion"

    def __init__(
        self,
        nodes: int,
        features: int,
        shared: Shared,
        *,
        links: ArrayLike | None = None,
        step_size: str | ArrayLike = "auto",
        combination: str | Mapping[str, Any] | Floats = "adaptive",
        intercept: bool = True,
        memory: float = MEMORY,
        leakage: float = 0.0,
        data_sharing: ArrayLike | None = None,
        frozen: bool = False,
        feature_names: Sequence[str] | None = None,
        ranges: Ranges | None = None,
        curve: str = "auto",
    ) -> None:
        common: dict[str, Any] = {"frozen": frozen, "feature_names": feature_names, "ranges": ranges, "curve": curve}
        super().__init__(
            nodes, features, intercept=intercept, memory=memory, plain=not isinstance(step_size, str), **common
        )
        options = Options(features, shared, links, step_size, combination, intercept, memory, leakage, data_sharing)
        self._bank = Bank(options.plan(nodes), nodes, np.zeros(features), np.zeros((features, features)))
        self._table: Floats | None = None  # of `accuracy.table` for all nodes, while nothing changes
        self._set_peers()

    def _set_peers(self) -> None:
        links = self._bank.plan.links
        self.health.set_peers(links if len(links.source) else None)

    @classmethod
    def warm_up(cls) -> None:
        x = np.random.default_rng(0).normal(size=(80, 2, 1))
        for step_size in 0.01, "auto":
            model = cls(nodes=2, features=1, shared="all", links=[(0, 1)], step_size=step_size)
            model.update(np.abs(x[..., 0]), x)
        model.advance(next(dense_parts(x[..., 0], x)))
        model.answer([0], [[1.0]], [0])
        model.estimates(np.arange(2))

    def _learn(self, rounds: Rounds, verdict: Codes, first: int, out: Floats) -> int:
        return self._run((rounds.starts, rounds.node, rounds.x, rounds.d.reshape(-1), verdict, out), first)

    def _run(self, batch: Any, first: int = 0) -> int:
        bank, self._table = self._bank, None
        bank.network["label_centre"], bank.network["label_spread"] = self.scales.centre[-1], self.scales.spread[-1]
        step = bank.auto or None, not bank.auto or None
        return learn(bank.filters, bank.graphs, bank.coordinates.transform, self._screening, batch, first, *step)

    def _start(self, node: Indices, rows: Rows) -> None:
        bank, afresh = self._bank, len(node) == self.nodes
        if not len(rows.node):
            return
        found = refits.moments(rows, self.scales, self.intercept)
        if afresh:
            bank.whiten(found.mean[:-1], found.covariance[:-1, :-1], found.freedom)
        refits.start(bank, node, rows, found, afresh=afresh)
        bank.network["review_due"] = 0
        for _ in range(_FIRST_COMBINES if afresh and len(bank.plan.links.source) else 1):
            bank.network["combine_due"] = 0
            self._run(_NO_ROUNDS)

    def _refresh(self, rows: Rows) -> None:
        bank = self._bank
        if bank.auto and bank.network["whitened"] != bank.network["seen"]:
            refits.whiten_again(bank, rows, self.scales)
            self._run(_NO_ROUNDS)  # the combine that is now due
        young = not bank.auto and self._records["samples"].max() <= _YOUNG and not self._fleet.arrays["seeded"].any()
        values = np.append(self._evaluate(rows.node, rows.x)[0], bank.nodes["level"]) if young else 0
        if np.abs(values).max() > _MISLED * np.abs(rows.target).max() > 0:
            # The filters learnt from an absurd label, before there were scales to judge it by.
            bank = self._bank = Bank(bank.plan, self.nodes, bank.coordinates.origin, bank.covariance)
            self._records["noise"] = self._records["mse"] = self._fleet.record["noise"] = 0
            bank.network["seen"] = self.samples
        self._table = None
        refits.compare_nodes(bank, np.flatnonzero(self.sound() & (bank.nodes["age"] > 0)), rows, self.scales)
        if not bank.auto:
            accuracy.measure_transient(bank, rows)
        if len(bank.plan.links.source):
            accuracy.measure_mixing(bank, self._records["noise"])

    def _seed(self, node: Indices, lines: Floats) -> None:
        bank, learnt = self._bank, self._bank.learnt()
        learnt.set_lines(node, lines, bank.coordinates.origin, _SEEDED * (self.features + 1))
        bank.take(learnt)
        bank.network["review_due"] = 0
        self._run(_NO_ROUNDS)

    def _lines(self, node: Indices) -> Floats:
        return self._bank.lines(node, borrowing=False)

    def _evaluate(self, node: Indices, x: Floats) -> tuple[Floats, Floats]:
        if self._table is None and 4 * len(node) >= self.nodes:
            self._table = accuracy.table(self._bank, np.append(np.arange(self.nodes), -1), self._fleet.record["noise"])
        if self._table is None:
            table = accuracy.table(self._bank, node, self._fleet.record["noise"])
            return accuracy.evaluate(table, np.arange(len(node)), x, self.scales)
        return accuracy.evaluate(self._table, node, x, self.scales)

    def expected_msd(self, node: Indices) -> Floats:
        noise = self._records["noise"][node]
        return accuracy.expected_msd(self._bank, node, np.where(noise > 0, noise, self._fleet.record["noise"]))

    @property
    def diverging(self) -> NDArray[np.bool_]:
        """The nodes that take shorter steps than `step_size`, to stay finite."""
        return np.asarray(self._bank.nodes["blow_ups"] >= DIVERGING)

    @property
    def solo_mse(self) -> float:
        """`mse` of filters that never combine. NaN for Algorithm 1, which does not run them."""
        return self.mse * report.solo_ratio(self._bank, self.sound())

    def measures(self, truth: Floats | None) -> dict[str, float]:
        figures = super().measures(truth)
        return figures | {"solo_mse": figures["mse"] * report.solo_ratio(self._bank, self.sound())}

    def _describe(self, node: Indices) -> Estimates:
        return report.describe(self._bank, node, self.sound())

    @property
    def has_fixed_combination(self) -> bool:
        return bool(self._bank.settings["rule"] == STATIC)

    def operating_point(self) -> OperatingPoint:
        """What the theory needs. Raises NotCovered for the options that it has no place for."""
        return self._bank.plan.operating_point(self.weights, self.intercepts if self.intercept else None)

    def _add_nodes(self, count: int) -> None:
        self._bank.add_nodes(count)
        self._table = None

    def _reconfigure(self, rows: Indices, columns: Indices, options: Mapping[str, Any]) -> None:
        plan = Options.among(options).plan(len(rows))
        same = np.array_equal(rows, np.arange(self.nodes)) and np.array_equal(columns, np.arange(self.features))
        if not (same and plan.equals(self._bank.plan)):
            self._bank = storage.rearranged(self._bank, plan, rows, columns, self.scales)
            self.plain, self.memory = not self._bank.auto, float(self._bank.settings["memory"])

    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        super().reconfigure(rows, options)
        self._set_peers()
        self._run(_NO_ROUNDS)  # the review that is now due

    def _kind_model(self) -> Arrays:
        return storage.model(self._bank)

    def _kind_working(self) -> Arrays:
        return self._bank.state()

    def _kind_restore(self, model: Arrays, working: Arrays | None) -> None:
        self._bank, self._table = storage.restored(self._bank.plan, self.nodes, model, working, self.samples), None
        if working is None:
            self._run(_NO_ROUNDS)
