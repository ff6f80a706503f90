"""The basis Θ of the weights that nodes share. Needs NumPy only."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats

Shared = str | Iterable[int] | Mapping[str, Any] | Floats

_WORST_CONDITION = 1e10
_LENGTHS = (1e-30, 1e30)


def shared_basis(shared: Shared, features: int) -> Floats:
    """Θ as (features, shared), from "all", feature indices, a matrix or {"basis": matrix}."""
    if isinstance(shared, str) and shared == "all":
        return np.eye(features)
    if isinstance(shared, Mapping) and set(shared) == {"basis"}:
        return _checked(shared["basis"], features)
    if isinstance(shared, str | Mapping):
        raise ValueError(f'shared is {shared!r}; give feature indices, "all" or {{"basis": matrix}}')
    chosen = np.array(list(shared))
    if chosen.ndim == 2:
        return _checked(chosen, features)
    if chosen.size and (chosen.dtype.kind not in "iu" or not 0 <= chosen.min() <= chosen.max() < features):
        raise ValueError(f"shared: features are numbered from 0 to {features - 1}, not {chosen.tolist()}")
    return np.eye(features)[:, np.unique(chosen).astype(np.int64)]


def _checked(matrix: Any, features: int) -> Floats:
    shape = f"shared: the basis needs {features} rows of equal length, one for each feature"
    try:
        basis = np.array(matrix, np.float64)
    except (TypeError, ValueError):
        raise ValueError(shape) from None
    if basis.ndim != 2 or len(basis) != features:
        raise ValueError(f"{shape}, not the shape {basis.shape}")
    if not basis.size:
        return basis
    lengths = np.abs(basis).max(axis=0)
    if not ((lengths == 0) | ((lengths >= _LENGTHS[0]) & (lengths <= _LENGTHS[1]))).all():
        raise ValueError(f"shared: scale each column of the basis to a size from {_LENGTHS[0]} to {_LENGTHS[1]}")
    rank = np.linalg.matrix_rank(basis / np.where(lengths, lengths, 1), tol=1 / _WORST_CONDITION)
    if rank < basis.shape[1]:
        raise ValueError(
            f"shared: the basis has {basis.shape[1]} columns but rank {rank}; "
            "drop the columns that are zero or combinations of others"
        )
    return basis
