"""Input that is too large or too deep is refused by a server under a memory cap."""

import sys

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from tests.servers import Server
from tests.service.fuzz.oversized import AIR, CASES, DEEP, cap_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the memory of a running process")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("capped")) as server:
        cap_memory(server)
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("case", CASES)
def test_a_request_is_refused(capped, case):
    method, route, body = CASES[case]
    response = capped.http.request(method, AIR + route, content=body())
    assert response.status_code in (400, 413, 422)
    assert len(response.json()["error"]["message"]) < 500
    assert capped.http.post(f"{AIR}/samples", json={"node": "a", "d": 1, "x": [1, 2]}).json()["accepted"] == 1


def test_a_socket_survives_a_deep_message_and_closes_on_a_huge_one(capped):
    with connect(f"{capped.ws}{AIR}/samples") as socket:
        socket.send(DEEP)
        assert '"bad_message"' in socket.recv()
        with pytest.raises(ConnectionClosed):
            socket.send(bytes(MAX_MESSAGE_BYTES + 1))
            socket.recv()
    assert capped.http.get("/healthz").is_success
