import json
import math
import random

import pytest

from sensorfit.bridges.readings import Mapping, Reader, Source
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import Pattern
from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.specs import parse_spec
from tests.service.fuzz.mutations import mutate_bytes, mutate_json

SPEC = {"kind": "pooled", "features": ["pm", "rh"], "ranges": {"rh": [0, 100]}}
NOON = 1_767_268_800_000  # 2026-01-01 12:00 UTC


def read(body, topic="air/a", pattern="air/{node}", x=(), d=(), node=None, time=None, spec=SPEC, partial=False):
    mapping = Mapping(Source([Pattern(pattern)], node, time), Source([], None, None), x, d, frozenset([-200.0]))
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    readings = Reader(mapping, parse_spec(spec).layout(), Tally()).read(topic, payload, 7, partial)
    return [(name, tick, [None if math.isnan(v) else v for v in x + d]) for name, tick, x, d in readings]


def test_the_networks_own_names_need_no_mapping():
    assert read({"rh": 60, "pm": "9.5", "d": 11, "rssi": -70}) == [("a", 7, [9.5, 60, 11])]


def test_nested_fields_with_dots_in_their_keys_and_lists():
    body = {"Time": "2026-01-01T12:00:00Z", "PMS5003": {"PM2.5": 9}, "probes": [{"rh": 1}, {"rh": 60}], "ref": None}
    options = {"x": ["rh=probes.1.rh", "pm=PMS5003.PM2.5"], "d": ["ref"], "time": "Time"}
    assert read(body, "tele/roof/SENSOR", "tele/{node}/SENSOR", **options) == [("roof", NOON, [9, 60, None])]


def test_a_node_is_named_by_a_field_or_else_by_its_whole_topic():
    assert read({"device": {"id": 17}, "pm": 1, "rh": 2}, pattern="#", node="device.id")[0][0] == "17"
    assert read({"pm": 1, "rh": 2}, pattern="air/+")[0][0] == "air/a"


def test_a_list_gives_each_of_its_good_readings():
    assert [values for *_, values in read([{"pm": 1, "rh": 2}, {"rssi": 3}, 4, {"pm": 5, "rh": 6}])] == [
        [1, 2, None],
        [5, 6, None],
    ]


def test_what_firmware_writes_beside_json():
    assert read(b'{"pm": 1, "rh": 2, "d": NaN}\0') == [("a", 7, [1, 2, None])]


def test_a_bare_value_under_its_name():
    assert read(b"60.5", "air/a/rh", "air/{node}/{field}", partial=True) == [("a", 7, [None, 60.5, None])]


def test_signals_with_their_references():
    spec = {"kind": "iva", "nodes": ["a"], "channels": ["c3", "c4"], "references": ["eog"]}
    assert read({"eeg": [1, 2], "eog": 3}, x=["c3=eeg.0", "c4=eeg.1"], spec=spec) == [("a", 7, [1, 2, 3])]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        pytest.param(b" " * 2**20 + b"{}", "larger than", id="large"),
        (b"12", "at 'pm'"),
        ({"pm": "unavailable", "rh": None, "d": 1}, "at 'pm'"),
    ],
)
def test_junk_is_skipped_with_its_reason(body, reason, caplog):
    assert read(body) == []
    assert reason in caplog.text


@pytest.mark.parametrize("pm", ['"unavailable"', "null", "-200", "1e999", "1" + "0" * 400], ids=range(5))
def test_a_reading_may_lack_a_feature(pm, caplog):
    assert read(b'{"pm": %b, "rh": 1}' % pm.encode()) == [("a", 7, [None, 1, None])]
    assert "imputed" in caplog.text and "at 'pm'" in caplog.text


def test_a_label_outside_its_range_leaves_a_reading():
    assert read({"pm": 1, "rh": 2, "d": -1}, spec=SPEC | {"ranges": {"d": [0, None]}}) == [("a", 7, [1, 2, None])]


def test_only_a_whole_reading_of_a_known_node_shows_a_mapping_to_be_right():
    sources = [Source([Pattern(topic)], None, None) for topic in ("air/{node}", "station")]
    reader = Reader(Mapping(*sources, (), ["v"]), parse_spec(SPEC).layout(), Tally())
    messages = [("air/a", b'{"pm": 1, "rh": 2}'), ("air/b", b'{"pm": 1, "rh": 2}'), ("station", b'{"v": 1}')]
    causes = [reader.misfit(topic, payload, False, True, ["a"]) for topic, payload in messages]
    assert causes == [None, "the network has no node 'b'", ""]


def test_no_damage_to_a_payload_raises():
    rng, body = random.Random(1), {"id": "a", "t": "2026-01-01T12:00:00", "pm": 1.0, "more": {"rh": [2.0]}, "d": 3.0}
    payloads = [mutate_bytes(rng, json.dumps(body).encode()) for _ in range(500)]
    payloads += [mutate_json(rng, body) for _ in range(500)]
    readings = [each for payload in payloads for each in read(payload, node="id", time="t", x=["rh=more.rh.0"])]
    assert len(readings) > 100
    assert all(name.encode() and abs(tick) < 2**62 and values[:2] != [None, None] for name, tick, values in readings)


def test_a_name_that_the_network_lacks_is_refused():
    with pytest.raises(BadRequest, match="takes pm, rh, not 'pm25'"):
        read({}, x=["pm25", "rh"])


@pytest.mark.parametrize("time", [None, True, -1, "01/02/2026", 1e30, []])
def test_a_message_without_its_time_is_skipped(time, caplog):
    assert read({"pm": 1, "rh": 2, "t": time}, time="t") == []
    assert "its time is missing" in caplog.text
