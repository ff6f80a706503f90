"""Pickles that hold an estimator's state, which later releases open, and not its insides."""

from abc import ABC, abstractmethod
from typing import Any

from sklearn.base import BaseEstimator

from sensorfit_kernels.estimator import Estimator


class KernelFront(BaseEstimator, ABC):  # type: ignore[misc]
    model_: Any

    @abstractmethod
    def _new_model(self) -> Estimator:
        """One that has learnt nothing, with the nodes and options of `model_`."""

    def __getstate__(self) -> dict[str, Any]:
        fields = dict(super().__getstate__())
        return fields | {"model_": self.model_.state()} if "model_" in fields else fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        super().__setstate__(fields)
        if "model_" in fields:
            self.model_ = self._new_model()
            self.model_.load({name: array.copy() for name, array in fields["model_"].items()})
