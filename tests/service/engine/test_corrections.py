"""References, corrections and retractions leave what a network would have that only ever saw the right data."""

import json

import numpy as np
import pytest

from sensorfit.protocol.errors import BadRequest, Gone
from sensorfit_service.engine import past, record
from sensorfit_service.engine.record import pages
from tests.service.engine.driving import HOUR, NODES, START, Driven, assert_alike, hours, labelled_means, lines

KINDS = pytest.mark.parametrize("kind", ["pooled", "diffusion"])


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 2000)
    monkeypatch.setattr(record.Record, "worth_a_checkpoint", lambda self, rows: rows >= 60)


def taught(kind, samples):
    twin = Driven(kind, nodes=NODES)
    twin.send({"samples": samples})
    return twin.flush()


def means(stream):
    return [sample for hour in stream if hour[1]["d"] is not None for sample in labelled_means(*hour)]


def fed(kind, stream, **fields):
    network = Driven(kind, **{"nodes": NODES, **fields})
    for readings, reference in stream:
        assert network.send({"samples": readings, "references": [reference]}).accepted == len(readings) + 1
    return network


@KINDS
@pytest.mark.parametrize("order", ["hourly", "references last", "references first", "node by node", "named"])
@pytest.mark.parametrize("nodes", [NODES, None])
def test_a_reference_labels_each_nodes_mean_in_any_order(kind, order, nodes):
    stream, network = list(hours(60)), Driven(kind, nodes=nodes)
    readings, references = [each for hour in stream for each in hour[0]], [hour[1] for hour in stream]
    by_node = [{"samples": [each for each in readings if each["node"] == node]} for node in NODES]
    named = [{"references": [each | {"nodes": [node]} for each in references]} for node in NODES]
    network.send(
        *{
            "hourly": [{"samples": own, "references": [reference]} for own, reference in stream],
            "references last": [{"samples": readings}, *({"references": [each]} for each in references)],
            "references first": [{"references": references}, {"samples": readings[:301]}, {"samples": readings[301:]}],
            "node by node": [by_node[0], {"references": references}, *by_node[1:]],
            "named": [by_node[0], *named[:2], *by_node[1:], named[2]],
        }[order]
    )
    assert network.engine.record.stale == (order not in ("hourly", "references last"))
    assert_alike(network.flush(), taught(kind, means(stream)))


def test_an_impossible_reading_is_left_out_of_its_spans_mean():
    stream = list(hours(60))
    coded = [([*own, own[0] | {"x": [65535, *own[0]["x"][1:]]}], reference) for own, reference in stream[20:]]
    assert_alike(fed("pooled", stream[:20] + coded).flush(), taught("pooled", means(stream)))


def test_a_node_that_is_added_later_has_its_backlog_labelled():
    stream = list(hours(60))
    network = fed(
        "pooled", [([each for each in own if each["node"] != "c"], ref) for own, ref in stream], nodes=["a", "b"]
    )
    network.change(memory=500)
    network.change(add_nodes=["c"])
    for part in (stream[:30], stream[30:]):
        network.send({"samples": [each for own, _ in part for each in own if each["node"] == "c"]})
        estimates = network.flush()
    assert lines(estimates)["c"][:3] == pytest.approx([60, 0.25, -0.05], abs=0.02)
    network.crash()
    assert network.flush() == estimates


@KINDS
def test_a_span_sent_again_replaces_and_null_withdraws(kind):
    right = list(hours(90))
    network = fed(kind, [(own, each | {"d": 80.0} if 30 <= i < 54 else each) for i, (own, each) in enumerate(right)])
    right[70] = right[70][0], right[70][1] | {"d": None}
    network.send({"references": [reference for _, reference in right]})
    assert_alike(network.flush(), taught(kind, means(right)))
    network.send({"references": [reference for _, reference in right]})
    assert not network.engine.record.stale
    assert network.flush()["readings"] == 90 * 12


