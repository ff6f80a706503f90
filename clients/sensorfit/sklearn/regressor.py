"""`pooled` and `diffusion` on long tables."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from sensorfit.protocol.specs import parse_spec
from sensorfit.sklearn.pickling import KernelFront
from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Arrays, Estimator, Floats, Indices, Rounds

PART_VALUES = 2**17
"""A table's columns become the kernel's rows this many values at a time, while they are in the cache."""


class FleetRegressor(RegressorMixin, KernelFront):  # type: ignore[misc]
    """A calibration for each node of a fleet, from a long table with a row for each sample, in order of time.

    Parameters
    ----------
    kind : "pooled" or "diffusion"
    node : the column of X that names each row's node, by name or position. By default it is the one called "node",
        and without such a column all rows are one node's. A node that was never seen gets the fleet's calibration.
    time : a column of X to sort the rows by. It is no feature.
    intercept, memory, curve, ranges : as in a network's spec. None is the kind's default.
    shared : for "diffusion", the names of the features that nodes share. By default all.
    options : any other fields of the spec, such as `links` or `step_size`.

    Attributes
    ----------
    nodes_ : the nodes, in the order of the rows of `coef_` (nodes, features) and `intercept_` (nodes,)
    features_ : the names of the columns of `coef_`
    model_ : the `Pooled` or `Diffusion` that learns
    """

    def __init__(
        self,
        kind: str = "pooled",
        *,
        node: Hashable = None,
        time: Hashable = None,
        intercept: bool = True,
        memory: float | None = None,
        curve: str = "auto",
        ranges: Mapping[str, Any] | None = None,
        shared: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.kind = kind
        self.node = node
        self.time = time
        self.intercept = intercept
        self.memory = memory
        self.curve = curve
        self.ranges = ranges
        self.shared = shared
        self.options = options

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn afresh. Rows with NaN in y or in a feature are passed over."""
        self.__dict__.pop("model_", None)
        if not self.partial_fit(X, y).model_.samples:
            raise ValueError("y contains NaN, or X does, in every row: there is nothing to learn from")
        return self

    def partial_fit(self, X: Any, y: ArrayLike) -> Self:
        """Go on learning from later rows. New nodes join."""
        first = not hasattr(self, "model_")
        if y is None:
            raise ValueError("FleetRegressor requires y to be passed, but the target y is None")
        d = column_or_1d(check_array(y, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y"), warn=True)
        (codes, names), times, x = self._columns(X, first)
        check_consistent_length(x, d)
        if first:
            if self.kind not in ("pooled", "diffusion"):
                raise ValueError(f"kind={self.kind!r}: it is 'pooled' or 'diffusion'; ConstrainedIva separates signals")
            shared = {"shared": "all" if self.shared is None else self.shared} if self.kind == "diffusion" else {}
            given = {"intercept": self.intercept, "memory": self.memory, "curve": self.curve, "ranges": self.ranges}
            fields = {name: value for name, value in given.items() if value is not None} | shared
            self._spec = {"kind": self.kind, "features": self.features_, **fields, **(self.options or {})}
            absent = pd.Index(parse_spec(self._spec).named_nodes(), dtype=object).difference(_keys(names))
            self.nodes_ = names.append(absent) if len(absent) else names
            self.model_ = self._new_model()
        elif len(joining := names[self._rows(names) < 0]):
            self.model_.add_nodes(len(joining))
            self.nodes_ = self.nodes_.append(joining)
        node = self._rows(names)[codes]
        if times is not None:
            order = np.lexsort((node, times))
            node, x, d = node[order], x[order], d[order]
        self._learn(node, x, d.astype(np.float64, copy=False))
        return self

    def _learn(self, node: Indices, x: Floats, d: Floats) -> None:
        """A round ends where a node comes up that is not later in `nodes_` than the one before."""
        starts = np.flatnonzero(np.concatenate([[True], node[1:] <= node[:-1], [True]]))
        step = max(1, PART_VALUES // x.shape[1])
        edges = np.unique(np.append(starts.searchsorted(np.arange(0, len(node), step)), len(starts) - 1))
        low, high = (layout := parse_spec(self._spec).layout()).low, layout.high
        most = np.diff(starts[edges]).max()
        by_column, by_row = np.empty((x.shape[1], most | 8)).T, np.empty((most, x.shape[1]))
        for first, stop in pairwise(edges):
            rows, count = slice(starts[first], starts[stop]), starts[stop] - starts[first]
            # Fetching whole columns first takes half as long as turning them on the way from memory.
            by_column[:count] = x[rows]
            by_row[:count] = by_column[:count]
            inputs, labels = by_row[:count], np.array(d[rows, None])
            if self.ranges or not max(inputs.max(), -inputs.min(), np.abs(labels).max()) <= LARGEST_VALUE:
                values = np.hstack([inputs, labels])
                labels[~((values >= low) & (values <= high)).all(axis=1)] = np.nan
            ticks = np.full(stop - first, NO_TICK)
            self.model_.advance(Rounds(starts[first : stop + 1] - rows.start, node[rows], inputs, labels, ticks))

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Calibrated values, and on request their standard deviations. NaN where no useful value can be given."""
        answers = self._answers(X)
        return (answers["value"], answers["std"]) if return_std else answers["value"]

    def quality(self, X: Any) -> Any:
        """What each prediction is worth: "ok", "extrapolated", "imputed", "suspect" or "invalid"."""
        return self._answers(X)["quality"]

    @property
    def coef_(self) -> Floats:
        check_is_fitted(self)
        weights: Floats = self.model_.weights
        return weights

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        intercepts: Floats = self.model_.intercepts
        return intercepts

    def _answers(self, X: Any) -> Arrays:
        check_is_fitted(self)
        (codes, names), _, x = self._columns(X, first=False)
        answers: Arrays = self.model_.predict(self._rows(names)[codes], x)
        return answers

    def _rows(self, names: Any) -> Indices:
        """Each node's place in `nodes_`, or -1."""
        rows: Indices = _keys(self.nodes_).get_indexer(_keys(names))
        return rows

    def _columns(self, X: Any, first: bool) -> tuple[tuple[Indices, Any], Any, Floats]:
        """The rows' nodes as codes and names, their times, and their features. Columns are matched by name."""
        node = "node" if self.node is None else self.node
        if not isinstance(X, pd.DataFrame):
            has_text = self.node is not None or self.time is not None
            X = pd.DataFrame(
                check_array(X, dtype=None if has_text else np.float64, ensure_all_finite=False), copy=False
            )
        elif levels := [name for name in (node, self.time) if name and name in X.index.names and name not in X]:
            X = X.reset_index(levels)
        if not first and set(X.columns) == set(getattr(self, "feature_names_in_", ())):
            X = X[self.feature_names_in_]
        validate_data(self, X, reset=first, skip_check_array=True)
        if first:
            self._node = _position(X, node if node in X else self.node, "node")
            self._time = _position(X, self.time, "time")
        features = [i for i in range(X.shape[1]) if i not in (self._node, self._time)]
        if first:
            self.features_ = [name if isinstance(name, str) else f"x{name}" for name in X.columns[features]]
        x = _numbers(X.iloc[:, features])
        times = None if self._time is None else pd.factorize(X.iloc[:, self._time], sort=True)[0]
        if self._node is None:
            return (np.zeros(len(x), np.int64), pd.Index(["all"])), times, x
        codes, names = pd.factorize(X.iloc[:, self._node])
        if codes.min() < 0:
            raise ValueError(f"row {codes.argmin()} of X has no node")
        same, _ = pd.factorize(_keys(names))
        return (same[codes], pd.Index(list(names[np.unique(same, return_index=True)[1]]))), times, x

    def _new_model(self) -> Estimator:
        spec, names = parse_spec(self._spec), list(_keys(self.nodes_))
        construct: Any = spec.estimator_class()
        model: Estimator = construct(nodes=len(names), **spec.options(names))
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _keys(names: Any) -> Any:
    """7, 7.0 and "7" are one node: a column's type changes with what else was in its file."""
    return pd.Index([str(int(name) if isinstance(name, float) and name.is_integer() else name) for name in names])


def _numbers(features: Any) -> Floats:
    if times := [name for name, dtype in features.dtypes.items() if dtype.kind == "M"]:
        raise ValueError(f"column {times[0]!r} of X holds times; leave it out, or name it with time=")
    try:
        x: Floats = check_array(features, dtype=np.float64, ensure_all_finite=False, input_name="X")
    except ValueError as error:
        if text := [name for name, dtype in features.dtypes.items() if dtype.kind == "O"]:
            raise ValueError(f"{error}. X has text in {text}; leave that out, or name it with node= or time=") from None
        raise
    return x


def _position(table: Any, column: Hashable, role: str) -> int | None:
    if column is None:
        return None
    if column in table.columns:
        return int(table.columns.get_loc(column))
    if isinstance(column, int) and -table.shape[1] <= column < table.shape[1]:
        return int(column % table.shape[1])
    raise ValueError(f"{role}={column!r} is not a column of X, which has {', '.join(map(str, table.columns))}")
