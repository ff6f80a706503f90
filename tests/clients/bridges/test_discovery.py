"""What Home Assistant finds on the broker, against the rules of its MQTT integration and MQTT sensor pages."""

import json
import re

from tests.mosquitto import Bridge, Device, needs_mosquitto
from tests.servers import wait_for

pytestmark = needs_mosquitto

SENSOR_KEYS = {
    *("name", "unique_id", "device", "origin", "qos", "availability", "availability_mode"),
    *("state_topic", "value_template", "json_attributes_topic", "json_attributes_template"),
    *("state_class", "device_class", "unit_of_measurement", "suggested_display_precision"),
}


def latest(device):
    return {message.topic: message.payload for message in list(device.heard)}


def sensors(device):
    found = {topic: payload for topic, payload in latest(device).items() if topic.endswith("/config") and payload}
    return {topic: json.loads(payload) for topic, payload in found.items()}


def available(device, sensor):
    return all(latest(device).get(each["topic"]) == b"online" for each in sensor["availability"])


def test_a_sensor_appears_by_itself_and_goes_with_its_bridge_or_its_node(
    tmp_path, broker, device, server, client, name
):
    network = client.create(name, {"kind": "pooled", "features": ["pm"], "unit": "µg/m³"})
    nodes = ["roof/1 {{ x }}", "roof#1 {{ x }}"]
    options = ["--network", name, *["--topic", "air", "--node", "id", "--interval", "0.05", "--device-class", "pm25"]]
    device.listen(f"sensorfit/{name}/#")
    with Bridge(tmp_path, broker.url, server.url, *options) as bridge, Device(broker.port) as assistant:
        bridge.says("subscribed")
        device.publish([("air", {"id": node, "pm": pm, "d": pm / 2}) for pm in range(5, 45) for node in nodes])
        bridge.until(lambda: sum("/availability/" in topic for topic in latest(device)) == 2)
        for topic in ("homeassistant/#", f"sensorfit/{name}/#"):  # it starts later, and relies on what is retained
            assistant.listen(topic)
        bridge.until(lambda: sum(available(assistant, each) for each in sensors(assistant).values()) == 2)
        announced = sensors(assistant)
        device.publish([("air", {"id": node, "pm": 20}) for node in nodes])
        for topic, sensor in announced.items():
            assert re.fullmatch(r"homeassistant/sensor/([a-zA-Z0-9_-]+)/config", topic)[1] == sensor["unique_id"]
            assert sensor.keys() == SENSOR_KEYS and sensor["device"]["identifiers"] and sensor["origin"]["name"]
            assert (sensor["unit_of_measurement"], sensor["device_class"]) == ("µg/m³", "pm25")
            assert (sensor["value_template"], sensor["availability_mode"]) == ("{{ value_json.value }}", "all")
            state = bridge.until(
                lambda at=sensor["state_topic"]: [each for each in assistant.on(at) if "cursor" in each]
            )
            assert abs(state[0]["value"] - 10) < 0.5 and state[0]["quality"] == "ok"

        with network.stream() as stream:  # one node falls silent, by the ticks, and comes back
            for tick in range(40):
                for node in nodes[: 1 + (tick < 10)]:
                    stream.send(node, x=[10 + tick % 7], tick=tick)
        bridge.until(lambda: sum(available(assistant, each) for each in announced.values()) == 1)
        with network.stream() as stream:
            stream.send(nodes[1], x=[12], tick=40)
        bridge.until(lambda: all(available(assistant, each) for each in announced.values()))

        bridge.kill()
        network.update(remove_nodes=nodes[:1])
        wait_for(lambda: not any(available(assistant, each) for each in announced.values()))
        bridge.start().until(lambda: [available(assistant, each) for each in sensors(assistant).values()] == [True])
        assert bridge.stop() == 0
        wait_for(lambda: not any(available(assistant, each) for each in announced.values()))