@KINDS
def test_a_retraction_is_as_if_the_labels_had_never_come(kind):
    stream = list(hours(80))
    samples, span = means(stream), (START + 20 * HOUR, START + 44 * HOUR)
    rest = [each for each in samples if each["node"] == "c" or not span[0] <= each["tick"] < span[1]]
    direct = Driven(kind, nodes=NODES)
    direct.send({"samples": samples})
    for network in (direct, fed(kind, stream)):
        assert network.retract(*span, ["a", "b"]) == 48
        assert_alike(network.flush(), taught(kind, rest))
        assert network.retract(*span, ["a"]) == 0


def test_a_retraction_reaches_waiting_samples_and_readings_still_to_come():
    stream = list(hours(30))
    network = fed("pooled", [(own[2::3], each) for own, each in stream])
    network.send({"node": "a", "tick": START, "x": [1, 1], "d": 500})
    assert network.retract(START, START + HOUR, ["a"]) == 1
    network.send({"samples": [each for own, _ in stream for each in own if each["node"] != "c"]})
    assert_alike(network.flush(), taught("pooled", means(stream)[1:]))


@pytest.mark.parametrize("waiting", [False, True])
def test_readings_that_share_an_id_have_their_mean_labelled_and_the_label_can_be_corrected(waiting):
    stream, network = list(hours(50)), Driven(nodes=[*NODES, "silent"] if waiting else NODES)
    twin = Driven(**network.engine.spec.model_dump(include={"nodes"}))
    twin.send({"samples": means(stream)})
    for hour, (readings, reference) in enumerate(stream):
        labels = [{"node": node, "id": hour, "d": 99 if hour % 7 == 3 else reference["d"]} for node in NODES]
        network.send({"samples": [each | {"id": hour} for each in readings] + labels})
    right = [{"node": node, "id": hour, "d": each["d"]} for hour, (_, each) in enumerate(stream) for node in NODES]
    assert network.send({"samples": right}).accepted == 150
    assert_alike(network.flush(), twin.flush())


def test_an_id_that_is_used_again_after_its_label_is_a_new_sample():
    network = Driven()
    for day in range(3):
        network.send({"node": "a", "id": "09:00", "x": [day, 1]}, {"node": "a", "id": "09:00", "d": day})
    assert network.flush()["samples"] == 3
    assert past.labels(network.engine, None, None, None, 10)()["x"].tolist() == [[0, 1], [1, 1], [2, 1]]


@KINDS
def test_relearning_goes_through_joins_and_changes_while_samples_come_and_survives_a_crash(kind):
    def live(wrong):
        network, relearning = Driven(kind), None
        for hour, (readings, reference) in enumerate(stream):
            own = [each for each in readings if each["node"] != "c" or hour >= 25]
            network.send({"samples": own, "references": [reference | ({"d": 70} if hour in wrong else {})]})
            if change := {30: {"reset": ["b"]}, 45: {"memory": 50}, 66: {"remove_nodes": ["a"]}}.get(hour):
                network.change(**change)
            if hour == 50:
                network.take_snapshot()
            if wrong and hour == 60:
                network.send({"references": [stream[10][1]]})
                relearning = network.engine.relearning()
            if wrong and hour == 70:
                network.send({"references": [stream[40][1]]})
                network.write(relearning.run())
                assert network.engine.record.stale
        return network

    stream = list(hours(80))
    network = live({10, 40})
    assert_alike(network.flush(), live(()).flush())
    before = network.engine.snapshot()
    network.crash()
    assert network.engine.snapshot() == before


