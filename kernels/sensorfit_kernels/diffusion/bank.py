"""The filters of a network's nodes, and their way to and from the user's units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.diffusion.learn import WORK, Network
from sensorfit_kernels.diffusion.options import Plan, graph_of
from sensorfit_kernels.diffusion.preconditioner import BLOCK, Coordinates, paper_coordinates, whitening
from sensorfit_kernels.diffusion.state import (
    ADAPTIVE,
    ALONE,
    BANKS,
    CARRIED_OVER,
    EVERY,
    FLEET_CENTRE,
    FLEET_W,
    GROUPS,
    MEANS,
    NETWORK,
    NODE,
    SCRATCH,
    SHARED,
    SPAN,
    UNKNOWN,
    UNVARIED,
    Filters,
    Records,
)
from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.jit.rows import entry, natural
from sensorfit_kernels.jit.vectors import aligned_zeros, padded
from sensorfit_kernels.regression.arrays import NodeArrays, as_matrix, checked

TRANSIENT_POINTS = 64
_ROWS = "w", "solo", "smooth", "centre"


def bounded(values: ArrayLike) -> Floats:
    """Weights or centres, in any coordinates, whose products are finite."""
    return np.asarray(np.fmax(np.fmin(values, 1e120), -1e120))


@entry
def _lines(filters: Filters, matrix: Floats, origin: Floats, node: Indices, borrowing: bool, lines: Floats) -> None:
    """`matrix` has no rows if it is the identity."""
    settings, network, vectors, last = filters.settings[0], filters.network[0], filters.vectors, natural(len(origin))
    for row in range(len(node)):
        k, level, group = natural(node[row]), network.level, ALONE
        w, centre = vectors[FLEET_W], vectors[FLEET_CENTRE]
        if node[row] >= 0:
            each, centre = filters.nodes[k], filters.centre[k]
            borrows = borrowing & (settings.literal != 0) & (each.age == 0)
            w, level = (filters.solo[k], each.solo_level) if borrows else (filters.w[k], each.level)
            group = int(each.group) if network.combined else ALONE  # w, rather than the ψ of one that awaits a combine
        group, line = 0 if network.lazy else group, lines[row]
        for j in range(last):
            line[j] = 0.0
        for i in range(last):
            v = vectors[MEANS + BANKS * group, i] if group >= 0 and vectors[SHARED, i] else w[i]
            level -= v * centre[i] if settings.auto else 0.0
            for j in range(last if len(matrix) else 0):
                line[j] += v * matrix[i, j]
            if not len(matrix):
                line[i] = v
        for j in range(last if settings.auto else 0):
            level -= line[j] * origin[j]
        line[last] = level


class Learnt(NamedTuple):
    """Filters in the user's units: node k predicts nodes[k].level + wₖᵀ(x − centreₖ)."""

    nodes: Records
    w: Floats
    solo: Floats
    smooth: Floats
    centre: Floats

    def about(self, centre: Floats) -> "Learnt":
        """The same lines, with other centres."""
        nodes, shift = self.nodes.copy(), centre - self.centre
        nodes["level"] += np.einsum("ki,ki->k", self.w, shift)
        nodes["solo_level"] += np.einsum("ki,ki->k", self.solo, shift)
        return self._replace(nodes=nodes, centre=self.centre + shift)

    def set_lines(self, node: Indices, lines: Floats, centre: Floats, age: Floats | float) -> None:
        """Give both filters of these nodes the rows [w, intercept], about a centre, as if learnt from `age` samples."""
        self.w[node] = self.solo[node] = self.smooth[node] = lines[:, :-1]
        self.centre[node], self.nodes["age"][node], self.nodes["reviewed"][node] = centre, age, age
        self.nodes["level"][node] = self.nodes["solo_level"][node] = lines[:, -1] + (lines[:, :-1] * centre).sum(axis=1)


