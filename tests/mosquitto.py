"""A real Mosquitto, devices that publish to it, and the bridge's process, for tests and benchmarks."""

import getpass
import json
import os
import shutil
import socket
from contextlib import suppress

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.servers import SENSORFIT, Process, wait_for

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))

needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto on the PATH")


def reserved_port():
    """A bound socket whose port nobody else is handed, and which a server can bind all the same."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Mosquitto(Process):
    """With its default limits, unless `settings` say otherwise."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self._holder = reserved_port()
        self.port = self._holder.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        super().__init__(folder / "mosquitto.log", [MOSQUITTO, "-c", folder / "mosquitto.conf"])
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def start(self):
        super().start().until(lambda: listens(self.port), "Mosquitto")
        return self

    def __exit__(self, *_):
        self.kill()
        self._holder.close()


class Bridge(Process):
    def __init__(self, folder, broker_url, server_url, *arguments, environment=None):
        places = ["--broker", broker_url, "--url", server_url, "--state", folder / "state"]
        super().__init__(folder / "bridge.log", [*SENSORFIT, "bridge", "mqtt", *places, *arguments], environment)


class Device:
    """Publishes with QoS 1, and keeps what it hears."""

    def __init__(self, port, username=None, password=None, tls=None):
        self.heard, self._subscriptions = [], 0
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda _client, _data, message: self.heard.append(message)
        self._client.on_subscribe = self._subscribed
        self._client.username_pw_set(username, password)
        if tls:
            self._client.tls_set_context(tls)
        self._client.connect("127.0.0.1", port)

    def __enter__(self):
        self._client.loop_start()
        wait_for(self._client.is_connected, what="the broker's greeting")
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def _subscribed(self, *_):
        self._subscriptions += 1

    def listen(self, topic):
        before = self._subscriptions
        self._client.subscribe(topic)
        wait_for(lambda: self._subscriptions > before, what="the subscription")

    def on(self, topic):
        return [json.loads(message.payload or "null") for message in self.heard if message.topic == topic]

    def publish(self, messages, **options):
        """Returns once the broker has taken them all."""
        sent = [
            self._client.publish(topic, body if isinstance(body, bytes) else json.dumps(body), **{"qos": 1} | options)
            for topic, body in messages
        ]
        wait_for(lambda: all(message.is_published() for message in sent), what="the broker's acks")
