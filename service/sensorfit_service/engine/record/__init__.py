"""What a network keeps for a while: its readings with their answers, and all that it was taught.

The record is a part of the engine's state, made by log entries alone. Its bulk lies in pages outside the snapshot.
"""

import math
from bisect import insort
from collections.abc import Container
from copy import copy
from typing import Any

import numpy as np

from sensorfit.protocol.times import DAY_MS
from sensorfit_kernels.estimator import NO_TICK, Arrays, Floats
from sensorfit_service.engine.entries import Changed
from sensorfit_service.engine.learner import Learner, nested, within
from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.engine.queues import Closed
from sensorfit_service.engine.record.lessons import JOINING, SAMPLE, Change, Checkpoint, Lessons, lesson_dtype
from sensorfit_service.engine.record.pages import LAST_TICK, Columns, Shelf
from sensorfit_service.engine.record.readings import Readings

REGRESSION_DAYS = 366
CHECKPOINT_BYTES = 4 * 2**20
LESSONS_PER_CHECKPOINT = 16
"""A checkpoint follows that many bytes of lessons, or this many times its own size."""
STEPS = 16
"""The record ages in this many steps of its span."""
_NEVER = 2**62


class Record:
    def __init__(self, learner: Learner) -> None:
        self.shelf = Shelf()
        self.columns = list(learner.layout.x)
        """Every feature that the network has had. A kept x has its values in this order."""
        answers = ("value", "std", "quality") if learner.layout.labelled else ("sources", "cleaned", "channels")
        self.readings = Readings(self.shelf, learner.nodes, answers)
        self.lessons = Lessons(self.shelf, lesson_dtype(len(self.columns), len(learner.layout.d)))
        self.next_step = 0
        """The time at which the record ages next."""
        self._tidied = 0  # how many pages had been made then
        self.follow(learner)
        if not self.keeps:
            self.lessons.clear()

    def follow(self, learner: Learner) -> None:
        """Record what this learner is taught from now on, as its spec says."""
        self._learner, self.readings.nodes = learner, learner.nodes
        spec, layout = learner.spec, learner.layout
        self._span = DAY_MS * (REGRESSION_DAYS * layout.labelled if spec.keep_days is None else spec.keep_days)
        self._most_bytes = int(spec.keep_mib * 2**20)
        self.keeps = bool(self._span and self._most_bytes)
        self.columns = list(dict.fromkeys([*self.columns, *layout.x]))
        self.features = self.places(layout.x)
        self.lessons.dtype = lesson_dtype(len(self.columns), len(layout.d))

    def places(self, features: tuple[str, ...]) -> slice | list[int]:
        """Where these lie in a kept x."""
        first = features == tuple(self.columns[: len(features)])
        return slice(len(features)) if first else [*map(self.columns.index, features)]

    @property
    def cursor(self) -> int:
        return self.readings.count

    @property
    def size(self) -> int:
        return self.readings.size + self.lessons.size

    @property
    def stale(self) -> bool:
        """Whether there are corrections that the estimator has not learnt."""
        return self.lessons.amendments.count > self.lessons.learnt

    @property
    def correctable(self) -> bool:
        """Whether labels that come now are kept with a checkpoint to learn them again from."""
        return self.keeps and (bool(self.lessons.checkpoints) or self._has_room_for_checkpoints)

    @property
    def _state_bytes(self) -> int:
        return self._learner.spec.state_bytes(len(self._learner.nodes))

    @property
    def _has_room_for_checkpoints(self) -> bool:
        return self._state_bytes * STEPS <= max(self._most_bytes, CHECKPOINT_BYTES * STEPS)

    @property
    def first_tick(self) -> int:
        return max(self.readings.first_tick, self.lessons.rounds.first_tick)

    @property
    def first_arrival(self) -> int:
        return self.lessons.rounds.first_arrival

    def keys(self) -> set[str]:
        """The pages that the record is made of now."""
        return ({page.key for page in self.readings.pages} | self.lessons.keys()) - {""}

    def answers(self) -> Readings:
        """The answers so far, for another thread to read."""
        return self.readings.frozen()

    def frozen(self) -> "Record":
        view = copy(self)
        view.readings, view.lessons = self.readings.frozen(), self.lessons.frozen()
        return view

    def as_kept(self, x: Floats) -> Floats:
        if self.features == slice(len(self.columns)):
            return x
        kept = np.full((len(x), len(self.columns)), np.nan)
        kept[:, self.features] = x
        return kept

    def add_answers(self, outputs: Outputs, x: Floats | None, time: int) -> Columns | None:
        """Gives their rows, if they are kept."""
        if self.keeps:
            return self.readings.add(outputs, x if x is None else self.as_kept(x), time)
        self.readings.count += len(outputs.node)
        return None

    def begin(self, time: int) -> None:
        """Before each entry: leave the checkpoint that lessons start from, if there is none."""
        if not self.lessons.checkpoints and self.correctable:
            self._add_checkpoint(time)

    def add_lessons(self, rows: Columns, rounds: int) -> None:
        if self.lessons.checkpoints:
            self.lessons.rounds.append(rows, self.lessons.dtype)
            self.lessons.next_round += rounds
            if self.lessons.sure_from == LAST_TICK and len(ticks := rows["tick"][rows["tick"] != NO_TICK]):
                self.lessons.sure_from = int(ticks[0])

    def add_rounds(self, closed: Closed, time: int) -> None:
        rounds, lessons = closed.rounds, self.lessons
        if not lessons.checkpoints:
            lessons.rounds.first_tick = min(int(rounds.tick[-1]) + 1, LAST_TICK)
            lessons.rounds.first_arrival = int(closed.arrival[-1]) + 1
            return
        first, count = lessons.next_round, len(rounds.tick)
        rows = {
            "number": first if count == 1 else np.arange(first, first + count).repeat(np.diff(rounds.starts)),
            "node": self._learner.nodes.serials[rounds.node],
            "count": SAMPLE,
            "tick": closed.tick,
            "key": closed.arrival,
            "time": time,
            "d": rounds.d,
            "x": self.as_kept(rounds.x),
        }
        self.add_lessons(rows, count)

    def add_nodes(self, count: int, time: int) -> None:
        issued = self._learner.nodes.issued + count
        row = self.lessons.next_round, JOINING, SAMPLE, NO_TICK, issued, time, np.nan, np.nan
        self.add_lessons(np.array([row], self.lessons.dtype), 1)

    def add_change(self, entry: Changed, time: int) -> None:
        """Call it before the learner changes, and afterwards `follow` and `review`."""
        self.readings.seal()
        self.add_nodes(0, time)  # every round has a row, which holds its time
        if self.lessons.checkpoints:
            self.lessons.seal()
            nodes = self._learner.nodes
            page = self.shelf.put("change", {"before": nodes.names, "entry": vars(entry)}, {"serials": nodes.serials})
            self.lessons.changes.append(Change(self.lessons.next_round - 1, *page))

    def former_serials(self, names: Container[str], first_round: int = 0) -> dict[str, set[int]]:
        """Those that these names had before each change since a round. The fleet keeps what they taught it."""
        found: dict[str, set[int]] = {}
        for change in self.lessons.changes:
            if change.round >= first_round:
                fields, arrays = self.shelf.get(change.key)
                for name, serial in zip(fields["before"], arrays["serials"].tolist(), strict=True):
                    if name in names:
                        found.setdefault(name, set()).add(serial)
        return found

    def keep_checkpoint(self, checkpoint: Checkpoint, state: tuple[dict[str, Any], Arrays]) -> None:
        key, size = self.shelf.put("checkpoint", *state)
        insort(self.lessons.checkpoints, checkpoint._replace(key=key, size=size))

    def _add_checkpoint(self, time: int) -> None:
        lessons = self.lessons
        lessons.seal()
        checkpoint = Checkpoint(lessons.next_round, lessons.learnt, lessons.rounds.count, time, "", 0)
        self.keep_checkpoint(checkpoint, self._learner.state())

    def worth_a_checkpoint(self, rows: int) -> bool:
        """Whether so many rows of lessons are."""
        wanted = min(max(CHECKPOINT_BYTES, LESSONS_PER_CHECKPOINT * self._state_bytes), self._most_bytes // 4)
        return rows * self.lessons.dtype.itemsize >= wanted and self._has_room_for_checkpoints

    def tidy(self, time: int) -> None:
        """After each entry: make pages of full tails, leave checkpoints, and drop what is past its age or the size."""
        lessons, steps = self.lessons, time >= self.next_step
        ages = steps and self.next_step > 0
        for series in (self.readings, lessons.rounds, lessons.amendments):
            if ages or series.full:
                series.seal()
        if not steps and self.shelf.made == self._tidied:
            return
        rows = lessons.rounds.count - lessons.checkpoints[-1].rows if lessons.checkpoints else 0
        if rows and not self.stale and ((ages and self._has_room_for_checkpoints) or self.worth_a_checkpoint(rows)):
            self._add_checkpoint(time)
        if steps:
            self.next_step = _NEVER
        self._tidied = self.shelf.made
        self.review(time)

    def review(self, time: int) -> None:
        """Hold the record to the spec's age and size."""
        if self.keeps:
            self.next_step = min(self.next_step, time + math.ceil(self._span / STEPS))
        self.trim(self._most_bytes, time)

    def caught_up(self, amendments: int, time: int) -> None:
        """The live estimator has learnt with so many amendments."""
        self.lessons.learnt = amendments
        if self.stale and self.lessons.size > 2 * self._most_bytes > 0:  # corrections that never pause
            self.lessons.clear()
        self.review(time)

    def trim(self, most_bytes: int, time: int) -> None:
        """Drop the oldest. Lessons go a checkpoint at a time, and stay while they are still to be learnt again."""
        readings, lessons = self.readings, self.lessons
        size = self.size
        if not self.keeps or not most_bytes:
            readings.clear()
            if not self.stale:
                lessons.clear()
        while readings.pages or (lessons.rounds.pages and not self.stale):
            over, start = self.size > most_bytes, None if self.stale else lessons.next_start()
            oldest = readings.pages[0].time if readings.pages else math.inf
            if not over and min(oldest, start.time if start else math.inf) >= time - self._span:
                if not self.stale and self._overdue(time):
                    lessons.clear()
                break
            if start and start.time <= oldest:
                lessons.start_from(start)
            elif readings.pages:
                readings.drop(1)
            else:
                lessons.clear()
        for key in self.shelf.unsaved.copy().keys() - self.keys() if self.size < size else ():
            self.shelf.unsaved.pop(key, None)

    def _overdue(self, time: int) -> bool:
        """Whether lessons are past their age, with no checkpoint to cut them at."""
        pages = self.lessons.rounds.pages
        return bool(pages) and not self._has_room_for_checkpoints and pages[0].time < time - self._span

    def state(self, kept: bool = True) -> tuple[dict[str, Any], Arrays]:
        """Without what is `kept`, it holds only the counts that go on."""
        view = self if kept else self.frozen()
        if not kept:
            view.readings.clear()
            view.lessons.clear()
        fields: dict[str, Any] = {"columns": self.columns, "counts": [self.shelf.made, self.next_step]}
        fields["readings"], readings = view.readings.state()
        fields["lessons"], lessons = view.lessons.state()
        return fields, nested(readings=readings, lessons=lessons)

    def load(self, fields: dict[str, Any], arrays: Arrays) -> None:
        self.columns = fields["columns"]
        self.shelf.made, self.next_step = fields["counts"]
        self._tidied = self.shelf.made
        self.readings.load(fields["readings"], within(arrays, "readings"))
        self.lessons.load(fields["lessons"], within(arrays, "lessons"))
        self.follow(self._learner)
