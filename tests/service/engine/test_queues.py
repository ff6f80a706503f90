"""The round scheduler against a twin that follows the rules word for word."""

import numpy as np
import pytest

from sensorfit_kernels.estimator import NO_TICK
from sensorfit_service.engine import queues as module
from sensorfit_service.engine.queues import Queues


class Twin:
    def __init__(self, active):
        self.active = list(active)
        self.queues = [[] for _ in active]  # of (tick, arrival)
        self.arrivals = 0

    def heads(self):
        return {node: queue[0] for node, queue in enumerate(self.queues) if queue}

    def close(self, candidates):
        tick = min((tick for tick, _ in candidates if tick != NO_TICK), default=NO_TICK)
        return [
            (node, self.queues[node].pop(0)[1]) for node, head in self.heads().items() if head[0] in (tick, NO_TICK)
        ]

    def complete_rounds(self):
        while self.heads() and all(queue or not active for queue, active in zip(self.queues, self.active, strict=True)):
            yield self.close(self.heads().values())

    def push(self, messages):
        for message in messages:
            for node, tick in message:
                self.queues[node].append((tick, self.arrivals))
                self.active[node] = True
                self.arrivals += 1
            yield from self.complete_rounds()

    def force(self, arrivals, wait_ran_out):
        while overdue := [head for head in self.heads().values() if head[1] < arrivals]:
            if wait_ran_out:
                self.active = [bool(queue) for queue in self.queues]
            yield self.close(overdue)
        yield from self.complete_rounds()


def push(queues, messages):
    node, tick = np.array([sample for message in messages for sample in message], np.int64).reshape(-1, 2).T
    arrival = np.arange(queues.arrivals, queues.arrivals + len(node), dtype=float)[:, None]
    return listed(queues.push(np.cumsum([len(message) for message in messages]), node, tick, arrival, -arrival))


def listed(closed):
    """Each round as (node, arrival number) pairs; x and d carry the number."""
    if closed is None:
        return []
    rounds = closed.rounds
    assert (rounds.x == -rounds.d).all()
    pairs = list(zip(rounds.node.tolist(), rounds.x[:, 0].astype(int).tolist(), strict=True))
    return [pairs[start:stop] for start, stop in zip(rounds.starts, rounds.starts[1:], strict=False)]


@pytest.mark.parametrize("ticks", ["none", "rising", "any"])
def test_rounds_are_those_of_the_twin(ticks):
    rounds = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        nodes = int(rng.choice([1, 2, 3, 6, 25]))
        active = rng.random(nodes) < rng.choice([0, 0.5, 1])
        ours, twin, clock = Queues(active, 1, 1), Twin(active), np.zeros(nodes, int)

        def sample(rng=rng, nodes=nodes, clock=clock):
            node = int(rng.integers(nodes))
            clock[node] += rng.integers(1, 3)
            return node, {"none": NO_TICK, "rising": clock[node], "any": rng.choice([NO_TICK, 1, 2, 3, 4])}[ticks]

        for _ in range(40):
            if (action := rng.random()) < 0.7:
                messages = [[sample() for _ in range(rng.integers(2 * nodes + 1))] for _ in range(rng.integers(1, 4))]
                got, expected = push(ours, messages), list(twin.push(messages))
            elif action < 0.9:
                forcing = int(rng.integers(ours.oldest, ours.arrivals + 1)), bool(rng.integers(2))
                got, expected = listed(ours.force(*forcing)), list(twin.force(*forcing))
            else:
                state, ours = ours.state(), Queues(active, 1, 1)
                ours.load(state)
                continue
            assert got == expected
            assert ours.waiting == sum(map(len, twin.queues))
            rounds += len(got)
    assert rounds > 3000


def test_a_wrong_tick_delays_only_its_own_sample():
    queues = Queues(np.ones(2, bool), 1, 1)
    assert push(queues, [[(0, 10**15), (1, 1)], [(0, 2), (1, 2), (1, 3)]]) == [[(1, 1)], [(1, 3)], [(1, 4)]]
    assert listed(queues.force(1, True)) == [[(0, 0)], [(0, 2)]]
    assert push(queues, [[(0, 4), (1, 4)]]) == [[(0, 5), (1, 6)]]


def test_full_queues_give_up_their_older_half(monkeypatch):
    monkeypatch.setattr(module, "MAX_QUEUED_BYTES", 100 * 48)
    queues = Queues(np.ones(2, bool), 1, 1)
    push(queues, [[(0, tick) for tick in range(100)]])
    assert queues.overflow() is None
    push(queues, [[(0, 100)]])
    assert listed(queues.force(queues.overflow(), False)) == [[(0, tick)] for tick in range(51)]


def test_waiting_samples_follow_their_nodes():
    queues = Queues(np.ones(3, bool), 1, 1)
    push(queues, [[(0, 1), (2, 1), (2, 2)]])
    queues.rearrange(np.array([2, 0]), declared=True)
    assert listed(queues.force(0, False)) == [[(0, 1), (1, 0)]]
    assert queues.waiting == 1
