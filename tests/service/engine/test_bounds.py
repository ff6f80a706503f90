"""The engine's tables stay within their bounds, and say so when that costs something."""

import numpy as np
import pytest

from sensorfit.protocol.errors import OutOfOrder, SeqReused
from sensorfit.protocol.specs import parse_spec
from sensorfit_kernels.estimator import Rounds
from sensorfit_service.engine import labels, producers
from sensorfit_service.engine.history import MAX_POINTS, History
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.waits import Waits


def test_history_spans_a_long_run_in_bounded_points():
    history, count, done = History(), 10**6, 0
    rounds = Rounds(
        np.arange(count + 1), np.zeros(count, int), np.zeros((count, 0)), np.zeros((count, 0)), np.zeros(count)
    )
    for _ in range(100):
        for part, due in history.split(rounds, nodes=1):
            done += len(part.tick)
            if due:
                history.add({"round": done, "samples": done, "exact": True, "msd": 1, "mse": 1, "time": 0})
    recorded = history.columns({"round": 0, "samples": 0, "exact": True, "msd": 1, "mse": 1, "time": 0})["round"]
    assert MAX_POINTS / 2 <= len(recorded) <= MAX_POINTS
    assert recorded[0] == 1
    assert np.diff([*recorded, done]).max() < done / 200


def test_the_producer_that_was_silent_longest_is_forgotten(monkeypatch):
    monkeypatch.setattr(producers, "MAX_PRODUCERS", 2)
    table = producers.Producers()
    for name in "abac":
        table.record({name: [7]})
    assert [table.last_seq(name) for name in "abc"] == [2, 0, 1]
    with pytest.raises(OutOfOrder, match="not known here"):
        table.receipt("b", 2, 7, [])


def test_a_seq_too_old_to_compare_is_an_error_and_not_a_duplicate(monkeypatch):
    monkeypatch.setattr(producers, "MAX_RECEIPTS", 100)
    table = producers.Producers()
    table.record({"quiet": [1]})
    for seq in range(1, 1001):
        table.record({"busy": [seq]})
    assert len(table.state()[1]["receipts"]) <= 100
    assert table.receipt("quiet", 1, 1, []) == 1
    assert table.receipt("busy", 960, 960, []) == 960
    with pytest.raises(SeqReused, match="too long ago"):
        table.receipt("busy", 1, 1, [])


def test_the_oldest_sample_stops_awaiting_its_label(monkeypatch):
    monkeypatch.setattr(labels, "MAX_AWAITED", 2)
    awaited = labels.Identified(width=1)
    for sample_id in range(3):
        awaited.hold(("a", sample_id), labels.Held.with_reading(None, 0, [sample_id + 0.5]))
    assert [(held := awaited.find(("a", sample_id))) and held.mean for sample_id in range(3)] == [None, [1.5], [2.5]]


def test_nodes_stop_joining_at_the_bound():
    engine = Engine("open", parse_spec({"kind": "pooled", "features": 1}))
    entry, acks = engine.admit([f'{{"node":"{node}","d":1,"x":[1]}}' for node in "abca"], most_nodes=lambda: 2)
    assert (entry.joined, [ack.accepted for ack in acks]) == (["a", "b"], [1, 1, 0, 1])
    assert "the network has 2 nodes" in acks[2].rejected[0].reason


def test_a_wait_runs_out_neither_early_nor_much_late():
    waits, oldest = Waits(), 0
    for arrival in range(5000):  # one a millisecond, none of which ever completes a round
        now = arrival / 1000
        waits.note(now, oldest, arrival + 1, max_wait=1)
        oldest = waits.overdue(now, max_wait=1) or oldest
        assert max(0, arrival - 1070) <= oldest <= max(0, arrival - 999)
