"""Whatever arrives as a message, a spec or a change is taken or refused, and what is published stays finite."""

import json
import math
import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sensorfit.protocol.changes import Changes, Truth
from sensorfit.protocol.decoding import decode
from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.messages import Ack, Refusal
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.api.requests import as_model, as_object
from sensorfit_service.engine.entries import decode_entry, encode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.reports import to_json
from sensorfit_service.engine.requests import plan_change, plan_truth, predict
from sensorfit_service.runtime.budget import Budget
from tests.service.engine.driving import timeless
from tests.service.fuzz.mutations import ODD_NUMBERS, SCALE, SPECS, mutate_bytes, mutate_json

BUDGET = Budget(2**28)
MESSAGE = {
    "samples": [
        {"node": "a", "tick": 4, "d": 1.5, "x": [0.5, 2]},
        {"node": "b", "tick": 4, "d": [-2.0], "x": {"pm": 1, "rh": 60.0}},
        {"node": "a", "id": "late", "x": [1, 3]},
        {"node": "a", "id": "late", "d": 2.5},
    ]
}
ESTIMATED = ("w", "intercept", "demixing", "mixing", "mean")


def frame(rng, value):
    x, d = (np.array([[value() for _ in range(width)] for _ in "ab"]) for width in (2, 1))
    return encode_frame(Samples(["a", "b"], np.arange(2), x, d, np.full(2, rng.randrange(9))))


def take(engine, payloads):
    """What a runner does with a group of messages."""
    entry, answers = engine.admit(payloads, lambda: 1000)
    assert len(answers) == len(payloads)
    to_json([answer if isinstance(answer, Ack) else Refusal.of(answer) for answer in answers])
    if entry:
        engine.apply(decode_entry(encode_entry(entry)), 0, outputs=True)
    return answers


def check_published(engine):
    engine.flush()
    published = engine.estimates()
    for node in json.loads(published)["nodes"].values():
        assert all(np.isfinite(np.array(node[field], float)).all() for field in ESTIMATED if node.get(field)), node
    assert Engine.restore(engine.name, engine.snapshot()).estimates() == published


@pytest.mark.parametrize("kind", SPECS)
def test_mutated_messages(kind):
    rng, engine, accepted = random.Random(1), Engine("fuzzed", parse_spec(SPECS[kind])), 0
    makers = [
        lambda: mutate_bytes(rng, frame(rng, rng.random)),
        lambda: mutate_bytes(rng, json.dumps(MESSAGE).encode()),
        lambda: json.dumps(mutate_json(rng, MESSAGE | {"producer": "p", "seq": 1} if rng.random() < 0.3 else MESSAGE)),
    ]
    for _ in range(300 * SCALE):
        payloads = [rng.choice(makers)() for _ in range(rng.randint(1, 5))]
        accepted += sum(answer.accepted for answer in take(engine, payloads) if isinstance(answer, Ack))
        try:
            assert "predictions" in json.loads(predict(engine, payloads[0]))
        except SensorfitError as error:
            to_json(error.body())
    assert accepted > 300
    check_published(engine)


