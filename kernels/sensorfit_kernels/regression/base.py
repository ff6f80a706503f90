"""The base of the estimators that calibrate: d = v + curve(v, x) + noise, with a line v = xᵀw + b at each node.

A kind learns the lines. All else is here, once: health, screening, the curve and its seasons, the warm start, changes,
intervals and the holdout error.
"""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensorfit_kernels.estimator import (
    INVALID,
    LARGEST_VALUE,
    NO_TICK,
    QUALITIES,
    Arrays,
    Estimates,
    Estimator,
    Floats,
    Indices,
    Rounds,
)
from sensorfit_kernels.regression import dense, intervals, report, storage
from sensorfit_kernels.regression.curve import PRESENT, straightened
from sensorfit_kernels.regression.fleet import Fleet
from sensorfit_kernels.regression.health import Health
from sensorfit_kernels.regression.kept import Rows, Scales
from sensorfit_kernels.regression.msd import Deviation
from sensorfit_kernels.regression.options import Options, Ranges
from sensorfit_kernels.regression.schedule import attend
from sensorfit_kernels.regression.screening import note_ticks
from sensorfit_kernels.regression.state import Records, Screening

Codes = NDArray[np.uint8]

_NO_OUTPUTS = np.empty((3, 0))
_WORDS = np.array(QUALITIES)
_CACHED_VALUES = 2**18


