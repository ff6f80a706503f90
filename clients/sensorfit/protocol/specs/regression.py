"""The fields that the regression kinds share."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, Strict, model_validator

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.specs.base import BaseSpec, ColumnCount, ColumnNames, Layout, Name, Number, column_names
from sensorfit_kernels.estimator import Floats


class TrueWeights(Body):
    model_config = ConfigDict(extra="forbid")

    w: list[Number]
    intercept: Number | None = None  # taken so that estimates can serve as a truth; MSD leaves it out


class RegressionSpec(BaseSpec):
    changeable: ClassVar[frozenset[str]] = BaseSpec.changeable | {"features", "ranges", "curve", "unit"}

    features: ColumnNames | ColumnCount
    """The names of the values in `x`, or how many there are (they are then called x0, x1 and so on)."""
    intercept: Annotated[bool, Strict()] = True
    """Fit an offset for each node."""
    ranges: dict[Name, tuple[Number | None, Number | None]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The least and greatest valid value of a feature, or of `d`. A labelled sample outside is rejected, and the
    range of `d` also bounds the calibrated values."""
    curve: Literal["auto", "none"] = "auto"
    """Whether the fleet learns a curve and seasons on top of each node's line."""
    unit: Annotated[str, Field(min_length=1, max_length=32)] | None = None
    """The unit of `d`, for display."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        return column_names(self.features, "x")

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if name != "d" and name not in self.feature_names:
                raise ValueError(f"ranges: {name!r} is neither 'd' nor a feature ({', '.join(self.feature_names)})")
            if name == "d" and name in self.feature_names:
                raise ValueError("ranges: 'd' is both the label and a feature; rename the feature")
            if low is not None and high is not None and low > high:
                raise ValueError(f"ranges: {name!r} runs from {low} down to {high}; give the least value first")
        return self

    def without_features(self, removed: set[str]) -> dict[str, Any]:
        return {"ranges": {name: ends for name, ends in self.ranges.items() if name not in removed}}

    def common_options(self) -> dict[str, Any]:
        """The options that both kinds' estimators take."""
        fields = {name: getattr(self, name) for name in ("intercept", "frozen", "ranges", "curve")}
        return {"features": len(self.feature_names), "feature_names": self.feature_names, **fields}

    def layout(self) -> Layout:
        layout = Layout.of(self.feature_names, ("d",), labelled=True, node_x={})
        for name, (low, high) in self.ranges.items():
            column = (*layout.x, "d").index(name)
            if low is not None:
                layout.low[column] = low
            if high is not None:
                layout.high[column] = high
        return layout

    def truth_row(self, node: str, truth: dict[str, Any]) -> Floats:
        w, names = TrueWeights.model_validate(truth).w, self.feature_names
        if len(w) != len(names):
            raise ValueError(f"w has {len(w)} values, expected {len(names)} ({', '.join(names)})")
        return np.array(w)
