"""An experiment as a user writes it: a network, the cases to put it in, and the settings to compare."""

import json
import tomllib
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, Strict, ValidationError, model_validator

from sensorfit.protocol.complaints import describe
from sensorfit.protocol.errors import BadSpec
from sensorfit.protocol.limits import MAX_FEATURES
from sensorfit.protocol.theory import expecting
from sensorfit.simulators.fleet import Fleet
from sensorfit.simulators.paper import BASIS, SHARED_WEIGHTS, draw_weights, paper_fleet
from sensorfit.simulators.stream import IDEAL, Conditions
from sensorfit_kernels.basis import shared_basis
from sensorfit_kernels.graph import matrix_weights
from sensorfit_kernels.theory import Form

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}

_PAPER_NODES = 12
_MAX_NODES = 100_000
_MAX_INPUT_ENTRIES = 2**24
_MAX_POINTS = 10**7

Number = Annotated[float, Strict(), Field(ge=-1e15, le=1e15)]  # so that no label grows past what estimators take
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Matrix = Annotated[list[list[Number]], Field(min_length=1)]
# A spreadsheet runs a cell that starts with a sign as a formula, and a terminal obeys control characters.
Label = Annotated[str, Field(pattern=r"^\w[^\x00-\x1f\x7f-\x9f]*$", max_length=100)]
StepSize = Annotated[Positive | Literal["auto"] | list[Positive], expecting('a positive number or "auto"')]
Baseline = Literal["no-cooperation", "combine-then-adapt", "centralised"]
Shared = Annotated[Literal["all"] | list[int] | dict[str, Matrix], expecting('"all", feature numbers or {basis = Θ}')]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class GivenMatrix(_Part):
    matrix: Matrix


Rule = Literal["uniform", "metropolis", "relative-degree", "relative-variance", "adaptive", "none"]
Combination = Annotated[Rule | GivenMatrix, expecting(f"{', '.join(get_args(Rule))} or {{matrix = [[...], ...]}}")]


class Network(_Part):
    """What is left out is the paper's, or is drawn from the scenario's seed."""

    links: list[Annotated[tuple[int, int], expecting("a pair of node numbers, such as [0, 1]")]] | None = None
    basis: Annotated[Matrix, Field(max_length=MAX_FEATURES)] = BASIS.tolist()
    weights: Matrix | None = None
    input_variance: Annotated[Positive | list[Positive], expecting("one positive number, or a list")] | None = None
    noise_variance: Annotated[NotNegative | list[NotNegative], expecting("a number from 0 up, or a list")] | None = None
    given_nodes: Annotated[int, Field(ge=1)] | None = Field(None, alias="nodes")

    @cached_property
    def nodes(self) -> int:
        """Unless it is given, as many as the other fields speak of."""
        rows = [each for each in (self.weights, self.input_variance, self.noise_variance) if isinstance(each, list)]
        linked = 1 + max(map(max, self.links or []), default=-1)
        return self.given_nodes or max([linked, *map(len, rows)]) or _PAPER_NODES

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        nodes, features = self.nodes, len(self.basis)
        if nodes > _MAX_NODES or nodes * features**2 > _MAX_INPUT_ENTRIES:
            raise ValueError(f"use at most {_MAX_NODES:,} nodes, and nodes × features² up to {_MAX_INPUT_ENTRIES:,}")
        if len({len(row) for row in self.basis}) > 1 or not self.basis[0]:
            raise ValueError("basis needs a row for each feature, all of one length")
        shared_basis({"basis": self.basis}, features)
        if self.weights is not None and [len(row) for row in self.weights] != [features] * nodes:
            raise ValueError(f"weights needs {nodes} rows, one for each node, of {features} values")
        for name, variance in (("input_variance", self.input_variance), ("noise_variance", self.noise_variance)):
            if isinstance(variance, list) and len(variance) != nodes:
                raise ValueError(f"{name} has {len(variance)} values; give one number, or {nodes}")
        for link in self.links or []:
            if not 0 <= min(link) <= max(link) < nodes:
                raise ValueError(f"link {list(link)} names no node; they are numbered from 0 to {nodes - 1}")
        return self


class Case(_Part):
    """The fields after `spread` are those of `Conditions`."""

    name: Label
    spread: NotNegative = 0.0
    loss: float = IDEAL.loss
    link_loss: float = IDEAL.link_loss
    absence: float = IDEAL.absence
    absence_rounds: float = IDEAL.absence_rounds
    colour: float = IDEAL.colour
    drift: float = IDEAL.drift

    @property
    def conditions(self) -> Conditions:
        return Conditions(**{field.name: getattr(self, field.name) for field in fields(Conditions)})

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        _ = self.conditions
        return self


