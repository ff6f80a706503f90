"""Every node's posterior and the fleet's prior: all that `Pooled` does to them between samples."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros, padded
from sensorfit_kernels.pooled import rls
from sensorfit_kernels.pooled.prior import fit_prior, shared_directions
from sensorfit_kernels.pooled.state import (
    CENTRE,
    FLEET,
    INVERSE,
    LABEL,
    MEAN,
    NEWCOMER,
    PRECISION,
    SCALE,
    Tables,
    node_arrays,
)
from sensorfit_kernels.regression.arrays import as_matrix, checked
from sensorfit_kernels.regression.kept import Rows, Scales

_PINNED = 1e20  # the prior precision of the slope of a feature that has never varied
_LEAST_WAIT = 4096  # samples
_CHUNK_VALUES = 2**18
_DURABLE = ("weight", "squares", "pending", "seeded")


class Posteriors:
    def __init__(self, nodes: int, features: int, intercept: bool, memory: float) -> None:
        self.features, self.intercept = features, intercept
        size, self._arrays = features + 1, node_arrays(nodes, features)
        matrices = aligned_zeros(4 * (size + 1), size + 1).reshape(4, size + 1, padded(size + 1))
        self._shared = np.zeros(1, FLEET), aligned_zeros(5, size + 1), matrices
        self._gather()
        self.record["memory"], self.record["noise"], self.record["inflation"] = memory, 1, 1
        self.record["due"] = 2.0**62
        self._estimate = np.zeros((2, size, size))  # Σ and the resolution
        self._basis: tuple[object, Floats | None] = None, None  # what `shared_basis` was last found from, and that
        self._set_frame(np.zeros(size), np.ones(size))
        self._set_precision(np.eye(size))

    @property
    def record(self) -> Any:
        return self.tables.fleet[0]

    def _gather(self) -> None:
        own = self._arrays
        self.tables = Tables(own["records"], own["grams"], own["inverses"], own["w"], own["seeds"], *self._shared)

    def add_nodes(self, count: int) -> None:
        self._arrays.add(count)
        self._gather()

    def move_nodes(self, rows: Indices) -> None:
        self._arrays.move(rows)
        self._gather()

    def published(self, node: Indices) -> tuple[Floats, Floats]:
        """Rows of w and then the intercept, in the user's units, and their variances."""
        lines, variances = np.empty((len(node), self.features + 1)), np.empty((len(node), self.features + 1))
        rls.publish(self.tables, node, lines, variances)
        return lines, variances

    def _set_frame(self, centre: Floats, scale: Floats) -> None:
        """Of the features and then the target. The column between them comes out as 1, or as 0 without an intercept."""
        frame, features = self.tables.frame, len(centre) - 1
        frame[CENTRE, :features], frame[SCALE, :features] = centre[:-1], scale[:-1]
        frame[CENTRE, features : features + 2], frame[SCALE, features : features + 2] = (-1, centre[-1]), (1, scale[-1])
        frame[INVERSE, :features], frame[INVERSE, features] = 1 / scale[:-1], self.intercept
        frame[LABEL, features + 1] = 1

    def _frame(self) -> Floats:
        return np.delete(self.tables.frame[[CENTRE, SCALE], : self.features + 2], -2, axis=1)

    def _set_precision(self, precision: Floats) -> None:
        matrices, size = self.tables.matrices, len(precision)
        matrices[PRECISION, :size, :size] = precision
        spread = max(self.record["noise"], 1e-13) * self.record["inflation"]
        matrices[NEWCOMER, :size, :size] = np.linalg.inv(precision) / spread

    def _grams(self, node: Indices) -> Floats:
        lower = np.tril(self.tables.grams[node, :, : self.features + 2])
        return np.asarray(lower + np.tril(lower, -1).transpose(0, 2, 1))

    def reframe(self, scales: Scales) -> None:
        """Move all that is known to the frame of the present scales."""
        (centre, spread), (old_centre, old_scale), t, size = scales, self._frame(), self.tables, self.features + 1
        if self.intercept:
            scale = np.where(spread > 0, spread, np.abs(centre) + 1)
        else:
            centre, scale = 0 * centre, np.hypot(centre, spread)
            scale[scale < 1e-100] = 1
        stretch, shift = old_scale / scale, (old_centre - centre) / scale
        if (np.abs(np.log(stretch)) < 0.5).all() and (np.abs(shift) < 0.5).all():
            return
        move = np.diag(np.insert(stretch, -1, 1))  # z ← move z
        move[np.delete(np.arange(size + 1), -2), -2] = shift
        active, step = np.flatnonzero(t.nodes["weight"] + t.nodes["pending"]), max(_CHUNK_VALUES // size**2, 1)
        for first in range(0, len(active), step):
            node = active[first : first + step]
            grams = move @ self._grams(node) @ move.T
            t.grams[node, :, : size + 1] = np.where(np.abs(grams).max(axis=(1, 2), keepdims=True) < 1e120, grams, 0)
        t.nodes["residual"] = np.fmin(t.nodes["residual"] * stretch[-1] ** 2, 1e120)
        self._set_frame(centre, scale)
        self.record["noise"], self._estimate[:], t.frame[MEAN] = 1, 0, 0
        self._set_precision(np.eye(size))

    def start(self, node: Indices, rows: Rows, scales: Scales) -> None:
        t = self.tables
        used = node[(t.nodes["due"][node] > 0) | (t.nodes["weight"][node] > 0)]
        t.nodes[used], t.grams[used] = 0, 0
        self.reframe(scales)
        rls.accumulate(t, *rows)
        rls.solve(t, node[t.nodes["pending"][node] > 0])

    def seed(self, node: Indices, lines: Floats) -> None:
        t = self.tables
        t.nodes[node], t.grams[node], t.seeds[node] = 0, 0, lines
        t.nodes["seeded"][node] = True
        rls.solve(t, node)

    def fit_prior(self, sound: NDArray[np.bool_], live: Indices, samples: int) -> None:
        """Fit the prior to the nodes, or to a sample of many, and then every node to the prior."""
        t, record, size = self.tables, self.record, self.features + 1
        active = np.flatnonzero(t.nodes["weight"] + t.nodes["pending"] > 1e-3)
        members = active[sound[active] & (t.nodes["apart"][active] == 0)]
        members = members if 2 * len(members) > len(active) else active  # or it is the prior that is wrong
        enough = min(max(128, 200_000 // size**3), 512, max(2**21 // size**2, 8))
        if len(members) > enough:
            members = np.sort(np.random.default_rng(samples).choice(members, enough, replace=False))
        if len(members) and len(live):
            rls.solve(t, members)
            with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):  # then the last prior stays
                self._adopt_prior(members, live)
        rls.solve(t, np.flatnonzero(t.nodes["due"] + t.nodes["weight"] + t.nodes["pending"]))
        early = len(active) >= 10 and size <= 32 and samples < 500 * len(active)
        # A stale prior would hold back a change in what the nodes share.
        wait = max(record["memory"] * len(active) / 2, _LEAST_WAIT)
        record["due"] = samples + (min(samples * (0.5 if len(active) < 500 else 1), wait) if early else wait)

    def _adopt_prior(self, members: Indices, live: Indices) -> None:
        t, record, size, block = self.tables, self.record, self.features + 1, np.ix_(live, live)
        nodes, columns = t.nodes[members], np.append(live, size)
        grams = self._grams(members)[:, columns[:, None], columns]
        telling = nodes[nodes["freedom"] >= 1]
        freedom, left = telling["freedom"].sum(), 0.0
        if len(telling):
            most = (4 + 20 * len(telling) / freedom) * np.sort(telling["residual"] / telling["freedom"])[
                (len(telling) - 1) // 2
            ]
            left = np.minimum(telling["residual"], most * telling["freedom"]).sum()
        start = self._estimate[0][block] if self._estimate[0].diagonal()[live].all() else None
        informed = (nodes["weight"] / (nodes["weight"] + size / 2)).sum()
        # While nodes have too few samples to show their noise, it comes from how well the prior explains them.
        noise = record["noise"]
        for _ in range(1 if freedom >= 10 else 2):
            noise = max(left / freedom if freedom >= 10 else (left + noise) / (freedom + 1), 1e-13)
            borrowed = rls.NOISE_PRIOR * record["inflation"]
            spread = (nodes["residual"] + borrowed * noise) / (nodes["freedom"] + borrowed) * nodes["inflation"]
            prior = fit_prior(
                grams, spread, nodes["weight"], informed, start, 2 + 2 * (start is None and len(members) >= 10)
            )
            start = prior.estimate
            if freedom < 10:
                noise = min(prior.noise, noise)
        precision = np.diag(np.full(size, _PINNED))
        precision[block] = np.linalg.inv(prior.covariance)
        if all(np.abs(part).max() < 1e90 for part in (precision, *prior[:-1], np.float64(noise))):
            record["noise"], record["informed"] = noise, informed
            self._set_precision((precision + precision.T) / 2)
            t.frame[MEAN], self._estimate[:] = 0, 0
            t.frame[MEAN, live], self._estimate[0][block], self._estimate[1][block] = (
                prior.mean,
                start,
                prior.resolution,
            )

    def shared_basis(self) -> Floats | None:
        source = self.record["informed"], self._estimate.tobytes(), self.tables.frame[SCALE].tobytes()
        if source != self._basis[0]:
            self._basis = source, self._find_basis()
        return None if self._basis[1] is None else self._basis[1].copy()

    def _find_basis(self) -> Floats | None:
        live = np.flatnonzero(self._estimate[1].diagonal()[:-1])
        if self.record["informed"] < 1.5 or not len(live):
            return None
        directions = shared_directions(*self._estimate[:, live[:, None], live])
        basis = np.zeros((self.features, directions.shape[1]))
        basis[live] = np.linalg.qr(directions * self.tables.frame[SCALE, live, None])[0]
        return basis

    def with_features(self, columns: Indices) -> "Posteriors":
        """Dropping a column of the Gram matrices is exact. With a new feature, each node goes on from its line."""
        old, everyone, size = self.tables, np.arange(len(self.tables.nodes)), len(columns) + 1
        source = np.append(columns, self.features)
        known, (centre, scale), lines = source >= 0, self._frame(), self.published(everyone)[0]
        lines[:, -1] += np.delete(lines[:, :-1] * centre[:-1], columns[columns >= 0], axis=1).sum(axis=1)
        new = Posteriors(len(everyone), len(columns), self.intercept, self.record["memory"])
        t, kept, used = new.tables, np.append(source, self.features + 1), np.flatnonzero(old.nodes["due"])
        new._set_frame(centre[source] * known, np.where(known, scale[source], 1))
        t.frame[MEAN, :size], new.record["noise"] = old.frame[MEAN, source] * known, self.record["noise"]
        new._set_precision(np.diag(np.where(known, 1, _PINNED)))
        if known.all():
            t.grams[:, :, : size + 1], t.nodes[:] = self._grams(everyone)[:, kept[:, None], kept], old.nodes
            t.seeds[:], t.nodes["pending"][used] = lines[:, source], old.nodes["pending"][used] + 1e-12
            rls.solve(t, used)
        else:
            new.seed(used, (lines[:, source] * known)[used])
        return new

    def model(self) -> Arrays:
        t, size = self.tables, self.features + 1
        return {
            **{f"pooled.{name}": t.nodes[name] for name in _DURABLE},
            "pooled.frame": self._frame(),
            "pooled.grams": t.grams,  # any columns past the square are padding, kept so that it loads without a copy
            "pooled.w": t.w[:, :size],
            "pooled.seeds": t.seeds,
            "pooled.noise": t.fleet["noise"],
            "pooled.informed": t.fleet["informed"],
            "pooled.mean": t.frame[MEAN, :size],
            "pooled.precision": t.matrices[PRECISION, :size, :size],
            "pooled.estimate": self._estimate,
        }

    def working(self) -> Arrays:
        t = self.tables
        return {
            "pooled.records": as_matrix(t.nodes),
            "pooled.inverses": t.inverses,
            "pooled.record": as_matrix(t.fleet),
        }

    def load(self, model: Arrays, working: Arrays | None) -> None:
        """Into a new one."""
        nodes, memory = len(self.tables.nodes), self.record["memory"]
        own, side = self.model(), self.features + 2
        grams, room = checked(model, "pooled.grams", nodes, side, None), own.pop("pooled.grams")
        if grams.shape == room.shape and not grams[:, :, side:].any():
            self._arrays.take("grams", grams)
            self._gather()
        else:
            room[:, :, :side] = grams[:, :, :side]
        for name, array in own.items():
            array[:] = checked(model, name, *array.shape)
        if not (own["pooled.frame"][1] > 0).all():
            raise ValueError("pooled.frame must have positive scales")
        self._set_frame(*own["pooled.frame"])
        if working is not None:
            self._arrays.take("records", checked(working, "pooled.records", nodes, None))
            self._arrays.take("inverses", checked(working, "pooled.inverses", nodes, None, None))
            as_matrix(self.tables.fleet)[:] = checked(working, "pooled.record", 1, FLEET.itemsize // 8)
            self.record["memory"] = memory
            self._gather()
        self._set_precision(own["pooled.precision"])
        if working is None:
            t, w = self.tables, self.tables.w.copy()
            used = np.flatnonzero(t.nodes["weight"] + t.nodes["pending"] + t.nodes["seeded"])
            t.nodes["pending"][used] += 1e-12
            rls.solve(t, used)
            t.w[:] = w
