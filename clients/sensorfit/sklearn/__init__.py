"""The kernels as scikit-learn estimators."""

from sensorfit.sklearn.regressor import FleetRegressor
from sensorfit.sklearn.separator import ConstrainedIva

__all__ = ["ConstrainedIva", "FleetRegressor"]
