"""The `Pooled` estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays, Estimates, Floats, Indices, Rounds
from sensorfit_kernels.jit.vectors import aligned_zeros
from sensorfit_kernels.pooled import reading
from sensorfit_kernels.pooled.learn import learn
from sensorfit_kernels.pooled.opening import OPENING_SAMPLES, as_rows, rebuild
from sensorfit_kernels.pooled.prior import shared_directions
from sensorfit_kernels.pooled.refit import WORK_MATRICES, refit
from sensorfit_kernels.pooled.refresh import refresh
from sensorfit_kernels.pooled.status import describe
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    ESTIMATE,
    INVERSE_SCALE,
    LIVE,
    ORIGIN,
    RESOLUTION,
    Fleet,
    Nodes,
    matrices,
)
from sensorfit_kernels.regression.figures import Figure
from sensorfit_kernels.regression.model import Regression
from sensorfit_kernels.regression.probe import Response

DEFAULT_MEMORY = 1000
LEAST_MEMORY = 10

_TILE_ROUNDS = 16
_CACHED_BYTES = 2**18
_FIRST = np.zeros(1, np.int64)
_NO_VALUES = np.zeros(0)


def _checked(memory: float) -> float:
    if not LEAST_MEMORY <= memory <= 1e15:
        raise ValueError(f"memory is {memory}, but must be from {LEAST_MEMORY} to 1e15 samples")
    return memory


class Pooled(Regression):
    """A linear regression per node, in which nodes borrow from each other as far as they prove to be alike.

    Each node's weights and intercept are taken to be drawn from one normal distribution, which is learnt from the
    fleet (empirical Bayes; Laird and Ware, "Random-effects models for longitudinal data", 1982). It needs no graph,
    basis or step size, and the units and offsets of the features do not matter.

    `memory` is about how many samples each node remembers, and a `frozen` model learns nothing.

    >>> x = np.random.default_rng(0).normal(size=(50, 3, 2))
    >>> model = Pooled(nodes=3, features=2)
    >>> model.update(x @ [2.0, -1.0] + [4.0, 5.0, 6.0], x)
    >>> model.weights[0].round(3).tolist(), model.intercepts.round(3).tolist()
    ([2.0, -1.0], [4.0, 5.0, 6.0])
    """

    kind = "pooled"

    def __init__(
        self, nodes: int, features: int, *, intercept: bool = True, memory: float = DEFAULT_MEMORY, frozen: bool = False
    ) -> None:
        super().__init__(nodes, features, intercept=intercept, frozen=frozen)
        self._room = self._nodes = Nodes.empty(nodes, features)
        self._fleet = Fleet.empty(features, intercept, _checked(memory))
        self._newcomer = Nodes.empty(1, features)
        self._opening = np.zeros((0, features + 2))
        self._scores = np.zeros((_TILE_ROUNDS, 2))
        self._work = matrices(WORK_MATRICES + 1, features + 2, features)

    @classmethod
    def warm_up(cls) -> None:
        model, x = cls(nodes=2, features=1), np.random.default_rng(0).normal(size=(OPENING_SAMPLES, 2, 1))
        model.update(x[:, :, 0], x)
        model.predict(_FIRST, x[0, :1])
        model.estimates(_FIRST)

    def _learn(self, rounds: Rounds, outputs: bool) -> Arrays:
        labels, first = rounds.d.reshape(-1), 0
        values = np.full(len(labels), np.nan) if outputs else _NO_VALUES
        scores = self._scores if self._nodes.grams.nbytes > _CACHED_BYTES else self._scores[:1]
        while first < len(rounds.tick):
            opening = self._fleet.records["opening"][0]
            stop = learn(
                self._nodes,
                self._fleet,
                self._work,
                scores,
                rounds.starts,
                rounds.node,
                rounds.x,
                labels,
                first,
                values,
            )
            if opening:
                part = rounds.part(first, stop if stop > 0 else len(rounds.tick))
                self._opening = np.concatenate((self._opening, as_rows(part)))
            if stop < 0:
                break
            self._refresh()
            first = stop
        return {"value": values} if outputs else {}

    def _refresh(self) -> None:
        record = self._fleet.records[0]
        opening = bool(record["opening"])
        if opening:
            rebuild(self._opening, self._nodes, bool(self.intercept))
        refresh(self._nodes, self._fleet, self._work, afresh=opening)
        if len(self._opening) >= OPENING_SAMPLES:
            record["opening"], self._opening = False, self._opening[:0].copy()
        self._newcomer.vectors[0, ORIGIN] = self._fleet.vectors[CENTRE]
        refit(_FIRST, self._newcomer, self._fleet, self._work)

    def coefficients(self, node: Indices) -> Floats:
        result = np.empty((len(node), self.features + 1))
        reading.coefficients(self._rows(node), self._nodes, self._newcomer, result)
        return result

    def predict(self, node: Indices, x: Floats) -> Arrays:
        node, x = self._checked_samples(node, x)
        result = np.empty((2, len(node)))
        reading.predict(node, x, self._nodes, self._newcomer, aligned_zeros(2, self.features + 2), result)
        if not self._fleet.records["active"][0]:
            result[1] = np.nan
        return {"value": result[0], "std": result[1]}

    def _expected_msd(self, node: Indices) -> Floats:
        result = np.full(len(node), np.nan)
        if np.count_nonzero(self._fleet.vectors[LIVE, 1 : self.features + 1]):  # until x varies, nothing tells of w
            reading.posterior_msd(self._rows(node), self._nodes, self._newcomer, result)
        return result

    def response(self, node: Indices) -> Response:
        """As if all were borrowed, so that the probe errs low: it is only here to notice what the posterior misses."""
        expected = self._expected_msd(node)
        # The probe, too, discounts nodes that are far noisier than most.
        usual = np.minimum(expected, 10 * np.sort(expected)[(len(node) - 1) // 2])
        msd, memory = float(np.fmax(usual.mean(), 0.0)), float(self._fleet.records["memory"][0])
        return Response(None, np.ones(len(node)), np.zeros(len(node)), msd, memory)

    def _unexpected_msd(self, probed: Figure) -> float:
        """What the probe finds beyond the posterior's MSD at the time, as when the truth has moved."""
        excess = probed.value - probed.floor if probed.value > 2 * probed.error else 0.0
        return max(excess, 0.0) + self._probe.lag

    def estimated_msd(self, node: Indices) -> Floats:
        probed, share = self._probe.node_msd(self)
        return self._expected_msd(node) + self._unexpected_msd(probed) * share[node]

    def _estimated_network_msd(self) -> float:
        if not self.nodes:
            return np.nan
        expected = float(self._expected_msd(np.arange(self.nodes)).mean())
        return expected + self._unexpected_msd(self._probe.network_msd(self))

    @property
    def mse(self) -> float:
        record = self._fleet.records[0]
        return float(record["mse"]) if record["scored"] else np.nan

    @property
    def shared_basis(self) -> Floats | None:
        """Orthonormal columns that span the part of w which the nodes share; None until there are nodes to compare."""
        if self._fleet.records["informed"][0] < 1.5:
            return None
        live = np.flatnonzero(self._fleet.vectors[LIVE, 1 : self.features + 1])
        if not len(live):
            return None
        block = np.ix_(live + 1, live + 1)
        directions = shared_directions(self._fleet.matrices[ESTIMATE][block], self._fleet.matrices[RESOLUTION][block])
        basis = np.zeros((self.features, directions.shape[1]))
        basis[live] = np.linalg.qr(directions / self._fleet.vectors[INVERSE_SCALE, live + 1, None])[0]
        return basis

    def estimates(self, node: Indices) -> Estimates:
        records, coefficients, basis = self._nodes.records[node], self.coefficients(node), self.shared_basis
        status, detail = describe(records)
        return Estimates(
            network={"shared": None if basis is None else {"basis": basis} if basis.size else []},
            nodes={
                "w": coefficients[:, :-1],
                "intercept": coefficients[:, -1],
                "samples": records["samples"],
                "skipped": records["ignored"],
                "status": status,
                "detail": detail,
                "mse": np.where(records["scored"], records["mse"], np.nan),
                "msd": self.estimated_msd(node),
            },
        )

    def _add_nodes(self, count: int) -> None:
        wanted = self.nodes + count
        if wanted > len(self._room.records):
            self._room = Nodes.empty(max(wanted, self.nodes * 3 // 2), self.features)
            for new, old in zip(self._room, self._nodes, strict=True):
                new[: self.nodes] = old
        self._nodes = Nodes(*(table[:wanted] for table in self._room))

    def _reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        record = self._fleet.records[0]
        record["memory"] = _checked(options.get("memory", DEFAULT_MEMORY))
        kept, moved = np.flatnonzero(rows >= 0), Nodes.empty(len(rows), self.features)
        for new, old in zip(moved, self._nodes, strict=True):
            new[kept] = old[rows[kept]]
        self._room = self._nodes = moved
        new_row = np.full(self.nodes, -1)
        new_row[rows[kept]] = kept
        self._opening[:, 0] = new_row[self._opening[:, 0].astype(np.int64)]
        self._opening = self._opening[self._opening[:, 0] >= 0]

    def _state(self) -> Arrays:
        state = {"opening": self._opening}
        for group, tables in (("nodes", self._nodes), ("fleet", self._fleet), ("newcomer", self._newcomer)):
            for name, table in zip(tables._fields, tables, strict=True):
                state[f"{group}.{name}"] = table.view(np.int64) if table.dtype.names else table
        return state

    def _load(self, state: Arrays) -> None:
        self._opening = state["opening"]
        # Copied into place, since the tables are aligned for speed and the given arrays may not be.
        for name, table in self._state().items():
            if name != "opening":
                table[:] = state[name]
