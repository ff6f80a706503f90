import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sensorfit import Client
from sensorfit.protocol.statuses import CALM
from sensorfit_service.api.metrics import MAX_LABELLED_NETWORKS, MAX_LABELLED_NODES

ROOT = Path(__file__).parents[3]
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")

SPEC = {"kind": "pooled", "features": 1, "nodes": ["a"]}


def scrape(server):
    families = text_string_to_metric_families(server.http.get("/metrics").raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_counts_follow_what_was_sent(server, client, name):
    network = client.create(name, SPEC)
    network.set_truth({"a": {"w": [2.0]}})
    before = scrape(server)
    samples = [{"node": "a", "d": 2 * x, "x": [x]} for x in range(5)] + [{"node": "a", "d": 1, "x": []}]
    message = {"producer": "gateway", "seq": 1, "samples": samples}
    for body in (message, message, {"samples": 3}):
        server.http.post(f"/v1/networks/{name}/samples", json=body)
    estimates, after = network.flush(), scrape(server)

    def rise(*series):
        return after[series] - before.get(series, 0)

    assert [rise("sensorfit_samples_total", outcome) for outcome in ("accepted", "rejected")] == [5, 1]
    assert [rise("sensorfit_messages_total", outcome) for outcome in ("new", "duplicate", "refused")] == [1, 1, 1]
    assert rise("sensorfit_refusals_total", "bad_message") == 1
    assert rise("sensorfit_commit_seconds_count") >= 1
    assert after["sensorfit_network_samples_total", name, "accepted"] == 5
    assert after["sensorfit_network_rounds_total", name] == 5
    assert after["sensorfit_network_nodes", name, estimates["nodes"]["a"]["status"]] == 1
    assert after["sensorfit_network_msd", name, "truth"] == estimates["msd"]["value"]
    network.delete()
    assert not any(name in series for series in scrape(server))


def send_readings(network, nodes, stuck):
    x = np.random.default_rng(0).normal(10, 1, (200, len(nodes), 1))
    x[150:, nodes.index(stuck)] = 10.5
    with network.stream() as stream:
        stream.send_rounds(2 * x[:100, :, 0], x[:100], ticks=range(100), nodes=nodes)
        network.flush()
        stream.send_rounds(None, x[100:], ticks=range(100, 200), nodes=nodes)
    return network.flush()["nodes"]


def test_each_node_has_its_value_status_and_time(server, client, name):
    odd = 'a "b"\\\n{c}'
    network = client.create(name, {"kind": "pooled", "features": 1})
    nodes = send_readings(network, [odd, "b", "c"], stuck="c")
    series = scrape(server)
    assert series["sensorfit_node_value", name, odd] == nodes[odd]["value"]
    assert series["sensorfit_node_last_seen_timestamp_seconds", name, odd] == pytest.approx(time.time(), abs=120)
    statuses = {key[2:]: value for key, value in series.items() if key[:2] == ("sensorfit_node_status", name)}
    assert statuses == {(odd, "ok"): 1, ("b", "ok"): 1, ("c", "faulty"): 1}
    network.delete()


@needs_promtool
def test_the_alerts_fire():
    checked = subprocess.run(["promtool", "test", "rules", ROOT / "deploy/alerts.test.yml"], capture_output=True)
    assert checked.returncode == 0, checked.stderr.decode()


def test_the_alerts_and_the_dashboard_agree_on_which_statuses_are_calm():
    assert (ROOT / "deploy/alerts.yml").read_text().count("|".join(CALM) + '"') == 3
    script = (ROOT / "service/sensorfit_service/dashboard/static/status.js").read_text()
    assert f"Set({json.dumps(CALM[1:])})" in script


@needs_promtool
def test_promtool_finds_no_fault(server, client, name):
    client.create(name, SPEC).set_truth({"a": {"w": [2.0]}})
    text = server.http.get("/metrics").raise_for_status().text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_series_are_bounded(own_server):
    for index in range(MAX_LABELLED_NETWORKS + 2):
        own_server.http.put(f"/v1/networks/n{index}", json=SPEC).raise_for_status()
    own_server.http.get("/v1/networks/made-up/estimates")
    names = [f"node {k}" for k in range(MAX_LABELLED_NODES)]
    with Client(own_server.url) as client:
        send_readings(client.create("large", {"kind": "pooled", "features": 1}), names, stuck=names[-1])
    series = scrape(own_server)
    assert series["sensorfit_networks", "running"] == MAX_LABELLED_NETWORKS + 3
    assert len({key[1] for key in series if key[0].startswith("sensorfit_network_")}) == MAX_LABELLED_NETWORKS
    labelled = [key[1:] for key in series if key[0] == "sensorfit_node_status"]
    assert len(labelled) == MAX_LABELLED_NODES
    assert len({network for network, _, _ in labelled}) == MAX_LABELLED_NETWORKS
    assert ("large", names[-1], "faulty") in labelled
