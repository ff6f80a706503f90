"""Teaching a learner from the record: to learn again after corrections, and to see how it stood earlier."""

from itertools import chain
from typing import Any

import numpy as np

from sensorfit.protocol.errors import Gone
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_kernels.estimator import LARGEST_VALUE, Arrays, Rounds
from sensorfit_service.engine.entries import Changed, Relearnt
from sensorfit_service.engine.learner import Learner
from sensorfit_service.engine.record import Record
from sensorfit_service.engine.record.lessons import JOINING, Checkpoint, cell, is_label
from sensorfit_service.engine.record.pages import LAST_TICK, Rows
from sensorfit_service.engine.roster import Nodes


def teach(learner: Learner, record: Record, rows: Rows) -> Rounds | None:
    """Teach the labels among some whole rounds, and give them back as they were taught."""
    node = learner.nodes.rows(rows["node"])
    x = rows["x"][:, record.places(learner.layout.x)] / np.maximum(rows["count"], 1)[:, None]
    usable, wild = node >= 0, np.abs(x) > LARGEST_VALUE
    if learner.layout.labelled:
        usable &= is_label(rows)
        wild |= np.isnan(x)
    usable[np.flatnonzero(wild) // x.shape[1]] = False  # several times faster than `any` along short rows
    _, at = np.unique(cell(rows["number"][usable], node[usable]), return_index=True)
    if not len(at := np.flatnonzero(usable)[at]):
        return None
    starts = np.append(np.flatnonzero(np.diff(rows["number"][at], prepend=-1)), len(at))
    tick = np.maximum.reduceat(rows["tick"][at], starts[:-1])
    rounds = Rounds(starts, node[at], np.ascontiguousarray(x[at]), rows["d"][at], tick)
    learner.advance(rounds, rows["time"][at[starts[:-1]]])
    return rounds


class Replay:
    """A learner that goes forwards through the lessons as the first so many amendments leave them.

    It reads a view of the record as it was given, so it may run in a thread of its own.
    """

    def __init__(self, record: Record, live: Learner, first_spec: BaseSpec) -> None:
        self.amendments = record.lessons.amendments.count
        self._first_spec = first_spec
        self._learner: Learner | None = None
        self._round = 0
        self._postponed: list[Rows] = []
        self.catch_up(record, live)

    def catch_up(self, record: Record, live: Learner) -> None:
        """Read on in the record as it is now."""
        self.record, self.nodes = record.frozen(), live.nodes.frozen()
        self._truth, self._features = live.given_truth, live.layout.x

    def seek(self, stop: int) -> Learner:
        """The learner before round `stop`. The next call changes it."""
        start = self.record.lessons.start_for(stop, self.amendments)
        if self._learner is None or (start and start.round > self._round):
            if start is None:
                raise Gone("the record no longer reaches back that far")
            self._learner, self._round, self._postponed = self._open(start), start.round, []
        return self.go_on(self._learner, stop)

    def go_on(self, learner: Learner, stop: int, last_tick: int = LAST_TICK) -> Learner:
        """Take what `seek` gave on to round `stop`, without the rows of later ticks."""
        for change in self.record.lessons.changes:
            if self._round <= change.round:
                fields, _ = self.record.shelf.get(change.key)
                self._teach(learner, min(stop, change.round), fields["before"], last_tick)
                if stop <= change.round:
                    return learner
                learner.change(Changed(**fields["entry"]), parse_spec(fields["entry"]["spec"]))
                self._round += 1
        self._teach(learner, stop, self.nodes.names, last_tick)
        return learner

    def _open(self, checkpoint: Checkpoint) -> Learner:
        if checkpoint.key:
            return Learner.from_state(*self.record.shelf.get(checkpoint.key))
        return Learner(self._first_spec, Nodes(self._first_spec.named_nodes()))

    def _teach(self, learner: Learner, stop: int, names: list[str], last_tick: int) -> None:
        """Up to round `stop`, with no change on the way. Those that join are the next of `names`."""
        if learner.layout.x == self._features:
            learner.set_truth(self._truth)
        postponed, self._postponed = self._postponed, []
        for rows in postponed:
            rows["time"] = learner.time
        for rows in chain(postponed, self.record.lessons.in_force(self._round, stop, self.amendments)):
            self._teach_joining(learner, rows if last_tick == LAST_TICK else rows[rows["tick"] <= last_tick], names)
        self._round = stop

    def _teach_joining(self, learner: Learner, rows: Rows, names: list[str]) -> None:
        """A reference may be older than a node whose readings it labels. The node then joins sooner than it did or,
        if a change of the network lies between, its label waits for that."""
        nodes, labels = learner.nodes, is_label(rows)
        later = rows["node"] >= nodes.issued + len(names) - len(nodes)
        if (labels & later).any():
            self._postponed.append(rows[labels & later])
        issued = np.maximum.accumulate(
            np.where(rows["node"] == JOINING, rows["key"], (rows["node"] + 1) * (labels & ~later))
        )
        first = 0
        while (at := int(issued.searchsorted(nodes.issued, side="right"))) < len(rows):
            start, stop = rows["number"].searchsorted([rows["number"][at], rows["number"][at] + 1])
            teach(learner, self.record, rows[first:start])
            if not (joining := names[len(nodes) : len(nodes) + issued[stop - 1] - nodes.issued]):
                raise ValueError("the record has nodes that the network never had")
            learner.grow(joining)
            first = start
        teach(learner, self.record, rows[first:])


class Relearning(Replay):
    """The work of learning again with all the amendments so far."""

    checkpoint: tuple[Checkpoint, tuple[dict[str, Any], Arrays]] | None = None

    def run(self) -> Relearnt:
        """Do the bulk of it, and give the entry that puts the result in force."""
        lessons = self.record.lessons
        start = lessons.start_for(lessons.next_round, self.amendments)
        # The checkpoints after an old correction no longer hold, and the next one should not have to go as far back.
        last = lessons.rounds.pages[-1] if lessons.rounds.pages else None
        wanted = start and last and self.record.worth_a_checkpoint(last.offset + last.rows - start.rows)
        entry = Relearnt(self.amendments, last.greatest + 1 if last and wanted else None, self)
        self.pass_checkpoint(entry.checkpoint)
        self.seek(lessons.next_round)
        return entry

    def pass_checkpoint(self, at: int | None) -> None:
        for page in self.record.lessons.rounds.pages:
            if page.greatest + 1 == at and (learner := self.seek(page.greatest + 1)) and not self._postponed:
                fields, arrays = learner.state()
                state = fields | {"nodes": list(fields["nodes"])}, {name: each.copy() for name, each in arrays.items()}
                self.checkpoint = Checkpoint(at, self.amendments, page.offset + page.rows, page.time, "", 0), state
