"""The `pooled` kind."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, Strict, model_validator

import sensorfit_kernels
from sensorfit.protocol.specs.regression import RegressionSpec
from sensorfit_kernels.estimator import Estimator

MAX_POOLED_FEATURES = 256


class PooledSpec(RegressionSpec):
    """A regression per node that learns what the nodes share. It needs no links, basis or step size."""

    changeable: ClassVar[frozenset[str]] = RegressionSpec.changeable | {"memory"}

    kind: Literal["pooled"] = "pooled"
    memory: Annotated[float, Strict(), Field(ge=10, le=1e15)] = 1000
    """About how many samples each node remembers."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.feature_names) > MAX_POOLED_FEATURES:
            raise ValueError(
                f"features: 'pooled' takes at most {MAX_POOLED_FEATURES}, since its work grows with their cube; "
                "use 'diffusion' for more"
            )
        return self

    @classmethod
    def estimator_class(cls) -> type[Estimator]:
        return sensorfit_kernels.Pooled

    def options(self, nodes: Sequence[str]) -> dict[str, Any]:
        features = len(self.feature_names)
        return {"features": features, "intercept": self.intercept, "memory": self.memory, "frozen": self.frozen}

    def state_bytes(self, nodes: int) -> int:
        features = len(self.feature_names)
        row_bytes = 64 * ((features + 9) // 8)
        return (nodes + 16) * ((2 * features + 7) * row_bytes + 272)
