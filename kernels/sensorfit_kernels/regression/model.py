"""The base of the estimators that fit d = xᵀw + b at each node."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import Arrays, Estimator, Floats, Indices, Rounds
from sensorfit_kernels.regression.dense import UnusableValue, as_dense, check_values, dense_parts, for_kernels
from sensorfit_kernels.regression.probe import Probe, Response


class Regression(Estimator):
    """Counts, freezing, the dense front and the MSD. A subclass fills in the abstract methods.

    Its `_learn` must skip samples whose d is NaN, whatever their x holds, and rounds that have no other sample.
    """

    kernel_checks_values: bool = False
    """Whether `_learn` calls `check_values` on meeting a suspect value, which spares `update` a pass over x."""

    _PROBE: ClassVar[str] = "probe."

    def __init__(self, nodes: int, features: int, *, intercept: bool, frozen: bool) -> None:
        if nodes < 0 or features < 1:
            raise ValueError(f"need 0 or more nodes and 1 or more features, not {nodes} and {features}")
        self.nodes = nodes
        self.features = features
        self.intercept = intercept
        self.frozen = frozen
        self.rounds = 0
        self.samples = 0
        self._probe = Probe(nodes, features, intercept)

    @abstractmethod
    def _learn(self, rounds: Rounds, outputs: bool) -> Arrays:
        """`advance`, when not frozen. `rounds` and `samples` are counted afterwards."""

    @abstractmethod
    def coefficients(self, node: Indices) -> Floats:
        """A new array (len(node), features + 1): w and then the intercept (0 without one), in the user's units."""

    @property
    @abstractmethod
    def mse(self) -> float:
        """The running squared error of predictions made before learning; NaN until there is one."""

    @abstractmethod
    def _add_nodes(self, count: int) -> None:
        """`add_nodes`, while `nodes` is still the old count."""

    @abstractmethod
    def _reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        """`reconfigure`, while `nodes` and `frozen` are still the old ones."""

    @abstractmethod
    def _state(self) -> Arrays:
        """The subclass's part of `state`."""

    @abstractmethod
    def _load(self, state: Arrays) -> None:
        """Take over what `_state` gave."""

    @property
    def weights(self) -> Floats:
        """(nodes, features), in the user's units."""
        return self.coefficients(np.arange(self.nodes))[:, :-1]

    @property
    def intercepts(self) -> Floats:
        """(nodes,), zero without an intercept."""
        return self.coefficients(np.arange(self.nodes))[:, -1]

    def update(self, d: ArrayLike, x: ArrayLike) -> None:
        """Learn from d (rounds, nodes) and x (rounds, nodes, features). NaN in d: no sample from that node.

        Raises ValueError for wrong shapes and for unusable values, and then has learnt nothing.
        """
        d, x = as_dense(d, x, self.nodes, self.features)
        # Going back to a copy of the state is cheaper than a first pass over x, once x is much the larger.
        before = self.state() if self.kernel_checks_values and not self.frozen and x.nbytes > 2**18 else None
        if before is None or x.nbytes < 4 * sum(array.nbytes for array in before.values()):
            check_values(d, x)
            before = None
        else:
            before = {name: array.copy() for name, array in before.items()}
        try:
            for rounds in dense_parts(d, x):
                self.advance(rounds)
        except UnusableValue:
            if before is not None:
                self.load(before)
            check_values(d, x)  # again, to name the place in the caller's arrays
            raise

    def advance(self, rounds: Rounds, outputs: bool = False) -> Arrays:
        if self.frozen:
            return {"value": self.predict(rounds.node, rounds.x)["value"]} if outputs else {}
        first, count, results = 0, len(rounds.tick), []
        while True:
            stop, learnt_rounds, learnt_samples = self._probe.watch(rounds, first)
            results.append(self._learn(rounds if stop - first == count else rounds.part(first, stop), outputs))
            self.rounds += learnt_rounds
            self.samples += learnt_samples
            self._probe.review(self)
            if stop == count:
                break
            first = stop
        if len(results) == 1:
            return results[0]
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def _rows(self, node: ArrayLike) -> Indices:
        """Rows as kernels take them. They check no bounds."""
        rows = for_kernels(node, np.int64)
        if rows.ndim != 1 or (len(rows) and not -1 <= rows.min() <= rows.max() < self.nodes):
            raise ValueError(f"node must be a list of rows below {self.nodes}, or -1 for a node that has not joined")
        return rows

    def _checked_samples(self, node: ArrayLike, x: ArrayLike) -> tuple[Indices, Floats]:
        """The arguments of `predict`, as kernels take them."""
        rows, inputs = self._rows(node), for_kernels(x, np.float64)
        if inputs.shape != (len(rows), self.features):
            raise ValueError(f"x has shape {inputs.shape}, expected {(len(rows), self.features)}: (samples, features)")
        return rows, inputs

    @abstractmethod
    def response(self, node: Indices) -> Response:
        """How these nodes' weights follow their samples, for the MSD probe."""

    def estimated_msd(self, node: Indices) -> Floats:
        """Each of these nodes' ‖w − w*‖², estimated without the truth; NaN until it can be given."""
        network, share = self._probe.node_msd(self)
        return (network.believable + self._probe.lag) * share[node]

    def _estimated_network_msd(self) -> float:
        return self._probe.network_msd(self).believable + self._probe.lag

    def measures(self, truth: Floats | None) -> dict[str, float]:
        if truth is None:
            return {"msd": self._estimated_network_msd(), "mse": self.mse}
        known = np.flatnonzero(~np.isnan(truth[:, 0]))
        error = self.coefficients(known)[:, :-1] - truth[known]
        msd = np.einsum("ki,ki->", error, error) / len(known) if len(known) else np.nan
        return {"msd": float(msd), "mse": self.mse}

    def add_nodes(self, count: int) -> None:
        self._add_nodes(count)
        self._probe.add_nodes(count)
        self.nodes += count

    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        if (options["features"], options.get("intercept", True)) != (self.features, self.intercept):
            raise ValueError("features and intercept cannot change; make a new estimator")
        self._reconfigure(rows, options)
        self._probe.move(rows)
        self.nodes = len(rows)
        self.frozen = options.get("frozen", False)

    def _working(self) -> Arrays:
        return {}

    def _model(self) -> Arrays:
        probe = {self._PROBE + name: array for name, array in self._probe.state().items()}
        return {**self._state(), **probe, "learnt": np.array([self.rounds, self.samples])}

    def _restore(self, state: Arrays, working: Arrays | None) -> None:
        self.rounds, self.samples = state["learnt"].tolist()
        self._probe.load({name: state[self._PROBE + name] for name in self._probe.state()})
        self._load({name: array for name, array in state.items() if not name.startswith((self._PROBE, "learnt"))})
