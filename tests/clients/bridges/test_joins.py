import random
from contextlib import closing
from math import nan

import numpy as np
import pytest

from sensorfit.bridges import joins
from sensorfit.bridges.joins import Averager, Merger, Waiting
from sensorfit.bridges.readings import EVERY_NODE, Reading
from sensorfit.bridges.tally import Tally


@pytest.fixture
def waiting(tmp_path):
    with closing(Waiting(tmp_path / "waiting.db")) as opened:
        yield opened


def feed(averager, readings):
    return [mean for each in readings for mean in (averager.add_reading if each.x else averager.add_reference)(each)]


def test_values_make_a_sample_once_each_has_come_and_stale_ones_do_not_count(waiting):
    merger = Merger(waiting, 30, True, Tally())
    assert merger.add(Reading("a", 0, [nan, 50], [nan])) is None
    assert merger.add(Reading("a", 60_000, [1, nan], [nan])) is None
    assert merger.add(Reading("b", 60_000, [nan, 70], [nan])) is None
    assert merger.add(Reading("a", 60_001, [nan, nan], [3])) is None
    assert merger.add(Reading("a", 60_002, [nan, 60], [nan])) == ("a", 60_002, [1, 60], [3])
    assert merger.add(Reading("a", 60_003, [2, nan], [3])) is None


@pytest.mark.parametrize(("stamp", "first"), [("start", 0), ("middle", -5000), ("end", -9999)])
def test_means_do_not_depend_on_how_the_streams_interleave(waiting, stamp, first):
    rng = random.Random(stamp)
    streams = {node: [Reading(node, t, [rng.random()], []) for t in range(0, 120_000, 1000)] for node in "ab"}
    references = [Reading(EVERY_NODE, tick, [], [rng.random()]) for tick in range(10_000, 100_000, 10_000)]
    expected = {
        (node, tick): [np.mean([each.x for each in stream if 0 <= each.tick - tick - first < 10_000]), d]
        for node, stream in streams.items()
        for _, tick, _, (d,) in references
    }
    turns = [queue for queue in (*map(list, streams.values()), references) for _ in queue]
    rng.shuffle(turns)
    means = feed(Averager(waiting, 10, stamp, timed=True), [queue.pop(0) for queue in turns])
    assert len(means) == len(expected)
    assert all(x + d == pytest.approx(expected[node, tick]) for node, tick, x, d in means)


def test_a_reference_for_one_node_and_a_clock_that_jumped(waiting):
    readings = [Reading(node, tick, [tick], []) for tick in (10**13, 1000, 3000) for node in "ab"]
    later = [Reading("a", 0, [], [5]), Reading("a", 5000, [5000], []), *(Reading(n, 10_000, [0], []) for n in "ab")]
    assert feed(Averager(waiting, 10, "start", timed=True), readings + later) == [("a", 0, [3000], [5])]


def test_without_times_a_backlog_pairs_by_order(waiting):
    values = [([1], []), ([3], []), ([], [10]), ([7], []), ([], [20]), ([], [30])]
    backlog = [Reading("a" if x else EVERY_NODE, 99_000, x, d) for x, d in values]
    means = feed(Averager(waiting, 60, "end", timed=False), backlog)
    assert [(x, d) for _, _, x, d in means] == [([2], [10]), ([7], [20])]


def test_the_oldest_readings_go(waiting, monkeypatch):
    monkeypatch.setattr(joins, "MAX_WAITING", 3)
    averager = Averager(waiting, 1, "end", timed=False)
    feed(averager, [Reading("a", tick, [tick], []) for tick in range(10)])
    waiting.commit()
    assert feed(averager, [Reading("a", 10, [], [1])]) == [("a", 10, [8], [1])]
