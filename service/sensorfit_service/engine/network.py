"""The engine of one network. The live server, recovery and `sensorfit fit` all drive this."""

import math
import secrets
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from time import time_ns
from typing import Any

import numpy as np

from sensorfit.protocol.decoding import Head, Payload, decode
from sensorfit.protocol.frames import fit_to_layout
from sensorfit.protocol.limits import MAX_NODES
from sensorfit.protocol.messages import Ack, Reference, Rejection
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_kernels.estimator import NO_TICK, Arrays, Estimator, Floats, Indices
from sensorfit_service.engine.admission import Admission, Answer
from sensorfit_service.engine.entries import Admitted, Changed, Clocked, Entry, Forced
from sensorfit_service.engine.learner import Learner, nested, within
from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.engine.producers import GIVEN_UP
from sensorfit_service.engine.progress import Progress
from sensorfit_service.engine.recent import RecentSamples
from sensorfit_service.engine.record.replay import Relearning
from sensorfit_service.engine.records import pack, unpack
from sensorfit_service.engine.reports import render_estimates, summary
from sensorfit_service.engine.roster import Nodes
from sensorfit_service.engine.upgrades import upgraded
from sensorfit_service.engine.waits import Waits

CLOCK_SECONDS = 1.0
"""The least time between two looks at what the clock alone would change."""
STATUS_MILLISECONDS = 20
"""A count of statuses stands for this long for each thousand nodes, so that polling a large network costs little."""


def wall_clock() -> int:
    return time_ns() // 10**6


