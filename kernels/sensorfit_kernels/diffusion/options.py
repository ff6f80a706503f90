"""The options of `Diffusion`, checked and turned into the arrays that the kernels take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.basis import Shared, shared_basis
from sensorfit_kernels.diffusion.rows import new_matrix
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    BANKS,
    GROUP_MEANS,
    GROUPS,
    NETWORK,
    RELATIVE_VARIANCE,
    SETTINGS,
    STATIC,
    Graph,
    State,
    new_nodes,
)
from sensorfit_kernels.diffusion.thin import THIN_ROWS, WIDE
from sensorfit_kernels.diffusion.whitening import set_gain
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Links
from sensorfit_kernels.graph import LEARNT_RULES, STATIC_RULES, matrix_weights, rule_weights
from sensorfit_kernels.jit.vectors import aligned_zeros

MEMORY = 1000.0

_NO_LINKS = Links(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclass(frozen=True)
class Options:
    features: int
    shared: Shared
    links: ArrayLike | None = None
    step_size: str | ArrayLike = "auto"
    combination: str | Mapping[str, Any] | Floats = "adaptive"
    intercept: bool = True
    memory: float = MEMORY
    leakage: float = 0.0
    data_sharing: ArrayLike | None = None
    frozen: bool = False

    def new_state(self, nodes: int) -> tuple[State, Floats]:
        """The state before any sample, and Θ. Raises ValueError for options that cannot run."""
        if not 2 <= self.memory <= LARGEST_VALUE:
            raise ValueError(f"memory is {self.memory}; give a number of samples, 2 or more")
        if not 0 <= self.leakage <= LARGEST_VALUE:
            raise ValueError(f"leakage is {self.leakage}; give a number, 0 or more")
        features, basis = self.features, shared_basis(self.shared, self.features)
        steps, links = self._steps(), self._links(nodes)
        if steps is not None and steps.shape not in ((), (nodes,)):
            raise ValueError(f"step_size has the shape {steps.shape}; give a number, or one for each of {nodes} nodes")
        rules = {"adaptive": ADAPTIVE, "relative-variance": RELATIVE_VARIANCE}
        rule = rules.get(self.combination, STATIC) if isinstance(self.combination, str) else STATIC
        auto, literal = steps is None, steps is not None and rule == STATIC

        settings = np.zeros(1, SETTINGS)
        settings[["features", "shared", "intercept"]] = features, basis.shape[1], bool(self.intercept)
        settings[["auto", "literal", "rule", "memory", "leakage"]] = auto, literal, rule, self.memory, self.leakage
        settings["everyone"] = links is None
        settings["alone"] = not basis.size or (links is not None and len(links.source) == nodes)
        graph = _graph(links, nodes)
        state = State(
            settings=settings,
            network=np.zeros(1, NETWORK),
            nodes=new_nodes(nodes),
            free=np.zeros(nodes, np.int64),
            w=aligned_zeros(nodes, features),
            spare=aligned_zeros(nodes, features),
            centre=aligned_zeros(nodes * auto, features),
            solo=aligned_zeros(nodes * (not literal), features),
            smooth=aligned_zeros(nodes * (not literal), features),
            vectors=aligned_zeros(GROUP_MEANS + GROUPS * BANKS, features),
            scatter=aligned_zeros(features * auto, features),
            thin=aligned_zeros(THIN_ROWS * (auto and features > WIDE), features),
            gain=new_matrix(features),
            inverse_gain=new_matrix(features),
            projector=new_matrix(features),
            metric=new_matrix(features),
            own=new_matrix(features),
            links=graph,
            rule_weight=graph.weight.copy(),
            loans=_graph(self._loans(nodes, auto), nodes),
        )
        state.nodes["step"] = 0.0 if steps is None else steps
        set_gain(state, basis)
        return state, basis

    def newcomer_step(self) -> float:
        steps = self._steps()
        return float(steps.min()) if steps is not None and steps.size else 0.0

    def _steps(self) -> Floats | None:
        if isinstance(self.step_size, str):
            if self.step_size != "auto":
                raise ValueError(f'step_size is {self.step_size!r}; give a number or "auto"')
            return None
        steps = np.asarray(self.step_size, np.float64)
        if not ((steps >= 0) & (steps <= LARGEST_VALUE)).all():
            raise ValueError(f'step_size must be "auto" or from 0 to {LARGEST_VALUE:g}, not {self.step_size}')
        return steps

    def _links(self, nodes: int) -> Links | None:
        """None where everyone hears everyone."""
        rule = self.combination
        if not isinstance(rule, str):
            matrix = rule.get("matrix", ()) if isinstance(rule, Mapping) else rule
            return matrix_weights("combination", matrix, range(nodes), self.links)
        if rule not in LEARNT_RULES + STATIC_RULES:
            raise ValueError(f"combination is {rule!r}; give {', '.join(LEARNT_RULES + STATIC_RULES)} or a matrix")
        if self.links is None and rule != "none":
            return None
        pairs = () if self.links is None else self.links
        return rule_weights("uniform" if rule in LEARNT_RULES else rule, nodes, pairs)

    def _loans(self, nodes: int, auto: bool) -> Links | None:
        if self.data_sharing is None:
            return None
        if auto:
            raise ValueError('data_sharing needs a number as step_size, not "auto"')
        borrower, lender, weight = matrix_weights(
            "data_sharing", self.data_sharing, range(nodes), self.links, rows_sum_to_one=True
        )
        order = np.argsort(lender, kind="stable")
        return Links(lender[order], borrower[order], (weight - (lender == borrower))[order])


def _graph(links: Links | None, nodes: int) -> Graph:
    target, source, weight = links or _NO_LINKS
    starts = np.searchsorted(target, np.arange(0 if links is None else nodes + 1))
    return Graph(starts, source.astype(np.uint32), weight.astype(np.float64))
