"""Questions about a network's past. Each takes a view of the engine, and gives the work to do on it in any thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sensorfit.protocol.errors import BadRequest, Gone, NotFound
from sensorfit.protocol.times import LAST_SECOND, written_times
from sensorfit_kernels.estimator import NO_TICK
from sensorfit_service.engine.checks import NO_RECORD
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.record.lessons import SAMPLE, is_label, latest
from sensorfit_service.engine.record.pages import LAST_TICK, Rows, Series, tick_range
from sensorfit_service.engine.record.readings import MAX_SCANNED_PAGES
from sensorfit_service.engine.reports import render_estimates
from sensorfit_service.engine.roster import Roster

CALIBRATION_POINTS = 100

Columns = dict[str, Any]


def _first_after(series: Series, column: str, value: int) -> tuple[int, int]:
    """The place and number of the first row with a greater time or tick."""
    for offset, rows in series.scan(lambda page: (page.time if column == "time" else page.ticks[-1]) > value):
        if (later := rows[column] > value).any():
            return offset + int(later.argmax()), int(rows["number"][later.argmax()])
    return series.count, LAST_TICK


def _end_of_labels(rounds: Series, time: int) -> int:
    """The round after the last one that has a tick which is a time, and no later than this."""
    for _, rows in rounds.scan(lambda page: page.meets(LAST_SECOND, time), backwards=True):
        if len(numbers := rows["number"][(rows["tick"] >= LAST_SECOND) & (rows["tick"] <= time)]):
            return int(numbers[-1]) + 1
    return 0


def estimates_at(
    engine: Engine, time: int, nodes: Sequence[str] | None, fields: Sequence[str] | None
) -> Callable[[], tuple[bytes, tuple[str, ...]]]:
    """The calibration that was in force at a time by the server's clock, as JSON, and its features.

    Samples that were sent long after they were taken had none then. So for a time before the record, where ticks are
    times, it is what the labels up to that tick give.
    """
    replay, written = engine.progress.relearning(), written_times(np.array([time]))[0]
    lessons = replay.record.lessons
    if time > engine.clock() + 60_000:
        raise BadRequest(f"at is {written}, which is still to come")
    if not replay.record.correctable:
        raise Gone(NO_RECORD)
    recorded = lessons.checkpoints and time >= max(engine.progress.began, lessons.checkpoints[0].time) > 0
    head = {"network": engine.name, "kind": engine.spec.kind, "at": time, "clock": "server" if recorded else "tick"}

    def work() -> tuple[bytes, tuple[str, ...]]:
        end = 0
        if recorded:
            replay.amendments, _ = _first_after(lessons.amendments, "time", time)
        elif not (end := _end_of_labels(lessons.rounds, time)):
            raise Gone(f"the record does not reach back to {written}")
        _, stop = _first_after(lessons.rounds, "time" if recorded else "tick", time)
        learner = replay.seek(min(stop, lessons.next_round))
        if end > stop:  # the labels did not come in the order of their ticks
            replay.go_on(learner, end, time)
        return render_estimates(head, learner, Roster(learner.nodes.names), nodes, fields, None), learner.layout.x

    return work


def _row(engine: Engine, node: str) -> int:
    if node not in engine.admission.roster.row:
        raise NotFound(f"network {engine.name!r} has no node {node!r}")
    if not engine.admission.layout.labelled:
        raise BadRequest("only a regression network has labels and calibrations")
    return engine.admission.roster.row[node]


def calibrations(engine: Engine, node: str) -> Callable[[], Columns]:
    """A node's line at even steps through the record, as the labels now stand, in the present features."""
    serial = engine.progress.learner.nodes.serials[[_row(engine, node)]]
    replay, features = engine.progress.relearning(), engine.admission.layout.x
    lessons = replay.record.lessons

    def work() -> Columns:
        columns: Columns = {name: [] for name in ("time", "tick", "samples", "w", "intercept")}
        first = lessons.checkpoints[0].round if lessons.checkpoints else lessons.next_round
        for stop in np.unique(np.linspace(first, lessons.next_round, CALIBRATION_POINTS).astype(int))[1:].tolist():
            learner = replay.seek(stop)
            row = learner.nodes.rows(serial)
            if row[0] < 0 or not (estimates := learner.estimator.estimates(row).nodes)["samples"][0]:
                continue
            w = dict(zip(learner.layout.x, estimates["w"][0], strict=True))
            tick = next(lessons.in_force(stop - 1, stop, 0))["tick"].max()
            point = learner.time or None, None if tick == NO_TICK else tick, estimates["samples"][0]
            line = [w.get(name, 0.0) for name in features], estimates["intercept"][0]
            for column, value in zip(columns.values(), point + line, strict=True):
                column.append(value)
        return {
            name: np.array(column, None if name in ("w", "intercept") else object) for name, column in columns.items()
        }

    return work


def labels(
    engine: Engine, nodes: Sequence[str] | None, since: int | None, until: int | None, last: int
) -> Callable[[], Columns]:
    """The `last` so many labels as they now stand, of these nodes and with since ≤ tick < until."""
    record, known = engine.record.frozen(), engine.progress.learner.nodes.frozen()
    serials = known.serials[[_row(engine, node) for node in (engine.nodes if nodes is None else nodes)]]
    lessons, (first, final) = record.lessons, tick_range(since, until)

    def work() -> Columns:
        spans = [(page.least, page.greatest + 1) for page in lessons.rounds.pages if page.meets(first, final)]
        spans.append((lessons.rounds.pages[-1].greatest + 1 if lessons.rounds.pages else 0, lessons.next_round))
        lots: list[Rows] = []
        for span in spans[::-1][:MAX_SCANNED_PAGES]:
            for rows in lessons.in_force(*span, lessons.amendments.count):
                inside = (rows["tick"] >= first) & (rows["tick"] <= final)
                lots.append(rows[inside & is_label(rows) & np.isin(rows["node"], serials)])
            if sum(map(len, lots)) >= last:
                break
        rows, none = latest(lots, lessons.dtype)[-last:], np.array(None)
        return {
            "node": [known.names[row] for row in known.rows(rows["node"]).tolist()],
            "tick": np.where(rows["tick"] == NO_TICK, none, rows["tick"]),
            "to": np.where(rows["count"] == SAMPLE, none, rows["key"]),
            "time": rows["time"],
            "x": np.ascontiguousarray(rows["x"][:, record.features] / np.maximum(rows["count"], 1)[:, None]),
            "d": rows["d"][:, 0],
        }

    return work


def with_values(engine: Engine, found: Columns) -> Columns:
    """Labels, each beside what the present calibration makes of its x."""
    rows, x = engine.admission.roster.rows(found["node"]), found["x"]
    fits = len(rows) and x.shape[1] == len(engine.admission.layout.x)
    return found | {"value": engine.estimator.predict(rows, x)["value"] if fits else [None] * len(rows)}
