import numpy as np
import pytest

from sensorfit_service.engine.outputs import Outputs
from sensorfit_service.runtime import stretch
from sensorfit_service.runtime.stretch import Stretch

NAMES = ["a", "b", "c"]


def outputs(node, tick):
    x = np.column_stack([tick, node]).astype(float)
    return Outputs(node, tick, {"channels": x, "cleaned": -x, "sources": 2 * x[:, :1]}, {})


def read(held, name, after=0, last=1000):
    body = held.read(name, after, last)
    first, _, channels, sources = np.frombuffer(body, "<f8", 4).astype(int).tolist()
    return first, np.frombuffer(body, "<f4", offset=32).reshape(-1, 1 + 2 * channels + sources)


@pytest.mark.parametrize("size", [1, 7, 500])
def test_each_node_keeps_its_own_newest_samples_however_they_came(size, monkeypatch):
    monkeypatch.setattr(stretch, "MAX_SAMPLES", 21)
    node, tick = np.random.default_rng(0).choice(3, 500, p=[0.8, 0.18, 0.02]), np.arange(500)
    held = Stretch()
    for first in range(0, 500, size):
        held.add(outputs(node[first : first + size], tick[first : first + size]), NAMES)
    for row, name in enumerate(NAMES):
        own = tick[node == row]
        steps = np.diff(own, prepend=own[0])
        expected = [[step, t, row, -t, -row, 2 * t] for step, t in zip(steps, own, strict=True)][-20:]
        first, rows = read(held, name)
        assert rows.tolist() == expected
        assert read(held, name, after=first + 3)[1].tolist() == expected[3:]
        assert read(held, name, last=2)[1].tolist() == expected[-2:]
        assert not len(read(held, name, after=first + len(rows))[1])


def test_a_reader_can_tell_that_the_ring_started_afresh():
    held = Stretch()
    assert not len(read(held, "a")[1])
    held.add(outputs(np.zeros(5, int), np.arange(5)), NAMES)
    place = read(held, "a")[0] + 5
    held.add(outputs(np.ones(9, int), np.arange(9)), ["z", "a"])
    first, rows = read(held, "a", after=place)
    assert first != place
    assert rows[:, 1].tolist() == list(range(9))
