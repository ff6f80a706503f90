"""The bodies that change a running network."""

from typing import Any

from pydantic import ConfigDict, Field

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.specs.base import Name, NodeNames


class Changes(Body):
    """New values for fields of the spec, such as `nodes`, `links`, `step_size` and `frozen`, and these three."""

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


class Truth(Body):
    """The true values of some or all nodes: `w` for regression, `mixing` for `iva`. No nodes takes it back."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"nodes": {"a": {"w": [0.5, -0.1, 0]}}}]})

    nodes: dict[Name, dict[str, Any]]
