"""What `Estimator` promises, for every estimator. A new one needs a row in `KINDS`."""

import copy
from itertools import pairwise

import numpy as np
import pytest

from sensorfit_kernels import Diffusion, Iva, Pooled
from sensorfit_kernels.estimator import NO_TICK, Rounds

NODES = 5
KINDS = {
    "diffusion": (Diffusion, {"features": 3, "shared": [0, 1]}),
    "diffusion, numeric step": (
        Diffusion,
        {"features": 9, "shared": "all", "step_size": 0.01, "combination": "uniform"},
    ),
    "pooled": (Pooled, {"features": 3}),
    "pooled, wide": (Pooled, {"features": 86, "intercept": False, "memory": 300}),
    "iva": (Iva, {"channels": 3, "references": 1}),
    "iva, high-pass": (Iva, {"channels": 2, "references": 1, "high_pass": 1, "sample_rate": 100}),
}


class Kind:
    def __init__(self, name):
        self.type, self.options = KINDS[name]
        self.width = self.options.get("features") or self.options["channels"]
        self.length = 6000 if self.type is Iva else 400
        self.field = "demixing" if self.type is Iva else "w"

    def new(self, nodes=NODES, **options):
        return self.type(nodes, **self.options | options)

    def stream(self, nodes=NODES, missing=0.0, seed=0, length=None):
        """Mixed sources, of which d is one. Node 1 goes wrong for a while, so that guards and restarts take part."""
        length, random = length or self.length, np.random.default_rng(seed)
        sources = random.laplace(size=(length, nodes, self.width))
        x = sources @ (np.eye(self.width) + np.random.default_rng(0).normal(0, 0.5 / self.width, (self.width,) * 2))
        d = sources[:, :, 0] + random.normal(0, 0.3, (length, nodes))
        d[length // 2 : length // 2 + 40, 1] += 500
        sent = random.random(d.shape) >= missing
        starts = np.unique(np.append(0, sent.sum(axis=1).cumsum()))
        return Rounds(starts, sent.nonzero()[1].copy(), x[sent], d[sent][:, None], np.full(len(starts) - 1, NO_TICK))

    def trained(self):
        model = self.new()
        model.advance(self.stream())
        return model

    def learnt(self, model, rows):
        return np.array(model.estimates(np.array(rows)).nodes[self.field])


@pytest.fixture(params=KINDS)
def kind(request):
    return Kind(request.param)


def saved(model):
    return {name: array.copy() for name, array in model.state().items()}


def assert_state(model, expected):
    assert model.state().keys() == expected.keys()
    for name, array in model.state().items():
        assert array.tobytes() == expected[name].tobytes(), name


def read_everything(model, kind, nodes=NODES):
    outputs = model.predict(np.array([0, -1, nodes - 1]), np.full((3, kind.width), 1e9))
    outputs.pop("quality", None)
    return outputs, model.estimates(np.arange(nodes)), model.measures(None)


def assert_finite(model, kind, nodes=NODES):
    outputs, estimates, measures = read_everything(model, kind, nodes)
    assert np.isfinite(estimates.nodes[kind.field]).all()
    assert not any(np.isinf(values).any() for values in (*outputs.values(), *measures.values()))
    for name, array in model.state().items():
        missing = np.isnan(array) & name.endswith((".d", "filling.x", "blocks.x"))  # as a reference may be
        unbounded = np.isinf(array) & (".health." in name)  # as a fence may be
        assert (np.isfinite(array) | missing | unbounded).all(), name


@pytest.mark.parametrize("missing", [0.0, 0.02, 0.6])
def test_cuts_reads_and_restarts_change_nothing(kind, missing):
    rounds, whole, pieces = kind.stream(missing=missing), kind.new(), kind.new()
    untouched = copy.deepcopy(rounds)
    expected, parts = whole.advance(rounds, outputs=True), []
    cuts = np.unique([*range(16), *np.random.default_rng(1).integers(len(rounds.tick), size=20), len(rounds.tick)])
    for turn, (first, stop) in enumerate(pairwise(cuts.tolist())):
        parts.append(pieces.advance(rounds.part(first, stop), outputs=True))
        if turn % 2:
            read_everything(pieces, kind)
        if turn % 3 == 0:
            state, pieces = saved(pieces), kind.new()
            pieces.load(state)
    assert_state(pieces, whole.state())
    assert (pieces.rounds, pieces.samples) == (len(rounds.tick), len(rounds.node))
    np.testing.assert_equal(pieces.measures(None), whole.measures(None))
    for name, rows in expected.items():
        assert len(rows) == len(rounds.node)
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), rows)
    np.testing.assert_equal(tuple(rounds), tuple(untouched))


