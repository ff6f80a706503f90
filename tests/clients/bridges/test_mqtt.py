"""The bridge's process, between a real Mosquitto and a real server."""

import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.cli.app import app
from tests.certificates import self_signed
from tests.clients.bridges.traffic import LMS, counts, numbered
from tests.mosquitto import Bridge, Device, Mosquitto, needs_mosquitto
from tests.servers import wait_for

pytestmark = needs_mosquitto


def test_devices_feed_a_new_network_and_hear_back(tmp_path, broker, device, server, client, name):
    x = np.random.default_rng(0).normal([16, 60], [6, 12], (300, 2))
    bodies = [{"t": 1.7e9 + i, "pms": {"pm2.5": pm}, "rh": rh, "ref": pm / 2 - rh / 10} for i, (pm, rh) in enumerate(x)]
    device.publish([("air/stale/state", bodies[0])], retain=True)
    device.listen(f"sensorfit/{name}/#")
    mapping = "--topic air/{node}/state --topic air/a/# --x pm=pms.pm2.5 --x rh --d ref --time t --interval 0.05"
    with Bridge(tmp_path, broker.url, server.url, "--network", name, *mapping.split()) as bridge:
        bridge.says("subscribed")
        device.publish([("air/a/state", b"online"), *(("air/a/state", body) for body in bodies)])
        device.publish([("air/a/state", {"t": 1.8e9, "pms": {"pm2.5": 20}, "rh": 50})], qos=0)
        bridge.until(lambda: len(device.on(f"sensorfit/{name}/predictions/a")) == 301)
        bridge.until(
            lambda: (
                device.on(f"sensorfit/{name}/estimates/a")[-1:] == list(client.network(name).flush()["nodes"].values())
            )
        )
        client.network(name).update(remove_nodes=["a"])
        bridge.until(lambda: device.on(f"sensorfit/{name}/estimates/a")[-1] is None)
        assert bridge.stop() == 0
    (live,) = [each for each in device.on(f"sensorfit/{name}/predictions/a") if each["tick"] == 1.8e12]
    assert (live["cursor"], client.network(name).spec.kind) == (1, "pooled") and "quality" in live
    assert live["value"] == pytest.approx(5, abs=0.05)
    assert device.on(f"sensorfit/{name}/estimates/a")[-2]["w"] == pytest.approx([0.5, -0.1], abs=0.01)
    assert device.on(f"sensorfit/{name}/estimates")[-1]["samples"] == 300
    assert all(text in bridge.log for text in ("not JSON", "QoS 0", "samples stored: 301, sent with d: 300"))


def test_nothing_is_lost_or_doubled_when_the_bridge_and_the_server_are_killed(tmp_path, broker, device, own_server):
    server = own_server
    server.http.put("/v1/networks/air", json=LMS).raise_for_status()
    arguments = ["--network", "air", "--topic", "air/{node}", "--no-estimates"]

    def publish_afresh(messages):
        with Device(broker.port) as reconnected:
            reconnected.publish(messages)

    def stored(least):
        bridge.until(lambda: len(counts(server, "air")) >= least)

    with Bridge(tmp_path, broker.url, server.url, *arguments) as bridge, ThreadPoolExecutor() as pool:
        bridge.says("subscribed")
        publishing = pool.submit(device.publish, numbered(0, 900))
        stored(1)
        bridge.kill()
        publishing.result()
        bridge.start()
        stored(900)

        # More than Mosquitto queues, received and not stored: an early ack or a small window would lose them.
        server.process.send_signal(signal.SIGSTOP)
        device.publish(numbered(900, 2400))
        bridge.says("has not stored")
        bridge.kill()
        server.kill()
        bridge.start().says("cannot reach")
        server.start()
        stored(2400)

        # The broker repeats what was not acked, and the bridge still holds those.
        server.process.send_signal(signal.SIGSTOP)
        device.publish(numbered(2400, 2500))
        broker.stop()
        broker.start()
        bridge.says("subscribed", times=2)
        server.process.send_signal(signal.SIGCONT)

        publishing = pool.submit(publish_afresh, numbered(2500, 4000))
        stored(2501)
        server.kill()
        server.start()
        publishing.result()
        stored(4000)
        assert bridge.stop() == 0
    assert counts(server, "air") == dict.fromkeys(range(4000), 1)


