"""The health of one network's nodes. It needs no calibration, and is the same however a stream is cut."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import INVALID, NO_TICK, SUSPECT, Arrays, Floats, Indices, Links, Rounds
from sensorfit_kernels.regression.health import fences
from sensorfit_kernels.regression.health.answers import Coefficients, Evaluate, qualified
from sensorfit_kernels.regression.health.drift import EPOCH, LATELY, USUAL
from sensorfit_kernels.regression.health.imputation import Moments, moments_of
from sensorfit_kernels.regression.health.inspection import MOST_REFUSALS, REFUSAL_FADING, inspect
from sensorfit_kernels.regression.health.statuses import SOUND, conditions, describe
from sensorfit_kernels.regression.health.tables import (
    KEPT_ROWS,
    NO_COLUMN,
    NO_VALUE,
    PADDED,
    REJECTED,
    RULED_OUT,
    Stream,
    named,
    new_fleet,
    new_stream,
    node_arrays,
    of_fleet,
    of_stream,
)

_NO_LABELS = np.empty((0, 1))
_NODE_COLUMNS = ("refused", "stuck", "drifting")


class Health:
    """`low` and `high` are the user's range of each feature, infinite where none is given."""

    def __init__(self, nodes: int, names: Sequence[str], low: Floats, high: Floats) -> None:
        self._allocate(nodes, names)
        self._fleet.times["epoch_left"] = EPOCH * nodes
        self._labelled.counts["refit_at"] = self._readings.counts["refit_at"] = fences.FIRST_FIT
        self._fitted = np.empty((0, len(names)))  # the rows behind the readings' fences
        self._moments: Moments | None = None
        self._set_ranges(low, high)

    def _allocate(self, nodes: int, names: Sequence[str]) -> None:
        self._names, self._arrays = tuple(names), node_arrays(nodes, len(names))
        self._labelled = new_stream(len(names), of_stream(self._arrays, "labelled"))
        self._readings = new_stream(len(names), of_stream(self._arrays, "readings"))
        self._fleet = new_fleet(len(names), of_fleet(self._arrays))
        self._welcome(slice(None))

    def _gather(self) -> None:
        """Call it whenever the nodes' arrays have moved."""
        self._labelled = self._labelled._replace(**of_stream(self._arrays, "labelled"))
        self._readings = self._readings._replace(**of_stream(self._arrays, "readings"))
        self._fleet = self._fleet._replace(**of_fleet(self._arrays))

    def _welcome(self, node: Indices | slice) -> None:
        for stream in (self._labelled, self._readings):
            stream.last[node, : len(self._names)] = stream.sources["label"][node] = NO_VALUE
        self._fleet.nodes["tick"][node] = NO_TICK
        for field in _NODE_COLUMNS:
            self._fleet.nodes[field][node] = NO_COLUMN

    def _set_ranges(self, low: Floats, high: Floats) -> None:
        for stream in (self._labelled, self._readings):
            stream.columns["least"][:-1], stream.columns["most"][:-1] = np.clip([low, high], -NO_VALUE, NO_VALUE)
            fences.set_bounds(stream)

    def screen(self, rounds: Rounds, strict: bool = True) -> NDArray[np.uint8]:
        """OK for each labelled sample that may be learnt from, SUSPECT if a value is stuck, INVALID if impossible.

        That depends on labelled samples alone. A feature's first negative value is left to its label to check, and
        only a repeat of it is refused, if `strict`.
        """
        starts, node, x, d, tick = rounds
        quality, marks, turn = np.zeros(len(node), np.uint8), np.empty((1, x.shape[1]), np.uint8), 0
        while turn < len(tick):
            turn = inspect(self._labelled, self._fleet, starts, tick, node, x, d, turn, 2 * strict, quality, marks)
            self._refit_if_due(self._labelled)
        return quality

    def answer(
        self, node: Indices, x: Floats, tick: Indices | None, evaluate: Evaluate, coefficients: Coefficients
    ) -> Arrays:
        """`value`, `std` and `quality` for rows that may hold anything. Without ticks, nothing changes.

        With them, `impossible` marks the rows that have a value which cannot be a measurement.
        """
        quality = np.zeros(len(node), np.uint8)

        def part(rows: slice) -> Arrays:
            if not np.count_nonzero(quality[rows]):
                return evaluate(node[rows], x[rows])
            if self._moments is None:
                self._moments = moments_of(
                    self._fitted, *(self._readings.columns[f][:-1] for f in ("centre", "spread"))
                )
            return qualified(node[rows], x[rows], quality[rows], marks[rows] > 0, self._moments, evaluate, coefficients)

        if tick is None or not len(node):
            marks, nodes, known = fences.outside(self._readings, x).view(np.uint8), self._fleet.nodes, node[node >= 0]
            quality[node >= 0] = SUSPECT * (np.maximum(nodes["stuck"][known], nodes["drifting"][known]) != NO_COLUMN)
            quality[np.flatnonzero(marks) // x.shape[1]] = INVALID
            return part(slice(None))
        starts, marks, parts, first = np.arange(len(node) + 1), np.zeros(x.shape, np.uint8), [], 0
        while first < len(node):
            stop = inspect(self._readings, self._fleet, starts, tick, node, x, _NO_LABELS, first, 1, quality, marks)
            impossible = quality[first:stop] == INVALID
            if np.count_nonzero(impossible):
                impossible[impossible] = (marks[first:stop][impossible] == RULED_OUT).any(axis=1)
            parts.append(part(slice(first, stop)) | {"impossible": impossible})
            self._refit_if_due(self._readings)
            first = stop
        return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]} if parts[1:] else parts[0]

    def _refit_if_due(self, stream: Stream) -> None:
        """At growing intervals. The readings' checks draw on the labelled samples too."""
        samples, _, _, refit_at, _ = stream.counts.item()
        if samples < refit_at:
            return
        stream.counts["refit_at"] = samples + max(min(samples, 2 * KEPT_ROWS), samples // 2)
        labelled, readings = self._labelled, self._readings
        self._fitted, self._moments = np.concatenate([_kept(labelled), _kept(readings)]), None
        if stream is labelled:
            fences.refit(labelled, _kept(labelled))
        if readings.counts["samples"][0]:
            readings.columns["signed"] |= labelled.columns["signed"]
            fences.refit(readings, self._fitted)
        else:
            readings.columns[:], readings.bounds[:] = labelled.columns, labelled.bounds
            readings.columns[["run_ages", "repeats"]] = 0
        readings.columns[["lent_ages", "lent_repeats"]] = labelled.columns[["run_ages", "repeats"]]
        readings.counts["lent_samples"] = labelled.counts["samples"]

    def set_clock(self, milliseconds: int) -> None:
        self._fleet.times["clock"] = milliseconds

    def next_silence(self) -> int | None:
        earliest = conditions(self._fleet, self._labelled)[1]
        return int(earliest) if earliest < np.inf else None

    def count_rejected(self, node: Indices, column: Indices) -> None:
        nodes, (rows, counts) = self._fleet.nodes, np.unique(node, return_counts=True)
        faded = nodes["refusals"][rows] * REFUSAL_FADING ** (nodes["samples"][rows] - nodes["refused_at"][rows])
        nodes["refusals"][rows] = np.minimum(faded + counts, MOST_REFUSALS)
        nodes["refused_at"][rows], nodes["last_seen"][rows] = nodes["samples"][rows], self._fleet.times["clock"]
        nodes["rejected"][rows] += counts
        nodes["cause"][rows], nodes["refused"][node] = REJECTED, column

    def set_peers(self, links: Links | None) -> None:
        """A node's peers are those that it gives weight to, itself among them. Without links, all nodes are."""
        none = np.empty(0, np.int64)
        starts = none if links is None else links.target.searchsorted(np.arange(len(self._fleet.nodes) + 1))
        self._fleet = self._fleet._replace(peer_starts=starts, peers=none if links is None else links.source.copy())

    def report(self, node: Indices) -> dict[str, Any]:
        """These nodes' `status`, `detail`, `last_seen`, `readings` and `rejected`."""
        readings = self._readings.sources["samples"][node]
        return describe(self._fleet, self._labelled, self._names, node) | {"readings": readings}

    def troubled(self) -> NDArray[np.bool_]:
        return conditions(self._fleet, self._labelled)[0] < SOUND

    def rewind(self) -> None:
        """Before readings from another time: end every episode, and keep what is known to be usual."""
        nodes, offset = self._fleet.nodes, self._fleet.offset
        nodes[["tick", "stuck", "drifting", "refusals", "in_epoch"]] = NO_TICK, NO_COLUMN, NO_COLUMN, 0, 0
        offset[:, LATELY], self._fleet.sums[:], self._readings.runs[:] = offset[:, USUAL], 0, 0

    def inherit(self, live: Self) -> None:
        """Take over all but the checks of labelled samples."""
        theirs = live._arrays, live._readings, live._fleet, live._fitted
        self._arrays, self._readings, self._fleet, self._fitted = deepcopy(theirs)
        for name, array in of_stream(self._arrays, "labelled").items():
            array[:] = getattr(self._labelled, name)
        self._gather()
        self._moments = None

    def add_nodes(self, count: int) -> None:
        first, starts = len(self._fleet.nodes), self._fleet.peer_starts
        self._arrays.add(count)
        self._fleet = self._fleet._replace(peer_starts=np.append(starts, starts[-1:].repeat(count)))
        self._gather()
        self._welcome(slice(first, None))

    def rearrange(self, rows: Indices, names: Sequence[str], low: Floats, high: Floats) -> None:
        """New node i goes on from old row `rows[i]`, or afresh at -1, and a feature from the old one of its name.

        All nodes are peers again.
        """
        self._arrays.move(rows)
        self._gather()
        self._welcome(np.flatnonzero(rows < 0))
        self.set_peers(None)
        if tuple(names) != self._names:
            self._change_features(names)
        self._set_ranges(low, high)

    def _change_features(self, names: Sequence[str]) -> None:
        old, before = self.state(), {name: i for i, name in enumerate(self._names)}
        source = np.array([*(before.get(name, NO_COLUMN) for name in names), len(before)])
        columns = np.flatnonzero(source >= 0)
        self._allocate(len(self._fleet.nodes), names)
        self._fitted, self._moments = np.full((len(self._fitted), len(names)), NO_VALUE), None
        for stream, name in ((self._labelled, "labelled"), (self._readings, "readings")):
            stream.kept[:], stream.counts["kept"] = NO_VALUE, len(old[f"{name}.kept"])
        for name, new in self.state().items():
            if new.ndim > 1 or ".columns." in name:
                kept = columns if name.endswith(".runs") or ".columns." in name else columns[:-1]  # the label's
                new[..., kept] = old[name][..., source[kept]]
            else:
                new[:] = old[name]
        records, moved = self._fleet.nodes, np.full(len(before) + 2, NO_COLUMN)
        moved[source[columns]] = columns
        for field in _NODE_COLUMNS:
            records[field] = moved[records[field]]
        records["cause"][records["refused"] == NO_COLUMN] = records["refusals"][records["refused"] == NO_COLUMN] = 0
        if (source < 0).any():  # a new feature has no past to be compared with
            records["epochs"] = records["in_epoch"] = self._fleet.sums[:] = 0

    def state(self) -> Arrays:
        arrays = {"fitted": self._fitted}
        for name, stream in (("labelled", self._labelled), ("readings", self._readings)):
            parts = named(stream) | {"kept": _kept(stream)}
            arrays |= {f"{name}.{part}": array for part, array in parts.items()}
        return arrays | named(self._fleet)

    def load(self, state: Arrays) -> None:
        for name, stream in (("labelled", self._labelled), ("readings", self._readings)):
            stream.counts["kept"] = kept = min(len(state[f"{name}.kept"]), KEPT_ROWS)
            if state[f"{name}.counts.kept"].tolist() != [kept]:
                raise ValueError(f"health: {name}.kept does not have the rows that were counted")
        self._fitted, self._moments = np.empty((len(state["fitted"]), len(self._names))), None
        for name, array in self.state().items():
            if state[name].shape != array.shape:
                raise ValueError(f"health: {name} has shape {state[name].shape}, expected {array.shape}")
            if name in PADDED:
                self._arrays.take(name, state[name])
                self._arrays[name][..., len(self._names) :] = 0
            else:
                array[:] = state[name]
        self._gather()
        for field, most in zip(_NODE_COLUMNS, len(self._names) - np.array([0, 0, 1]), strict=True):
            if ((self._fleet.nodes[field] < NO_COLUMN) | (self._fleet.nodes[field] > most)).any():
                raise ValueError(f"health: nodes.{field} names a column that is not there")
        fences.set_bounds(self._labelled)
        fences.set_bounds(self._readings)


def _kept(stream: Stream) -> Floats:
    rows: Floats = stream.kept[: stream.counts["kept"][0]]
    return rows
