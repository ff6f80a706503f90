"""The spec of a `diffusion` network."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, Strict, model_validator

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.limits import MAX_FEATURES, MAX_LINKS
from sensorfit.protocol.specs.base import Name, Number
from sensorfit.protocol.specs.regression import RegressionSpec
from sensorfit_kernels.basis import shared_basis
from sensorfit_kernels.estimator import LARGEST_VALUE, Estimator, Indices
from sensorfit_kernels.graph import matrix_weights
from sensorfit_kernels.regression.sizes import diffusion_bytes

MAX_MATRIX_NODES = 2048

Step = Annotated[float, Strict(), Field(gt=0, le=LARGEST_VALUE)]
Rule = Literal["adaptive", "uniform", "metropolis", "relative-degree", "relative-variance", "none"]


class Basis(Body):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    basis: Annotated[list[Annotated[list[Number], Field(max_length=MAX_FEATURES)]], Field(max_length=MAX_FEATURES)]
    """Θ: a row for each feature and a column for each shared direction. It needs full rank, and no more."""


class Matrix(Body):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    matrix: Annotated[
        list[Annotated[list[Number], Field(max_length=MAX_MATRIX_NODES)]],
        Field(max_length=MAX_MATRIX_NODES),
    ]
    """A row and a column for each of `nodes`. Entry [l][k] is the weight that node k gives to node l."""

    def among(self, kept: list[int], *, rows_sum_to_one: bool) -> dict[str, Any]:
        """The matrix of fewer nodes, in which each keeps for itself what went to those that left."""
        matrix = np.array(self.matrix)[np.ix_(kept, kept)]
        lost = np.maximum(1 - matrix.sum(axis=int(rows_sum_to_one)), 0)
        return {"matrix": (matrix + np.diag(lost)).tolist()}

    def widened(self, nodes: int) -> Any:
        """As an array, with any further nodes on their own."""
        matrix = np.eye(nodes)
        matrix[: len(self.matrix), : len(self.matrix)] = self.matrix
        return matrix


class DiffusionSpec(RegressionSpec):
    """Each node fits d = xᵀw + intercept by LMS, and averages the shared part of w with its neighbours."""

    changeable: ClassVar[frozenset[str]] = RegressionSpec.changeable | {
        *("links", "shared", "step_size", "combination", "memory", "leakage", "data_sharing")
    }

    kind: Literal["diffusion"] = "diffusion"
    shared: Annotated[list[Name], Field(max_length=MAX_FEATURES)] | Literal["all"] | Basis
    """What the nodes' weights have in common: some features, "all", or the span of a basis. Never the intercept."""
    links: Annotated[list[tuple[Name, Name]], Field(max_length=MAX_LINKS)] | None = None
    """Undirected pairs of neighbours. Without them, everyone hears everyone, at a cost that grows with nodes only."""
    step_size: Literal["auto"] | Step | dict[Name, Step] = "auto"
    """The LMS step μ in the units of the data, one for each node by name, or "auto", which works in any units."""
    combination: Rule | Matrix = "adaptive"
    """How neighbours are weighed. "adaptive" listens only to those that agree. A matrix's columns sum to one."""
    memory: Annotated[float, Strict(), Field(ge=2, le=1e12)] = 1000.0
    """With the step "auto", about how many samples of each node the estimate remembers."""
    leakage: Annotated[float, Strict(), Field(ge=0, le=LARGEST_VALUE)] = 0.0
    """Each sample shrinks the node's own part of w, without the intercept, by this times the step."""
    data_sharing: Matrix | None = None
    """The shares in which each node lends its samples, for the shared part. Rows sum to one. Needs a numeric step."""

    @model_validator(mode="after")
    def _check_shared(self) -> Self:
        if isinstance(self.shared, Basis):
            shared_basis({"basis": self.shared.basis}, len(self.feature_names))
        elif self.shared != "all" and (unknown := [name for name in self.shared if name not in self.feature_names]):
            raise ValueError(f"shared: {unknown[0]!r} is not a feature ({', '.join(self.feature_names)})")
        return self

    @model_validator(mode="after")
    def _check_nodes(self) -> Self:
        named = self.named_nodes()
        known = set(named)
        for link in self.links or ():
            if link[0] == link[1]:
                raise ValueError(f"links: {link[0]!r} is linked to itself; every node hears itself anyway")
            for name in link:
                if name not in known:
                    raise ValueError(f"links: {name!r} is not in nodes; add it there, or drop the link")
        if isinstance(self.step_size, dict):
            if unknown := self.step_size.keys() - known:
                raise ValueError(f"step_size: {min(unknown)!r} is not in nodes")
            if not known or (missing := known - self.step_size.keys()):
                raise ValueError(f"step_size: give a step for {min(missing)!r} too" if known else "step_size is empty")
        if self.data_sharing and self.step_size == "auto":
            raise ValueError('data_sharing needs a number as step_size, not "auto"')
        for name, given in self._matrices().items():
            if not self.nodes:
                raise ValueError(f"{name}: a matrix needs nodes, whose order gives its rows and columns")
            matrix_weights(name, given.matrix, named, self._pairs(named), rows_sum_to_one=name == "data_sharing")
        return self

    def _matrices(self) -> dict[str, Matrix]:
        fields = {"combination": self.combination, "data_sharing": self.data_sharing}
        return {name: value for name, value in fields.items() if isinstance(value, Matrix)}

    def _pairs(self, nodes: Sequence[str]) -> Indices | None:
        if self.links is None:
            return None
        row = {name: k for k, name in enumerate(nodes)}
        return np.array([row[name] for link in self.links for name in link], np.int64).reshape(-1, 2)

    @classmethod
    def estimator_class(cls) -> type[Estimator]:
        from sensorfit_kernels.diffusion import Diffusion

        return Diffusion

    def named_nodes(self) -> list[str]:
        if self.nodes is not None:
            return list(self.nodes)
        stepped = self.step_size if isinstance(self.step_size, dict) else ()
        return list(dict.fromkeys([*(name for link in self.links or () for name in link), *stepped]))

    def without_nodes(self, removed: set[str]) -> dict[str, Any]:
        kept = [k for k, name in enumerate(self.named_nodes()) if name not in removed]
        changes: dict[str, Any] = {
            name: given.among(kept, rows_sum_to_one=name == "data_sharing") for name, given in self._matrices().items()
        }
        if self.links is not None:
            changes["links"] = [link for link in self.links if removed.isdisjoint(link)]
        if isinstance(self.step_size, dict):
            steps = {name: step for name, step in self.step_size.items() if name not in removed}
            changes["step_size"] = steps or min(self.step_size.values())
        return changes

    def without_features(self, removed: set[str]) -> dict[str, Any]:
        shared = (
            {"shared": [name for name in self.shared if name not in removed]} if isinstance(self.shared, list) else {}
        )
        return super().without_features(removed) | shared

    def options(self, nodes: Sequence[str]) -> dict[str, Any]:
        options = self.common_options() | self.model_dump(include={"shared", "memory", "leakage"})
        options |= {"links": self._pairs(nodes), "step_size": self.step_size, "combination": self.combination}
        if isinstance(self.shared, list):
            options["shared"] = [self.feature_names.index(name) for name in self.shared]
        if isinstance(self.step_size, dict):
            least = min(self.step_size.values())
            options["step_size"] = [self.step_size.get(name, least) for name in nodes]
        for name, given in self._matrices().items():
            place = {node: k for k, node in enumerate(dict.fromkeys([*self.named_nodes(), *nodes]))}
            order = [place[node] for node in nodes]
            options[name] = given.widened(len(place))[np.ix_(order, order)]
        return options

    def state_bytes(self, nodes: int) -> int:
        links = 2 * len(self.links or ()) + len(self._matrices()) * nodes**2
        return diffusion_bytes(nodes, len(self.feature_names), links)