@pytest.mark.parametrize("kind", SPECS)
@pytest.mark.parametrize("odd_share", [0.001, 0.1, 1])
def test_extreme_values_that_admission_lets_in(kind, odd_share):
    for seed in range(SCALE):
        rng, engine = np.random.default_rng(seed), Engine("fuzzed", parse_spec(SPECS[kind]))
        allowed = [number for number in ODD_NUMBERS if abs(number) <= 1e100]
        for _ in range(6):
            values = np.where(
                rng.random((2000, 3)) < odd_share, rng.choice(allowed, (2000, 3)), rng.laplace(size=(2000, 3))
            )
            rows = np.arange(2000)
            rejected, _ = engine.feed(Samples(["a", "b"], rows % 2, values[:, :2], values[:, 2:], rows // 2), True)
            assert not rejected
            check_published(engine)


@pytest.mark.parametrize("kind", SPECS)
def test_mutated_specs_changes_and_truths(kind):
    rng, started = random.Random(2), 0
    defaults = parse_spec(SPECS[kind]).model_dump(mode="json")
    changes = {"add_nodes": ["c"], "remove_nodes": ["b"], "reset": ["a"], "frozen": False, "memory": 600}
    truth = {"nodes": {"a": {"mixing": [[1, 0], [0.5, 1]]} if kind == "iva" else {"w": [1, 2]}}}
    for _ in range(120 * SCALE):
        try:
            spec = parse_spec(as_object(json.dumps(mutate_json(rng, defaults)).encode()))
            BUDGET.check("fuzzed", spec, len(spec.named_nodes()))
            engine = Engine("fuzzed", spec)
        except SensorfitError as error:
            to_json(error.body())
            continue
        started += 1
        for model, body, plan in [
            (Truth, truth, plan_truth),
            (Changes, changes, lambda *given: plan_change(*given, lambda *size: BUDGET.check("fuzzed", *size))),
        ]:
            take(engine, [frame(rng, rng.random) for _ in range(20)])
            try:
                entry = plan(engine, as_model(model, json.dumps(mutate_json(rng, body)).encode()))
            except SensorfitError as error:
                to_json(error.body())
            else:
                engine.apply(decode_entry(encode_entry(entry)), 0)  # it is in the log by now, so it may not fail
        take(engine, [frame(rng, rng.random) for _ in range(20)])
        check_published(engine)
    assert started > 5


LAYOUT = parse_spec(SPECS["pooled"]).layout()
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=5)


@given(st.lists(names, min_size=1, max_size=4), st.data())
def test_a_frame_and_json_decode_to_the_samples_that_were_sent(nodes, data):
    values = data.draw(arrays(float, (len(nodes), 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
    ticks = data.draw(arrays(np.int64, len(nodes), elements=st.integers(1 - 2**63, 2**63 - 1)))
    rows = zip(nodes, values.tolist(), ticks.tolist(), strict=True)
    as_json = json.dumps({"samples": [{"node": n, "x": v[:2], "d": v[2], "tick": t} for n, v, t in rows]})
    as_frame = encode_frame(Samples(nodes, np.arange(len(nodes)), values[:, :2], values[:, 2:], ticks))
    for payload in (as_json, as_frame):
        _, decoded = decode([payload], LAYOUT)
        got = decoded.samples
        assert not decoded.rejected
        assert [got.names[index] for index in got.node] == nodes
        assert np.hstack([got.x, got.d]).tolist() == values.tolist()
        assert got.tick.tolist() == ticks.tolist()


@given(st.tuples(*[st.integers(0, 3)] * 5), st.sampled_from([4, 8]), st.booleans(), st.randoms(use_true_random=True))
def test_a_frame_of_any_shape_and_content_is_answered_for_every_sample(sizes, value_bytes, ticked, rng):
    producer, count, width, targets, table = sizes
    header = struct.pack("<4sBBHQIHHI", b"SFB1", value_bytes, ticked, producer, 1, count, width, targets, 2 * table)
    nodes = np.array([rng.randrange(3) for _ in range(count)], "<u4").tobytes()
    columns = rng.randbytes(count * (8 * ticked + value_bytes * (width + targets)))
    engine = Engine("fuzzed", parse_spec(SPECS["pooled"]))
    (ack,) = take(engine, [header + b"p" * producer + b"a\0" * table + nodes + columns])
    assert ack.accepted + len(ack.rejected) == count
    check_published(engine)


@given(st.lists(st.sampled_from([1.0, 2.5, math.nan, math.inf, 1e200, None, "NaN", [], {}]), min_size=1, max_size=12))
def test_bad_samples_leave_no_trace(values):
    samples = [{"node": "a", "d": index, "x": [value, 1]} for index, value in enumerate(values)]
    good = [sample for sample in samples if sample["x"][0] in (1.0, 2.5)]
    engines = [Engine("fuzzed", parse_spec(SPECS["diffusion"])) for _ in range(2)]
    for engine, sent in zip(engines, (samples, good), strict=True):
        (ack,) = take(engine, [json.dumps({"samples": sent})])
        assert ack.accepted == len(good)
        engine.flush()
    dirty, clean = (timeless(json.loads(engine.estimates()), "rejected", "status", "detail") for engine in engines)
    assert dirty == clean
