"""What an experiment compares. Each learner runs several copies of a fleet side by side, a round at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sensorfit.protocol.errors import BadSpec
from sensorfit_kernels import Diffusion
from sensorfit_kernels.diffusion.algorithm1 import run_round
from sensorfit_kernels.diffusion.options import Options, graph_of
from sensorfit_kernels.diffusion.preconditioner import paper_coordinates
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.vectors import aligned_zeros

_MAX_STRATEGY_NODES = 2048


@dataclass
class Run:
    """What a strategy knows besides the round's samples."""

    step_size: Floats
    """μ of each node, as (nodes,)."""
    combination: Floats
    """A, whose entry [l, k] is the weight that node k gives to node l."""
    basis: Floats
    """Θ, as (features, shared)."""
    memory: dict[str, Any] = field(default_factory=dict)
    """For whatever the strategy keeps from round to round."""


Strategy = Callable[[Floats, Floats, Floats, Run], Floats]
"""One round: from w and x (nodes, features) and d (nodes,), NaN where a node has no sample, to the new w."""


class Learner(Protocol):
    def configure(self, options: dict[str, Any]) -> None:
        """Take the library's options again, since links have changed."""

    def learn(self, d: Floats, x: Floats) -> Floats:
        """The weights after each of these rounds, as (rounds, nodes, features). NaN once it has diverged."""


class Bare:
    """Algorithm 1, with nothing before or after it.

    Combine-then-adapt is the same recursion, read between (21) and (22). The centralised filter gives every node of a
    run the mean of all their shared parts.
    """

    def __init__(self, nodes: int, runs: int, options: dict[str, Any], baseline: str | None) -> None:
        self._nodes, self._runs, self._baseline = nodes * runs, runs, baseline
        self.configure(options)
        self._w, self._new = (aligned_zeros(self._nodes, options["features"]) for _ in range(2))

    def configure(self, options: dict[str, Any]) -> None:
        alone = {"combination": "none"} if self._baseline in ("no-cooperation", "centralised") else {}
        plan = Options.among(options | alone).plan(self._nodes)
        self._links, self._steps = graph_of(plan.links, self._nodes), np.resize(plan.steps, self._nodes)
        self._coordinates, self._masks = paper_coordinates(plan.basis), aligned_zeros(1, len(plan.basis))
        self._masks[0, : len(plan.basis)] = self._coordinates.shared

    def learn(self, d: Floats, x: Floats) -> Floats:
        matrix, weights = self._coordinates.matrix, np.empty_like(x)
        for labels, inputs, after in zip(d, x @ matrix.T, weights, strict=True):
            run_round(self._w, self._new, self._links, self._masks, self._steps, inputs, labels)
            psi, self._w, self._new = self._w, self._new, self._w
            if self._baseline == "centralised":
                by_run = self._w.reshape(self._runs, -1, self._w.shape[1])
                by_run += self._masks * (by_run.mean(axis=1, keepdims=True) - by_run)
            after[:] = (psi if self._baseline == "combine-then-adapt" else self._w)[:, : len(matrix)]
        return weights @ matrix


class Library:
    """`Diffusion` as users run it. It shortens a step that is too large, which counts as diverging."""

    def __init__(self, nodes: int, runs: int, options: dict[str, Any]) -> None:
        self._model, self._everyone = Diffusion(nodes * runs, **options), np.arange(nodes * runs)

    def configure(self, options: dict[str, Any]) -> None:
        self._model.reconfigure(self._everyone, options)

    def learn(self, d: Floats, x: Floats) -> Floats:
        weights = np.empty_like(x)
        for labels, inputs, after in zip(d, x, weights, strict=True):
            self._model.update(labels, inputs)
            after[:] = np.where(self._model.diverging[:, None], np.nan, self._model.weights)
        return weights


class Custom:
    """A user's strategy, called for one run at a time."""

    def __init__(self, nodes: int, runs: int, options: dict[str, Any], name: str, strategy: Strategy) -> None:
        if nodes > _MAX_STRATEGY_NODES:
            raise BadSpec(f"a strategy is given A as a matrix, so use at most {_MAX_STRATEGY_NODES:,} nodes")
        self._name, self._strategy, self._w = name, strategy, np.zeros((runs, nodes, options["features"]))
        self._memories: list[dict[str, Any]] = [{} for _ in range(runs)]
        self.configure(options)

    def configure(self, options: dict[str, Any]) -> None:
        runs, nodes, _ = self._w.shape
        plan, a = Options.among(options).plan(runs * nodes), np.zeros((runs, nodes, nodes))
        a[plan.links.target // nodes, plan.links.source % nodes, plan.links.target % nodes] = plan.links.weight
        a += (1 - a.sum(axis=1))[:, None] * np.eye(nodes)
        steps = np.resize(plan.steps, nodes)
        self._runs = [Run(steps, matrix, plan.basis, memory) for matrix, memory in zip(a, self._memories, strict=True)]

    def learn(self, d: Floats, x: Floats) -> Floats:
        weights, shape = np.empty_like(x), self._w.shape
        for labels, inputs, after in zip(d.reshape(-1, *shape[:2]), x.reshape(-1, *shape), weights, strict=True):
            for w, own_x, own_d, run in zip(self._w, inputs.copy(), labels.copy(), self._runs, strict=True):
                new = self._strategy(w, own_x, own_d, run)
                if np.shape(new) != w.shape:
                    raise BadSpec(f"{self._name} returned the shape {np.shape(new)}; return the new w, as {w.shape}")
                w[:] = new
            after[:] = self._w.reshape(after.shape)
        return weights
