"""An estimator with its spec, nodes and history: all that labels make, and so all that is learnt again."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from sensorfit.protocol.errors import BadSpec
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_kernels.estimator import Arrays, Estimator, Floats, Indices, Rounds
from sensorfit_service.engine.entries import Changed, TruthGiven
from sensorfit_service.engine.history import History
from sensorfit_service.engine.roster import Nodes


def build_estimator(spec: BaseSpec, nodes: Sequence[str]) -> Estimator:
    construct: Any = spec.estimator_class()
    try:
        estimator: Estimator = construct(nodes=len(nodes), **spec.options(nodes))
    except ValueError as error:
        raise BadSpec(str(error)) from None
    return estimator


def nested(**groups: Arrays) -> Arrays:
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def within(arrays: Arrays, group: str) -> Arrays:
    return {name.removeprefix(f"{group}/"): array for name, array in arrays.items() if name.startswith(f"{group}/")}


class Learner:
    def __init__(self, spec: BaseSpec, nodes: Nodes) -> None:
        self.spec, self.nodes, self.layout = spec, nodes, spec.layout()
        self.estimator = build_estimator(spec, nodes.names)
        self.history = History()
        self.time = 0
        """When the last round came."""
        self.set_truth(TruthGiven([], np.empty(0)))

    def measures(self) -> dict[str, float]:
        """The running figures. `exact` says whether `msd` is measured against a truth."""
        counts = {"round": self.estimator.rounds, "samples": self.estimator.samples, "exact": self.truth is not None}
        return {**counts, **self.estimator.measures(self.truth)}

    def curves(self) -> dict[str, Any]:
        """The running figures by round, up to this one."""
        return self.history.columns(self.measures() | {"time": self.time})

    def advance(self, rounds: Rounds, time: int | Indices, outputs: bool = False) -> Arrays:
        """`time` is one for all of the rounds, or one for each."""
        parts, done = [], 0
        for part, point_due in self.history.split(rounds, len(self.nodes)):
            parts.append(self.estimator.advance(part, outputs))
            done += len(part.tick)
            self.time = time if isinstance(time, int) else int(time[done - 1])
            if point_due:
                self.history.add(self.measures() | {"time": self.time})
        return joined(parts)

    def grow(self, names: Sequence[str]) -> None:
        self.estimator.add_nodes(len(names))
        self.nodes.extend(names)
        self.set_truth(self.given_truth)

    def change(self, entry: Changed, spec: BaseSpec) -> Indices:
        """Gives the old row of each node, or -1 for one that starts afresh."""
        rows, reset = self.nodes.named(entry.nodes), set(entry.reset)
        rows[[name in reset for name in entry.nodes]] = -1
        columns, self.spec = self.layout.x, spec
        self.layout, self.nodes = self.spec.layout(), self.nodes.moved(entry.nodes, rows)
        self.estimator.reconfigure(rows, self.spec.options(entry.nodes))
        if entry.seeds:
            lines = np.array(list(entry.seeds.values()))
            cast("Any", self.estimator).seed(self.nodes.named(list(entry.seeds)), lines[:, :-1], lines[:, -1])
        self.set_truth(self.given_truth if columns == self.layout.x else TruthGiven([], np.empty(0)))
        return rows

    def set_truth(self, given: TruthGiven) -> None:
        """Keep the truth by name, since its nodes may join later, and line it up with those that are here."""
        self.given_truth = given
        self.truth: Floats | None = None
        if given.nodes and (known := (rows := self.nodes.named(given.nodes)) >= 0).any():
            self.truth = np.full((len(self.nodes), *given.rows.shape[1:]), np.nan)
            self.truth[rows[known]] = given.rows[known]

    def state(self) -> tuple[dict[str, Any], Arrays]:
        names, history = self.history.state()
        fields = {"spec": self.spec.model_dump(mode="json"), "nodes": self.nodes.names, "issued": self.nodes.issued}
        fields |= {"history": names, "truth": self.given_truth.nodes, "learnt_at": self.time}
        arrays = nested(estimator=self.estimator.state(), history=history, truth={"rows": self.given_truth.rows})
        return fields, arrays | {"serials": self.nodes.serials}

    @classmethod
    def from_state(cls, fields: Mapping[str, Any], arrays: Arrays) -> Self:
        names, serials, issued = fields["nodes"], arrays["serials"].astype(np.int64), int(fields["issued"])
        distinct = len(set(names)) == len(names) == len(np.unique(serials))
        if serials.shape != (len(names),) or not distinct or ((serials < 0) | (serials >= issued)).any():
            raise ValueError("the nodes are not distinct")
        learner = cls(parse_spec(fields["spec"]), Nodes(names, serials, issued))
        learner.estimator.load(within(arrays, "estimator"))
        learner.history.load(fields["history"], within(arrays, "history"))
        learner.time = int(fields["learnt_at"])
        learner.set_truth(TruthGiven(fields["truth"], arrays["truth/rows"]))
        return learner


def joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
