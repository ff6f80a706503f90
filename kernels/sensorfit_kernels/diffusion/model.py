"""The `Diffusion` estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.basis import Shared
from sensorfit_kernels.diffusion.hindsight import meet_first_round
from sensorfit_kernels.diffusion.learn import learn
from sensorfit_kernels.diffusion.newcomers import read_models
from sensorfit_kernels.diffusion.options import MEMORY, Options
from sensorfit_kernels.diffusion.resize import Room, carry_over, same_options
from sensorfit_kernels.diffusion.response import response
from sensorfit_kernels.diffusion.state import ALONE, PENDING, STATIC, State, state_table
from sensorfit_kernels.diffusion.status import statuses
from sensorfit_kernels.diffusion.survey import Survey
from sensorfit_kernels.estimator import Arrays, Estimates, Floats, Indices, Links, Rounds
from sensorfit_kernels.regression.dense import check_values
from sensorfit_kernels.regression.model import Regression
from sensorfit_kernels.regression.probe import Response
from sensorfit_kernels.theory.operating_point import OperatingPoint
from sensorfit_kernels.theory.setting import NotCovered

_NO_VALUES = np.zeros(0)
_SURVEY = "survey."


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
    frozen
        Learn nothing.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(50, 10, (200, 3, 2))
    >>> model = Diffusion(nodes=3, features=2, shared="all")
    >>> model.update(x @ [0.5, -2] + [1, 2, 3], x)
    >>> model.weights[0].round(3), model.intercepts.round(1)
    (array([ 0.5, -2. ]), array([1., 2., 3.]))
    """

    kind = "diffusion"

    kernel_checks_values = True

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
    ) -> None:
        super().__init__(nodes, features, intercept=intercept, frozen=frozen)
        options = Options(features, shared, links, step_size, combination, intercept, memory, leakage, data_sharing)
        self._take(options, *options.new_state(nodes))
        self._survey = Survey(self._basis, self._auto)

    def _take(self, options: Options, state: State, basis: Floats) -> None:
        self._basis, self._room = basis, Room()
        self._hold(state)
        self._auto, self._literal = bool(state.settings[0]["auto"]), bool(state.settings[0]["literal"])
        self._newcomer_step = options.newcomer_step()

    def _hold(self, state: State) -> None:
        self._arrays, self._table, self._network = state, state_table(state), state.network[0]

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A copy's arrays lie elsewhere."""
        vars(self).update(fields, _room=Room())
        self._hold(self._arrays)

    @classmethod
    def warm_up(cls) -> None:
        model = cls(nodes=2, features=1, shared="all", links=[(0, 1)])
        model.update(np.ones((8, 2)), np.ones((8, 2, 1)))
        model.estimates(np.arange(2))

    def _learn(self, rounds: Rounds, outputs: bool) -> Arrays:
        starts, node, x, d = rounds.starts, rounds.node, rounds.x, rounds.d.reshape(-1)
        state, network, survey = self._arrays, self._network, self._survey
        values = np.full(len(d), np.nan) if outputs else _NO_VALUES
        if not self.samples and not self._auto and not network["seen"]:
            self._meet_first_round(rounds)
        first, count = 0, len(starts) - 1
        while first < count:
            stop = learn(self._table, starts, node, x, d, first, values)
            if network["unusable"]:
                network["unusable"] = 0
                check_values(d, x)
            if survey.is_opening:
                rows = slice(starts[first], starts[min(stop, count)])
                survey.keep(node[rows], x[rows], d[rows])
            if stop <= count:
                with np.errstate(over="ignore", under="ignore", invalid="ignore"):
                    survey.run(state, self._table)
            first = stop
        return {"value": values} if outputs else {}

    def _meet_first_round(self, rounds: Rounds) -> None:
        labelled = rounds.d[:, 0] == rounds.d[:, 0]
        if labelled.any():
            after = np.searchsorted(rounds.starts, labelled.argmax(), side="right")
            rows = slice(rounds.starts[after - 1], rounds.starts[after])
            check_values(rounds.d[rows], rounds.x[rows])
            meet_first_round(self._arrays, rounds.x[rows], rounds.d[rows, 0])
            self._survey.is_opening = not self._network["label_spread"]

    def _models(self, node: Indices, borrowing: bool) -> Floats:
        models = np.empty((len(node), self.features + 1))
        if not read_models(self._table, self._arrays.w.shape[1], np.array(node, np.int64), borrowing, models):
            self._rows(node)  # raises
        return models

    def coefficients(self, node: Indices) -> Floats:
        return self._models(node, borrowing=not self._literal)

    def predict(self, node: Indices, x: Floats) -> Arrays:
        """`value`, and `std`, the standard deviation of d about it."""
        state, features, (node, x) = self._arrays, self.features, self._checked_samples(node, x)
        models = self._models(node, borrowing=True)
        variance = np.full(len(node), self._network["noise"] or self.mse)
        known = np.flatnonzero(node >= 0)
        known = known[state.nodes["count"][node[known]] > 0]
        with np.errstate(over="ignore", invalid="ignore"):
            if len(known) < len(node):
                variance += self._survey.fleet.model_variance(x)
            variance[known] = state.nodes["noise"][node[known]]
            if self._auto and len(known):  # the errors so far show the filter's own only for usual inputs
                inputs = x[known] - state.centre[node[known], :features]
                leverage = np.einsum("ki,ki->k", inputs @ state.gain[:features, :features], inputs)
                variance[known] *= 1 + np.maximum(leverage - features, 0) * state.nodes["step"][node[known]] / 2
            return {"value": np.einsum("ki,ki->k", models[:, :-1], x) + models[:, -1], "std": np.sqrt(variance)}

    @property
    def mse(self) -> float:
        return float(self._network["mse"]) if self._network["scored"] else np.nan

    @property
    def solo_mse(self) -> float:
        """`mse` of filters that never combine. NaN for Algorithm 1, which does not run them."""
        return float(self._network["solo_mse"]) if self._network["scored"] and not self._literal else np.nan

    def response(self, node: Indices) -> Response:
        return response(self._arrays, self._basis, node)

    def measures(self, truth: Floats | None) -> dict[str, float]:
        return {**super().measures(truth), "solo_mse": self.solo_mse}

    def estimates(self, node: Indices) -> Estimates:
        state, models = self._arrays, self.coefficients(node)
        nodes = state.nodes[node]
        status, detail = statuses(state, nodes)
        fields = {
            "w": models[:, :-1],
            "intercept": models[:, -1],
            "samples": nodes["samples"],
            "skipped": nodes["skipped"],
            "status": status,
            "detail": detail,
            "mse": np.where((nodes["count"] > 0) & (nodes["samples"] > nodes["skipped"]), nodes["noise"], np.nan),
            "msd": self.estimated_msd(node),
        }
        comparable = self.mse > 0 and self.solo_mse > 0
        network = {"cooperation_gain_db": 10 * (np.log10(self.solo_mse) - np.log10(self.mse)) if comparable else None}
        if not state.settings[0]["everyone"]:
            return Estimates(network, fields, self._links(node))
        return Estimates(network, fields | self._groups(node))

    def _links(self, node: Indices) -> Links:
        graph, target = self._arrays.links, np.unique(node)
        sizes = graph.starts[target + 1] - graph.starts[target]
        chosen = np.repeat(graph.starts[target] - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        return Links(np.repeat(target, sizes), graph.node[chosen].astype(np.int64), graph.weight[chosen])

    def _groups(self, node: Indices) -> dict[str, Any]:
        """Without links, every node of a group gives a member the same weight."""
        group = self._arrays.nodes["group"][node]
        weight = np.where(group == ALONE, 0.0, self._arrays.nodes["voice"][node])
        return {"group": [None if each == ALONE else each for each in group.tolist()], "weight": weight}

    @property
    def has_fixed_combination(self) -> bool:
        return bool(self._arrays.settings[0]["rule"] == STATIC)

    def operating_point(self) -> OperatingPoint:
        """What the theory needs. Raises NotCovered for the options that it has no place for."""
        state, settings = self._arrays, self._arrays.settings[0]
        if settings["leakage"] or len(state.loans.node):
            raise NotCovered("the theory does not cover leakage or data_sharing")
        steps = np.unique(state.nodes["step"])
        target = np.repeat(np.arange(len(state.links.starts) - 1), np.diff(state.links.starts))
        links = Links(target, state.links.node.astype(np.int64), state.rule_weight.copy())
        return OperatingPoint(
            basis=self._basis.copy(),
            step_size=None if self._auto or len(steps) != 1 else float(steps[0]),
            combination=links if self.has_fixed_combination else None,
            weights=self.weights,
            intercepts=self.intercepts if self.intercept else None,
        )

    def _add_nodes(self, count: int) -> None:
        self._hold(self._room.add_nodes(self._arrays, count, self._newcomer_step))

    def _reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        checked = Options(**options)
        state, basis = checked.new_state(len(rows))
        old, was_auto, same_basis = self._survey, self._auto, np.array_equal(basis, self._basis)
        if same_basis and np.array_equal(rows, np.arange(self.nodes)) and same_options(self._arrays, state):
            return
        carry_over(self._arrays, state, rows, same_basis)
        self._take(checked, state, basis)
        self._survey = Survey(basis, self._auto)
        if was_auto == self._auto:
            self._survey.load(old.state())
            self._survey.move(rows, self.nodes)
        elif state.nodes["age"].any():  # some slopes are worth keeping
            self._survey.is_opening = False
        # No round, only the review that is now due, so that the weights of links are those of the new options.
        nothing = np.zeros(0, np.int64)
        learn(self._table, np.zeros(1, np.int64), nothing, np.zeros((0, self.features)), _NO_VALUES, 0, _NO_VALUES)

    def _learnt_arrays(self) -> Arrays:
        state = self._arrays
        names = ["w", "centre", "solo", "smooth", "scatter", "thin"]
        names += ["gain", "inverse_gain", "projector", "metric"] * self._auto
        return {
            "network": state.network.view(np.int64),
            "nodes": state.nodes.view(np.int64),
            "vectors": state.vectors[:PENDING],
            "link_weights": state.links.weight,
            **{name: getattr(state, name) for name in names},
        }

    def _state(self) -> Arrays:
        return self._learnt_arrays() | {_SURVEY + name: array for name, array in self._survey.state().items()}

    def _load(self, state: Arrays) -> None:
        for name, array in self._learnt_arrays().items():
            array[...] = state[name]  # copied, since the kernels' own rows are aligned
        self._survey.load({name: state[_SURVEY + name] for name in self._survey.state()})
