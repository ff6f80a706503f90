"""Each option and fault of the spec reaches the estimator, and its answer the user, through a real server."""

import json

import httpx
import numpy as np
import pytest

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.specs import parse_spec
from sensorfit.simulators.paper import BASIS
from sensorfit_kernels import Diffusion
from tests.kernels.diffusion.naive import AIR_SLOPES, air, combination_matrix, gaussian, ring

NODES = list("abcdef")
LINKS = [[NODES[one], NODES[other]] for one, other in ring(6)]
AIR = {"kind": "diffusion", "nodes": NODES, "features": ["pm", "rh", "temp"], "shared": "all", "max_wait": 1e6}
A, C = combination_matrix("metropolis", 6, ring(6)), combination_matrix("uniform", 6, ring(6)).T
STEPS = np.linspace(0.01, 0.03, 6)


def fed(network, d, x):
    with network.stream() as stream:
        stream.send_rounds(d, x)
    return network.flush()


def column(estimates, field):
    return [node[field] for node in estimates["nodes"].values()]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"shared": {"basis": BASIS.round(4).tolist()}}, {"shared": BASIS.round(4)}),
        ({"shared": ["x2", "x0"], "memory": 50, "leakage": 0.1}, {"shared": [0, 2], "memory": 50, "leakage": 0.1}),
        (
            {"links": LINKS, "combination": "relative-variance"},
            {"links": ring(6), "combination": "relative-variance"},
        ),
        (
            {
                "combination": {"matrix": A.tolist()},
                "data_sharing": {"matrix": C.tolist()},
                "step_size": dict(zip(NODES, STEPS.tolist(), strict=True)),
            },
            {"combination": A, "data_sharing": C, "step_size": STEPS},
        ),
    ],
)
def test_a_spec_gives_the_weights_of_the_library_and_a_node_can_leave(client, name, fields, options):
    d, x, _ = gaussian(200, 6, 4)
    network, model = client.create(name, AIR | {"features": 4} | fields), Diffusion(6, 4, **{"shared": "all"} | options)
    model.update(d, x)
    assert column(fed(network, d, x), "w") == model.weights.tolist()
    network.update(remove_nodes=["b"])
    assert column(network.estimates(), "w") == np.delete(model.weights, 1, axis=0).tolist()


def test_too_large_a_step_is_named_and_can_be_changed(client, name):
    network = client.create(name, AIR | {"step_size": 0.01})
    estimates = fed(network, *air(300, 6))
    assert column(estimates, "status") == ["diverging"] * 6
    assert "step_size 0.01 is too large for these inputs; use " in estimates["nodes"]["a"]["detail"]
    network.update(step_size="auto")
    estimates = fed(network, *air(300, 6))
    assert column(estimates, "status") == ["ok"] * 6
    assert estimates["mse"] < 1
    np.testing.assert_allclose(column(estimates, "w"), [AIR_SLOPES] * 6, atol=0.02)


def test_broken_sensors_are_flagged_and_their_links_cut(client, name):
    d, x = air(600, 6)
    d[300:, 1], x[300:, 4, 2] = 500, -1000.99
    estimates = fed(client.create(name, AIR | {"links": LINKS}), d, x)
    assert column(estimates, "status") == ["ok", "faulty", "ok", "ok", "faulty", "ok"]
    assert "temp" in estimates["nodes"]["e"]["detail"]
    np.testing.assert_allclose(np.delete(column(estimates, "w"), 4, axis=0), [AIR_SLOPES] * 5, atol=0.02)
    assert estimates["cooperation_gain_db"] is not None


@pytest.mark.parametrize("bad", ["NaN", "Infinity", '"NaN"', "1e999", "null", "1e200"])
def test_an_unusable_sample_is_rejected_and_leaves_no_trace(server, client, name, bad):
    d, x = air(40, 6)
    clean, hit = client.create(f"{name}-clean", AIR), client.create(name, AIR)
    fed(hit, d[:20], x[:20])
    body = f'{{"samples": [{{"node": "a", "d": 1, "x": [1, {bad}, 2]}}]}}'
    ack = httpx.post(f"{server.url}/v1/networks/{name}/samples", content=body).text
    assert [each["index"] for each in json.loads(ack, parse_constant=pytest.fail)["rejected"]] == [0]
    after, without = fed(hit, d[20:], x[20:]), fed(clean, d, x)
    for field in "w", "intercept", "samples", "mse", "msd":
        assert column(after, field) == column(without, field)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shared": ["pm", "hr"]}, "'hr' is not a feature"),
        ({"shared": {"basis": [[1, 1], [2, 2], [0, 0]]}}, "2 columns but rank 1"),
        ({"links": [["a", "z"]]}, "'z' is not in nodes"),
        ({"links": [["a", "a"]]}, "linked to itself"),
        ({"step_size": {"a": 0.1}}, "give a step for 'b' too"),
        ({"step_size": [0.1]}, "give 'auto' or a number or an object"),
        ({"combination": {"matrix": C.tolist()}}, "column of node 'a'.*transpose"),
        ({"data_sharing": {"matrix": C.tolist()}}, "needs a number"),
    ],
)
def test_a_spec_that_cannot_run_says_why(fields, message):
    with pytest.raises(SensorfitError, match=message):
        parse_spec(AIR | fields)
