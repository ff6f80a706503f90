"""The whole service against equations (21) and (22) of the paper, written out."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.linalg import null_space

from sensorfit import Client
from sensorfit.simulators.paper import paper_fleet
from tests.servers import wait_for
from tests.service.engine.driving import timeless

NODES, FEATURES, ROUNDS, BURST, STEP = 12, 4, 3000, 500, 0.01
NAMES = [f"node {k}" for k in range(NODES)]
LINKS = [(k, (k + step) % NODES) for k in range(NODES) for step in (1, 4)[: 1 + k % 2]]
BASES = {"paper": paper_fleet().basis, "skewed": np.array([[1, 0.5], [0, 1.5], [-1, 0.3], [0.2, 0]])}


def scenario(basis):
    rng = np.random.default_rng(5)
    own = null_space(basis.T)
    truth = basis @ rng.normal(0, 0.5, basis.shape[1]) + rng.normal(0, 0.2, (NODES, own.shape[1])) @ own.T
    x = rng.standard_normal((ROUNDS, NODES, FEATURES))
    spec = {
        "kind": "diffusion",
        "nodes": NAMES,
        "links": [[NAMES[k], NAMES[m]] for k, m in LINKS],
        "features": FEATURES,
        "shared": {"basis": basis.tolist()},
        "step_size": STEP,
        "combination": "uniform",
        "intercept": False,
        "max_wait": 1e6,
    }
    return spec, truth, (x * truth).sum(2) + 0.45 * rng.standard_normal((ROUNDS, NODES)), x


def algorithm_1(basis, d, x):
    neighbours = np.eye(NODES)
    for k, m in LINKS:
        neighbours[k, m] = neighbours[m, k] = 1
    a = neighbours / neighbours.sum(0)
    p = basis @ np.linalg.inv(basis.T @ basis) @ basis.T
    own = null_space(basis.T)
    s = basis @ basis.T + own @ own.T
    w = np.zeros((NODES, FEATURES))
    for n in range(ROUNDS):
        half = np.array([w[k] + STEP * s @ x[n, k] * (d[n, k] - w[k] @ x[n, k]) for k in range(NODES)])
        w = np.array([(np.eye(FEATURES) - p) @ half[k] + p @ (a[:, k] @ half) for k in range(NODES)])
    return w


def stream_bursts(network, d, x, after_burst=lambda stream, at: None):
    def gateway(k):
        with network.stream() as stream:
            for at in range(0, ROUNDS, BURST):
                burst = slice(at, at + BURST)
                stream.send_rounds(d[burst, [k]], x[burst, [k]], ticks=range(at, at + BURST), nodes=[NAMES[k]])
                after_burst(stream, at)

    with ThreadPoolExecutor(NODES) as gateways:
        list(gateways.map(gateway, range(NODES)))
    return network.flush()


@pytest.mark.parametrize("basis", BASES)
def test_twelve_gateways_give_algorithm_1(client, name, basis):
    spec, truth, d, x = scenario(BASES[basis])
    network = client.create(name, spec)
    network.set_truth({node: {"w": w} for node, w in zip(NAMES, truth, strict=True)})
    estimates = stream_bursts(network, d, x)
    expected = algorithm_1(BASES[basis], d, x)
    assert np.abs([node["w"] for node in estimates["nodes"].values()] - expected).max() < 1e-9
    assert estimates["msd"]["value"] == pytest.approx(((expected - truth) ** 2).sum(1).mean(), rel=1e-9)
    assert (estimates["round"], estimates["samples"]) == (ROUNDS, ROUNDS * NODES)


def test_a_kill_in_mid_stream_changes_no_bit(own_server):
    spec, _, d, x = scenario(BASES["skewed"])
    restarted = threading.Event()

    def hold_the_last_burst(stream, at):
        if at == ROUNDS - 2 * BURST:
            assert restarted.wait(300)

    with Client(own_server.url) as client, ThreadPoolExecutor(1) as background:
        unbroken = stream_bursts(client.create("unbroken", spec), d, x)
        network = client.create("broken", spec)
        broken = background.submit(stream_bursts, network, d, x, hold_the_last_burst)
        wait_for(lambda: network.estimates()["round"])
        own_server.kill()
        own_server.start()
        restarted.set()
        assert json.dumps(timeless(broken.result())) == json.dumps(timeless(unbroken))
