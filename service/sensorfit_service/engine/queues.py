"""The samples that wait for their round."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import NO_TICK, Arrays, Floats, Indices, Rounds
from sensorfit_service.engine.scheduling import (
    ACTIVE,
    ARRIVAL,
    FIRST,
    NEXT,
    NODE,
    NONE,
    OLDEST,
    OPEN_TAIL,
    ROUNDS,
    SILENT,
    TAKEN,
    TICK,
    enqueue,
    force,
)

MAX_QUEUED_BYTES = 128 * 2**20
"""The queues are full when they hold this much and at least four samples a node."""
LEAST_ROOM = 256
"""Rows, so that a round that comes a sample at a time is seldom moved."""


class Closed(NamedTuple):
    """Rounds that have closed, with each sample's own tick and its number in order of arrival."""

    rounds: Rounds
    tick: Indices
    arrival: Indices
    ready: Indices  # after `push`, the arrival that completed each round


class Queues:
    """A queue for each node, over one buffer of samples in order of arrival."""

    waiting: int
    _queues: Indices
    _heap: Indices
    _counts: Indices

    def __init__(self, active: NDArray[np.bool_], width: int, targets: int) -> None:
        self.arrivals = 0
        """How many samples have ever entered."""
        self._refill(active, np.empty((0, 4), np.int64), np.empty((0, width)), np.empty((0, targets)))

    @property
    def oldest(self) -> int:
        """The arrival number of the sample that has waited longest, or of the next to come."""
        return int(self._slots[self._counts[OLDEST], ARRIVAL]) if self.waiting else self.arrivals

    def may_close(self, count: int) -> bool:
        """Whether so many more samples could complete a round."""
        return count >= int(self._counts[SILENT])

    def overflow(self) -> int | None:
        """If the queues are full, the arrivals that have to go to leave them half full."""
        capacity = max(MAX_QUEUED_BYTES // self._row_bytes, 4 * len(self._queues))
        return int(self._slots[self._live()[-(capacity // 2)], ARRIVAL]) if self.waiting > capacity else None

    def push(self, message_ends: Indices, node: Indices, tick: Indices, x: Floats, d: Floats) -> Closed | None:
        """Queue messages one by one, and return the rounds that they complete. May keep `x` and `d`, unchanged."""
        count = len(node)
        if not self.waiting and self.may_close(count):  # the usual case, in which no value is copied
            self._slots, self._x, self._d = np.empty((count, 4), np.int64), x, d
        else:
            if self._used + count > len(self._slots):
                self._compact(room=count + self.waiting + max(count // 2, min(len(self._queues), LEAST_ROOM)))
            self._x[self._used : self._used + count], self._d[self._used : self._used + count] = x, d
        first = self._used
        new = self._slots[first : first + count]
        new[:, NODE], new[:, TICK], new[:, NEXT] = node, tick, NONE
        new[:, ARRIVAL] = np.arange(self.arrivals, self.arrivals + count)
        self._used += count
        self.arrivals += count
        self.waiting += count
        enqueue(*self._work(), self._ready, first, message_ends + first)
        return self._collect()

    def force(self, arrivals: int, wait_ran_out: bool) -> Closed | None:
        """Close rounds until the first `arrivals` samples are gone, and any that are complete after that."""
        work = self._work()
        force(*work, arrivals, np.empty(len(self._queues), np.int64))
        if (rounds := self._counts[ROUNDS]) and wait_ran_out:
            silent = self._queues[:, FIRST] == NONE
            silent[self._slots[self._order[self._starts[rounds - 1] : self._starts[rounds]], NODE]] = False
            self._counts[SILENT] -= self._queues[silent, ACTIVE].sum()
            self._queues[silent, ACTIVE] = 0
        enqueue(*work, self._ready, self._used, np.array([self._used]))
        return self._collect()

    def add_nodes(self, count: int) -> None:
        """Append idle nodes."""
        self._queues = np.concatenate([self._queues, np.tile([NONE, NONE, 0, NONE], (count, 1))])
        self._heap = np.concatenate([self._heap, np.zeros((count, 2), np.int64)])

    def rearrange(self, rows: Indices, declared: bool) -> None:
        """New node i takes over the queue of old node `rows[i]`; -1 is a new one, which is awaited if declared."""
        old = self.state()
        new_row = np.full(len(self._queues), NONE)
        new_row[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        old["slots"][:, NODE] = new_row[old["slots"][:, NODE]]
        stays = old["slots"][:, NODE] != NONE
        self._refill(np.append(old["active"], declared)[rows], old["slots"][stays], old["x"][stays], old["d"][stays])

    def resize(self, width: int, targets: int) -> None:
        """Take samples of another shape. None may be waiting."""
        self._refill(self._queues[:, ACTIVE] > 0, self._slots[:0], np.empty((0, width)), np.empty((0, targets)))

    def relabel(self, labels: dict[int, float]) -> set[int]:
        """Give waiting samples other labels, by arrival. Returns the arrivals that were found."""
        live = self._live()
        rows = live[np.isin(self._slots[live, ARRIVAL], list(labels))]
        found = self._slots[rows, ARRIVAL].tolist()
        self._d = self._d.copy()  # it may be the one that was pushed
        self._d[rows, 0] = [labels[arrival] for arrival in found]
        return set(found)

    def withdraw(self, start: int, stop: int, nodes: list[int] | None) -> int:
        """Take out these nodes' samples with start ≤ tick < stop, and count them."""
        old = self.state()
        node, tick = old["slots"][:, NODE], old["slots"][:, TICK]
        stays = (tick < start) | (tick >= stop) | (tick == NO_TICK) | (nodes is not None and ~np.isin(node, nodes))
        self._refill(old["active"], old["slots"][stays], old["x"][stays], old["d"][stays])
        return len(stays) - self.waiting

    def state(self) -> Arrays:
        live = self._live()
        waiting = {"slots": self._slots[live], "x": self._x[live], "d": self._d[live]}
        waiting["slots"][:, NEXT] = NONE
        return {"arrivals": np.array(self.arrivals), "active": self._queues[:, ACTIVE] > 0, **waiting}

    def load(self, state: Arrays) -> None:
        """Raises ValueError for a state that the kernels could not index with."""
        self.arrivals, active = int(state["arrivals"]), state["active"].astype(bool)
        slots, x, d = np.array(state["slots"], np.int64), *(np.require(state[name], float, ["C", "W"]) for name in "xd")
        shapes = [(len(self._queues),), *((len(slots), each.shape[1]) for each in (self._slots, self._x, self._d))]
        if [active.shape, slots.shape, x.shape, d.shape] != shapes:
            raise ValueError("the waiting samples have the wrong shape")
        in_order = (np.diff(slots[:, ARRIVAL], prepend=-1, append=self.arrivals) > 0).all()
        if not in_order or ((slots[:, NODE] < 0) | (slots[:, NODE] >= len(active))).any():
            raise ValueError("a waiting sample is out of order, or of no node")
        slots[:, NEXT] = NONE
        self._refill(active, slots, x, d)

    def _live(self) -> Indices:
        return np.flatnonzero(self._slots[: self._used, NEXT] != TAKEN)

    def _refill(self, active: NDArray[np.bool_], slots: Indices, x: Floats, d: Floats) -> None:
        """Start from these waiting samples, without closing any round."""
        self._slots, self._x, self._d = slots, x, d
        self._row_bytes = 8 * (4 + x.shape[1] + d.shape[1])
        self._used = self.waiting = len(slots)
        self._queues = np.full((len(active), 4), NONE)
        self._queues[:, ACTIVE] = active
        self._heap = np.zeros((len(active), 2), np.int64)
        self._counts = np.zeros(7, np.int64)
        self._counts[OPEN_TAIL] = NONE
        self._counts[SILENT] = active.sum() + 1  # one too many holds the rounds back
        enqueue(*self._work(), self._ready, 0, np.array([self._used]))
        self._counts[SILENT] -= 1

    def _compact(self, room: int) -> None:
        """Move the waiting samples to the front of a new buffer with this much room after them."""
        live = self._live()
        moved_to = np.full(self._used + 1, NONE)  # its last item maps NONE to itself
        moved_to[live] = np.arange(len(live))

        def moved(column: NDArray[Any]) -> NDArray[Any]:
            buffer = np.empty((len(live) + room, column.shape[1]), column.dtype)
            np.take(column, live, axis=0, out=buffer[: len(live)], mode="clip")
            return buffer

        self._slots, self._x, self._d = moved(self._slots), moved(self._x), moved(self._d)
        slots = self._slots[: len(live)]
        slots[:, NEXT] = moved_to[slots[:, NEXT]]
        self._queues[slots[:, NODE], :ACTIVE] = moved_to[self._queues[slots[:, NODE], :ACTIVE]]
        self._used, self._counts[OLDEST] = len(live), 0

    def _work(self) -> tuple[Indices, Indices, Indices, Indices, Indices, Indices]:
        self._order, self._starts = np.empty(self.waiting, np.int64), np.empty(self.waiting + 1, np.int64)
        self._ready = np.empty(self.waiting, np.int64)
        self._counts[ROUNDS] = self._starts[0] = 0
        return self._slots[: self._used], self._queues, self._heap, self._counts, self._order, self._starts

    def _collect(self) -> Closed | None:
        if not self._counts[ROUNDS]:
            return None
        starts = self._starts[: self._counts[ROUNDS] + 1]
        order = self._order[: starts[-1]]
        if (order[1:] == order[:-1] + 1).all():
            rows = slice(order[0], order[-1] + 1)
            slots, x, d = self._slots[rows], self._x[rows], self._d[rows]
        else:
            slots, x, d = self._slots.take(order, axis=0), self._x.take(order, axis=0), self._d.take(order, axis=0)
        self.waiting -= len(order)
        if not self.waiting:  # let go of the buffer
            self._slots, self._x, self._d = slots[:0].copy(), x[:0].copy(), d[:0].copy()
            self._used = self._counts[OLDEST] = 0
        tick = slots[:, TICK]
        rounds = Rounds(starts, slots[:, NODE].copy(), x, d, np.maximum.reduceat(tick, starts[:-1]))
        return Closed(rounds, tick, slots[:, ARRIVAL], self._ready[: len(starts) - 1])
