"""Separation through a real server."""

import numpy as np
import pytest

from sensorfit import Client, SensorfitError
from sensorfit.simulators.mixtures import recording
from sensorfit_kernels import Iva
from tests.recordings import (
    blink_scores,
    filtered,
    heartbeats,
    load,
    made_head,
    read_outputs,
    separate,
    worst_correlation,
)

PAIR = {"kind": "iva", "nodes": ["a", "b"], "channels": 3, "references": 1, "max_wait": 600}


def test_the_mother_s_heart_comes_first_and_the_foetus_s_in_another_row(client, name, public_data):
    x, d, rate = load(public_data, "daisy_fecg").values()
    _, final, node = separate(client, name, x, rate, d[:, :1])
    beats = [heartbeats(source, rate) for source in final.T]
    assert (beats[0], node["removed"]) == (14, [0])
    assert 22 in beats[1:]
    assert 22 not in [heartbeats(lead, rate) for lead in x.T]


def test_two_talkers_and_a_kitchen_are_told_apart(client, name, public_data):
    x, true, rate = load(public_data, "speech_mix").values()
    live, final, _ = separate(client, name, x, rate)
    assert worst_correlation(final, true) > 0.99
    assert worst_correlation(live["sources"][-60_000:], true[-60_000:]) > 0.99


def test_a_channel_named_as_a_reference_need_not_be_sent_and_a_missing_one_is_named(client, name):
    x, _ = made_head(30, channels=4)
    expected, x[-200:, 2] = filtered(x, 250), np.nan
    options = {"channels": ["Fp1", "Fz", "Cz", "Oz"], "references": ["Fp1"], "high_pass": 1}
    live, _, node = separate(client, name, x, 250, **options)
    assert max(blink_scores(expected, live["cleaned"], 250, 90)) < 0.1
    assert (node["removed"], node["bad_channels"], node["status"]) == ([0], [2], "degraded")
    assert "'Cz' is or was missing" in node["detail"]


def test_a_channel_is_dropped_by_name_and_a_reference_added(client, name):
    data, names = recording("laplace", 1, 3, 9000, references=1), ["p", "q", "r", "s"]
    mixing = np.insert(data.mixing[0], 1, [0.3, -0.5, 0.2], axis=0)
    x = data.sources @ mixing.T + [1e4, 0, -1e4, 5e3]
    network = client.create(
        name, {"kind": "iva", "nodes": ["a"], "channels": names, "high_pass": 1, "sample_rate": 250}
    )
    with network.stream() as stream:
        stream.send_rounds(None, x[:6000])
    before = np.array(network.flush()["nodes"]["a"]["demixing"])[:3] @ mixing
    network.update(node_channels={"a": ["p", "r", "s"]})
    after = network.estimates()["nodes"]["a"]
    np.testing.assert_allclose(np.array(after["demixing"])[:3] @ data.mixing[0], before, atol=0.05)
    network.update(references=["pulse"])
    with network.stream() as stream:
        stream.send_rounds(data.d[6000:], x[6000:, :, [0, 2, 3]])
    estimates = network.flush()
    node = estimates["nodes"]["a"]
    assert (node["rank"], node["removed"], node["status"], estimates["restarts"]) == (3, [0], "ok", 0)
    assert node["demixing"][0] @ data.mixing[0, :, 0] > 0.98


def test_outputs_are_the_library_s_across_uneven_messages_and_a_kill(own_server):
    data = recording("laplace", 2, 3, 6000, references=1)
    x, options = data.x + 1e4, {"high_pass": 1, "sample_rate": 250}
    expected, received = Iva(2, 3, 1, **options).update(data.d, x, outputs=True), []
    for part, cuts in (np.arange(2500), [1, 8, 700]), (np.arange(2500, 6000), [3000]):
        if received:
            own_server.kill()
            own_server.start()
        with Client(own_server.url) as client:
            network = client.create("pair", PAIR | options)
            with network.outputs() as outputs, network.stream() as stream:
                for ticks in np.split(part, cuts):
                    stream.send_rounds(data.d[ticks], x[ticks], ticks=ticks)
                received.append(read_outputs(outputs, 2 * len(part)))
    np.testing.assert_array_equal(np.concatenate([part["tick"] for part in received]), np.arange(6000).repeat(2))
    for column, values in expected.items():
        np.testing.assert_array_equal(np.concatenate([part[column] for part in received]), values.reshape(-1, 3))


def test_a_true_mixing_with_a_zero_column_is_refused(client, name):
    with pytest.raises(SensorfitError, match="column of mixing"):
        client.create(name, PAIR).set_truth({"a": {"mixing": [[1, 0], [2, 0], [3, 0]]}})


