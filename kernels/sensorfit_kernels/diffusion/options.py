"""The options of `Diffusion`, checked and turned into the arrays that the kernels take."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.basis import Shared, shared_basis
from sensorfit_kernels.diffusion.state import ADAPTIVE, RELATIVE_VARIANCE, SETTINGS, SPAN, STATIC, Graph, Records
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices, Links
from sensorfit_kernels.graph import LEARNT_RULES, STATIC_RULES, matrix_weights, rule_weights
from sensorfit_kernels.theory.operating_point import OperatingPoint
from sensorfit_kernels.theory.setting import NotCovered

MEMORY = 1000.0

_NO_LINKS = Links(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


class Plan(NamedTuple):
    """Checked options."""

    settings: Records
    basis: Floats
    steps: Floats  # one, or one for each node; 0 for "auto"
    links: Links  # without those of a node to itself
    loans: Links  # the entries of C − I, with the lender as target

    def equals(self, other: "Plan") -> bool:
        mine, theirs = ((*plan[:3], *plan.links, *plan.loans) for plan in (self, other))
        return all(map(np.array_equal, mine, theirs))

    def operating_point(self, weights: Floats, intercepts: Floats | None) -> OperatingPoint:
        """What the theory needs. Raises NotCovered for the options that it has no place for."""
        settings, steps, links, nodes = self.settings[0], np.unique(self.steps), self.links, np.arange(len(weights))
        if settings["leakage"] or len(self.loans.source):
            raise NotCovered("the theory does not cover leakage or data_sharing")
        if not settings["everyone"]:
            links = with_own_weights(links, nodes)
        step = None if settings["auto"] or len(steps) != 1 else float(steps[0])
        return OperatingPoint(
            self.basis.copy(), step, links if settings["rule"] == STATIC else None, weights, intercepts
        )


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

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "Options":
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})

    def plan(self, nodes: int) -> Plan:
        """Raises ValueError for options that cannot run."""
        if not 2 <= self.memory <= LARGEST_VALUE:
            raise ValueError(f"memory is {self.memory}; give a number of samples, 2 or more")
        if not 0 <= self.leakage <= LARGEST_VALUE:
            raise ValueError(f"leakage is {self.leakage}; give a number, 0 or more")
        basis, steps, links = shared_basis(self.shared, self.features), self._steps(nodes), self._links(nodes)
        rules = {"adaptive": ADAPTIVE, "relative-variance": RELATIVE_VARIANCE}
        rule = rules.get(self.combination, STATIC) if isinstance(self.combination, str) else STATIC
        auto, others = isinstance(self.step_size, str), links or _NO_LINKS
        apart = others.target != others.source
        others = Links(others.target[apart], others.source[apart], others.weight[apart])
        settings = np.zeros(1, SETTINGS)
        settings[["features", "shared", "intercept"]] = self.features, basis.shape[1], bool(self.intercept)
        settings[["auto", "literal", "rule"]] = auto, not auto and rule == STATIC, rule
        settings[["memory", "leakage", "everyone"]] = self.memory, self.leakage, links is None
        settings["alone"] = not basis.size or (links is not None and not len(others.source))
        return Plan(settings, basis, steps, others, self._loans(nodes, auto))

    def _steps(self, nodes: int) -> Floats:
        if isinstance(self.step_size, str):
            if self.step_size != "auto":
                raise ValueError(f'step_size is {self.step_size!r}; give a number or "auto"')
            return np.zeros(())
        steps = np.array(self.step_size, np.float64)
        if not ((steps >= 0) & (steps <= LARGEST_VALUE)).all():
            raise ValueError(f'step_size must be "auto" or from 0 to {LARGEST_VALUE:g}, not {self.step_size}')
        if steps.shape not in ((), (nodes,)):
            raise ValueError(f"step_size has the shape {steps.shape}; give a number, or one for each of {nodes} nodes")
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

    def _loans(self, nodes: int, auto: bool) -> Links:
        if self.data_sharing is None:
            return _NO_LINKS
        if auto:
            raise ValueError('data_sharing needs a number as step_size, not "auto"')
        borrower, lender, weight = matrix_weights(
            "data_sharing", self.data_sharing, range(nodes), self.links, rows_sum_to_one=True
        )
        order = np.argsort(lender, kind="stable")
        return Links(lender[order], borrower[order], (weight - (lender == borrower))[order])


def with_own_weights(links: Links, nodes: Indices) -> Links:
    """The links of these nodes, which ascend, and for each one to itself with the weight that the others leave."""
    own = np.maximum(1 - np.bincount(nodes.searchsorted(links.target), links.weight, len(nodes)), 0)
    target, source, weight = (
        np.append(links.target, nodes),
        np.append(links.source, nodes),
        np.append(links.weight, own),
    )
    order = np.lexsort((source, target))
    return Links(target[order], source[order], weight[order])


def graph_of(links: Links, nodes: int) -> Graph:
    spans = np.zeros(nodes, SPAN)
    if len(links.target):
        starts = links.target.searchsorted(np.arange(nodes + 1))
        spans["first"], spans["stop"] = starts[:-1], starts[1:]
    return Graph(spans, links.source.astype(np.uint32), links.weight.astype(np.float64))