class Bank:
    def __init__(self, plan: Plan, nodes: int, origin: Floats, covariance: Floats, freedom: float = 0.0) -> None:
        """Only "auto" goes by the mean and covariance of x, which are from `freedom` samples."""
        self.plan, self.features = plan, len(plan.basis)
        self.auto, self.literal = bool(self.settings["auto"]), bool(self.settings["literal"])
        row, none = (padded(self.features),), (0,)
        smooth = row if self.settings["rule"] == ADAPTIVE else none
        spare = row if len(plan.links.source) + len(plan.loans.source) else none
        self._arrays = NodeArrays(
            nodes, records=NODE, w=row, solo=row, smooth=smooth, centre=row, spare=spare, links=SPAN, loans=SPAN
        )
        self._links, self._loans = graph_of(plan.links, nodes), graph_of(plan.loans, nodes)
        self._arrays["links"][:], self._arrays["loans"][:] = self._links.spans, self._loans.spans
        self._network, self.vectors = np.zeros(1, NETWORK), aligned_zeros(MEANS + GROUPS * BANKS, self.features)
        self.transient = np.zeros(TRANSIENT_POINTS)  # see `accuracy.measure_transient`
        self._own = aligned_zeros(self.features if self.settings["leakage"] else 0, self.features)
        self._gather()
        self.whiten(origin, covariance, freedom)
        self.forget(slice(None))

    @property
    def settings(self) -> Any:
        return self.plan.settings[0]

    @property
    def network(self) -> Any:
        return self._network[0]

    def _gather(self) -> None:
        arrays = self._arrays
        self.nodes = arrays["records"]
        rows = arrays["w"], arrays["solo"], arrays["smooth"], arrays["centre"]
        self.filters = Filters(self.plan.settings, self._network, self.nodes, *rows, self.vectors)
        links, loans = self._links._replace(spans=arrays["links"]), self._loans._replace(spans=arrays["loans"])
        self.graphs = Network(links, self.plan.links.weight, loans, self._own, arrays["spare"], np.zeros(BLOCK, WORK))

    def whiten(self, origin: Floats, covariance: Floats, freedom: float) -> None:
        """Take other coordinates. The rows are left as they are."""
        basis, self.covariance, self.freedom = self.plan.basis, covariance, freedom
        self._use(whitening(basis, origin, covariance, freedom) if self.auto else paper_coordinates(basis))
        rows = self.coordinates.inverse[covariance.diagonal() == 0]
        self.vectors[UNVARIED, : self.features] = (rows / np.linalg.norm(rows, axis=1)[:, None]).sum(axis=0)
        self.network["whitened"], self.network["unvaried"], self.network["moved"] = self.network["seen"], len(rows), 0

    def _use(self, coordinates: Coordinates) -> None:
        self.coordinates, basis = coordinates, self.plan.basis
        self.vectors[SHARED, : self.features], self.vectors[EVERY] = coordinates.shared, 1
        if len(self._own):
            own = np.eye(self.features) - basis @ np.linalg.pinv(basis)
            self._own[:, : self.features] = coordinates.matrix @ own @ coordinates.inverse

    def forget(self, node: Indices | slice) -> None:
        """Give these nodes the fleet's line, and no past."""
        filters, nodes, steps = self.filters, self.nodes, self.plan.steps
        fresh = np.zeros((), NODE)
        fresh["level"] = fresh["solo_level"] = self.network["level"]
        fresh["step"] = 1 / self.features if self.auto else steps.min() if steps.size else 0.0
        fresh["group"], fresh["variance"], fresh["tolerance"], fresh["mixing"] = ALONE, UNKNOWN, UNKNOWN, 1
        nodes[node] = fresh
        if steps.shape == nodes.shape:
            nodes["step"] = steps
        if self.network["seen"] or self.vectors[FLEET_W].any():  # zeros take no memory until they are written
            filters.w[node] = filters.solo[node] = self.vectors[FLEET_W]
            filters.centre[node] = self.vectors[FLEET_CENTRE]

    def add_nodes(self, count: int) -> None:
        first = len(self.nodes)
        self._arrays.add(count)
        self._gather()
        self.forget(slice(first, None))
        if self.literal and self.settings["everyone"] and not self.network["lazy"]:
            self.network["review_due"] = 0

    def _parts(self, count: int) -> list[slice]:
        """So many rows at a time that copies of them are small."""
        step = 2**17 // self.features
        return [slice(first, first + step) for first in range(0, count, step)]

    def carry_over(self, old: Coordinates) -> None:
        """Turn the rows from the `old` coordinates to the present ones, in place."""
        new, vectors, columns = self.coordinates, self.vectors, slice(self.features)
        for_weights, for_centres = old.matrix @ new.inverse, (new.matrix @ old.inverse).T
        shift, (*_, w, solo, smooth, centre, _) = new.matrix @ (old.origin - new.origin), self.filters
        for rows in w, solo, smooth, vectors[FLEET_W, None]:
            for part in self._parts(len(rows) if rows.size else 0):
                rows[part, columns] = bounded(rows[part, columns] @ for_weights)
        for rows in centre, vectors[FLEET_CENTRE, None]:
            for part in self._parts(len(rows)):
                rows[part, columns] = bounded(rows[part, columns] @ for_centres + shift)
        self.network["combined"], self.network["combine_due"] = False, 0

    def _shared_out(self, w: Floats) -> Floats:
        return np.where(self.vectors[SHARED], self.vectors[MEANS], w) if self.network["lazy"] else w

    def lines(self, node: Indices, *, borrowing: bool) -> Floats:
        """w and then the intercept. Node -1, and with `borrowing` one without labels, gets a line from the others."""
        lines, to_user = np.empty((len(node), self.features + 1)), self.coordinates
        _lines(
            self.filters, to_user.matrix[: 0 if to_user.is_identity else None], to_user.origin, node, borrowing, lines
        )
        return lines

    def learnt(self, coordinates: Coordinates | None = None, part: slice = slice(None)) -> Learnt:
        """With the fleet's line as one more row, which row -1 so picks."""
        filters, coordinates, vectors = self.filters, coordinates or self.coordinates, self.vectors
        nodes = np.append(self.nodes[part], np.zeros(1, NODE))
        nodes["group"][-1], nodes["mixing"][-1] = ALONE, 1
        nodes["level"][-1] = nodes["solo_level"][-1] = self.network["level"]
        rows = filters.w, filters.solo, filters.smooth if filters.smooth.size else filters.solo
        w, solo, smooth = (
            self._shared_out(np.vstack([each[part], vectors[FLEET_W]]))[:, : self.features] @ coordinates.matrix
            for each in rows
        )
        if self.literal:  # it runs no solo filters
            labelled = nodes["age"] > 0
            solo[labelled], nodes["solo_level"][labelled], smooth = w[labelled], nodes["level"][labelled], solo
        centre = coordinates.points(np.vstack([filters.centre[part], vectors[FLEET_CENTRE]]))
        return Learnt(nodes, w, solo, smooth, centre)

    def take(self, learnt: Learnt, coordinates: Coordinates | None = None, part: slice = slice(None)) -> None:
        """The way back from `learnt`."""
        filters, coordinates, columns = self.filters, coordinates or self.coordinates, slice(self.features)
        if not (self.auto and self.settings["intercept"]):
            learnt = learnt.about(np.zeros(self.features))
        w, solo, smooth = (bounded(each @ coordinates.inverse) for each in learnt[1:4])
        centre = bounded((learnt.centre - coordinates.origin) @ coordinates.matrix.T)
        for rows, new in (filters.w, w), (filters.solo, solo), (filters.smooth, smooth), (filters.centre, centre):
            if rows.size:
                rows[part, columns] = new[:-1]
        self.vectors[FLEET_W, columns], self.vectors[FLEET_CENTRE, columns] = w[-1], centre[-1]
        network, learnt.nodes["step"][:-1] = self.network, self.nodes["step"][part]
        self.nodes[part], network["level"] = learnt.nodes[:-1], learnt.nodes["level"][-1]
        network["lazy"] = network["combined"] = False
        network["review_due"], network["combine_due"] = CARRIED_OVER, network["seen"] + 1

    def hand_over(self, rows: Indices, coordinates: Coordinates | None) -> Iterator[tuple[slice, Learnt]]:
        """`learnt` for these rows, a part at a time, which uses the bank up. Row -1 is the fleet's line."""
        self._arrays.move(rows)
        self._gather()
        for part in self._parts(len(rows) or 1):
            chosen = np.append(np.where(rows[part] < 0, -1, np.arange(len(rows[part]))), -1)
            yield part, Learnt._make(each[chosen] for each in self.learnt(coordinates, part))
            self._arrays.spend(part)

    def _stored(self) -> Arrays:
        stored = {"network": as_matrix(self._network), "link_weights": self._links.weight, "transient": self.transient}
        return stored | {"vectors": self.vectors[:SCRATCH], "means": self.vectors[MEANS::BANKS]}

    def state(self) -> Arrays:
        return self._stored() | {name: self._arrays[name] for name in ("w", "solo")} | {"nodes": as_matrix(self.nodes)}

    def load(self, state: Arrays) -> None:
        """From `state`, and what `storage.model` holds as it is."""
        matrix, inverse = checked(state, "matrices", 2, self.features, self.features)
        self._use(Coordinates(matrix, inverse, self.coordinates.origin, self.coordinates.shared, whitens=self.auto))
        for name, array in self._stored().items():
            array[...] = checked(state, name, *array.shape)
        for name in _ROWS:
            self._arrays.take(name, checked(state, name, *self._arrays[name].shape))
        self._arrays.take("records", checked(state, "nodes", len(self.nodes), NODE.itemsize // 8))
        self._gather()
        if not 0 <= self.network["groups"] <= GROUPS or not (np.abs(self.nodes["group"]) < GROUPS).all():
            raise ValueError(f"a network has at most {GROUPS} groups")
