"""A pooled network through a real server."""

import numpy as np
import pytest

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.specs import parse_spec
from sensorfit_kernels import Pooled
from tests.kernels.regression.air import FLEET, NODES, air
from tests.service.engine.driving import timeless

FIRST, SECOND, *_ = FLEET.names
READING = [16.0, 60.0, 20.0]
ANSWERS = "readings", "value", "std", "quality"


def send(network, d, x):
    with network.stream() as stream:
        stream.send_rounds(d, x)
    return network.flush()


@pytest.fixture
def network(client, name):
    created = client.create(name, FLEET.spec("pooled", max_wait=60))
    send(created, *air(300))
    return created


def weights(estimates):
    return [node["w"] for node in estimates["nodes"].values()]


def test_the_server_gives_what_the_library_does(network):
    model, estimates = Pooled(NODES, 3), network.estimates()
    model.update(*air(300))
    assert weights(estimates) == model.weights.tolist()
    assert (estimates["msd"]["source"], estimates["msd"]["value"]) == ("estimated", model.measures(None)["msd"])


def test_a_diffusion_spec_takes_the_published_subspace(client, name, network):
    shared = network.estimates()["shared"]
    assert np.shape(shared["basis"]) == (3, 2)
    diffusion = client.create(f"{name}-diffusion", FLEET.spec(shared=shared, max_wait=60))
    np.testing.assert_allclose(weights(send(diffusion, *air(1000))), FLEET.weights, atol=0.02)
    parse_spec(FLEET.spec(shared=[]))  # as published where nothing is shared


def test_a_late_label_is_learnt_like_one_on_time(client, name, network):
    prompt = client.create(f"{name}-prompt", FLEET.spec("pooled", max_wait=60))
    send(prompt, *air(300))
    with prompt.stream() as stream:
        stream.send(FIRST, d=11.0, x=READING)
    with network.stream() as stream:
        stream.send(FIRST, x=READING, id="noon")
    assert network.flush()["samples"] == 300 * NODES
    with network.stream() as stream:
        stream.send(FIRST, d=11.0, id="noon")
    assert timeless(network.flush()["nodes"], *ANSWERS) == timeless(prompt.flush()["nodes"], *ANSWERS)
    assert network.flush()["samples"] == 300 * NODES + 1


def test_nodes_join_leave_and_are_reset(network):
    before = network.estimates()["nodes"]
    network.update(add_nodes=["new"], remove_nodes=[FIRST], reset=[SECOND], memory=500)
    after = network.estimates()["nodes"]
    assert list(after) == [*FLEET.names[1:], "new"]
    assert all(after[node]["w"] == before[node]["w"] for node in FLEET.names[2:])
    assert after[SECOND] == after["new"]
    assert (after["new"]["status"], after["new"]["samples"]) == ("unlabelled", 0)
    new, old = network.predict([{"node": node, "x": READING} for node in ("new", FLEET.names[2])])
    assert new["value"] == pytest.approx(np.mean(FLEET.weights @ READING + FLEET.intercepts), abs=0.2)
    assert new["std"] > 2 * old["std"]


def test_freezing(network):
    before, (d, x) = weights(network.estimates()), air(50, seed=1)
    network.update(frozen=True)
    assert weights(send(network, d, x)) == before
    network.update(frozen=False)
    assert weights(send(network, d, x)) != before


def test_the_spec_foresees_the_size_of_the_state():
    spec = parse_spec({"kind": "pooled", "features": 7})
    model, random = Pooled(5000, 7), np.random.default_rng(0)
    model.update(random.normal(size=(3, 5000)), random.normal(size=(3, 5000, 7)))
    assert spec.state_bytes(5000) == pytest.approx(sum(array.nbytes for array in model.state().values()), rel=0.1)


def test_too_many_features_are_refused(client, name):
    with pytest.raises(SensorfitError, match="at most 256"):
        client.create(name, {"kind": "pooled", "features": 257})