def test_options_that_are_set_again_change_nothing(kind):
    model = kind.trained()
    model.reconfigure(np.arange(NODES), kind.options)
    assert_state(model, kind.trained().state())


def test_a_copy_stands_alone(kind):
    model = kind.trained()
    model.add_nodes(1)
    before, copied = saved(model), copy.deepcopy(model)
    for each in copied, model:
        assert_state(model, before)
        each.add_nodes(1)
        each.advance(kind.stream(NODES + 2, seed=1))
    assert_state(copied, model.state())


def test_asking_for_outputs_changes_nothing(kind):
    model = kind.new()
    model.advance(kind.stream(), outputs=True)
    assert_state(model, kind.trained().state())


def test_estimates_share_no_memory_with_the_estimator(kind):
    model = kind.trained()
    estimates = model.estimates(np.arange(NODES))
    before = copy.deepcopy(estimates)
    model.advance(kind.stream(seed=1))
    np.testing.assert_equal((estimates.nodes, estimates.network), (before.nodes, before.network))
    assert all(len(values) == NODES for values in estimates.nodes.values())


def test_an_estimator_without_nodes_can_be_read_saved_and_grown(kind):
    empty, grown, declared = kind.new(0), kind.new(0), kind.trained()
    assert empty.measures(None).keys() == declared.measures(None).keys()
    assert not len(empty.estimates(np.arange(0)).nodes[kind.field])
    grown.load(saved(empty))
    grown.add_nodes(2)
    grown.add_nodes(NODES - 2)
    grown.advance(kind.stream())
    np.testing.assert_allclose(kind.learnt(grown, range(NODES)), kind.learnt(declared, range(NODES)), atol=0.05)


def test_nodes_that_join_take_nothing_from_the_others(kind):
    model = kind.trained()
    before = kind.learnt(model, range(NODES))
    model.add_nodes(2)
    np.testing.assert_allclose(kind.learnt(model, range(NODES)), before, atol=1e-9)
    restored = kind.new(NODES + 2)
    restored.load(saved(model))
    for each in model, restored:
        each.advance(kind.stream(NODES + 2, seed=1))
    assert_state(restored, model.state())
    assert model.estimates(np.array([NODES + 1])).nodes["samples"][0] == kind.length


def test_nodes_leave_move_and_are_reset(kind):
    model = kind.trained()
    before = kind.learnt(model, [4, 0, 2])
    model.reconfigure(np.array([4, -1, 0, 2]), kind.options)
    np.testing.assert_allclose(kind.learnt(model, [0, 2, 3]), before, atol=1e-9)
    assert list(model.estimates(np.arange(4)).nodes["samples"]) == [kind.length, 0, kind.length, kind.length]
    restored = kind.new(4)
    restored.load(saved(model))
    for each in model, restored:
        each.advance(kind.stream(4, seed=1))
    assert_state(restored, model.state())
    assert_finite(model, kind, 4)


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("left", [0, 2])
def test_every_node_can_be_replaced(kind, length, left):
    model = kind.new()
    model.advance(kind.stream(length=length))
    model.reconfigure(np.full(left, -1), kind.options)
    model.measures(None)
    model.add_nodes(NODES - left)
    model.advance(kind.stream(length=100))
    assert_finite(model, kind)


def test_a_frozen_estimator_answers_and_learns_nothing(kind):
    model, rounds = kind.trained(), kind.stream(seed=1)
    before, samples = kind.learnt(model, range(NODES)), model.samples
    model.reconfigure(np.arange(NODES), kind.options | {"frozen": True})
    assert all(len(rows) == len(rounds.node) for rows in model.advance(rounds, outputs=True).values())
    np.testing.assert_allclose(kind.learnt(model, range(NODES)), before, atol=1e-9)
    assert model.samples == samples
    model.reconfigure(np.arange(NODES), kind.options)
    model.advance(rounds)
    assert model.samples == samples + len(rounds.node)


@pytest.mark.parametrize("size", [0, 1e-160, 1e98])
def test_extreme_values_leave_everything_finite(kind, size):
    model, rounds = kind.new(), kind.stream()
    extreme = rounds._replace(x=size * rounds.x, d=size * rounds.d.clip(-50, 50))
    for each in extreme, rounds, extreme._replace(d=rounds.d), extreme._replace(x=rounds.x):
        model.advance(each.part(0, kind.length // 4 if kind.width > 50 else kind.length))
        assert_finite(model, kind)