class Regression(Estimator):
    """`plain` leaves the lines to the kind alone: no curve, no warm start, and a sample counts whole or not at all."""

    def __init__(
        self,
        nodes: int,
        features: int,
        *,
        intercept: bool = True,
        memory: float = 1000,
        frozen: bool = False,
        feature_names: Sequence[str] | None = None,
        ranges: Ranges | None = None,
        curve: str = "auto",
        plain: bool = False,
    ) -> None:
        if nodes < 0 or features < 1:
            raise ValueError(f"need 0 or more nodes and 1 or more features, not {nodes} and {features}")
        self.nodes, self.features, self.intercept = nodes, features, intercept
        self.memory, self.frozen, self.plain = memory, frozen, plain
        self._options = Options.of(features, feature_names, ranges, curve)
        self._columns = None if feature_names is None else tuple(feature_names)
        self.health = Health(nodes, self.feature_names, self._options.low[:-1], self._options.high[:-1])
        self._fleet, self._msd = Fleet(nodes, features), Deviation(nodes, features, intercept)
        self._configure()

    @abstractmethod
    def _learn(self, rounds: Rounds, verdict: Codes, first: int, out: Floats) -> int:
        """Take rounds from `first` through `screen` and the kind's update until `is_due`, and return the stop."""

    @abstractmethod
    def _evaluate(self, node: Indices, x: Floats) -> tuple[Floats, Floats]:
        """Each row's line, and its variance over the node's noise. Node -1, like one without labels, borrows a line."""

    @abstractmethod
    def _lines(self, node: Indices) -> Floats:
        """A new array of rows [w, intercept]."""

    @abstractmethod
    def _start(self, node: Indices, rows: Rows) -> None:
        """Forget what these nodes learnt, and fit them to the rows: the warm start, and the answer to a change."""

    @abstractmethod
    def _refresh(self, rows: Rows) -> None:
        """Called at each refit, with new `scales` and the kept sample."""

    @abstractmethod
    def _seed(self, node: Indices, lines: Floats) -> None:
        """Forget what these nodes learnt, and go on from these lines."""

    @abstractmethod
    def expected_msd(self, node: Indices) -> Floats:
        """Each node's ‖w − w*‖², by the kind's own account."""

    @abstractmethod
    def _describe(self, node: Indices) -> Estimates:
        """The kind's own fields. A `status` other than "ok" overrides screening's, with its `detail`."""

    @abstractmethod
    def _add_nodes(self, count: int) -> None:
        """`add_nodes`, while `nodes` is still the old count."""

    @abstractmethod
    def _reconfigure(self, rows: Indices, columns: Indices, options: Mapping[str, Any]) -> None:
        """`reconfigure`, while the base is as it was. Feature i continues old column `columns[i]`; -1 is new."""

    @abstractmethod
    def _kind_model(self) -> Arrays: ...

    @abstractmethod
    def _kind_working(self) -> Arrays: ...

    @abstractmethod
    def _kind_restore(self, model: Arrays, working: Arrays | None) -> None:
        """Called once the base is restored."""

    @property
    def rounds(self) -> int:  # type: ignore[override]
        return int(self._fleet.record["rounds"])

    @property
    def samples(self) -> int:  # type: ignore[override]
        return int(self._fleet.record["seen"])

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._options.names

    @property
    def scales(self) -> Scales:
        return self._fleet.scales

    @property
    def _screening(self) -> Screening:
        return self._fleet.screening

    @property
    def _records(self) -> Records:
        return self._fleet.screening.nodes

    def sound(self) -> NDArray[np.bool_]:
        """Which nodes others may learn from."""
        return np.asarray((self._records["doubted"] == 0) & (self._records["noisy"] == 0))

    def coefficients(self, node: ArrayLike) -> Floats:
        """Rows of w and then the intercept (0 without one): each node's best straight line over the usual range."""
        lines = self._offset_lines(self._rows(node))
        if self._fleet.record["curved"]:
            lines = straightened(self._screening.curves[PRESENT], lines)
        return np.fmin(np.fmax(lines, -1e150, out=lines), 1e150, out=lines)

    def _offset_lines(self, node: Indices) -> Floats:
        lines = self._lines(node)
        if self._fleet.record["carry"]:
            lines[node >= 0, -1] += intervals.offsets(self._fleet.record, self._records[node[node >= 0]])
        return lines

    @property
    def weights(self) -> Floats:
        """(nodes, features), in the user's units."""
        return self.coefficients(np.arange(self.nodes))[:, :-1]

    @property
    def intercepts(self) -> Floats:
        """(nodes,), zero without an intercept."""
        return self.coefficients(np.arange(self.nodes))[:, -1]

    @property
    def mse(self) -> float:
        """The running squared error of predictions made just before learning; NaN until there is one."""
        return report.network_figures(self._fleet, self.health.troubled())["mse"]

    def update(self, d: ArrayLike, x: ArrayLike) -> None:
        """Learn from d (rounds, nodes) and x (rounds, nodes, features). NaN in d: no sample from that node.

        One round may come alone, and its x may then be a DataFrame, whose columns are matched by name.
        Raises ValueError for wrong shapes and for unusable values, and then has learnt nothing.
        """
        columns = self._columns or dense.names_of(x)
        d, x = dense.as_dense(d, dense.by_name(x, columns), self.nodes, self.features)
        # Going back to a copy of the state is cheaper than a first pass over x, once x is much the larger.
        before = None
        if not self.frozen and x.nbytes > 2**22:
            state = self.state()
            if x.nbytes > 8 * sum(each.nbytes for each in state.values()):
                before = {name: array.copy() for name, array in state.items()}
        if before is None or max(np.fmax.reduce(d, axis=None), -np.fmin.reduce(d, axis=None)) > LARGEST_VALUE:
            dense.check_values(d, x)
        for rounds in dense.dense_parts(d, x):
            verdict = self.health.screen(rounds, strict=not self.plain)
            if before is not None and verdict.max() == INVALID and dense.is_unusable(rounds.d, rounds.x):
                self.load(before)
                dense.check_values(d, x)
            if not self.frozen:
                self._take(rounds, verdict, _NO_OUTPUTS)
        self._columns = columns

    def advance(self, rounds: Rounds, outputs: bool = False) -> Arrays:
        verdict = self.health.screen(rounds, strict=not self.plain)
        if self.frozen:
            result = self._calibrate(rounds.node, rounds.x) if outputs else {}
        else:
            out = np.zeros((3, len(verdict))) if outputs else _NO_OUTPUTS
            out[:2] = np.nan
            self._take(rounds, verdict, out)
            note_ticks(self._fleet.arrays["tick"], rounds.starts, rounds.node, rounds.d, rounds.tick)
            result = self._outputs(out) if outputs else {}
        if outputs and verdict.any():
            np.maximum(result["quality"], verdict, out=result["quality"])
            result["value"][verdict == INVALID] = result["std"][verdict == INVALID] = np.nan
        return result

    def _take(self, rounds: Rounds, verdict: Codes, out: Floats) -> None:
        first, record = 0, self._fleet.record
        while first < len(rounds.tick):
            stop = self._msd.watch(rounds, verdict, first)
            watched = rounds if stop == len(rounds.tick) else rounds.part(0, stop)
            while first < stop:
                first = self._learn(watched, verdict, first, out)
                if record["seen"] >= record["due"]:
                    attend(self._fleet, self)
            self._msd.review(self)

    def _outputs(self, out: Floats) -> Arrays:
        if self._options.bounds_labels:
            out[0].clip(self._options.low[-1], self._options.high[-1], out=out[0])
        return {"value": out[0], "std": out[1], "quality": out[2].astype(np.uint8)}

    def _calibrate(self, node: Indices, x: Floats) -> Arrays:
        out = np.empty((3, len(node)))
        intervals.calibrate_all(self._screening, out, node, x, *self._evaluate(node, x))
        return self._outputs(out)

    def _answer(self, node: Indices, x: Floats, tick: Indices | None) -> Arrays:
        step, parts, s = max(_CACHED_VALUES // self.features, 1), [], self._screening
        for first in range(0, len(node) or 1, step):
            rows = slice(first, first + step)
            ticks = None if tick is None else tick[rows]
            parts.append(part := self.health.answer(node[rows], x[rows], ticks, self._calibrate, self.coefficients))
            intervals.widen(s.nodes, s.fleet, self._fleet.arrays["answered"], node[rows], part["std"], tick is not None)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]

    def predict(self, node: ArrayLike, x: ArrayLike) -> Arrays:
        """`value`, `std` and `quality` for each row of x, in which NaN is a missing feature. Nothing changes."""
        result = self._answer(*self._checked_samples(node, x), None)
        return result | {"quality": _WORDS[result["quality"]]}

    def answer(self, node: ArrayLike, x: ArrayLike, tick: ArrayLike) -> Arrays:
        (rows, inputs), ticks = self._checked_samples(node, x, least=0), dense.for_kernels(tick, np.int64)
        if ticks.shape != rows.shape:
            raise ValueError(f"tick has shape {ticks.shape}, expected {rows.shape}: one for each reading")
        return self._answer(rows, inputs, ticks)

    def read(self, node: ArrayLike, x: ArrayLike, tick: ArrayLike | None = None) -> Arrays:
        """As `predict`, for readings that count towards their nodes' health."""
        result = self.answer(node, x, np.full(np.shape(node), NO_TICK) if tick is None else tick)
        return result | {"quality": _WORDS[result["quality"]]}

    def _rows(self, node: ArrayLike, least: int = -1) -> Indices:
        """Rows as kernels take them. They check no bounds."""
        rows = dense.for_kernels(node, np.int64)
        if rows.ndim != 1 or (len(rows) and not least <= rows[rows.argmin()] <= rows[rows.argmax()] < self.nodes):
            stranger = ", or -1 for a node that has not joined" if least else ""
            raise ValueError(f"node must be a list of rows below {self.nodes}{stranger}")
        return rows

    def _checked_samples(self, node: ArrayLike, x: ArrayLike, least: int = -1) -> tuple[Indices, Floats]:
        rows, inputs = self._rows(node, least), dense.for_kernels(dense.by_name(x, self._columns), np.float64)
        if inputs.shape != (len(rows), self.features):
            raise ValueError(f"x has shape {inputs.shape}, expected {(len(rows), self.features)}: (samples, features)")
        return rows, inputs

    def seed(self, node: ArrayLike, w: ArrayLike, intercept: ArrayLike = 0.0) -> None:
        """Start a node, or several, again from known coefficients. Labels then move it as usual."""
        rows, lines = self._rows(np.atleast_1d(node), least=0), np.empty((np.size(node), self.features + 1))
        if np.shape(w)[-1:] != (self.features,):
            raise ValueError(f"w has shape {np.shape(w)}, expected {self.features} values for each node")
        lines[:, :-1], lines[:, -1] = dense.for_kernels(w, np.float64), dense.for_kernels(intercept, np.float64)
        if not (np.abs(lines) <= LARGEST_VALUE).all() or (lines[:, -1].any() and not self.intercept):
            raise ValueError("w and intercept must be finite, and the intercept 0 in a network without one")
        self._msd.unit_excess = None
        self._seed(rows, self._fleet.seed(rows, lines))

    def set_clock(self, milliseconds: int) -> None:
        self.health.set_clock(milliseconds)

    def next_silence(self) -> int | None:
        return self.health.next_silence()

    def count_rejected(self, node: Indices, column: Indices) -> None:
        self.health.count_rejected(node, column)

    def inherit_health(self, live: Self) -> None:
        self.health.inherit(live.health)
        self._fleet.arrays["answered"][:] = live._fleet.arrays["answered"]
        intervals.recount(self._fleet.arrays["answered"], self._records["samples"] - live._records["samples"])

    def estimated_msd(self, node: Indices) -> Floats:
        """Each of these nodes' ‖w − w*‖², estimated without the truth; NaN until it can be given."""
        return self._msd.nodes(self, node)

    def measures(self, truth: Floats | None) -> dict[str, float]:
        figures = report.network_figures(self._fleet, self.health.troubled())
        if truth is None:
            return {"msd": self._msd.network(self), **figures}
        known = np.flatnonzero(~np.isnan(truth[:, 0]))
        error = self.coefficients(known)[:, :-1] - truth[known]
        return {"msd": float(np.einsum("ki,ki->", error, error) / len(known)) if len(known) else np.nan, **figures}

    def estimates(self, node: Indices) -> Estimates:
        own, coefficients = self._describe(node), self.coefficients(node)
        network = report.network_fields(self._fleet, self.feature_names, self.health.troubled())
        nodes = {"w": coefficients[:, :-1], "intercept": coefficients[:, -1], "msd": self.estimated_msd(node)}
        nodes |= own.nodes | report.node_fields(self._fleet, node, self.health.report(node), own.nodes)
        if network["curve"] is not None:
            nodes["line"] = self._offset_lines(node)
        return Estimates(own.network | network, nodes, own.links)

    def add_nodes(self, count: int) -> None:
        self._add_nodes(count)
        self.health.add_nodes(count)
        self._msd.add_nodes(count)
        self._fleet.arrays.add(count)
        self._fleet.make_room()
        self.nodes += count

    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        features, names = options["features"], options.get("feature_names")
        if options.get("intercept", True) != self.intercept or (names is None and features != self.features):
            raise ValueError("intercept cannot change, nor features without feature_names; make a new estimator")
        new = Options.of(features, names or self.feature_names, options.get("ranges"), options.get("curve", "auto"))
        places = {name: i for i, name in enumerate(self.feature_names)}
        columns = np.array([places.get(name, -1) for name in new.names])
        self._reconfigure(rows, columns, options)
        self.health.rearrange(rows, new.names, new.low[:-1], new.high[:-1])
        self._fleet, self._msd = storage.rearranged(self._fleet, rows, columns), self._msd.rearranged(rows, columns)
        self.nodes, self.features, self._options = len(rows), features, new
        self._columns = self._columns if names is None else new.names
        self.frozen = options.get("frozen", False)
        self._configure()

    def _configure(self) -> None:
        self._fleet.configure(plain=self.plain, may_curve=self.intercept and self._options.curve == "auto")

    def _model(self) -> Arrays:
        health = {f"health.{name}": array for name, array in self.health.state().items()}
        columns = np.frombuffer(json.dumps(self._columns).encode(), np.uint8)
        return self._kind_model() | storage.model(self._fleet) | health | {"fleet.columns": columns}

    def _working(self) -> Arrays:
        return self._kind_working() | storage.working(self._fleet) | self._msd.state()

    def _restore(self, model: Arrays, working: Arrays | None) -> None:
        self._fleet = storage.restored(self.nodes, self.features, model, working)
        self._configure()
        if health := {name.removeprefix("health."): model[name] for name in model if name.startswith("health.")}:
            self.health.load(health)
        if self._columns is None and "fleet.columns" in model:
            self._columns = tuple(json.loads(model["fleet.columns"].tobytes()) or ()) or None
        self._msd = Deviation(self.nodes, self.features, self.intercept)
        if working is not None:
            self._msd.load(working)
        self._kind_restore(model, working)
