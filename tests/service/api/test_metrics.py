import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sensorfit_service.api.metrics import MAX_LABELLED_NETWORKS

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


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_finds_no_fault(server, client, name):
    client.create(name, SPEC).set_truth({"a": {"w": [2.0]}})
    text = server.http.get("/metrics").raise_for_status().text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_series_are_bounded(own_server):
    for index in range(MAX_LABELLED_NETWORKS + 2):
        own_server.http.put(f"/v1/networks/n{index}", json=SPEC).raise_for_status()
    own_server.http.get("/v1/networks/made-up/estimates")
    series = scrape(own_server)
    assert series["sensorfit_networks", "running"] == MAX_LABELLED_NETWORKS + 2
    assert len({key[1] for key in series if key[0].startswith("sensorfit_network_")}) == MAX_LABELLED_NETWORKS
