"""Kills and cuts anywhere between a device and a consumer. SENSORFIT_TEST_KILLS sets how long the tests go on."""

import json
import os
import random
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from sensorfit import Client
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.engine.network import Engine
from tests.brokers import Brokers, Cluster, needs_nats
from tests.checker import NODES, SPECS, Checker, message
from tests.links import Link
from tests.mosquitto import Bridge, Device, Mosquitto, needs_mosquitto
from tests.servers import Process, Server
from tests.service.cluster.patience import patiently

KILLS = int(os.environ.get("SENSORFIT_TEST_KILLS", 3))
POOR = {"rate": 32_000, "delay": 0.15}

pytestmark = pytest.mark.timeout(600 + 60 * KILLS)

CONSUMER = """
import json, sys
from sensorfit import Client

with open(sys.argv[2], "a+") as file, Client(sys.argv[1]) as client:
    file.seek(0)
    cursor = max((json.loads(line)["cursor"][-1] for line in file), default=0)
    with client.network("air").outputs(after=cursor) as outputs:
        for columns in outputs:
            print(json.dumps(columns), file=file, flush=True)
"""


def kill_and_stop_in_recovery(server):
    server.kill()
    server.start().stop()
    server.start()


def test_gateways_behind_a_poor_link(own_server):
    chance = random.Random(0)
    with Link(own_server.port, **POOR) as link, Checker([link.url], ["pooled"], pause=0.1) as checker:
        for turn in range(KILLS):
            checker.wait_for_progress()
            time.sleep(chance.uniform(0, 0.3))
            kill_and_stop_in_recovery(own_server) if turn % 2 else link.cut()
        checker.wait_for_progress()
        link.rate, link.delay = None, 0
        assert checker.finish()


@needs_mosquitto
def test_devices_behind_the_bridge_and_a_poor_link(tmp_path, own_server):
    chance, model, seq = random.Random(0), Engine("air", parse_spec(SPECS["pooled"])), 0
    own_server.http.put("/v1/networks/air", json=SPECS["pooled"]).raise_for_status()

    def publish():
        for node, name in enumerate(NODES):
            sent = message(node, seq)
            model.feed(replace(sent, tick=1000 * sent.tick))
            rows = zip(sent.tick.tolist(), sent.d[:, 0].tolist(), sent.x.tolist(), strict=True)
            device.publish([(f"air/{name}", {"t": t, "d": d, "x0": a, "x1": b, "x2": c}) for t, d, (a, b, c) in rows])

    def stored():
        estimates = own_server.http.get("/v1/networks/air/estimates?nodes=").json()
        return estimates.get("samples", 0) + estimates.get("waiting", 0)

    with (
        Mosquitto(tmp_path) as broker,
        Device(broker.port) as device,
        Link(own_server.port, **POOR) as link,
        Link(broker.port, delay=0.05) as broker_link,
        Bridge(
            tmp_path,
            f"mqtt://127.0.0.1:{broker_link.port}",
            link.url,
            *["--network", "air", "--topic", "air/{node}", "--time", "t"],
        ) as bridge,
    ):
        bridge.says("subscribed")
        faults = [
            lambda: (bridge.kill(), bridge.start()),
            lambda: (link.cut(), broker_link.cut()),
            lambda: kill_and_stop_in_recovery(own_server),
        ]
        for turn in range(KILLS):
            before, seq = stored(), seq + 1
            publish()
            bridge.until(lambda before=before: stored() > before)
            time.sleep(chance.uniform(0, 0.3))
            faults[turn % len(faults)]()
        link.rate, link.delay, seq = None, 0, seq + 1
        publish()
        expected = json.loads(model.estimates())
        bridge.until(lambda: stored() >= expected["samples"])
        assert bridge.stop() == 0
    found = own_server.http.post("/v1/networks/air/flush").json()
    assert found["samples"] == expected["samples"]
    assert [found["nodes"][node]["w"] for node in NODES] == [expected["nodes"][node]["w"] for node in NODES]


@needs_mosquitto
@pytest.mark.parametrize("clustered", [False, pytest.param(True, marks=needs_nats)])
def test_every_answer_arrives_in_order(tmp_path, clustered):
    chance, kept, count = random.Random(1), tmp_path / "answers.jsonl", 0

    def consumed():
        lines = kept.read_text().split("\n")[:-1] if kept.exists() else []
        return [pair for line in map(json.loads, lines) for pair in zip(line["cursor"], line["tick"], strict=True)]

    def published():
        return [(each["cursor"], each["tick"]) for each in device.on("sensorfit/air/predictions/a")]

    with ExitStack() as stack:
        if clustered:
            cluster = stack.enter_context(Cluster(tmp_path, stack.enter_context(Brokers(tmp_path, 1)).urls))
            urls = ",".join(cluster.urls)
        else:
            urls = (server := stack.enter_context(Server(tmp_path))).url
        with Client(urls) as client:
            patiently(lambda: client.create("air", {"kind": "pooled", "features": ["pm"]}))
        broker = stack.enter_context(Mosquitto(tmp_path))
        device = stack.enter_context(Device(broker.port))
        device.listen("sensorfit/air/predictions/a")
        bridge = stack.enter_context(
            Bridge(tmp_path, broker.url, urls, *["--network", "air", "--topic", "air/{node}", "--time", "t"])
        )
        consumer = stack.enter_context(Process(tmp_path / "consumer.log", [sys.executable, "-c", CONSUMER, urls, kept]))
        bridge.says("subscribed")
        for turn in range(KILLS):
            device.publish([("air/a", {"t": count + i, "pm": chance.uniform(5, 20)}) for i in range(200)])
            bridge.until(lambda count=count: len(set(published())) > count)
            consumer.until(lambda count=count: len(consumed()) > count)
            device.publish([("air/a", {"t": count + i, "pm": chance.uniform(5, 20)}) for i in range(200, 300)])
            count += 300
            time.sleep(chance.uniform(0, 0.02))
            victim = [bridge, consumer, None][turn % 3] or (cluster.owner_and_other("air")[0] if clustered else server)
            victim.kill()
            victim.start()
        device.publish([("air/a", {"t": count, "pm": 1})])
        expected = [(t + 1, 1000 * t) for t in range(count + 1)]
        consumer.until(lambda: expected[-1][1] in dict(consumed()).values())
        bridge.until(lambda: expected[-1][1] in dict(published()).values())
    assert consumed() == expected
    assert list(dict.fromkeys(published())) == expected