class Scenario(_Part):
    title: Label = "Experiment"
    runs: Annotated[int, Field(ge=1, le=100_000)] = 100
    rounds: Annotated[int, Field(ge=1, le=10**6)] = 1000
    seed: Annotated[int, Field(ge=0)] = 0
    step_sizes: Annotated[list[StepSize], Field(min_length=1, max_length=10)] = [0.01]
    combinations: Annotated[list[Combination], Field(min_length=1, max_length=6)] = ["uniform", "none"]
    baselines: Annotated[list[Baseline], Field(max_length=3)] = []
    form: Form = "exact"
    network: Network = Network()
    cases: Annotated[list[Case], Field(min_length=1, max_length=20)] = [Case(name="Ideal")]

    # The library's other options. Without `shared`, the nodes are told the true basis.
    shared: Shared | None = None
    intercept: Annotated[bool, Strict()] = False
    memory: Annotated[Number, Field(ge=2)] = 1000.0
    leakage: NotNegative = 0.0
    data_sharing: GivenMatrix | None = None
    curve: Literal["auto", "none"] = "auto"
    ranges: dict[str, tuple[Number, Number]] = {}

    @property
    def extensions(self) -> list[str]:
        """The options in use that go beyond Algorithm 1."""
        return [name for name in ("intercept", "leakage", "data_sharing", "ranges") if getattr(self, name)]

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        compared = len(self.step_sizes) * (len(self.combinations) + len(self.baselines))
        if len(self.cases) * compared * self.rounds > _MAX_POINTS:
            raise ValueError(f"the curves would hold over {_MAX_POINTS:,} points; use fewer rounds or settings")
        if len({case.name for case in self.cases}) < len(self.cases):
            raise ValueError("two cases have the same name")
        if self.network.weights is not None and any(case.spread for case in self.cases):
            raise ValueError("spread applies to weights that are drawn; leave out either it or network.weights")
        for matrix in self._matrices:
            matrix_weights("combinations", matrix, range(self.network.nodes), self.network.links)
            if any(case.link_loss for case in self.cases):
                raise ValueError("a fixed matrix cannot follow links that fail; name a rule such as 'uniform'")
        return self

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        nodes, features = self.network.nodes, len(self.network.basis)
        if any(isinstance(step, list) and len(step) != nodes for step in self.step_sizes):
            raise ValueError(f"a list within step_sizes needs a step for each of the {nodes} nodes")
        if self.shared is not None:
            shared_basis(self.shared, features)
        for name, (low, high) in self.ranges.items():
            if name not in ("d", *(f"x{i}" for i in range(features))) or low > high:
                raise ValueError(
                    f"ranges: give d or x0 to x{features - 1}, each with its least value first; not {name!r}"
                )
        if self.data_sharing:
            if "auto" in self.step_sizes or any(case.link_loss for case in self.cases):
                raise ValueError("data_sharing needs numbers as step_sizes, and links that do not fail")
            links = self.fleet(self.cases[0]).links
            matrix_weights("data_sharing", self.data_sharing.matrix, range(nodes), links, rows_sum_to_one=True)
        return self

    @property
    def _matrices(self) -> list[list[list[float]]]:
        return [each.matrix for each in self.combinations if isinstance(each, GivenMatrix)]

    def fleet(self, case: Case) -> Fleet:
        network, basis = self.network, np.array(self.network.basis)
        nodes, features = network.nodes, len(basis)
        fleet = paper_fleet(case.spread, nodes=nodes, seed=self.seed)
        if not np.array_equal(basis, BASIS):
            shared, random = np.resize(SHARED_WEIGHTS, basis.shape[1]), np.random.default_rng([self.seed, 1])
            fleet = replace(fleet, basis=basis, weights=draw_weights(basis, shared, nodes, case.spread, random))
        if network.links is not None:
            fleet = replace(fleet, links=np.array(network.links, np.int64).reshape(-1, 2), positions=None)
        elif self._matrices:
            heard = np.sum(self._matrices, axis=0)
            fleet = replace(fleet, links=np.argwhere(np.triu(heard + heard.T, 1)), positions=None)
        input_variance = np.broadcast_to(network.input_variance or fleet.input_covariance[:, 0, 0], nodes)
        noise_variance = fleet.noise_variance if network.noise_variance is None else network.noise_variance
        return replace(
            fleet,
            features=tuple(f"x{i}" for i in range(features)),
            weights=fleet.weights if network.weights is None else np.array(network.weights),
            input_mean=np.zeros(features),
            input_covariance=input_variance[:, None, None] * np.eye(features),
            noise_variance=np.broadcast_to(noise_variance, nodes),
        )


def scenario_path(source: str) -> Path:
    path = BUILT_IN.get(source, Path(source))
    if not path.is_file():
        raise BadSpec(f"{source!r} is neither a file nor a built-in scenario ({', '.join(BUILT_IN)})")
    return path


def load_scenario(source: str, **overrides: Any) -> Scenario:
    """A built-in scenario by its name, or a TOML or JSON file by its path."""
    path = scenario_path(source)
    try:
        text = path.read_text(encoding="utf-8-sig")
        written = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
        return Scenario.model_validate(written | overrides if isinstance(written, dict) else written)
    except ValidationError as error:
        raise BadSpec(f"{source}: {describe(error.errors())}") from None
    except (OSError, ValueError) as error:
        raise BadSpec(f"{source}: {error}") from None
