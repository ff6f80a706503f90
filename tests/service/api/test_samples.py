import json
import struct

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.samples import Samples
from tests.service.engine.driving import assert_alike, hours, labelled_means, lines, timeless

PLAIN = {"kind": "diffusion", "shared": "all", "step_size": 0.1, "combination": "uniform", "intercept": False}
AIR = {"kind": "diffusion", "nodes": ["a", "b"], "features": ["pm", "rh"], "shared": ["pm"], "max_wait": 1e6}


class Net:
    def __init__(self, server, name, spec):
        self.http, self.path, self.ws = server.http, f"/v1/networks/{name}", f"{server.ws}/v1/networks/{name}"
        assert self.http.put(self.path, json=spec).status_code == 201

    def post(self, message, route="samples"):
        body = message if isinstance(message, str | bytes) else json.dumps(message)
        return self.http.post(f"{self.path}/{route}", content=body)

    def flush(self, *left_out):
        return timeless(self.http.post(f"{self.path}/flush").json(), *left_out)

    def get(self, route, **parameters):
        return self.http.get(f"{self.path}/{route}", params=parameters)


def air_samples(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal([16, 60], [5, 15], (count, 2))
    d = x @ [0.5, -0.1] + 5 + rng.standard_normal(count)
    return [{"node": "ab"[i % 2], "tick": i // 2, "d": d[i], "x": x[i].tolist()} for i in range(count)]


def as_frame(samples, dtype=np.float64, **numbering):
    node = np.array(["ab".index(sample["node"]) for sample in samples])
    x, d, tick = (np.array([sample[key] for sample in samples]) for key in ("x", "d", "tick"))
    return encode_frame(Samples(["a", "b"], node, x.astype(dtype), d[:, None].astype(dtype), tick), **numbering)


def test_one_sample_is_one_lms_step(server, name):
    net = Net(server, name, PLAIN | {"features": 2})
    with connect(f"{net.ws}/outputs") as outputs:
        ack = net.post({"node": "a", "d": 1, "x": [1, 2]}).json()
        assert json.loads(outputs.recv()).items() >= {"node": ["a"], "tick": [None]}.items()
    assert ack == {"seq": None, "accepted": 1, "rejected": [], "duplicate": False}
    estimates = net.flush()
    assert estimates["nodes"]["a"]["w"] == pytest.approx([0.1, 0.2], abs=1e-15)
    assert (estimates["round"], estimates["samples"], estimates["mse"]) == (1, 1, 1)


BAD_SAMPLES = {
    '{"node":"a","d":1,"x":[NaN,1]}': "node 'a': x 'pm' is nan",
    '{"node":"a","d":1,"x":[1,Infinity]}': "x 'rh' is inf",
    '{"node":"a","d":1,"x":[1e999,1]}': "x 'pm' is inf",
    '{"node":"a","d":1,"x":[1e200,1]}': "at most 1e+100",
    '{"node":"a","d":1,"x":["NaN",1]}': "x[0]: Expected float, got str",
    '{"node":"a","d":1,"x":[null,1]}': "x 'pm' is nan",
    '{"node":"a","d":1,"x":[true,1]}': "got bool",
    '{"node":"a","d":1e308,"x":[1,1]}': "d is 1e+308",
    '{"node":"a","d":NaN,"x":[1,1]}': "d is nan",
    '{"node":"a","d":[1,2],"x":[1,1]}': "d has 2 values, expected 1",
    '{"node":"b","d":1,"x":[1]}': "node 'b': x has 1 value, expected 2 (pm, rh)",
    '{"node":"b","d":1}': "x is missing",
    '{"node":"a","d":1,"x":{"pm":1,"hr":2}}': "unknown name 'hr'",
    '{"node":"a","d":1,"x":{"pm":1}}': "x lacks 'rh'",
    '{"node":"a","d":1,"x":[1,101]}': "x 'rh' is 101, outside its valid range of -100 to 100",
    '{"node":"c","d":1,"x":[1,1]}': "node 'c': it is not one of the network's nodes",
    '{"node":"a","D":1,"x":[1,1]}': "unknown field D",
    '{"node":"a","d":1,"x":[1,1],"tick":1.5}': "tick: Expected int",
    '{"node":"a","d":1,"x":[1,1],"tick":99999999999999999999}': "tick",
    '{"node":"a","d":1,"id":7}': "no sample with id 7 is among the last",
    '{"d":1,"x":[1,1]}': "missing required field node",
    "7": "Expected object",
}


@pytest.mark.parametrize("kind", ["diffusion", "pooled"])
def test_a_bad_sample_is_named_and_the_rest_go_in(server, name, kind):
    spec = {key: value for key, value in AIR.items() if kind == "diffusion" or key != "shared"}
    spec |= {"kind": kind, "ranges": {"rh": [-100, 100]}}
    clean, dirty = Net(server, f"{name}-clean", spec), Net(server, name, spec)
    good = [sample for sample in air_samples(400) if sample["x"][1] <= 100]
    for i, (bad, reason) in enumerate(BAD_SAMPLES.items()):
        rows = good[10 * i : 10 * i + 10]
        texts = [json.dumps(row) for row in rows]
        ack = dirty.post('{"samples":[' + ",".join([*texts[:4], bad, *texts[4:]]) + "]}").json()
        assert (ack["accepted"], [rejection["index"] for rejection in ack["rejected"]]) == (10, [4]), bad
        assert reason in ack["rejected"][0]["reason"]
        clean.post({"samples": rows})
    assert dirty.flush("rejected", "detail") == clean.flush("rejected", "detail")


def test_an_unreadable_message_gets_an_error_and_the_socket_stays_open(server, name):
    net = Net(server, name, AIR)
    frame = as_frame(air_samples(4), producer="g", seq=1)
    unreadable = [
        ("{", None, "not JSON"),
        ("", None, "not JSON"),
        (b"\xff\xfe", None, "not JSON"),
        ("[" * 10_000, None, "not JSON"),
        ("[]", None, 'an object with "samples"'),
        ('{"seq":5,"samples":3}', 5, "samples: Expected array"),
        ('{"seq":5,"samples":[],"extra":1}', 5, "unknown field extra"),
        ('{"producer":"g","samples":[]}', None, "a seq that counts from 1"),
        (frame[:-1], 1, "its header describes"),
        (frame[:9], None, "fewer than its header"),
    ]
    with connect(f"{net.ws}/samples") as socket:
        for message, seq, cause in unreadable:
            socket.send(message)
            reply, posted = json.loads(socket.recv()), net.post(message)
            assert (reply["seq"], reply["error"]["code"]) == (seq, "bad_message")
            assert cause in reply["error"]["message"]
            assert (posted.status_code, posted.json()) == (400, reply)
        socket.send(frame)
        assert json.loads(socket.recv()) == {"seq": 1, "accepted": 4, "rejected": [], "duplicate": False}


def test_estimates_do_not_depend_on_how_samples_travel(server, name):
    samples = air_samples(1000)
    named = [sample | {"x": {"rh": sample["x"][1], "pm": sample["x"][0]}} for sample in samples]
    nets = [Net(server, f"{name}-{i}", AIR) for i in range(4)]
    nets[0].post({"samples": samples})
    nets[1].post({"samples": named[1::2]})
    nets[1].post(as_frame(samples[::2]))
    sevens = [samples[i : i + 7] for i in range(0, 1000, 7)]
    mixed = [as_frame(part) if i % 3 else json.dumps({"samples": part}) for i, part in enumerate(sevens)]
    for net, messages in ((nets[2], list(map(json.dumps, samples))), (nets[3], mixed)):
        with connect(f"{net.ws}/samples", max_queue=None) as socket:
            for message in messages:
                socket.send(message)
            assert sum(json.loads(socket.recv())["accepted"] for _ in messages) == 1000
    first, *others = [(net.flush(), timeless(net.get("history").json())) for net in nets]
    assert first[0]["round"] == 500
    assert others == [first] * 3


def test_a_frame_written_from_its_documented_layout(server, name):
    net = Net(server, name, PLAIN | {"features": 2})
    header = struct.pack("<4sBBHQIHHI", b"SFB1", 4, 0, 0, 0, 3, 2, 1, 2) + b"a\0"
    ack = net.post(header + struct.pack("<3I3f6f", 0, 1, 0, 1, 1, 1, 1, 2, 1, 1, float("inf"), 1)).json()
    assert [(rejection["index"], rejection["reason"][:24]) for rejection in ack["rejected"]] == [
        (1, "node index 1 is outside "),
        (2, "node 'a': x 'x0' is inf;"),
    ]
    assert net.flush()["nodes"]["a"]["w"] == pytest.approx([0.1, 0.2])


def test_resends_gaps_and_reused_numbers(own_server):
    net = Net(own_server, "air", AIR)
    first, second = air_samples(4), air_samples(4, seed=1)

    def send(seq, samples, producer="g"):
        return net.post({"producer": producer, "seq": seq, "samples": samples})

    early = send(2, second)
    assert (early.status_code, early.json()["seq"]) == (409, 2)
    assert early.json()["error"] | {"message": ""} == {
        "code": "out_of_order",
        "message": "",
        "retryable": True,
        "expected": 1,
    }
    assert [send(seq, samples).json()["duplicate"] for seq, samples in ((1, first), (2, second))] == [False, False]
    own_server.kill()
    net.http = own_server.start().http
    assert send(1, first).json() == {"seq": 1, "accepted": 4, "rejected": [], "duplicate": True}
    assert net.post(as_frame(second, producer="g", seq=2)).json()["duplicate"]
    assert send(4, first).json()["error"]["expected"] == 3
    rebooted = send(1, second)
    assert (rebooted.status_code, rebooted.json()["error"]["code"]) == (409, "seq_reused")
    assert net.flush()["samples"] == 8


def test_a_reading_is_answered_and_changes_no_weight(server, name):
    plain, asked = Net(server, f"{name}-plain", AIR), Net(server, name, AIR)
    samples, outlier = air_samples(400), {"node": "a", "x": [1e6, -1e6], "tick": 5, "id": "odd"}
    plain.post({"samples": samples})
    asked.post({"samples": samples[:200]})
    (expected,) = asked.post({"samples": [outlier]}, "predict").json()["predictions"]
    with connect(f"{asked.ws}/outputs") as outputs:
        asked.post(outlier)
        output = json.loads(outputs.recv())
    answer = {name: [value] for name, value in expected.items()}
    assert output == {"cursor": [1], "node": ["a"], "tick": [5], "id": ["odd"], **answer}
    asked.post({"samples": samples[200:]})
    assert lines(asked.flush()) == lines(plain.flush())


def test_late_labels_teach_as_if_they_had_come_with_their_samples(own_server):
    spec = AIR | {"ranges": {"pm": [-20, None], "rh": [1, None]}}
    prompt, late = Net(own_server, "prompt", spec), Net(own_server, "late", spec)
    samples = air_samples(100)
    prompt.post({"samples": samples})
    features = [{"node": sample["node"], "x": sample["x"], "id": sample["tick"]} for sample in samples]
    labels = [{"node": s["node"], "d": s["d"], "id": s["tick"], "tick": s["tick"]} for s in samples]
    late.post({"samples": features[:50]})
    assert own_server.stop() == 0
    late.http = prompt.http = own_server.start().http
    assert late.post({"samples": features[50:] + labels}).json()["accepted"] == 150
    assert late.post(labels[0]).json()["accepted"] == 1
    assert lines(late.flush()) == lines(prompt.flush())


def test_a_round_goes_on_without_a_silent_node(server, name):
    net = Net(server, name, AIR | {"max_wait": 0.05})
    with connect(f"{net.ws}/estimates?nodes=a&fields=samples") as estimates:
        net.post(air_samples(1)[0])
        while (latest := json.loads(estimates.recv(timeout=60)))["round"] == 0:
            pass
    assert latest["nodes"] == {"a": {"samples": 1}}
    net.http.patch(net.path, json={"max_wait": 1e6})
    net.post(air_samples(3)[2])  # b is idle now, so nothing waits for it
    assert net.http.get(f"{net.path}/estimates").json()["round"] == 2


def test_sockets_of_a_missing_or_deleted_network_say_so(server, name):
    with pytest.raises(InvalidStatus) as refused, connect(f"{server.ws}/v1/networks/{name}/samples"):
        pass
    assert json.loads(refused.value.response.body)["error"]["code"] == "not_found"
    net = Net(server, name, AIR)
    with connect(f"{net.ws}/outputs") as outputs, connect(f"{net.ws}/samples") as samples:
        assert net.http.delete(net.path).status_code == 204
        samples.send(json.dumps(air_samples(1)[0]))
        for socket in (outputs, samples):
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(timeout=60)
            assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4404, f"network {name!r} was deleted")


def test_json_may_start_with_a_byte_order_mark(server, name):
    path = f"/v1/networks/{name}"
    assert server.http.put(path, content='{"kind": "pooled", "features": 1}'.encode("utf-8-sig")).status_code == 201
    sample = '{"node": "a", "d": 1, "x": [2]}'.encode("utf-8-sig")
    assert server.http.post(f"{path}/samples", content=sample).json()["accepted"] == 1


def test_one_bad_row_does_not_fail_a_prediction(server, name):
    net = Net(
        server, name, {"kind": "pooled", "nodes": ["a", "b"], "features": ["pm", "rh"], "ranges": {"rh": [-50, 200]}}
    )
    net.post({"samples": air_samples(400)})
    before = net.flush()
    rows = [[16, 60], [16, None], {"pm": 16}, [16, 999], [16], [None, None], "text"]
    samples = [{"node": "a", "x": x} for x in rows] + [{"node": "z", "x": [16, 60]}]
    given = net.post({"samples": samples}, "predict").json()["predictions"]
    assert [row["quality"] for row in given] == ["ok", *["imputed"] * 3, *["invalid"] * 4]
    assert [row["value"] is None for row in given] == [False] * 4 + [True] * 4
    assert "x has 1 value" in given[4]["reason"]
    assert net.flush() == before


def test_references_corrections_and_the_past_over_the_wire(server, name):
    spec, stream = {"kind": "pooled", "features": ["pm", "rh"]}, list(hours(48))
    net, twin = Net(server, name, spec), Net(server, f"{name}-twin", spec)
    with connect(f"{net.ws}/samples") as socket:
        for seq, (readings, reference) in enumerate(stream, 1):
            wrong = reference | ({"d": 60} if 20 <= seq <= 30 else {})
            socket.send(json.dumps({"producer": "g", "seq": seq, "samples": readings, "references": [wrong]}))
            assert json.loads(socket.recv())["accepted"] == 13
    stood = net.http.post(f"{net.path}/flush").json()
    while server.http.get("/v1/networks").json()["now"] <= stood["last_seen"]:
        pass
    assert net.post({"references": [reference for _, reference in stream]}).json()["accepted"] == 48
    assert net.post({"from": stream[40][1]["from"], "to": 2**62}, "retract").json() == {"retracted": 24}
    twin.post({"samples": [sample for hour in stream[:40] for sample in labelled_means(*hour)]})
    assert_alike(net.flush(), twin.flush())

    then = f"{np.datetime64(stood['last_seen'], 'ms')}+00:00"
    assert lines(net.http.get(f"{net.path}/estimates?at={then}").json()) == lines(stood)
    assert net.get("estimates.csv", at=stood["last_seen"]).text.startswith("node,w_pm,w_rh,intercept")
    assert [net.get("estimates", at=at).status_code for at in ("2001-01-01", "2101-01-01", "soon")] == [410, 422, 422]
    labels = net.get("labels", nodes="b", last=5).json()
    assert labels["d"] == [reference["d"] for _, reference in stream[35:40]]
    assert labels["value"] == pytest.approx(labels["d"], abs=2)
    assert net.get("history", node="b").json()["w"][-1] == net.flush()["nodes"]["b"]["w"]
    assert net.get("history.csv", node="b").text.startswith("time,tick,samples,intercept,w_pm,w_rh")
    assert max(net.get("history").json()["time"]) <= stood["last_seen"]


def test_an_unknown_query_parameter_is_an_error(server, name):
    net = Net(server, name, AIR)
    refusal = net.get("estimates", when="today")
    assert (refusal.status_code, "it takes nodes, fields, at" in refusal.text) == (422, True)
    assert net.post(air_samples(1)[0], "samples?dry_run=1").status_code == 422
    with pytest.raises(InvalidStatus, match="422"):
        connect(f"{net.ws}/estimates?at=2026-03-01")