@KINDS
def test_the_estimates_at_a_time_are_those_that_stood_then_even_after_a_correction(kind):
    stream, network, stood = list(hours(70)), Driven(kind), {}
    for hour, (readings, reference) in enumerate(stream):
        network.send({"samples": readings, "references": [reference | ({"d": 70} if hour == 5 else {})]})
        if hour == 50:
            network.send({"references": [stream[5][1]]})
        stood[network.time] = network.flush()

    def at(time):
        return json.loads(past.estimates_at(network.engine, time, None, None)()[0])

    for time in list(stood)[3::6]:
        assert lines(at(time + 500)) == lines(stood[time])
    assert "status" not in at(network.time)["nodes"]["a"]
    by_tick = at(START + 30 * HOUR)
    assert (by_tick["clock"], by_tick["round"]) == ("tick", 31)
    with pytest.raises(Gone):
        at(START - 1)
    history = past.calibrations(network.engine, "b")()
    assert [history["samples"][-1], *history["w"][-1], history["intercept"][-1]] == lines(stood[network.time])["b"]
    assert (np.diff(history["time"].astype(int)) >= 0).all()


@pytest.mark.parametrize("bound", [{"keep_mib": 0.5}, {"keep_days": 2}])
def test_the_record_keeps_to_its_bounds_and_says_what_is_gone(bound, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(pages, "PAGE_BYTES", 8000)
    stream, network, sizes = list(hours(700)), Driven(nodes=NODES, **bound), []
    for readings, reference in stream:
        network.time += HOUR
        network.send({"samples": readings, "references": [reference]})
        sizes.append(network.engine.record.size)
    network.take_snapshot()
    assert sum(map(len, network.pages.values())) <= sizes[-1]
    assert max(sizes) < bound.get("keep_mib", 9) * 2**20 + 16_000
    page = network.answers(0)
    assert page["cursor"] == list(range(page["gap"] + 1, 8401))
    assert 48 <= len(page["cursor"]) / 12 <= 26 * bound.get("keep_days", 99)
    assert "no longer kept" in network.send({"references": [stream[0][1]]}).rejected[0].reason
    with pytest.raises(Gone, match="no longer kept"):
        network.retract(START, START + HOUR)
    stream[-20] = stream[-20][0], stream[-20][1] | {"d": 3.0}
    network.send({"references": [stream[-20][1]]})
    assert_alike(network.flush(), taught("pooled", means(stream)))


def test_a_network_that_keeps_nothing_says_so_and_can_begin_to():
    stream, network = list(hours(40)), Driven(nodes=NODES, keep_days=0)
    network.send({"samples": means(stream[:20]) + stream[0][0]})
    assert "keeps no record" in network.send({"references": [stream[0][1]]}).rejected[0].reason
    assert (network.engine.record.size, network.answers(0)["gap"]) == (0, 12)
    network.change(keep_days=1)
    for readings, reference in stream[20:]:
        network.send({"references": [reference]}, {"samples": readings})
    assert_alike(network.flush(), taught("pooled", means(stream)))


def test_bad_references_are_rejected_one_by_one():
    good = {"from": 0, "to": 9, "d": 1}
    bad = [
        {"from": 0, "to": 9},
        good | {"to": 0},
        good | {"d": float("nan")},
        good | {"nodes": ["z"]},
        good | {"d": -1},
    ]
    network = Driven(nodes=NODES, ranges={"d": [0, None]})
    ack = network.send({"samples": [{"node": "a", "tick": 1, "x": [1, 2]}], "references": [*bad, good]})
    assert (ack.accepted, [each.index for each in ack.rejected]) == (2, [1, 2, 3, 4, 5])
    assert network.flush()["samples"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_any_run_of_readings_references_and_retractions_leaves_the_labels_of_a_plain_twin(seed):
    rng, network = np.random.default_rng(seed), Driven(nodes=NODES)
    readings, labels = [], {}  # of (node, tick, x), and by span and node

    def span():
        start = 10 * int(rng.integers(12))
        return start, start + int(rng.choice([10, 10, 35]))

    def some_nodes():
        return rng.choice(NODES, rng.integers(1, 3), replace=False).tolist() if rng.random() < 0.5 else None

    for _ in range(120):
        if (action := rng.random()) < 0.45:
            new = [(NODES[rng.integers(3)], int(rng.integers(130)), rng.normal(size=2)) for _ in range(9)]
            new[0][2][rng.integers(2)] = np.nan
            network.send({"samples": [{"node": node, "tick": tick, "x": x.tolist()} for node, tick, x in new]})
            readings += new[1:]
        elif action < 0.85:
            new = [(*span(), rng.normal() if rng.random() < 0.8 else None, some_nodes()) for _ in range(3)]
            network.send({"references": [dict(zip(("from", "to", "d", "nodes"), each, strict=True)) for each in new]})
            labels |= {(start, stop, node): d for start, stop, d, nodes in new for node in nodes or NODES}
        elif action < 0.9:
            network.retract(*(gone := span()), nodes := some_nodes())
            overlapping = [key for key in labels if key[0] < gone[1] and key[1] > gone[0]]
            labels |= {key: None for key in overlapping if key[2] in (nodes or NODES)}
        else:
            [network.flush, network.crash, network.take_snapshot][rng.integers(3)]()
    expected = {}
    for (start, stop, node), d in labels.items():
        if d is not None and (inside := [x for name, tick, x in readings if name == node and start <= tick < stop]):
            expected[start, stop, node] = pytest.approx([d, *np.mean(inside, axis=0)])
    kept = past.labels(network.engine, None, None, None, 1000)()
    rows = zip(*(kept[name] for name in ("tick", "to", "node", "d", "x")), strict=True)
    assert {(start, stop, node): [d, *x] for start, stop, node, d, x in rows} == expected
    assert network.flush()["samples"] == len(expected) > 20


@KINDS
@pytest.mark.parametrize("disorder", ["node by node", "wrong clock"])
def test_the_estimates_at_a_tick_have_all_labels_up_to_it_in_whatever_order_they_came(kind, disorder):
    samples, then = means(hours(60)), START + 40 * HOUR
    if disorder == "node by node":
        samples.sort(key=lambda sample: sample["node"])
    else:
        samples[9]["tick"] += 10**11
    network, twin = Driven(kind, nodes=NODES), Driven(kind, nodes=NODES)
    for sample in samples:
        for each in (network, twin) if sample["tick"] <= then else (network,):
            each.send(sample)
            each.write(each.engine.flushing())
    assert_alike(json.loads(past.estimates_at(network.engine, then, None, None)()[0]), twin.flush())


def test_a_retraction_for_no_nodes_is_refused():
    with pytest.raises(BadRequest, match="nodes is empty"):
        Driven().retract(0, 1, [])


@KINDS
@pytest.mark.parametrize(
    ("change", "correction"),
    [("reset", "retract"), ("remove_nodes", "retract"), ("reset", "withdraw"), ("reset", "replace")],
)
def test_what_a_node_taught_the_fleet_can_be_corrected_after_it_was_replaced(kind, change, correction):
    stream, network, twin = list(hours(50)), Driven(kind, nodes=NODES), Driven(kind, nodes=NODES)
    wrong = [reference | {"nodes": ["b"]} for _, reference in stream[10:20]]
    for hour, (readings, reference) in enumerate(stream):
        if hour == 30:
            for each in (network, twin):
                each.change(**{change: ["b"]})
        right = [reference]
        if 10 <= hour < 20:
            right = [reference | {"nodes": ["a", "c"]}]
            network.send({"samples": readings, "references": [*right, wrong[hour - 10] | {"d": reference["d"] + 1}]})
            right += [wrong[hour - 10]] * (correction == "replace")
        else:
            network.send({"samples": readings, "references": right})
        twin.send({"samples": readings, "references": right})
    if correction == "retract":
        assert network.retract(START + 10 * HOUR, START + 20 * HOUR, ["b"]) == 10
    else:
        network.send({"references": [each | ({"d": None} if correction == "withdraw" else {}) for each in wrong]})
    network.crash()
    assert_alike(network.flush(), twin.flush())
