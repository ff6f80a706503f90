"""Network specs: one class for each kind."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from sensorfit.protocol.complaints import describe
from sensorfit.protocol.errors import BadSpec
from sensorfit.protocol.specs.base import BaseSpec
from sensorfit.protocol.specs.diffusion import DiffusionSpec
from sensorfit.protocol.specs.iva import IvaSpec
from sensorfit.protocol.specs.pooled import PooledSpec

__all__ = ["KINDS", "BaseSpec", "DiffusionSpec", "IvaSpec", "PooledSpec", "Spec", "parse_spec"]

Spec = DiffusionSpec | PooledSpec | IvaSpec

KINDS: dict[str, type[BaseSpec]] = {get_args(spec.model_fields["kind"].annotation)[0]: spec for spec in get_args(Spec)}


def parse_spec(fields: Mapping[str, Any]) -> BaseSpec:
    kind = fields.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise BadSpec(f"kind: give one of {', '.join(KINDS)}")
    try:
        return KINDS[kind].model_validate(fields)
    except ValidationError as error:
        raise BadSpec(describe(error.errors(include_input=False))) from None
