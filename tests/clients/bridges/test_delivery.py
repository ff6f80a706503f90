"""Each message is learnt once, whatever happens to the bridge, its command or its broker."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.clients.bridges.traffic import LMS, counts, numbered
from tests.links import Link
from tests.mosquitto import Bridge, Device, Mosquitto, needs_mosquitto
from tests.servers import wait_for

pytestmark = needs_mosquitto


@pytest.fixture
def bridge(tmp_path, broker, server, client, name):
    client.create(name, LMS)

    def with_options(options="--topic air/{node}", broker_url=broker.url, url=server.url, folder=tmp_path):
        return Bridge(folder, broker_url, url, "--network", name, "--no-estimates", "--no-discovery", *options.split())

    return with_options


def test_a_kill_between_storing_and_acking_doubles_nothing(bridge, device, server, name):
    with Link(server.port) as link, bridge(url=link.url) as running:
        running.says("subscribed")
        link.delay = 0.5
        device.publish(numbered(0, 50))
        running.until(lambda: counts(server, name))
        running.kill()
        link.delay = 0
        device.publish(numbered(50, 51))
        running.start().until(lambda: 50 in counts(server, name))
    assert counts(server, name) == dict.fromkeys(range(51), 1)


def test_lost_acks_double_nothing_and_equal_messages_each_count(bridge, broker, device, server, name):
    with Link(broker.port) as link, bridge(broker_url=f"mqtt://127.0.0.1:{link.port}") as running:
        running.says("subscribed")
        link.delay = 0.5
        device.publish(numbered(0, 1) * 30)
        running.until(lambda: counts(server, name))
        link.cut()
        link.delay = 0
        device.publish(numbered(0, 2))
        running.until(lambda: 1 in counts(server, name))
    assert counts(server, name) == {0: 31, 1: 1}


def test_a_default_mosquitto_hands_over_all_of_a_large_unacked_backlog(bridge, device, server, client, name):
    network, body = client.network(name), {"pm": 1, "d": 2, "padding": "x" * 2000}  # to overflow the socket sooner
    with Link(server.port) as link, bridge("--topic air/{node} --no-predictions", url=link.url) as running:
        running.says("subscribed")
        link.silent = True
        device.publish([("air/a", body)] * 9000)
        running.kill()
        link.silent = False
        running.start()
        running.until(lambda: network.flush()["samples"] >= 9000)
        assert running.stop() == 0
    assert network.flush()["samples"] == 9000


@pytest.mark.parametrize(("protocol", "same_state"), [("5", True), ("5", False), ("3.1.1", True)])
def test_other_topics_under_one_client_id(bridge, device, server, name, tmp_path, protocol, same_state):
    session = f"--client-id one --protocol {protocol}"
    with bridge(f"{session} --topic air/{{node}}") as first:
        assert first.says("subscribed").stop() == 0
    device.publish(numbered(0, 3))
    with bridge(f"{session} --topic +/{{node}}", folder=tmp_path if same_state else tmp_path / "other") as second:
        second.says("subscribed").until(lambda: counts(server, name))
        device.publish([*numbered(2, 5), *numbered(4, 6)])
        second.until(lambda: 5 in counts(server, name))
        assert second.stop() == 0
    assert counts(server, name) == {0: 1, 1: 1, 2: 2, 3: 1, 4: 2, 5: 1}


def test_a_backlog_that_the_mapping_cannot_read_stays_with_the_broker(bridge, device, server, name):
    with bridge("--client-id one --topic air/{node}") as right:
        assert right.says("subscribed").stop() == 0
        device.publish([("air/0", b"online")] * 10 + numbered(0, 20))
        for options, cause in [("--topic air/{node} --x pm=pm25", "at 'pm25'"), ("--topic air/x/{node}", "no pattern")]:
            with bridge(f"--client-id one {options}") as wrong:
                assert wrong.process.wait(120) == 1
            assert "none of the 30 messages" in wrong.log and cause in wrong.log
        right.start().until(lambda: len(counts(server, name)) == 20)
        assert right.stop() == 0
    device.publish([("air/0", b"junk")] * 10)
    with bridge("--client-id one --topic air/{node} --drop-unreadable") as dropping:
        assert dropping.says("not JSON").stop() == 0
    assert counts(server, name) == dict.fromkeys(range(20), 1)


def test_the_bridge_follows_a_network_that_was_made_again_and_gained_a_feature(bridge, device, server, client, name):
    with bridge() as running:
        running.says("subscribed")
        device.publish(numbered(0, 1))
        assert running.until(lambda: counts(server, name)) and running.stop() == 0
        client.network(name).delete()
        network = client.create(name, LMS)
        device.publish(numbered(1, 2))
        assert running.start().until(lambda: counts(server, name)) == {1: 1}
        network.update(features=["pm", "rh"])
        running.until(lambda: device.publish([("air/2", {"pm": 1, "rh": 2, "d": 3})]) or counts(server, name).get(2))


@contextmanager
def odd_broker(greeting):
    """Answers CONNECT with these bytes, or with none hangs up."""

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(greeting)
                    while greeting and connection.recv(4096):
                        pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        ("", "if it has no MQTT 5, give --protocol 3.1.1"),
        (b"HTTP/1.1 400".hex(), "hung up before it accepted"),
        ("20 02 00 01", "try --protocol 3.1.1"),
        ("20 08 00 00 05 11 00000e10", "session for only 3,600 s"),
    ],
)
def test_a_broker_that_gives_less_is_named_as_the_cause(bridge, greeting, cause):
    with odd_broker(bytes.fromhex(greeting)) as url, bridge(broker_url=url) as running:
        wait_for(lambda: cause in running.log or running.process.poll())
        assert cause in running.log


def test_a_backlog_that_lacks_a_feature_waits_only_if_its_path_never_worked(bridge, device, client, name):
    network = client.network(name)
    network.update(features=["pm", "rh"])
    with bridge() as running:
        assert running.says("subscribed").stop() == 0
        device.publish([("air/a", {"pm": 1})] * 5)
        assert running.start().process.wait(120) == 1 and "at 'rh'" in running.log
        device.publish([("air/a", {"pm": 1, "rh": 2})])
        running.start().until(lambda: network.estimates()["readings"] == 6)
        assert running.stop() == 0
        device.publish([("air/a", {"pm": 1})] * 5)
        running.start().until(lambda: network.estimates()["readings"] == 11)


@pytest.mark.parametrize("setting", ["retain_available false", "max_qos 0", "max_inflight_messages 1"])
def test_a_broker_that_offers_less_is_served_too(bridge, tmp_path, name, setting):
    with (
        Mosquitto(tmp_path / "plain", f"allow_anonymous true\n{setting}") as broker,
        Device(broker.port) as device,
        bridge(broker_url=broker.url) as running,
    ):
        device.listen(f"sensorfit/{name}/predictions/0")
        running.says("subscribed")
        device.publish(numbered(0, 1) * 50, qos=0)
        running.until(lambda: len(device.heard) == 50)
