"""The `pooled` kind."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, Strict, model_validator

import sensorfit_kernels
from sensorfit.protocol.specs.regression import RegressionSpec
from sensorfit_kernels.estimator import Estimator
from sensorfit_kernels.regression.sizes import pooled_bytes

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
        return self.common_options() | {"memory": self.memory}

    def state_bytes(self, nodes: int) -> int:
        return pooled_bytes(nodes, len(self.feature_names))
