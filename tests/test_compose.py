"""docker-compose.yml and the Dockerfile's commands, checked without a Docker engine."""

import json
import shutil
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from sensorfit import Client
from tests.brokers import needs_nats
from tests.containers import ROOT, Stack, compose_command, compose_config, instruction
from tests.mosquitto import Device, listens, needs_mosquitto
from tests.servers import SENSORFIT

pytestmark = pytest.mark.skipif(not compose_command(), reason="needs Docker Compose 2.23.1 or later, but no engine")

TOKEN, PASSWORD = "a-token-that-is-long-enough", "a broker's password"


@pytest.fixture(scope="module")
def config():
    ended = compose_config({"SENSORFIT_TOKEN": TOKEN, "SENSORFIT_MQTT_PASSWORD": PASSWORD}, "*")
    assert (ended.returncode, ended.stderr) == (0, "")
    return json.loads(ended.stdout)


@pytest.fixture
def stack(tmp_path, config):
    with ExitStack() as resources:
        yield Stack(tmp_path, config, resources)


def serving(stack, *names):
    for name, process in [(name, stack.start(name)) for name in names]:
        process.says("all kernels are ready")
        process.until(lambda name=name: stack.healthy(name))
    return [f"http://127.0.0.1:{stack.port(name, 8000)}" for name in names]


def test_it_needs_a_token_and_then_runs_a_server_and_a_simulator():
    refused = compose_config({})
    assert refused.returncode and "openssl rand" in refused.stderr
    assert set(json.loads(compose_config({"SENSORFIT_TOKEN": TOKEN}).stdout)["services"]) == {
        "server",
        "tokens",
        "simulator",
    }


def test_the_defaults_are_safe(config):
    services = config["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for name in ("nats-1", "nats-2", "nats-3"):
        assert all(config["networks"][network]["internal"] for network in services[name]["networks"])
    admins = {name for name, service in services.items() if TOKEN in json.dumps(service)}
    assert admins == {"server", "tokens", "member-1", "member-2"}
    assert "sync_interval: always" in (ROOT / "deploy" / "nats.conf").read_text()
    assert int(instruction("USER")[-1]) > 0
    assert [volume["target"] for volume in services["server"]["volumes"]] == instruction("VOLUME")


@needs_mosquitto
@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus on the PATH")
def test_the_server_with_its_simulator_bridge_and_prometheus(stack, tmp_path):
    assert not stack.healthy("server")
    mosquitto = stack.start("mosquitto")
    (url,) = serving(stack, "server")
    for _ in range(2):
        assert (tokens := stack.start("tokens")).process.wait(300) == 0, tokens.log
    listing = subprocess.check_output(
        [*SENSORFIT, "token", "list", "--data", tmp_path / "volumes" / "server"], text=True
    )
    rights = sorted(line.split()[1:3] for line in listing.splitlines()[1:])
    assert rights == [["read", "(all)"], ["write", "sensors"], ["write", "simulated"]]
    prometheus = stack.start("prometheus")
    assert httpx.get(f"{url}/v1/networks").status_code == 401
    with Client(url, TOKEN) as client:
        simulator = stack.start("simulator").says("Feeding")
        simulator.until(lambda: client.network("simulated").estimates(nodes=[])["round"] > 1)
        assert simulator.stop() == 0

        bridge = stack.start("bridge").says("subscribed")
        assert bridge.stop() == 0
        mosquitto.until(lambda: listens(stack.port("mosquitto", 1883)))
        with Device(stack.port("mosquitto", 1883), "sensorfit", PASSWORD) as device:
            device.listen("sensorfit/sensors/estimates/roof")
            device.publish(
                [("sensors/roof", {"pm": 10.6, "rh": 62.2, "reference": 11.7})], qos=0
            )  # all that Tasmota can do
            device.publish([("elsewhere", b"")])
            bridge.start().until(lambda: any(each["samples"] for each in device.on("sensorfit/sensors/estimates/roof")))

    def scraped():
        with suppress(httpx.TransportError):
            query = {"query": 'sensorfit_network_samples_total{network="simulated"} > 0'}
            answer = httpx.get(f"http://127.0.0.1:{stack.port('prometheus', 9090)}/api/v1/query", params=query)
            return answer.is_success and answer.json()["data"]["result"]

    prometheus.until(scraped)


@needs_nats
def test_the_cluster(stack):
    for name in ("nats-1", "nats-2", "nats-3"):
        stack.start(name)
    first, second = serving(stack, "member-1", "member-2")
    with Client(first, TOKEN) as one, Client(second, TOKEN) as other:
        with one.create("air", {"kind": "pooled", "features": 1}).stream() as stream:
            stream.send("a", d=1.0, x=[2.0])
        assert other.network("air").flush()["samples"] == 1
