"""An operator's or a reader's request, checked against a network and turned into a log entry or a reply."""

from collections.abc import Callable

import numpy as np
from pydantic import ValidationError

from sensorfit.protocol.bodies import unknown_field
from sensorfit.protocol.changes import Changes, Truth
from sensorfit.protocol.complaints import describe
from sensorfit.protocol.decoding import Payload, decode
from sensorfit.protocol.errors import BadRequest, BadSpec, SensorfitError
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_service.engine.admission import explain
from sensorfit_service.engine.entries import Changed, TruthGiven
from sensorfit_service.engine.network import Engine, build_estimator
from sensorfit_service.engine.reports import as_rows, to_json


def plan_change(engine: Engine, changes: Changes, check_budget: Callable[[BaseSpec, int], None]) -> Changed:
    old, given, known = engine.spec.model_dump(mode="json"), changes.model_extra or {}, engine.admission.roster.row
    changeable = sorted(engine.spec.changeable)
    for field, value in given.items():
        if field not in old:
            raise BadSpec(unknown_field(field, [*changeable, *Changes.model_fields]))
        if field not in changeable and value != old[field]:
            raise BadSpec(f"{field!r} cannot change while the network runs; these can: {', '.join(changeable)}")
    if missing := [repr(name) for name in changes.remove_nodes + changes.reset if name not in known]:
        raise BadSpec(f"the network has no node {listed(missing)}")
    dropped = set(changes.remove_nodes)
    if both := [repr(name) for name in changes.add_nodes if name in dropped]:
        raise BadSpec(f"{listed(both)} cannot be both added and removed; to start a node afresh, give it in reset")

    declared = given.get("nodes", old["nodes"])
    nodes = engine.nodes if declared is None else declared
    if not isinstance(nodes, list) or not all(isinstance(name, str) for name in nodes):
        raise BadSpec("nodes: give a list of names")
    present = set(nodes)
    nodes = [name for name in nodes if name not in dropped] + [
        name for name in changes.add_nodes if name not in present
    ]
    removed = known.keys() - nodes
    pruned = engine.spec.without_nodes(removed) if removed else {}
    spec = parse_spec(old | pruned | given | {"nodes": None if declared is None else nodes})
    nodes = list(dict.fromkeys(nodes + spec.named_nodes()))
    check_budget(spec, len(nodes))
    build_estimator(spec, nodes)  # whatever it refuses must not reach the log
    return Changed(spec.model_dump(mode="json"), nodes, [name for name in changes.reset if name not in removed])


def plan_truth(engine: Engine, truth: Truth) -> TruthGiven:
    rows = []
    for name, entry in truth.nodes.items():
        if not engine.admission.open and name not in engine.admission.roster.row:
            raise BadRequest(f"the network has no node {name!r}")
        try:
            rows.append(engine.spec.truth_row(name, entry))
        except ValueError as error:
            cause = describe(error.errors(include_input=False)) if isinstance(error, ValidationError) else error
            raise BadRequest(f"node {name!r}: {cause}") from None
    return TruthGiven(list(truth.nodes), np.array(rows))


def predict(engine: Engine, payload: Payload) -> bytes:
    (message,), decoded = decode([payload], engine.admission.layout)
    if isinstance(message, SensorfitError):
        raise message
    node, _ = engine.admission.check(decoded, np.array([message.size]))
    decoded.rejected.update(dict.fromkeys(decoded.late_labels, "x is missing"))
    if decoded.rejected:
        row = min(decoded.rejected)
        raise BadRequest(f"sample {row}: {explain(decoded, row)}", index=row)
    return to_json({"predictions": as_rows(engine.estimator.predict(node, decoded.samples.x)) if len(node) else []})
