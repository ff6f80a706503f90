"""Gateways that record what they are acked under faults, and a check of that against a model.

The model is an engine without log, sockets or faults that is fed each sample once. Nodes are declared, samples are
ticked and waits are long, so the estimates do not depend on the order in which gateways get through. One network has
a single gateway, which sends readings too, and a consumer that follows their answers.
"""

import itertools
import json
import threading
import time
from contextlib import suppress

import httpx
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.samples import Samples
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.engine.network import Engine
from tests.servers import patched, wait_for
from tests.service.engine.driving import timeless

NODES = ["a", "b", "c"]
WIDTH = 3
ROUNDS_PER_MESSAGE = 20
WINDOW = 4
MOST_MESSAGES = 20_000
"""Of one gateway: a bound on the load, and well within what the queues hold while another gateway lags."""

SPECS = {
    "diffusion": {"kind": "diffusion", "features": WIDTH, "shared": ["x0", "x1"], "links": [["a", "b"], ["b", "c"]]},
    "pooled": {"kind": "pooled", "features": WIDTH},
    "iva": {"kind": "iva", "channels": WIDTH, "references": 1},
}
SPECS = {kind: spec | {"nodes": NODES, "max_wait": 1e6} for kind, spec in SPECS.items()}
# Small groups follow each other closely, with a snapshot and a truncation every few, so that faults land in all that.
RESTLESS = patched("""
from sensorfit_service.runtime import inbox, journal
from sensorfit_service.engine.record import pages
inbox.GROUP_BYTES, journal.LOG_BYTES, journal.LOG_PER_SNAPSHOT, pages.PAGE_BYTES = 3000, 12_000, 0, 8000
""")
READINGS = "readings"
NETWORKS = SPECS | {READINGS: SPECS["pooled"] | {"nodes": NODES[:1]}}


def message(node, seq, readings=False):
    rng = np.random.default_rng([node, seq])
    sources = rng.laplace(size=(ROUNDS_PER_MESSAGE, WIDTH))
    x = sources @ (np.eye(WIDTH) + 0.3 * np.tri(WIDTH, k=-1))
    d = x @ [1, -0.5, 0.2 * node] + 0.1 * rng.standard_normal(ROUNDS_PER_MESSAGE)
    if readings:
        d[1::2] = np.nan
    ticks = (seq - 1) * ROUNDS_PER_MESSAGE + np.arange(ROUNDS_PER_MESSAGE)
    return Samples([NODES[node]], np.zeros(ROUNDS_PER_MESSAGE, np.int64), x, d[:, None], ticks)


class Gateway(threading.Thread):
    """Streams one node's messages to any of the servers, and resends whatever was not acked."""

    def __init__(self, urls, network, node, pause):
        super().__init__(daemon=True)
        self.urls, self.network, self.node, self.pause = urls, network, node, pause
        self.producer = f"gateway-{node}"
        self.sent = self.acked = 0
        self.last = MOST_MESSAGES
        self.abandoned = False
        self.faults = []

    def run(self):
        attempt = self.node
        while self.acked < self.last and not self.faults and not self.abandoned:
            url = self.urls[attempt % len(self.urls)].replace("http", "ws", 1)
            attempt += 1
            try:
                with connect(f"{url}/v1/networks/{self.network}/samples", open_timeout=5, close_timeout=0) as socket:
                    self.stream(socket)
            except (OSError, EOFError, WebSocketException):
                pass
            time.sleep(0.1)

    def stream(self, socket):
        sent_before, seq = self.sent, self.acked
        while self.acked < self.last and not self.abandoned:
            while seq < min(self.acked + WINDOW, self.last):
                seq += 1
                self.sent = max(self.sent, seq)
                socket.send(encode_frame(message(self.node, seq, self.network == READINGS), self.producer, seq))
            ack = json.loads(socket.recv(timeout=8))
            if "error" in ack and ack["error"]["code"] in ("unavailable", "overloaded"):
                return
            right = {"seq": self.acked + 1, "accepted": ROUNDS_PER_MESSAGE, "rejected": []}
            if ack != right | {"duplicate": bool(ack.get("duplicate")) and ack["seq"] <= sent_before}:
                self.faults.append(f"{self.network} {self.producer}: after seq {self.acked} was acked came {ack}")
                return
            self.acked += 1
            time.sleep(self.pause)


