import signal
import subprocess

import numpy as np
import pytest

from sensorfit.simulators.scenes import fleet_scene
from sensorfit_kernels import Diffusion
from tests.servers import SENSORFIT, wait_for


def command(server, name, *arguments):
    return [*SENSORFIT, "simulate", "--url", server.url, "--network", name, *arguments]


def simulate(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True)


def test_twelve_gateways_give_what_the_library_gives_on_the_same_samples(server, client, name):
    finished = simulate(server, name, "case2", "--rounds", "3000", "--rate", "0", "--seed", "5")
    assert "36,000 samples" in finished.stdout, finished.stderr
    network, scene = client.network(name), fleet_scene("case2", seed=5)
    estimates = network.estimates()
    model = Diffusion(nodes=12, **network.spec.options(network.spec.nodes))
    model.update(*scene.take(3000))
    weights = np.array([node["w"] for node in estimates["nodes"].values()])
    # A round that a busy machine forces changes the path, but hardly the end.
    np.testing.assert_allclose(weights, model.weights, atol=0.03)
    truth = np.array([node["w"] for node in scene.truth().values()])
    assert estimates["msd"]["value"] == pytest.approx(((weights - truth) ** 2).sum() / 12)
    assert estimates["msd"]["db"] < -22


def test_the_truth_follows_drift_and_changes_under_rough_conditions(server, client, name):
    rough = ["--loss", "0.2", "--link-loss", "0.3", "--absence", "0.1", "--drift", "0.002", "--change-every", "700"]
    finished = simulate(server, name, "--rounds", "2000", "--rate", "0", "--step-size", "0.05", *rough)
    assert finished.returncode == 0, finished.stderr
    network = client.network(name)
    estimates = network.estimates()
    assert estimates["samples"] == pytest.approx(24_000 * 0.8 * 0.9, rel=0.1)
    assert (estimates["msd"]["source"], estimates["msd"]["db"] < -16) == ("truth", True)
    assert len(network.spec.links) < len(fleet_scene("case1").spec["links"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_endless_run_stops_cleanly(server, client, name, stop):
    with subprocess.Popen(command(server, name, "air"), stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: any(line["network"] == name and line["samples"] for line in client.networks()))
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--loss", "1.5"], "loss is 1.5"), (["signals", "--drift", "1"], "--drift is for a fleet")],
)
def test_a_mistake_is_named_and_creates_nothing(server, client, name, arguments, cause):
    finished = simulate(server, name, *arguments)
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"error: {cause}")
    assert name not in [line["network"] for line in client.networks()]
