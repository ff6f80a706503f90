import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sensorfit.protocol.errors import BadRequest, BadSpec, Conflict, NotFound, OverBudget
from tests.servers import wait_for
from tests.service.engine.driving import timeless

SPEC = {
    "kind": "diffusion",
    "nodes": ["a", "b", "c"],
    "links": [["a", "b"], ["b", "c"]],
    "features": 2,
    "shared": "all",
}
ALONE = SPEC | {"step_size": 0.05, "combination": "none", "intercept": False}


def teach(network, rounds=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rounds, len(network.spec.nodes), 2))
    with network.stream() as stream:
        stream.send_rounds(x @ [1, -2] + 0.1 * rng.standard_normal(x.shape[:2]), x)
    return network.flush()


def test_the_same_spec_is_a_no_op_and_another_is_a_conflict(client, name):
    network = client.create(name, SPEC)
    before = teach(network)
    network.update(frozen=True)
    assert client.create(name, SPEC | {"intercept": True}).estimates()["round"] == before["round"]
    with pytest.raises(Conflict, match="exists with another spec"):
        client.create(name, SPEC | {"features": 3})
    assert [line["accepted"] for line in client.networks() if line["network"] == name] == [900]
    network.delete()
    with pytest.raises(NotFound):
        client.network(name)
    assert client.create(name, SPEC | {"features": 3}).estimates()["round"] == 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "magic"}, "kind: give one of diffusion, pooled, iva"),
        ({"stepsize": 1}, "stepsize: unknown field"),
        ({"nodes": ["a", "a"]}, "'a' is listed more than once"),
        ({"links": [["a", "z"]]}, "'z'"),
        ({"shared": {"basis": [[1, 1], [1, 1]]}}, "rank|independent"),
        ({"features": 10**6}, "features"),
        ({"ranges": {"pm": [0, 1]}}, "'pm' is neither"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(client, name, fields, cause):
    with pytest.raises(BadSpec, match=cause):
        client.create(name, SPEC | fields)
    with pytest.raises(NotFound):
        client.network(name)


def test_a_spec_past_the_memory_budget_is_refused(client, name):
    with pytest.raises(OverBudget, match="--memory-mib"):
        client.create(name, {"kind": "pooled", "features": 256, "nodes": [str(i) for i in range(100_000)]})


def test_nodes_join_leave_and_reset_while_the_others_keep_what_they_learnt(client, name):
    network = client.create(name, ALONE)
    before = teach(network)["nodes"]
    network.update(add_nodes=["d"], remove_nodes=["a"], reset=["c"], step_size=0.01)
    after = network.estimates()["nodes"]
    assert (list(after), [list(link) for link in network.spec.links]) == (["b", "c", "d"], [["b", "c"]])
    assert after["b"]["w"] == pytest.approx(before["b"]["w"], abs=1e-12)
    assert [node["samples"] for node in after.values()] == [300, 0, 0]
    network.update(frozen=True)
    assert teach(network)["nodes"]["b"]["w"] == after["b"]["w"]
    for changes, cause in [
        ({"intercept": True}, "cannot change"),
        ({"reset": ["z"]}, "no node 'z'"),
        ({"a": 1}, "unknown"),
    ]:
        with pytest.raises(BadSpec, match=cause):
            network.update(**changes)


def test_a_truth_makes_msd_exact_and_never_reaches_the_estimator(client, name):
    told, untold = client.create(name, SPEC), client.create(f"{name}-untold", SPEC)
    with pytest.raises(BadRequest, match="node 'a': w has 1 values, expected 2"):
        told.set_truth({"a": {"w": [1]}})
    told.set_truth({node: {"w": [1, -2]} for node in "ab"})
    exact, estimated = teach(told), teach(untold)
    assert timeless(exact["nodes"]) == timeless(estimated["nodes"])
    assert (exact["msd"]["source"], estimated["msd"]["source"]) == ("truth", "estimated")
    errors = [np.subtract(exact["nodes"][node]["w"], [1, -2]) for node in "ab"]
    assert exact["msd"]["value"] == pytest.approx(np.sum(np.square(errors)) / 2)
    told.set_truth(
        {node: {"w": entry["w"]} for node, entry in exact["nodes"].items()},
    )
    assert told.estimates()["msd"] == {"value": 0, "db": -300, "source": "truth"}


def test_history_is_the_learning_curve(client, name):
    network = client.create(name, ALONE)
    network.set_truth({node: {"w": [1, -2]} for node in "abc"})
    teach(network, rounds=2000)
    history = network.history()
    assert history["round"][:3] == [1, 2, 3]
    assert history["round"][-1] == 2000
    assert history["msd_db"][0] > 0 > -25 > history["msd_db"][-1]


def test_an_export_goes_on_as_the_original_does(client, name):
    original = client.create(name, SPEC)
    teach(original)
    export = original.export()
    copy = client.restore(f"{name}-copy", export)
    assert timeless(teach(copy, seed=1)) == timeless(teach(original, seed=1))
    assert timeless(copy.history()) == timeless(original.history())
    assert copy.estimates()["id"] != original.estimates()["id"]
    with pytest.raises(Conflict):
        client.restore(name, export)
    with pytest.raises(BadRequest, match="cut short"):
        client.restore(f"{name}-cut", export[:-20])


def test_the_openapi_document_resolves(server):
    document = server.http.get("/openapi.json")
    schemas = document.json()["components"]["schemas"]
    referenced = {part.split('"')[0] for part in document.text.split("#/components/schemas/")[1:]}
    assert {"DiffusionSpec", "Batch", "Ack", "Estimates"} <= referenced <= schemas.keys()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"freeze": True}, "freeze: unknown field; .*frozen"),
        ({"addNodes": ["d"]}, "did you mean 'add_nodes'"),
        ({"intercept": False}, "'intercept' cannot change while the network runs"),
        ({"add_nodes": ["a"], "remove_nodes": ["a"]}, "give it in reset"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(client, name, changes, cause):
    with pytest.raises(BadSpec, match=cause):
        client.create(name, SPEC).update(**changes)


def test_a_wrong_method_is_told_what_the_path_takes(server):
    refusal = server.http.post("/v1/networks/any")
    assert (refusal.status_code, refusal.headers["allow"]) == (405, "GET, PUT, PATCH, DELETE")
    assert server.http.get("/v1/networks/any/samples").json()["error"]["message"].endswith("POST or a websocket")
    with pytest.raises(InvalidStatus) as raised:
        connect(f"{server.ws}/v1/networks/any/history")
    assert (raised.value.response.status_code, b"takes GET" in raised.value.response.body) == (404, True)


def test_an_idle_node_expires_with_no_traffic_and_the_list_shows_it(server, name):
    path = f"/v1/networks/{name}"
    server.http.put(path, json={"kind": "pooled", "features": 1, "expire_after": 1e9})
    server.http.post(f"{path}/samples", json={"node": "a", "x": [1]})

    def listed():
        return next(line for line in server.http.get("/v1/networks").json()["networks"] if line["network"] == name)

    assert listed().items() >= {"nodes": 1, "readings": 1, "revision": 0, "statuses": {"unlabelled": 1}}.items()
    server.http.patch(path, json={"expire_after": 0.1})
    wait_for(lambda: listed()["nodes"] == 0)
    assert server.http.get(f"{path}/outputs").json()["node"] == ["a"]
