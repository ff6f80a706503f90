"""Readings are answered in their turn and kept, and the clock and rejections reach the estimator."""

import json

import numpy as np
import pytest

from sensorfit.protocol.errors import BadRequest, BadSpec
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.engine import past
from sensorfit_service.engine.entries import Changed, Clocked, Trimmed
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.record import pages
from sensorfit_service.engine.records import pack, unpack
from tests.service.engine.driving import NODES, START, Driven, hours, labelled_means, lines, timeless


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 2000)


def mixed(count):
    """Labelled samples and readings, with node b often ahead of the others."""
    rng = np.random.default_rng(1)
    samples = [each for hour in hours(count) for each in hour[0] + labelled_means(*hour)]
    lead = {"a": 0, "b": 40, "c": 3}
    return [samples[i] for i in np.argsort([i - lead[each["node"]] + rng.random() for i, each in enumerate(samples)])]


def calibrated(kind="pooled", **fields):
    network = Driven(kind, **fields)
    for readings, reference in hours(100):
        network.send({"samples": readings, "references": [reference]})
    return network


@pytest.mark.parametrize("kind", ["pooled", "diffusion"])
def test_answers_do_not_depend_on_how_the_stream_is_cut(kind):
    samples, results = mixed(60), []
    for size, together in ((1, 1), (1, 50), (7, 3), (10**4, 1)):
        network = Driven(kind, nodes=NODES)
        messages = [{"samples": samples[first : first + size]} for first in range(0, len(samples), size)]
        for first in range(0, len(messages), together):
            network.send(*messages[first : first + together])
            network.time -= 1000
        results.append((network.answers(0), timeless(network.flush())))
    assert len(set(results[0][0]["value"])) > 600
    assert results[1:] == results[:1] * 3


def test_a_reading_may_lack_features_and_a_labelled_sample_may_not():
    network = calibrated(ranges={"rh": [0, 100]})
    xs = [[40, None], [40, float("nan")], [40, float("inf")], {"pm": 40}, [40, 101], {"pm": 40, "hr": 1}]
    ack = network.send({"samples": [{"node": "a", "x": x} | label for label in ({}, {"d": 17}) for x in xs]})
    assert [rejection.index for rejection in ack.rejected] == list(range(4, 12))
    page = network.answers(1200)
    assert page["quality"] == ["imputed"] * 4
    assert page["value"] == pytest.approx([17] * 4, abs=2)
    assert network.flush()["nodes"]["a"]["rejected"] == 5


def test_a_node_that_only_reads_outside_its_ranges_shows_with_the_cause():
    network = calibrated(ranges={"rh": [0, 100]})
    network.send({"samples": [{"node": "new", "x": [1, -999]}] * 40})
    node = network.flush()["nodes"]["new"]
    assert (node["rejected"], node["status"] != "ok", "rh" in node["detail"]) == (40, True, True)


def test_silence_shows_with_no_traffic_and_then_the_log_rests():
    network, now, entries = calibrated(), 0.0, []
    while (deadline := network.engine.deadline()) < 86_400:
        network.time, now = network.time + round(1000 * (deadline - now)), deadline
        if entry := network.engine.due(now):
            entries.append(entry)
            network.engine.apply(entry, now)
    assert network.engine.summary()["statuses"] == {"silent": 3}
    assert [type(entry) for entry in entries] == [Clocked]


def test_idle_nodes_expire_but_not_for_the_time_that_the_server_was_down():
    network = calibrated(expire_after=600)
    network.time += 10**7
    network.crash()
    assert not isinstance(network.engine.due(10), Changed)
    network.time += 500_000
    network.send({"node": "b", "x": [1, 2]})
    network.time += 200_000
    network.write(network.engine.due(1e6))
    assert (network.engine.nodes, network.engine.admission.resets) == (["b"], {})
    assert network.answers(0, nodes=["a"])["cursor"] == list(range(1, 1200, 3))


def test_pages_of_answers_are_what_was_given_whatever_happens_later():
    network, given = Driven(), []
    for hour, (readings, reference) in enumerate(hours(40)):
        message = {"samples": [each | {"id": f"{hour}/{i}"} if i < 2 else each for i, each in enumerate(readings)]}
        entry, _ = network.engine.admit([json.dumps(message | {"references": [reference]})])
        (live,) = (text.text for each in network.write(entry) for text in each.messages(network.engine.nodes))
        given.append(json.loads(live))
        if hour == 20:
            network.change(remove_nodes=["a"])
            network.take_snapshot()
    network.retract(0, 2**62)
    network.flush()
    network.crash()
    whole = {name: [value for message in given for value in message[name]] for name in given[0]}
    after, paged = 0, []
    while (page := network.answers(after, 37))["cursor"]:
        after = page["next"]
        paged.append(page)
    assert {name: [value for page in paged for value in page[name]] for name in whole} == whole
    assert (page["next"], page["last"], "gap" in page) == (480, 480, False)
    newest = network.answers(0, 50, nodes=["b"], until=whole["tick"][-1], newest=True)
    assert newest["cursor"] == list(range(2, 478, 3))[-50:]
    with pytest.raises(BadRequest, match="made again"):
        network.answers(481)


