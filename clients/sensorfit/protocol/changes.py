"""The bodies that change a running network."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, Strict

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.specs.base import Name, NodeNames, Number

Tick = Annotated[int, Strict(), Field(ge=-(2**63), lt=2**63)]


class Coefficients(Body):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    w: list[Number] | dict[Name, Number]
    """In the order of the features, or by name, where one that is left out is 0."""
    intercept: Number = 0.0


class Changes(Body):
    """New values for fields of the spec, such as `nodes`, `links`, `step_size` and `frozen`, and these four."""

    model_config = ConfigDict(
        extra="allow",
        use_attribute_docstrings=True,
        json_schema_extra={"examples": [{"add_nodes": ["d"], "reset": ["a"]}, {"frozen": True}]},
    )

    add_nodes: NodeNames = Field([])
    """Nodes to append."""
    remove_nodes: NodeNames = Field([])
    """Nodes to remove, with their links and their waiting samples."""
    reset: NodeNames = Field([])
    """Nodes that forget what they learnt, as when a sensor is replaced."""
    seed: dict[Name, Coefficients] = Field({})
    """Nodes that start from coefficients which you have already."""


class Retraction(Body):
    """Labels to do without: those with from ≤ tick < to, and the references that overlap that span."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"from": 0, "to": 24, "nodes": ["a"]}]})

    start: Tick = Field(alias="from")
    stop: Tick = Field(alias="to")
    nodes: NodeNames | None = None


class Truth(Body):
    """The true values of some or all nodes: `w` for regression, `mixing` for `iva`. No nodes takes it back."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"nodes": {"a": {"w": [0.5, -0.1, 0]}}}]})

    nodes: dict[Name, dict[str, Any]]
