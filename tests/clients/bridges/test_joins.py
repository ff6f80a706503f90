from contextlib import closing
from math import nan

import pytest

from sensorfit.bridges.joins import Merger, Spans
from sensorfit.bridges.readings import EVERY_NODE, Reading
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.protocol.specs import parse_spec


@pytest.fixture
def state(tmp_path):
    with closing(State(tmp_path / "state.db")) as opened:
        yield opened


def test_values_make_a_sample_once_each_has_come_and_stale_ones_do_not_count(state):
    merger, layout = Merger(state, 30, True, Tally()), parse_spec({"kind": "pooled", "features": 2}).layout()
    assert merger.add(Reading("a", 0, [nan, 50], [nan]), layout) is None
    assert merger.add(Reading("a", 60_000, [1, nan], [nan]), layout) is None
    assert merger.add(Reading("b", 60_000, [nan, 70], [nan]), layout) is None
    assert merger.add(Reading("a", 60_001, [nan, nan], [3]), layout) is None
    assert merger.add(Reading("a", 60_002, [nan, 60], [nan]), layout) == ("a", 60_002, [1, 60], [3])
    assert merger.add(Reading("a", 60_003, [2, nan], [3]), layout) is None


@pytest.mark.parametrize(("stamp", "start"), [("start", 50_000), ("middle", 45_000), ("end", 40_001)])
def test_a_time_marks_a_point_of_its_span(state, stamp, start):
    spans, span = Spans(state, 10, stamp, timed=True), {"from": start, "to": start + 10_000, "d": 5}
    assert spans.reference(Reading(EVERY_NODE, 50_000, [], [5])) == span
    assert spans.reference(Reading("a", 50_000, [], [5])) == span | {"nodes": ["a"]}


def test_without_times_a_backlog_pairs_by_order_across_restarts(state):
    ticks, references = [], []
    for readings in (2, 1, 0):
        spans = Spans(state, 60, "end", timed=False)
        ticks += [spans.after_references(99_000)] * readings
        references.append(spans.reference(Reading(EVERY_NODE, spans.after_references(99_000), [], [1])))
    assert [sum(each["from"] <= tick < each["to"] for tick in ticks) for each in references] == [2, 1, 0]
