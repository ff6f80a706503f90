"""The page when the server is away, behind a proxy, or guarded."""

import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from sensorfit import Client
from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.stream import FleetStream
from tests.links import Link, Nginx
from tests.servers import SENSORFIT, Server
from tests.service.dashboard.pages import confirm, feed, figure, send_line

SPEC = {"kind": "pooled", "features": 1}
ADMIN = "a-token-that-is-long-enough-to-be-taken"


def contrast(element):
    """WCAG's ratio, between the lightest and the darkest of its pixels as they are painted."""
    colours = imread(io.BytesIO(element.screenshot()))[..., :3]
    linear = np.where(colours < 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    luminance = linear @ [0.2126, 0.7152, 0.0722]
    return (luminance.max() + 0.05) / (luminance.min() + 0.05)


def test_it_goes_from_empty_to_live_and_survives_a_restart(page, own_server):
    page.goto(own_server.url)
    expect(page.locator("main")).to_contain_text(f"sensorfit simulate --url {own_server.url}")
    assert len(set(re.findall(r"(?:--network |networks/)(\w+)", page.locator("main").inner_text()))) == 2
    fleet = air_fleet(nodes=4)
    stream = FleetStream(fleet, seed=1)
    with Client(own_server.url) as client:
        network = client.create("air", fleet.spec(shared="all"))
        feed(network, stream, 50)
        expect(figure(page, "Samples")).to_contain_text("200round 50")
        expect(page.locator(".error .legend li", has_text="Solo filters")).to_be_visible()

        own_server.kill()
        expect(page.get_by_role("status")).to_have_text("Offline")
        expect(page.locator("#stale")).to_contain_text(re.compile(r"figures are \d+ s old"))
        expect(figure(page, "Samples")).to_contain_text("round 50")

        assert contrast(page.locator(".note").first) > 4.5

        own_server.start()
        feed(network, stream, 25)
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator(".error .legend")).to_contain_text("round 75")
        expect(page.locator(".node dl")).to_contain_text("Labelled75")

        network.delete()
        expect(page.get_by_role("heading", level=1)).to_have_text("No networks yet")


def test_a_server_that_is_not_ready_says_why_until_it_is(page, server):
    refusal = {"error": {"code": "unavailable", "message": "the kernels are being compiled"}}
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=refusal))
    page.goto(f"{server.url}/#/none")
    expect(page.locator("#starting")).to_contain_text("the kernels are being compiled")
    server.wait_until_ready()
    page.unroute("**/readyz")
    expect(page.locator("#starting")).to_be_hidden()


def test_a_proxy_that_refuses_websockets_gets_a_notice_and_the_figures_go_on(page, server, client, name):
    network = client.create(name, SPEC)
    with Link(server.port, websockets=False) as link:
        page.goto(f"{link.url}/#/{name}")
        expect(page.locator("#sockets")).to_be_visible()
        expect(page.get_by_role("status")).to_have_text("Polling")
        send_line(network, [2.0], 30)
        expect(page.locator(".node dl")).to_contain_text("Labelled30")

        link.websockets = True
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#sockets")).to_be_hidden()
        link.status = 502
        link.cut()
        expect(page.get_by_role("status")).to_have_text("Offline")


def test_a_socket_that_is_open_and_dead_does_not_freeze_the_figures(page, server, client, name):
    network = client.create(name, SPEC)
    first = network.estimates([])
    page.route_web_socket("**/estimates?*", lambda socket: socket.send(json.dumps(first)))
    page.goto(f"{server.url}/#/{name}")
    expect(figure(page, "Samples")).to_contain_text("round 0")
    send_line(network, [2.0], 30)
    expect(figure(page, "Samples")).to_contain_text("round 30")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    environment = os.environ | {"SENSORFIT_ADMIN_TOKEN": ADMIN}
    with Server(tmp_path_factory.mktemp("guarded"), env=environment) as server, Client(server.url, ADMIN) as client:
        for name in ("air", "water"):
            send_line(client.create(name, SPEC), [2.0], 10)
        yield server


def sign_in(page, secret):
    page.get_by_label("Access token").fill(secret)
    page.keyboard.press("Enter")


def test_a_token_for_one_network_reads_that_one_and_can_be_given_up(page, guarded):
    command = [*SENSORFIT, "token", "create", "--right", "read", "--network", "air", "--data", guarded.data]
    secret = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    page.goto(guarded.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("Refused")
    sign_in(page, secret)
    expect(page.locator(".node dl")).to_contain_text("Labelled10")
    expect(page.get_by_role("button", name=re.compile("Freeze|Reset"))).to_have_count(0)
    assert secret not in page.url + guarded.log

    page.goto(f"{guarded.url}/#/water")
    expect(page.get_by_role("heading", level=1)).to_have_text("No access")
    page.locator("main").get_by_role("button", name="Sign out").click()
    sign_in(page, ADMIN)
    expect(page.get_by_role("heading", level=1)).to_have_text("water")


def test_all_of_it_works_under_a_path_prefix_and_asks_nowhere_else(page, guarded, tmp_path):
    asked, spoke = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("websocket", lambda socket: socket.on("framereceived", lambda _: spoke.append(socket.url)))
    with Nginx(tmp_path, guarded.port) as proxy:
        page.goto(f"{proxy.url}/#/air")
        sign_in(page, ADMIN)
        expect(page.locator(".scatter header")).to_contain_text("10 pairs")
        confirm(page, page.get_by_role("button", name="Freeze"))
        expect(page.locator(".heading")).to_contain_text("Unfreeze")
        assert spoke
        assert all(url.startswith(f"{proxy.url}/") for url in asked)
        assert page.get_by_text("API reference").evaluate("link => link.href") == f"{proxy.url}/docs"