class Engine:
    """`admit`, `due`, `flushing` and `relearning` propose log entries; only `apply` changes the state."""

    def __init__(self, name: str, spec: BaseSpec, learner: Learner | None = None) -> None:
        self.name = name
        self.spec = spec
        self.renew()
        self._is_new = learner is None
        self.progress = Progress(learner or Learner(spec, Nodes(spec.named_nodes())))
        self.record, self.queues = self.progress.record, self.progress.queues
        self.admission = Admission(spec, self.progress.learner.nodes.names, self.record)
        self._statuses: Counter[str] = Counter()
        self._counted = -math.inf
        self.start_waits(0, lambda: 0)

    @property
    def nodes(self) -> list[str]:
        return self.admission.roster.names

    @property
    def first_spec(self) -> BaseSpec:
        return self.progress.first_spec

    @property
    def estimator(self) -> Estimator:
        """It gives way to another after a correction."""
        return self.progress.learner.estimator

    @property
    def truth(self) -> Floats | None:
        return self.progress.learner.truth

    @property
    def recent(self) -> RecentSamples | None:
        return self.progress.recent

    def admit(
        self,
        payloads: Iterable[Payload],
        most_nodes: Callable[[], int] = lambda: MAX_NODES,
        after: Admitted | None = None,
    ) -> tuple[Admitted | None, list[Answer]]:
        """Decode and check messages. It may answer only the first ones, and leave the rest for the next call."""
        entry, answers = self.admission.admit(*decode(payloads, self.admission.layout), most_nodes, after)
        if entry:
            entry.time = self.clock()
        return entry, answers

    def deadline(self) -> float | None:
        """When something is next `due`, on the clock that `apply` is given."""
        wait = self._waits.deadline(self.spec.max_wait)
        deadline = self._next_look if wait is None else min(wait, self._next_look)
        return deadline if deadline < math.inf else None

    def due(self, now: float) -> Entry | None:
        """The entry that is needed because a wait has run out, the queues are full, or time has passed."""
        if (arrivals := self._waits.overdue(now, self.spec.max_wait)) is not None:
            return Forced(arrivals, wait_ran_out=True, time=self.clock())
        if (arrivals := self.queues.overflow()) is not None:
            return Forced(arrivals, wait_ran_out=False)
        return self._by_the_clock(now) if now >= self._next_look else None

    def _by_the_clock(self, now: float) -> Entry | None:
        time, expiry = self.clock(), math.inf
        if self.spec.expire_after and self.admission.open:
            # A node cannot be heard while the server is down.
            ends = np.maximum(self.progress.activity.silent_since, self._started) + 1000 * self.spec.expire_after
            ends[self.admission.roster.rows(self.spec.named_nodes())] = math.inf
            expiry = ends.min(initial=math.inf) + 1000 * self.spec.expire_after / 16  # so that many go at once
            if expiry <= time:
                nodes = [name for name, end in zip(self.nodes, ends.tolist(), strict=True) if end > time]
                return Changed(self.spec.model_dump(mode="json"), nodes, [], expiry=True, time=time)
        ageing = self.record.next_step if self.record.size else math.inf
        if (alarm := min(self.estimator.next_silence() or math.inf, ageing, expiry)) <= time:
            return Clocked(time=time)
        self._next_look = now + max(CLOCK_SECONDS, min((alarm - time) / 1000, 3600)) if alarm < math.inf else math.inf
        return None

    def flushing(self) -> Forced | None:
        return Forced(self.queues.arrivals, wait_ran_out=False, time=self.clock()) if self.queues.waiting else None

    def relearning(self) -> Relearning | None:
        """The work of learning the corrections so far, if any are not learnt. It may run beside all else."""
        return self.progress.relearning() if self.record.stale else None

    def apply(self, entry: Entry, now: float, outputs: bool = False) -> list[Outputs]:
        """`enrol` and `advance`. `now` only times the waits, and `outputs` only asks for them: neither is state."""
        self.enrol(entry)
        return self.advance(entry, now, outputs)

    def enrol(self, entry: Entry) -> None:
        """Let admission know of an entry, once the one before has advanced. Then another thread may `admit`."""
        self._is_new = False
        if isinstance(entry, Admitted):
            self.admission.record(entry, self.queues.arrivals)
        elif isinstance(entry, Changed):
            self.spec = parse_spec(entry.spec)
            self.admission.change(entry, self.spec)

    def advance(self, entry: Entry, now: float, outputs: bool = False) -> list[Outputs]:
        results = self.progress.advance(entry, self.spec, outputs)
        self._waits.note(now, self.queues.oldest, self.queues.arrivals, self.spec.max_wait)
        if isinstance(entry, Clocked | Changed) or self._next_look > now + CLOCK_SECONDS:
            self._next_look = now + CLOCK_SECONDS
        return results

    def may_fetch(self, entry: Entry) -> bool:
        """Whether advancing by this entry, once it is enrolled, might read a stored page."""
        if not isinstance(entry, Admitted):
            return not isinstance(entry, Forced | Clocked)
        end = self.record.lessons.spans_end
        return bool(entry.references or entry.replacing or (end > NO_TICK and entry.tick.min(initial=end) < end))

    def give_up(self, entry: Entry) -> None:
        """Pass over an entry that cannot be applied. Its messages keep their numbers, and may be sent again."""
        if isinstance(entry, Admitted):  # later entries count on its new nodes
            receipts = {name: [each % 2**32 | GIVEN_UP for each in new] for name, new in entry.receipts.items()}
            none = entry.node[:0]
            self.apply(Admitted(entry.joined, receipts, [], none, none, none, entry.x[:0], entry.d[:0]), 0)

    def start_waits(self, now: float, clock: Callable[[], int] = wall_clock) -> None:
        """Time every waiting sample from now, whatever a replay went by, and stamp new entries by this clock."""
        self.clock = clock
        """Milliseconds since 1970, or 0 where time stands still."""
        self._waits, self._started, self._next_look = Waits(), self.clock(), now + CLOCK_SECONDS
        self._waits.note(now, self.queues.oldest, self.queues.arrivals, self.spec.max_wait)

    def feed(
        self, samples: Samples | None, outputs: bool = False, references: Sequence[Reference] = ()
    ) -> tuple[Sequence[Rejection], list[Outputs]]:
        """Admit and apply one message, with no log and a clock that stands still."""
        layout = self.admission.layout
        if samples is None:
            decoded = decode([], layout)[1]
        else:
            node, tick = (np.require(column, np.int64, ["C", "W"]) for column in (samples.node, samples.tick))
            x, d = (np.require(column, np.float64, ["C", "W"]) for column in (samples.x, samples.d))
            decoded = fit_to_layout(Samples(samples.names, node, x, d, tick), layout)
        head = Head(None, None, len(decoded.samples), references)
        entry, (ack,) = self.admission.admit([head], decoded, lambda: MAX_NODES)
        assert isinstance(ack, Ack)
        results = self.apply(entry, 0, outputs) if entry else []
        if forced := self.due(-math.inf):
            results += self.apply(forced, 0, outputs)
        return ack.rejected, results

    def flush(self, outputs: bool = False) -> list[Outputs]:
        """Close every waiting round and learn every correction, with no log."""
        results = self.apply(forced, 0, outputs) if (forced := self.flushing()) else []
        if relearning := self.relearning():
            self.apply(relearning.run(), 0)
        return results

    def measures(self) -> dict[str, float]:
        return self.progress.learner.measures()

    def curves(self) -> dict[str, Any]:
        return self.progress.learner.curves()

    def head(self) -> dict[str, Any]:
        readings = self.record.cursor if self.admission.layout.labelled else 0
        head = {"network": self.name, "kind": self.spec.kind, "id": self.id, "revision": self.progress.revision}
        return head | {"readings": readings, "last_seen": self.progress.activity.last_seen}

    def summary(self) -> dict[str, Any]:
        """The network's line in a list."""
        if not 0 <= self.clock() - self._counted < len(self.nodes) // 1000 * STATUS_MILLISECONDS:
            self._statuses = Counter(self.estimator.estimates(np.arange(len(self.nodes))).nodes["status"])
            self._counted = self.clock()
        line = {"nodes": len(self.nodes), "statuses": self._statuses, "unit": getattr(self.spec, "unit", None)}
        return self.head() | line | summary(self.measures())

    def node_columns(self, rows: Indices) -> dict[str, Any]:
        """Every field of these nodes' estimates."""
        return self._activity(rows) | self.estimator.estimates(rows).nodes

    def _activity(self, rows: Indices) -> dict[str, Any]:
        return self.progress.activity.columns(rows, answered=self.admission.layout.labelled)

    def estimates(self, nodes: Sequence[str] | None = None, fields: Sequence[str] | None = None) -> bytes:
        """The estimates object, as JSON, with only these nodes and these fields of each if any are named."""
        head = self.head() | {"waiting": self.queues.waiting}
        return render_estimates(head, self.progress.learner, self.admission.roster, nodes, fields, self._activity)

    def renew(self) -> None:
        """Become another network, as a copy does. `id` tells it from any other that has had its name."""
        self.id = secrets.token_hex(8)

    def state(self, record: bool = True) -> tuple[dict[str, Any], Arrays]:
        """Valid until the next entry. With the `record`, it goes with the pages of `record.keys()`."""
        if self._is_new:  # its spec says it all
            return {"spec": self.spec.model_dump(mode="json"), "nodes": self.nodes, "id": self.id}, {}
        fields, arrays = self.progress.state(record)
        fields |= {"id": self.id, "resets": self.admission.resets}
        fields["producers"], producers = self.admission.producers.state()
        fields["identified"], identified = self.admission.identified.state()
        return fields, arrays | nested(producers=producers, identified=identified)

    @classmethod
    def from_state(cls, name: str, fields: dict[str, Any], arrays: Arrays) -> "Engine":
        """Takes over the arrays. Raises ValueError for a state that does not hold together."""
        try:
            if fields.keys() == {"spec", "nodes", "id"}:
                if (spec := parse_spec(fields["spec"])).named_nodes() != fields["nodes"]:
                    raise ValueError("the nodes are not those of the spec")
                engine = cls(name, spec)
                engine.id = str(fields["id"])
                return engine
            fields, arrays = upgraded(fields, arrays)
            learner = Learner.from_state(fields, arrays)
            engine = cls(name, learner.spec, learner)
            engine.id = str(fields["id"])
            engine.admission.resets.update(fields["resets"])
            engine.progress.load(fields, arrays)
            engine.admission.producers.load(fields["producers"], within(arrays, "producers"))
            engine.admission.identified.load(fields["identified"], within(arrays, "identified"))
        except (LookupError, TypeError, OverflowError, struct.error) as error:
            raise ValueError(f"a part of the state is missing or of the wrong form ({error!r})") from None
        return engine

    def snapshot(self, record: bool = True) -> bytes:
        return pack(*self.state(record))

    @classmethod
    def restore(cls, name: str, snapshot: bytes) -> "Engine":
        return cls.from_state(name, *unpack(snapshot))
