"""Every route and socket of the real application, against every kind of token."""

import re
import threading

import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount
from websockets.sync.client import connect

from sensorfit import Client
from sensorfit.protocol.errors import Forbidden, Unauthorized
from sensorfit_service.access.rules import RULES, SOCKET
from sensorfit_service.api.app import create_app
from tests.servers import Server
from tests.service.access.guarded import SPEC, bearer, grant, status

RIGHTS = ["read", "write", "admin"]


def routes():
    for route in iter_route_contexts(create_app(None, threading.Event()).routes):
        if isinstance(route.original_route, Mount):
            yield "GET", route.path + "/{path:path}"
        else:
            yield from ((method, route.path) for method in sorted(route.methods or [SOCKET]) if method != "HEAD")


ROUTES = list(routes())


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("guarded"))
    scopes = [(right, network) for right in RIGHTS for network in (None, "air", "other")]
    server.tokens = {scope: grant(server.data, *scope) for scope in scopes}
    with server:
        yield server
        assert "Traceback" not in server.log
        assert not any(secret in server.log for secret in server.tokens.values())


def create(server, name):
    server.http.put(f"/v1/networks/{name}", json=SPEC, headers=bearer(server.tokens["admin", None])).raise_for_status()


def test_every_route_has_a_stated_right():
    assert (SOCKET, "/v1/networks/{name}/samples") in ROUTES
    assert [route for route in ROUTES if route not in RULES] == [], "list them in access/rules.py"


def test_only_what_holds_no_data_is_public_and_reading_changes_nothing():
    public = {route for (_, route), right in RULES.items() if right is None}
    assert public == {
        "/",
        "/static/{path:path}",
        "/static/docs/{name}",
        "/docs",
        "/openapi.json",
        "/healthz",
        "/readyz",
    }
    posted = {route for (method, route), right in RULES.items() if method not in ("GET", SOCKET) and right == "read"}
    assert posted == {"/v1/networks/{name}/predict", "/v1/networks/{name}/theory"}


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_each_route_enforces_its_right(guarded, method, route):
    needed, path = RULES[method, route], re.sub(r"\{.*?\}", "air", route)
    create(guarded, "air")

    def refusal(secret):
        answer = status(guarded, method, path, bearer(secret))
        assert answer != 500
        return answer if answer in (401, 403) else None

    assert refusal(None) == refusal("sf_made_up") == (401 if needed else None)
    for (right, network), secret in guarded.tokens.items():
        covers = network is None or route == "/v1/networks" or (network == "air" and "{name}" in route)
        allowed = needed is None or (covers and RIGHTS.index(right) >= RIGHTS.index(needed))
        assert refusal(secret) == (None if allowed else 403), (right, network)


@pytest.mark.parametrize(
    "path", ["/v1/unlisted", "/v1/networks/air/", "/v1/networks/air%0A", "/v1/networks/air/%2E%2E/other/estimates"]
)
def test_what_is_not_listed_is_denied(guarded, path):
    assert status(guarded, "GET", path, {}) == 401
    assert status(guarded, "GET", path, bearer(guarded.tokens["admin", "air"])) == 403


def test_a_token_for_one_network_lists_only_that_one(guarded):
    create(guarded, "air")
    create(guarded, "other")
    for network, visible in [("air", ["air"]), (None, ["air", "other"])]:
        with Client(guarded.url, guarded.tokens["read", network]) as client:
            assert [line["network"] for line in client.networks()] == visible


def test_the_client_writes_with_a_token_and_says_why_it_cannot(guarded):
    create(guarded, "air")
    with Client(guarded.url, guarded.tokens["write", "air"]) as client:
        with client.network("air").stream() as stream:
            stream.send("a", d=1.0, x=[1.0, 2.0])
        assert stream.accepted == 1
    with Client(guarded.url, guarded.tokens["read", "air"]) as client:
        air = client.network("air")
        with pytest.raises(Forbidden, match="needs 'write' for network 'air'"), air.stream() as stream:
            stream.send("a", d=1.0, x=[1.0, 2.0])
    with Client(guarded.url) as client, pytest.raises(Unauthorized, match="SENSORFIT_TOKEN"):
        client.networks()


def test_a_browser_gives_its_token_as_a_subprotocol_and_never_in_the_url(guarded):
    create(guarded, "air")
    secret, path = guarded.tokens["read", "air"], "/v1/networks/air/estimates"
    with connect(guarded.ws + path, subprotocols=["sensorfit", f"token.{secret}"], origin=guarded.url) as socket:
        assert socket.subprotocol == "sensorfit"
        assert '"network":"air"' in socket.recv()
    assert status(guarded, SOCKET, f"{path}?token={secret}", {}) == 401
    assert status(guarded, SOCKET, path, {"Sec-WebSocket-Protocol": "sensorfit, token.wrong"}) == 401


def test_a_refusal_is_an_error_like_any_other(guarded):
    response = guarded.http.get("/v1/networks", headers={b"Authorization": b"Bearer \xff\xfe"})
    assert response.headers["WWW-Authenticate"] == "Bearer"
    assert response.json()["error"]["code"] == "unauthorized"


def test_with_tokens_a_proxy_may_use_any_name(guarded):
    headers = bearer(guarded.tokens["read", None]) | {"Host": "fit.example", "Origin": "https://fit.example"}
    assert status(guarded, "GET", "/v1/networks", headers) == 200
