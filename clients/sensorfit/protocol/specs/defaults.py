"""The spec that the commands give a new network, where the user names few of its fields or none."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sensorfit.protocol.specs import KINDS
from sensorfit.protocol.specs.pooled import MAX_POOLED_FEATURES


def default_kind(fields: Collection[str], features: int) -> str:
    """`pooled`, unless only another kind has these fields or takes this many features."""
    kinds = ["pooled", "diffusion", "iva"][features > MAX_POOLED_FEATURES :]
    return max(kinds, key=lambda kind: len(KINDS[kind].model_fields.keys() & set(fields)))


def regression_spec(features: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` fields, and the others that a network with these features needs."""
    kind = given.get("kind") or default_kind(given, len(features))
    return {"features": list(features), **({"shared": "all"} if kind == "diffusion" else {}), **given, "kind": kind}
