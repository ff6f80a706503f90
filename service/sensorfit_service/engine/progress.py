"""What each log entry does, once it has been admitted: all of a network's state that admission does not read."""

from typing import Any

import numpy as np

from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_kernels.estimator import NO_TICK, Arrays, Indices
from sensorfit_kernels.theory.operating_point import Analysable
from sensorfit_service.engine.activity import Activity
from sensorfit_service.engine.entries import Admitted, Changed, Entry, Forced, Relearnt, Retracted, Trimmed, TruthGiven
from sensorfit_service.engine.intake import Turn, sort_refusals, sort_samples
from sensorfit_service.engine.learner import Learner, joined, nested, within
from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.engine.queues import Closed, Queues
from sensorfit_service.engine.recent import RecentSamples
from sensorfit_service.engine.record import Record, labelling
from sensorfit_service.engine.record.replay import Relearning, teach


class Progress:
    def __init__(self, learner: Learner) -> None:
        layout, nodes = learner.layout, len(learner.nodes)
        self.first_spec = learner.spec
        self.queues = Queues(np.full(nodes, learner.spec.nodes is not None), len(layout.x), len(layout.d))
        self.record = Record(learner)
        self.activity = Activity(nodes)
        self.began = self.time = 0
        """The first and the latest of any entry."""
        self.revision = 0
        """How often an operator has changed the network or retracted labels."""
        self._take_on(learner)

    def _take_on(self, learner: Learner) -> None:
        self.learner = learner
        self.recent = RecentSamples(learner.estimator) if isinstance(learner.estimator, Analysable) else None
        self.record.follow(learner)

    def advance(self, entry: Entry, spec: BaseSpec, outputs: bool) -> list[Outputs]:
        """`spec` is the one in force after the entry."""
        self.record.begin(self.time)
        if entry.time > self.time:
            self.began, self.time = self.began or entry.time, entry.time
            self.learner.estimator.set_clock(self.time)
        results: list[Outputs] = []
        match entry:
            case Admitted():
                results = self._take(entry, outputs)
            case Forced():
                results = self._learn(self.queues.force(entry.arrivals, entry.wait_ran_out), outputs)
            case Changed():
                results = self._change(entry, spec, outputs)
            case TruthGiven():
                self.learner.set_truth(entry)
            case Retracted():
                entry.withdrawn = labelling.retract(self.record, entry.start, entry.stop, entry.serials, self.time)
                entry.withdrawn += self.queues.withdraw(entry.start, entry.stop, entry.nodes)
                self.revision += 1
            case Relearnt():
                self._adopt(entry)
            case Trimmed():
                self.record.trim(entry.most_bytes, self.time)
        self.record.tidy(self.time)
        return results if outputs else []

    def _take(self, entry: Admitted, outputs: bool) -> list[Outputs]:
        learner, record = self.learner, self.record
        if entry.joined:
            record.add_nodes(len(entry.joined), self.time)
            self.activity.move(np.append(np.arange(len(learner.nodes)), [-1] * len(entry.joined)), self.time)
            self.queues.add_nodes(len(entry.joined))
            learner.grow(entry.joined)
        if entry.x.shape[1:] + entry.d.shape[1:] != (len(learner.layout.x), len(learner.layout.d)):
            raise ValueError("it has samples in a layout that a skipped entry brought in")
        self.activity.hear(entry.node, self.time)  # raises for a node that is not there, where a kernel would not
        if entry.refused:
            early, late = sort_refusals(entry, len(learner.nodes))
            learner.estimator.count_rejected(*early)

        closed, rows, turns = sort_samples(entry, self.queues, learner.layout.labelled)
        results = self._answer(entry, closed, rows, turns, outputs) if turns else self._learn(closed, outputs)

        if entry.refused:
            learner.estimator.count_rejected(*late)
        if entry.replacing:
            labels = {arrival: entry.d[row, 0] for row, arrival in entry.replacing.items()}
            waiting = self.queues.relabel(labels)
            if labels := {arrival: d for arrival, d in labels.items() if arrival not in waiting}:
                labelling.relabel(record, labels, self.time)
        if entry.references:
            for new in labelling.add_references(record, entry.references, learner.nodes, self.time):
                if (rounds := teach(learner, record, new)) and self.recent:
                    self.recent.add(rounds, len(learner.nodes))
        return results

    def _answer(
        self, entry: Admitted, closed: Closed | None, rows: Indices | slice, turns: list[Turn], outputs: bool
    ) -> list[Outputs]:
        """Answer the readings, and between their turns learn the rounds."""
        node, x, tick, record = entry.node[rows], entry.x[rows], entry.tick[rows], self.record
        learnt, answered, done, first = [], [], 0, 0
        for rounds, stop in [*turns, (len(closed.ready) if closed else 0, 0)]:
            if closed and rounds > done:
                learnt.append(self.learner.advance(closed.rounds.part(done, rounds), self.time, outputs))
            if stop:
                answered.append(self.learner.estimator.answer(node[first:stop], x[first:stop], tick[first:stop]))
            done, first = rounds, stop
        ids = {}
        if by_row := dict(entry.ids):
            ids = {at: by_row[row] for at, row in enumerate(np.arange(len(entry.node))[rows].tolist()) if row in by_row}
        answers = Outputs(node, tick, joined(answered), ids, record.cursor + 1)
        if (impossible := answers.columns.pop("impossible")).any():  # an error code would hide in a span's mean
            x = np.where(impossible[:, None], np.nan, x)
        results = self._note(closed, joined(learnt)) if closed else []
        self.activity.answer(node, answers.columns)
        if (kept := record.add_answers(answers, x, self.time)) and record.lessons.spans_end > NO_TICK:
            labelling.join_late(record, kept, self.time)
        return [*results, answers]

    def _learn(self, closed: Closed | None, outputs: bool) -> list[Outputs]:
        if closed is None:
            return []
        kept = self.record.keeps and not self.learner.layout.labelled
        return self._note(closed, self.learner.advance(closed.rounds, self.time, outputs or kept))

    def _note(self, closed: Closed, columns: Arrays) -> list[Outputs]:
        """Keep rounds that have been learnt, and give their outputs."""
        record, rounds = self.record, closed.rounds
        if self.recent:
            self.recent.add(rounds, len(self.learner.nodes))
        record.add_rounds(closed, self.time)
        if self.learner.layout.labelled:
            return [Outputs(rounds.node, closed.tick, columns, {})]
        # Signals are read beside the channels that they came from.
        signals = Outputs(rounds.node, closed.tick, columns | {"channels": rounds.x}, {})
        if record.keeps:
            record.add_answers(signals := signals._replace(first=record.cursor + 1), None, self.time)
        return [signals]

    def _change(self, entry: Changed, spec: BaseSpec, outputs: bool) -> list[Outputs]:
        learner, old, new = self.learner, self.learner.layout, spec.layout()
        rows = learner.nodes.named(entry.nodes)
        if (old.x, old.d, old.node_x) != (new.x, new.d, new.node_x):  # the waiting samples are in the old layout
            self._learn(self.queues.force(self.queues.arrivals, False), False)
            self.queues.resize(len(new.x), len(new.d))
        if self.recent and (entry.nodes != learner.nodes.names or old.x != new.x):
            self.recent.clear()
        self.queues.rearrange(rows, declared=spec.nodes is not None)
        self.record.add_change(entry, self.time)
        self.activity.move(learner.change(entry, spec), self.time)
        self.record.follow(learner)
        self.record.review(self.time)
        self.revision += 1
        return self._learn(self.queues.force(0, False), outputs)  # a silent node may have left

    def relearning(self) -> Relearning:
        return Relearning(self.record, self.learner, self.first_spec)

    def _adopt(self, entry: Relearnt) -> None:
        if entry.amendments <= self.record.lessons.learnt:  # another has overtaken it
            return
        relearning: Relearning | None = entry.relearning
        if relearning is None:
            relearning = self.relearning()
            relearning.amendments = entry.amendments
            relearning.pass_checkpoint(entry.checkpoint)
        relearning.catch_up(self.record, self.learner)
        learner = relearning.seek(self.record.lessons.next_round)
        learner.estimator.inherit_health(self.learner.estimator)
        learner.estimator.set_clock(self.time)
        learner.set_truth(self.learner.given_truth)
        self._take_on(learner)
        if relearning.checkpoint:
            self.record.keep_checkpoint(*relearning.checkpoint)
        self.record.caught_up(entry.amendments, self.time)

    def state(self, record: bool) -> tuple[dict[str, Any], Arrays]:
        fields, arrays = self.learner.state()
        fields |= {"first_spec": self.first_spec.model_dump(mode="json"), "time": self.time, "revision": self.revision}
        fields["began"] = self.began if record else self.time
        fields["record"], kept = self.record.state(record)
        return fields, arrays | nested(queues=self.queues.state(), activity=self.activity.state(), record=kept)

    def load(self, fields: dict[str, Any], arrays: Arrays) -> None:
        self.first_spec = parse_spec(fields["first_spec"])
        self.began, self.time, self.revision = (int(fields[name]) for name in ("began", "time", "revision"))
        self.queues.load(within(arrays, "queues"))
        self.activity.load(within(arrays, "activity"))
        self.record.load(fields["record"], within(arrays, "record"))
