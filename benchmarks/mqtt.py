"""The MQTT bridge working off a backlog at Mosquitto, beside the paho scripts that one would write instead."""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.measure import rate, table
from tests.mosquitto import Bridge, Device, Mosquitto
from tests.servers import Server

MESSAGES, POSTED, NODES = 50_000, 3000, 100
SPEC = {"kind": "pooled", "features": ["pm", "rh", "temp"]}
BRIDGES = {
    "bridge, publishing estimates": ["--no-predictions"],
    "bridge, as readings, publishing each answer too": ["--d", "absent"],
}


def messages():
    x = np.random.default_rng(0).normal([16, 60, 20], [6, 12, 4], (MESSAGES, 3)).round(1)
    for row, (pm, rh, temp) in enumerate(x.tolist()):
        body = {"time": 1.7e9 + row // NODES, "pm": pm, "rh": rh, "temp": temp, "d": round(pm / 2 + 5, 1), "rssi": -70}
        yield f"air/{row % NODES}", body


def script(port, session, count, handle):
    """Messages a second and CPU seconds of a plain subscriber, which acks each message when `handle` returns."""
    client, handled = Client(CallbackAPIVersion.VERSION2, session, clean_session=False), []
    client.on_message = lambda _client, _data, message: handled.append(handle(message))
    client.on_subscribe = lambda *_: handled or count or client.disconnect()
    started, cpu = time.perf_counter(), time.process_time()
    client.connect("127.0.0.1", port)
    client.subscribe("air/+", 1)
    while client.loop() == 0 and (len(handled) < count or not count):
        pass
    client.disconnect()
    return count / (time.perf_counter() - started), (time.process_time() - cpu) / max(count, 1)


def drain(bridge, port, server, network, listener):
    def done():
        """Samples that were learnt, or readings whose answers have been published."""
        estimates = server.http.get(f"/v1/networks/{network}/estimates?nodes=").json()
        answers = [json.loads(message.payload) for message in listener.heard[-1:] if network in message.topic]
        return answers[0]["cursor"] if answers else estimates["samples"] + estimates["waiting"]

    listener.listen(f"sensorfit/{network}/predictions/{NODES - 1}")
    process = psutil.Process(bridge.start().process.pid)
    # The clock starts with the connection: a backlog arrives ahead of the answer to the subscription.
    while not any(each.raddr and each.raddr.port == port for each in process.net_connections("tcp4")):
        assert bridge.process.poll() is None, bridge.log
    started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    bridge.until(lambda: done() >= MESSAGES)
    seconds, cpu = time.perf_counter() - started, sum(process.cpu_times()[:2]) - cpu
    bridge.stop()
    return MESSAGES / seconds, cpu / MESSAGES


def rows(folder, server, broker, resources):
    def post(message):
        body = json.loads(message.payload)
        sample = {"node": message.topic, "d": body["d"], "x": [body[name] for name in SPEC["features"]]}
        server.http.post("/v1/networks/posted/samples", json=sample).raise_for_status()

    scripts = {
        "paho script that only parses the JSON": (MESSAGES, lambda message: json.loads(message.payload)),
        "paho script that posts each message": (POSTED, post),
    }
    networks = {label: f"bridged{index}" for index, label in enumerate(BRIDGES)}
    for network in ["posted", *networks.values()]:
        server.http.put(f"/v1/networks/{network}", json=SPEC).raise_for_status()
    # Each subscribes and leaves, so that the broker queues the same backlog for all.
    bridges = {}
    for label, options in BRIDGES.items():
        mapping = ["--network", networks[label], "--topic", "air/{node}", "--time", "time", *options]
        bridges[label] = resources.enter_context(Bridge(folder / networks[label], broker.url, server.url, *mapping))
        bridges[label].says("subscribed").stop()
    for label in scripts:
        script(broker.port, label, 0, None)
    with Device(broker.port) as device:
        device.publish(messages())
        for label, bridge in bridges.items():
            yield label, *drain(bridge, broker.port, server, networks[label], device)
    for label, (count, handle) in scripts.items():
        yield label, *script(broker.port, label, count, handle)


def main() -> None:
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        server = resources.enter_context(Server(folder / "server")).wait_until_ready()
        broker = resources.enter_context(Mosquitto(folder, "allow_anonymous true\nmax_queued_messages 0"))
        table(
            f"A backlog of {MESSAGES:,} MQTT messages with QoS 1, one reading each, from {NODES} nodes",
            ["Subscriber", "Messages/s", "Its CPU, µs a message"],
            ((label, rate(speed), cpu * 1e6) for label, speed, cpu in rows(folder, server, broker, resources)),
        )


if __name__ == "__main__":
    main()