class Consumer(threading.Thread):
    """Follows the answers from any of the servers, and hangs up now and then to go on from its cursor."""

    def __init__(self, urls):
        super().__init__(daemon=True)
        self.urls, self.rows, self.abandoned = urls, [], False

    def run(self):
        for url in itertools.cycle(self.urls):
            if self.abandoned:
                return
            path = f"/v1/networks/{READINGS}/outputs?after={self.rows[-1][0] if self.rows else 0}"
            with (
                suppress(OSError, EOFError, WebSocketException),
                connect(url.replace("http", "ws", 1) + path, open_timeout=5, close_timeout=0) as socket,
            ):
                for _ in range(20):
                    self.rows += answers(json.loads(socket.recv(timeout=2)))
            time.sleep(0.1)


def answers(columns):
    return list(zip(*(columns[name] for name in ("cursor", "node", "tick", "value", "std", "quality")), strict=True))


class Checker:
    """A network of each kind, named after it, with a gateway for each node. Its own requests may go `directly`."""

    def __init__(self, urls, kinds=tuple(NETWORKS), pause=0.02, directly=None):
        self.urls, self.kinds = list(directly or urls), kinds
        self.gateways = [
            Gateway(urls, kind, node, pause) for kind in kinds for node in range(len(NETWORKS[kind]["nodes"]))
        ]
        self._threads = self.gateways + [Consumer(urls)] * (READINGS in kinds)
        self._http = httpx.Client(timeout=400)

    def __enter__(self):
        for kind in self.kinds:
            self.ask("PUT", kind, json=NETWORKS[kind])
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        for thread in self._threads:
            thread.abandoned = True
        self._http.close()

    def ask(self, method, path, **request):
        """The reply of the first server that can give one."""

        def attempt():
            for url in self.urls:
                try:
                    response = self._http.request(method, f"{url}/v1/networks/{path}", **request)
                except httpx.TransportError:
                    continue
                if response.status_code != 503:
                    assert response.is_success, response.text
                    return response
            return None

        return wait_for(attempt, what=f"{method} {path}").json()

    def wait_for_progress(self):
        """Until every gateway has been acked a message that it had not sent before."""
        marks = [min(gateway.sent, MOST_MESSAGES - 1) for gateway in self.gateways]

        def moved():
            assert not [fault for gateway in self.gateways for fault in gateway.faults]
            return all(gateway.acked > mark for gateway, mark in zip(self.gateways, marks, strict=True))

        wait_for(moved, what="the gateways to get on")

    def check_stored(self):
        """The store has all that was acked, and nothing that was not sent."""
        for gateway in self.gateways:
            acked = gateway.acked
            stored = self.ask("GET", f"{gateway.network}/producers/{gateway.producer}")["seq"]
            assert acked <= stored <= gateway.sent
            assert not gateway.faults

    def finish(self):
        """Let every gateway reach the same last message, and compare each network with the model."""
        last = min(max(gateway.sent for gateway in self.gateways) + 4 * WINDOW, MOST_MESSAGES)
        for gateway in self.gateways:
            gateway.last, gateway.pause = last, 0
        wait_for(lambda: not any(gateway.is_alive() for gateway in self.gateways), 300, "the gateways to finish")
        self.check_stored()
        for kind in self.kinds:
            model, answered = Engine(kind, parse_spec(NETWORKS[kind])), []
            for seq in range(1, last + 1):
                for node in range(len(model.nodes)):
                    for outputs in model.feed(message(node, seq, kind == READINGS), outputs=kind == READINGS)[1]:
                        for each in outputs.messages(model.nodes):
                            answered += answers(json.loads(each.text)) if each.cursors else []
            expected = json.loads(model.estimates())
            assert expected["samples"] > 0
            found = self.ask("POST", f"{kind}/flush")
            for node in found["nodes"].values():  # a failover may outlast a node's patience, by the server's clock
                if node["status"] == "silent" and node["detail"].startswith("nothing has come"):
                    node |= {"status": "ok", "detail": None}
            assert timeless(found, "revision") == timeless(expected, "revision"), f"{found}\nis not\n{expected}"
            if kind == READINGS:
                self._check_answers(answered, last * ROUNDS_PER_MESSAGE // 2)
        return last * len(self.gateways) * ROUNDS_PER_MESSAGE

    def _check_answers(self, expected, count):
        """The consumer was given each answer once and in order, and the record has them as they were given."""
        given = self._threads[-1].rows
        wait_for(lambda: len(given) >= count, what="the consumer to catch up")
        assert len(expected) == count
        assert given == expected
        assert answers(self.ask("GET", f"{READINGS}/outputs?limit=100000")) == expected[:100_000]