def test_a_broker_restart_and_a_clean_stop_double_nothing(tmp_path, broker, server, client, name):
    client.create(name, LMS)
    arguments = ["--network", name, "--topic", "air/{node}", "--protocol", "3.1.1"]
    with Bridge(tmp_path, broker.url, server.url, *arguments) as bridge:
        bridge.says("subscribed")
        bridge.process.send_signal(signal.SIGSTOP)
        with Device(broker.port) as device:
            device.publish(numbered(0, 10))
        broker.stop()
        bridge.process.send_signal(signal.SIGCONT)
        bridge.says("cannot reach the broker")
        broker.start()
        with Device(broker.port) as device, ThreadPoolExecutor() as pool:
            publishing = pool.submit(device.publish, numbered(10, 900))
            bridge.until(lambda: len(counts(server, name)) > 10)
            assert bridge.stop() == 0
            publishing.result()
            device.publish(numbered(900, 901))
        bridge.start().until(lambda: 900 in counts(server, name))
    assert counts(server, name) == dict.fromkeys(range(901), 1)


def test_values_apart_and_a_later_reference_are_joined_across_a_kill(tmp_path, broker, device, server, client, name):
    network = client.create(name, LMS | {"features": ["pm", "rh"], "intercept": False})
    mapping = "--topic air/{node}/{field} --reference-topic air/station/pm --reference-interval 3600 --d value"
    device.listen(f"sensorfit/{name}/predictions/#")
    with Bridge(tmp_path, broker.url, server.url, "--network", name, *mapping.split()) as bridge:
        bridge.says("subscribed")
        device.publish([("air/a/pm", 1), ("air/a/rh", 2), ("air/a/pm", 3)])
        bridge.until(lambda: device.heard)
        assert bridge.stop() == 0
        device.publish([("air/a/rh", 6), ("air/station/pm", 10)])
        bridge.start().until(lambda: network.flush()["samples"])
        device.publish([("air/a/pm", 1), ("air/a/rh", 1)])
        bridge.until(lambda: len(device.heard) >= 3)
    assert network.flush()["nodes"]["a"]["w"] == pytest.approx([0.01 * 10 * 2, 0.01 * 10 * 4])
    assert device.on(f"sensorfit/{name}/predictions/a")[2]["value"] == pytest.approx(0.6)


def test_tls_and_passwords(tmp_path, server, client, name):
    network, (cert, key) = client.create(name, LMS), self_signed(tmp_path)
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "fit", "open sesame"], check=True)
    settings = f"certfile {cert}\nkeyfile {key}\npassword_file {tmp_path / 'users'}"
    with Mosquitto(tmp_path, settings) as broker:
        url, arguments = f"mqtts://fit@127.0.0.1:{broker.port}", ["--network", name, "--topic", "air/{node}"]

        def bridge(password, *more):
            return Bridge(
                tmp_path, url, server.url, *arguments, *more, environment={"SENSORFIT_MQTT_PASSWORD": password}
            )

        for refused, cause in [
            (bridge("open sesame"), "see --ca"),
            (bridge("open barley", "--ca", cert), "Not authorized"),
        ]:
            with refused:
                assert refused.process.wait(120) == 1
            assert cause in refused.log and "open " not in refused.log
        trust = ssl.create_default_context(cafile=cert)
        with bridge("open sesame", "--ca", cert) as let_in, Device(broker.port, "fit", "open sesame", trust) as device:
            let_in.says("subscribed")
            device.publish([("air/a", [{"pm": 1, "d": 2}] * 3000), *numbered(0, 50)])  # several TLS records
            wait_for(lambda: network.flush()["samples"] == 3050)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--broker http://fit:secret@localhost", "--broker takes"),
        ("--ca ca.pem", "mqtts://"),
        ("--reference-topic station", "--reference-interval"),
        ("--reference-interval 60", "--reference-topic"),
        ("--topic air/{field}", "needs {node}"),
        ("--prefix out/#", "--prefix"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause, server):
    arguments = ["bridge", "mqtt", "--url", server.url, "--network", "absent", "--topic", "air/+", *options.split()]
    with pytest.raises(SensorfitError) as refusal:
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert cause in str(refusal.value) and "secret" not in str(refusal.value)
