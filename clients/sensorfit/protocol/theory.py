"""A question to the theory, and its answer."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, Strict, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.specs.base import Name, Number
from sensorfit_kernels.theory import Form


def expecting(forms: str) -> WrapValidator:
    """One complaint about a field with several forms, where pydantic would make one for each form."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"give {forms}") from None

    return WrapValidator(check)


_Input = Annotated[Number, Field(ge=1e-100)]
_Noise = Annotated[Number, Field(ge=0)]
_EACH = "for all nodes, a list of them in the nodes' order, or an object of them by name"
InputVariances = Annotated[_Input | list[_Input] | dict[Name, _Input], expecting(f"a positive number {_EACH}")]
NoiseVariances = Annotated[_Noise | list[_Noise] | dict[Name, _Noise], expecting(f"a number of 0 or more {_EACH}")]


class TheoryQuestion(Body):
    """A variance is one number for all nodes, a list in the order of the nodes, or an object by name."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        json_schema_extra={"examples": [{"input_variance": 1.0, "noise_variance": 0.2, "rounds": 500}]},
    )

    input_variance: InputVariances | None = None
    """The variance of each feature, for uncorrelated inputs of zero mean. Left out, the stream's are measured."""
    noise_variance: NoiseVariances | None = None
    """The variance of d about xᵀw. Left out, the stream's is measured."""
    rounds: Annotated[int, Strict(), Field(ge=0, le=10**9)] | None = None
    """The length of the learning curve: 1,000 unless given, or fewer for a large network."""
    form: Form = "exact"
    """`exact` for Gaussian inputs, or the paper's `small-step`."""
    step_size: Annotated[Number, Field(gt=0)] | None = None
    """A step to ask about, instead of the network's own."""
    target_db: Annotated[float, Strict(), Field(ge=-300, le=300)] | None = None
    """A wanted steady-state MSD, for which to find the step. With `auto`, the answer is about that step."""


class TheoryAnswer(BaseModel):
    """Where the theory does not cover a network, `reason` says why and every number is null."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    covered: bool
    reason: str | None = None
    """Why a number that was asked for is null."""
    form: Form
    step_size: float | None = None
    stable: bool | None = None
    """Whether the mean square of the error stays bounded at this step."""
    max_step_size: float | None = None
    """The step at which it no longer does."""
    steady_state_db: float | None = None
    curve_db: list[float] | None = None
    """The MSD after round 1, round 2 and so on, starting from w = 0."""
    bias: dict[str, list[float]] | None = None
    """Each node's mean error w − w* in the long run. Null without a truth."""
    step_size_for_target: float | None = None
    """The largest step whose steady state is no worse than `target_db`."""
    weights: Literal["truth", "estimates"] | None = None
    """What stands for w*. With `estimates`, the shared part is taken to be truly shared."""