def test_a_truth_before_any_sample_makes_the_measures_exact_later(client, name):
    data, network = recording("laplace", 2, 3, 5000, references=1), client.create(name, PAIR)
    network.set_truth({node: {"mixing": mixing.tolist()} for node, mixing in zip("ab", data.mixing, strict=True)})
    before = network.estimates()
    assert (before["msd"], before["isi"], before["nodes"]["a"]["status"]) == (None, None, "warming")
    with network.stream() as stream:
        stream.send_rounds(data.d, data.x)
    after = network.flush()
    assert (after["msd"]["source"], after["nodes"]["a"]["status"]) == ("truth", "ok")
    assert after["isi"] < 0.03
    assert network.history()["isi"][-1] < 0.03


@pytest.mark.parametrize(("fault", "status"), [("stops", "silent"), ("jumps", "gap")])
def test_one_node_s_fault_does_not_stop_the_other_s_output(client, name, fault, status):
    data, network = recording("laplace", 2, 3, 7000, references=1), client.create(name, PAIR)
    early, late = np.arange(5000), np.arange(5000, 7000)
    with network.stream() as stream:
        stream.send_rounds(data.d[early], data.x[early], ticks=early)
    network.flush()
    network.update(max_wait=0.05)
    with network.outputs() as outputs, network.stream() as stream:
        stream.send_rounds(data.d[late], data.x[late, :1], ticks=late, nodes=["a"])
        if fault == "jumps":
            stream.send_rounds(data.d[late], data.x[late, 1:], ticks=late + 15 * 250, nodes=["b"])
        live = read_outputs(outputs, 4000 if fault == "jumps" else 2000)
    own = live["node"] == "a"
    assert live["tick"][own].tolist() == late.tolist()
    assert np.corrcoef(live["sources"][own, 0], data.sources[late, 0, 0])[0, 1] > 0.99
    estimates = network.estimates()
    assert [node["status"] for node in estimates["nodes"].values()] == ["ok", status]
    assert estimates["waiting"] == 0


def test_nodes_with_their_own_channels_templates_and_a_change_of_what_is_removed(client, name):
    data = recording("laplace", 2, 3, 5000)
    x = np.concatenate([data.x, data.x[:, :, :1] - data.x[:, :, 1:2]], axis=2)
    pattern = data.mixing[1, :, 2]
    spec = {"channels": 4, "node_channels": {"b": 3}, "references": 0, "templates": [{"mixing": {"b": list(pattern)}}]}
    network = client.create(name, PAIR | spec)
    with network.stream() as stream:
        stream.send_rounds(None, x[:, :1], nodes=["a"])
        stream.send_rounds(None, x[:, 1:, :3], nodes=["b"])
    nodes = network.flush()["nodes"]
    assert [np.shape(node["demixing"]) for node in nodes.values()] == [(4, 4), (4, 3)]
    assert [node["status"] for node in nodes.values()] == ["unmatched", "ok"]
    sample = [{"node": "b", "x": list(10 * pattern)}]
    assert np.abs(network.predict(sample)[0]["cleaned"]).max() < 0.3
    network.update(remove=[])
    assert network.predict(sample)[0]["cleaned"][:3] == sample[0]["x"]


def test_a_template_that_is_added_later_takes_its_row_within_a_block(client, name):
    data, network = recording("laplace", 2, 3, 20_256), client.create(name, PAIR | {"references": 0})
    with network.stream() as stream:
        stream.send_rounds(None, data.x[:20_000])
        stream.wait()
        patterns = {node: np.array(each["mixing"])[:, 2] for node, each in network.flush()["nodes"].items()}
        network.update(templates=[{"mixing": {node: list(-pattern) for node, pattern in patterns.items()}}])
        stream.send_rounds(None, data.x[20_000:])
    np.testing.assert_allclose(np.array(network.flush()["nodes"]["a"]["mixing"])[:, 0], -patterns["a"], atol=0.02)
    network.update(templates=[])
    assert network.flush()["nodes"]["a"]["similarity"] == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"high_pass": 1}, "needs a sample_rate"),
        ({"notch": 60, "sample_rate": 100}, "less than half"),
        ({"blinks": True}, "blinks needs a sample_rate"),
        ({"references": 4}, "needs a row"),
        ({"templates": [{"mixing": [1, 2]}]}, "has 2 values, but node 'a' has 3 channels"),
        ({"node_channels": {"c": 2}}, "'c' is not one of the nodes"),
        ({"channels": 400}, "set it to 256 or fewer"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(client, name, fields, cause):
    with pytest.raises(SensorfitError, match=cause):
        client.create(name, PAIR | fields)
