"""The engine of one network. The live server, recovery and `sensorfit fit` all drive this."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sensorfit.protocol.decoding import Head, Payload, decode
from sensorfit.protocol.errors import BadSpec
from sensorfit.protocol.frames import fit_to_layout
from sensorfit.protocol.limits import MAX_NODES
from sensorfit.protocol.messages import Ack, Rejection
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_kernels.estimator import Arrays, Estimator, Floats
from sensorfit_kernels.theory.operating_point import Analysable
from sensorfit_service.engine.admission import Admission, Answer
from sensorfit_service.engine.entries import Admitted, Changed, Entry, Forced, TruthGiven
from sensorfit_service.engine.history import History
from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.engine.queues import Closed, Queues
from sensorfit_service.engine.recent import RecentSamples
from sensorfit_service.engine.records import pack, unpack
from sensorfit_service.engine.reports import render_estimates
from sensorfit_service.engine.waits import Waits


def build_estimator(spec: BaseSpec, nodes: Sequence[str]) -> Estimator:
    construct: Any = spec.estimator_class()
    try:
        estimator: Estimator = construct(nodes=len(nodes), **spec.options(nodes))
    except ValueError as error:
        raise BadSpec(str(error)) from None
    return estimator


class Engine:
    """`admit`, `due` and `flushing` propose log entries and change nothing; only `apply` changes the state."""

    def __init__(self, name: str, spec: BaseSpec, nodes: Sequence[str] | None = None) -> None:
        nodes = spec.named_nodes() if nodes is None else nodes
        self.name = name
        self.spec = self.first_spec = spec
        self.estimator = build_estimator(spec, nodes)
        self.admission = Admission(spec, nodes)
        layout = self.admission.layout
        self.queues = Queues(np.full(len(nodes), spec.nodes is not None), len(layout.x), len(layout.d))
        self.history = History()
        self.recent = RecentSamples(self.estimator) if isinstance(self.estimator, Analysable) else None
        self._waits = Waits()
        self._set_truth(TruthGiven([], np.empty(0)))

    @property
    def nodes(self) -> list[str]:
        return self.admission.roster.names

    def admit(
        self,
        payloads: Iterable[Payload],
        most_nodes: Callable[[], int] = lambda: MAX_NODES,
        after: Admitted | None = None,
    ) -> tuple[Admitted | None, list[Answer]]:
        """Decode and check messages. Past a bound on their size it answers only the first ones."""
        return self.admission.admit(*decode(payloads, self.admission.layout), most_nodes, after)

    def deadline(self) -> float | None:
        """When the next wait runs out, on the clock that `apply` is given."""
        return self._waits.deadline(self.spec.max_wait)

    def due(self, now: float) -> Forced | None:
        """The forcing that is needed because a wait has run out or the queues are full."""
        if (arrivals := self._waits.overdue(now, self.spec.max_wait)) is not None:
            return Forced(arrivals, wait_ran_out=True)
        if (arrivals := self.queues.overflow()) is not None:
            return Forced(arrivals, wait_ran_out=False)
        return None

    def flushing(self) -> Forced | None:
        return Forced(self.queues.arrivals, wait_ran_out=False) if self.queues.waiting else None

    def apply(
        self, entry: Entry, now: float, outputs: bool = False, recorded: Callable[[], object] | None = None
    ) -> list[Outputs]:
        """Advance by one entry. `now` only times the waits, and `outputs` only asks for them: neither is state.

        `recorded` is called once admission knows of these samples. From then on, another thread may `admit`.
        """
        results: list[Outputs] = []
        match entry:
            case Admitted():
                self.admission.record(entry)
                if recorded:
                    recorded()
                results = self._take(entry, outputs)
            case Forced():
                results = self._advance(self.queues.force(entry.arrivals, entry.wait_ran_out), outputs)
            case Changed():
                self._change(entry)
                results = self._advance(self.queues.force(0, False), outputs)  # a silent node may have left
            case TruthGiven():
                self._set_truth(entry)
        self._note_waits(now)
        return results

    def start_waits(self, now: float) -> None:
        """Time every waiting sample from now, whatever clock a replay went by."""
        self._waits = Waits()
        self._note_waits(now)

    def _note_waits(self, now: float) -> None:
        self._waits.note(now, self.queues.oldest, self.queues.arrivals, self.spec.max_wait)

    def feed(self, samples: Samples, outputs: bool = False) -> tuple[Sequence[Rejection], list[Outputs]]:
        """Admit and apply one message, with no log and a clock that stands still."""
        node, tick = (np.require(column, np.int64, ["C", "W"]) for column in (samples.node, samples.tick))
        x, d = (np.require(column, np.float64, ["C", "W"]) for column in (samples.x, samples.d))
        decoded = fit_to_layout(Samples(samples.names, node, x, d, tick), self.admission.layout)
        entry, (ack,) = self.admission.admit([Head(None, None, len(samples))], decoded, lambda: MAX_NODES)
        assert isinstance(ack, Ack)
        results = self.apply(entry, 0, outputs) if entry else []
        if forced := self.due(-np.inf):
            results += self.apply(forced, 0, outputs)
        return ack.rejected, results

    def flush(self, outputs: bool = False) -> list[Outputs]:
        """Close every waiting round, with no log."""
        return self.apply(forced, 0, outputs) if (forced := self.flushing()) else []

    def measures(self) -> dict[str, float]:
        """The running figures. `exact` says whether `msd` is measured against a truth."""
        counts = {"round": self.estimator.rounds, "samples": self.estimator.samples, "exact": self.truth is not None}
        return {**counts, **self.estimator.measures(self.truth)}

    def curves(self) -> dict[str, Any]:
        """The running figures by round, up to this one."""
        return self.history.columns(self.measures())

    def estimates(self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None) -> bytes:
        """The estimates object, as JSON, with only these nodes and these fields of each if any are named."""
        head = {"network": self.name, "kind": self.spec.kind, "waiting": self.queues.waiting}
        return render_estimates(head, self.measures(), self.estimator, self.admission.roster, nodes, fields)

    def _take(self, entry: Admitted, outputs: bool) -> list[Outputs]:
        if entry.node.max(initial=-1) >= len(self.nodes):  # kernels do not check their indices
            raise ValueError("it has samples of a node that a skipped entry added")
        if entry.joined:
            self.estimator.add_nodes(len(entry.joined))
            self.queues.add_nodes(len(entry.joined))
            self._set_truth(self._given_truth)
        ends, node, tick, x, d = entry.message_ends, entry.node, entry.tick, entry.x, entry.d
        unlabelled = np.flatnonzero(np.isnan(d[:, 0])) if self.admission.layout.labelled else np.empty(0, np.int64)
        if not len(unlabelled):
            return self._advance(self.queues.push(ends, node, tick, x, d), outputs)
        labelled = np.flatnonzero(~np.isnan(d[:, 0]))
        columns = (column.take(labelled, axis=0) for column in (node, tick, x, d))
        results = self._advance(self.queues.push(labelled.searchsorted(ends), *columns), outputs)  # type: ignore[arg-type]
        if outputs:
            by_row = dict(entry.ids)
            ids = {i: by_row[row] for i, row in enumerate(unlabelled.tolist()) if row in by_row} if by_row else {}
            predicted = self.estimator.predict(node[unlabelled], x[unlabelled])
            results.append(Outputs(node[unlabelled], tick[unlabelled], predicted, ids))
        return results

    def _advance(self, closed: Closed | None, outputs: bool) -> list[Outputs]:
        if closed is None:
            return []
        if self.recent:
            self.recent.add(closed.rounds, len(self.nodes))
        parts = []
        for rounds, point_due in self.history.split(closed.rounds, len(self.nodes)):
            parts.append(self.estimator.advance(rounds, outputs))
            if point_due:
                self.history.add(self.measures())
        if not outputs:
            return []
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if not self.admission.layout.labelled:  # signals are read beside the channels that they came from
            columns["channels"] = closed.rounds.x
        return [Outputs(closed.rounds.node, closed.tick, columns, {})]

    def _change(self, entry: Changed) -> None:
        self.spec = parse_spec(entry.spec)
        if self.recent and entry.nodes != self.nodes:
            self.recent.clear()
        rows = self.admission.roster.rows(entry.nodes)
        self.admission.reconfigure(self.spec, entry.nodes)
        self.admission.awaited.keep_only(set(entry.nodes) - set(entry.reset))
        self.queues.rearrange(rows, declared=self.spec.nodes is not None)
        rows[self.admission.roster.rows(entry.reset)] = -1
        self.estimator.reconfigure(rows, self.spec.options(entry.nodes))
        self._set_truth(self._given_truth)

    def _set_truth(self, given: TruthGiven) -> None:
        """Keep the truth by name, since its nodes may join later, and line it up with those that are here."""
        self._given_truth = given
        self.truth: Floats | None = None
        rows = self.admission.roster.rows(given.nodes)
        if (rows >= 0).any():
            self.truth = np.full((len(self.nodes), *given.rows.shape[1:]), np.nan)
            self.truth[rows[rows >= 0]] = given.rows[rows >= 0]

    def snapshot(self) -> bytes:
        fields: dict[str, Any] = {
            "first_spec": self.first_spec.model_dump(mode="json"),
            "spec": self.spec.model_dump(mode="json"),
            "nodes": self.nodes,
            "truth": self._given_truth.nodes,
        }
        groups = {"estimator": self.estimator.state(), "queues": self.queues.state()}
        groups["truth"] = {"rows": self._given_truth.rows}
        fields["history"], groups["history"] = self.history.state()
        fields["producers"], groups["producers"] = self.admission.producers.state()
        fields["awaited"], groups["awaited"] = self.admission.awaited.state()
        return pack(fields, {f"{group}/{name}": array for group in groups for name, array in groups[group].items()})

    @classmethod
    def restore(
        cls, name: str, snapshot: bytes, check_budget: Callable[[BaseSpec, int], None] | None = None
    ) -> "Engine":
        fields, arrays = unpack(snapshot)
        spec = parse_spec(fields["spec"])
        if check_budget:
            check_budget(spec, len(fields["nodes"]))
        groups: dict[str, Arrays] = {}
        for path, array in arrays.items():
            group, _, key = path.partition("/")
            groups.setdefault(group, {})[key] = array
        engine = cls(name, spec, fields["nodes"])
        engine.first_spec = parse_spec(fields["first_spec"])
        engine.estimator.load(groups["estimator"])
        engine.queues.load(groups["queues"])
        engine.history.load(fields["history"], groups["history"])
        engine.admission.producers.load(fields["producers"], groups["producers"])
        engine.admission.awaited.load(fields["awaited"], groups["awaited"])
        engine._set_truth(TruthGiven(fields["truth"], groups["truth"]["rows"]))
        return engine