def test_answers_that_are_gone_are_a_gap():
    network = calibrated()
    first, _, third, *_ = network.engine.record.readings.pages
    del network.pages[third.key]
    network.engine.record.shelf.rows.cache_clear()
    assert network.answers(0)["next"] == third.offset
    assert network.answers(third.offset)["gap"] == third.rows
    network.write(Trimmed(network.engine.record.size - 1))
    assert network.answers(0)["gap"] == first.rows


def test_a_resend_gets_its_first_ack():
    network = Driven(nodes=["a"])
    samples = [{"node": "a", "x": [1, 2]}, {"node": "b", "x": [1, 2], "d": 1}, {"node": "a", "id": 1, "d": 1}]
    message = {"producer": "g", "seq": 1, "samples": samples}
    first, at_once = network.send(message, message)
    network.change(add_nodes=["b"], ranges={"pm": [5, 9]}, features=["pm", "rh", "t"])
    network.send({"node": "a", "id": 1, "x": [6, 2, 0]})
    network.take_snapshot()
    network.crash()
    assert (first.accepted, len(first.rejected), first.duplicate) == (1, 2, False)
    for again in (at_once, network.send(message)):
        assert (again.accepted, again.rejected, again.duplicate) == (1, first.rejected, True)


def test_samples_that_were_given_up_are_taken_when_they_come_again():
    network = Driven()
    messages = [{"producer": "g", "seq": seq, "node": "a", "x": [seq, 2], "d": 1} for seq in (1, 2, 3)]
    entry, _ = network.engine.admit(map(json.dumps, messages[:2]))
    network.engine.give_up(entry)
    acks = network.send(messages[2], messages[0], messages[0], messages[1]) + network.send(*messages)
    assert [ack.duplicate for ack in acks] == [False, False, True, False, True, True, True]
    assert network.flush()["samples"] == 3


@pytest.mark.parametrize("kind", ["pooled", "diffusion"])
def test_features_come_and_go_and_an_earlier_label_can_still_be_corrected(kind):
    def live(wrong):
        network = Driven(kind)
        for hour, (readings, reference) in enumerate(stream):
            if features := {60: ["t", "pm", "rh"], 90: ["pm", "t"]}.get(hour):
                before = network.flush()["nodes"]["a"]["w"][network.engine.spec.features.index("pm")]
                network.change(features=features)
                assert network.flush()["nodes"]["a"]["w"][features.index("pm")] == pytest.approx(before, rel=0.1)
            values = [dict(zip(("pm", "rh", "t"), [*each["x"], hour % 24], strict=True)) for each in readings]
            names = network.engine.spec.features
            own = [each | {"x": [x[name] for name in names]} for each, x in zip(readings, values, strict=True)]
            assert not network.send({"samples": own, "references": [reference | wrong.get(hour, {})]}).rejected
        network.send({"references": [stream[hour][1] for hour in wrong]})
        return lines(network.flush())

    stream = list(hours(110))
    assert live({30: {"d": 20}, 70: {"d": 20}}) == live({})


def test_a_feature_takes_its_range_and_its_sharing_with_it():
    network = calibrated("diffusion", shared=["pm", "rh"], ranges={"rh": [0, 100], "d": [0, None]})
    network.change(features=["pm"])
    assert (network.engine.spec.shared, list(network.engine.spec.ranges)) == (["pm"], ["d"])


def test_coefficients_seed_a_node():
    network = Driven()
    network.change(seed={"a": {"w": {"pm": 0.5}, "intercept": 3}, "b": {"w": [1, -0.1]}})
    network.send({"samples": [{"node": node, "x": [10, 50]} for node in "ab"]})
    assert network.answers(0)["value"] == pytest.approx([8, 5])
    with pytest.raises(BadSpec, match="'hr' is not a feature"):
        network.change(seed={"a": {"w": {"hr": 1}}})


def test_signals_are_kept_only_if_asked_for():
    for keep, kept in ((None, 0), (1, 5)):
        engine = Engine("eeg", parse_spec({"kind": "iva", "nodes": ["a"], "channels": 2, "keep_days": keep}))
        engine.start_waits(0, lambda: START)
        engine.apply(engine.admit([json.dumps({"node": "a", "x": [i, -i]}) for i in range(5)])[0], 0)
        page = engine.record.answers().page()
        assert (len(page["cursor"]), bool(engine.record.size)) == (kept, bool(kept))
    assert page["channels"][-1].tolist() == [4, -4]
    assert engine.record.answers().page(after=5).keys() == page.keys()
    assert json.loads(past.estimates_at(engine, START, None, None)()[0])["samples"] == engine.estimator.samples


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("queues/slots", lambda slots: slots + np.array([7, 0, 0, 0])),
        ("queues/slots", lambda slots: slots[::-1]),
        ("queues/x", lambda x: x[:, :1]),
        ("queues/active", lambda active: active[:2]),
        ("serials", lambda serials: serials * 0),
        ("activity/quality", lambda quality: quality + 9),
        ("identified/rows", lambda rows: rows[:0]),
        ("record/lessons/rounds/x", lambda x: x[:-1]),
    ],
)
def test_a_state_that_does_not_hold_together_is_refused(name, damage):
    network = Driven(nodes=NODES)
    network.send({"samples": [{"node": node, "x": [1, 2], "d": 1, "id": i} for i, node in enumerate("abcaa")]})
    fields, arrays = unpack(network.engine.snapshot())
    with pytest.raises(ValueError):
        Engine.restore("copy", pack(fields, arrays | {name: damage(arrays[name])}))
