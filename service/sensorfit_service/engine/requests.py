"""An operator's or a reader's request, checked against a network and turned into a log entry or a reply."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from sensorfit.protocol.bodies import unknown_field
from sensorfit.protocol.changes import Changes, Coefficients, Retraction, Truth
from sensorfit.protocol.complaints import describe
from sensorfit.protocol.decoding import Payload, decode
from sensorfit.protocol.errors import BadRequest, BadSpec, Gone, SensorfitError
from sensorfit.protocol.samples import listed, wrong_length
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_service.engine.checks import NO_NODES, NO_RECORD, explain
from sensorfit_service.engine.entries import Changed, Retracted, TruthGiven
from sensorfit_service.engine.learner import build_estimator
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.record.pages import LAST_TICK
from sensorfit_service.engine.reports import as_rows, to_json

TRIAL_BYTES = 16 * 2**20
"""A change is tried on as many of the nodes as take this much."""


def plan_change(
    engine: Engine, changes: Changes, check_budget: Callable[[BaseSpec, int], None] = lambda spec, nodes: None
) -> Changed:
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
    if isinstance(features := given.get("features"), list):
        pruned |= engine.spec.without_features(set(engine.admission.layout.x) - set(map(str, features)))
    spec = parse_spec(old | pruned | given | {"nodes": None if declared is None else nodes})
    nodes = list(dict.fromkeys(nodes + spec.named_nodes() + (list(changes.seed) if declared is None else [])))
    if missing := [repr(name) for name in changes.seed.keys() - nodes]:
        raise BadSpec(f"seed: the network has no node {listed(missing)}")
    seeds = {name: _line(spec, name, coefficients) for name, coefficients in changes.seed.items()}
    check_budget(spec, len(nodes))
    _try(spec, nodes)
    reset = [name for name in changes.reset if name not in removed]
    return Changed(spec.model_dump(mode="json"), nodes, reset, seeds, time=engine.clock())


def _try(spec: BaseSpec, nodes: list[str]) -> None:
    """Whatever the estimator refuses must not reach the log."""
    if (most := max(2, len(nodes) * TRIAL_BYTES // spec.state_bytes(len(nodes) or 1))) < len(nodes):
        fewer = spec.without_nodes(set(nodes[most:])) | {"nodes": spec.nodes and nodes[:most]}
        spec, nodes = parse_spec(spec.model_dump(mode="json") | fewer), nodes[:most]
    build_estimator(spec, nodes)


def _line(spec: BaseSpec, node: str, given: Coefficients) -> list[float]:
    layout, w = spec.layout(), given.w
    if not layout.labelled:
        raise BadSpec("seed: only a regression network has coefficients")
    if isinstance(w, dict):
        if unknown := w.keys() - layout.x:
            raise BadSpec(f"seed: node {node!r}: {min(unknown)!r} is not a feature ({listed(layout.x)})")
        w = [w.get(name, 0.0) for name in layout.x]
    if len(w) != len(layout.x):
        raise BadSpec(f"seed: node {node!r}: {wrong_length('w', len(w), layout.x)}")
    if given.intercept and not getattr(spec, "intercept", True):
        raise BadSpec(f"seed: node {node!r} is given an intercept, and the network has none")
    return [*w, given.intercept]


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


def plan_retraction(engine: Engine, retraction: Retraction) -> Retracted:
    start, stop, record = retraction.start, retraction.stop, engine.record
    if not engine.admission.layout.labelled:
        raise BadRequest("only a regression network has labels to retract")
    if start >= stop:
        raise BadRequest(f"from is {start} and to is {stop}, so no tick lies between them")
    if retraction.nodes == []:
        raise BadRequest(NO_NODES)
    if not record.correctable:
        raise Gone(NO_RECORD)
    if (first := max(record.lessons.rounds.first_tick, record.lessons.sure_from)) == LAST_TICK:
        raise Gone("the labels so far are not kept, so only later ones can be retracted")
    if start < first:
        raise Gone(f"the labels before tick {first} are no longer kept; retract from there on", first_tick=first)
    if retraction.nodes is None:
        return Retracted(start, stop, None, time=engine.clock())
    known, former = engine.admission.roster.row, record.former_serials(set(retraction.nodes))
    if missing := [repr(name) for name in retraction.nodes if name not in known and name not in former]:
        raise BadRequest(f"the network has no node {listed(missing)}")
    rows = [known[name] for name in retraction.nodes if name in known]
    serials = set(engine.progress.learner.nodes.serials[rows].tolist()).union(*former.values())
    return Retracted(start, stop, rows, sorted(serials), time=engine.clock())


def predict(engine: Engine, payload: Payload) -> bytes:
    """A row that cannot be answered is `invalid`, with the reason. A value out of range counts as missing."""
    layout = engine.admission.layout
    (message,), decoded = decode([payload], replace(layout, gaps=layout.gaps or layout.labelled))
    if isinstance(message, SensorfitError):
        raise message
    x, low, high = decoded.samples.x, layout.low[: len(layout.x)], layout.high[: len(layout.x)]
    if layout.labelled:
        x[(x < low) | (x > high)] = np.nan
        decoded.samples.d[:] = np.nan
    decoded.rejected.update(dict.fromkeys(decoded.late_labels, "x is missing"))
    node, *_ = engine.admission.check(decoded, np.array([message.size]))
    good = np.delete(np.arange(len(node)), list(decoded.rejected))
    columns = engine.estimator.predict(node[good], x[good]) if len(good) else {}
    answers = dict(zip(good.tolist(), as_rows(columns), strict=True))
    invalid = dict.fromkeys(("value", "std") if layout.labelled else ("sources", "cleaned")) | {"quality": "invalid"}
    rows = [answers.get(row) or invalid | {"reason": explain(decoded, row)} for row in range(len(node))]
    return to_json({"predictions": rows})
