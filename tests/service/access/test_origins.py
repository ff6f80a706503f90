"""What browsers send for other sites' pages, against a server without tokens."""

import socket

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sensorfit_service.access.origins import is_loopback
from sensorfit_service.access.rules import SOCKET
from tests.service.access.guarded import SPEC, status


@pytest.fixture
def path(client, name):
    client.create(name, SPEC)
    return f"/v1/networks/{name}"


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", "http://localhost", ""])
def test_another_origin_can_neither_read_nor_write(server, path, origin):
    for route in ("samples", "estimates", "outputs"):
        assert status(server, SOCKET, f"{path}/{route}", {"Origin": origin}) == 403
    assert status(server, "GET", f"{path}/estimates", {"Origin": origin}) == 403
    form = {"Origin": origin, "Content-Type": "text/plain"}
    posted = server.http.post(f"{path}/samples", content='{"node":"a","d":1,"x":[1,2]}', headers=form)
    assert posted.status_code == 403
    assert server.http.post(f"{path}/flush").json()["samples"] == 0


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_site_may_link_to_public_pages_but_embed_no_data(server, path, site):
    assert status(server, "GET", f"{path}/estimates", {"Sec-Fetch-Site": site}) == 403
    assert status(server, "GET", "/docs", {"Sec-Fetch-Site": site}) == 200


@pytest.mark.parametrize("host", ["rebound.example", "127.0.0.1.rebound.example", "localhost.rebound.example"])
def test_a_rebound_name_is_refused(server, path, host):
    authority = f"{host}:{server.port}"
    assert status(server, "GET", path, {"Host": authority}) == 403
    assert status(server, "GET", "/docs", {"Host": authority}) == 403
    with socket.create_connection(("127.0.0.1", server.port)) as to_loopback, pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{authority}{path}/estimates", sock=to_loopback, origin=f"http://{authority}").close()


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For"])
def test_a_proxy_does_not_open_the_server_to_its_callers(server, path, header):
    assert status(server, "GET", path, {header: "192.0.2.1"}) == 403


@pytest.mark.parametrize("authority", ["127.0.0.1:8000", "localhost:9000", "LOCALHOST", "[::1]:8000"])
def test_the_servers_own_pages_work_through_any_tunnel(server, path, authority):
    headers = {"Host": authority, "Origin": f"http://{authority}", "Sec-Fetch-Site": "same-origin"}
    assert status(server, "POST", f"{path}/flush", headers) == 200


def test_the_servers_own_pages_open_sockets(server, path):
    assert status(server, SOCKET, f"{path}/estimates", {"Origin": server.url}) == 101


@pytest.mark.parametrize("host", ["", "0.0.0.0", "::", "0", "192.0.2.1", "sensors", "localhost.example"])
def test_what_is_not_surely_loopback_counts_as_reachable(host):
    assert not is_loopback(host)
