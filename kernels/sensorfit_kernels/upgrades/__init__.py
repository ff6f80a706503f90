"""The only code that knows the layouts of earlier releases. Each kind has a module with its chain of `UPGRADES`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def versioned(state: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
    """A state of format 1 had no version and no parts: all of it is the model of version 1."""
    if "version" in state:
        return state
    return {"version": np.array([1, 0]), **{f"model.{name}": array for name, array in state.items()}}
